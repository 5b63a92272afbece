//! Bitbucket Cloud and Bitbucket Data Center, which sign alike and shape their payloads differently.

use http::{HeaderMap, HeaderName};

use super::fields::{branch, branch_or_tag, identity};
use super::scheme::{Description, Handshake, Message, Scheme};
use super::signature::{Encoding, Key, MacHeader, Signature, name_header, set};
use crate::delivery::json::{Document, Value};
use crate::delivery::{Field, Identity};
use crate::response::Refusal;

#[derive(PartialEq, Eq)]
pub(super) enum Bitbucket {
    Cloud,
    DataCenter,
}

static SIGNATURE: MacHeader = MacHeader::new("x-hub-signature", "sha256=", Encoding::Hex);
static EVENT: HeaderName = HeaderName::from_static("x-event-key");
static KEPT: [HeaderName; 2] = [
    HeaderName::from_static("x-hook-uuid"),
    HeaderName::from_static("x-attempt-number"),
];

impl Bitbucket {
    fn id_header(&self) -> HeaderName {
        match self {
            Self::Cloud => const { HeaderName::from_static("x-request-uuid") },
            Self::DataCenter => const { HeaderName::from_static("x-request-id") },
        }
    }
}

impl Scheme for Bitbucket {
    fn name(&self) -> &str {
        match self {
            Self::Cloud => "bitbucket-cloud",
            Self::DataCenter => "bitbucket-data-center",
        }
    }

    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        SIGNATURE.read(headers)
    }

    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        // Only Data Center names the event in the signed body.
        let event = payload
            .get("eventKey")
            .text()
            .or_else(|| name_header(headers, &EVENT).map(Into::into));
        let named = Description::new(name_header(headers, &self.id_header()), event)?;
        Ok(Description {
            handshake: (named.event == "diagnostics:ping").then_some(Handshake::Ping),
            ..named
        })
    }

    fn kept_headers(&self) -> &[HeaderName] {
        &KEPT
    }

    fn sign(&self, key: Key, message: &Message<'_>, headers: &mut HeaderMap) -> Option<()> {
        set(headers, &self.id_header(), message.id)?;
        set(headers, &EVENT, message.event)?;
        SIGNATURE.write(headers, key.mac("", message.body))
    }

    /// Data Center dates its pushes. Cloud does not, so the same push can honestly come twice.
    fn never_repeats(&self, event: &str, _: Option<&str>) -> bool {
        event.ends_with("created")
            || matches!(
                event,
                "repo:refs_changed"
                    | "pr:opened"
                    | "pr:merged"
                    | "pr:comment:added"
                    | "repo:comment:added"
            )
    }

    fn may_name(&self, field: Field, event: Option<&str>) -> bool {
        let has_ref = |event: &str| {
            matches!(event, "repo:push" | "repo:refs_changed")
                || event.starts_with("pullrequest:")
                || event.starts_with("pr:")
        };
        match field {
            Field::Installation => false,
            Field::Ref => event.is_none_or(has_ref),
            _ => true,
        }
    }

    fn has_numeric_id(&self, _: Field) -> bool {
        *self == Self::DataCenter
    }

    fn repository(&self, payload: &Document) -> Option<Identity> {
        if *self == Self::Cloud {
            return identity(payload.get("repository"), "full_name");
        }
        let [id, slug, project] = target_repository(payload).fields(["id", "slug", "project"]);
        Identity::new(
            id.number(),
            project
                .get("key")
                .text()
                .zip(slug.text())
                .map(|(key, slug)| format!("{key}/{slug}")),
        )
    }

    /// The workspace, or the project.
    fn owner(&self, payload: &Document) -> Option<Identity> {
        match self {
            Self::Cloud => Identity::new(
                None,
                Some(
                    self.repository(payload)?
                        .name()?
                        .split_once('/')?
                        .0
                        .to_owned(),
                ),
            ),
            Self::DataCenter => identity(target_repository(payload).get("project"), "key"),
        }
    }

    /// Anyone can take any nickname on Cloud, so its name for an account is the account id.
    fn sender(&self, payload: &Document) -> Option<Identity> {
        identity(
            payload.get("actor"),
            if *self == Self::Cloud {
                "account_id"
            } else {
                "name"
            },
        )
    }

    /// A push that changes several refs has no one ref, so a ref rule denies it.
    fn git_ref(&self, event: &str, payload: &Document) -> Option<String> {
        match (self, event) {
            (Self::Cloud, "repo:push") => payload
                .get("push")
                .get("changes")
                .only_element()?
                .fields(["new", "old"])
                .into_iter()
                .find_map(|state| {
                    let [kind, name] = state.fields(["type", "name"]);
                    branch_or_tag(&kind.text()?, &name.text()?)
                }),
            (Self::Cloud, _) => branch(
                payload
                    .get("pullrequest")
                    .get("destination")
                    .get("branch")
                    .get("name"),
            ),
            (Self::DataCenter, "repo:refs_changed") => {
                payload.get("changes").only_element()?.get("refId").string()
            }
            (Self::DataCenter, _) => payload.get("pullRequest").get("toRef").get("id").string(),
        }
    }
}

/// Data Center's pull request events name their repository only as the target.
fn target_repository(payload: &Document) -> Value<'_> {
    Some(payload.get("repository"))
        .filter(|repository| repository.exists())
        .unwrap_or_else(|| payload.get("pullRequest").get("toRef").get("repository"))
}
