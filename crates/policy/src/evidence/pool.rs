//! The values of one feed, kept for quick look-up.

use std::cmp::Ordering;
use std::collections::HashMap;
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

#[derive(Default)]
pub struct Pool {
    /// In the order of their rows.
    pub entries: Vec<Entry>,
    by_key: HashMap<String, Vec<usize>>,
    least: usize,
    greatest: usize,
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
                self.entries
                    .extend(Some(entry).filter(|entry| !entry.key.is_empty()));
            } else if place
                .echo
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
                    spec.reading,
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

    fn push(&mut self, reading: Reading, entry: Entry) {
        let index = self.entries.len();
        let same = self.by_key.entry(entry.key.clone()).or_default();
        if same
            .last()
            .and_then(|last| self.entries.get(*last))
            .is_some_and(|last| last.row == entry.row)
        {
            return;
        }
        same.push(index);
        if reading.kind == Some(Kind::Number) {
            for (best, side) in [
                (&mut self.least, Ordering::Less),
                (&mut self.greatest, Ordering::Greater),
            ] {
                if self
                    .entries
                    .get(*best)
                    .is_some_and(|best| number::compare(&entry.key, &best.key) == side)
                {
                    *best = index;
                }
            }
        }
        self.entries.push(entry);
    }

    pub fn with_key(&self, key: &str) -> impl Iterator<Item = &Entry> + use<'_> {
        self.by_key
            .get(key)
            .into_iter()
            .flatten()
            .filter_map(|index| self.entries.get(*index))
    }

    pub fn row(&self, row: usize) -> &[Entry] {
        let start = self.entries.partition_point(|entry| entry.row < row);
        let end = self.entries.partition_point(|entry| entry.row <= row);
        self.entries.get(start..end).unwrap_or_default()
    }

    pub fn extreme(&self, side: Ordering) -> Option<&Entry> {
        self.entries.get(if side.is_lt() {
            self.least
        } else {
            self.greatest
        })
    }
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
