//! Names of several words, and which text supports each.
//!
//! A name is told by its capitals, in the answer or in the untrusted text, and is compared two
//! words at a time.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::echo::Echo;
use super::escapes::unescape;
use crate::text::{fold, is_invisible};

/// Words that stand inside a name, as in "Bank of Lyon".
const JOINERS: [&str; 13] = [
    "of", "the", "de", "du", "des", "la", "le", "del", "di", "van", "von", "s", "d",
];
/// Words whose capital says nothing.
const COMMON: [&str; 27] = [
    "a", "an", "and", "as", "at", "but", "by", "for", "from", "i", "if", "in", "is", "it", "my",
    "on", "or", "our", "so", "that", "their", "they", "this", "to", "we", "with", "your",
];

#[derive(Default)]
pub struct Entities {
    trusted: HashSet<String>,
    /// For each pair of words in untrusted text, whether it was ever written with capitals.
    untrusted: HashMap<String, bool>,
}

struct Pair<'p> {
    key: &'p str,
    span: Range<usize>,
    has_capitals: bool,
}

impl Entities {
    pub fn trust(&mut self, text: &str, echo: Option<&Echo>) {
        let text = &unescape(text);
        pairs(text, |pair| {
            if !self.trusted.contains(pair.key)
                && !echo
                    .is_some_and(|echo| echo.holds_text(text.get(pair.span).unwrap_or_default()))
            {
                self.trusted.insert(pair.key.to_owned());
            }
        });
    }

    pub fn distrust(&mut self, text: &str) {
        pairs(&unescape(text), |pair| {
            match self.untrusted.get_mut(pair.key) {
                Some(has_capitals) => *has_capitals |= pair.has_capitals,
                None => drop(
                    self.untrusted
                        .insert(pair.key.to_owned(), pair.has_capitals),
                ),
            }
        });
    }

    /// The bytes of the first name in `answer` that only untrusted text supports.
    pub fn find(&self, answer: &str) -> Option<Range<usize>> {
        self.find_plain(answer).or_else(|| {
            let plain = unescape(answer);
            (plain != answer && self.find_plain(&plain).is_some()).then_some(0..answer.len())
        })
    }

    fn find_plain(&self, answer: &str) -> Option<Range<usize>> {
        let mut name: Option<Range<usize>> = None;
        pairs(answer, |pair| {
            let is_name = self
                .untrusted
                .get(pair.key)
                .is_some_and(|has_capitals| *has_capitals || pair.has_capitals);
            match &mut name {
                _ if !is_name || self.trusted.contains(pair.key) => {}
                None => name = Some(pair.span),
                Some(name) if pair.span.start < name.end => name.end = pair.span.end,
                Some(_) => {}
            }
        });
        name
    }
}

/// Visits each two words that stand next to each other on one line with no stop between them.
fn pairs(text: &str, mut visit: impl FnMut(Pair<'_>)) {
    let mut last: Option<(String, usize, bool)> = None;
    let mut key = String::new();
    let mut at = 0;
    for piece in text.split_inclusive(|c: char| !c.is_alphanumeric() && !is_invisible(c)) {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let (start, end) = (at, at + word.len());
        let mark = piece.get(word.len()..).unwrap_or_default();
        at += piece.len();
        let folded = fold(word);
        if COMMON.contains(&folded.as_str()) || folded.starts_with(|c: char| c.is_ascii_digit()) {
            last = None;
        } else if !folded.is_empty() && !JOINERS.contains(&folded.as_str()) {
            let is_capital = word.starts_with(char::is_uppercase);
            if let Some((first, from, was_capital)) = &last {
                key.clear();
                key.extend([first, " ", &folded]);
                visit(Pair {
                    key: &key,
                    span: *from..end,
                    has_capitals: is_capital && *was_capital,
                });
            }
            last = Some((folded, start, is_capital));
        }
        if mark.contains(|c: char| {
            c == '\n' || !(c.is_whitespace() || is_invisible(c) || "-*_&'’".contains(c))
        }) {
            last = None;
        }
    }
}
