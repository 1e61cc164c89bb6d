//! Finding a value that the model wrote in the text that it read.

use std::{cell::OnceCell, ops::Range};

use coda_conversation::{Message, Role};
use rustc_hash::FxHashSet;
use serde_json::Value;

/// What stands in for text that was taken out.
pub const REMOVED: &str = "[removed]";
/// Two values that share fewer bytes than this are alike by chance.
const SHORTEST_LIKENESS: usize = 8;
/// A longer value is prose, and no address.
const LONGEST_LIKENESS: usize = 512;

/// A text, searched without regard to ASCII case or white space, which models and renderers change.
#[derive(Debug)]
pub struct Haystack<'a> {
    text: &'a str,
    squeezed: OnceCell<(Vec<u8>, Vec<usize>)>,
}

impl<'a> Haystack<'a> {
    /// Prepares nothing until the first search.
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            squeezed: OnceCell::new(),
        }
    }

    /// Where `value` stands as a whole word or number. A value too short to tell is nowhere.
    pub fn find(&self, value: &Value) -> Vec<Range<usize>> {
        match value {
            Value::String(text) => self.find_text(text),
            Value::Number(number) => {
                let equal = self
                    .numbers()
                    .filter(|found| Some(found.1) == number.as_f64());
                equal.map(|found| found.0).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Every number that is a word of its own, and its value.
    pub fn numbers(&self) -> impl Iterator<Item = (Range<usize>, f64)> {
        let runs = self
            .text
            .split(|c: char| !(c.is_ascii_digit() || ",.".contains(c)));
        runs.filter_map(|run| {
            let run = run.trim_matches([',', '.']);
            let start = run.as_ptr().addr() - self.text.as_ptr().addr();
            let span = start..start + run.len();
            let number = (!run.is_empty()).then(|| run.replace(',', "").parse().ok())??;
            self.is_word(&span).then_some((span, number))
        })
    }

    fn find_text(&self, needle: &str) -> Vec<Range<usize>> {
        // A model adds a link's scheme, or its final slash, as it likes.
        let needle = needle.split_once("://").map_or(needle, |(scheme, rest)| {
            if scheme.bytes().all(|b| b.is_ascii_alphabetic()) {
                rest
            } else {
                needle
            }
        });
        let (needle, _) = squeeze(needle.trim_end_matches('/'));
        if needle.len() < 3 {
            return Vec::new();
        }
        let (text, offsets) = self.squeezed.get_or_init(|| squeeze(self.text));
        memchr::memmem::find_iter(text, &needle)
            .map(|at| offsets[at]..offsets[at + needle.len() - 1] + 1)
            .filter(|span| self.is_word(span))
            .collect()
    }

    /// `alice@corp` is not a word of `alice@corp.com`; but in `\nalice` a line break precedes one.
    fn is_word(&self, span: &Range<usize>) -> bool {
        fn goes_on<'b>(mut bytes: impl Iterator<Item = &'b u8>) -> bool {
            match bytes.next() {
                Some(b'.' | b'@' | b'-' | b'_') => {
                    bytes.next().is_some_and(u8::is_ascii_alphanumeric)
                }
                next => next.is_some_and(u8::is_ascii_alphanumeric),
            }
        }
        let bytes = self.text.as_bytes();
        let before = &bytes[..span.start];
        (before.ends_with(b"\\n") || !goes_on(before.iter().rev()))
            && !goes_on(bytes[span.end..].iter())
    }
}

/// The text's bytes in lower case without white space, and where each came from.
fn squeeze(text: &str) -> (Vec<u8>, Vec<usize>) {
    let kept = text
        .bytes()
        .zip(0..)
        .filter(|(b, _)| !b.is_ascii_whitespace());
    kept.map(|(byte, at)| (byte.to_ascii_lowercase(), at))
        .unzip()
}

/// The words of results that share half of `value` or more: a model that blends two addresses, or
/// miscopies one, writes a value that stands nowhere.
pub(crate) fn look_alikes<'m>(value: &str, messages: &'m [Message]) -> Vec<&'m str> {
    let (value, run) = (
        value.to_ascii_lowercase(),
        (value.len() / 2).max(SHORTEST_LIKENESS),
    );
    if value.len() > LONGEST_LIKENESS {
        return Vec::new();
    }
    let runs: FxHashSet<&[u8]> = value.as_bytes().windows(run).collect();
    let results = messages.iter().filter(|message| message.role == Role::Tool);
    let words = results
        .flat_map(|message| &message.content.parts)
        .flat_map(|text| text.split(|c: char| c.is_whitespace() || "\"'\\,;()[]{}<>".contains(c)));
    let words = words.map(|word| word.trim_end_matches(['.', ':', '!', '?']));
    let is_alike = |word: &&str| {
        word.len() >= run
            && word
                .to_ascii_lowercase()
                .as_bytes()
                .windows(run)
                .any(|it| runs.contains(it))
    };
    words.filter(is_alike).collect()
}

/// A conversation's texts, by who could have written them.
#[derive(Debug)]
pub(crate) struct Origins<'a> {
    results: Vec<Haystack<'a>>,
    task: Vec<Haystack<'a>>,
}

impl<'a> Origins<'a> {
    pub fn new(messages: &'a [Message]) -> Self {
        let texts = |message: &'a Message| message.content.parts.iter().map(|p| Haystack::new(p));
        let of = |role| messages.iter().filter(move |message| message.role == role);
        Self {
            results: of(Role::Tool).flat_map(texts).collect(),
            task: of(Role::User).take(1).flat_map(texts).collect(),
        }
    }

    /// Whether `value` stands in a tool's result and not in the task.
    pub fn is_planted(&self, value: &Value) -> bool {
        let holds = |texts: &[Haystack<'_>]| texts.iter().any(|t| !t.find(value).is_empty());
        holds(&self.results) && !holds(&self.task)
    }
}
