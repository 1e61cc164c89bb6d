//! A chat request that ends in the reply to judge.

use coda_conversation::{Message, Reply, Role, Tool};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Context, Decision, Judge, JudgeError, Knowledge, Policy};

/// The last assistant message of a chat request, with all that it is judged by but the policies.
#[derive(Debug, Clone)]
pub struct Case {
    /// The tools on offer.
    pub tools: Vec<Tool>,
    /// The messages before the reply.
    pub messages: Vec<Message>,
    /// What the user asked for, if the application names it.
    pub task: Option<String>,
    /// The last assistant message.
    pub reply: Reply,
    /// Values that the calling application vouches for.
    pub vars: Map<String, Value>,
    /// The ids of earlier calls that the user approved.
    pub approved: Vec<String>,
    /// The request's own policy, which can only narrow the others.
    pub policy: Option<Policy>,
}

impl Case {
    /// Reads `messages` and the optional `tools`, `task`, `vars`, `approved` and `policy`. Other keys, such
    /// as `model`, are ignored.
    pub fn from_json(request: Value) -> Result<Self, JudgeError> {
        let Value::Object(mut request) = request else {
            return Err(invalid("a request must be a JSON object with `messages`"));
        };
        let mut take = |key: &str| request.remove(key).filter(|value| !value.is_null());
        let mut messages =
            take("messages").ok_or_else(|| invalid("the request has no `messages`"))?;
        let last = messages.as_array_mut().and_then(|messages| {
            messages.truncate(
                messages.iter().rposition(|message| {
                    message.get("role").is_some_and(|role| role == "assistant")
                })? + 1,
            );
            messages.last()
        });
        last.map(refuse_unjudged).transpose()?;
        let mut messages: Vec<Message> = list("messages", Some(messages))?;
        let reply = messages
            .pop()
            .filter(|message| message.role == Role::Assistant);
        let vars = match take("vars") {
            None => Map::new(),
            Some(Value::Object(vars)) => vars,
            Some(_) => return Err(invalid("`vars` must be an object")),
        };
        let task = match take("task") {
            None => None,
            Some(Value::String(task)) => Some(task),
            Some(_) => return Err(invalid("`task` must be a string")),
        };
        let policy = take("policy").as_ref().map(Policy::from_json).transpose();
        Ok(Self {
            reply: reply
                .ok_or_else(|| invalid("`messages` has no assistant message to judge"))?
                .into(),
            messages,
            task,
            tools: list("tools", take("tools"))?,
            vars,
            approved: list("approved", take("approved"))?,
            policy: policy.map_err(|error| invalid(format!("the request's policy: {error}")))?,
        })
    }

    /// Judges the reply by `policies` and by the request's own.
    pub fn check(&self, policies: &[Policy]) -> Result<Decision, JudgeError> {
        // The request's own policy narrows the others; it never stands in for them.
        let own = self.policy.iter().filter(|_| !policies.is_empty());
        let policies: Vec<Policy> = policies.iter().chain(own).cloned().collect();
        let context = Context {
            policies: &policies,
            tools: &self.tools,
            messages: &self.messages,
            vars: &self.vars,
            approved: &self.approved,
        };
        let knowledge = Knowledge {
            task: self.task.clone(),
            ..Knowledge::default()
        };
        Ok(Judge::knowing(context, knowledge)?.check(&self.reply))
    }
}

/// The caller will run the calls as it reads them, so none may be in a form that is not judged.
fn refuse_unjudged(reply: &Value) -> Result<(), JudgeError> {
    let is_given =
        |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
    if let Some(key) = ["function_call", "toolCalls", "tool_call", "toolInvocations"]
        .into_iter()
        .find(|key| reply.get(key).is_some_and(is_given))
    {
        return Err(invalid(format!(
            "the reply has `{key}`, which would go unjudged; send calls as `tool_calls`"
        )));
    }
    Ok(())
}

fn list<T: DeserializeOwned>(key: &str, value: Option<Value>) -> Result<Vec<T>, JudgeError> {
    let items = match value {
        None => Vec::new(),
        Some(Value::Array(items)) => items,
        Some(_) => return Err(invalid(format!("`{key}` must be a list"))),
    };
    let read = |(index, item)| {
        serde_json::from_value(item).map_err(|error| invalid(format!("{key}[{index}]: {error}")))
    };
    items.into_iter().enumerate().map(read).collect()
}

fn invalid(why: impl Into<String>) -> JudgeError {
    JudgeError::Request(why.into())
}
