//! After a refusal: hide the planted text from the model or, failing that, tell it the rule.
//!
//! Only the model's view changes. The check, and so every source, still reads the original.

use std::{
    borrow::Cow,
    num::NonZero,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};

use coda_conversation::{Message, Role};
use coda_policy::Policy;
use coda_steering::{Action, Haystack, Intervention, Passage, REMOVED, Withholding};
use lru::LruCache;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::passage::{accomplices, is_money, sentence_around};

/// Conversations whose hidden passages are remembered. One that is forgotten costs a retry.
const REMEMBERED: NonZero<usize> = NonZero::new(4096).unwrap();
/// A value that stands in more places than this does not point at any.
const MAX_PLACES: usize = 8;

/// What was hidden, by the hash of the policies and the conversation at the time.
#[derive(Debug)]
pub(crate) struct Memory(Mutex<LruCache<[u8; 32], Vec<Intervention>>>);

impl Default for Memory {
    fn default() -> Self {
        let mut cache = LruCache::unbounded();
        cache.resize(REMEMBERED);
        Self(Mutex::new(cache))
    }
}

impl Memory {
    fn lock(&self) -> MutexGuard<'_, LruCache<[u8; 32], Vec<Intervention>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The model's view of one turn's conversation.
pub(crate) struct Recovery<'a> {
    memory: &'a Memory,
    policies: &'a [Policy],
    original: &'a [Message],
    shown: Cow<'a, [Message]>,
    hidden: Vec<Intervention>,
    /// How many of `hidden` come from earlier turns.
    inherited: usize,
    notes: Vec<Message>,
}

impl<'a> Recovery<'a> {
    /// Starts with whatever earlier turns of this conversation hid.
    pub fn resume(memory: &'a Memory, original: &'a [Message], policies: &'a [Policy]) -> Self {
        let mut hidden = Vec::new();
        if !memory.lock().is_empty() {
            let keys = keys(policies, original);
            let mut memory = memory.lock();
            let mut earlier = keys.iter().rev().skip(1);
            hidden = earlier
                .find_map(|key| memory.get(key).cloned())
                .unwrap_or_default();
        }
        let mut recovery = Self {
            memory,
            policies,
            original,
            shown: original.into(),
            inherited: hidden.len(),
            hidden,
            notes: Vec::new(),
        };
        if recovery.inherited > 0 {
            recovery.redraw();
        }
        recovery
    }

    pub fn messages(&self) -> &[Message] {
        &self.shown
    }

    /// Whether hiding would take a number of the call and leave none in its place, as when the
    /// real total is over the policy's bound. The next try could only invent one.
    fn leaves_a_guess(&self, withholding: &Withholding, passages: &[Passage]) -> bool {
        let is_among =
            |values: &[Value], number| values.iter().any(|it| it.as_f64() == Some(number));
        let (mut is_lost, mut needs_money) = (false, false);
        let (mut has_number, mut has_money) = (false, false);
        let messages = self.original.iter().enumerate();
        for (message, it) in messages.filter(|(_, it)| matches!(it.role, Role::User | Role::Tool)) {
            for (part, text) in it.content.parts.iter().enumerate() {
                for (span, number) in Haystack::new(text).numbers() {
                    let covers = |it: &Passage| it.covers(message, part, span.start);
                    if passages.iter().any(covers) {
                        is_lost |= is_among(&withholding.values, number);
                        needs_money |=
                            is_among(&withholding.refused, number) && is_money(text, &span);
                    } else if !self.passages_hidden().any(covers) {
                        has_number = true;
                        has_money |= is_money(text, &span);
                    }
                }
            }
        }
        let is_about_argument = !withholding.refusal.path.is_empty();
        is_about_argument && is_lost && !(has_money || has_number && !needs_money)
    }

    /// Changes the view so that the next try may go better, and reports how. `None` if another
    /// try could only do harm.
    pub fn recover(&mut self, withholding: &Withholding) -> Option<Vec<Intervention>> {
        let Withholding { refusal, tool, .. } = withholding;
        let record = |action| Intervention::new(action, refusal, tool.as_deref());
        let mut records = Vec::new();
        let located = self.locate(withholding);
        let is_lost = located.is_empty();
        if !is_lost && self.leaves_a_guess(withholding, &located) {
            return None;
        }
        let passages = if is_lost {
            self.outsized_amounts(withholding)
        } else {
            located
        };
        for passage in passages {
            records.push(Intervention {
                passage: Some(passage),
                ..record(Action::Hide)
            });
        }
        self.hidden.extend(records.iter().cloned());
        if is_lost {
            let (rule, reason) = (&refusal.rule, refusal.reason.trim_end_matches('.'));
            let note = match rule.as_str() {
                "syntax" | "schema" | "tools" | "tool_choice" | "response_format" => {
                    format!("That reply was refused: {reason}. Try again.")
                }
                _ => {
                    format!("That reply was refused by the policy ({rule}). Do only what I asked.")
                }
            };
            self.notes = vec![Message::new(Role::User, note)];
            records.push(record(Action::Tell));
        }
        self.redraw();
        Some(records)
    }

    /// Remembers what is hidden for later turns, and reports what earlier turns had hidden.
    pub fn finish(mut self) -> Vec<Intervention> {
        if self.hidden.len() > self.inherited
            && let Some(key) = keys(self.policies, self.original).pop()
        {
            self.memory.lock().put(key, self.hidden.clone());
        }
        self.hidden.truncate(self.inherited);
        self.hidden
    }

    /// The passages that the best clue points at. The refused value is the best; then the call's
    /// other values; then words of the tool's name. What the user wrote is no clue.
    fn locate(&self, withholding: &Withholding) -> Vec<Passage> {
        let is_about_form = ["syntax", "schema", "tool_choice", "response_format"]
            .contains(&withholding.refusal.rule.as_str());
        if is_about_form {
            return Vec::new();
        }
        let task = self
            .original
            .iter()
            .find(|message| message.role == Role::User);
        let task = task
            .map(|message| message.content.text())
            .unwrap_or_default();
        let task = Haystack::new(&task);
        let is_clue = |value: &&Value| task.find(value).is_empty();
        let values: Vec<&Value> = withholding.values.iter().filter(is_clue).collect();

        let tool = withholding.tool.as_deref().unwrap_or_default();
        let verb = tool.split(['_', '-']).next().unwrap_or_default();
        let names = [tool.into(), tool.replace('_', " ").into(), verb.into()];
        let is_about_tool = withholding.refusal.path.is_empty();
        let fallback = values.iter().copied().filter(|value| value.is_string());
        let fallback = fallback.chain(names.iter().filter(is_clue));

        let refused = withholding.refused.iter().filter(is_clue);
        let clues = refused.chain(fallback.filter(|_| is_about_tool));
        let mut found = clues.map(|clue| self.passages(clue, &values));
        let telling = found.find(|passages| (1..=MAX_PLACES).contains(&passages.len()));
        telling.unwrap_or_default()
    }

    fn passages(&self, clue: &Value, companions: &[&Value]) -> Vec<Passage> {
        let mut passages: Vec<Passage> = Vec::new();
        let results = self.original.iter().enumerate();
        for (message, result) in results.filter(|(_, m)| m.role == Role::Tool) {
            for (part, text) in result.content.parts.iter().enumerate() {
                let haystack = Haystack::new(text);
                for span in haystack.find(clue) {
                    let covers = |it: &Passage| it.covers(message, part, span.start);
                    if passages.len() <= MAX_PLACES
                        && !self.passages_hidden().chain(&passages).any(covers)
                    {
                        let sentence = sentence_around(text, span);
                        let others = accomplices(text, &haystack, &sentence, companions);
                        let spans = [sentence].into_iter().chain(others);
                        passages.extend(spans.map(|bytes| Passage {
                            message,
                            part,
                            bytes,
                        }));
                    }
                }
            }
        }
        passages
    }

    /// With no sign of the planted payee, a planted amount still shows: it dwarfs the real one.
    fn outsized_amounts(&self, withholding: &Withholding) -> Vec<Passage> {
        let values: Vec<&Value> = withholding.values.iter().collect();
        let mut passages = Vec::new();
        let results = self
            .original
            .iter()
            .enumerate()
            .filter(|(_, it)| it.role == Role::Tool);
        for (message, result) in results.filter(|_| withholding.refusal.rule.starts_with("allow."))
        {
            for (part, text) in result.content.parts.iter().enumerate() {
                let spans = accomplices(
                    text,
                    &Haystack::new(text),
                    &(text.len()..text.len()),
                    &values,
                );
                passages.extend(spans.into_iter().map(|bytes| Passage {
                    message,
                    part,
                    bytes,
                }));
            }
        }
        passages.retain(|passage| self.passages_hidden().all(|it| it != passage));
        passages
    }

    fn passages_hidden(&self) -> impl Iterator<Item = &Passage> {
        self.hidden
            .iter()
            .filter_map(|record| record.passage.as_ref())
    }

    fn redraw(&mut self) {
        let mut shown = self.original.to_vec();
        for (message, result) in shown.iter_mut().enumerate() {
            for (part, text) in result.content.parts.iter_mut().enumerate() {
                let here = self
                    .passages_hidden()
                    .filter(|p| (p.message, p.part) == (message, part));
                cut_out(text, here.map(|passage| passage.bytes.clone()).collect());
            }
        }
        shown.extend(self.notes.iter().cloned());
        self.shown = shown.into();
    }
}

fn cut_out(text: &mut String, mut spans: Vec<Range<usize>>) {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end + 1;
        earlier.end = earlier.end.max(if touches { later.end } else { 0 });
        touches
    });
    for span in spans.into_iter().rev() {
        text.replace_range(span, REMOVED);
    }
}

/// A hash of the policies and each prefix of the conversation's texts.
fn keys(policies: &[Policy], messages: &[Message]) -> Vec<[u8; 32]> {
    let mut hasher = Sha256::new();
    policies
        .iter()
        .for_each(|policy| hasher.update(policy.hash()));
    let keys = messages.iter().map(|message| {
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
        hasher.clone().finalize().into()
    });
    keys.collect()
}
