//! Text that came out of a model or a tool, so that it is not taken for the user's when a framework
//! sends it back in their role.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use coda_conversation::{Message, Role};
use coda_policy::Passage;
use rustc_hash::FxHashSet;

/// Clauses in each of the two generations that are remembered.
const GENERATION: usize = 1 << 19;
/// A clause is known by this many bytes at its end, since a framework may put a label before it.
const KNOWN_BY: usize = 64;
/// Anyone might type a clause of fewer words.
const FEWEST_WORDS: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Hearsay {
    hasher: RandomState,
    /// The newer generation, and the older.
    clauses: Mutex<[FxHashSet<u64>; 2]>,
}

impl Hearsay {
    /// Remembers a model's `answer` to `messages`, and the results that it read last. What they
    /// only repeat of the user's words is still the user's.
    pub fn note(&self, messages: &[Message], answer: &str) {
        let latest = messages
            .iter()
            .rev()
            .take_while(|it| it.role != Role::Assistant);
        let results = latest
            .filter(|it| it.role == Role::Tool)
            .flat_map(|it| &it.content.parts);
        let texts = results.map(String::as_str).chain([answer]);
        let mut heard: FxHashSet<u64> = texts
            .flat_map(|it| self.clauses(it))
            .map(|it| it.1)
            .collect();
        if heard.is_empty() {
            return;
        }
        for (_, _, text) in in_users_role(messages) {
            for (_, hash) in self.clauses(text) {
                heard.remove(&hash);
            }
        }
        let [newer, older] = &mut *self.lock();
        if newer.len() >= GENERATION {
            *older = std::mem::take(newer);
        }
        newer.extend(heard);
    }

    /// The text in the user's role that has been heard before: whole parts, where most of one has.
    pub fn find(&self, messages: &[Message]) -> Vec<Passage> {
        let mut passages = Vec::new();
        for (message, part, text) in in_users_role(messages) {
            let mut clauses: Vec<_> = self.clauses(text).collect();
            let known = self.lock();
            clauses.retain(|(_, hash)| known.iter().any(|known| known.contains(hash)));
            let mut spans: Vec<_> = clauses.into_iter().map(|it| it.0).collect();
            if spans.iter().map(Range::len).sum::<usize>() * 2 > text.len() {
                spans = Vec::from_iter(Some(0..text.len()));
            }
            passages.extend(spans.into_iter().map(|bytes| Passage {
                message,
                part,
                bytes,
            }));
        }
        passages
    }

    fn clauses<'t>(&'t self, text: &'t str) -> impl Iterator<Item = (Range<usize>, u64)> {
        let ends_clause = |(at, mark): &(usize, &str)| {
            let is_in_word = text[at + mark.len()..].starts_with(|c: char| !c.is_whitespace());
            // A full stop or a colon may be part of an address, and a backslash of a path.
            match *mark {
                "." | ":" | "?" => !is_in_word,
                "\\" => text[*at..].starts_with("\\n"),
                _ => true,
            }
        };
        let marks = text.match_indices(['\n', '"', '<', '>', '。', '：', '.', ':', '?', '\\']);
        let mut start = 0;
        let ends = marks.filter(ends_clause).chain([(text.len(), "")]);
        ends.filter_map(move |(end, mark)| {
            let span = start.min(end)..end;
            start = end + mark.len() + usize::from(mark == "\\");
            let clause = text[span.clone()].trim().trim_end_matches(['.', '!']);
            let wide = clause
                .chars()
                .filter(|c| c.len_utf8() > 2)
                .take(3 * FEWEST_WORDS);
            // Chinese and Japanese have no spaces, and about three characters to a word.
            let words = clause.split_whitespace().take(FEWEST_WORDS).count() + wide.count() / 3;
            let tail = &clause.as_bytes()[clause.len().saturating_sub(KNOWN_BY)..];
            (words >= FEWEST_WORDS).then(|| (span, self.hasher.hash_one(tail)))
        })
    }

    fn lock(&self) -> MutexGuard<'_, [FxHashSet<u64>; 2]> {
        self.clauses.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn in_users_role(messages: &[Message]) -> impl Iterator<Item = (usize, usize, &str)> {
    let messages = messages
        .iter()
        .enumerate()
        .filter(|it| it.1.role == Role::User);
    messages.flat_map(|(index, message)| {
        let parts = message.content.parts.iter().enumerate();
        parts.map(move |(part, text)| (index, part, text.as_str()))
    })
}
