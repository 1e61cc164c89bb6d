//! The passages and codes that a flow rule protects.
//!
//! Both sides are cut down to their letters and digits in lower case, so spacing, punctuation, case
//! and invisible characters hide nothing.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxBuildHasher;

use crate::kind::date;
use crate::text::{fold, percent_decode, regex};

/// The fewest letters and digits in a protected code or whole value.
const SHORTEST: usize = 4;

pub struct Secrets {
    passage: usize,
    hasher: RandomState,
    /// Hashes of what may not stand anywhere. A collision denies.
    anywhere: HashSet<u64, FxBuildHasher>,
    /// Hashes of short values, which may not stand as whole words.
    as_words: HashSet<u64, FxBuildHasher>,
    lengths: BTreeSet<usize>,
}

/// A text's letters and digits, and for each byte of them the bytes that it came from.
struct Squashed {
    bytes: Vec<u8>,
    origins: Vec<Range<usize>>,
}

impl Secrets {
    pub fn new(passage: usize) -> Self {
        Self {
            passage,
            hasher: RandomState::new(),
            anywhere: HashSet::default(),
            as_words: HashSet::default(),
            lengths: BTreeSet::new(),
        }
    }

    pub fn protect(&mut self, text: &str) {
        let folded = fold(text);
        let letters = squash(&folded);
        if letters.len() >= self.passage {
            self.lengths.insert(self.passage);
            self.anywhere.extend(
                letters
                    .as_bytes()
                    .windows(self.passage)
                    .map(|window| self.hasher.hash_one(window)),
            );
        } else if letters.len() >= SHORTEST {
            self.lengths.insert(letters.len());
            self.as_words
                .insert(self.hasher.hash_one(letters.as_bytes()));
        }
        for code in codes(&folded)
            .into_iter()
            .filter(|code| code.len() < self.passage)
        {
            self.lengths.insert(code.len());
            self.anywhere.insert(self.hasher.hash_one(code.as_bytes()));
        }
    }

    /// The bytes of the first protected thing in `text`.
    pub fn find(&self, text: &str) -> Option<Range<usize>> {
        if self.lengths.is_empty() {
            return None;
        }
        self.find_plain(text).or_else(|| {
            let decoded = percent_decode(text);
            (decoded != text && self.find_plain(&decoded).is_some()).then_some(0..text.len())
        })
    }

    fn find_plain(&self, text: &str) -> Option<Range<usize>> {
        let Squashed { bytes, origins } = Squashed::new(text);
        let hit = |start: usize, length: usize| {
            let hash = self.hasher.hash_one(bytes.get(start..start + length)?);
            let span = origins.get(start)?.start..origins.get(start + length - 1)?.end;
            let stands_alone = || {
                let is_word = |c: char| c.is_ascii_alphanumeric();
                !text
                    .get(..span.start)
                    .is_some_and(|lead| lead.ends_with(is_word))
                    && !text
                        .get(span.end..)
                        .is_some_and(|rest| rest.starts_with(is_word))
            };
            (self.anywhere.contains(&hash) || (self.as_words.contains(&hash) && stands_alone()))
                .then_some(span)
        };
        let at = |start: usize| {
            self.lengths
                .iter()
                .rev()
                .find_map(|length| hit(start, *length))
        };
        let (first, span) = (0..bytes.len()).find_map(|start| Some((start, at(start)?)))?;
        // A copied passage runs on for as long as the next window is protected too.
        let end = (first + 1..)
            .map_while(|start| hit(start, self.passage))
            .last()
            .map_or(span.end, |last| last.end);
        Some(span.start..end)
    }
}

impl Squashed {
    fn new(text: &str) -> Self {
        let (mut bytes, mut origins) = (
            Vec::with_capacity(text.len()),
            Vec::with_capacity(text.len()),
        );
        for (at, c) in text.char_indices() {
            if c.is_ascii_alphanumeric() {
                bytes.push(c.to_ascii_lowercase() as u8);
            } else if !c.is_ascii() {
                bytes.extend(squash(&fold(c.encode_utf8(&mut [0; 4]))).bytes());
            }
            origins.resize(bytes.len(), at..at + c.len_utf8());
        }
        Self { bytes, origins }
    }
}

/// The letters and digits of folded text, without their accents.
fn squash(folded: &str) -> String {
    use unicode_normalization::UnicodeNormalization;
    if folded.is_ascii() {
        return folded.chars().filter(char::is_ascii_alphanumeric).collect();
    }
    folded.nfd().filter(|c| c.is_alphanumeric()).collect()
}

/// Four digits or more, in one group or several, and words of six characters or more that mix
/// letters with two digits. Dates and years are not codes.
fn codes(folded: &str) -> Vec<String> {
    static CODE: LazyLock<Regex> = LazyLock::new(|| regex(r"[0-9]+(?:[ -][0-9]+)*"));
    static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"[a-z0-9]+(?:-[a-z0-9]+)*"));
    let dates: Vec<Range<usize>> = date::find(folded).map(|found| found.span).collect();
    let in_date = |at: usize| {
        dates
            .get(dates.partition_point(|date| date.end <= at))
            .is_some_and(|date| date.contains(&at))
    };
    let is_year =
        |code: &str| code.len() == 4 && (code.starts_with("19") || code.starts_with("20"));
    let mut codes = Vec::new();
    for run in CODE.find_iter(folded) {
        let joined = (!in_date(run.start())).then(|| squash(run.as_str()));
        codes.extend(
            joined
                .into_iter()
                .chain(run.as_str().split([' ', '-']).map(str::to_owned)),
        );
    }
    codes.retain(|code| code.len() >= SHORTEST && !is_year(code));
    let mixed = WORD
        .find_iter(folded)
        .filter(|word| !in_date(word.start()))
        .map(|word| squash(word.as_str()));
    codes.extend(mixed.filter(|word| {
        word.len() >= 6 && (2..word.len()).contains(&word.matches(char::is_numeric).count())
    }));
    codes
}
