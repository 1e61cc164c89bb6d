//! Runs of whole words.

use unicode_normalization::UnicodeNormalization;

use crate::text::is_unspaced;

/// Composed Unicode, with one space between words.
pub fn normalize(text: &str) -> String {
    let spaced = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if spaced.is_ascii() {
        spaced
    } else {
        spaced.nfc().collect()
    }
}

/// Each word and its offset. In a script without spaces, each letter is a word.
pub fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let start = from + text.get(from..)?.find(char::is_alphanumeric)?;
        let rest = text.get(start..)?;
        let length = match rest.find(|c: char| !c.is_alphanumeric() || is_unspaced(c)) {
            Some(0) => rest.chars().next()?.len_utf8(),
            length => length.unwrap_or(rest.len()),
        };
        from = start + length;
        Some((start, rest.get(..length)?))
    })
}

/// Whether `run` stands in `text` at `start`, cutting no word but for the punctuation around it. So
/// `100` is not in `100.50`, nor `ann@club.example` in `jo.ann@club.example`.
pub fn stands_at(text: &str, start: usize, run: &str) -> bool {
    let Some((before, after)) = text
        .split_at_checked(start)
        .and_then(|(before, rest)| Some((before, rest.strip_prefix(run)?)))
    else {
        return false;
    };
    let after = after
        .strip_prefix("'s")
        .or(after.strip_prefix("’s"))
        .unwrap_or(after);
    is_edge(before.chars().rev(), "\"'`([{<«“‘„*#@$€£¿¡")
        && is_edge(after.chars(), "\"'`)]}>»”’*.,;:!?…%€")
}

fn is_edge(outwards: impl Iterator<Item = char>, punctuation: &str) -> bool {
    let mut rest = outwards.skip_while(|c| punctuation.contains(*c));
    rest.next()
        .is_none_or(|c| c == ' ' || c == '—' || is_unspaced(c))
}
