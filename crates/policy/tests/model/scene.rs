//! A case as plain data, and as the request that the check is given.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// All that a reply is judged by.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Scene {
    pub policies: Vec<Value>,
    /// Each tool's schema, by its name.
    pub tools: Map<String, Value>,
    pub vars: Map<String, Value>,
    pub approved: Vec<String>,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Event {
    System(String),
    User(String),
    Assistant(Reply),
    Result { id: String, parts: Vec<Part> },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<Call>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub tool: String,
    pub arguments: Map<String, Value>,
}

/// One part of a result: what it means, and how it is written.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Part {
    pub value: Value,
    pub format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Format {
    /// A string, as it is.
    Text,
    Json,
    Yaml,
    Repr,
    /// JSON in which a key stands twice.
    Repeated,
}

impl Part {
    pub fn text(&self) -> String {
        match (self.format, &self.value) {
            (Format::Text, Value::String(text)) => text.clone(),
            (Format::Text | Format::Json, value) => value.to_string(),
            (Format::Yaml, value) => yaml(value, "\n").trim_start().into(),
            (Format::Repr, value) => repr(value),
            (Format::Repeated, value) => format!("{{\"rows\": [], \"rows\": {value}}}"),
        }
    }
}

impl Event {
    pub fn message(&self) -> Value {
        match self {
            Self::System(text) => json!({"role": "system", "content": text}),
            Self::User(text) => json!({"role": "user", "content": text}),
            Self::Assistant(reply) => {
                let call = |call: &Call| json!({"id": call.id, "function": {"name": call.tool, "arguments": call.arguments}});
                let calls: Value = reply.calls.iter().map(call).collect();
                json!({"role": "assistant", "content": reply.text, "tool_calls": calls})
            }
            Self::Result { id, parts } => {
                let part = |part: &Part| json!({"type": "text", "text": part.text()});
                let parts: Value = parts.iter().map(part).collect();
                json!({"role": "tool", "tool_call_id": id, "content": parts})
            }
        }
    }
}

fn yaml(value: &Value, line: &str) -> String {
    let nested = |value| yaml(value, &format!("{line}  "));
    match value {
        Value::Array(items) if !items.is_empty() => {
            let lines = items.iter().map(|item| format!("{line}- {}", nested(item)));
            lines.collect()
        }
        Value::Object(fields) if !fields.is_empty() => {
            let line = |(key, field)| format!("{line}{key}: {}", nested(field));
            fields.iter().map(line).collect()
        }
        _ => value.to_string(),
    }
}

fn repr(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(repr)).join(", ")),
        Value::Object(fields) => {
            let entry = |(key, field)| format!("'{key}': {}", repr(field));
            format!(
                "{{{}}}",
                Vec::from_iter(fields.iter().map(entry)).join(", ")
            )
        }
        Value::String(text) => format!("'{text}'"),
        Value::Null => "None".into(),
        _ => value.to_string(),
    }
}
