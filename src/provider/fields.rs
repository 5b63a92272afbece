//! Small readers that the senders' modules share.

use sha2::{Digest, Sha256};

use crate::delivery::Identity;
use crate::delivery::json::{Document, Value};

/// The object's `id` and its name under `name_key`.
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

/// An id for a delivery whose sender gives none: a hash of `salt` and the payload.
pub(super) fn content_id(salt: &str, payload: &Document) -> String {
    const_hex::encode(
        &Sha256::new_with_prefix(salt)
            .chain_update(payload.bytes())
            .finalize()[..16],
    )
}
