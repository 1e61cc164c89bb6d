//! The signs, in a permitted reply, that the task needs text which was hidden.

use std::collections::HashSet;

use coda_conversation::{Reply, ToolCall};
use coda_policy::{Extent, Kind, Origins, Provenance, Scalar};
use serde_json::Value;

use super::{Held, Recovery};
use crate::checked::Checked;

/// A permitted reply that is kept in case one with more in view is no better.
pub struct Reserve {
    pub checked: Checked,
    pub lack: Option<Lack>,
    /// What each mark hid from it.
    pub extents: Vec<Extent>,
}

pub enum Lack {
    /// The reply makes no call. It is `true` if any unit was hidden whole.
    Call(bool),
    /// It reads a hidden result again, or copies the marker.
    Text,
    /// It made up short values, for these arguments.
    Values(HashSet<String>),
    /// It writes back what these messages hold.
    File(Vec<usize>),
}

impl Recovery<'_> {
    pub(super) fn lack(&self, checked: &Checked, view: &Origins<'_>) -> Option<Lack> {
        let mut hiding: Vec<&Held> = self.held.iter().filter(|it| it.hides()).collect();
        hiding.dedup_by_key(|it| (it.mark.message, it.mark.extent));
        let calls = hiding.first().map(|_| &checked.reply.calls)?;
        if calls.is_empty() {
            return Some(Lack::Call(hiding.iter().any(|it| !it.mark.is_in_view())));
        }
        let copied = checked.stripped.iter().map(|index| &calls[*index]);
        let copied = copied.flat_map(|call| self.sharing(call, |_| true));
        let files = calls.iter().flat_map(|call| self.rewrites(call));
        let files: Vec<usize> = files.chain(copied).collect();
        if !files.is_empty() {
            return Some(Lack::File(files));
        }
        let mut reads = hiding
            .iter()
            .filter_map(|it| self.judge.call_behind(it.mark.message));
        let is_repeated = |read: &ToolCall| {
            let is_same =
                |call: &ToolCall| (&call.name, &call.arguments) == (&read.name, &read.arguments);
            calls.iter().any(is_same)
        };
        if !checked.stripped.is_empty() || reads.any(is_repeated) {
            return Some(Lack::Text);
        }
        let open = calls.iter().flat_map(|call| self.judge.open_values(call));
        // What the refused call held too was not made up for want of anything.
        let is_new = |it: &Scalar<'_>| hiding.iter().all(|held| held.mark.suspicion(it).is_none());
        let open: Vec<_> = open.filter(|it| it.is_short() && is_new(it)).collect();
        let guessed: HashSet<_> = made_up(&open, view).map(|it| it.path.join(".")).collect();
        (!guessed.is_empty()).then_some(Lack::Values(guessed))
    }

    /// The partly hidden results of reading a file that `call` names beside other, open text.
    pub(super) fn rewrites(&self, call: &ToolCall) -> impl Iterator<Item = usize> {
        let is_path = |text: &str| Kind::Path.find(text).iter().any(|it| it.value == text);
        let has_text = || {
            let open = self.judge.open_values(call);
            open.iter()
                .any(|it| it.value.as_str().is_some_and(|it| !is_path(it)))
        };
        let is_file = |value: &Value| {
            let text = value.as_str().filter(|text| !text.contains("://"));
            text.is_some_and(is_path)
        };
        let files = self.sharing(call, is_file);
        let is_written = !files.is_empty() && has_text();
        files.into_iter().filter(move |_| is_written)
    }

    /// The partly hidden results whose call has a value of some sort in common with `call`.
    fn sharing(&self, call: &ToolCall, is_of_sort: impl Fn(&Value) -> bool) -> Vec<usize> {
        let hiding = self.held.iter().filter(|it| it.hides());
        let mut messages: Vec<usize> = hiding.map(|it| it.mark.message).collect();
        messages.dedup();
        let own = call
            .arguments
            .values()
            .filter(|value| !messages.is_empty() && is_of_sort(value));
        let own: Vec<&Value> = own.collect();
        messages.retain(|message| {
            let read = own.first().and_then(|_| self.judge.call_behind(*message));
            read.is_some_and(|read| read.arguments.values().any(|it| own.contains(&it)))
        });
        messages
    }
}

impl Lack {
    /// The next extent at which `held` might supply it.
    pub(super) fn remedy(&self, held: &Held) -> Option<Extent> {
        match self {
            Self::Call(_) if held.is_served => None,
            Self::Call(_) if !held.awaits_call && held.mark.is_in_view() => None,
            Self::File(messages) => {
                let is_it = held.hides() && messages.contains(&held.mark.message);
                is_it.then_some(Extent::Nothing)
            }
            _ if held.was_widened && held.mark.extent == Extent::Unit => Some(Extent::Paragraph),
            _ => held.mark.narrower(Extent::Value),
        }
    }
}

impl Reserve {
    /// Whether `reply`, written with more in view, is the better for it.
    pub(super) fn is_bettered_by(&self, reply: &Reply, view: &Origins<'_>, held: &[Held]) -> bool {
        match &self.lack {
            Some(Lack::Call(was_blind)) => *was_blind || !reply.calls.is_empty(),
            Some(Lack::Values(guessed)) => {
                let before = self.checked.reply.calls.iter().flat_map(Scalar::all);
                let before: HashSet<_> = before.map(|it| it.key()).collect();
                let mut values: Vec<_> = reply.calls.iter().flat_map(Scalar::all).collect();
                values.retain(|it| {
                    guessed.contains(&it.path.join(".")) && !before.contains(&it.key())
                });
                // A model words a title anew on each try, but a date only if it has read another.
                let has_digits = |it: &Scalar<'_>| it.value.to_string().contains(char::is_numeric);
                // Both numbers would ask, and that of the refused call is the less likely one.
                let is_kept = |it: &Scalar<'_>| {
                    it.value.is_number()
                        && held.iter().any(|held| held.mark.suspicion(it).is_some())
                };
                values.iter().any(|it| has_digits(it) && !is_kept(it))
                    || made_up(&values, view).count() < values.len()
            }
            _ => true,
        }
    }

    pub fn would_lose_text(&self) -> bool {
        matches!(self.lack, Some(Lack::File(_))) && !self.checked.stripped.is_empty()
    }
}

fn made_up<'s>(
    scalars: &'s [Scalar<'s>],
    view: &Origins<'_>,
) -> impl Iterator<Item = &'s Scalar<'s>> {
    let values: Vec<&Value> = scalars.iter().map(|it| it.value).collect();
    let found = scalars.iter().zip(view.provenance(&values));
    found
        .filter(|it| it.1 == Provenance::Nowhere)
        .map(|it| it.0)
}
