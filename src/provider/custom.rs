//! Any other sender that puts an HMAC-SHA256 of a JSON body in one header.

use std::borrow::Cow;

use http::header::InvalidHeaderValue;
use http::{HeaderMap, HeaderName};

use super::description::{
    Description, event_from_body, event_from_header, id_from_body, id_from_header,
};
use super::headers::{MacHeader, insert, name_header};
use super::scheme::{DEFAULT_EVENT, Message, Scheme};
use super::signature::{Encoding, Key, Signature};
use crate::delivery::json::Document;
use crate::error::ConfigError;
use crate::response::Refusal;

/// Describes a sender for [`Provider::custom`](super::Provider::custom).
///
/// ```
/// use tower_webhook::Provider;
/// use tower_webhook::provider::{CustomHmac, Location};
///
/// let sender = CustomHmac::new("acme", "x-acme-signature")
///     .prefix("sha256=")
///     .id(Location::field("data.id"))
///     .event(Location::header("x-acme-event"));
/// let acme = Provider::custom(sender)?;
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

impl CustomHmac {
    /// Describes a sender that puts its signature in `header`.
    ///
    /// The name is yours to choose. It becomes part of every receipt's key, so do not change it.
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

    /// Sets the text in front of the signature, such as `sha256=`. By default there is none.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self {
            prefix: prefix.into(),
            ..self
        }
    }

    /// Sets how the signature is written. The default is hex.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Sets where to find the delivery's id, which must stay the same when the sender retries.
    ///
    /// Without an id, every request is a new delivery, unless
    /// [`ReplayGuard::AllEvents`](crate::ReplayGuard::AllEvents) drops equal bodies.
    pub fn id(self, location: Location) -> Self {
        Self {
            id: Some(location),
            ..self
        }
    }

    /// Sets where to find the event's name. Without one, every event is named `message`.
    pub fn event(self, location: Location) -> Self {
        Self {
            event: Some(location),
            ..self
        }
    }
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

    /// In the signed body, as a string or a whole number at a path such as `data.id`.
    pub fn field(path: impl Into<String>) -> Self {
        Self {
            is_header: false,
            name: path.into(),
        }
    }

    fn header_name(&self) -> Option<HeaderName> {
        if !self.is_header {
            return None;
        }
        self.name.parse().ok()
    }

    fn read_header<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        name_header(headers, &self.header_name()?)
    }

    fn read_field(&self, payload: &Document) -> Option<String> {
        let mut keys = self.name.split('.');
        let mut value = payload.get(keys.next()?);
        for key in keys {
            value = value.get(key);
        }
        match value.number() {
            Some(number) => Some(number.to_string()),
            None => value.string(),
        }
    }

    fn to_stored(&self) -> StoredLocation<&str> {
        (self.is_header, &self.name)
    }

    fn from_stored((is_header, name): StoredLocation<String>) -> Self {
        Self { is_header, name }
    }
}

pub(super) struct Custom {
    settings: CustomHmac,
    signature: MacHeader,
}

/// A worker does not know the sender's settings, so they are stored with each delivery as a JSON
/// array: the name, the header, the prefix, whether it is base64, and where the id and event are.
type Stored<T> = (
    T,
    T,
    T,
    bool,
    Option<StoredLocation<T>>,
    Option<StoredLocation<T>>,
);

/// Whether it is a header, and its name or path.
type StoredLocation<T> = (bool, T);

impl Custom {
    pub(super) fn new(settings: CustomHmac) -> Result<Self, ConfigError> {
        for location in settings.id.iter().chain(&settings.event) {
            if location.is_header {
                parse_header_name(&location.name)?;
            }
        }
        let signature = MacHeader {
            name: parse_header_name(&settings.header)?,
            prefix: settings.prefix.clone().into(),
            encoding: settings.encoding,
        };
        Ok(Self {
            settings,
            signature,
        })
    }

    pub(super) fn from_stored(stored: &str) -> Option<Self> {
        let stored: Stored<String> = serde_json::from_str(stored).ok()?;
        let (name, header, prefix, is_base64, id, event) = stored;
        let encoding = if is_base64 {
            Encoding::Base64
        } else {
            Encoding::Hex
        };
        let settings = CustomHmac {
            name,
            header,
            prefix,
            encoding,
            id: id.map(Location::from_stored),
            event: event.map(Location::from_stored),
        };
        Self::new(settings).ok()
    }
}

impl Scheme for Custom {
    fn name(&self) -> &str {
        &self.settings.name
    }

    fn stored(&self) -> Cow<'_, str> {
        let settings = &self.settings;
        let stored: Stored<&str> = (
            &settings.name,
            &settings.header,
            &settings.prefix,
            settings.encoding == Encoding::Base64,
            settings.id.as_ref().map(Location::to_stored),
            settings.event.as_ref().map(Location::to_stored),
        );
        serde_json::json!(stored).to_string().into()
    }

    fn signature(&self, headers: &HeaderMap) -> Result<Signature, Refusal> {
        self.signature.read(headers)
    }

    fn has_event_hierarchy(&self) -> bool {
        let event = self.settings.event.as_ref();
        event.is_some_and(|location| !location.is_header)
    }

    fn describe(&self, headers: &HeaderMap, payload: &Document) -> Result<Description, Refusal> {
        let id = match &self.settings.id {
            Some(header) if header.is_header => id_from_header(header.read_header(headers))?,
            Some(field) => id_from_body(field.read_field(payload))?,
            None => const_hex::encode(fastrand::u128(..).to_be_bytes()),
        };
        let event = match &self.settings.event {
            Some(header) if header.is_header => event_from_header(header.read_header(headers))?,
            Some(field) => event_from_body(field.read_field(payload))?,
            None => DEFAULT_EVENT.to_owned(),
        };
        Ok(Description {
            id_is_signed: self.settings.id.as_ref().is_some_and(|id| !id.is_header),
            ..Description::new(id, event)
        })
    }

    fn sign(
        &self,
        key: Key,
        message: &Message<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), InvalidHeaderValue> {
        if let Some(name) = self.settings.id.as_ref().and_then(Location::header_name) {
            insert(headers, &name, message.id)?;
        }
        if let Some(name) = self.settings.event.as_ref().and_then(Location::header_name) {
            insert(headers, &name, message.event)?;
        }
        self.signature.write(headers, key.mac("", message.body))
    }
}

fn parse_header_name(name: &str) -> Result<HeaderName, ConfigError> {
    name.parse()
        .map_err(|error| ConfigError::caused_by(format!("cannot use the header {name:?}"), error))
}
