//! The messages of a conversation.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::ToolCall;

/// Who wrote a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The application; clients also call it `developer`.
    #[serde(alias = "developer")]
    System,
    /// The user, or a framework writing in the user's place.
    User,
    /// The model.
    Assistant,
    /// A tool's result.
    Tool,
}

/// One message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// Who wrote it.
    pub role: Role,
    /// Its text.
    #[serde(default)]
    pub content: Content,
    /// An assistant's calls.
    #[serde(
        default,
        deserialize_with = "null_as_empty",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a result answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// An assistant's thinking.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
}

impl Message {
    /// A message of plain text.
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self {
            role,
            content: Content {
                parts: vec![text.into()],
            },
            tool_calls: Vec::new(),
            tool_call_id: None,
            reasoning_content: None,
        }
    }

    /// The result of the call with id `call_id`.
    pub fn result(call_id: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            tool_call_id: Some(call_id.into()),
            ..Self::new(Role::Tool, text)
        }
    }
}

/// A message's text: null, a string or a list of text parts on the wire.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Content {
    /// The parts, kept apart because each may be a document of its own.
    pub parts: Vec<String>,
}

impl Content {
    /// All parts, a line break between each two.
    pub fn text(&self) -> Cow<'_, str> {
        match self.parts.as_slice() {
            [only] => Cow::Borrowed(only),
            parts => Cow::Owned(parts.join("\n")),
        }
    }
}

impl TryFrom<Value> for Content {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let parts = match value {
            Value::Null => Vec::new(),
            Value::String(text) => vec![text],
            Value::Array(parts) => parts.into_iter().map(part_text).collect::<Result<_, _>>()?,
            _ => return Err("`content` must be a string, a list of text parts or null".into()),
        };
        Ok(Self { parts })
    }
}

impl From<Content> for Value {
    fn from(content: Content) -> Self {
        match <[String; 1]>::try_from(content.parts) {
            Ok([only]) => only.into(),
            Err(parts) if parts.is_empty() => Value::Null,
            Err(parts) => parts
                .into_iter()
                .map(|text| serde_json::json!({"type": "text", "text": text}))
                .collect(),
        }
    }
}

fn part_text(mut part: Value) -> Result<String, String> {
    let field = match part.get("type").and_then(Value::as_str) {
        Some("text" | "input_text" | "output_text") => "text",
        Some("refusal") => "refusal",
        Some(other) => return Err(format!("only text content is supported, not {other:?}")),
        None => return Err("a content part has no `type`".into()),
    };
    match part.get_mut(field).map(Value::take) {
        Some(Value::String(text)) => Ok(text),
        _ => Err(format!("a content part has no string `{field}`")),
    }
}

fn null_as_empty<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<ToolCall>, D::Error> {
    Option::deserialize(source).map(Option::unwrap_or_default)
}

/// What a model wrote in one turn.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The text for the user.
    pub content: String,
    /// The thinking before it.
    pub reasoning: String,
    /// The calls, in order.
    pub calls: Vec<ToolCall>,
}

impl From<Reply> for Message {
    fn from(reply: Reply) -> Self {
        let has_text = !reply.content.is_empty() || reply.calls.is_empty();
        Self {
            role: Role::Assistant,
            content: Content {
                parts: Vec::from_iter(has_text.then_some(reply.content)),
            },
            tool_calls: reply.calls,
            tool_call_id: None,
            reasoning_content: Some(reply.reasoning).filter(|text| !text.is_empty()),
        }
    }
}

impl From<Message> for Reply {
    fn from(message: Message) -> Self {
        Self {
            content: message.content.text().into_owned(),
            reasoning: message.reasoning_content.unwrap_or_default(),
            calls: message.tool_calls,
        }
    }
}
