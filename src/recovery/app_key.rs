//! Reads a GitHub App's private key.
//!
//! GitHub hands the key out as a PEM file, but it usually reaches a program through an environment
//! variable or a secret manager, which quotes it, encodes it or changes its line breaks. So this
//! looks for the PEM markers and ignores the layout, which a strict PEM parser would not.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::Signer;

use crate::error::ConfigError;
use crate::net::crypto::{self, NoProvider};

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

/// Returns an RS256 signer for the key.
///
/// rustls can sign this already. A JWT crate would bring its own choice of crypto library, which
/// could clash with the application's.
pub(super) fn signer(key: &[u8]) -> Result<Box<dyn Signer>, KeyError> {
    let der = parse(key)?;
    let provider = crypto::provider().map_err(KeyError::NoProvider)?;
    let key = provider.key_provider.load_private_key(der);
    key.map_err(KeyError::Rejected)?
        .choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])
        .ok_or(KeyError::NotRsa)
}

/// Why a key cannot be used. No message quotes any part of the key.
#[derive(Debug)]
pub(super) enum KeyError {
    Empty,
    NotUtf8,
    Path,
    NotPem,
    Truncated,
    Damaged,
    Encrypted,
    Public,
    OpenSsh,
    NotRsa,
    Rejected(rustls::Error),
    NoProvider(NoProvider),
}

impl From<KeyError> for ConfigError {
    fn from(error: KeyError) -> Self {
        let problem = match error {
            KeyError::Empty => "is empty",
            KeyError::NotUtf8 => "is not UTF-8 text; save the PEM file as UTF-8",
            KeyError::Path => "looks like the path of a file; pass the file's contents instead",
            KeyError::NotPem => {
                "is not in PEM format; use the .pem file from \"Private keys\" in the App's \
                 settings, not a client secret or a fingerprint"
            }
            KeyError::Truncated => {
                "is cut off before its END line; a value of several lines may need quotes"
            }
            KeyError::Damaged => "is damaged: the text between BEGIN and END is not base64",
            KeyError::Encrypted => "is encrypted; remove the passphrase with `openssl pkey`",
            KeyError::Public => "is a public key or a certificate; signing needs the private key",
            KeyError::OpenSsh => "is an SSH key; use the .pem file from the App's settings",
            KeyError::NotRsa => "is not an RSA key, and GitHub accepts no other kind",
            KeyError::Rejected(source) => {
                let context = "the App's key is damaged, or is not RSA with at least 2048 bits";
                return ConfigError::caused_by(context, source);
            }
            KeyError::NoProvider(source) => {
                return ConfigError::caused_by("cannot sign with the App's key", source);
            }
        };
        ConfigError::new(format!("the App's key {problem}"))
    }
}

fn parse(key: &[u8]) -> Result<PrivateKeyDer<'static>, KeyError> {
    let text = str::from_utf8(key).map_err(|_| KeyError::NotUtf8)?;
    let text = text.trim_matches(is_packaging);
    if text.is_empty() {
        return Err(KeyError::Empty);
    }
    if text.contains(BEGIN) {
        return parse_pem(text);
    }

    // This is either a whole PEM file in base64, or the body of one without its markers.
    if let Some(decoded) = decode_base64(text) {
        if let Ok(pem) = str::from_utf8(&decoded)
            && pem.contains(BEGIN)
        {
            return parse_pem(pem);
        }
        if let Ok(der) = PrivateKeyDer::try_from(decoded) {
            return Ok(der);
        }
    }

    if text.starts_with("ssh-") {
        Err(KeyError::Public)
    } else if looks_like_a_path(text) {
        Err(KeyError::Path)
    } else {
        Err(KeyError::NotPem)
    }
}

/// Returns the first private key among the sections of a PEM file.
fn parse_pem(pem: &str) -> Result<PrivateKeyDer<'static>, KeyError> {
    let mut error = KeyError::NotPem;
    for section in pem.split(BEGIN).skip(1) {
        let (label, rest) = section.split_once(DASHES).ok_or(KeyError::Truncated)?;
        match label {
            "RSA PRIVATE KEY" => return Ok(PrivateKeyDer::Pkcs1(section_body(rest)?.into())),
            "PRIVATE KEY" => return Ok(PrivateKeyDer::Pkcs8(section_body(rest)?.into())),
            "ENCRYPTED PRIVATE KEY" => return Err(KeyError::Encrypted),
            "OPENSSH PRIVATE KEY" => return Err(KeyError::OpenSsh),
            "EC PRIVATE KEY" | "DSA PRIVATE KEY" => return Err(KeyError::NotRsa),
            // The private key may still follow.
            "PUBLIC KEY" | "RSA PUBLIC KEY" | "CERTIFICATE" => error = KeyError::Public,
            _ => {}
        }
    }
    Err(error)
}

/// Decodes what stands between a section's BEGIN line and its END line.
fn section_body(after_begin: &str) -> Result<Vec<u8>, KeyError> {
    let (body, _) = after_begin.split_once(END).ok_or(KeyError::Truncated)?;
    // OpenSSL's traditional format announces encryption in a header, not in the label.
    if body.contains("Proc-Type:") {
        return Err(KeyError::Encrypted);
    }
    decode_base64(body).ok_or(KeyError::Damaged)
}

/// Decodes base64 whose line breaks may be real, written out as `\n`, or replaced by spaces.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let mut digits = text.replace("\\n", "\n").replace("\\r", "\r");
    // A backslash remains where text was escaped twice, or where JSON has escaped a slash.
    digits.retain(|character| !is_packaging(character) && !matches!(character, '\\' | '='));
    STANDARD_NO_PAD.decode(digits).ok()
}

/// Whether this is whitespace, a quote or a byte order mark, none of which is part of a key.
fn is_packaging(character: char) -> bool {
    character.is_whitespace() || matches!(character, '"' | '\'' | '\u{feff}')
}

fn looks_like_a_path(text: &str) -> bool {
    /// Longer than any usual path, and shorter than any key.
    const MAX_LENGTH: usize = 512;

    let has_extension = text.ends_with(".pem") || text.ends_with(".key");
    let has_folder = text.contains(['/', '\\']) && !text.starts_with("SHA256:");
    text.len() <= MAX_LENGTH && (has_extension || has_folder)
}
