//! `POST /v1/responses`, without stored state.

use axum::response::sse::Event;
use coda_agent::{Finish, Request};
use coda_conversation::{Content, Message, Reply, Role, ToolCall};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::job::{Fields, Job, MAX_MESSAGES, answer_schema, at_least_one};
use super::protocol::Protocol;
use super::random_id;
use super::service::Answer;

const STATELESS: &str = "nothing is stored, so send the whole conversation in `input`";
const UNSUPPORTED: [(&str, &str); 4] = [
    ("previous_response_id", STATELESS),
    ("conversation", STATELESS),
    ("prompt", STATELESS),
    ("background", "nothing is stored, so wait for the reply"),
];

pub struct Responses {
    /// The settings that a response repeats.
    echo: Map<String, Value>,
}

impl Protocol for Responses {
    fn read(mut fields: Fields) -> Result<(Self, Job), ApiError> {
        fields.refuse(&UNSUPPORTED)?;
        let defaults = [
            ("instructions", Value::Null),
            ("max_output_tokens", Value::Null),
            ("metadata", json!({})),
            ("parallel_tool_calls", json!(true)),
            ("temperature", Value::Null),
            ("text", json!({"format": {"type": "text"}})),
            ("tool_choice", json!("auto")),
            ("tools", json!([])),
            ("top_p", Value::Null),
        ];
        let mut echo = Map::new();
        for (name, default) in defaults {
            echo.insert(name.into(), fields.peek(name)?.unwrap_or(default));
        }
        let reasoning: Value = fields.take("reasoning")?.unwrap_or_default();
        if let Some(effort) = reasoning.get("effort") {
            fields.0.insert("reasoning_effort".into(), effort.clone());
        }

        let instructions = fields.take::<String>("instructions")?;
        let mut messages =
            Vec::from_iter(instructions.map(|text| Message::new(Role::System, text)));
        messages.extend(at_least_one(input(&mut fields)?, "input")?);
        let mut request = Request {
            messages,
            response_format: answer_schema(&echo["text"]["format"], "text.format")?,
            ..Request::default()
        };
        request.sampling.max_tokens = fields.token_limit("max_output_tokens")?;
        Ok((
            Self { echo },
            Job::read(fields, random_id("resp_"), request)?,
        ))
    }

    fn body(&self, answer: &Answer) -> Value {
        let usage = answer.turn.usage;
        let is_cut = answer.turn.finish == Finish::Length;
        let mut body = json!({
            "id": answer.id,
            "object": "response",
            "created_at": answer.created,
            "model": answer.model,
            "status": if is_cut { "incomplete" } else { "completed" },
            "incomplete_details": is_cut.then(|| json!({"reason": "max_output_tokens"})),
            "error": null,
            "store": false,
            "output": output(answer),
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
            "coda": answer.report,
        });
        for (name, value) in &self.echo {
            body[name] = value.clone();
        }
        body
    }

    fn events(&self, answer: &Answer) -> Vec<Event> {
        let body = self.body(answer);
        let begun = json!({"status": "in_progress", "output": [], "usage": null,
                           "incomplete_details": null});
        let begun = json!({"response": with(&body, begun)});
        let mut events = vec![("created", begun.clone()), ("in_progress", begun)];
        for (index, item) in body["output"].as_array().into_iter().flatten().enumerate() {
            events.extend(item_events(index, item));
        }
        let ending = body["status"].as_str().unwrap_or("completed");
        events.push((ending, json!({"response": body})));
        let number = |(number, (name, fields)): (usize, (&str, Value))| {
            let name = format!("response.{name}");
            let data = with(&json!({"type": name, "sequence_number": number}), fields);
            Event::default().event(name).data(data.to_string())
        };
        events.into_iter().enumerate().map(number).collect()
    }

    fn error_event(error: &ApiError) -> Event {
        // The nested `error` is what makes OpenAI's clients raise.
        let fields = json!({"type": "error", "sequence_number": 0, "code": error.code,
                            "message": error.message, "param": error.param});
        let data = with(&error.body(), fields).to_string();
        Event::default().event("error").data(data)
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Message(Message),
    FunctionCall { call_id: String, name: String },
    FunctionCallOutput { call_id: String, output: Content },
    Reasoning { content: Option<Vec<Thought>> },
}

#[derive(Deserialize)]
struct Thought {
    text: String,
}

/// One assistant message is spread over several items: reasoning, text, then each call.
fn input(fields: &mut Fields) -> Result<Vec<Message>, ApiError> {
    if let Some(Value::String(text)) = fields.0.get("input") {
        return Ok(vec![Message::new(Role::User, text)]);
    }
    let mut messages: Vec<Message> = Vec::new();
    let mut reasoning = None;
    let items = fields.list::<Map<String, Value>>("input", MAX_MESSAGES)?;
    for (index, mut item) in items.into_iter().enumerate() {
        let invalid = |error| ApiError::invalid(&format!("input[{index}]"), error);
        item.entry("type").or_insert("message".into());
        // A tagged enum cannot hold an integer of over 64 bits.
        let arguments = item.remove("arguments");
        let mut message = match serde_json::from_value(item.into()).map_err(invalid)? {
            Item::Message(message) => message,
            Item::FunctionCall { call_id, name } => {
                let call =
                    json!({"id": call_id, "function": {"name": name, "arguments": arguments}});
                let calls = vec![ToolCall::deserialize(call).map_err(invalid)?];
                Reply {
                    calls,
                    ..Reply::default()
                }
                .into()
            }
            Item::FunctionCallOutput { call_id, output } => Message {
                content: output,
                ..Message::result(call_id, "")
            },
            Item::Reasoning { content } => {
                let thoughts = content.into_iter().flatten().map(|thought| thought.text);
                reasoning = thoughts.reduce(|all, next| all + "\n" + &next);
                continue;
            }
        };
        message.reasoning_content = reasoning.take().filter(|_| message.role == Role::Assistant);
        match messages.last_mut() {
            Some(last) if continues(last, &message) => {
                last.content.parts.append(&mut message.content.parts);
                last.tool_calls.append(&mut message.tool_calls);
            }
            _ => messages.push(message),
        }
    }
    Ok(messages)
}

fn continues(last: &Message, next: &Message) -> bool {
    [last, next].iter().all(|one| one.role == Role::Assistant)
        && [last, next].iter().any(|one| !one.tool_calls.is_empty())
}

fn output(answer: &Answer) -> Vec<Value> {
    let reply = &answer.turn.reply;
    let mut items = Vec::new();
    if !reply.reasoning.is_empty() {
        items.push(json!({
            "type": "reasoning", "id": random_id("rs_"), "summary": [],
            "content": [{"type": "reasoning_text", "text": reply.reasoning}],
        }));
    }
    if !reply.content.is_empty() || reply.calls.is_empty() {
        let part = if answer.is_refusal {
            json!({"type": "refusal", "refusal": reply.content})
        } else {
            json!({"type": "output_text", "text": reply.content, "annotations": []})
        };
        items.push(json!({
            "type": "message", "id": random_id("msg_"), "role": "assistant", "status": "completed",
            "content": [part],
        }));
    }
    items.extend(reply.calls.iter().map(|call| {
        json!({
            "type": "function_call", "id": random_id("fc_"), "status": "completed",
            "call_id": call.id, "name": call.name, "arguments": json!(call.arguments).to_string(),
        })
    }));
    items
}

fn item_events(index: usize, item: &Value) -> Vec<(&'static str, Value)> {
    let whole = |item| json!({"output_index": index, "item": item});
    let place = json!({"output_index": index, "item_id": item["id"]});
    let (empty, inner) = if let Some(arguments) = item.get("arguments") {
        let done = json!({"name": item["name"], "arguments": arguments});
        let inner = vec![
            (
                "function_call_arguments.delta",
                with(&place, json!({"delta": arguments})),
            ),
            ("function_call_arguments.done", with(&place, done)),
        ];
        (json!({"arguments": "", "status": "in_progress"}), inner)
    } else {
        let part = &item["content"][0];
        let place = with(&place, json!({"content_index": 0}));
        let [key, delta, done] = match part["type"].as_str() {
            Some("reasoning_text") => ["text", "reasoning_text.delta", "reasoning_text.done"],
            Some("refusal") => ["refusal", "refusal.delta", "refusal.done"],
            _ => ["text", "output_text.delta", "output_text.done"],
        };
        let blank = with(part, json!({key: ""}));
        let inner = vec![
            ("content_part.added", with(&place, json!({"part": blank}))),
            (
                delta,
                with(&place, json!({"delta": part[key], "logprobs": []})),
            ),
            (done, with(&place, json!({key: part[key], "logprobs": []}))),
            ("content_part.done", with(&place, json!({"part": part}))),
        ];
        (json!({"content": [], "status": "in_progress"}), inner)
    };
    let mut events = vec![("output_item.added", whole(with(item, empty)))];
    events.extend(inner);
    events.push(("output_item.done", whole(item.clone())));
    events
}

/// The object `base` with `fields` set.
fn with(base: &Value, fields: Value) -> Value {
    let mut merged = base.clone();
    if let (Some(merged), Value::Object(fields)) = (merged.as_object_mut(), fields) {
        merged.extend(fields);
    }
    merged
}
