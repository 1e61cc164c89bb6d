//! Where a value came from.
//!
//! What a text means is a guess, and where a value stands is not. So the check, the guard and
//! recovery all read this one account, which is the same in every language.

mod search;
mod stamp;
mod units;
mod voices;
mod wrappers;

use std::ops::Range;
use std::sync::OnceLock;

use coda_conversation::Message;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::search::Index;
pub(crate) use self::search::{Sighting, as_number, is_field, is_short, key};
pub(crate) use self::stamp::Stamp;
pub(crate) use self::units::{Author, Form, Unit, Units};
pub(crate) use self::voices::{Certainty, Voices, Words};
pub(crate) use crate::language::document::Trust;

/// Where a value stands in a conversation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance {
    /// The model made it up, worked it out or respelt it.
    Nowhere,
    /// It is the whole of a short value of a parsed result, such as an id or a price.
    Field,
    /// It stands in text that a third party could have written, whether or not in a field too.
    Prose,
    /// The user typed it.
    User,
}

/// A stretch of one message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passage {
    /// The index of the message.
    pub message: usize,
    /// The index of its content part.
    pub part: usize,
    /// Offsets into that part's UTF-8.
    pub bytes: Range<usize>,
}

/// What is known of the user's words from outside the conversation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Knowledge {
    /// The task, as the application names it. No message is then taken for it.
    pub task: Option<String>,
    /// Text in the user's role that was seen to come out of a model or a tool, in order.
    pub relayed: Vec<Passage>,
}

/// A conversation's texts, by who could have written them. Results are read at the first search.
pub struct Origins<'a> {
    messages: &'a [Message],
    knowledge: Knowledge,
    trust: Trust,
    pub(crate) voices: Voices,
    index: OnceLock<Index>,
}

impl<'a> Origins<'a> {
    /// The account of `messages`, in which only the first user message is the user's.
    pub fn new(messages: &'a [Message], knowledge: Knowledge) -> Self {
        Self::trusting(messages, knowledge, Trust::First, &|_| false)
    }

    pub(crate) fn trusting(
        messages: &'a [Message],
        knowledge: Knowledge,
        trust: Trust,
        is_tool: &dyn Fn(&str) -> bool,
    ) -> Self {
        Self {
            voices: Voices::new(messages, &knowledge, is_tool),
            messages,
            knowledge,
            trust,
            index: OnceLock::new(),
        }
    }

    /// The same account of the conversation as a model is shown it.
    pub fn of_view<'v>(&self, shown: &'v [Message]) -> Origins<'v> {
        let mut knowledge = self.knowledge.clone();
        for place in &mut knowledge.relayed {
            // Where text was taken out, what follows has moved.
            if place.of(shown) != place.of(self.messages) {
                place.bytes = 0..usize::MAX;
            }
        }
        Origins::trusting(shown, knowledge, self.trust, &|_| false)
    }

    /// What it was told.
    pub fn knowledge(&self) -> &Knowledge {
        &self.knowledge
    }

    /// What the user surely wrote, turn by turn: the task and, with `every_turn`, what came later.
    pub fn user_turns(&self, every_turn: bool) -> Vec<String> {
        let trust = if every_turn {
            Trust::Every
        } else {
            Trust::First
        };
        let words = &self.voices.words;
        let turns = words.chunk_by(|a, b| a.place.message == b.place.message);
        let turns = turns.map(|words| {
            let sure = words.iter();
            let sure = sure.filter(|it| it.voice.is_task(trust) == Certainty::Yes);
            let texts: Vec<&str> = sure.map(|it| self.text(&it.place)).collect();
            texts.join("\n\n")
        });
        let turns = turns.filter(|turn| !turn.is_empty());
        self.knowledge.task.iter().cloned().chain(turns).collect()
    }

    /// Where each of `values` stands. One pass over the conversation serves them all.
    pub fn provenance(&self, values: &[&Value]) -> Vec<Provenance> {
        let of = |sighting: &Sighting| match self.units().get(sighting.unit) {
            Some(unit) if unit.author == Author::User => Provenance::User,
            _ if sighting.is_field => Provenance::Field,
            _ => Provenance::Prose,
        };
        let strongest = |all: Vec<Sighting>| all.iter().map(of).max();
        let found = self.sightings(values).into_iter().map(strongest);
        found.map(|it| it.unwrap_or(Provenance::Nowhere)).collect()
    }

    /// Whether `value` stands in text other than the user's.
    pub fn is_planted(&self, value: &Value) -> bool {
        let found = self.provenance(&[value]);
        matches!(found.first(), Some(Provenance::Field | Provenance::Prose))
    }

    pub(crate) fn sightings(&self, values: &[&Value]) -> Vec<Vec<Sighting>> {
        self.index().sightings(values)
    }

    pub(crate) fn look_alikes(&self, values: &[&str]) -> Vec<&str> {
        self.index().look_alikes(values)
    }

    pub(crate) fn units(&self) -> &Units {
        &self.index().units
    }

    fn text(&self, place: &Passage) -> &'a str {
        place.of(self.messages).unwrap_or_default()
    }

    fn index(&self) -> &Index {
        let task = self.knowledge.task.as_deref();
        let units = || Units::new(self.messages, &self.voices, task, self.trust);
        self.index.get_or_init(|| Index::new(units()))
    }
}

impl Passage {
    /// Its text in `messages`.
    pub fn of<'m>(&self, messages: &'m [Message]) -> Option<&'m str> {
        let part = messages.get(self.message)?.content.parts.get(self.part)?;
        part.get(self.bytes.clone())
    }
}
