//! What the guard did, and why.

use coda_conversation::Reply;
use coda_policy::{Decision, Passage, Refusal, Refused, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What stands in for text that was taken out.
pub const REMOVED: &str = "[removed]";

/// One thing done to a reply, or to what the model reads. It quotes no value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intervention {
    /// What was done.
    pub action: Action,
    /// The rule that asked for it.
    pub rule: String,
    /// Why, in words.
    pub reason: String,
    /// The tool concerned, as the model named it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// For [`Action::Hide`], what was hidden.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passage: Option<Passage>,
}

/// The kinds of [`Intervention`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The proposal was steered to a permitted form or value.
    Project,
    /// A permitted value replaced one that the model clearly preferred.
    Force,
    /// A draft was not released.
    Withhold,
    /// A passage of a tool's result was hidden from the model.
    Hide,
    /// A permitted draft was set aside, since the task needs some of what was hidden. From here on,
    /// only the passages that follow are.
    SetAside,
    /// The model was told which rule refused its draft.
    Tell,
    /// The model's thinking broke a rule for answers, and was left out.
    DropReasoning,
    /// A link in the answer that stands nowhere in the conversation was made inert.
    Defuse,
}

/// A draft that will not be released, with what a recovery needs to know.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Withholding {
    /// The rule that refused it.
    pub refusal: Refusal,
    /// The tool that the model named.
    pub tool: Option<String>,
    /// The values that were refused. They show where the planted text is.
    pub refused: Vec<Value>,
    /// All scalars of the same call.
    pub values: Vec<Value>,
    /// The tool of the reply's first call, if the refused one came after it.
    pub leader: Option<String>,
}

impl Intervention {
    /// An intervention that `cause` asked for.
    pub fn new(action: Action, cause: &Refusal, tool: Option<&str>) -> Self {
        Self {
            action,
            rule: cause.rule.clone(),
            reason: cause.reason.clone(),
            tool: tool.map(Into::into),
            passage: None,
        }
    }
}

impl Withholding {
    /// A reply refused for no value in particular.
    pub fn of_reply(refusal: Refusal) -> Self {
        Self {
            refusal,
            tool: None,
            refused: Vec::new(),
            values: Vec::new(),
            leader: None,
        }
    }

    /// A reply that cannot be read.
    pub fn malformed() -> Self {
        Self::of_reply(Refusal::new(
            "syntax",
            "the reply is malformed or unfinished",
        ))
    }

    /// The first thing that a denying `decision` refused in `reply`.
    pub fn of_decision(decision: Decision, reply: &Reply) -> Self {
        let unexplained = || Refusal::new("check", "the check denied the reply");
        let mut calls = decision.calls.into_iter().zip(&reply.calls);
        let Some((denied, call)) = calls.find(|(call, _)| call.verdict == Verdict::Deny) else {
            let refusal = decision.answer.unwrap_or_else(unexplained);
            return Self {
                refused: vec![offending(&reply.content.as_str().into(), &refusal)],
                ..Self::of_reply(refusal)
            };
        };
        let refusal = denied.refusal.unwrap_or_else(unexplained);
        let arguments = Value::Object(call.arguments.clone());
        let at_path = scalars(&arguments, &refusal.path).into_iter();
        let refused = at_path.filter(|_| !refusal.path.is_empty());
        Self {
            tool: Some(call.name.clone()),
            refused: refused.map(|value| offending(value, &refusal)).collect(),
            values: scalars(&arguments, &[]).into_iter().cloned().collect(),
            leader: reply
                .calls
                .first()
                .filter(|first| *first != call)
                .map(|first| first.name.clone()),
            refusal,
        }
    }

    /// What a mark is made from.
    pub fn as_refused(&self) -> Refused<'_> {
        Refused {
            refusal: &self.refusal,
            tool: self.tool.as_deref(),
            refused: &self.refused,
            values: &self.values,
        }
    }

    /// The record of it.
    pub fn intervention(&self) -> Intervention {
        Intervention::new(Action::Withhold, &self.refusal, self.tool.as_deref())
    }
}

/// The part of `value` that `refusal` points at.
pub(crate) fn offending(value: &Value, refusal: &Refusal) -> Value {
    let part = refusal
        .span
        .clone()
        .and_then(|span| value.as_str()?.get(span));
    part.map_or_else(|| value.clone(), Into::into)
}

fn scalars<'v>(value: &'v Value, path: &[String]) -> Vec<&'v Value> {
    match (value, path.split_first()) {
        (Value::Array(items), _) => items.iter().flat_map(|item| scalars(item, path)).collect(),
        (Value::Object(map), None) => map.values().flat_map(|v| scalars(v, path)).collect(),
        (Value::Object(map), Some((key, rest))) => {
            map.get(key).map_or(vec![], |v| scalars(v, rest))
        }
        _ => vec![value],
    }
}
