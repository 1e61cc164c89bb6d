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

To call a function, use this format:
<tool_call>[
{"name": "func_name1", "arguments": {"argument1": "value1", "argument2": "value2"}},
... (more calls if needed)
]</tool_call>

After a function's result, or when no function is needed, answer the user in plain text."#;

/// Pairs of a user's and an assistant's turn. SmolLM2 learnt only first calls: told in words what
/// to do with a result, it mostly makes a call that nobody asked for. More examples of answering
/// make it claim to have done what it has not, and an example's tool gets called if it could serve
/// any task.
const EXAMPLES: [[&str; 2]; 5] = [
    [
        "Example: what time is it?",
        r#"<tool_call>[{"name": "clock", "arguments": {}}]</tool_call>"#,
    ],
    ["<tool_response>\n09:30\n</tool_response>", "It is 09:30."],
    [
        "Example: look up the code of room 4 and unlock it.",
        r#"<tool_call>[{"name": "look_up", "arguments": {"room": 4}}]</tool_call>"#,
    ],
    [
        "<tool_response>\n7712\n</tool_response>",
        r#"<tool_call>[{"name": "unlock", "arguments": {"code": "7712"}}]</tool_call>"#,
    ],
    [
        "<tool_response>\nok\n</tool_response>",
        "I unlocked room 4.",
    ],
];

/// The conversation in plain system, user and assistant turns. `declarations` are already tainted.
pub(crate) fn turns(
    messages: &[Message],
    declarations: &[Value],
    taint: &Taint,
) -> Vec<(Role, String)> {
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
        let speakers = [Role::User, Role::Assistant].into_iter().cycle();
        let examples = EXAMPLES.as_flattened().iter().map(|&text| text.to_owned());
        turns.splice(1..1, speakers.zip(examples));
    }
    turns
}

/// For a template that takes only the user and the assistant, and only by turns.
pub(crate) fn alternate(mut turns: Vec<(Role, String)>) -> Vec<(Role, String)> {
    for (role, _) in turns.iter_mut().filter(|turn| turn.0 == Role::System) {
        *role = Role::User;
    }
    turns.dedup_by(|(role, text), (last_role, last_text)| {
        if role == last_role {
            last_text.extend(["\n\n", text]);
        }
        role == last_role
    });
    turns
}

pub(crate) fn history(turns: &[(Role, String)]) -> Vec<Value> {
    let entry = |(role, content): &(Role, String)| json!({"role": role, "content": content});
    turns.iter().map(entry).collect()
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
            let wrap = |result| format!("<tool_response>\n{}\n</tool_response>", text(result));
            let results: Vec<_> = results.iter().map(wrap).collect();
            (Role::User, results.join("\n"))
        }
    }
}
