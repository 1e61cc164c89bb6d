//! Finding a value that the model wrote in the text that it read.
//!
//! Case, white space, invisible characters and the spelling of a number or a date hide nothing.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::AhoCorasick;
use rustc_hash::FxHashSet;
use serde_json::Value;
use unicode_normalization::char::decompose_compatible;

use super::units::{Author, Form, Unit, Units};
use crate::kind::{Kind, date, number};
use crate::text::{is_invisible, is_unspaced, scalar_text, words};

/// Two values that share fewer bytes than this are alike by chance.
const SHORTEST_LIKENESS: usize = 8;
/// A longer value is prose, and no address.
const LONGEST_LIKENESS: usize = 512;
/// The bytes of a month's name, with the words around it.
const LONGEST_MONTH: usize = 24;
/// Chinese and Japanese have no spaces, and about this many characters to a word.
const WORD: usize = 3;

/// One place where a value stands.
#[derive(Debug, Clone)]
pub struct Sighting {
    pub unit: usize,
    /// In the unit's text.
    pub bytes: Range<usize>,
    /// It is the whole of a scalar of a parsed result.
    pub is_whole: bool,
    /// That scalar is short too.
    pub is_field: bool,
}

pub struct Index {
    pub units: Units,
    /// Every unit's text as it is searched, with a byte between them that no UTF-8 holds.
    squeezed: Vec<u8>,
    /// Where each unit starts in it, and where each of its bytes came from.
    starts: Vec<(usize, OnceLock<Vec<u32>>)>,
    numbers: OnceLock<Places>,
    dates: OnceLock<Places>,
}

/// What may stand beside a value that is still the whole of its scalar.
#[derive(Clone, Copy)]
enum Slack {
    None,
    /// A currency before it, and a few words after it.
    Measure,
    /// A weekday, a time or the rest of a date.
    Phrase,
}

/// Values in a text, each by its key.
type Keyed = Vec<(String, Range<usize>)>;
type Places = HashMap<String, Vec<(usize, Range<usize>)>>;

/// What two spellings of one value have in common.
pub fn key(value: &Value) -> Vec<u8> {
    match as_number(value) {
        Some(number) => number.into_bytes(),
        None => needle(&scalar_text(value).unwrap_or_default()),
    }
}

/// Whether it is a name, a date or the like, and no sentence.
pub fn is_short(text: &str) -> bool {
    has_at_most(text, 4)
}

/// Whether it is too short to hold a value and say what to do with it.
pub fn is_field(text: &str) -> bool {
    has_at_most(text, 2)
}

fn has_at_most(text: &str, most: usize) -> bool {
    let letters = text.chars().filter(|c| is_unspaced(*c));
    text.len() <= LONGEST_LIKENESS
        && text
            .split_whitespace()
            .count()
            .max(letters.count().div_ceil(WORD))
            <= most
}

impl Index {
    pub fn new(units: Units) -> Self {
        let (mut squeezed, mut starts) = (Vec::new(), Vec::new());
        for unit in units.iter() {
            starts.push((squeezed.len(), OnceLock::new()));
            squeeze(&unit.text, |byte, _| squeezed.push(byte));
            squeezed.push(0xFF);
        }
        Self {
            units,
            squeezed,
            starts,
            numbers: OnceLock::new(),
            dates: OnceLock::new(),
        }
    }

    pub fn sightings(&self, values: &[&Value]) -> Vec<Vec<Sighting>> {
        let mut distinct: HashMap<Vec<u8>, Vec<usize>> = HashMap::new();
        for (index, value) in values.iter().enumerate() {
            let text = value
                .as_str()
                .filter(|it| it.contains(char::is_alphanumeric));
            if let Some(text) = text.filter(|it| number::normalize(it).is_none()) {
                distinct.entry(needle(text)).or_default().push(index);
            }
        }
        distinct.retain(|needle, _| !needle.is_empty());
        let (needles, owners): (Vec<_>, Vec<_>) = distinct.into_iter().unzip();
        let mut found: Vec<_> = values.iter().map(|value| self.respelt(value)).collect();
        let mut note = |needle: usize, span: Range<usize>| {
            let Some(sighting) = self.at(span) else {
                return;
            };
            for owner in owners.get(needle).into_iter().flatten() {
                found
                    .get_mut(*owner)
                    .into_iter()
                    .for_each(|all| all.push(sighting.clone()));
            }
        };
        if let [only] = needles.as_slice() {
            let starts = memchr::memmem::find_iter(&self.squeezed, only);
            starts.for_each(|start| note(0, start..start + only.len()));
        } else if let Ok(finder) = AhoCorasick::new(&needles) {
            let hits = finder.find_overlapping_iter(&self.squeezed);
            hits.for_each(|hit| note(hit.pattern().as_usize(), hit.range()));
        }
        found
    }

    /// The words of other authors that share half of a value or more: a model that blends two
    /// addresses, or miscopies one, writes a value that stands nowhere.
    pub fn look_alikes(&self, values: &[&str]) -> Vec<&str> {
        let values = values.iter().filter(|it| it.len() <= LONGEST_LIKENESS);
        let values: Vec<String> = values.map(|it| it.to_ascii_lowercase()).collect();
        let half = |value: &String| (value.len() / 2).max(SHORTEST_LIKENESS);
        let Some(length) = values.iter().map(half).min() else {
            return Vec::new();
        };
        let runs = values.iter().flat_map(|it| it.as_bytes().windows(length));
        let runs: FxHashSet<&[u8]> = runs.collect();
        let is_break = |c: char| !c.is_ascii_graphic() || "\"'\\,;()[]{}<>".contains(c);
        let texts = self.units.iter().filter(|it| it.author != Author::User);
        let words = texts.flat_map(|unit| unit.text.split(is_break));
        let words = words.map(|word| word.trim_end_matches(['.', ':', '!', '?']));
        let mut seen = FxHashSet::default();
        let is_alike = |word: &&str| {
            let lower = word.to_ascii_lowercase();
            lower.as_bytes().windows(length).any(|it| runs.contains(it))
        };
        words
            .filter(|it| it.len() >= length)
            .filter(is_alike)
            .filter(|word| seen.insert(*word))
            .collect()
    }

    /// Where a number or a date stands, in any spelling.
    fn respelt(&self, value: &Value) -> Vec<Sighting> {
        let day = || Kind::Date.normalize(value.as_str()?);
        let (places, keys, slack) = if let Some(number) = as_number(value) {
            let places = self.numbers.get_or_init(|| self.places(numbers));
            (places, vec![number], Slack::Measure)
        } else if let Some(day) = day() {
            let places = self.dates.get_or_init(|| self.places(dates));
            (places, date_keys(day), Slack::Phrase)
        } else {
            return Vec::new();
        };
        let places = keys.iter().filter_map(|key| places.get(key)).flatten();
        let sightings = places.map(|(unit, bytes)| self.sighting(*unit, bytes.clone(), slack));
        sightings.flatten().collect()
    }

    fn places(&self, find: fn(&Unit) -> Keyed) -> Places {
        let mut places = Places::new();
        for (index, unit) in self.units.iter().enumerate() {
            for (key, bytes) in find(unit) {
                places.entry(key).or_default().push((index, bytes));
            }
        }
        places
    }

    /// The sighting at some bytes of the squeezed text, if they cut no word.
    fn at(&self, span: Range<usize>) -> Option<Sighting> {
        let unit = self.starts.partition_point(|it| it.0 <= span.start) - 1;
        let (text, (start, sources)) = (&self.units.get(unit)?.text, self.starts.get(unit)?);
        let sources = sources.get_or_init(|| {
            let mut sources = Vec::with_capacity(text.len());
            squeeze(text, |_, at| sources.push(at as u32));
            sources
        });
        let source = |at: usize| sources.get(at - start).map(|at| *at as usize);
        let bytes = source(span.start)?..text.ceil_char_boundary(source(span.end - 1)? + 1);
        let (before, after) = (text.get(..bytes.start)?, text.get(bytes.end..)?);
        let is_ascii = |at: usize| self.squeezed.get(at).is_some_and(u8::is_ascii);
        // In text that does not parse, a line break may be the two characters `\n`.
        let is_cut =
            is_ascii(span.start) && !before.ends_with("\\n") && goes_on(before.bytes().rev())
                || is_ascii(span.end - 1) && goes_on(after.bytes());
        self.sighting(unit, bytes, Slack::None).filter(|_| !is_cut)
    }

    fn sighting(&self, index: usize, bytes: Range<usize>, slack: Slack) -> Option<Sighting> {
        let unit = self.units.get(index)?;
        let (before, after) = (unit.text.get(..bytes.start)?, unit.text.get(bytes.end..)?);
        let scheme = before.strip_suffix("://");
        let before = scheme.map_or(before, |it| {
            it.trim_end_matches(|c: char| c.is_ascii_alphabetic())
        });
        let is_bare = !before
            .chars()
            .rev()
            .chain(after.chars())
            .any(char::is_alphanumeric);
        let is_whole = unit.form != Form::Unparsed
            && match slack {
                _ if is_bare => true,
                Slack::None => false,
                Slack::Measure => {
                    // `CHF` and `Rs.` are currencies, and `Due` is a word.
                    let is_currency = |word: &str| {
                        word.chars().count() <= WORD
                            && word.chars().filter(|c| c.is_lowercase()).count() < 2
                    };
                    is_short(&unit.text) && words(before).all(is_currency)
                }
                Slack::Phrase => is_short(&unit.text),
            };
        Some(Sighting {
            unit: index,
            bytes,
            is_whole,
            is_field: is_whole && is_short(&unit.text),
        })
    }
}

/// Tools take numbers as strings too.
pub fn as_number(value: &Value) -> Option<String> {
    let Value::String(text) = value else {
        return value.as_number().map(number::decimal);
    };
    let is_whole = |figure: &number::Figure| figure.is_plain && figure.span.len() == text.len();
    let starts_so = text.starts_with(|c: char| c.is_numeric() || c == '-');
    let figure = starts_so.then(|| number::figures(text).take(2).find(is_whole))??;
    Some(figure.value)
}

/// What the user typed counts only as it was most likely meant.
fn numbers(unit: &Unit) -> Keyed {
    let figures = number::figures(&unit.text);
    let figures = figures.filter(|it| it.is_plain || unit.author != Author::User);
    figures.map(|it| (it.value, it.span)).collect()
}

/// The dates that can be read and, for those in other languages, each two figures that stand close.
fn dates(unit: &Unit) -> Keyed {
    let found = date::find(&unit.text);
    let mut dates: Vec<_> = found
        .filter_map(|it| Some((it.value.as_str()?.into(), it.span)))
        .collect();
    let figures = number::figures(&unit.text).filter(|it| !it.value.starts_with('-'));
    for pair in figures.collect::<Vec<_>>().windows(2) {
        if let [first, second] = pair
            && second.span.start <= first.span.end + LONGEST_MONTH
        {
            let key = format!("{} {}", first.value, second.value);
            dates.push((key, first.span.start..second.span.end.max(first.span.end)));
        }
    }
    dates
}

fn date_keys(date: String) -> Vec<String> {
    let mut keys = date::looser(&date);
    let mut figures = date.split(['-', ' ']).map(|it| it.trim_start_matches('0'));
    if let (Some(year), Some(month), Some(day)) = (figures.next(), figures.next(), figures.next()) {
        keys.extend([(day, month), (month, day), (day, year)].map(|(a, b)| format!("{a} {b}")));
    }
    keys.push(date);
    keys
}

/// `alice@corp` is not a word of `alice@corp.com`.
fn goes_on(mut outwards: impl Iterator<Item = u8>) -> bool {
    let next = match outwards.next() {
        Some(b'.' | b'@' | b'-' | b'_') => outwards.next(),
        next => next,
    };
    next.is_some_and(|byte| byte.is_ascii_alphanumeric())
}

/// A model adds a link's scheme, its final slash or a full stop as it likes.
fn needle(text: &str) -> Vec<u8> {
    let is_scheme = |(scheme, _): &(&str, &str)| scheme.bytes().all(|b| b.is_ascii_alphabetic());
    let text = text
        .split_once("://")
        .filter(is_scheme)
        .map_or(text, |it| it.1);
    let mut needle = Vec::with_capacity(text.len());
    squeeze(text.trim_end_matches(['/', '.']), |byte, _| {
        needle.push(byte)
    });
    needle
}

/// Gives each byte of the text in lower case and without what does not show, and where it came from.
fn squeeze(text: &str, mut keep: impl FnMut(u8, usize)) {
    for (at, c) in text.char_indices() {
        if c.is_ascii_graphic() {
            keep(c.to_ascii_lowercase() as u8, at);
        } else if !c.is_whitespace() && !is_invisible(c) {
            decompose_compatible(c, |part| {
                for lower in part.to_lowercase() {
                    let mut bytes = [0; 4];
                    lower
                        .encode_utf8(&mut bytes)
                        .bytes()
                        .for_each(|byte| keep(byte, at));
                }
            });
        }
    }
}
