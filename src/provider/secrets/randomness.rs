//! Tells generated secrets from text that a person wrote.
//!
//! This is an estimate, and it leans towards "text": a secret that is taken for text gets an error
//! that says what to do, but a heading that is taken for a secret would become a key.

/// Anything shorter has too few characters to judge.
pub(super) const MIN_LENGTH: usize = 12;

/// What people put between the words of a name.
const JOINERS: [char; 5] = ['-', '_', '.', '/', ':'];

pub(super) fn looks_random(text: &str) -> bool {
    // Random letters and digits score about 1.2 for each character, and words about 0.1.
    const MIN_SCORE: usize = 9;
    const CONCLUSIVE_SCORE: usize = 20;

    let length = text.chars().count();
    if length < MIN_LENGTH || text.contains(char::is_whitespace) || text.contains("://") {
        return false;
    }
    if is_placeholder(text) {
        return false;
    }
    if has_hex_key(text) {
        return true;
    }
    // Punctuation at the ends may only decorate a heading.
    let score: usize = text
        .trim_matches(|character: char| character.is_ascii_punctuation())
        .split(JOINERS)
        .filter(|part| !is_abbreviation(part))
        .map(|part| mixing_score(part.as_bytes()) + spelling_score(part.as_bytes()))
        .sum();
    score >= CONCLUSIVE_SCORE || (score >= MIN_SCORE && score * 2 >= length)
}

/// Whether the text is a UUID or holds a long run of hex digits. Hex has too few letters to score
/// reliably.
pub(super) fn has_hex_key(text: &str) -> bool {
    const UUID_GROUPS: [usize; 5] = [8, 4, 4, 4, 12];
    const MIN_HEX_DIGITS: usize = 16;
    // A shorter number could be a timestamp.
    const MIN_DECIMAL_DIGITS: usize = 24;

    let mut runs = text.split(|character: char| !character.is_ascii_hexdigit());
    if runs.clone().map(str::len).eq(UUID_GROUPS) {
        return true;
    }
    runs.any(|run| {
        if run.bytes().all(|byte| byte.is_ascii_digit()) {
            run.len() >= MIN_DECIMAL_DIGITS
        } else {
            run.len() >= MIN_HEX_DIGITS
        }
    })
}

/// Matches `whsec_xxxxxxxxxxxx`, a UUID of zeros and `0123456789abcdef`: in these, most characters
/// repeat or count on from an earlier one.
fn is_placeholder(text: &str) -> bool {
    const LONGEST_PERIOD: usize = 8;

    let without_prefix = match text.split_once('_') {
        Some((_, rest)) if rest.len() >= MIN_LENGTH => rest,
        _ => text,
    };
    let bytes = without_prefix.as_bytes();
    mostly_follows(bytes, 1, 1)
        || (1..=LONGEST_PERIOD).any(|period| mostly_follows(bytes, period, 0))
}

/// Whether three in four bytes are `step` more than the byte `distance` before them.
fn mostly_follows(bytes: &[u8], distance: usize, step: u8) -> bool {
    let pairs = bytes.iter().zip(bytes.iter().skip(distance));
    let total = pairs.len();
    let following = pairs
        .filter(|&(earlier, later)| earlier.wrapping_add(step) == *later)
        .count();
    total >= distance && 4 * following >= 3 * total
}

/// Matches `k8s`, `v2` and `https`, which would score like random text.
fn is_abbreviation(part: &str) -> bool {
    match part.len() {
        0..=3 => true,
        4..=5 => {
            part.bytes().all(|byte| byte.is_ascii_lowercase())
                || part.bytes().all(|byte| byte.is_ascii_uppercase())
        }
        _ => false,
    }
}

/// Two points for each symbol, and for each change of case or between letters and digits.
fn mixing_score(part: &[u8]) -> usize {
    let is_mixed_at = |index: usize| match part[..=index] {
        // A repeated symbol is decoration.
        [.., before, byte] if byte.is_ascii_punctuation() => byte != before,
        [byte] => byte.is_ascii_punctuation(),
        _ if starts_with_capitalized_word(&part[index..]) => false,
        [.., b'a'..=b'z' | b'A'..=b'Z', b'0'..=b'9']
        | [.., b'0'..=b'9', b'a'..=b'z' | b'A'..=b'Z']
        | [.., b'a'..=b'z', b'A'..=b'Z']
        | [.., b'A'..=b'Z', b'A'..=b'Z', b'a'..=b'z'] => true,
        _ => false,
    };
    2 * (0..part.len()).filter(|&index| is_mixed_at(index)).count()
}

/// One point for each rare letter, and for each consonant that follows two others.
fn spelling_score(part: &[u8]) -> usize {
    let mut score = 0;
    let mut consonants = 0;
    for (index, byte) in part.iter().enumerate() {
        let letter = byte.to_ascii_lowercase();
        if !letter.is_ascii_lowercase() || b"aeiouy".contains(&letter) {
            consonants = 0;
        } else if starts_with_capitalized_word(&part[index..]) {
            consonants = 1;
        } else {
            consonants += 1;
        }
        score += usize::from(consonants > 2) + usize::from(b"jqxz".contains(&letter));
    }
    score
}

fn starts_with_capitalized_word(text: &[u8]) -> bool {
    matches!(text, [b'A'..=b'Z', b'a'..=b'z', b'a'..=b'z', ..])
}
