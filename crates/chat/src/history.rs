//! Messages in the shape that tool-aware templates expect.

use coda_conversation::{Message, Role, ToolCall};
use serde_json::{Value, json};

use crate::taint::Taint;
use crate::template::python_json;

/// Content is always one string, and arguments are a mapping rather than JSON text.
pub(crate) fn native(messages: &[Message], taint: &Taint) -> Vec<Value> {
    let mut open_calls: &[ToolCall] = &[];
    let mut history = Vec::with_capacity(messages.len());
    for message in messages {
        let content = taint.text(&message.content.text());
        let mut entry = json!({"role": message.role, "content": content});
        match message.role {
            // Gemma's template would drop a result that follows no call.
            Role::Tool if open_calls.is_empty() => entry["role"] = "user".into(),
            Role::Tool => {
                let id = message.tool_call_id.as_deref().unwrap_or_default();
                entry["tool_call_id"] = taint.text(id).into();
                if let Some(call) = open_calls.iter().find(|call| call.id == id) {
                    entry["name"] = taint.text(&call.name).into();
                }
            }
            Role::Assistant => {
                open_calls = &message.tool_calls;
                if !open_calls.is_empty() {
                    let calls = open_calls.iter().map(|call| {
                        json!({"id": call.id, "type": "function", "function": function(call)})
                    });
                    entry["tool_calls"] = taint.value(&calls.collect());
                }
                if let Some(reasoning) = &message.reasoning_content {
                    entry["reasoning_content"] = taint.text(reasoning).into();
                }
            }
            Role::System | Role::User => open_calls = &[],
        }
        history.push(entry);
    }
    history
}

/// Adds the calls of an entry from [`native`] to its text, in the Hermes dialect.
pub(crate) fn spell_calls(entry: &mut Value) {
    let Some(calls) = entry["tool_calls"].as_array() else {
        return;
    };
    let text = entry["content"].as_str().filter(|text| !text.is_empty());
    let spell = |call: &Value| {
        format!(
            "<tool_call>\n{}\n</tool_call>",
            python_json(&call["function"])
        )
    };
    let lines = text
        .map(String::from)
        .into_iter()
        .chain(calls.iter().map(spell));
    entry["content"] = lines.collect::<Vec<_>>().join("\n").into();
}

/// A call as the JSON dialects write it.
pub(crate) fn function(call: &ToolCall) -> Value {
    json!({"name": call.name, "arguments": call.arguments})
}
