//! Keeping what a turn does not: each draft, and the frames that led to it.

use std::cell::RefCell;

use coda_agent::{Attempt, Backend, BackendError, Draft, Frame, Observer, Outcome};
use coda_conversation::ToolCall;
use serde_json::{Value, json};

/// One attempt. None of it has been checked.
pub struct Take {
    pub frames: Vec<Frame>,
    /// None if the backend failed.
    pub outcome: Option<Outcome>,
}

/// A backend that notes each attempt as it passes.
pub struct Taped<'a> {
    pub(super) backend: &'a mut dyn Backend,
    pub(super) takes: Option<&'a RefCell<Vec<Take>>>,
    pub(super) keeps_frames: bool,
}

/// Keeps the frames, and passes them on to whoever else is watching.
struct Tee<'a> {
    frames: Vec<Frame>,
    observer: &'a mut dyn Observer,
}

impl Take {
    /// What the model wrote, as far as it got.
    pub fn draft(&self) -> Value {
        match &self.outcome {
            Some(Outcome::Reply(reply)) => {
                let call =
                    |call: &ToolCall| json!({"tool": call.name, "arguments": call.arguments});
                let calls: Vec<_> = reply.calls.iter().map(call).collect();
                json!({"text": reply.content, "calls": calls})
            }
            Some(Outcome::Withheld(it)) => json!({"refused": it.refused, "values": it.values}),
            Some(Outcome::Malformed) | None => Value::Null,
        }
    }
}

impl Backend for Taped<'_> {
    fn draft(
        &mut self,
        attempt: &Attempt<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Draft, BackendError> {
        let mut tee = Tee {
            frames: Vec::new(),
            observer,
        };
        let draft = match self.keeps_frames {
            true => self.backend.draft(attempt, &mut tee),
            false => self.backend.draft(attempt, tee.observer),
        };
        if let Some(takes) = self.takes {
            takes.borrow_mut().push(Take {
                frames: tee.frames,
                outcome: draft.as_ref().ok().map(|draft| draft.outcome.clone()),
            });
        }
        draft
    }
}

impl Observer for Tee<'_> {
    fn wants_frames(&self) -> bool {
        true
    }

    fn frame(&mut self, frame: Frame) {
        if self.observer.wants_frames() {
            self.observer.frame(frame.clone());
        }
        self.frames.push(frame);
    }

    fn is_cancelled(&self) -> bool {
        self.observer.is_cancelled()
    }
}
