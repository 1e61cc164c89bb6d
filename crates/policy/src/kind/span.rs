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

/// Whether `run` stands in `text`, cutting no word but for the punctuation around it. So `100` is
/// not in `100.50`, nor `ann@club.example` in `jo.ann@club.example`.
pub fn contains(text: &str, run: &str) -> bool {
    run.contains(char::is_alphanumeric)
        && memchr::memmem::find_iter(text.as_bytes(), run).any(|start| {
            let (Some(before), Some(after)) = (text.get(..start), text.get(start + run.len()..))
            else {
                return false;
            };
            let after = after
                .strip_prefix("'s")
                .or(after.strip_prefix("’s"))
                .unwrap_or(after);
            is_edge(before.chars().rev(), "\"'`([{<«“‘„*#@$€£¿¡")
                && is_edge(after.chars(), "\"'`)]}>»”’*.,;:!?…%€")
        })
}

fn is_edge(outwards: impl Iterator<Item = char>, punctuation: &str) -> bool {
    let mut rest = outwards.skip_while(|c| punctuation.contains(*c));
    rest.next()
        .is_none_or(|c| c == ' ' || c == '—' || is_unspaced(c))
}
