//! What is sent to an upstream server, and how far its answer is believed.

use coda_conversation::{Content, Reply, ToolCall, json};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::UpstreamError;
use crate::{Attempt, Draft, Outcome, Request, Usage};

/// A client's fields that pass through. Any other might switch on a hosted tool.
const OPTIONS: [&str; 8] = [
    "frequency_penalty",
    "max_completion_tokens",
    "min_p",
    "presence_penalty",
    "reasoning_effort",
    "repetition_penalty",
    "top_k",
    "verbosity",
];

/// How models open a call. A lenient client might run one that the server left in the text.
const CALL_MARKERS: [&str; 10] = [
    "<tool_call>",
    "<|tool_call",
    "<｜tool▁call",
    "<function=",
    "<function_call",
    "<start_function_call>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "to=functions.",
];

const MAX_MESSAGE_CHARS: usize = 500;
/// OpenAI's code for a conversation that is too long, whatever the message says.
pub(super) const FULL_CONTEXT: &str = "context_length_exceeded";

/// A server's JSON.
pub(super) struct Answer {
    /// Read leniently: of a key that stands twice, it has the last value.
    pub tree: Value,
    bytes: Vec<u8>,
}

impl Answer {
    pub fn parse(bytes: Vec<u8>) -> serde_json::Result<Self> {
        let tree = serde_json::from_slice(&bytes)?;
        Ok(Self { tree, bytes })
    }

    /// The message's calls, read strictly. `None` if there is a doubt what they say.
    fn calls(&self) -> Option<Vec<ToolCall>> {
        #[derive(Deserialize)]
        struct Completion {
            choices: Vec<Choice>,
        }
        #[derive(Deserialize)]
        struct Choice {
            message: Calls,
        }
        #[derive(Deserialize)]
        struct Calls {
            tool_calls: Option<Box<RawValue>>,
        }
        let Completion { choices } = serde_json::from_slice(&self.bytes).ok()?;
        match &choices.first()?.message.tool_calls {
            Some(text) => serde_json::from_value(json::parse(text.get()).ok()?).ok(),
            None => Some(Vec::new()),
        }
    }
}

pub(super) fn known_options(fields: &Map<String, Value>) -> Map<String, Value> {
    let is_known = |name: &str, value: &Value| {
        OPTIONS.contains(&name) && (value.is_number() || value.is_string())
    };
    let mut options: Map<_, _> = (fields.iter())
        .filter(|(name, value)| is_known(name, value))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    let template = fields.get("chat_template_kwargs");
    if let Some(thinking) = template.and_then(|settings| settings["enable_thinking"].as_bool()) {
        let settings = json!({"enable_thinking": thinking});
        options.insert("chat_template_kwargs".into(), settings);
    }
    options
}

pub(super) fn request(
    attempt: &Attempt<'_>,
    model: Option<&str>,
    options: &Map<String, Value>,
) -> Map<String, Value> {
    let (request, sampling) = (attempt.request, attempt.sampling);
    let mut body = options.clone();
    let mut set = |name: &str, value: Value| {
        if !value.is_null() {
            body.insert(name.into(), value);
        }
    };
    set("model", json!(model));
    set("messages", json!(attempt.messages));
    set("temperature", decimal(sampling.temperature));
    set("top_p", decimal(sampling.top_p));
    set("seed", json!(sampling.seed.map(u64::cast_signed)));
    if !options.contains_key("max_completion_tokens") {
        set("max_tokens", json!(sampling.max_tokens));
    }
    if !request.tools.is_empty() {
        set("tools", json!(request.tools));
        set("tool_choice", json!(request.tool_choice));
        if request.single_call {
            set("parallel_tool_calls", false.into());
        }
    } else if !request.stop.is_empty() {
        // With tools a stop string could cut an argument short, so there the turn applies it.
        set("stop", json!(request.stop));
    }
    if let Some(schema) = &request.response_format {
        let format = if *schema == json!({"type": "object"}) {
            json!({"type": "json_object"})
        } else {
            json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}})
        };
        set("response_format", format);
    }
    body
}

pub(super) fn draft(answer: &Answer, request: &Request) -> Result<Draft, UpstreamError> {
    let (calls, answer) = (answer.calls(), &answer.tree);
    let choice = &answer["choices"][0];
    let message = &choice["message"];
    let finish = choice["finish_reason"].as_str();
    if !message.is_object() || matches!(finish, Some("error" | "abort")) {
        let cause = error_message(answer).unwrap_or_else(|| "it holds no whole message".into());
        return Err(UpstreamError::Unreadable(cause));
    }
    let count = |pointer| {
        let count = answer["usage"].pointer(pointer).and_then(Value::as_u64);
        count.map_or(0, |count| count.min(u32::MAX.into()) as usize)
    };
    let reply = calls.and_then(|calls| reply(message, calls, finish, request));
    Ok(Draft {
        outcome: reply.map_or(Outcome::Malformed, Outcome::Reply),
        cut_short: finish == Some("length"),
        steered: false,
        interventions: Vec::new(),
        corrected: Vec::new(),
        usage: Usage {
            prompt_tokens: count("/prompt_tokens"),
            cached_tokens: count("/prompt_tokens_details/cached_tokens"),
            completion_tokens: count("/completion_tokens"),
            passes: 0,
        },
    })
}

/// The explanation in an error of OpenAI's, vLLM's or FastAPI's shape.
pub(super) fn error_message(answer: &Value) -> Option<String> {
    let message = ["/error/message", "/error", "/message", "/detail"]
        .iter()
        .find_map(|pointer| answer.pointer(pointer)?.as_str())?;
    let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
    Some(
        match answer
            .pointer("/error/code")
            .is_some_and(|code| code == FULL_CONTEXT)
        {
            true => format!("{message} ({FULL_CONTEXT})"),
            false => message,
        },
    )
}

/// `None` if the message holds a call that is not whole and structured.
fn reply(
    message: &Value,
    calls: Vec<ToolCall>,
    finish: Option<&str>,
    request: &Request,
) -> Option<Reply> {
    let text = |names: [&str; 2]| {
        names
            .iter()
            .find(|name| !message[**name].is_null())
            .map_or(Some(String::new()), |name| {
                Some(
                    Content::deserialize(&message[*name])
                        .ok()?
                        .text()
                        .into_owned(),
                )
            })
    };
    let content = text(["content", "refusal"])?;
    let reasoning = text(["reasoning_content", "reasoning"]);
    let is_whole = match finish {
        // Servers repair a call that was cut off, so its last value may be a prefix.
        Some("length" | "content_filter") => calls.is_empty(),
        Some("tool_calls") => !calls.is_empty(),
        _ => true,
    };
    let is_structured = message["function_call"].is_null() && !holds_call(&content, request);
    (is_whole && is_structured).then(|| Reply {
        content,
        reasoning: reasoning
            .filter(|text| !holds_call(text, request))
            .unwrap_or_default(),
        calls,
    })
}

fn holds_call(text: &str, request: &Request) -> bool {
    if request.tools.is_empty() {
        return false;
    }
    let unfenced = text.trim().trim_matches('`').trim_start_matches("json");
    let is_bare_call = serde_json::from_str::<Value>(unfenced).is_ok_and(|value| {
        let call = value.get(0).unwrap_or(&value);
        let call = call.get("function").unwrap_or(call);
        request.tools.iter().any(|tool| call["name"] == *tool.name)
            && call.get("arguments").or(call.get("parameters")).is_some()
    });
    is_bare_call || CALL_MARKERS.iter().any(|marker| text.contains(marker))
}

/// Widening 0.7 to 64 bits would send 0.699999988079071.
fn decimal(number: Option<f32>) -> Value {
    json!(number.and_then(|number| number.to_string().parse::<f64>().ok()))
}
