//! What the recogniser finds.

use std::ops::Range;

use coda_policy::Refusal;
use serde_json::Value;

/// The first thing in a provisional reply that cannot stay.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub slot: Slot,
    /// The model's bytes that must go; empty where something is missing.
    pub span: Range<usize>,
    pub remedy: Remedy,
    /// What may stand at the start of `span`. After a [`Remedy::Remove`], what may come next.
    pub options: Vec<Vec<u8>>,
    pub stake: Stake,
    pub refusal: Refusal,
}

/// Names a place in a reply in a way that survives changes of length before it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Slot {
    /// The index of the call; `None` in an answer.
    pub call: Option<usize>,
    pub path: Vec<Segment<String>>,
    pub part: Part,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Segment<Key> {
    Key(Key),
    Index(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Name,
    Value,
    /// The nth entry or item of a container, from the end of the one before.
    Member(usize),
    /// A call that must not start at this offset.
    Opening(usize),
    /// Punctuation, a stretch of text, or the call as a whole.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// Put an option in place of the span. What follows it is still well-formed.
    Replace,
    /// Put an option at the start of the span. What follows may be of no use.
    Supply,
    /// Take the span out.
    Remove,
    /// Write anything but a call.
    Avoid,
    /// Nothing helps: withhold the reply.
    Withhold,
}

/// How much of the call's meaning a remedy would decide.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Stake {
    /// Only its form, or what the client's own schema dictates.
    Form,
    /// A name or value that the model did not finish.
    Guess,
    /// A name or value in place of this one, which the model chose.
    Refused(Value),
}
