//! The values of one feed, kept for quick look-up.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::Arc;

use serde_json::Value;

use super::echo::Echo;
use crate::kind::{Kind, Reading, email, number, span};
use crate::rules::PoolSpec;
use crate::text::{each_text, scalar_text};

pub struct Entry {
    pub key: String,
    /// How to write it in a call; null in a pool of texts.
    pub value: Value,
    pub message: Option<usize>,
    pub row: usize,
    /// What a text cannot vouch for, because the call that returned it sent it.
    pub(super) echo: Option<Arc<Echo>>,
}

/// Where a value stood.
#[derive(Clone, Copy, Default)]
pub struct Place<'p> {
    pub message: Option<usize>,
    pub row: usize,
    pub echo: Option<&'p Arc<Echo>>,
}

/// The row of an entry, and its index.
pub type Spot = (usize, usize);

/// The index of a text, and the offset of a word in it.
type WordPlace = (usize, usize);

/// Each method that takes a `row` looks only there, or with `None` everywhere.
#[derive(Default)]
pub struct Pool {
    /// In the order of their rows.
    entries: Vec<Entry>,
    by_key: HashMap<String, Vec<Spot>>,
    /// In a pool that fills a slot, the entries by the text that they put there.
    by_spelling: BTreeMap<String, Vec<Spot>>,
    /// In a pool of texts, by the hash of each word: its row and its place.
    by_word: HashMap<u64, Vec<(usize, WordPlace)>>,
    /// In a pool of numbers, the least entry and the greatest, and those of each row.
    extremes: [usize; 2],
    row_extremes: Vec<(usize, [usize; 2])>,
}

impl Pool {
    /// Adds what `value` holds. Returns whether something was left out as an echo.
    pub fn take(&mut self, spec: &PoolSpec, value: &Value, place: Place<'_>) -> bool {
        let mut echoed = false;
        for found in values(value, spec.extract, spec.reading) {
            if spec.holds_text() {
                let key = words(&scalar_text(&found).unwrap_or_default(), spec.reading);
                let entry = Entry {
                    key,
                    value: Value::Null,
                    message: place.message,
                    row: place.row,
                    echo: place.echo.cloned(),
                };
                self.push_text(entry);
            } else if place
                .echo
                .filter(|_| !spec.keeps_echoes)
                .is_some_and(|echo| echo.holds(&found, spec.reading.kind.or(spec.extract)))
            {
                echoed = true;
            } else if let Some(key) = spec.reading.key(&found).map(String::from) {
                // A display name is its sender's to choose, so it is not offered to the model.
                let is_named = spec.reading.kind == Some(Kind::Email)
                    && found
                        .as_str()
                        .is_some_and(|text| text.contains(' ') || text.contains('<'));
                let value = if is_named { key.as_str().into() } else { found };
                self.push(
                    spec,
                    Entry {
                        key,
                        value,
                        message: place.message,
                        row: place.row,
                        echo: None,
                    },
                );
            }
        }
        echoed
    }

    fn push_text(&mut self, entry: Entry) {
        for (offset, word) in span::words(&entry.key) {
            let hash = self.by_word.hasher().hash_one(word);
            let places = self.by_word.entry(hash).or_default();
            places.push((entry.row, (self.entries.len(), offset)));
        }
        self.entries
            .extend(Some(entry).filter(|entry| !entry.key.is_empty()));
    }

    fn push(&mut self, spec: &PoolSpec, entry: Entry) {
        let (row, index) = (entry.row, self.entries.len());
        let same = self.by_key.entry(entry.key.clone()).or_default();
        if same.last().is_some_and(|(last, _)| *last == row) {
            return;
        }
        same.push((row, index));
        if spec.fills_slot {
            let spelling = entry.key.trim_start_matches('\0').to_owned();
            self.by_spelling
                .entry(spelling)
                .or_default()
                .push((row, index));
        }
        if spec.reading.kind == Some(Kind::Number) {
            if self
                .row_extremes
                .last()
                .is_none_or(|(last, _)| *last != row)
            {
                self.row_extremes.push((row, [index; 2]));
            }
            let of_row = self.row_extremes.last_mut().map(|(_, extremes)| extremes);
            for extremes in of_row.into_iter().chain([&mut self.extremes]) {
                for (best, side) in extremes.iter_mut().zip([Ordering::Less, Ordering::Greater]) {
                    let known = self.entries.get(*best);
                    if known.is_some_and(|best| number::compare(&entry.key, &best.key) == side) {
                        *best = index;
                    }
                }
            }
        }
        self.entries.push(entry);
    }

    pub fn entries(&self, row: Option<usize>) -> &[Entry] {
        within(&self.entries, row, |entry| entry.row)
    }

    pub fn spots(&self, key: &str) -> &[Spot] {
        self.by_key.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn with_key(&self, key: &str, row: Option<usize>) -> Option<&Entry> {
        let (_, index) = within(self.spots(key), row, |spot| spot.0).first()?;
        self.entries.get(*index)
    }

    /// The first text that holds `run`, and did not have it from its own call.
    pub fn with_run(&self, run: &str, row: Option<usize>) -> Option<&Entry> {
        let places = span::words(run).map(|(lead, word)| {
            let places = self.by_word.get(&self.by_word.hasher().hash_one(word));
            (
                lead,
                within(places.map_or(&[], Vec::as_slice), row, |place| place.0),
            )
        });
        let (lead, rarest) = places.min_by_key(|(_, places)| places.len())?;
        let mut echoed: Option<&Arc<Echo>> = None;
        rarest.iter().find_map(|(_, (index, offset))| {
            let entry = self.entries.get(*index)?;
            if !span::stands_at(&entry.key, offset.checked_sub(lead)?, run) {
                return None;
            }
            let is_echo = |echo: &&Arc<Echo>| {
                echoed.is_some_and(|last| Arc::ptr_eq(last, echo)) || echo.overlaps(run)
            };
            echoed = entry.echo.as_ref().filter(is_echo);
            echoed.is_none().then_some(entry)
        })
    }

    /// The lengths of the values that `text` starts with.
    pub fn starts_of(&self, mut text: &str, row: Option<usize>) -> Vec<usize> {
        let mut lengths = Vec::new();
        // No value that starts `text` is longer than what the one just before it shares with it.
        let before = |text| (Bound::Unbounded, Bound::Included(text));
        while let Some((value, spots)) = self.by_spelling.range::<str, _>(before(text)).next_back()
            && !value.is_empty()
        {
            let mut shared = value
                .bytes()
                .zip(text.bytes())
                .take_while(|(a, b)| a == b)
                .count();
            if shared == value.len() {
                lengths.extend(within(spots, row, |spot| spot.0).first().map(|_| shared));
                shared -= 1;
            }
            text = text
                .get(..text.floor_char_boundary(shared))
                .unwrap_or_default();
        }
        lengths
    }

    pub fn extreme(&self, side: Ordering, row: Option<usize>) -> Option<&Entry> {
        let [least, greatest] = match row {
            Some(_) => {
                within(&self.row_extremes, row, |extremes| extremes.0)
                    .first()?
                    .1
            }
            None => self.extremes,
        };
        self.entries
            .get(if side.is_lt() { least } else { greatest })
    }
}

/// Those of `items`, which are in the order of their rows, that lie in `row`.
fn within<T>(items: &[T], row: Option<usize>, row_of: impl Fn(&T) -> usize) -> &[T] {
    let Some(row) = row else { return items };
    let start = items.partition_point(|item| row_of(item) < row);
    let end = items.partition_point(|item| row_of(item) <= row);
    items.get(start..end).unwrap_or_default()
}

/// The values that a field or a text gives.
pub fn values(value: &Value, extract: Option<Kind>, reading: Reading) -> Vec<Value> {
    match (extract, value) {
        (Some(kind), _) => {
            let mut found = Vec::new();
            each_text(value, &mut |text| {
                found.extend(kind.find(text).into_iter().map(|one| one.value))
            });
            found
        }
        (None, Value::String(list)) if reading.kind == Some(Kind::Email) => {
            // `Doe <a@x.example>, b@y.example` is two addresses only if all of it reads that way:
            // a sender could put an address and a comma in a display name.
            let is_whole = email::split(list).all(|part| email::normalize(part).is_some());
            email::split(list)
                .filter(|_| is_whole)
                .map(Value::from)
                .collect()
        }
        (None, _) => vec![value.clone()],
    }
}

/// A text as a pool of texts compares it.
pub fn words(text: &str, reading: Reading) -> String {
    let normal = span::normalize(text);
    if reading.ignore_case {
        normal.to_lowercase()
    } else {
        normal
    }
}
