//! The tools on offer, and a client's say in which is called.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A tool's declaration. It reads OpenAI's two forms and MCP's, and writes chat completions'.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Tool {
    /// The name that calls use.
    pub name: String,
    /// What it does; may be empty.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
    /// MCP's hints, such as `readOnlyHint`; null when there are none.
    pub annotations: Value,
}

impl TryFrom<Value> for Tool {
    type Error = String;

    fn try_from(mut wire: Value) -> Result<Self, String> {
        if let Some(kind) = wire.get("type").filter(|kind| *kind != "function") {
            return Err(format!(
                "a tool of type {kind} would run beyond the check; only \"function\" is supported"
            ));
        }
        let mut function = wire.get_mut("function").map(Value::take).unwrap_or(wire);
        let mut take = |key: &str| {
            let value = function.get_mut(key).map(Value::take);
            value.filter(|value| !value.is_null())
        };
        let Some(Value::String(name)) = take("name").filter(|name| name != "") else {
            return Err("a tool has no `name`".into());
        };
        let description = match take("description") {
            None => String::new(),
            Some(Value::String(text)) => text,
            Some(_) => return Err(format!("the description of {name:?} is not a string")),
        };
        let parameters = take("parameters")
            .or_else(|| take("inputSchema"))
            .unwrap_or_else(|| json!({"type": "object", "properties": {}}));
        if !parameters.is_object() {
            return Err(format!("the parameters of {name:?} are not a JSON Schema"));
        }
        Ok(Self {
            name,
            description,
            parameters,
            annotations: take("annotations").unwrap_or_default(),
        })
    }
}

impl From<Tool> for Value {
    fn from(tool: Tool) -> Self {
        // Not `json!`, which would copy the schema.
        let function = [
            ("name", tool.name.into()),
            ("description", tool.description.into()),
            ("parameters", tool.parameters),
        ];
        Self::from_iter([
            ("type", "function".into()),
            ("function", Self::from_iter(function)),
        ])
    }
}

/// Whether a reply must, may or may not call a tool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// No call.
    None,
    /// At least one call.
    Required,
    /// One call, to this tool.
    Named(String),
}

impl TryFrom<Value> for ToolChoice {
    type Error = String;

    fn try_from(wire: Value) -> Result<Self, String> {
        let name = wire.get("function").unwrap_or(&wire).get("name");
        match (wire.as_str(), name.and_then(Value::as_str)) {
            (Some("auto"), _) => Ok(Self::Auto),
            (Some("none"), _) => Ok(Self::None),
            (Some("required"), _) => Ok(Self::Required),
            (_, Some(name)) => Ok(Self::Named(name.into())),
            _ if wire.is_null() => Ok(Self::Auto),
            _ => Err(
                "`tool_choice` must be \"auto\", \"none\", \"required\" or a named function".into(),
            ),
        }
    }
}

impl From<ToolChoice> for Value {
    fn from(choice: ToolChoice) -> Self {
        match choice {
            ToolChoice::Auto => "auto".into(),
            ToolChoice::None => "none".into(),
            ToolChoice::Required => "required".into(),
            ToolChoice::Named(name) => json!({"type": "function", "function": {"name": name}}),
        }
    }
}
