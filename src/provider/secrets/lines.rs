//! Finds the secrets among the lines of a file or variable.
//!
//! If a comment or heading were mistaken for a secret, anyone could guess it and sign with it. So a
//! line is skipped if it is certainly not a secret, and refused if that is in doubt.

use std::collections::BTreeSet;
use std::fmt;

use super::randomness::{MIN_LENGTH, has_hex_key, looks_random};
use crate::error::ConfigError;

/// Marks the rest of a line as a secret, whatever it looks like.
const LITERAL: &str = "literal:";
const COMMENT_MARKS: [&str; 4] = ["#", "//", ";", "--"];
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Returns the secrets in `text`. Errors and warnings name `source`, and never show a line.
pub(super) fn parse<'a>(text: &'a str, source: &str) -> Result<Vec<&'a str>, ConfigError> {
    let lines: Vec<Line<'_>> = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(Line::classify)
        .collect();
    let is_list = is_list(&lines);

    let mut secrets = Vec::new();
    for (number, line) in (1_usize..).zip(lines) {
        match line {
            Line::Blank | Line::Comment | Line::Separator => {}
            Line::Literal(secret) if secret.trim().is_empty() => {
                return Err(ConfigError::new(format!(
                    "{source}, line {number}: the secret after `{LITERAL}` is blank"
                )));
            }
            Line::Literal(secret) => secrets.push(secret),
            Line::Candidate(secret) => {
                if let Some(doubt) = doubt_about(secret, is_list) {
                    return Err(ConfigError::new(format!(
                        "{source}, line {number}: {doubt}. \
                         If the whole line is a secret, put `{LITERAL}` in front of it"
                    )));
                }
                warn_of_likely_mistakes(secret, source, number);
                secrets.push(secret);
            }
        }
    }
    if secrets.is_empty() {
        return Err(ConfigError::new(format!(
            "{source} holds no secret: it is blank, or has only comments and separators. \
             If such a line is a secret, put `{LITERAL}` in front of it"
        )));
    }
    Ok(secrets)
}

#[derive(Clone, Copy, PartialEq)]
enum Line<'a> {
    Blank,
    Comment,
    Separator,
    /// What follows [`LITERAL`].
    Literal(&'a str),
    /// A secret, unless there is a [`Doubt`] about it.
    Candidate(&'a str),
}

impl<'a> Line<'a> {
    fn classify(line: &'a str) -> Self {
        // Files that were joined with `cat` can have a byte order mark on any line.
        let line = line.trim_start_matches(BYTE_ORDER_MARK);
        if let Some(secret) = line.trim_start().strip_prefix(LITERAL) {
            return Self::Literal(secret);
        }
        let trimmed = line.trim();
        if trimmed.is_empty() {
            Self::Blank
        } else if is_separator(trimmed) {
            Self::Separator
        } else if is_comment(trimmed) {
            Self::Comment
        } else {
            Self::Candidate(line)
        }
    }

    fn may_be_secret(&self) -> bool {
        matches!(self, Self::Literal(_) | Self::Candidate(_))
    }
}

/// Whether the lines form a list, in which any of them could be a heading.
fn is_list(lines: &[Line<'_>]) -> bool {
    let Some(first) = lines.iter().position(Line::may_be_secret) else {
        return false;
    };
    let above = &lines[..first];
    let below = &lines[first + 1..];
    if below.iter().any(Line::may_be_secret) {
        return true;
    }
    // A lone line can still be the heading of secrets that were commented out or deleted, unless
    // a comment introduces it.
    let is_introduced = above.last() == Some(&Line::Comment);
    !is_introduced && below.iter().any(|line| *line != Line::Blank)
}

/// Why a line might not be a secret.
enum Doubt {
    InvisibleCharacter,
    DanglingComma,
    Assignment,
    TrailingComment,
    CommentMark,
    Heading,
    Spaces,
    Short,
    Words,
}

fn doubt_about(line: &str, is_list: bool) -> Option<Doubt> {
    if line.contains(is_invisible) {
        return Some(Doubt::InvisibleCharacter);
    }
    let line = line.trim();
    if line.starts_with(',') || line.ends_with(',') {
        return Some(Doubt::DanglingComma);
    }
    if is_assignment(line) {
        return Some(Doubt::Assignment);
    }
    if has_trailing_comment(line) {
        return Some(Doubt::TrailingComment);
    }

    // A generated password can start or end with any punctuation, so on its own it passes.
    let may_be_password = !is_list && looks_random(line);
    if let Some(rest) = strip_comment_mark(line)
        && (is_well_known_format(rest) || !may_be_password)
    {
        return Some(Doubt::CommentMark);
    }
    if (is_marked_as_heading(line) || is_placeholder(line)) && !may_be_password {
        return Some(Doubt::Heading);
    }

    if !is_list || looks_random(line) {
        None
    } else if line.contains(char::is_whitespace) {
        Some(Doubt::Spaces)
    } else if line.chars().count() < MIN_LENGTH {
        Some(Doubt::Short)
    } else {
        Some(Doubt::Words)
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvisibleCharacter => {
                "it holds a control or invisible character; type it again and save it as UTF-8"
            }
            Self::DanglingComma => {
                "it starts or ends with a comma, like a list with a blank secret; \
                 put one secret on each line"
            }
            Self::Assignment => "it looks like a name and a value; keep only the value",
            Self::TrailingComment => {
                "it seems to end with a comment; move the comment to a line of its own"
            }
            Self::CommentMark => {
                "it could be a comment or a secret; a comment needs a space after its mark"
            }
            Self::Heading => "it looks like a heading or placeholder; start a comment with `# `",
            Self::Spaces => "it has spaces, so it could be a heading; start a comment with `# `",
            Self::Short => "it is so short that it could be a heading; start a comment with `# `",
            Self::Words => {
                "it reads as words, numbers, a date or a placeholder, so it could be a heading; \
                 start a comment with `# `"
            }
        })
    }
}

/// Spaces and commas can be part of a secret, but more often they are there by accident.
fn warn_of_likely_mistakes(secret: &str, source: &str, line: usize) {
    if secret != secret.trim() {
        tracing::warn!(
            source,
            line,
            "a secret starts or ends with whitespace, which is part of the secret; \
             remove it unless the sender's secret has it too"
        );
    }
    if secret.contains(',') {
        tracing::warn!(
            source,
            line,
            "a secret holds a comma, and commas do not separate secrets; \
             if these are several secrets, put each on its own line"
        );
    }
}

/// Matches `-----`, `=-=-=` and `* * *`.
fn is_separator(line: &str) -> bool {
    const MAX_DISTINCT_MARKS: usize = 3;
    if line.contains(char::is_alphanumeric) {
        return false;
    }
    let marks: BTreeSet<char> = line.split_whitespace().flat_map(str::chars).collect();
    marks.len() <= MAX_DISTINCT_MARKS
}

/// Matches `# text`, and repeated marks such as `## text`.
fn is_comment(line: &str) -> bool {
    strip_comment_mark(line).is_some_and(|rest| rest.starts_with(char::is_whitespace))
}

fn strip_comment_mark(line: &str) -> Option<&str> {
    let mark = COMMENT_MARKS.iter().find(|mark| line.starts_with(**mark))?;
    Some(line.trim_start_matches(|character| mark.contains(character)))
}

fn has_trailing_comment(line: &str) -> bool {
    let mut later_words = line.split_whitespace().skip(1);
    later_words.any(|word| word.starts_with('#') || COMMENT_MARKS.contains(&word))
}

/// Matches `current:`, `[production]`, `== old ==`, `/* old */` and `REM old`.
fn is_marked_as_heading(line: &str) -> bool {
    const ENCLOSURES: [(&str, &str); 9] = [
        ("[", "]"),
        ("(", ")"),
        ("{", "}"),
        ("<", ">"),
        ("${", "}"),
        ("$(", ")"),
        ("/*", "*/"),
        ("==", "=="),
        ("**", "**"),
    ];
    let is_enclosed = ENCLOSURES
        .iter()
        .any(|(open, close)| line.starts_with(open) && line.ends_with(close));
    let starts_with_mark = line
        .split_once(char::is_whitespace)
        .is_some_and(|(first, _)| first == "REM" || is_separator(first));
    is_enclosed || starts_with_mark || line.ends_with(':')
}

/// Matches an unexpanded `$SECRET`, and the words that tools and templates use for a missing value.
fn is_placeholder(line: &str) -> bool {
    const WORDS: [&str; 7] = [
        "null",
        "nil",
        "none",
        "undefined",
        "changeme",
        "change-me",
        "todo",
    ];
    let is_variable = line.strip_prefix('$').is_some_and(|name| {
        name.bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    });
    is_variable || WORDS.iter().any(|word| line.eq_ignore_ascii_case(word))
}

/// Matches `NAME=value`, `export NAME=value` and `name: value`, but not the padding of base64.
fn is_assignment(line: &str) -> bool {
    const TELLING_WORDS: [&str; 5] = ["secret", "token", "key", "password", "webhook"];
    // A generated password can start with a few letters and `=` by chance.
    const MIN_NAME_LENGTH: usize = 4;

    let Some((name, value)) = line.split_once('=').or_else(|| line.split_once(": ")) else {
        return false;
    };
    if name.starts_with("export ") || is_well_known_format(value) {
        return true;
    }
    if name.starts_with("whsec_") || looks_random(name) || name.split_whitespace().count() > 2 {
        return false;
    }
    let is_spelled_with =
        |is_letter: fn(&u8) -> bool| name.bytes().all(|byte| is_letter(&byte) || byte == b'_');
    let is_identifier = name.len() >= MIN_NAME_LENGTH
        && (is_spelled_with(u8::is_ascii_uppercase) || is_spelled_with(u8::is_ascii_lowercase));
    is_identifier || TELLING_WORDS.iter().any(|word| contains_word(name, word))
}

/// These formats have no `#` or `=` in front, so whatever precedes one is not part of the secret.
fn is_well_known_format(text: &str) -> bool {
    has_hex_key(text) || text.starts_with("whsec_")
}

/// Ignores case without copying `text`, which may be a secret.
fn contains_word(text: &str, word: &str) -> bool {
    text.as_bytes()
        .windows(word.len())
        .any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}

/// Control characters, and the zero-width ones that come along with text copied from a web page.
fn is_invisible(character: char) -> bool {
    match character {
        '\t' => false,
        '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}' => true,
        BYTE_ORDER_MARK => true,
        _ => character.is_control(),
    }
}
