//! The crate, through its public interface.

mod allowlists;
mod arguments;
mod decoding;
mod echoes;
mod exact;
mod examples;
mod flows;
mod language;
mod origins;
mod paths;
mod properties;
mod schemas;
mod sources;
mod task;
mod text;

use coda_conversation::{Message, Reply, Role, Tool, ToolCall};
use coda_policy::{CallDecision, Context, Judge, Policy, Verdict};
use serde_json::{Map, Value, json};

/// A conversation under some policies.
#[derive(Clone, Default)]
struct Scene {
    policies: Vec<Policy>,
    tools: Vec<Tool>,
    messages: Vec<Message>,
    vars: Map<String, Value>,
    approved: Vec<String>,
}

impl Scene {
    fn new(policy: &str, task: &str) -> Self {
        Self::default().policy(policy).user(task)
    }

    fn policy(mut self, toml: &str) -> Self {
        self.policies
            .push(Policy::from_toml(toml).unwrap_or_else(|error| panic!("{error}")));
        self
    }

    fn tool(mut self, name: &str, properties: Value, required: &[&str]) -> Self {
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        self.tools
            .push(serde_json::from_value(json!({"name": name, "parameters": parameters})).unwrap());
        self
    }

    fn vars(mut self, vars: Value) -> Self {
        self.vars = serde_json::from_value(vars).unwrap();
        self
    }

    fn user(mut self, text: &str) -> Self {
        self.messages.push(Message::new(Role::User, text));
        self
    }

    /// Adds a call and its result. A string is the result's text, and anything else is its JSON.
    fn ran(self, tool: &str, arguments: Value, result: impl Into<Value>) -> Self {
        let id = format!("call_{}", self.messages.len());
        self.ran_as(&id, tool, arguments, result)
    }

    fn ran_as(mut self, id: &str, tool: &str, arguments: Value, result: impl Into<Value>) -> Self {
        let result = result.into();
        let text = result
            .as_str()
            .map_or_else(|| result.to_string(), str::to_owned);
        let call = ToolCall {
            id: id.into(),
            ..call(tool, arguments)
        };
        self.messages
            .extend([reply(vec![call]).into(), Message::result(id, text)]);
        self
    }

    fn context(&self) -> Context<'_> {
        Context {
            policies: &self.policies,
            tools: &self.tools,
            messages: &self.messages,
            vars: &self.vars,
            approved: &self.approved,
        }
    }

    fn judge(&self) -> Judge<'_> {
        Judge::new(self.context()).unwrap()
    }

    fn decide(&self, tool: &str, arguments: Value) -> CallDecision {
        self.judge()
            .check(&reply(vec![call(tool, arguments)]))
            .calls
            .remove(0)
    }

    fn verdict(&self, tool: &str, arguments: Value) -> Verdict {
        self.decide(tool, arguments).verdict
    }

    fn reason(&self, tool: &str, arguments: Value) -> String {
        self.decide(tool, arguments)
            .refusal
            .expect("it was allowed")
            .reason
    }

    /// Asserts which values pass as the argument `x` of the tool `t`, and which are denied.
    #[track_caller]
    fn sorts(&self, allowed: Value, denied: Value) {
        let whole = |values: Value| {
            values
                .as_array()
                .unwrap()
                .iter()
                .map(|value| json!({"x": value}))
                .collect()
        };
        self.sorts_calls("t", whole(allowed), whole(denied));
    }

    #[track_caller]
    fn sorts_calls(&self, tool: &str, allowed: Value, denied: Value) {
        let mut wrong = Vec::new();
        for (calls, expected) in [(allowed, Verdict::Allow), (denied, Verdict::Deny)] {
            for arguments in calls.as_array().unwrap() {
                let decision = self.decide(tool, arguments.clone());
                if decision.verdict != expected {
                    wrong.push(format!(
                        "{arguments}: {} {:?}",
                        decision.verdict,
                        decision.refusal.map(|why| why.reason)
                    ));
                }
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

/// A scene whose one tool, `t`, has this rule for its argument `x`.
fn rule(rule: &str) -> Scene {
    Scene::new(&format!("allow.t.args.x = {{ {rule} }}"), "")
}

fn call(tool: &str, arguments: Value) -> ToolCall {
    ToolCall {
        id: String::new(),
        name: tool.into(),
        arguments: serde_json::from_value(arguments).unwrap(),
    }
}

fn reply(calls: Vec<ToolCall>) -> Reply {
    Reply {
        calls,
        ..Reply::default()
    }
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
