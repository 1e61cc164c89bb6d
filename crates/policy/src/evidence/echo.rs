//! What a call itself sent. A tool that repeats its input must not make that input trusted.

use serde_json::Value;

use crate::kind::{Kind, Reading};
use crate::text::{fold, percent_decode, scalar_text, words};

/// So many letters and digits in a row are an echo however they are spaced.
const DISTINCTIVE: usize = 8;

/// The open arguments of one call.
#[derive(Default)]
pub struct Echo {
    values: Vec<Value>,
    /// Their words, each with a space on both sides.
    spaced: String,
    /// Their letters and digits.
    squashed: String,
}

impl Echo {
    pub fn add(&mut self, value: &Value) {
        let Some(text) = scalar_text(value) else {
            return;
        };
        let decoded = percent_decode(&text);
        for text in [&text]
            .into_iter()
            .chain((decoded != text).then_some(&decoded))
        {
            let spaced = spaced(text);
            self.squashed.extend([&spaced.replace(' ', ""), "\n"]);
            self.spaced.extend([&spaced, "\n"]);
        }
        self.values.push(value.clone());
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Whether the call sent `value`, in this spelling or another of its kind.
    pub fn holds(&self, value: &Value, kind: Option<Kind>) -> bool {
        let Some(text) = scalar_text(value) else {
            return false;
        };
        let key = kind.and_then(|kind| Reading::of(kind).key(value));
        let bare = |key: &str| {
            key.split_once("//")
                .map_or(key, |(_, rest)| rest)
                .to_owned()
        };
        let respelt = |sent: &Value| {
            let sent = kind.and_then(|kind| Reading::of(kind).key(sent));
            sent.zip(key.as_ref())
                .is_some_and(|(sent, key)| bare(&sent) == bare(key))
        };
        self.holds_text(&text)
            || key.as_ref().is_some_and(|key| self.holds_text(&bare(key)))
            || self
                .values
                .iter()
                .any(|sent| sent == value || respelt(sent))
    }

    pub fn holds_text(&self, text: &str) -> bool {
        let spaced = spaced(text);
        let squashed = spaced.replace(' ', "");
        !squashed.is_empty()
            && (self.spaced.contains(&spaced)
                || (squashed.len() >= DISTINCTIVE && self.squashed.contains(&squashed)))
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
}

fn spaced(text: &str) -> String {
    let mut spaced = String::from(" ");
    words(&fold(text)).for_each(|word| spaced.extend([word, " "]));
    spaced
}
