//! International bank account numbers. The checksum is the bank's to enforce; here it only tells
//! where a number ends.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::text::regex;

/// Upper case, without spaces.
pub fn normalize(text: &str) -> Option<String> {
    let mut iban = text.replace([' ', '\u{a0}', '\u{202f}'], "");
    iban.make_ascii_uppercase();
    let [a, b, c, d, account @ ..] = iban.as_bytes() else {
        return None;
    };
    let valid = [a, b].into_iter().all(u8::is_ascii_uppercase)
        && [c, d].into_iter().all(u8::is_ascii_digit)
        && (11..=30).contains(&account.len())
        && account.iter().all(u8::is_ascii_alphanumeric);
    valid.then_some(iban)
}

pub fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    static IBAN: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            r"(?-u:\b)[A-Za-z]{2}[0-9]{2}(?:[A-Za-z0-9]{11,30}",
            r"|(?:[ \u{a0}\u{202f}][A-Za-z0-9]{4}){2,7}(?:[ \u{a0}\u{202f}][A-Za-z0-9]{1,3})?)(?-u:\b)",
        ))
    });
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let found = IBAN.find_at(text, from)?;
            let length = length(found.as_str());
            from = found.start() + length.unwrap_or(4);
            if length.is_some() {
                return Some(found.start()..from);
            }
        }
    })
}

/// How much of a match is the number: its groups may have run on into the next words.
fn length(found: &str) -> Option<usize> {
    let breaks = found.rmatch_indices(char::is_whitespace).map(|(at, _)| at);
    let prefixes = || {
        std::iter::once(found.len())
            .chain(breaks.clone())
            .filter_map(|end| found.get(..end))
    };
    prefixes()
        .find(|prefix| normalize(prefix).is_some_and(|iban| checks_out(&iban)))
        .or_else(|| prefixes().find(|prefix| !prefix.contains(char::is_lowercase)))
        .map(str::len)
}

fn checks_out(iban: &str) -> bool {
    let rotated = iban.chars().skip(4).chain(iban.chars().take(4));
    let digits = rotated.filter_map(|c| c.to_digit(36));
    digits.fold(0, |rest, digit| {
        (rest * if digit < 10 { 10 } else { 100 } + digit) % 97
    }) == 1
}
