//! What a call itself sent. A tool that repeats its input must not make that input trusted.

use std::collections::{BTreeSet, HashSet};
use std::sync::OnceLock;

use serde_json::Value;

use super::haystack::Haystack;
use crate::kind::{Kind, Reading, date, number};
use crate::text::{fold, percent_decode, scalar_text, words};

/// So many letters and digits in a row are an echo however they are spaced.
const DISTINCTIVE: usize = 8;
/// The most letters and digits in a value that is taken for several arguments joined.
const LONGEST_JOINED: usize = 512;

/// The open arguments of one call.
#[derive(Default)]
pub struct Echo {
    texts: HashSet<String>,
    /// Their words, each with a space on both sides.
    spaced: Haystack,
    /// Their letters and digits.
    squashed: Haystack,
    /// The letters and digits of each that a tool might join to another, and how many they are.
    parts: HashSet<String>,
    part_lengths: BTreeSet<usize>,
    /// For each kind, the values of it that they hold.
    keys: [OnceLock<HashSet<String>>; Kind::ALL.len()],
}

impl Echo {
    /// `is_item` says that `value` stood in a list.
    pub fn add(&mut self, value: &Value, is_item: bool) {
        let Some(text) = scalar_text(value) else {
            return;
        };
        for text in [&text, &percent_decode(&text)] {
            if self.texts.insert(text.to_string()) {
                let spaced = spaced(text);
                let squashed = spaced.replace(' ', "");
                self.spaced.push(&spaced);
                self.squashed.push(&squashed);
                // A list of ids could be joined into any number.
                let is_id = is_item && squashed.len() < DISTINCTIVE && number::is_digits(&squashed);
                if !squashed.is_empty() && !is_id {
                    self.part_lengths.insert(squashed.len());
                    self.parts.insert(squashed);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// Whether the call sent `value`, in this spelling or another of its kind.
    pub fn holds(&self, value: &Value, kind: Option<Kind>) -> bool {
        let Some(text) = scalar_text(value) else {
            return false;
        };
        let is_sent = |number: String| self.keys(Kind::Number).contains(bare(&number));
        if self.texts.contains(&*text) || as_number(&text).is_some_and(is_sent) {
            return true;
        }
        // A few digits are an echo only as a number: the 25 of a date is not one.
        if text.len() < DISTINCTIVE && number::is_digits(&text) {
            return false;
        }
        let respelt = |kind: Kind| {
            Reading::of(kind).key(value).is_some_and(|key| {
                let key = bare(&key);
                self.keys(kind).contains(key) || (key != text && self.holds_text(key))
            })
        };
        // With no kind to go by, the tool may have normalised it as any.
        let mut kinds = [Kind::Email, Kind::Url, Kind::Path, Kind::Date].into_iter();
        self.holds_text(&text) || kind.map_or_else(|| kinds.any(respelt), respelt)
    }

    pub fn holds_text(&self, text: &str) -> bool {
        let spaced = spaced(text);
        let squashed = spaced.replace(' ', "");
        let is_distinctive = squashed.len() >= DISTINCTIVE;
        !squashed.is_empty()
            && (self.spaced.contains(&spaced)
                || (is_distinctive && self.squashed.contains(&squashed))
                || ((is_distinctive || !number::is_digits(&squashed)) && self.joins(&squashed)))
    }

    /// Whether a run of words lies in an argument, or an argument's words lie in it with little else.
    pub fn overlaps(&self, run: &str) -> bool {
        let padded = spaced(run);
        self.holds_text(run)
            || self
                .spaced
                .lines()
                .any(|sent| sent.len() * 2 > padded.len() && padded.contains(sent))
    }

    /// Whether whole arguments, in any order, spell `squashed`.
    fn joins(&self, squashed: &str) -> bool {
        let mut ends = BTreeSet::from_iter((squashed.len() <= LONGEST_JOINED).then_some(0));
        while let Some(start) = ends.pop_first() {
            if start == squashed.len() {
                return true;
            }
            let lengths = self.part_lengths.range(..=squashed.len() - start);
            ends.extend(lengths.map(|length| start + length).filter(|end| {
                let part = squashed.get(start..*end);
                part.is_some_and(|part| self.parts.contains(part))
            }));
        }
        false
    }

    fn keys(&self, kind: Kind) -> &HashSet<String> {
        static NONE: OnceLock<HashSet<String>> = OnceLock::new();
        let Some(keys) = self.keys.get(kind as usize) else {
            return NONE.get_or_init(HashSet::new);
        };
        keys.get_or_init(|| {
            let mut keys = HashSet::new();
            for text in &self.texts {
                let text = &if kind == Kind::Number {
                    undated(text)
                } else {
                    text.clone()
                };
                let found = kind.find(text).into_iter().map(|found| found.value);
                for value in found.chain([text.as_str().into()]) {
                    keys.extend(Reading::of(kind).key(&value).map(|key| bare(&key).into()));
                }
                if kind == Kind::Number {
                    keys.extend(stray_numbers(text));
                }
            }
            keys
        })
    }
}

/// A key without what a tool may add or drop: a URL's scheme, a number's sign.
fn bare(key: &str) -> &str {
    let key = key.split_once("//").map_or(key, |(_, rest)| rest);
    key.trim_start_matches('-')
}

/// The one number that `text` is, in any spelling.
fn as_number(text: &str) -> Option<String> {
    if text.contains(char::is_alphabetic) {
        return None;
    }
    let digits = || number::is_digits(text).then(|| without_zeros(text));
    number::normalize(text).or_else(digits).or_else(|| {
        let [only] = <[_; 1]>::try_from(Kind::Number.find(text)).ok()?;
        scalar_text(&only.value).map(String::from)
    })
}

/// `text` with its dates blanked out.
fn undated(text: &str) -> String {
    let mut undated = text.to_owned();
    for date in date::with_year(text) {
        undated.replace_range(date.clone(), &" ".repeat(date.len()));
    }
    undated
}

/// What a lenient tool could take for a number in `text`: all of it, or any group of digits.
fn stray_numbers(text: &str) -> Vec<String> {
    let text = fold(text);
    let float = text.trim().parse::<f64>().ok();
    let mut numbers = Vec::from_iter(float.map(|float| float.abs().to_string()));
    let groups = words(&text).filter(|word| number::is_digits(word));
    let joined = Some(words(&text).collect::<String>()).filter(|all| number::is_digits(all));
    numbers.extend(groups.chain(joined.as_deref()).map(without_zeros));
    numbers
}

fn without_zeros(digits: &str) -> String {
    format!("{:0>1}", digits.trim_start_matches('0'))
}

fn spaced(text: &str) -> String {
    let mut spaced = String::from(" ");
    words(&fold(text)).for_each(|word| spaced.extend([word, " "]));
    spaced
}
