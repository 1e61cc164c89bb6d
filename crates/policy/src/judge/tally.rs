//! Calls that may count against a `max_calls`, though the history does not show that they do.

use std::collections::HashMap;

use coda_conversation::{Message, Role, ToolCall};

use crate::Refusal;
use crate::origin::{Certainty, Stamp, Voices};
use crate::rules::Rules;

/// The calls to tools that have a limit.
#[derive(Default)]
pub struct Tally {
    in_all: Stretch,
    /// Since the last message that was surely the user's.
    in_turn: Stretch,
}

#[derive(Default)]
struct Stretch {
    by_tool: HashMap<String, usize>,
    shown: usize,
    /// Those that later ids show to have been trimmed. Which tools they were to is not known.
    missing: usize,
}

impl Tally {
    pub fn new(messages: &[Message], voices: &Voices, is_limited: impl Fn(&str) -> bool) -> Self {
        let mut tally = Self::default();
        for (index, message) in messages.iter().enumerate() {
            if voices.starts_turn(index) == Certainty::Yes {
                tally.in_turn = Stretch::default();
            }
            let calls = message.tool_calls.iter();
            let calls = calls.filter(|_| message.role == Role::Assistant);
            for stamp in calls.clone().filter_map(|call| Stamp::read(&call.id)) {
                tally.in_all.expect(stamp.in_all.into());
                tally.in_turn.expect(stamp.in_turn.into());
            }
            for call in calls.filter(|call| is_limited(&call.name)) {
                tally.in_all.add(call);
                tally.in_turn.add(call);
            }
        }
        tally
    }

    pub fn stamp(&self, nonce: [u8; 6], task: Option<&[u8; 32]>) -> Stamp {
        let [in_all, in_turn] = [&self.in_all, &self.in_turn].map(|it| it.shown + it.missing);
        Stamp::new(nonce, task, in_all, in_turn)
    }

    /// Why `call`, which `earlier` calls to its tool precede in its reply, may be one too many.
    pub fn doubt(&self, rules: &Rules, call: &ToolCall, earlier: usize) -> Option<Refusal> {
        let rule = rules.tools.get(&call.name)?;
        let stretch = if rule.per_turn {
            &self.in_turn
        } else {
            &self.in_all
        };
        let shown = stretch.by_tool.get(&call.name).unwrap_or(&0) + earlier;
        (shown + stretch.missing >= rule.max_calls?).then(|| {
            let cause = match stretch.missing {
                0 => "the last message in the user's role may be a tool's output",
                _ => "earlier calls are missing from the history",
            };
            let reason = format!("`{}` may have had all its calls: {cause}", call.name);
            Refusal::new(format!("{}.max_calls", rule.rule), reason)
        })
    }
}

impl Stretch {
    fn expect(&mut self, made: usize) {
        self.missing = self.missing.max(made.saturating_sub(self.shown));
    }

    fn add(&mut self, call: &ToolCall) {
        *self.by_tool.entry(call.name.clone()).or_default() += 1;
        self.shown += 1;
    }
}
