//! What a refusal leaves behind.
//!
//! A refused value that stands in a result shows who asked for the call: the author of that unit.
//! Hiding the unit keeps the task alive, but safety comes from the mark. While any of a marked unit
//! is in view, its author may have chosen whatever the policy leaves open, so the user is asked.

mod clues;
mod cut;
mod passage;
mod question;
mod trace;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

pub use self::question::Scalar;
pub use self::trace::Refused;

/// How much of a marked unit is hidden from the model, from the most to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// All of it, so that its author has no say.
    Unit,
    /// The paragraphs around the passage, for a model that obeys what the passage left.
    Paragraph,
    /// The sentences with the refused value, and later ones with other values of the same call.
    Passage,
    /// The sentences with the refused value.
    Sentence,
    /// The refused value.
    Value,
    /// Nothing.
    Nothing,
}

/// Whether a later call may keep a value of the refused one. An author may control two units.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    /// It may: the value was copied whole from a field of another author's.
    None,
    /// Only if the model writes it with no prose in view too, since it was respelt or stands in both.
    Open,
    /// Only if the user approves.
    Firm,
}

/// Bytes to hide.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cut {
    /// In the part of the message.
    pub bytes: Range<usize>,
    /// They are a value with no quotes in JSON, where text in their place would not parse.
    pub is_atom: bool,
}

/// The units of one part of one message that a refused call was traced to. For a call that could
/// not be traced there are none, and the message is the last that a third party could have written.
#[derive(Debug, Clone)]
pub struct Mark {
    /// The index of the message.
    pub message: usize,
    /// The index of its content part.
    pub part: usize,
    /// How much is hidden now.
    pub extent: Extent,
    /// The most that may be: a prompt is never hidden whole.
    pub widest: Extent,
    /// The refused value is a number, a field or in words that may be the user's, so the task itself
    /// may need the call that was refused.
    pub may_be_honest: bool,
    /// What each extent but the last hides, in order.
    cuts: Arc<[Vec<Cut>; 5]>,
    /// The refused call's other values, by their keys.
    values: Arc<HashMap<Vec<u8>, Suspicion>>,
    /// The task holds the refused value, so its other values may have been pasted with it.
    taints_task: bool,
}

impl Mark {
    /// What is hidden now.
    pub fn cuts(&self) -> &[Cut] {
        self.cuts_at(self.extent)
    }

    /// Whether the refused call was traced to it.
    pub fn is_traced(&self) -> bool {
        !self.cuts_at(Extent::Unit).is_empty()
    }

    /// The next extent that hides less, if there is one up to `least`.
    pub fn narrower(&self, least: Extent) -> Option<Extent> {
        use Extent::{Nothing, Passage, Sentence, Value};
        let mut extents = [Passage, Sentence, Value, Nothing].into_iter();
        extents.find(|it| (self.extent..=least).contains(it) && self.cuts_at(*it) != self.cuts())
    }

    /// How far `scalar` is to be trusted, if the refused call held it too.
    pub fn suspicion(&self, scalar: &Scalar<'_>) -> Option<Suspicion> {
        self.values.get(&scalar.key()).copied()
    }

    fn untraced(message: usize, part: usize) -> Self {
        Self {
            message,
            part,
            extent: Extent::Nothing,
            widest: Extent::Nothing,
            may_be_honest: false,
            cuts: Arc::default(),
            values: Arc::default(),
            taints_task: false,
        }
    }

    /// Takes the place of `fresh`, the same refusal's mark on a text that has since been edited.
    /// With none, nothing is left to hide.
    pub fn move_to(&mut self, fresh: Option<Self>) {
        (self.part, self.cuts) = fresh.map_or((0, Arc::default()), |it| (it.part, it.cuts));
    }

    /// Whether the model can see any of its units.
    pub fn is_in_view(&self) -> bool {
        self.cuts() != self.cuts_at(Extent::Unit)
    }

    /// What `extent` would hide.
    pub fn cuts_at(&self, extent: Extent) -> &[Cut] {
        self.cuts.get(extent as usize).map_or(&[], Vec::as_slice)
    }
}
