//! The marks of a conversation, and how much each hides from one draft to the next.

use std::collections::HashMap;
use std::sync::Arc;

use coda_policy::{Extent, Mark, Passage, Refusal};
use coda_steering::{Action, Intervention, Withholding};

use super::lack::{Lack, Reserve};
use super::memory::{self, Digest};
use super::{Recovery, warning};
use crate::checked::Checked;

/// A mark, and what has become of it.
#[derive(Debug, Clone)]
pub struct Held {
    pub mark: Mark,
    /// The draft that left it.
    pub cause: Arc<Withholding>,
    /// The hash of the conversation at the refusal.
    pub born: Digest,
    /// The calls that were put to the user under it. Approving one lifts it.
    pub asked: Vec<Digest>,
    /// The model was about to make a permitted sort of call, with a refused value.
    pub awaits_call: bool,
    /// A call with side effects has been made since, so an answer is no sign that text is missed.
    pub is_served: bool,
    /// The model went on obeying with less than its paragraphs hidden.
    pub was_widened: bool,
    /// The user may still need to be told of the refusal.
    pub is_owed: bool,
}

impl Held {
    pub fn hides(&self) -> bool {
        !self.mark.cuts().is_empty()
    }

    pub fn records(&self) -> impl Iterator<Item = Intervention> {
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

impl Recovery<'_> {
    pub(super) fn mark(&mut self, withholding: &Withholding, widely: bool) {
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
    pub(super) fn widen(&mut self) -> Option<Vec<Intervention>> {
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
    pub(super) fn swing(&mut self, refusal: &Refusal) -> Vec<Intervention> {
        if std::mem::replace(&mut self.has_swung, true) {
            return Vec::new();
        }
        let before: Vec<Extent> = self.held.iter().map(|it| it.mark.extent).collect();
        let may_be_guess = before.contains(&Extent::Unit) && !refusal.path.is_empty();
        if !may_be_guess || !self.narrow(&Lack::Text) {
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
    pub(super) fn narrow(&mut self, lack: &Lack) -> bool {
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

    pub(super) fn restore(&mut self, reserve: Reserve) -> Checked {
        for (held, extent) in self.held.iter_mut().zip(reserve.extents) {
            held.mark.extent = extent;
        }
        self.redraw();
        reserve.checked
    }
}
