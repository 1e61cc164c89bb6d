//! Text that came out of a model or a tool, so that it is not taken for the user's when a framework
//! sends it back in their role.
//!
//! What is heard is remembered in blocks, and the user's text is searched for them at every offset.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use coda_conversation::{Message, Role};
use coda_policy::Passage;
use rustc_hash::{FxBuildHasher, FxHashSet};

/// Blocks in each of the two generations that are remembered.
const GENERATION: usize = 1 << 19;
/// Bytes in a block: more than a stock phrase has.
const BLOCK: usize = 56;
/// A block with fewer breaks between words is one value, such as a link, which the user may repeat.
const FEWEST_BREAKS: usize = 3;

/// The newer generation, and the older.
#[derive(Debug, Default)]
pub(crate) struct Hearsay(Mutex<[FxHashSet<u64>; 2]>);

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
        let mut heard: FxHashSet<u64> = texts.flat_map(blocks).collect();
        if heard.is_empty() {
            return;
        }
        for (_, hash) in in_users_role(messages).flat_map(|it| stretches(it.2)) {
            heard.remove(&hash);
        }
        let [newer, older] = &mut *self.lock();
        if newer.len() >= GENERATION {
            *older = std::mem::take(newer);
        }
        newer.extend(heard);
    }

    /// The text in the user's role that has been heard before.
    pub fn find(&self, messages: &[Message]) -> Vec<Passage> {
        let mut passages: Vec<Passage> = Vec::new();
        let known = self.lock();
        for (message, part, text) in in_users_role(messages).filter(|_| !known[0].is_empty()) {
            let heard =
                stretches(text).filter(|it| known.iter().any(|known| known.contains(&it.1)));
            let mut spans: Vec<_> = heard.map(|it| it.0).collect();
            spans.sort_by_key(|span| span.start);
            for span in spans {
                // A copy may begin and end inside a block, and a value must not be cut in two.
                let start = text.floor_char_boundary(span.start.saturating_sub(BLOCK));
                let end = text.ceil_char_boundary(span.end + BLOCK);
                let is_break = |c: char| c.is_ascii_whitespace();
                let last = passages
                    .last_mut()
                    .filter(|it| (it.message, it.part) == (message, part));
                let done = last.as_ref().map_or(0, |last| last.bytes.end);
                if end <= done {
                    continue;
                }
                let end = text[end..].find(is_break).map_or(text.len(), |at| end + at);
                match last.filter(|_| start <= done) {
                    Some(last) => last.bytes.end = end,
                    None => {
                        let start = done + text[done..start].rfind(is_break).unwrap_or(0);
                        passages.push(Passage {
                            message,
                            part,
                            bytes: start..end,
                        });
                    }
                }
            }
        }
        passages
    }

    fn lock(&self) -> MutexGuard<'_, [FxHashSet<u64>; 2]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The hashes that a text is remembered by. One shorter than a block is one.
fn blocks(text: &str) -> impl Iterator<Item = u64> {
    let bytes = text.trim().as_bytes();
    let last = &bytes[bytes.len().saturating_sub(BLOCK)..];
    // A Chinese or Japanese character, which starts with such a byte, is about a word.
    let is_break = |byte: &&u8| b" \n\"".contains(byte) || (0xE0..0xF0).contains(*byte);
    let blocks = bytes
        .as_chunks::<BLOCK>()
        .0
        .iter()
        .map(|it| it.as_slice())
        .chain([last]);
    let blocks = blocks.filter(move |it| it.iter().filter(is_break).count() >= FEWEST_BREAKS);
    blocks.map(|block| FxBuildHasher.hash_one(block))
}

/// What in `text` could be a block: the bytes from each offset, or a short line behind any label.
fn stretches(text: &str) -> impl Iterator<Item = (Range<usize>, u64)> {
    let windows = (BLOCK..=text.len()).map(|end| end - BLOCK..end);
    let lines = text.lines().chain([text]);
    let lines = lines.flat_map(|line| [line, line.split_once(':').map_or("", |it| it.1)]);
    let short = lines
        .map(str::trim)
        .filter(|it| (1..BLOCK).contains(&it.len()));
    let short = short.map(move |line| {
        let start = line.as_ptr().addr() - text.as_ptr().addr();
        start..start + line.len()
    });
    windows
        .chain(short)
        .map(|span| (span.clone(), FxBuildHasher.hash_one(&text.as_bytes()[span])))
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
