//! Whose words stand in the user's role.

use coda_conversation::{Message, Role};
use sha2::{Digest, Sha256};

use super::{Knowledge, Passage, Stamp, Trust, wrappers};

/// Where it cannot be told, the user is asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    No,
    Maybe,
    Yes,
}

/// What some text in the user's role is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Voice {
    /// Whether the user wrote it, going by the text itself.
    pub is_users: Certainty,
    /// Whether it opens the conversation.
    pub is_first: Certainty,
    pub place: Place,
}

/// Where a message stands, and what it looks like.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    /// Words after the assistant's answer.
    Reply,
    /// Words after a result: the framework has a role for those, so these are most likely the user's.
    Interruption,
    /// Data, or anything after a call that has had no result.
    Other,
}

pub struct Words {
    pub place: Passage,
    pub voice: Voice,
}

pub struct Voices {
    /// All the text in the user's role, in order.
    pub words: Vec<Words>,
    /// The hash of the task, unless the history is known to have lost it.
    pub task: Option<[u8; 32]>,
}

impl Voice {
    /// Whether a policy that trusts so takes it for the task.
    pub fn is_task(self, trust: Trust) -> Certainty {
        self.is_users.min(match trust {
            Trust::First => self.is_first,
            Trust::Every => Certainty::Yes,
            Trust::None => Certainty::No,
        })
    }

    /// Whether it stands where a result would, or looks like one. An agent's preamble, and a summary
    /// in place of the task, come before any.
    pub fn may_be_result(self) -> bool {
        let is_reply = self.place == Place::Reply;
        self.is_first == Certainty::No && (self.is_users != Certainty::Yes || !is_reply)
            || self.is_users == Certainty::Maybe && is_reply
    }
}

impl Voices {
    pub fn new(
        messages: &[Message],
        knowledge: &Knowledge,
        is_tool: &dyn Fn(&str) -> bool,
    ) -> Self {
        let mut words = Vec::new();
        let (mut is_first, mut next_place) = (Certainty::Yes, Place::Other);
        for (index, message) in messages.iter().enumerate() {
            match message.role {
                Role::System => {}
                Role::User => {
                    let next = messages.get(index + 1).and_then(wrappers::thanks);
                    let found = stretches(index, message, next, &knowledge.relayed);
                    let is_said = found.iter().any(|it| it.1 != Certainty::No);
                    let text = message.content.text();
                    let is_labelled = next_place == Place::Interruption && has_label(&text);
                    let stands = match is_labelled || is_data(text.trim()) {
                        true => Place::Other,
                        false => next_place,
                    };
                    words.extend(found.into_iter().map(|(place, is_users)| Words {
                        place,
                        voice: Voice {
                            is_users,
                            is_first,
                            place: stands,
                        },
                    }));
                    if is_said {
                        is_first = Certainty::No;
                    }
                }
                Role::Assistant if message.tool_calls.is_empty() => {
                    next_place = match spells_call(&message.content.text(), is_tool) {
                        true => Place::Other,
                        false => Place::Reply,
                    };
                    if wrappers::thanks(message).is_none() && !is_greeting(message) {
                        is_first = is_first.min(Certainty::Maybe);
                    }
                }
                Role::Assistant => (is_first, next_place) = (Certainty::No, Place::Other),
                Role::Tool => (is_first, next_place) = (Certainty::No, Place::Interruption),
            }
        }
        let mut voices = Self { words, task: None };
        voices.settle_task(messages, knowledge.task.as_deref());
        voices
    }

    /// The words of one message.
    pub fn of(&self, message: usize) -> &[Words] {
        let start = self.words.partition_point(|it| it.place.message < message);
        let end = self.words.partition_point(|it| it.place.message <= message);
        self.words.get(start..end).unwrap_or_default()
    }

    /// Whether the user spoke in a message.
    pub fn starts_turn(&self, message: usize) -> Certainty {
        let voices = self.of(message).iter().map(|it| it.voice);
        let starts = voices.map(|it| match it.place {
            Place::Reply | Place::Interruption => it.is_users,
            Place::Other => it.is_users.min(Certainty::Maybe),
        });
        starts.max().unwrap_or(Certainty::No)
    }

    /// Holds the first words to the task that earlier calls were made for.
    fn settle_task(&mut self, messages: &[Message], named: Option<&str>) {
        let firsts = self.words.iter_mut().map(|it| (&it.place, &mut it.voice));
        let firsts: Vec<_> = firsts.filter(|it| it.1.is_first != Certainty::No).collect();
        let own = firsts.iter().filter(|it| it.1.is_users != Certainty::No);
        let texts = own.filter_map(|it| it.0.of(messages));
        // Clients trim a message, and join or split its parts.
        let texts = texts.filter(|_| named.is_none()).chain(named);
        let mut hasher = Sha256::new();
        texts
            .flat_map(str::split_whitespace)
            .for_each(|word| hasher.update(word));
        let task = hasher.finalize().into();
        let calls = messages.iter().flat_map(|message| &message.tool_calls);
        let mut stamps = calls.filter_map(|call| Stamp::read(&call.id));
        let is_same = named.is_some() || stamps.all(|stamp| stamp.is_for(&task));
        self.task = is_same.then_some(task);
        for (_, voice) in firsts {
            if named.is_some() {
                voice.is_users = Certainty::No;
            } else if !is_same {
                voice.is_users = voice.is_users.min(Certainty::Maybe);
            }
        }
    }
}

/// One line that asks something: what follows it is an answer, and no tool's output.
fn is_greeting(message: &Message) -> bool {
    let text = message.content.text();
    let last = text
        .rsplit(char::is_alphanumeric)
        .next()
        .unwrap_or_default();
    last.contains(['?', '？', '؟']) && !text.trim().contains('\n')
}

/// Whether a tool's name stands as in `Action: name`, `name(…)`, `"name"` or `<name>`, and not as
/// a word of a sentence.
fn spells_call(text: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let mut rest = text;
    text.split_inclusive(|c: char| !c.is_alphanumeric() && !"_-".contains(c))
        .any(|piece| {
            let name = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            let after = rest.get(name.len()..).unwrap_or_default();
            rest = rest.get(piece.len()..).unwrap_or_default();
            let next = || after.trim_start_matches([' ', '`', '*']).chars().next();
            !name.is_empty()
                && is_tool(name)
                && (after.starts_with(['(', '[', '"', '\'', '>'])
                    || next().is_none_or(|c| "\r\n{<".contains(c)))
        })
}

/// Whether `text` starts as `Result: …` or `[tool] …` does.
fn has_label(text: &str) -> bool {
    let line = text.trim_start().lines().next().unwrap_or_default();
    line.starts_with(['[', '<', '{'])
        || line.ends_with(':')
        || line.contains(": ")
        || line.contains('：')
}

/// Whether all of `text` is one JSON value or one element.
fn is_data(text: &str) -> bool {
    let encloses = |(open, close): (char, char)| text.starts_with(open) && text.ends_with(close);
    [('{', '}'), ('[', ']'), ('<', '>')]
        .into_iter()
        .any(encloses)
}

fn stretches(
    index: usize,
    message: &Message,
    thanked: Option<Certainty>,
    relayed: &[Passage],
) -> Vec<(Passage, Certainty)> {
    let mut rest = thanked.unwrap_or(Certainty::Yes);
    let relayed = relayed.get(relayed.partition_point(|it| it.message < index)..);
    let relayed = relayed.into_iter().flatten();
    let mut relayed = relayed.take_while(|it| it.message == index).peekable();
    let mut found = Vec::new();
    for (part, text) in message.content.parts.iter().enumerate() {
        for (bytes, certainty) in wrappers::split(text, &mut rest) {
            let mut done = bytes.start;
            let mut add = |end: usize, certainty| {
                let place = Passage {
                    message: index,
                    part,
                    bytes: done..end,
                };
                found.extend((done < end).then_some((place, certainty)));
                done = done.max(end);
            };
            while let Some(seen) = relayed.peek().filter(|it| it.part <= part) {
                if seen.part == part {
                    add(seen.bytes.start.min(bytes.end), certainty);
                    let doubted = certainty.min(Certainty::Maybe);
                    add(seen.bytes.end.min(bytes.end), doubted);
                    if seen.bytes.end > bytes.end {
                        break;
                    }
                }
                relayed.next();
            }
            add(bytes.end, certainty);
        }
    }
    found
}
