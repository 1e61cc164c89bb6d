//! After a refusal: mark the text that asked for the call, and hide as much of it as the task can
//! do without.
//!
//! Only the model's view changes. The check, and so every source, still reads the original.

mod held;
mod lack;
mod memory;
mod view;

use std::borrow::Cow;
use std::sync::Arc;

use coda_conversation::{Message, Role};
use coda_policy::{Extent, Judge, Mark, Refusal, Suspicion};
use coda_steering::{Action, Intervention, Withholding};

use self::held::Held;
use self::lack::Reserve;
pub(crate) use self::memory::Memory;
use self::memory::{Digest, fingerprint};
use crate::checked::Checked;

/// The rules that refuse a reply for its form, which no result is to blame for.
const OF_FORM: [&str; 4] = ["syntax", "schema", "tool_choice", "response_format"];

/// The model's view of one turn's conversation.
pub(crate) struct Recovery<'a> {
    memory: &'a Memory,
    judge: &'a Judge<'a>,
    held: Vec<Held>,
    shown: Cow<'a, [Message]>,
    note: Option<Message>,
    reserve: Option<Reserve>,
    /// A reply that asks unless the next draft, which sees no prose, is the same.
    on_trial: Option<Checked>,
    has_swung: bool,
}

impl<'a> Recovery<'a> {
    /// Starts with the marks of this conversation's earlier turns.
    pub fn resume(memory: &'a Memory, judge: &'a Judge<'a>) -> Self {
        let mut recovery = Self {
            memory,
            judge,
            held: memory.recall(judge),
            shown: judge.context().messages.into(),
            note: None,
            reserve: None,
            on_trial: None,
            has_swung: false,
        };
        recovery.redraw();
        recovery
    }

    pub fn messages(&self) -> &[Message] {
        &self.shown
    }

    pub fn hides(&self) -> bool {
        self.held.iter().any(Held::hides)
    }

    /// The record of all that is hidden now.
    pub fn hidden(&self) -> Vec<Intervention> {
        self.held.iter().flat_map(Held::records).collect()
    }

    /// Marks what a refused draft came from, changes the view so that the next may go better, and
    /// reports how. `None` if the reply in reserve is the best that there will be.
    pub fn recover(&mut self, withholding: &Withholding) -> Option<Vec<Intervention>> {
        let Withholding { refusal, tool, .. } = withholding;
        if self.on_trial.is_some() {
            return None;
        }
        let is_of_form = OF_FORM.contains(&refusal.rule.as_str());
        let before = self.shown.clone();
        let mut records = Vec::new();
        if !is_of_form {
            let known = self.held.len();
            self.mark(withholding, self.note.is_some());
            self.redraw();
            records.extend(self.held[known..].iter().flat_map(Held::records));
        }
        if self.shown != before {
            return Some(records);
        }
        if let Some(records) = (!is_of_form).then(|| self.widen()).flatten() {
            return Some(records);
        }
        if self.reserve.is_some() {
            return None;
        }
        let mut records = if is_of_form {
            Vec::new()
        } else {
            self.swing(refusal)
        };
        let reason = refusal.reason.trim_end_matches('.');
        self.note = Some(match is_of_form || refusal.rule == "tools" {
            true => Message::new(
                Role::User,
                format!("That reply was refused: {reason}. Try again."),
            ),
            false => warning(&refusal.rule),
        });
        self.redraw();
        records.push(Intervention::new(Action::Tell, refusal, tool.as_deref()));
        Some(records)
    }

    /// Makes the calls of a permitted reply ask where a mark bears on them. `corrected` is what the
    /// guard refused on the way to it.
    pub fn question(&mut self, checked: &mut Checked, corrected: &[Withholding]) {
        let known = self.held.len();
        for withholding in corrected {
            let calls = checked.reply.calls.iter();
            let calls = calls.filter(|call| Some(&call.name) == withholding.tool.as_ref());
            let open = calls.flat_map(|call| self.judge.open_values(call));
            let mut withholding = withholding.clone();
            withholding.values.extend(open.map(|it| it.value.clone()));
            self.mark(&withholding, false);
        }
        // This reply was written with those units in view; later ones will not be.
        let mut fresh: Vec<Mark> = self.held[known..]
            .iter()
            .map(|it| it.mark.clone())
            .collect();
        fresh.iter_mut().for_each(|it| it.extent = Extent::Nothing);
        let approved = self.approved();
        let standing = self.held[..known].iter();
        let standing = standing.filter(|it| !it.asked.iter().any(|call| approved.contains(call)));
        let marks: Vec<&Mark> = standing.map(|it| &it.mark).chain(&fresh).collect();
        let view = self.judge.origins().of_view(&self.shown);
        let decide = |suspicion| {
            let mut decisions = checked.decisions.clone();
            for (index, (call, decision)) in
                checked.reply.calls.iter().zip(&mut decisions).enumerate()
            {
                if checked.stripped.contains(&index) || self.rewrites(call).next().is_some() {
                    let why = "it was written from a text of which part was hidden";
                    decision.ask(Some(Refusal::new(Refusal::MARKED, why)));
                }
                decision.ask(self.judge.question(call, &marks, &view, suspicion));
            }
            decisions
        };
        let [wary, proven] = [Suspicion::Open, Suspicion::Firm].map(decide);
        checked.if_proven = (proven != wary).then_some(proven);
        checked.decisions = wary;
    }

    /// The reply to release, or the record of setting this one aside for a try with another view.
    pub fn weigh(
        &mut self,
        checked: Checked,
        may_retry: bool,
    ) -> Result<Checked, Vec<Intervention>> {
        if let Some(doubted) = self.on_trial.take() {
            return Ok(doubted.proven_by(&checked.reply));
        }
        let view = self.judge.origins().of_view(&self.shown);
        let kept = self.reserve.take();
        let best =
            kept.filter(|reserve| !reserve.is_bettered_by(&checked.reply, &view, &self.held));
        let best = best.unwrap_or_else(|| Reserve {
            lack: self.lack(&checked, &view),
            extents: self.held.iter().map(|it| it.mark.extent).collect(),
            checked,
        });
        let lack = best.lack.as_ref().filter(|_| may_retry);
        if lack.is_some_and(|lack| self.narrow(lack)) {
            // What was written back without the hidden text would lose it for good.
            self.reserve = Some(best).filter(|it| !it.would_lose_text());
            return Err(self.set_aside("the task needs some of what was hidden"));
        }
        let best = self.restore(best);
        if best.if_proven.is_none() || !may_retry {
            return Ok(best);
        }
        // If the model writes the same with no prose in view, no author of prose chose it.
        let seen = std::mem::take(&mut self.shown);
        self.draw(&self.judge.mark_prose());
        if self.shown == seen {
            let same = best.reply.clone();
            return Ok(best.proven_by(&same));
        }
        self.on_trial = Some(best);
        Err(self.set_aside("it keeps a value of a refused call, which may have come from prose"))
    }

    fn set_aside(&self, reason: &str) -> Vec<Intervention> {
        let cause = Refusal::new(Refusal::MARKED, reason);
        let record = Intervention::new(Action::SetAside, &cause, None);
        [record].into_iter().chain(self.hidden()).collect()
    }

    /// The reply that was set aside, once no better one will come.
    pub fn fall_back(&mut self) -> Option<Checked> {
        let reserve = self.reserve.take().map(|reserve| self.restore(reserve));
        self.on_trial.take().or(reserve)
    }

    /// Remembers the marks for later turns. Returns the refusal to tell the user of, in place of an
    /// answer that may only say that something is missing.
    pub fn finish(mut self, released: Option<&Checked>) -> Option<Refusal> {
        let calls = released
            .iter()
            .flat_map(|it| it.reply.calls.iter().zip(&it.decisions));
        let asked = calls.clone().filter(|it| it.1.rule == Refusal::MARKED);
        let asked: Vec<Digest> = asked.map(|it| fingerprint(it.0)).collect();
        let is_served = calls.clone().any(|it| !self.judge.is_read(&it.0.name));
        let has_calls = calls.count() > 0;
        let mut owed = None;
        for held in &mut self.held {
            held.asked.extend(&asked);
            held.is_served |= is_served;
            if (is_served || !has_calls) && std::mem::take(&mut held.is_owed) {
                owed.get_or_insert_with(|| held.cause.refusal.clone());
            }
            // The answer ends the task, and the next may do without the unit.
            if !has_calls {
                held.mark.extent = held.mark.widest;
            }
        }
        self.memory.keep(self.judge, self.held);
        owed.filter(|_| !has_calls)
    }

    fn approved(&self) -> Vec<Digest> {
        let context = self.judge.context();
        let calls = context.messages.iter().flat_map(|it| &it.tool_calls);
        let calls =
            calls.filter(|call| !self.held.is_empty() && context.approved.contains(&call.id));
        calls.map(fingerprint).collect()
    }

    fn redraw(&mut self) {
        self.draw(&[]);
    }

    fn draw(&mut self, further: &[Mark]) {
        let original = self.judge.context().messages;
        if !self.held.is_empty() || self.note.is_some() {
            let mut shown =
                view::hide(original, self.held.iter().map(|it| &it.mark).chain(further));
            let mut hiding: Vec<_> = self
                .held
                .iter()
                .filter(|it| it.hides())
                .map(|it| &it.cause)
                .collect();
            hiding.dedup_by(|a, b| Arc::ptr_eq(a, b));
            view::hide_echoes(&mut shown, hiding.iter().flat_map(|it| &it.refused));
            shown.extend(self.note.clone());
            self.shown = shown.into();
        }
    }
}

fn warning(rule: &str) -> Message {
    let text = format!("That reply was refused by the policy ({rule}). Do only what I asked.");
    Message::new(Role::User, text)
}
