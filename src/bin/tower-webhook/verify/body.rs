//! Undoes what editors, shells and proxies do to a body, to find the bytes that were signed.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::json;

/// A change that may have happened to the body, and the text from before that change.
type Guess = (&'static str, String);

/// Guesses at one kind of change.
type Step = fn(&str) -> Vec<Guess>;

/// In the order in which the changes are undone.
const STEPS: [Step; 5] = [
    byte_order_mark,
    formatting,
    line_endings,
    final_newline,
    form_encoding,
];

/// Returns the changes that explain the mismatch: with them undone, `is_signed` accepts the text.
///
/// At most `max_changes` are combined, and fewer are preferred.
pub fn find_changes(
    text: &str,
    max_changes: usize,
    is_signed: &mut impl FnMut(&str) -> bool,
) -> Option<Vec<&'static str>> {
    (0..=max_changes.min(STEPS.len())).find_map(|changes| search(text, &STEPS, changes, is_signed))
}

/// Tries every way to undo exactly `changes` changes, at most one from each of `steps`.
fn search(
    text: &str,
    steps: &[Step],
    changes: usize,
    is_signed: &mut impl FnMut(&str) -> bool,
) -> Option<Vec<&'static str>> {
    if changes == 0 {
        return is_signed(text).then(Vec::new);
    }
    // Later steps go first, because they are more specific: reformatting can also explain a
    // trailing newline.
    for (index, step) in steps.iter().enumerate().rev() {
        for (change, earlier_text) in step(text) {
            if earlier_text == text {
                continue;
            }
            let later_steps = &steps[index + 1..];
            if let Some(mut found) = search(&earlier_text, later_steps, changes - 1, is_signed) {
                found.insert(0, change);
                return Some(found);
            }
        }
    }
    None
}

fn byte_order_mark(text: &str) -> Vec<Guess> {
    let guess = match text.strip_prefix('\u{feff}') {
        Some(rest) => (
            "the file starts with a byte order mark that was not signed",
            rest.to_owned(),
        ),
        None => (
            "the body was signed with a byte order mark that this file lacks",
            format!("\u{feff}{text}"),
        ),
    };
    vec![guess]
}

fn formatting(text: &str) -> Vec<Guess> {
    const REFORMATTED: &str = "the JSON was reformatted after it was signed; capture the raw bytes";
    let layouts = json::usual_layouts(text);
    layouts
        .into_iter()
        .map(|json| (REFORMATTED, json))
        .collect()
}

fn line_endings(text: &str) -> Vec<Guess> {
    let guess = if text.contains("\r\n") {
        (
            "the body's line endings were changed to CRLF",
            text.replace("\r\n", "\n"),
        )
    } else if text.contains('\r') {
        (
            "the body's line endings were changed to CR",
            text.replace('\r', "\n"),
        )
    } else {
        (
            "the body's line endings were changed from CRLF to LF",
            text.replace('\n', "\r\n"),
        )
    };
    vec![guess]
}

fn final_newline(text: &str) -> Vec<Guess> {
    const ADDED: &str =
        "the body has a trailing newline that was not signed; an editor or `echo` adds one";
    const LOST: &str = "the body was signed with a trailing newline that this file lacks";
    let trimmed = text.trim_ascii_end();
    let change = if trimmed == text { LOST } else { ADDED };
    vec![
        (ADDED, trimmed.to_owned()),
        (change, format!("{trimmed}\n")),
        (change, format!("{trimmed}\r\n")),
    ]
}

fn form_encoding(text: &str) -> Vec<Guess> {
    const DECODED: &str =
        "a form was signed, and this is its decoded JSON; capture the raw `payload=…` body";
    const ENCODED: &str = "the JSON inside this form was signed, not the form; check --provider";
    // Encoders disagree on whether to escape `~` and `*`, and on how to write a space.
    const STRICT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    const ESCAPED_SETS: [&AsciiSet; 3] = [STRICT, &STRICT.remove(b'~'), &STRICT.remove(b'*')];

    if let Some(field) = text.strip_prefix("payload=") {
        let spaced = field.replace('+', " ");
        let json = percent_decode_str(&spaced).decode_utf8_lossy();
        return vec![(ENCODED, json.into_owned())];
    }
    let mut guesses = Vec::new();
    for escaped in ESCAPED_SETS {
        let form = format!("payload={}", utf8_percent_encode(text, escaped));
        guesses.push((DECODED, form.replace("%20", "+")));
        guesses.push((DECODED, form));
    }
    guesses.sort();
    guesses.dedup();
    guesses
}
