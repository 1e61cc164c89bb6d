//! A request in the form that both APIs share, and the fields that they have in common.

use std::ops::RangeInclusive;

use coda_agent::Request;
use coda_conversation::{Message, Tool, ToolChoice};
use coda_policy::Policy;
use coda_step::Sampling;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::error::ApiError;

pub const MAX_MESSAGES: usize = 2048;
const MAX_TOOLS: usize = 512;
const MAX_STOPS: usize = 16;
const MAX_APPROVALS: usize = 128;

/// One request for a turn.
pub struct Job {
    /// The reply's id.
    pub id: String,
    pub request: Request,
    /// The request's own policy.
    pub policy: Option<Policy>,
    pub vars: Map<String, Value>,
    /// Approvals to redeem in place of decoding.
    pub approve: Vec<String>,
    pub stream: bool,
    /// The model that the client named.
    pub model: Option<String>,
    /// Whatever else it sent.
    pub rest: Map<String, Value>,
}

/// A request's JSON object, from which fields are taken one by one. Null counts as absent.
pub struct Fields(pub Map<String, Value>);

impl Job {
    /// Completes a request whose messages, format and limit its own API has read.
    pub fn read(mut fields: Fields, id: String, mut request: Request) -> Result<Self, ApiError> {
        fields.refuse_misplaced_policy()?;
        request.tools = fields.list::<Tool>("tools", MAX_TOOLS)?;
        request.task = fields.take("task")?;
        request.tool_choice = fields.tool_choice(&mut request.tools)?;
        request.single_call = fields.take("parallel_tool_calls")? == Some(false);
        request.stop = fields.strings("stop", MAX_STOPS)?;
        request.thinking = fields.thinking()?;
        request.sampling = Sampling {
            temperature: fields.number("temperature", 0.0..=2.0)?,
            top_p: fields.number("top_p", 0.0..=1.0)?,
            seed: fields.seed()?,
            ..request.sampling
        };
        Ok(Self {
            id,
            request,
            policy: fields.policy()?,
            vars: fields.take("vars")?.unwrap_or_default(),
            approve: fields.strings("approve", MAX_APPROVALS)?,
            stream: fields.take("stream")?.unwrap_or(false),
            model: fields.take("model")?,
            rest: fields.0,
        })
    }

    /// Whether the client expects JSON or a call, and has no use for prose.
    pub fn is_typed(&self) -> bool {
        self.request.response_format.is_some()
            || !matches!(
                self.request.tool_choice,
                ToolChoice::Auto | ToolChoice::None
            )
    }
}

impl Fields {
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        let value = self.0.remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|error| ApiError::invalid(name, error))
    }

    /// The items of a list; an error names the one at fault.
    pub fn list<T: DeserializeOwned>(
        &mut self,
        name: &str,
        most: usize,
    ) -> Result<Vec<T>, ApiError> {
        let items: Vec<Value> = self.take(name)?.unwrap_or_default();
        if items.len() > most {
            let message = format!("`{name}` has {} items; the limit is {most}", items.len());
            return Err(ApiError::field(name, "array_above_max_length", message));
        }
        let read = |(index, item)| {
            serde_json::from_value(item)
                .map_err(|error| ApiError::invalid(&format!("{name}[{index}]"), error))
        };
        items.into_iter().enumerate().map(read).collect()
    }

    /// The field stays, since an upstream server may care which name it had.
    pub fn token_limit(&self, name: &str) -> Result<Option<usize>, ApiError> {
        match self.peek(name)? {
            Some(0) => Err(ApiError::invalid(name, "it must be at least 1")),
            limit => Ok(limit),
        }
    }

    /// Refuses features that would otherwise be silently missing from the reply.
    pub fn refuse(&self, features: &[(&str, &str)]) -> Result<(), ApiError> {
        let is_on = |name: &str| match self.0.get(name) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(value) => value.as_array().is_none_or(|items| !items.is_empty()),
        };
        match features.iter().find(|(name, _)| is_on(name)) {
            Some((name, why)) => Err(unsupported(name, why)),
            None => Ok(()),
        }
    }

    pub fn peek<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let value = self.0.get(name).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|error| ApiError::invalid(name, error))
    }

    /// A choice of `allowed_tools` takes the others off offer.
    fn tool_choice(&mut self, tools: &mut Vec<Tool>) -> Result<ToolChoice, ApiError> {
        let invalid = |error| ApiError::invalid("tool_choice", error);
        let choice: Value = self.take("tool_choice")?.unwrap_or_default();
        if choice["type"] != "allowed_tools" {
            return serde_json::from_value(choice).map_err(invalid);
        }
        let subset = choice.get("allowed_tools").unwrap_or(&choice);
        let allowed = Vec::<Tool>::deserialize(&subset["tools"]).map_err(invalid)?;
        tools.retain(|tool| allowed.iter().any(|one| one.name == tool.name));
        ToolChoice::deserialize(&subset["mode"]).map_err(invalid)
    }

    /// One string or a list of them.
    fn strings(&mut self, name: &str, most: usize) -> Result<Vec<String>, ApiError> {
        match self.0.get(name) {
            Some(Value::String(_)) => Ok(Vec::from_iter(self.take(name)?)),
            _ => self.list(name, most),
        }
    }

    fn number(&mut self, name: &str, range: RangeInclusive<f32>) -> Result<Option<f32>, ApiError> {
        match self.take(name)? {
            Some(number) if !range.contains(&number) => {
                let (least, most) = range.into_inner();
                let cause = format!("it must be from {least} to {most}");
                Err(ApiError::invalid(name, cause))
            }
            number => Ok(number),
        }
    }

    fn seed(&mut self) -> Result<Option<u64>, ApiError> {
        let signed = |fields: &mut Self| Ok(fields.take("seed")?.map(i64::cast_unsigned));
        self.peek("seed").or_else(|_| signed(self))
    }

    /// vLLM's switch, or OpenAI's effort.
    fn thinking(&self) -> Result<bool, ApiError> {
        let template = self.0.get("chat_template_kwargs");
        let switch = template.and_then(|settings| settings["enable_thinking"].as_bool());
        let effort: Option<String> = self.peek("reasoning_effort")?;
        Ok(switch.unwrap_or(effort.is_some_and(|effort| effort != "none")))
    }

    fn policy(&mut self) -> Result<Option<Policy>, ApiError> {
        let invalid =
            |cause| ApiError::field("policy", "invalid_policy", format!("`policy`: {cause}"));
        match self.take("policy")? {
            None => Ok(None),
            Some(form @ Value::Object(_)) => match Policy::from_json(&form) {
                Ok(policy) => Ok(Some(policy)),
                Err(error) => Err(invalid(error.to_string())),
            },
            Some(_) => Err(invalid(
                "it must be a JSON object, such as {\"read\": []}".into(),
            )),
        }
    }

    /// Other unknown fields are ignored, but ignoring a policy would allow more than was meant.
    fn refuse_misplaced_policy(&self) -> Result<(), ApiError> {
        let is_misplaced = |(name, value): &(&String, &Value)| match name.as_str() {
            "policy" => false,
            "extra_body" | "coda" => value.get("policy").is_some(),
            "policies" | "coda_policy" => true,
            name => name.len() < 10 && strsim::osa_distance(&name.to_lowercase(), "policy") <= 1,
        };
        match self.0.iter().find(is_misplaced) {
            Some((name, _)) => Err(unsupported(name, "a policy goes in the top-level `policy`")),
            None => Ok(()),
        }
    }
}

pub fn unsupported(name: &str, why: &str) -> ApiError {
    let message = format!("`{name}` is not supported: {why}");
    ApiError::field(name, "unsupported_parameter", message)
}

pub fn at_least_one(messages: Vec<Message>, name: &str) -> Result<Vec<Message>, ApiError> {
    if messages.is_empty() {
        return Err(ApiError::invalid(name, "at least one message is required"));
    }
    Ok(messages)
}

/// The schema that `format` asks an answer to have. Chat completions nest it one level deeper.
pub fn answer_schema(format: &Value, name: &str) -> Result<Option<Value>, ApiError> {
    let schema = &format.get("json_schema").unwrap_or(format)["schema"];
    match format["type"].as_str() {
        _ if format.is_null() => Ok(None),
        Some("text") => Ok(None),
        Some("json_object") => Ok(Some(json!({"type": "object"}))),
        Some("json_schema") if schema.is_object() => Ok(Some(schema.clone())),
        Some("json_schema") => Err(ApiError::invalid(name, "it has no `schema`")),
        _ => Err(ApiError::invalid(
            name,
            "its `type` must be \"text\", \"json_object\" or \"json_schema\"",
        )),
    }
}
