//! GitLab, with a secret token that it shows as it is, or a signing token used as in Standard Webhooks.

use http::{HeaderMap, HeaderName};

use super::fields::{branch, content_id, identity};
use super::scheme::{Description, Message, Scheme};
use super::signature::{Key, Signature, event_header, name_header, set};
use super::standard::{self, STANDARD_HEADERS};
use crate::delivery::json::Document;
use crate::delivery::{Field, Identity};
use crate::response::Refusal;

pub(super) struct GitLab;

static TOKEN: HeaderName = HeaderName::from_static("x-gitlab-token");
static EVENT: HeaderName = HeaderName::from_static("x-gitlab-event");
static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
static EVENT_UUID: HeaderName = HeaderName::from_static("x-gitlab-event-uuid");
static KEPT: [HeaderName; 2] = [
    HeaderName::from_static("x-gitlab-instance"),
    HeaderName::from_static("x-gitlab-webhook-uuid"),
];

fn is_signing_token(secret: &[u8]) -> bool {
    secret.starts_with(b"whsec_")
}

impl Scheme for GitLab {
    fn name(&self) -> &str {
        "gitlab"
    }

    /// A hook can have both tokens. Either proves that the sender knows one of our secrets.
    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let mut tokens = headers
            .get_all(&TOKEN)
            .iter()
            .filter(|token| !token.is_empty());
        let (token, None) = (
            tokens.next().map(|token| Key::of_token(token.as_bytes())),
            tokens.next(),
        ) else {
            return Err(Refusal::BAD_SIGNATURE);
        };
        match STANDARD_HEADERS.read(headers) {
            Err(refusal) if refusal == Refusal::NO_SIGNATURE && token.is_some() => Ok(Signature {
                token,
                ..Signature::default()
            }),
            signed => Ok(Signature { token, ..signed? }),
        }
    }

    fn key(&self, secret: &[u8]) -> Result<Key, &'static str> {
        if is_signing_token(secret) {
            standard::key(secret).ok_or("a secret token, or `whsec_` and then base64")
        } else {
            Ok(Key::new(secret))
        }
    }

    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let id = match [&STANDARD_HEADERS.id, &IDEMPOTENCY_KEY]
            .into_iter()
            .find(|&name| headers.contains_key(name))
        {
            Some(name) => name_header(headers, name).map(str::to_owned),
            // Before version 17.4. The event's UUID alone is not unique: hooks that it triggers share it.
            None => Some(content_id(
                name_header(headers, &EVENT_UUID).unwrap_or_default(),
                payload,
            )),
        };
        let in_body = payload
            .get("object_kind")
            .string()
            .or_else(|| payload.get("event_name").string());
        let named = Description::new(
            id,
            in_body.or_else(|| Some(self.event_name(event_header(headers, &EVENT)?))),
        )?;
        let action = payload
            .get("object_attributes")
            .get("action")
            .string()
            .or_else(|| payload.get("action").string());
        Ok(Description {
            id_is_signed: true,
            action,
            ..named
        })
    }

    fn kept_headers(&self) -> &[HeaderName] {
        &KEPT
    }

    fn sign(&self, key: Key, message: &Message<'_>, headers: &mut HeaderMap) -> Option<()> {
        set(headers, &IDEMPOTENCY_KEY, message.id)?;
        set(
            headers,
            &EVENT,
            &header_name(&self.event_name(message.event)),
        )?;
        if is_signing_token(message.secret) {
            return STANDARD_HEADERS.write(key, message, headers);
        }
        let mut token = http::HeaderValue::from_bytes(message.secret).ok()?;
        token.set_sensitive(true);
        headers.insert(&TOKEN, token);
        Some(())
    }

    /// `Merge Request Hook`, as the header has it, is `merge_request` in the body.
    fn event_name(&self, written: &str) -> String {
        let (hook, action) = written.split_at(written.find('.').unwrap_or(written.len()));
        match hook.strip_suffix(" Hook") {
            Some("Job") => format!("build{action}"),
            Some(words) => words.to_lowercase().replace(' ', "_") + action,
            None => written.to_owned(),
        }
    }

    fn may_name(&self, field: Field, event: Option<&str>) -> bool {
        match field {
            Field::Installation => false,
            Field::Ref => {
                event.is_none_or(|event| matches!(event, "push" | "tag_push" | "merge_request"))
            }
            _ => true,
        }
    }

    fn has_numeric_id(&self, field: Field) -> bool {
        field != Field::Owner
    }

    fn repository(&self, payload: &Document) -> Option<Identity> {
        let [id, path] = payload.get("project").fields(["id", "path_with_namespace"]);
        Identity::new(
            id.number().or_else(|| payload.get("project_id").number()),
            path.string(),
        )
    }

    /// The project's whole namespace, such as `acme/platform` for a subgroup.
    fn owner(&self, payload: &Document) -> Option<Identity> {
        let path = payload.get("project").get("path_with_namespace").text();
        let namespace = path.and_then(|path| Some(path.rsplit_once('/')?.0.to_owned()));
        Identity::new(
            None,
            namespace.or_else(|| payload.get("group_path").string()),
        )
    }

    fn sender(&self, payload: &Document) -> Option<Identity> {
        // Outside pushes, `user_id` is the member that the event is about, not who caused it.
        let pusher = || {
            Identity::new(
                payload.get("user_id").number(),
                payload.get("user_username").string(),
            )
            .filter(|_| payload.has("ref"))
        };
        identity(payload.get("user"), "username").or_else(pusher)
    }

    fn git_ref(&self, event: &str, payload: &Document) -> Option<String> {
        match event {
            "push" | "tag_push" => payload.get("ref").string(),
            "merge_request" => branch(payload.get("object_attributes").get("target_branch")),
            _ => None,
        }
    }
}

fn header_name(event: &str) -> String {
    let capitalized = |word: &str| {
        word.chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(word.chars().skip(1))
            .chain([' '])
            .collect::<String>()
    };
    if event == "build" { "job" } else { event }
        .split('_')
        .map(capitalized)
        .collect::<String>()
        + "Hook"
}
