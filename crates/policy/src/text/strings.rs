//! The strings that a client would get by parsing JSON out of a text.

use serde::de::IgnoredAny;

use super::rendered::{Locate, Rendered, split_first};

/// How many times JSON may have been written into a JSON string.
const LEVELS: usize = 4;

/// Whether `text` is one JSON object, list or string.
pub fn is_json(text: &str) -> bool {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    text.starts_with(['{', '[', '"']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Visits `text`, and then its strings, decoded. A client may find JSON in a code block, in prose or
/// in an unfinished answer, so each stretch between two quotes is taken for a string.
pub fn each_reading(text: &str, visit: &mut dyn FnMut(&str, Locate<'_>)) {
    descend(text, &|span| span, LEVELS, visit);
}

fn descend(text: &str, locate: Locate<'_>, levels: usize, visit: &mut dyn FnMut(&str, Locate<'_>)) {
    visit(text, locate);
    if levels == 0 || !text.contains(['"', '\\']) {
        return;
    }
    let (mut start, mut is_escaped) = (0, false);
    let ends = |c: char| {
        let ends = c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        ends
    };
    for piece in text.split(ends) {
        let string = if piece.contains('\\') {
            Rendered::by(piece, unescape)
        } else {
            Rendered::verbatim(piece)
        };
        if string.text != piece || piece.len() < text.len() {
            let outer = |span| {
                let span = string.original(span);
                locate(start + span.start..start + span.end)
            };
            descend(&string.text, &outer, levels - 1, visit);
        }
        start += piece.len() + 1;
    }
}

fn unescape<'t>(rest: &'t str, text: &mut String) -> Option<&'t str> {
    // `\n`, `\u00e9`, or a surrogate pair.
    let escape = |length| {
        let (escape, after) = rest.split_at_checked(length)?;
        Some((serde_json::from_str(&format!("\"{escape}\"")).ok()?, after))
    };
    let (c, after) = match rest.as_bytes() {
        [b'\\', b'u', ..] => escape(6).or_else(|| escape(12)),
        [b'\\', ..] => escape(2),
        _ => None,
    }
    .or_else(|| split_first(rest))?;
    text.push(c);
    Some(after)
}
