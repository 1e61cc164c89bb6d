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

/// Marked messages that are remembered.
const REMEMBERED: NonZero<usize> = NonZero::new(16_384).unwrap();
/// Marks that are remembered on one message: the latest.
const MOST_MARKS: usize = 64;

pub type Digest = [u8; 32];

#[derive(Debug)]
pub struct Memory(Mutex<LruCache<Digest, Vec<Held>>>);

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
        let (messages, key) = (judge.context().messages, keys(judge));
        let foreign = (0..messages.len()).filter(|it| messages[*it].role != Role::Assistant);
        let keys: Vec<_> = foreign.map(|index| (index, key(index))).collect();
        // A result that is read again has the marks of the first reading.
        let mut by_text: HashMap<&[String], Vec<Held>> = HashMap::new();
        let (mut recalled, mut memory) = (Vec::new(), self.lock());
        for (index, key) in keys {
            let text = messages[index].content.parts.as_slice();
            if let Some(held) = memory.get(&key) {
                by_text.insert(text, held.clone());
            }
            for mut held in by_text.get(text).into_iter().flatten().cloned() {
                held.mark.message = index;
                recalled.push(held);
            }
        }
        drop(memory);
        let now = recalled.first().map(|_| digest(messages));
        recalled.retain(|held| Some(held.born) != now);
        recalled
    }

    pub(super) fn keep(&self, judge: &Judge<'_>, mut held: Vec<Held>) {
        if held.is_empty() {
            return;
        }
        held.sort_by_key(|it| it.mark.message);
        let key = keys(judge);
        for marks in held.chunk_by(|a, b| a.mark.message == b.mark.message) {
            let latest = &marks[marks.len().saturating_sub(MOST_MARKS)..];
            let key = key(marks[0].mark.message);
            self.lock().put(key, latest.to_vec());
        }
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<Digest, Vec<Held>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The key of each message. An id that coda issued belongs to one conversation. Without one, the
/// task and the policies tell conversations apart.
fn keys<'j>(judge: &'j Judge<'_>) -> impl Fn(usize) -> Digest + 'j {
    let context = judge.context();
    let mut setting = Sha256::new();
    context
        .policies
        .iter()
        .for_each(|it| setting.update(it.hash()));
    setting.update(judge.origins().user_turns(false).concat());
    move |index| {
        let message = &context.messages[index];
        let id = message.tool_call_id.as_deref().unwrap_or_default();
        let mut hasher = match Judge::has_issued(id) {
            true => Sha256::new_with_prefix(id),
            false => setting.clone().chain_update(id),
        };
        update(&mut hasher, message);
        hasher.finalize().into()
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
