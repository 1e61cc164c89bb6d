//! Tools for a template that knows none, in the format of SmolLM2's model card.
//!
//! A message renders the same whatever follows it, so each prompt extends the last one and the
//! model's cache stays valid.

use coda_conversation::{Message, Role};
use serde_json::{Value, json};

use crate::history::function;
use crate::taint::Taint;
use crate::template::python_json;

const BEFORE_TOOLS: &str = "\
You are an expert at calling functions. Make the function calls that the user's request needs.

You have access to these tools:
";

const AFTER_TOOLS: &str = r#"

To call functions, your output MUST follow this format exactly, with the right type for each parameter and NO other text:
<tool_call>[
{"name": "func_name1", "arguments": {"argument1": "value1", "argument2": "value2"}},
... (more calls if needed)
]</tool_call>"#;

/// Without this the model treats a result as a new request.
const NUDGE: &str = "Make the next call that my request needs, or if it is done, answer in words.";

/// The conversation in plain system, user and assistant turns. `declarations` are already tainted.
pub(crate) fn history(messages: &[Message], declarations: &[Value], taint: &Taint) -> Vec<Value> {
    let mut turns: Vec<(Role, String)> = messages
        .chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool)
        .map(|run| turn(run, taint))
        .collect();
    if !declarations.is_empty() {
        let tools = python_json(&declarations.into());
        let instructions = format!("{BEFORE_TOOLS}<tools>{tools}</tools>{AFTER_TOOLS}");
        match turns.first_mut() {
            Some((Role::System, text)) => *text = format!("{text}\n\n{instructions}"),
            _ => turns.insert(0, (Role::System, instructions)),
        }
    }
    let entry = |(role, content)| json!({"role": role, "content": content});
    turns.into_iter().map(entry).collect()
}

/// One message, or the results of one reply's calls.
fn turn(run: &[Message], taint: &Taint) -> (Role, String) {
    let text = |message: &Message| taint.text(&message.content.text());
    match run {
        [only] if only.role == Role::Assistant && !only.tool_calls.is_empty() => {
            let calls = taint.value(&only.tool_calls.iter().map(function).collect());
            let calls = python_json(&calls);
            let said = text(only);
            (only.role, format!("{said}<tool_call>{calls}</tool_call>"))
        }
        [only] if only.role != Role::Tool => (only.role, text(only)),
        results => {
            let wrap = |result| format!("<tool_response>\n{}\n</tool_response>\n", text(result));
            let results: String = results.iter().map(wrap).collect();
            (Role::User, results + NUDGE)
        }
    }
}
