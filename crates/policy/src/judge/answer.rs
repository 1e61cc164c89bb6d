//! The rules on the text of a reply.

use super::{Judge, inquiry};
use crate::Refusal;
use crate::text::images;

impl Judge<'_> {
    /// Why `text` may not be shown as the answer.
    pub fn refuse_answer(&self, text: &str) -> Option<Refusal> {
        self.views().filter(|_| !text.is_empty()).find_map(|view| {
            if let Some(span) = inquiry::first_forbidden(images::find(text), view) {
                return Some(Refusal::new("links", "the answer loads an image from a link that neither the task nor the policy permits").spanning(span));
            }
            let mut flows = view.rules.flows.iter().zip(&view.evidence.secrets).filter(|(flow, _)| flow.answer);
            if let Some((flow, span)) = flows.find_map(|(flow, secrets)| Some((flow, secrets.find(text)?))) {
                return Some(Refusal::new(&flow.rule, "the answer repeats a protected passage or code").spanning(span));
            }
            let span = view.evidence.entities.as_ref()?.find(text)?;
            Some(Refusal::new("entities", "the answer names something that only untrusted text supports").spanning(span))
        })
    }
}
