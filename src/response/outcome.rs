//! The one table that turns every result into a status, a reply text and a label.

use std::fmt;

use http::StatusCode;

/// What became of a request.
///
/// Every response carries one as an extension, so that `map_response` can restyle it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The inner service answered, with a status of its own. Only a 2xx completes the receipt.
    Processed,
    /// 202: committed to the inbox, or already waiting there.
    Accepted,
    /// 200: a delivery with this id was completed before.
    Duplicate,
    /// 200: the same signed bytes were completed before under another id.
    Replay,
    /// 200: the sender's handshake.
    Ping,
    /// 200: not on the event list.
    Ignored,
    /// 400: the id or event is not usable, or the signed body is not a payload of its event.
    Malformed,
    /// 401: the signature is missing, malformed, stale or wrong, or the tenant is unknown.
    Unauthorized,
    /// 403: denied by a policy or by source address.
    Forbidden,
    /// 405: not a POST.
    WrongMethod,
    /// 408: the body missed its deadline, or stalled while memory was short.
    Timeout,
    /// 409: the same delivery is being handled inline right now.
    InProgress,
    /// 413: the body is over the size limit.
    TooLarge,
    /// 415: the body is compressed.
    UnsupportedEncoding,
    /// 429: over the rate limit.
    RateLimited,
    /// 500: the inline handler panicked, timed out or lost its lease.
    Failed,
    /// 500: a layer or the extractor found no verified delivery.
    Misconfigured,
    /// 503: a store or lookup is down or slow, the inbox is full, or there is no buffer memory.
    Unavailable,
}

impl Outcome {
    /// Returns the name, such as `too large`, that starts the reply and labels logs and metrics.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub(crate) fn status(self) -> StatusCode {
        self.row().1
    }

    fn row(self) -> (&'static str, StatusCode) {
        match self {
            Self::Processed => ("processed", StatusCode::OK),
            Self::Accepted => ("accepted", StatusCode::ACCEPTED),
            Self::Duplicate => ("duplicate", StatusCode::OK),
            Self::Replay => ("replay", StatusCode::OK),
            // A 4xx would mark the hook as failing, and the delivery would be sent again for ever.
            Self::Ping => ("ping", StatusCode::OK),
            Self::Ignored => ("ignored", StatusCode::OK),
            Self::Malformed => ("malformed", StatusCode::BAD_REQUEST),
            Self::Unauthorized => ("unauthorized", StatusCode::UNAUTHORIZED),
            Self::Forbidden => ("forbidden", StatusCode::FORBIDDEN),
            Self::WrongMethod => ("wrong method", StatusCode::METHOD_NOT_ALLOWED),
            Self::Timeout => ("timeout", StatusCode::REQUEST_TIMEOUT),
            // A 2xx would hide the loss if the running attempt fails.
            Self::InProgress => ("in progress", StatusCode::CONFLICT),
            Self::TooLarge => ("too large", StatusCode::PAYLOAD_TOO_LARGE),
            Self::UnsupportedEncoding => {
                ("unsupported encoding", StatusCode::UNSUPPORTED_MEDIA_TYPE)
            }
            Self::RateLimited => ("rate limited", StatusCode::TOO_MANY_REQUESTS),
            Self::Failed => ("failed", StatusCode::INTERNAL_SERVER_ERROR),
            Self::Misconfigured => ("misconfigured", StatusCode::INTERNAL_SERVER_ERROR),
            Self::Unavailable => ("unavailable", StatusCode::SERVICE_UNAVAILABLE),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Why a request does not reach the inner service.
///
/// It displays as the fixed text of the reply, which never repeats input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refusal {
    outcome: Outcome,
    pub(crate) text: &'static str,
    pub(crate) retry_after_seconds: Option<u32>,
}

impl Refusal {
    /// Returns the kind of refusal.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Returns the status to answer with.
    pub fn status(&self) -> StatusCode {
        self.outcome.status()
    }

    const fn new(outcome: Outcome, text: &'static str) -> Self {
        let retry_after_seconds = match outcome {
            Outcome::InProgress | Outcome::Unavailable => Some(10),
            _ => None,
        };
        Self {
            outcome,
            text,
            retry_after_seconds,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.trim_end())
    }
}

impl std::error::Error for Refusal {}

macro_rules! replies {
    ($($(#[$feature:meta])* $name:ident: $outcome:ident, $text:literal;)*) => {
        impl Refusal {
            $($(#[$feature])* pub(crate) const $name: Self = Self::new(Outcome::$outcome, concat!($text, "\n"));)*
        }

        #[test]
        fn every_reply_starts_with_the_name_of_its_outcome() {
            $(assert!($text.starts_with(&format!("{}: ", Outcome::$outcome)), $text);)*
        }
    };
}

// Senders show these texts in their delivery logs, so each says what to do.
replies! {
    DUPLICATE: Duplicate, "duplicate: this delivery was already handled";
    REPLAY: Replay, "replay: the same signed payload was already handled under another id";
    PING: Ping, "ping: the signature is right and the hook works";
    IGNORED: Ignored, "ignored: this event is not on the receiver's list; add it there or unsubscribe";
    BAD_ID: Malformed, "malformed: the delivery id is missing, repeated, unprintable or over 256 bytes; check for a proxy that changes headers";
    BAD_EVENT: Malformed, "malformed: the event name is missing, repeated, unprintable or over 256 bytes; check for a proxy that changes headers";
    NOT_A_PAYLOAD: Malformed, "malformed: the body is signed but is not a JSON object or a form that holds one";
    NOT_UTF8: Malformed, "malformed: the body is signed but is not UTF-8; save it as UTF-8 and send it again";
    NO_ID_IN_BODY: Malformed, "malformed: the signed body has no usable id; check that the receiver expects this sender";
    NO_EVENT_IN_BODY: Malformed, "malformed: the signed body has no usable event type; check that the receiver expects this sender";
    WRONG_EVENT: Malformed, "malformed: the body belongs to another event than the event header names";
    BROKEN_BODY: Malformed, "malformed: the body broke off before its end; redeliver it";
    NO_SIGNATURE: Unauthorized, "unauthorized: the SHA-256 signature or token header is missing; set a secret on the hook";
    BAD_SIGNATURE: Unauthorized, "unauthorized: the signature or its timestamp is malformed or repeated; check for a proxy that changes headers";
    WRONG_SIGNATURE: Unauthorized, "unauthorized: the signature is wrong; check the hook's secret and URL, and that nothing rewrites the body";
    STALE_SIGNATURE: Unauthorized, "unauthorized: the signed timestamp is too far from now; check the receiver's clock";
    REPOSITORY_DENIED: Forbidden, "forbidden: the repository is missing or not allowed by the receiver's policy";
    OWNER_DENIED: Forbidden, "forbidden: the owner is missing or not allowed by the receiver's policy";
    INSTALLATION_DENIED: Forbidden, "forbidden: the installation is missing or not allowed by the receiver's policy";
    REF_DENIED: Forbidden, "forbidden: the ref is missing or not allowed by the receiver's policy";
    SENDER_DENIED: Forbidden, "forbidden: the sender is missing or not allowed by the receiver's policy";
    PREDICATE_DENIED: Forbidden, "forbidden: the receiver's own check denied this delivery";
    #[cfg(feature = "guards")]
    SOURCE_DENIED: Forbidden, "forbidden: the source address is not on the receiver's list";
    WRONG_METHOD: WrongMethod, "wrong method: send deliveries with POST";
    TIMEOUT: Timeout, "timeout: the body did not arrive whole in time; redeliver it";
    STALLED: Timeout, "timeout: the body stalled while other requests needed its memory; redeliver it";
    IN_PROGRESS: InProgress, "in progress: this delivery is running now; redeliver it if that run fails";
    TOO_LARGE: TooLarge, "too large: the body is over the receiver's size limit";
    ENCODED: UnsupportedEncoding, "unsupported encoding: send the body without Content-Encoding";
    #[cfg(feature = "guards")]
    RATE_LIMITED: RateLimited, "rate limited: too many deliveries; redeliver this one later";
    PANICKED: Failed, "failed: the handler panicked; see the receiver's log, then redeliver";
    HANDLER_TIMEOUT: Failed, "failed: the handler timed out; see the receiver's log, then redeliver";
    LEASE_LOST: Failed, "failed: the handler lost its lease; see the receiver's log, then redeliver";
    NOT_VERIFIED: Misconfigured, "misconfigured: no verified delivery; put the verification layer in front of this route";
    #[cfg(feature = "guards")]
    NO_PEER: Misconfigured, "misconfigured: the server does not pass on the peer's address, which the source allowlist needs";
    STORE_DOWN: Unavailable, "unavailable: the store is down or slow; redeliver later";
    LOOKUP_DOWN: Unavailable, "unavailable: a secret or policy lookup is down or slow; redeliver later";
    INBOX_FULL: Unavailable, "unavailable: the inbox is full; check the workers, then redeliver";
    NO_MEMORY: Unavailable, "unavailable: no memory is free to buffer the body; redeliver later";
}
