//! Guesses how the sender's copy of a secret may differ from ours.

use tower_webhook::Secrets;

use crate::options::Signing;

/// Returns each guess at the sender's secret, with the mistake that it stands for.
pub fn guesses(signing: &Signing, provider: &str) -> Vec<(&'static str, Secrets)> {
    let mut guesses = Vec::new();
    for text in sources(signing, provider) {
        for line in text.split(['\r', '\n']) {
            for (mistake, secret) in variants(line) {
                // A blank line gives no secret.
                if let Ok(secret) = Secrets::new(secret) {
                    guesses.push((mistake, secret));
                }
            }
        }
    }
    guesses
}

/// Reads the files or the variable again, because [`Secrets`] never reveals what it holds.
fn sources(signing: &Signing, provider: &str) -> Vec<String> {
    if signing.secret_file.is_empty() {
        let variable = Signing::secret_variable(provider);
        return std::env::var(variable).into_iter().collect();
    }
    let files = signing.secret_file.iter();
    files
        .filter_map(|file| std::fs::read_to_string(file).ok())
        .collect()
}

fn variants(line: &str) -> Vec<(&'static str, String)> {
    const SKIPPED: &str = "it was signed with a line that is a comment or separator here; \
                           if that line is a secret, put `literal:` in front of it";
    const NEWLINE: &str =
        "the sender's secret has a trailing newline; set it there again without one";
    const SPACE: &str = "the sender's secret has a trailing space";
    const MARK: &str = "the sender's secret starts with a byte order mark; type it there again";
    const WRAPPED: &str = "this secret has spaces or quotes around it that the sender's lacks";
    const COMMA: &str = "it was signed with one part of a secret that holds a comma; \
                         commas do not separate secrets, so put each on its own line";

    let line = line.trim_start_matches('\u{feff}');
    let secret = line.trim_start().strip_prefix("literal:").unwrap_or(line);
    let mut variants = vec![
        // The secrets themselves were tried first, so this can match only a skipped line.
        (SKIPPED, secret.to_owned()),
        (NEWLINE, format!("{secret}\n")),
        (NEWLINE, format!("{secret}\r\n")),
        (SPACE, format!("{secret} ")),
        (MARK, format!("\u{feff}{secret}")),
        (WRAPPED, unwrapped(secret)),
    ];
    if secret.contains(',') {
        variants.extend(secret.split(',').map(|part| (COMMA, unwrapped(part))));
    }
    variants
}

fn unwrapped(secret: &str) -> String {
    secret.trim().trim_matches(['"', '\'', '“', '”']).to_owned()
}
