//! The short secrets in a text, told by their form: digits, or letters mixed with digits.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::kind::date;
use crate::text::regex;

/// The fewest letters and digits in a protected code or whole value.
pub const SHORTEST: usize = 4;
/// The fewest in a word that one digit makes a code, as it does `hunter2` but not `utf8` or `10am`.
const SHORTEST_WORD: usize = 6;

/// Where a copy of a secret counts. The less distinctive the secret, the more its place must say.
#[derive(Clone, Copy)]
pub enum Reach {
    Anywhere,
    /// As a whole word.
    Word,
    /// As a whole number, outside a date: it could be a year.
    Number,
}

/// The codes in folded text, with the punctuation inside them. No part of a date is one.
pub fn codes(folded: &str) -> Vec<(&str, Reach)> {
    static DIGITS: LazyLock<Regex> = LazyLock::new(|| regex(r"\d+(?:[ -]\d+)*"));
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        let letter = r"[\d\p{Latin}\p{Greek}\p{Cyrillic}]";
        regex(&format!("{letter}+(?:-{letter}+)*"))
    });
    if !folded.contains(char::is_numeric) {
        return Vec::new();
    }
    let dates = date::with_year(folded);
    let mut codes = Vec::new();
    for run in DIGITS.find_iter(folded) {
        let mut start = run.start();
        let groups = run.as_str().split([' ', '-']).map(|group| {
            start += group.len() + 1;
            (start - group.len() - 1, group)
        });
        for (start, code) in groups.chain([(run.start(), run.as_str())]) {
            if count(code, char::is_numeric) >= SHORTEST && !is_within(&dates, start) {
                let reach = if date::is_year(code) {
                    Reach::Number
                } else {
                    Reach::Anywhere
                };
                codes.push((code, reach));
            }
        }
    }
    for word in WORD.find_iter(folded) {
        let (letters, digits) = (
            count(word.as_str(), char::is_alphabetic),
            count(word.as_str(), char::is_numeric),
        );
        if letters == 0 || digits == 0 || is_within(&dates, word.start()) {
            continue;
        }
        if digits > 1 && letters + digits >= SHORTEST_WORD {
            codes.push((word.as_str(), Reach::Anywhere));
        }
        // A hyphen joins a digit to an ordinary word, as in `3-night`.
        let parts = word.as_str().split('-').filter(|part| is_mixed(part));
        codes.extend(parts.map(|part| (part, Reach::Word)));
    }
    codes
}

/// Whether `at` lies in one of `spans`, which are in order.
pub fn is_within(spans: &[Range<usize>], at: usize) -> bool {
    let next = spans.partition_point(|span| span.end <= at);
    spans.get(next).is_some_and(|span| span.contains(&at))
}

/// A short word must go from letters to digits and back, as no unit or version does.
fn is_mixed(word: &str) -> bool {
    let digits = || word.chars().map(char::is_numeric);
    let changes = digits().zip(digits().skip(1)).filter(|(a, b)| a != b);
    matches!(
        (digits().count(), changes.count()),
        (SHORTEST_WORD.., 1..) | (SHORTEST.., 2..)
    )
}

fn count(text: &str, counts: fn(char) -> bool) -> usize {
    text.matches(counts).count()
}
