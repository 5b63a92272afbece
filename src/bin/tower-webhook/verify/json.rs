//! Reformats JSON in the ways that senders format it.
//!
//! This works on tokens, because parsing would lose the order of keys and the spelling of numbers.

use std::borrow::Cow;

/// Returns the JSON in each layout that senders use, or nothing if `text` is not a JSON object.
pub fn usual_layouts(text: &str) -> Vec<String> {
    if !text.trim_start().starts_with('{') {
        return Vec::new();
    }
    let as_written: Vec<_> = tokens(text).map(Cow::Borrowed).collect();
    let unescaped: Vec<_> = tokens(text).map(with_fewest_escapes).collect();

    let mut layouts = Vec::new();
    for tokens in [as_written, unescaped] {
        // GitHub writes compact JSON, and Stripe and Gitea indent it.
        for layout in [tokens.concat(), indented(&tokens)] {
            layouts.push(with_html_escaped(&layout));
            layouts.push(layout);
        }
    }
    layouts.sort();
    layouts.dedup();
    layouts
}

/// Whether there is whitespace between the tokens.
pub fn is_spaced(text: &str) -> bool {
    tokens(text).map(str::len).sum::<usize>() < text.trim_ascii().len()
}

/// Yields each string whole, and each other character alone, without the whitespace between them.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        let length = match text.chars().next()? {
            '"' => string_length(text),
            other => other.len_utf8(),
        };
        let (token, rest) = text.split_at(length);
        text = rest;
        Some(token)
    })
}

/// The length of the string that `text` starts with, including its quotes.
fn string_length(text: &str) -> usize {
    let mut is_escaped = false;
    for (index, byte) in text.bytes().enumerate().skip(1) {
        if byte == b'"' && !is_escaped {
            return index + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    text.len()
}

/// Undoes needless escapes, such as the `\u0027` that PowerShell writes for an apostrophe.
fn with_fewest_escapes(token: &str) -> Cow<'_, str> {
    if token.contains('\\')
        && let Ok(string) = serde_json::from_str::<serde_json::Value>(token)
    {
        return string.to_string().into();
    }
    token.into()
}

/// Escapes what the encoders of Go and Rails escape.
fn with_html_escaped(json: &str) -> String {
    json.replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .replace('&', r"\u0026")
}

/// Indents by two spaces, and keeps an empty object or array on one line.
fn indented(tokens: &[Cow<'_, str>]) -> String {
    // No payload nests this deep, and without a limit the output could be quadratic in the input.
    const MAX_DEPTH: usize = 64;

    let mut json = String::new();
    let mut depth = 0_usize;
    let mut previous = "";
    for token in tokens {
        let is_first_inside = matches!(previous, "{" | "[");
        let is_closing = token == "}" || token == "]";
        if is_first_inside {
            depth += 1;
        }
        if is_closing {
            depth = depth.saturating_sub(1);
        }
        let is_empty_pair = is_first_inside && is_closing;
        if !is_empty_pair && (is_first_inside || is_closing || previous == ",") {
            json.push('\n');
            json.push_str(&"  ".repeat(depth.min(MAX_DEPTH)));
        } else if previous == ":" {
            json.push(' ');
        }
        json.push_str(token);
        previous = token;
    }
    json
}
