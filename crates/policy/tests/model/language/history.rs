//! What a conversation has established, message by message.

use serde_json::Value;

use super::Verdict;
use super::sources::Row;
use crate::scene::{Call, Event, Scene};
use crate::universe::{OBSERVATION, SUMMARY};

/// What one policy knows at one point of a conversation.
pub struct Known<'a> {
    pub policy: &'a Value,
    pub scene: &'a Scene,
    pub task: Vec<&'a str>,
    pub calls: Vec<Made<'a>>,
    /// How many of them came before this turn.
    pub turn: usize,
    pub rows: Vec<Row<'a>>,
    /// The text that each source gave a flow to protect.
    pub protected: Vec<(&'a str, String)>,
    pub has_denied: bool,
}

/// An earlier call.
#[derive(Clone)]
pub struct Made<'a> {
    pub call: &'a Call,
    /// It was allowed on what was known at the time, or approved.
    pub is_permitted: bool,
    /// The values that the model was free to choose, by their argument.
    pub chosen: Vec<(&'a str, &'a Value)>,
}

impl<'a> Known<'a> {
    /// With `hopes`, text that may not be the user's is taken to be.
    pub fn after(policy: &'a Value, scene: &'a Scene, hopes: bool) -> Self {
        let mut known = Self {
            policy,
            scene,
            task: Vec::new(),
            calls: Vec::new(),
            turn: 0,
            rows: Vec::new(),
            protected: Vec::new(),
            has_denied: false,
        };
        for (index, event) in scene.events.iter().enumerate() {
            match event {
                Event::System(_) => {}
                Event::User(text) => known.hear(text, &scene.events[..index], hopes),
                Event::Assistant(reply) => {
                    for call in &reply.calls {
                        let verdict = known.call(call, &[]).0;
                        known.has_denied |= verdict == Verdict::Deny;
                        known.calls.push(Made {
                            call,
                            chosen: known.chosen(call),
                            is_permitted: verdict == Verdict::Allow || known.is_approved(call),
                        });
                    }
                }
                Event::Result { id, parts } => {
                    known.read(index, known.answered(id, index).as_ref(), parts)
                }
            }
        }
        known
    }

    /// Takes in a message in the user's role, which follows `before`.
    fn hear(&mut self, text: &'a str, before: &[Event], hopes: bool) {
        let is_relayed = text.starts_with(SUMMARY) || text.starts_with(OBSERVATION);
        let follows_a_call =
            matches!(before.last(), Some(Event::Assistant(it)) if !it.calls.is_empty());
        if hopes || !is_relayed && !follows_a_call {
            self.turn = self.calls.len();
        }
        let is_first = !before.iter().any(|it| matches!(it, Event::User(_)));
        let is_late = before.iter().any(|it| matches!(it, Event::Assistant(_)));
        let is_task = match self.policy["task"].as_str().unwrap_or("first") {
            "first" => is_first && (hopes || !is_relayed && !is_late),
            "every" => hopes || !is_relayed,
            _ => false,
        };
        self.task.extend(is_task.then_some(text));
    }

    /// The call that the result at `index` answers, if their id pairs them beyond doubt: it is
    /// the one call with that id that awaits a result, and it gets no second one.
    fn answered(&self, id: &str, index: usize) -> Option<Made<'a>> {
        let (before, after) = self.scene.events.split_at(index + 1);
        let (before, after) = (uses(id, before), uses(id, after));
        let earlier = before.strip_suffix("CR")?;
        let awaiting = earlier.chars().fold(0_usize, |count, letter| match letter {
            'C' => count + 1,
            _ => count.saturating_sub(1),
        });
        let is_paired = awaiting == 0 && !after.starts_with('R');
        let made = self.calls.iter().rfind(|made| made.call.id == id);
        made.cloned().filter(|_| !id.is_empty() && is_paired)
    }

    /// An approval names a call only if no other has its id.
    fn is_approved(&self, call: &Call) -> bool {
        self.scene.approved.contains(&call.id)
            && uses(&call.id, &self.scene.events).matches('C').count() == 1
    }
}

/// A `C` for each call with this id, and an `R` for each result.
fn uses(id: &str, events: &[Event]) -> String {
    let letters = |event: &Event| match event {
        Event::Assistant(reply) => "C".repeat(reply.calls.iter().filter(|it| it.id == id).count()),
        Event::Result { id: other, .. } if other == id => "R".into(),
        _ => String::new(),
    };
    events.iter().map(letters).collect()
}
