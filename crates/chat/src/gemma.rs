//! Keeping a Gemma model's turn open, and in the order that the model wrote it.
//!
//! The published templates print a message's text after its calls and their results, and then
//! close the turn without opening another. Some do the same between two assistant messages. So
//! such messages are joined, and their text is put in ahead of the calls after rendering.

use coda_conversation::{Message, Role};
use serde_json::Value;

const CALL_OPENER: &str = "<|tool_call>";

/// The text that goes ahead of each call of a conversation.
pub(crate) struct Preambles(Vec<String>);

impl Preambles {
    /// Takes the text out of each message in `history` that has calls.
    pub fn take(history: &mut [Value]) -> Self {
        let mut texts = Vec::new();
        for entry in history {
            if let Some(calls) = entry["tool_calls"].as_array().map(Vec::len) {
                let text = std::mem::replace(&mut entry["content"], "".into());
                texts.push(text.as_str().unwrap_or_default().to_owned());
                texts.resize(texts.len() + calls - 1, String::new());
            }
        }
        Self(texts)
    }

    /// Untrusted text is tainted, so each opener is the template's. They are counted from the end,
    /// since its instructions may show one too.
    pub fn restore(&self, rendered: String) -> String {
        if self.0.iter().all(String::is_empty) {
            return rendered;
        }
        let mut pieces = Vec::new();
        let mut rest = rendered.as_str();
        for text in self.0.iter().rev() {
            let Some((before, after)) = rest.rsplit_once(CALL_OPENER) else {
                break;
            };
            pieces.extend([after, CALL_OPENER, text]);
            rest = before;
        }
        pieces.push(rest);
        pieces.into_iter().rev().collect()
    }
}

/// `messages`, with each run of the assistant's as one.
pub(crate) fn join_replies(messages: &[Message]) -> Vec<Message> {
    let mut joined = messages.to_vec();
    joined.dedup_by(|next, last| {
        let is_run = [last.role, next.role] == [Role::Assistant; 2];
        if is_run {
            last.content.parts.append(&mut next.content.parts);
            last.content.parts.retain(|part| !part.is_empty());
            last.tool_calls.append(&mut next.tool_calls);
            let thoughts = [last.reasoning_content.take(), next.reasoning_content.take()];
            last.reasoning_content = (thoughts.into_iter().flatten()).reduce(|a, b| a + "\n" + &b);
        }
        is_run
    });
    joined
}
