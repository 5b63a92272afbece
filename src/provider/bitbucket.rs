//! Bitbucket Cloud and Bitbucket Data Center. They sign alike, but their payloads differ.

use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName};

use super::description::{
    Description, Handshake, event_from_body, event_from_header, id_from_header,
};
use super::fields::{branch, branch_or_tag, identity};
use super::headers::{MacHeader, insert, name_header};
use super::scheme::{Message, Scheme};
use super::signature::{Encoding, Key, Signature};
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
        let id = id_from_header(name_header(headers, &self.id_header()))?;
        // Only Data Center names the event in the signed body.
        let event = match payload.get("eventKey").text() {
            Some(event) => event_from_body(Some(event))?,
            None => event_from_header(name_header(headers, &EVENT))?,
        };
        Ok(Description {
            handshake: (event == "diagnostics:ping").then_some(Handshake::Ping),
            ..Description::new(id, event)
        })
    }

    fn kept_headers(&self) -> &[HeaderName] {
        &KEPT
    }

    fn sign(
        &self,
        key: Key,
        message: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), InvalidHeaderValue> {
        insert(headers, &self.id_header(), message.id)?;
        insert(headers, &EVENT, message.event)?;
        SIGNATURE.write(headers, key.mac("", message.body))
    }

    /// Data Center puts a date in each push. Cloud does not, so two pushes can have equal bytes.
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

    fn may_have_field(&self, field: Field, event: Option<&str>) -> bool {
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
        let full_name = match (project.get("key").text(), slug.text()) {
            (Some(key), Some(slug)) => Some(format!("{key}/{slug}")),
            _ => None,
        };
        Identity::new(id.number(), full_name)
    }

    /// The workspace on Cloud, and the project on Data Center.
    fn owner(&self, payload: &Document) -> Option<Identity> {
        match self {
            Self::Cloud => {
                let repository = self.repository(payload)?;
                let (workspace, _slug) = repository.name()?.split_once('/')?;
                Identity::new(None, Some(workspace.to_owned()))
            }
            Self::DataCenter => identity(target_repository(payload).get("project"), "key"),
        }
    }

    fn sender(&self, payload: &Document) -> Option<Identity> {
        let name_key = match self {
            // Anyone can take any nickname on Cloud, so the account id serves as the name.
            Self::Cloud => "account_id",
            Self::DataCenter => "name",
        };
        identity(payload.get("actor"), name_key)
    }

    /// A push that changes several refs has no single ref, so a ref rule denies it.
    fn git_ref(&self, event: &str, payload: &Document) -> Option<String> {
        match (self, event) {
            (Self::Cloud, "repo:push") => {
                let change = payload.get("push").get("changes").only_element()?;
                // A deleted ref has only an old state.
                let [new, old] = change.fields(["new", "old"]);
                cloud_ref(new).or_else(|| cloud_ref(old))
            }
            (Self::Cloud, _) => {
                let destination = payload.get("pullrequest").get("destination");
                branch(destination.get("branch").get("name"))
            }
            (Self::DataCenter, "repo:refs_changed") => {
                payload.get("changes").only_element()?.get("refId").string()
            }
            (Self::DataCenter, _) => payload.get("pullRequest").get("toRef").get("id").string(),
        }
    }
}

fn has_ref(event: &str) -> bool {
    matches!(event, "repo:push" | "repo:refs_changed")
        || event.starts_with("pullrequest:")
        || event.starts_with("pr:")
}

fn cloud_ref(state: Value<'_>) -> Option<String> {
    let [kind, name] = state.fields(["type", "name"]);
    branch_or_tag(&kind.text()?, &name.text()?)
}

/// Data Center's pull request events name their repository only as the target.
fn target_repository(payload: &Document) -> Value<'_> {
    let repository = payload.get("repository");
    if repository.exists() {
        return repository;
    }
    payload.get("pullRequest").get("toRef").get("repository")
}
