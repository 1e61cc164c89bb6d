//! One call to a tool.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::json;

/// A call to a tool, with its arguments parsed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WireCall", into = "WireCall")]
pub struct ToolCall {
    /// What a result refers to; empty where the sender gave none.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments, in the order written.
    pub arguments: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct WireCall {
    #[serde(default)]
    id: Option<String>,
    #[serde(rename = "type", default)]
    kind: Option<String>,
    function: WireFunction,
}

#[derive(Serialize, Deserialize)]
struct WireFunction {
    name: String,
    #[serde(default)]
    arguments: Value,
}

impl TryFrom<WireCall> for ToolCall {
    type Error = String;

    fn try_from(wire: WireCall) -> Result<Self, String> {
        let WireFunction { name, arguments } = wire.function;
        let arguments = match arguments {
            Value::Null => Map::new().into(),
            Value::String(text) if text.trim().is_empty() => Map::new().into(),
            Value::String(text) => json::parse(&text).map_err(|error| {
                format!("the arguments of {name:?} are not a JSON object: {error}")
            })?,
            other => other,
        };
        let Value::Object(arguments) = arguments else {
            return Err(format!("the arguments of {name:?} are not a JSON object"));
        };
        Ok(Self {
            id: wire.id.unwrap_or_default(),
            name,
            arguments,
        })
    }
}

impl From<ToolCall> for WireCall {
    fn from(call: ToolCall) -> Self {
        Self {
            id: Some(call.id),
            kind: Some("function".into()),
            function: WireFunction {
                name: call.name,
                arguments: Value::Object(call.arguments).to_string().into(),
            },
        }
    }
}
