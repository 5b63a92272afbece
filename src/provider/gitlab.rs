//! GitLab. It either sends a secret token as it is, or uses a signing token as Standard Webhooks
//! specifies.

use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::description::{Description, event_from_body, event_from_header, id_from_header};
use super::fields::{branch, content_id, identity};
use super::headers::{event_header, insert, name_header};
use super::scheme::{Message, Scheme};
use super::signature::{Key, Mac, Signature};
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

impl Scheme for GitLab {
    fn name(&self) -> &str {
        "gitlab"
    }

    /// A hook can have both tokens. Either proves that the sender knows one of our secrets.
    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        let token = secret_token(headers)?;
        let signature = match STANDARD_HEADERS.read(headers) {
            Ok(signature) => signature,
            Err(refusal) if refusal == Refusal::NO_SIGNATURE && token.is_some() => {
                Signature::default()
            }
            Err(refusal) => return Err(refusal),
        };
        Ok(Signature { token, ..signature })
    }

    fn key(&self, secret: &[u8]) -> Result<Key, &'static str> {
        if is_signing_token(secret) {
            standard::decode_key(secret).ok_or("a signing token is `whsec_` followed by base64")
        } else {
            Ok(Key::new(secret))
        }
    }

    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let id = delivery_id(headers, payload)?;
        let event_in_body = payload
            .get("object_kind")
            .text()
            .or_else(|| payload.get("event_name").text());
        let event = match event_in_body {
            Some(event) => event_from_body(Some(event))?,
            None => {
                let hook = event_header(headers, &EVENT);
                event_from_header(hook.map(|hook| self.event_name(hook)))?
            }
        };
        let action = payload
            .get("object_attributes")
            .get("action")
            .string()
            .or_else(|| payload.get("action").string());
        Ok(Description {
            id_is_signed: true,
            action,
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
        let hook = hook_name(&self.event_name(message.event));
        insert(headers, &IDEMPOTENCY_KEY, message.id)?;
        insert(headers, &EVENT, &hook)?;
        if is_signing_token(message.secret) {
            return STANDARD_HEADERS.write(key, message, headers);
        }
        let mut token = HeaderValue::from_bytes(message.secret)?;
        token.set_sensitive(true);
        headers.insert(&TOKEN, token);
        Ok(())
    }

    /// Turns the header's `Merge Request Hook` into the body's `merge_request`.
    fn event_name(&self, written: &str) -> String {
        let (hook, action) = written.split_at(written.find('.').unwrap_or(written.len()));
        match hook.strip_suffix(" Hook") {
            Some("Job") => format!("build{action}"),
            Some(words) => words.to_lowercase().replace(' ', "_") + action,
            None => written.to_owned(),
        }
    }

    fn may_have_field(&self, field: Field, event: Option<&str>) -> bool {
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
        let namespace = match path.as_deref().and_then(|path| path.rsplit_once('/')) {
            Some((namespace, _project)) => Some(namespace.to_owned()),
            None => payload.get("group_path").string(),
        };
        Identity::new(None, namespace)
    }

    fn sender(&self, payload: &Document) -> Option<Identity> {
        if let Some(user) = identity(payload.get("user"), "username") {
            return Some(user);
        }
        // Outside pushes, `user_id` is the member that the event is about, not who caused it.
        if !payload.has("ref") {
            return None;
        }
        Identity::new(
            payload.get("user_id").number(),
            payload.get("user_username").string(),
        )
    }

    fn git_ref(&self, event: &str, payload: &Document) -> Option<String> {
        match event {
            "push" | "tag_push" => payload.get("ref").string(),
            "merge_request" => branch(payload.get("object_attributes").get("target_branch")),
            _ => None,
        }
    }
}

fn is_signing_token(secret: &[u8]) -> bool {
    secret.starts_with(standard::SECRET_PREFIX)
}

/// Returns the hash of the request's secret token, if it has one.
fn secret_token(headers: &HeaderMap) -> Result<Option<Mac>, Refusal> {
    let mut tokens = headers
        .get_all(&TOKEN)
        .iter()
        .filter(|token| !token.is_empty());
    let token = tokens.next();
    if tokens.next().is_some() {
        return Err(Refusal::BAD_SIGNATURE);
    }
    Ok(token.map(|token| Key::of_token(token.as_bytes())))
}

fn delivery_id(headers: &HeaderMap, payload: &Document) -> Result<String, Refusal> {
    for name in [&STANDARD_HEADERS.id, &IDEMPOTENCY_KEY] {
        if headers.contains_key(name) {
            return id_from_header(name_header(headers, name));
        }
    }
    // GitLab sends no id before version 17.4. The event's UUID alone is not unique, because the
    // webhooks that an event triggers in turn share it.
    let uuid = name_header(headers, &EVENT_UUID).unwrap_or_default();
    Ok(content_id(uuid, payload))
}

/// Turns the body's `merge_request` into the header's `Merge Request Hook`.
fn hook_name(event: &str) -> String {
    let event = if event == "build" { "job" } else { event };
    let mut name = String::new();
    for word in event.split('_') {
        let mut letters = word.chars();
        if let Some(first) = letters.next() {
            name.extend(first.to_uppercase());
        }
        name.extend(letters);
        name.push(' ');
    }
    name + "Hook"
}
