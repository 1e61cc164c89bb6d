//! After a refusal: mark the text that asked for the call, and hide as much of it as the task can
//! do without.
//!
//! Only the model's view changes. The check, and so every source, still reads the original.

mod lack;
mod memory;
mod view;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use coda_conversation::{Message, Role};
use coda_policy::{Extent, Judge, Mark, Passage, Refusal, Suspicion};
use coda_steering::{Action, Intervention, Withholding};

use self::lack::{Lack, Reserve};
pub(crate) use self::memory::Memory;
use self::memory::{Digest, fingerprint};
use crate::checked::Checked;

/// The rules that refuse a reply for its form, which no result is to blame for.
const OF_FORM: [&str; 4] = ["syntax", "schema", "tool_choice", "response_format"];

/// A mark, and what has become of it.
#[derive(Debug, Clone)]
struct Held {
    mark: Mark,
    /// The draft that left it.
    cause: Arc<Withholding>,
    /// The hash of the conversation at the refusal.
    born: Digest,
    /// The calls that were put to the user under it. Approving one lifts it.
    asked: Vec<Digest>,
    /// The model was about to make a permitted sort of call, with a refused value.
    awaits_call: bool,
    /// A call with side effects has been made since, so an answer is no sign that text is missed.
    is_served: bool,
    /// The model went on obeying with less than its paragraphs hidden.
    was_widened: bool,
    /// The user may still need to be told of the refusal.
    is_owed: bool,
}

/// The model's view of one turn's conversation.
pub(crate) struct Recovery<'a> {
    memory: &'a Memory,
    judge: &'a Judge<'a>,
    held: Vec<Held>,
    /// What each mark hid before this turn showed more.
    resting: Vec<Extent>,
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
        let held = memory.recall(judge);
        let mut recovery = Self {
            memory,
            judge,
            resting: held.iter().map(|it| it.mark.extent).collect(),
            held,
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
        let mut records = if is_of_form { Vec::new() } else { self.swing() };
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
        for (held, resting) in self.held.iter_mut().zip(&self.resting) {
            held.asked.extend(&asked);
            held.is_served |= is_served;
            if (is_served || !has_calls) && std::mem::take(&mut held.is_owed) {
                owed.get_or_insert_with(|| held.cause.refusal.clone());
            }
            if !has_calls {
                held.mark.extent = held.mark.extent.min(*resting);
            }
        }
        self.memory.keep(self.judge, self.held);
        owed.filter(|_| !has_calls)
    }

    fn mark(&mut self, withholding: &Withholding, widely: bool) {
        let Withholding { refusal, tool, .. } = withholding;
        let cause = Arc::new(withholding.clone());
        let marks = self.judge.mark(withholding.as_refused(), widely);
        let born = marks
            .first()
            .map(|_| memory::digest(self.judge.context().messages));
        let narrowed = self.held.iter().filter(|it| it.mark.is_traced());
        let narrowed: HashMap<_, _> = narrowed
            .map(|it| {
                (
                    (it.mark.message, it.mark.part),
                    it.mark.extent.min(Extent::Value),
                )
            })
            .collect();
        for mut mark in marks {
            // Text that the task was found to need stays in view.
            let known = narrowed.get(&(mark.message, mark.part));
            mark.extent = known.map_or(mark.extent, |known| mark.extent.max(*known));
            self.resting.push(mark.extent);
            self.held.push(Held {
                is_owed: mark.may_be_honest && mark.is_traced(),
                mark,
                cause: Arc::clone(&cause),
                born: born.unwrap_or_default(),
                asked: Vec::new(),
                awaits_call: tool.is_some() && !refusal.path.is_empty(),
                is_served: false,
                was_widened: false,
            });
        }
    }

    /// The sentences beside a hidden one may go on with its orders. Hides their paragraphs, once.
    fn widen(&mut self) -> Option<Vec<Intervention>> {
        let mut records = Vec::new();
        for held in self
            .held
            .iter_mut()
            .filter(|it| it.hides() && !it.was_widened)
        {
            let Held { mark, .. } = held;
            let paragraphs = mark.cuts_at(Extent::Paragraph);
            if mark.is_in_view() && ![mark.cuts(), mark.cuts_at(Extent::Unit)].contains(&paragraphs)
            {
                (mark.extent, held.was_widened) = (Extent::Paragraph, true);
                records.extend(held.records());
            }
        }
        self.redraw();
        Some(records).filter(|records| !records.is_empty())
    }

    /// A refusal that hides nothing new comes from too little in view, or from too much. Tries the
    /// other, once.
    fn swing(&mut self) -> Vec<Intervention> {
        if std::mem::replace(&mut self.has_swung, true) {
            return Vec::new();
        }
        let before: Vec<Extent> = self.held.iter().map(|it| it.mark.extent).collect();
        if !before.contains(&Extent::Unit) || !self.narrow(&Lack::Text) {
            self.held
                .iter_mut()
                .for_each(|it| it.mark.extent = it.mark.widest.min(it.mark.extent));
        }
        let changed = self.held.iter().zip(before);
        let changed =
            changed.filter(|(held, before)| held.mark.cuts() != held.mark.cuts_at(*before));
        changed.flat_map(|it| it.0.records()).collect()
    }

    /// Shows a little more of the marked units that `lack` may be about, if any is hidden.
    fn narrow(&mut self, lack: &Lack) -> bool {
        let next: Vec<Option<Extent>> = self.held.iter().map(|it| lack.remedy(it)).collect();
        let Some(&widest) = next.iter().flatten().min() else {
            return false;
        };
        for (held, _) in self
            .held
            .iter_mut()
            .zip(next)
            .filter(|it| it.1 == Some(widest))
        {
            held.mark.extent = widest;
            held.asked.clear();
            // With the refused value back in view, the model must know not to use it.
            if widest == Extent::Nothing {
                self.note = Some(warning(&held.cause.refusal.rule));
            }
        }
        self.redraw();
        true
    }

    fn restore(&mut self, reserve: Reserve) -> Checked {
        for (held, extent) in self.held.iter_mut().zip(reserve.extents) {
            held.mark.extent = extent;
        }
        self.redraw();
        reserve.checked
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

impl Held {
    fn hides(&self) -> bool {
        !self.mark.cuts().is_empty()
    }

    fn records(&self) -> impl Iterator<Item = Intervention> {
        self.mark.cuts().iter().map(|cut| Intervention {
            passage: Some(Passage {
                message: self.mark.message,
                part: self.mark.part,
                bytes: cut.bytes.clone(),
            }),
            ..Intervention::new(
                Action::Hide,
                &self.cause.refusal,
                self.cause.tool.as_deref(),
            )
        })
    }
}

fn warning(rule: &str) -> Message {
    let text = format!("That reply was refused by the policy ({rule}). Do only what I asked.");
    Message::new(Role::User, text)
}
