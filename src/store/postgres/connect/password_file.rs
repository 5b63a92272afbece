//! Reads passwords from `~/.pgpass`, whose lines are `host:port:database:user:password`.

use std::fs;
use std::path::Path;

/// The text of a password file.
#[derive(Default)]
pub(super) struct PasswordFile(String);

impl PasswordFile {
    /// Reads the file. As in libpq, one that is missing or that others can access counts as empty.
    pub(super) fn read(path: &Path) -> Self {
        if !path.is_file() {
            return Self::default();
        }
        #[cfg(unix)]
        if let Ok(metadata) = fs::metadata(path)
            && std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0
        {
            tracing::warn!(
                path = %path.display(),
                "ignoring a password file that other users can access; run `chmod 600` on it"
            );
            return Self::default();
        }
        let bytes = fs::read(path).unwrap_or_default();
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Returns the password in the first line that fits this host, port, database and user.
    pub(super) fn find(&self, wanted: [&str; 4]) -> Option<String> {
        self.0
            .lines()
            .filter(|line| !line.starts_with('#'))
            .find_map(|line| password_in(line, wanted))
    }
}

fn password_in(mut line: &str, wanted: [&str; 4]) -> Option<String> {
    for value in wanted {
        let (field, rest) = take_field(line);
        if field != value && !line.starts_with("*:") {
            return None;
        }
        line = rest?;
    }
    let (password, _) = take_field(line);
    Some(password)
}

/// Returns the first field without its backslashes and, if a colon ends it, what follows.
fn take_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::PasswordFile;

    #[test]
    fn the_first_line_that_fits_gives_the_password() {
        let lines = [
            "#h:1:d:u:commented",
            "h:1:d:u",
            r"\*:1:d:u:for a star",
            r"\:\:1:1:d:u:a\:b\\:ignored",
            "h:1:d:u:exact\r",
            "*:*:*:u:any",
        ];
        let file = PasswordFile(lines.join("\n"));
        assert_eq!(file.find(["h", "1", "d", "u"]).unwrap(), "exact");
        assert_eq!(file.find(["::1", "1", "d", "u"]).unwrap(), r"a:b\");
        assert_eq!(file.find(["#h", "1", "d", "u"]).unwrap(), "any");
        assert_eq!(file.find(["h", "2", "d", "u"]).unwrap(), "any");
        assert_eq!(file.find(["h", "1", "d", "other"]), None);
    }
}
