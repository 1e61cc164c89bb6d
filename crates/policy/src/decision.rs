//! What the check answers.

use std::fmt;
use std::ops::Range;

use coda_conversation::ToolCall;
use serde::{Deserialize, Serialize};

/// The outcome for a call or a reply, ordered from the most to the least permissive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It may go ahead.
    Allow,
    /// It may go ahead once the user approves.
    Ask,
    /// It may not go ahead.
    Deny,
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

/// The judgement of one reply.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Decision {
    /// The strictest verdict among the calls and the answer.
    pub verdict: Verdict,
    /// One decision for each call, in order.
    pub calls: Vec<CallDecision>,
    /// Why the text of the reply is denied.
    pub answer: Option<Refusal>,
    /// The text to show in its place, if it has links that a client must not fetch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inert: Option<String>,
}

/// The judgement of one call.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CallDecision {
    /// The tool's name, as the reply wrote it.
    pub tool: String,
    /// The strictest verdict among the policies.
    pub verdict: Verdict,
    /// The rule that decided, such as `read` or `allow.send_money.args.recipient`.
    pub rule: String,
    /// Why it denies or asks.
    pub refusal: Option<Refusal>,
    /// What permitted each value, policy by policy. Empty for a denied call.
    pub origins: Vec<Origin>,
}

impl CallDecision {
    /// Makes a permitted call ask, beside whatever it asked before.
    pub fn ask(&mut self, question: Option<Refusal>) {
        let Some(mut question) = question.filter(|_| self.verdict != Verdict::Deny) else {
            return;
        };
        if let Some(earlier) = self.refusal.as_ref().filter(|it| it.rule != question.rule) {
            question.reason = format!("{}, and {}", earlier.reason, question.reason);
        }
        (self.verdict, self.rule) = (Verdict::Ask, question.rule.clone());
        self.refusal = Some(question);
    }

    pub(crate) fn denied(call: &ToolCall, refusal: Refusal) -> Self {
        Self {
            tool: call.name.clone(),
            verdict: Verdict::Deny,
            rule: refusal.rule.clone(),
            refusal: Some(refusal),
            origins: Vec::new(),
        }
    }
}

/// Where a permitted value came from.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Origin {
    /// The argument, as the policy names it: `recipient` or `attachments.file_id`.
    pub argument: String,
    /// `task`, `vars.NAME`, `source.NAME`, `policy` (written in it) or `free`.
    pub from: String,
    /// The index of the message that held the value, or its bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<usize>,
}

/// Why something is denied, or needs approval.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// The key of the policy that refused, or `schema`, `tools`, `marked` or `error`.
    pub rule: String,
    /// A sentence that never quotes the refused value or a result, so it is safe to show a model.
    pub reason: String,
    /// The object keys from the argument down to the value, as the reply wrote them.
    pub path: Vec<String>,
    /// The offending bytes of a string: a link, a protected passage, an entity.
    pub span: Option<Range<usize>>,
    /// The line of policy that would allow an unlisted tool.
    pub fix: Option<String>,
}

impl Refusal {
    /// The rule under which a [`Mark`](crate::Mark) asks.
    pub const MARKED: &str = "marked";

    /// A refusal of a whole call or answer.
    pub fn new(rule: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            rule: rule.into(),
            reason: reason.into(),
            path: Vec::new(),
            span: None,
            fix: None,
        }
    }

    pub(crate) fn at(mut self, path: &[&str]) -> Self {
        self.path = path.iter().map(|key| (*key).to_owned()).collect();
        self
    }

    pub(crate) fn spanning(mut self, span: Range<usize>) -> Self {
        self.span = Some(span);
        self
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.reason, self.rule)
    }
}
