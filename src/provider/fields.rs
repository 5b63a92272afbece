//! Small readers that the senders' modules share.

use sha2::{Digest, Sha256};

use crate::delivery::Identity;
use crate::delivery::json::{Document, Value};

/// Reads an object's `id`, and its name from the field `name_key`.
pub(super) fn identity(object: Value<'_>, name_key: &str) -> Option<Identity> {
    let [id, name] = object.fields(["id", name_key]);
    Identity::new(id.number(), name.string())
}

/// The full ref of a branch.
pub(super) fn branch(name: Value<'_>) -> Option<String> {
    Some(format!("refs/heads/{}", name.text()?))
}

/// The full ref of a short name whose `kind` is `branch` or `tag`.
pub(super) fn branch_or_tag(kind: &str, name: &str) -> Option<String> {
    match kind {
        "branch" => Some(format!("refs/heads/{name}")),
        "tag" => Some(format!("refs/tags/{name}")),
        _ => None,
    }
}

/// Makes an id for a delivery that has none, by hashing `salt` and the payload.
pub(super) fn content_id(salt: &str, payload: &Document) -> String {
    const ID_BYTES: usize = 16;
    let hash = Sha256::new_with_prefix(salt)
        .chain_update(payload.bytes())
        .finalize();
    const_hex::encode(&hash[..ID_BYTES])
}
