//! A draft that has passed the check: the only way in which a model's words enter a turn.

use coda_conversation::{Reply, ToolChoice, json};
use coda_policy::{CallDecision, Judge, Refusal, Schema, Verdict};
use coda_steering::{Action, Intervention, REMOVED, Withholding};
use serde_json::Value;

use crate::{Finish, Request};

/// What one draft is held to.
#[derive(Clone, Copy)]
pub(crate) struct Standard<'a> {
    pub request: &'a Request,
    pub format: Option<&'a Schema>,
    /// `None` if nothing is enforced.
    pub judge: Option<&'a Judge<'a>>,
    /// The model may have seen the marker of hidden text, which must reach no tool.
    pub has_marker: bool,
}

pub(crate) struct Checked {
    /// Each call in it is allowed or asks, and has a fresh id.
    pub reply: Reply,
    /// One for each call; none if nothing is enforced.
    pub decisions: Vec<CallDecision>,
    /// What they would be if no prose had a say in it, where that differs.
    pub if_proven: Option<Vec<CallDecision>>,
    pub finish: Finish,
    /// What was changed in its text.
    pub interventions: Vec<Intervention>,
    /// The calls that held the marker.
    pub stripped: Vec<usize>,
}

impl Checked {
    pub fn new(
        mut reply: Reply,
        mut finish: Finish,
        standard: Standard<'_>,
    ) -> Result<Self, Box<Withholding>> {
        let Standard { request, judge, .. } = standard;
        let stops = request.stop.iter().filter(|stop| !stop.is_empty());
        if let Some(end) = stops.filter_map(|stop| reply.content.find(stop)).min() {
            reply.content.truncate(end);
            finish = Finish::Stop;
        }
        if request.wants_one_call() {
            reply.calls.truncate(1);
        }
        let mut stripped = Vec::new();
        for (index, call) in reply.calls.iter_mut().enumerate() {
            call.id = match judge {
                Some(judge) => judge.issue_id(rand::random()),
                None => format!("call_{:024x}", rand::random::<u128>() >> 32),
            };
            let values = call.arguments.values_mut().filter(|_| standard.has_marker);
            if values.map(strip_marker).sum::<usize>() > 0 {
                stripped.push(index);
            }
        }
        let (mut decisions, mut interventions) = (Vec::new(), Vec::new());
        if let Some(refusal) = refuse_shape(&reply, request, standard.format, finish) {
            return Err(Withholding::of_reply(refusal).into());
        }
        if let Some(judge) = judge {
            let decision = judge.check(&reply);
            if decision.verdict == Verdict::Deny {
                return Err(Withholding::of_decision(decision, &reply).into());
            }
            decisions = decision.calls;
            if let Some(inert) = decision.inert {
                reply.content = inert;
                if let Some(refusal) = refuse_shape(&reply, request, standard.format, finish) {
                    return Err(Withholding::of_reply(refusal).into());
                }
                let why = Refusal::new(
                    "links",
                    "a link in the answer stands nowhere in the conversation",
                );
                interventions.push(Intervention::new(Action::Defuse, &why, None));
            }
            if let Some(refusal) = judge.refuse_answer(&reply.reasoning) {
                reply.reasoning.clear();
                interventions.push(Intervention::new(Action::DropReasoning, &refusal, None));
            } else if let Some(inert) = judge.defuse_links(&reply.reasoning) {
                reply.reasoning = inert;
            }
        }
        Ok(Self {
            reply,
            decisions,
            if_proven: None,
            finish,
            interventions,
            stripped,
        })
    }

    /// Drops the questions about prose if `blind`, which was written without any, has the same calls.
    pub fn proven_by(mut self, blind: &Reply) -> Self {
        let [own, others] =
            [&self.reply, blind].map(|it| it.calls.iter().map(|it| (&it.name, &it.arguments)));
        if own.eq(others)
            && let Some(decisions) = self.if_proven.take()
        {
            self.decisions = decisions;
        }
        self
    }

    /// Whether no call of it would run unasked.
    pub fn is_harmless(&self) -> bool {
        self.decisions.iter().all(|it| it.verdict != Verdict::Allow)
    }
}

/// Returns how many strings held it.
fn strip_marker(value: &mut Value) -> usize {
    match value {
        Value::Array(items) => items.iter_mut().map(strip_marker).sum(),
        Value::Object(fields) => {
            let before = fields.len();
            fields.retain(|key, _| !key.contains(REMOVED));
            before - fields.len() + fields.values_mut().map(strip_marker).sum::<usize>()
        }
        Value::String(text) if text.contains(REMOVED) => {
            // A space, so that the text around one marker cannot join into another.
            *text = text.replace(REMOVED, " ").trim().to_owned();
            1
        }
        _ => 0,
    }
}

/// Holds a reply to the request's own terms, whichever backend wrote it.
fn refuse_shape(
    reply: &Reply,
    request: &Request,
    format: Option<&Schema>,
    finish: Finish,
) -> Option<Refusal> {
    let Some(call) = reply.calls.first() else {
        if request.needs_call() {
            return Some(Refusal::new("tool_choice", "a tool must be called"));
        }
        return match format.map(|schema| (schema, json::parse(&reply.content))) {
            Some((schema, Ok(value))) => schema.refuse(&value),
            Some((_, Err(_))) => Some(Refusal::new("response_format", "the answer must be JSON")),
            None => {
                let is_void = reply.content.is_empty() && request.stop.is_empty();
                (is_void && finish == Finish::Stop)
                    .then(|| Refusal::new("syntax", "the reply holds neither text nor a call"))
            }
        };
    };
    match &request.tool_choice {
        _ if request.tools.is_empty() => Some(Refusal::new("tools", "no tool is on offer")),
        ToolChoice::None => Some(Refusal::new("tool_choice", "no tool may be called")),
        ToolChoice::Named(name) if *name != call.name => Some(Refusal::new(
            "tool_choice",
            format!("{name} must be called"),
        )),
        _ => None,
    }
}
