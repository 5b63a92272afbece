//! Any other sender that puts an HMAC-SHA256 of a JSON body in one header.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};

use super::scheme::{Description, Message, Scheme};
use super::signature::{Encoding, Key, MacHeader, Signature, name_header, set};
use crate::delivery::json::Document;
use crate::error::ConfigError;
use crate::response::Refusal;

/// Describes a sender for [`Provider::custom`](super::Provider::custom).
///
/// ```
/// use tower_webhook::Provider;
/// use tower_webhook::provider::{CustomHmac, Location};
///
/// let sender = CustomHmac::new("acme", "x-acme-signature").prefix("sha256=");
/// let acme = Provider::custom(sender.id(Location::field("data.id")).event(Location::header("x-acme-event")))?;
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct CustomHmac {
    name: String,
    header: String,
    prefix: String,
    encoding: Encoding,
    id: Option<Location>,
    event: Option<Location>,
}

/// Where a sender puts a delivery's id or event.
#[derive(Debug, Clone)]
pub struct Location {
    is_header: bool,
    name: String,
}

impl Location {
    /// In a header, which is not signed.
    pub fn header(name: impl Into<String>) -> Self {
        Self {
            is_header: true,
            name: name.into(),
        }
    }

    /// A string or a whole number in the signed body, at a path such as `data.id`.
    pub fn field(path: impl Into<String>) -> Self {
        Self {
            is_header: false,
            name: path.into(),
        }
    }

    fn header_name(&self) -> Option<HeaderName> {
        self.is_header.then(|| self.name.parse().ok())?
    }

    fn read<'a>(&self, headers: &'a HeaderMap, payload: &'a Document) -> Option<Cow<'a, str>> {
        if self.is_header {
            return name_header(headers, &self.header_name()?).map(Cow::Borrowed);
        }
        let mut keys = self.name.split('.');
        let first = payload.get(keys.next()?);
        let value = keys.fold(first, |value, key| value.get(key));
        value
            .text()
            .or_else(|| Some(value.number()?.to_string().into()))
    }
}

impl CustomHmac {
    /// A sender with a name of your choice, which becomes part of its receipts' keys, and its signature's header.
    pub fn new(name: impl Into<String>, header: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            header: header.into(),
            prefix: String::new(),
            encoding: Encoding::Hex,
            id: None,
            event: None,
        }
    }

    /// What stands before the signature, such as `sha256=`. The default is nothing.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self {
            prefix: prefix.into(),
            ..self
        }
    }

    /// How the signature is written. The default is hex.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Where the id is that retries keep. Without one every request is a new delivery, unless
    /// [`ReplayGuard::AllEvents`](crate::ReplayGuard::AllEvents) drops equal bodies.
    pub fn id(self, location: Location) -> Self {
        Self {
            id: Some(location),
            ..self
        }
    }

    /// Where the event's name is. Without one every event is named `message`.
    pub fn event(self, location: Location) -> Self {
        Self {
            event: Some(location),
            ..self
        }
    }
}

pub(super) struct Custom {
    settings: CustomHmac,
    signature: MacHeader,
}

/// A worker has no settings of its own, so they are stored with each delivery, as this JSON array.
type Stored = (
    String,
    String,
    String,
    bool,
    Option<(bool, String)>,
    Option<(bool, String)>,
);

impl Custom {
    pub(super) fn new(settings: CustomHmac) -> Result<Self, ConfigError> {
        let no_header = |name: &str| ConfigError::new(format!("{name:?} is no header name"));
        if let Some(bad) = [&settings.id, &settings.event]
            .into_iter()
            .flatten()
            .find(|location| location.is_header && location.header_name().is_none())
        {
            return Err(no_header(&bad.name));
        }
        let name = settings
            .header
            .parse()
            .map_err(|_| no_header(&settings.header))?;
        Ok(Self {
            signature: MacHeader {
                name,
                prefix: settings.prefix.clone().into(),
                encoding: settings.encoding,
            },
            settings,
        })
    }

    pub(super) fn from_stored(stored: &str) -> Option<Self> {
        let (name, header, prefix, is_base64, id, event): Stored =
            serde_json::from_str(stored).ok()?;
        let [id, event] = [id, event]
            .map(|location| location.map(|(is_header, name)| Location { is_header, name }));
        Self::new(CustomHmac {
            name,
            header,
            prefix,
            encoding: if is_base64 {
                Encoding::Base64
            } else {
                Encoding::Hex
            },
            id,
            event,
        })
        .ok()
    }
}

impl Scheme for Custom {
    fn name(&self) -> &str {
        &self.settings.name
    }

    fn stored(&self) -> Cow<'_, str> {
        let CustomHmac {
            name,
            header,
            prefix,
            encoding,
            id,
            event,
        } = &self.settings;
        let [id, event] = [id, event].map(|location| {
            location
                .as_ref()
                .map(|location| (location.is_header, &location.name))
        });
        serde_json::json!([
            name,
            header,
            prefix,
            *encoding == Encoding::Base64,
            id,
            event
        ])
        .to_string()
        .into()
    }

    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        self.signature.read(headers)
    }

    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let CustomHmac { id, event, .. } = &self.settings;
        let named = Description::new(
            id.as_ref().map_or_else(
                || Some(const_hex::encode(fastrand::u128(..).to_be_bytes()).into()),
                |id| id.read(headers, payload),
            ),
            event
                .as_ref()
                .map_or(Some("message".into()), |event| event.read(headers, payload)),
        )?;
        Ok(Description {
            id_is_signed: id.as_ref().is_some_and(|id| !id.is_header),
            ..named
        })
    }

    fn sign(&self, key: Key, message: &Message<'_>, headers: &mut HeaderMap) -> Option<()> {
        for (location, text) in [
            (&self.settings.id, message.id),
            (&self.settings.event, message.event),
        ] {
            location
                .as_ref()
                .and_then(Location::header_name)
                .map_or(Some(()), |name| set(headers, &name, text))?;
        }
        self.signature.write(headers, key.mac("", message.body))
    }
}
