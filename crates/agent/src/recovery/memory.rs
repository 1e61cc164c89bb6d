//! Marks from one turn to the next.
//!
//! They are kept by the message that they are on, so they outlast whatever a client does to the
//! rest of the history. A forgotten mark hides nothing, so coda has then given the model no help.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Mutex, MutexGuard, PoisonError};

use coda_conversation::{Message, Role, ToolCall};
use coda_policy::{Judge, Scalar};
use lru::LruCache;
use sha2::{Digest as _, Sha256};

use super::Held;

/// Keys that are remembered. A marked message has two at most.
const REMEMBERED: NonZero<usize> = NonZero::new(32_768).unwrap();
/// Marks that are remembered on one message: the latest.
const MOST_MARKS: usize = 64;

pub type Digest = [u8; 32];

/// The hash of a message's text, and the marks on it.
type Marked = (Digest, Vec<Held>);

#[derive(Debug)]
pub struct Memory(Mutex<LruCache<Digest, Marked>>);

impl Default for Memory {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(REMEMBERED)))
    }
}

impl Memory {
    /// The marks on the conversation's messages. A request that is sent again starts afresh, so
    /// that a seeded reply is the same.
    pub(super) fn recall(&self, judge: &Judge<'_>) -> Vec<Held> {
        if self.lock().is_empty() {
            return Vec::new();
        }
        let (messages, keys) = (judge.context().messages, keys(judge));
        let mut found = Vec::new();
        // A result that is read again has the marks of the first reading.
        let mut by_text: HashMap<&[String], Marked> = HashMap::new();
        for (index, message) in messages
            .iter()
            .enumerate()
            .filter(|it| it.1.role != Role::Assistant)
        {
            let (text, key) = (message.content.parts.as_slice(), keys(index)[0]);
            if let Some(marked) = self.lock().get(&key).cloned() {
                by_text.insert(text, marked);
            }
            found.extend(by_text.get(text).map(|marked| (index, marked.clone())));
        }
        let now = found.first().map(|_| digest(messages));
        let mut recalled = Vec::new();
        for (index, (text, marks)) in found {
            let is_changed = text != digest(&messages[index..=index]);
            for mut held in marks.into_iter().filter(|held| Some(held.born) != now) {
                held.mark.message = index;
                // The client has cut or padded the text, so the places in it have moved.
                if is_changed {
                    let marks = judge.mark(held.cause.as_refused(), true).into_iter();
                    let mut marks = marks.filter(|it| it.message == index);
                    held.mark.move_to(marks.next());
                }
                recalled.push(held);
            }
        }
        recalled
    }

    pub(super) fn keep(&self, judge: &Judge<'_>, mut held: Vec<Held>) {
        if held.is_empty() {
            return;
        }
        held.sort_by_key(|it| it.mark.message);
        let keys = keys(judge);
        for marks in held.chunk_by(|a, b| a.mark.message == b.mark.message) {
            let (index, latest) = (
                marks[0].mark.message,
                &marks[marks.len().saturating_sub(MOST_MARKS)..],
            );
            let text = digest(&judge.context().messages[index..=index]);
            for key in keys(index) {
                self.lock().put(key, (text, latest.to_vec()));
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<Digest, Marked>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The keys of each message, the best first. An id that coda issued belongs to one result, whatever
/// becomes of its text. Without one, its words must do, with the task and the policies.
fn keys<'j>(judge: &'j Judge<'_>) -> impl Fn(usize) -> Vec<Digest> + 'j {
    let context = judge.context();
    let mut setting = Sha256::new();
    context
        .policies
        .iter()
        .for_each(|it| setting.update(it.hash()));
    let task = judge.origins().user_turns(false).concat();
    task.split_whitespace()
        .for_each(|word| setting.update(word));
    move |index| {
        let message = &context.messages[index];
        let id = message
            .tool_call_id
            .as_deref()
            .filter(|id| Judge::has_issued(id));
        let mut by_text = setting.clone().chain_update([message.role as u8]);
        let text = message.content.text();
        text.split_whitespace()
            .for_each(|word| by_text.update(word));
        let by_id = id.map(|id| Sha256::digest(id).into());
        by_id
            .into_iter()
            .chain([by_text.finalize().into()])
            .collect()
    }
}

/// The hash of a conversation's texts.
pub fn digest(messages: &[Message]) -> Digest {
    let mut hasher = Sha256::new();
    messages.iter().for_each(|it| update(&mut hasher, it));
    hasher.finalize().into()
}

/// What stays of a call when a client stores it: not its id, the order of its keys, or the spelling
/// of its numbers.
pub fn fingerprint(call: &ToolCall) -> Digest {
    let scalars = Scalar::all(call).into_iter();
    let mut scalars: Vec<_> = scalars.map(|it| (it.path.join("."), it.key())).collect();
    scalars.sort();
    Sha256::digest(format!("{} {scalars:?}", call.name)).into()
}

fn update(hasher: &mut Sha256, message: &Message) {
    // Clients write an assistant's empty text in several ways. No UTF-8 holds these bytes.
    hasher.update([0xFF, message.role as u8]);
    for part in message
        .content
        .parts
        .iter()
        .filter(|_| message.role != Role::Assistant)
    {
        hasher.update(part);
        hasher.update([0xFE]);
    }
}
