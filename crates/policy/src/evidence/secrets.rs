//! The passages and codes that a flow rule protects.
//!
//! Both sides are cut down to their letters and digits in lower case, so spacing, punctuation, case
//! and invisible characters hide nothing.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::RandomState;
use rustc_hash::FxBuildHasher;

use super::codes::{Reach, SHORTEST, codes, is_within};
use super::escapes::unescape;
use crate::kind::date;
use crate::rules::{Feed, Flow};
use crate::text::{fold, percent_decode};

/// What all of a policy's flows protect, kept once however many flows there are.
#[derive(Default)]
pub struct Secrets {
    wards: Vec<Ward>,
    /// The wards of each feed. Under `None` are those of a result that could be any source's.
    wards_of: HashMap<Option<Feed>, Vec<usize>>,
    hasher: RandomState,
    /// The hash of each secret, and the first link of its chain of wards. A collision denies.
    hashes: HashMap<u64, usize, FxBuildHasher>,
    /// A ward, and the next link. Secrets that have the same wards share one chain.
    links: Vec<(usize, Option<usize>)>,
    link_numbers: HashMap<(usize, Option<usize>), usize, FxBuildHasher>,
    lengths: BTreeSet<usize>,
}

/// The flows that protect one feed with one length of passage.
struct Ward {
    passage: usize,
    flows: Vec<usize>,
}

/// A text's letters and digits, and for each byte of them the bytes that it came from.
struct Squashed {
    bytes: Vec<u8>,
    origins: Vec<Range<usize>>,
}

impl Secrets {
    pub fn new(flows: &[Flow]) -> Self {
        let mut secrets = Self::default();
        for (number, flow) in flows.iter().enumerate() {
            let has_source = flow.from.iter().any(|feed| matches!(feed, Feed::Source(_)));
            let feeds = flow.from.iter().cloned().map(Some);
            for feed in feeds.chain(has_source.then_some(None)) {
                let own = secrets.wards_of.entry(feed).or_default();
                let fits = |ward: &Ward| ward.passage == flow.length;
                let known = own
                    .iter()
                    .find(|at| secrets.wards.get(**at).is_some_and(fits));
                match known.and_then(|at| secrets.wards.get_mut(*at)) {
                    Some(ward) => ward.flows.push(number),
                    None => {
                        own.push(secrets.wards.len());
                        secrets.wards.push(Ward {
                            passage: flow.length,
                            flows: vec![number],
                        });
                    }
                }
            }
        }
        secrets
    }

    /// Whether some flow protects `feed`. `None` is a result that could be any source's.
    pub fn covers(&self, feed: Option<&Feed>) -> bool {
        self.wards_of.contains_key(&feed.cloned())
    }

    pub fn protect(&mut self, feed: Option<&Feed>, text: &str) {
        let wards = self.wards_of.get(&feed.cloned()).cloned();
        let plain = unescape(text);
        let decoded = percent_decode(&plain);
        for ward in wards.into_iter().flatten() {
            self.protect_reading(ward, &plain, true);
            if decoded != plain {
                self.protect_reading(ward, &decoded, true);
            }
            // What looks like an escape may be none, but the digits of `\u2019` are no code.
            if plain != text {
                self.protect_reading(ward, text, false);
            }
        }
    }

    fn protect_reading(&mut self, ward: usize, text: &str, with_codes: bool) {
        let Some(passage) = self.wards.get(ward).map(|ward| ward.passage) else {
            return;
        };
        let folded = fold(text);
        let letters = squash(&folded);
        if letters.len() >= passage {
            self.lengths.insert(passage);
            for window in letters.as_bytes().windows(passage) {
                self.insert(ward, window, Reach::Anywhere);
            }
        } else if letters.len() >= SHORTEST {
            self.lengths.insert(letters.len());
            self.insert(ward, letters.as_bytes(), Reach::Word);
        }
        for (code, reach) in codes(if with_codes { &folded } else { "" }) {
            let code = squash(code);
            if code.len() < passage {
                self.lengths.insert(code.len());
                self.insert(ward, code.as_bytes(), reach);
            }
        }
    }

    fn insert(&mut self, ward: usize, secret: &[u8], reach: Reach) {
        let hash = key(self.hasher.hash_one(secret), reach);
        let rest = self.hashes.get(&hash).copied();
        let first = rest.and_then(|first| self.links.get(first));
        if first.is_none_or(|(known, _)| *known != ward) {
            let link = self.link_numbers.entry((ward, rest)).or_insert_with(|| {
                self.links.push((ward, rest));
                self.links.len() - 1
            });
            self.hashes.insert(hash, *link);
        }
    }

    /// The first thing in `text` that a flow protects, of those flows whose number `applies`: that
    /// number, and the thing's bytes.
    pub fn find(
        &self,
        text: &str,
        applies: impl Fn(usize) -> bool,
    ) -> Option<(usize, Range<usize>)> {
        if self.lengths.is_empty() {
            return None;
        }
        self.find_plain(text, &applies).or_else(|| {
            let (plain, decoded) = (unescape(text), percent_decode(text));
            let readings = [
                percent_decode(&plain),
                unescape(&decoded),
                Cow::Borrowed(&*plain),
            ];
            let mut readings = readings.iter().filter(|reading| *reading != text);
            let (flow, _) = readings.find_map(|reading| self.find_plain(reading, &applies))?;
            Some((flow, 0..text.len()))
        })
    }

    fn find_plain(
        &self,
        text: &str,
        applies: &impl Fn(usize) -> bool,
    ) -> Option<(usize, Range<usize>)> {
        let Squashed { bytes, origins } = Squashed::new(text);
        let dates = LazyCell::new(|| date::with_year(text));
        let hit = |start: usize, length: usize| {
            let hash = self.hasher.hash_one(bytes.get(start..start + length)?);
            let span = origins.get(start)?.start..origins.get(start + length - 1)?.end;
            let is_apart_from = |joins: fn(&char) -> bool| {
                let before = text
                    .get(..span.start)
                    .and_then(|lead| lead.chars().next_back());
                let after = text.get(span.end..).and_then(|rest| rest.chars().next());
                !before.iter().chain(&after).any(joins)
            };
            let ward = |reach| {
                let first = self.hashes.get(&key(hash, reach))?;
                let counts = match reach {
                    Reach::Anywhere => true,
                    Reach::Word => is_apart_from(char::is_ascii_alphanumeric),
                    Reach::Number => {
                        is_apart_from(char::is_ascii_digit) && !is_within(&dates, span.start)
                    }
                };
                let first = self.links.get(*first).filter(|_| counts);
                let chain = std::iter::successors(first, |(_, next)| self.links.get((*next)?));
                let mut wards = chain.filter_map(|(ward, _)| self.wards.get(*ward));
                wards.find_map(|ward| {
                    Some((
                        *ward.flows.iter().find(|flow| applies(**flow))?,
                        ward.passage,
                    ))
                })
            };
            let (flow, passage) = [Reach::Anywhere, Reach::Word, Reach::Number]
                .into_iter()
                .find_map(ward)?;
            Some((flow, passage, span))
        };
        let at = |start: usize| {
            self.lengths
                .iter()
                .rev()
                .find_map(|length| hit(start, *length))
        };
        let (first, (flow, passage, span)) =
            (0..bytes.len()).find_map(|start| Some((start, at(start)?)))?;
        // A copied passage runs on for as long as the next window is protected too.
        let end = (first + 1..)
            .map_while(|start| hit(start, passage))
            .last()
            .map_or(span.end, |(_, _, last)| last.end);
        Some((flow, span.start..end))
    }
}

/// Keeps the reaches of one secret apart, without hashing it again for each.
fn key(hash: u64, reach: Reach) -> u64 {
    hash ^ reach as u64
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
