//! The check, and the questions that a decoder asks on the way to it.

mod answer;
mod inquiry;
mod tally;

use std::collections::HashMap;
use std::sync::OnceLock;

use coda_conversation::{Message, Reply, Tool, ToolCall};
use serde_json::{Map, Value};

pub(crate) use self::inquiry::Inquiry;
use self::tally::Tally;
use crate::evidence::{Evidence, History, View};
use crate::kind::Kind;
use crate::language::document::Otherwise;
use crate::origin::{Certainty, Stamp};
use crate::rules::{Access, Gate, Node};
use crate::schema::{Outline, Schema};
use crate::text::plain_name;
use crate::{
    CallDecision, Decision, Knowledge, Mark, Origins, Policy, Refusal, Suspicion, Verdict, limits,
};

/// All that a reply is judged by.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    /// Each is judged apart, and the strictest verdict wins. With none, every call is denied.
    pub policies: &'a [Policy],
    /// The tools on offer. With none, calls are held to no schema.
    pub tools: &'a [Tool],
    /// The conversation before the reply.
    pub messages: &'a [Message],
    /// Values that the calling application vouches for.
    pub vars: &'a Map<String, Value>,
    /// The ids of earlier calls that the user approved.
    pub approved: &'a [String],
}

/// Why a conversation cannot be judged.
#[derive(Debug, Clone, PartialEq, thiserror::Error, miette::Diagnostic)]
#[non_exhaustive]
pub enum JudgeError {
    /// The input is past one of the [`limits`].
    #[error("{0}")]
    Limit(String),
    /// A request is malformed.
    #[error("{0}")]
    Request(String),
    /// Two tools have one name.
    #[error("the tool {0:?} is declared twice")]
    DuplicateTool(String),
    /// A policy cannot be applied to these tools.
    #[error("{0}")]
    Policy(String),
    /// A JSON Schema is invalid.
    #[error("{subject} is invalid: {why}")]
    Schema {
        /// Whose schema it is.
        subject: String,
        /// The path and the keyword at fault.
        why: String,
    },
}

/// What may stand in one place of a call's arguments.
#[derive(Debug, Clone, PartialEq)]
pub enum Choices {
    /// Nothing: the argument is to be left out.
    Absent,
    /// One of these, each in a spelling that passes every policy.
    OneOf(Vec<Value>),
    /// More than can be listed.
    Open,
}

/// Judges one reply. Any error denies.
pub fn check(context: Context<'_>, reply: &Reply) -> Decision {
    Judge::new(context).map_or_else(
        |error| {
            let refusal = Refusal::new("error", error.to_string());
            let calls = reply
                .calls
                .iter()
                .map(|call| CallDecision::denied(call, refusal.clone()))
                .collect();
            Decision {
                verdict: Verdict::Deny,
                calls,
                answer: Some(refusal),
                inert: None,
            }
        },
        |judge| judge.check(reply),
    )
}

/// A conversation, read once, against which any number of replies can be judged.
///
/// The `refuse_` methods answer only when [`Judge::check`] would certainly deny.
pub struct Judge<'a> {
    context: Context<'a>,
    /// One for each policy.
    evidence: Vec<Evidence>,
    /// The same without the text that only may be the task; empty if there is none.
    certain: Vec<Evidence>,
    origins: Origins<'a>,
    tally: Tally,
    /// Those of the denied calls that the history holds.
    marks: OnceLock<Vec<Mark>>,
    declared: HashMap<&'a str, Declared<'a>>,
}

struct Declared<'a> {
    parameters: &'a Value,
    /// The compiled schema, and how a reason names a call to the tool.
    schema: OnceLock<Result<(Schema, String), JudgeError>>,
}

impl<'a> Judge<'a> {
    /// Reads the conversation, in time linear in its length.
    pub fn new(context: Context<'a>) -> Result<Self, JudgeError> {
        Self::knowing(context, Knowledge::default())
    }

    /// The same, where more is known of who wrote it.
    pub fn knowing(context: Context<'a>, knowledge: Knowledge) -> Result<Self, JudgeError> {
        refuse_past_limits(context)?;
        let mut declared = HashMap::with_capacity(context.tools.len());
        for tool in context.tools {
            let entry = Declared {
                parameters: &tool.parameters,
                schema: OnceLock::new(),
            };
            if declared.insert(tool.name.as_str(), entry).is_some() {
                return Err(JudgeError::DuplicateTool(tool.name.clone()));
            }
            if let Some(why) = context
                .policies
                .iter()
                .find_map(|policy| policy.rules().unsafe_read(tool))
            {
                return Err(JudgeError::Policy(why));
            }
        }
        let rules = || context.policies.iter().map(Policy::rules);
        let is_tool = |name: &str| declared.contains_key(name) || rules().any(|it| it.names(name));
        let trust = rules().map(|it| it.task).min().unwrap_or_default();
        let origins = Origins::trusting(context.messages, knowledge, trust, &is_tool);
        let is_limited = |tool: &str| {
            rules().any(|it| {
                it.tools
                    .get(tool)
                    .is_some_and(|rule| rule.max_calls.is_some())
            })
        };
        let tally = Tally::new(context.messages, &origins.voices, is_limited);
        let history = History::new(context, &origins);
        let gather = |certainty| rules().map(|it| history.evidence(it, certainty)).collect();
        let mut voices = origins.voices.words.iter().map(|it| it.voice);
        let is_doubted =
            voices.any(|it| rules().any(|rules| it.is_task(rules.task) == Certainty::Maybe));
        let counts_turns = rules().any(|it| it.tools.values().any(|rule| rule.per_turn));
        let mut turns = (0..context.messages.len()).map(|it| origins.voices.starts_turn(it));
        let is_doubted = is_doubted || counts_turns && turns.any(|it| it == Certainty::Maybe);
        let evidence = gather(Certainty::Maybe);
        let certain = if is_doubted {
            gather(Certainty::Yes)
        } else {
            Vec::new()
        };
        Ok(Self {
            context,
            evidence,
            certain,
            origins,
            tally,
            marks: OnceLock::new(),
            declared,
        })
    }

    /// What it judges by.
    pub fn context(&self) -> Context<'a> {
        self.context
    }

    /// Where the conversation's values came from.
    pub fn origins(&self) -> &Origins<'a> {
        &self.origins
    }

    /// An id for a call that follows the conversation, from which a later check can tell whether
    /// the history has lost its task or any counted call. `nonce` must be random.
    pub fn issue_id(&self, nonce: [u8; 6]) -> String {
        self.tally
            .stamp(nonce, self.origins.voices.task.as_ref())
            .id()
    }

    /// Whether `id` came from [`Self::issue_id`].
    pub fn has_issued(id: &str) -> bool {
        Stamp::read(id).is_some()
    }

    /// Judges each call of `reply`, and its text.
    pub fn check(&self, reply: &Reply) -> Decision {
        let mut made: HashMap<&str, usize> = HashMap::new();
        let decide = |call| {
            let call: &ToolCall = call;
            let earlier = if reply.calls.len() == 1 {
                0
            } else {
                *made
                    .entry(&call.name)
                    .and_modify(|count| *count += 1)
                    .or_insert(0)
            };
            self.decide(call, earlier)
        };
        let calls: Vec<CallDecision> = reply.calls.iter().map(decide).collect();
        let answer = self.refuse_answer(&reply.content);
        let verdicts = calls
            .iter()
            .map(|call| call.verdict)
            .chain(answer.as_ref().map(|_| Verdict::Deny));
        Decision {
            verdict: verdicts.max().unwrap_or(Verdict::Allow),
            calls,
            inert: answer
                .is_none()
                .then(|| self.defuse_links(&reply.content))
                .flatten(),
            answer,
        }
    }

    /// Why no call to `name` can follow `earlier_in_reply`, whatever its arguments.
    pub fn refuse_tool(&self, name: &str, earlier_in_reply: &[ToolCall]) -> Option<Refusal> {
        let earlier = earlier_in_reply
            .iter()
            .filter(|call| call.name == name)
            .count();
        self.refuse_outright(name).or_else(|| {
            self.inquiries(name)
                .find_map(|inquiry| inquiry.admit_tool(earlier, None).err())
        })
    }

    /// Why no call to `tool` can hold `value` under the object keys `path`, whole or as one item of
    /// a list. The tool's schema is not consulted.
    pub fn refuse_value(&self, tool: &str, path: &[&str], value: &Value) -> Option<Refusal> {
        if limits::too_deep(value) {
            return Some(too_deep());
        }
        self.refuse_outright(tool).or_else(|| {
            self.inquiries(tool)
                .find_map(|inquiry| inquiry.admit_part(path, value).err())
        })
    }

    /// What `tool` may be given under the object keys `path`.
    pub fn choices(&self, tool: &str, path: &[&str]) -> Choices {
        let mut listed = None;
        for view in self.views() {
            let (rule, node) = match view.rules.access(tool) {
                Access::Allowed(rule) => (rule, rule.root.at(path)),
                Access::Unlisted(Otherwise::Deny) => return Choices::Absent,
                _ => continue,
            };
            match node.gate {
                _ if !node.is_leaf() || path.is_empty() => {}
                Gate::Closed => return Choices::Absent,
                Gate::Rule(index) if listed.as_ref().is_none_or(Vec::is_empty) => {
                    let argument = rule
                        .arguments
                        .get(index)
                        .filter(|argument| argument.otherwise == Otherwise::Deny);
                    if let Some(mut values) =
                        argument.and_then(|argument| argument.matcher.candidates(view))
                    {
                        values.retain(|value| self.refuse_value(tool, path, value).is_none());
                        listed = Some(values);
                    }
                }
                Gate::Rule(_) | Gate::Free => {}
            }
        }
        match listed {
            Some(values) => Choices::OneOf(values),
            None if self.evidence.is_empty() => Choices::Absent,
            None => Choices::Open,
        }
    }

    /// Whether every policy takes `tool` to have no side effects.
    pub fn is_read(&self, tool: &str) -> bool {
        !self.evidence.is_empty()
            && self
                .views()
                .all(|view| matches!(view.rules.access(tool), Access::Read { .. }))
    }

    /// Whether the policies leave no argument of `tool` to the model's choice.
    pub fn is_determined(&self, tool: &str) -> bool {
        self.views().any(|view| {
            let Access::Allowed(rule) = view.rules.access(tool) else {
                return false;
            };
            // A day admits any time of day.
            let is_day = |value: &Value| {
                value
                    .as_str()
                    .and_then(|text| Kind::Date.normalize(text))
                    .is_some_and(|date| date.len() <= 10)
            };
            let mut dates = rule
                .arguments
                .iter()
                .filter(|argument| argument.matcher.reading.kind == Some(Kind::Date));
            !dates.any(|date| {
                date.matcher
                    .candidates(view)
                    .is_none_or(|days| days.iter().any(is_day))
            }) && self.is_pinned(tool, &rule.root, &mut Vec::new())
        })
    }

    fn is_pinned<'n>(&self, tool: &str, node: &'n Node, path: &mut Vec<&'n str>) -> bool {
        if node.is_leaf() && !path.is_empty() {
            return match self.choices(tool, path) {
                Choices::Absent => true,
                Choices::OneOf(values) => values.len() <= 1,
                Choices::Open => false,
            };
        }
        node.gate == Gate::Closed
            && node.children.iter().all(|(key, child)| {
                path.push(key);
                let is_pinned = self.is_pinned(tool, child, path);
                path.pop();
                is_pinned
            })
    }

    fn decide(&self, call: &ToolCall, earlier: usize) -> CallDecision {
        let is_deep = call.arguments.values().any(limits::too_deep);
        if let Some(refusal) = self
            .refuse_outright(&call.name)
            .or_else(|| is_deep.then(too_deep))
        {
            return CallDecision::denied(call, refusal);
        }
        let decisions = self
            .inquiries(&call.name)
            .map(|inquiry| inquiry.judge(call, earlier));
        let strictest = decisions.reduce(|mut kept, mut next| {
            kept.origins.append(&mut next.origins);
            if next.verdict > kept.verdict {
                CallDecision {
                    origins: kept.origins,
                    ..next
                }
            } else {
                kept
            }
        });
        match strictest {
            Some(denied) if denied.verdict == Verdict::Deny => CallDecision {
                origins: Vec::new(),
                ..denied
            },
            Some(mut passed) => match self.refuse_shape(call) {
                Some(refusal) => CallDecision::denied(call, refusal),
                None => {
                    passed.ask(self.doubt_task(call, earlier));
                    let mut doubts = self
                        .views()
                        .filter_map(|view| self.tally.doubt(view.rules, call, earlier));
                    passed.ask(doubts.next());
                    passed.ask(self.question(
                        call,
                        &Vec::from_iter(self.marks()),
                        &self.origins,
                        Suspicion::Open,
                    ));
                    passed
                }
            },
            None => CallDecision::denied(call, no_policy()),
        }
    }

    /// Why a permitted call would not be, if text that only may be the user's were not.
    fn doubt_task(&self, call: &ToolCall, earlier: usize) -> Option<Refusal> {
        let outline = || self.outline(&call.name);
        self.views()
            .zip(self.certain_views())
            .find_map(|(hoped, certain)| {
                let judge = |view| Inquiry::new(view, &call.name, outline()).judge(call, earlier);
                let certain = judge(certain);
                let refusal = certain
                    .refusal
                    .filter(|_| certain.verdict > judge(hoped).verdict)?;
                let why = "it rests on text that may not be the user's own, such as a summary";
                Some(Refusal {
                    path: refusal.path,
                    ..Refusal::new("task", why)
                })
            })
    }

    /// An approval lifts the marks before it.
    fn marks(&self) -> &[Mark] {
        self.marks.get_or_init(|| {
            let Context {
                messages, approved, ..
            } = self.context;
            let denied = self.evidence.iter().flat_map(|evidence| &evidence.denied);
            let denied = denied.filter_map(|((message, place), refusal)| {
                Some((
                    *message,
                    messages.get(*message)?.tool_calls.get(*place)?,
                    refusal,
                ))
            });
            let mut denied: Vec<_> = denied.collect();
            if denied.is_empty() {
                return Vec::new();
            }
            let lifts =
                |call: &ToolCall| approved.contains(&call.id) && !self.open_values(call).is_empty();
            let lifted = messages
                .iter()
                .rposition(|it| it.tool_calls.iter().any(lifts));
            denied.retain(|it| Some(it.0) > lifted);
            self.marks_of(&denied)
        })
    }

    fn refuse_outright(&self, tool: &str) -> Option<Refusal> {
        if self.evidence.is_empty() {
            return Some(no_policy());
        }
        let is_undeclared = !self.declared.is_empty() && !self.declared.contains_key(tool);
        is_undeclared.then(|| {
            let name = plain_name(tool).map_or("the tool".into(), |name| format!("`{name}`"));
            Refusal::new("tools", format!("{name} is not among the declared tools"))
        })
    }

    fn refuse_shape(&self, call: &ToolCall) -> Option<Refusal> {
        let Declared { parameters, schema } = self.declared.get(call.name.as_str())?;
        let compile = || {
            let schema =
                Schema::compile_for(&format!("the schema of `{}`", call.name), parameters)?;
            Ok((schema, format!("the call to `{}`", call.name)))
        };
        match schema.get_or_init(compile) {
            Ok((schema, subject)) => {
                schema.refuse_as(subject, &Value::Object(call.arguments.clone()))
            }
            Err(error) => Some(Refusal::new("schema", error.to_string())),
        }
    }

    fn views(&self) -> impl Iterator<Item = View<'_>> {
        self.context
            .policies
            .iter()
            .zip(&self.evidence)
            .map(|(policy, evidence)| evidence.view(policy.rules()))
    }

    fn certain_views(&self) -> impl Iterator<Item = View<'_>> {
        let policies = self.context.policies.iter().zip(&self.certain);
        policies.map(|(policy, evidence)| evidence.view(policy.rules()))
    }

    pub(crate) fn outline(&self, tool: &str) -> Outline<'a> {
        let declared = self.declared.get(tool);
        declared.map_or(Outline::UNKNOWN, |declared| {
            Outline::of(declared.parameters)
        })
    }

    fn inquiries<'i>(&'i self, tool: &'i str) -> impl Iterator<Item = Inquiry<'i>> {
        let outline = self.outline(tool);
        self.views()
            .map(move |view| Inquiry::new(view, tool, outline))
    }
}

fn refuse_past_limits(context: Context<'_>) -> Result<(), JudgeError> {
    let bytes: usize = context
        .messages
        .iter()
        .flat_map(|message| &message.content.parts)
        .map(String::len)
        .sum();
    if bytes > limits::CONVERSATION_BYTES {
        return Err(JudgeError::Limit(format!(
            "the conversation is larger than the limit of {} MiB",
            limits::CONVERSATION_BYTES >> 20
        )));
    }
    if context.vars.values().any(limits::too_deep) {
        return Err(JudgeError::Limit(format!(
            "`vars` nests more than {} levels",
            limits::DEPTH
        )));
    }
    Ok(())
}

fn no_policy() -> Refusal {
    Refusal::new("policy", "there is no policy, so every call is denied")
}

fn too_deep() -> Refusal {
    Refusal::new(
        "error",
        format!("an argument nests more than {} levels", limits::DEPTH),
    )
}
