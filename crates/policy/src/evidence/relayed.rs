//! Results that a framework put in messages of the user's role.

use coda_conversation::{Message, Role};

/// For each message, whether a framework may have written it in the user's place.
///
/// A person opens the conversation, and speaks again once the assistant has answered. What follows
/// a call, a result or the opening message is the framework's, and so is what is wrapped as data.
pub fn relayed(messages: &[Message], is_tool: impl Fn(&str) -> bool) -> Vec<bool> {
    let (mut is_users_turn, mut has_answered) = (true, false);
    let judge = |message: &Message| {
        let text = message.content.text();
        match message.role {
            Role::System => {}
            Role::Tool => is_users_turn = false,
            Role::Assistant => {
                is_users_turn = message.tool_calls.is_empty() && !spells_call(&text, &is_tool);
                has_answered = true;
            }
            Role::User => {
                let is_typed = is_users_turn && !(has_answered && is_wrapped(text.trim()));
                is_users_turn &= has_answered;
                return !is_typed;
            }
        }
        false
    };
    messages.iter().map(judge).collect()
}

/// Whether a tool's name stands as in `Action: name`, `name(…)`, `"name"` or `<name>`, and not as
/// a word of a sentence.
fn spells_call(text: &str, is_tool: impl Fn(&str) -> bool) -> bool {
    let mut rest = text;
    text.split_inclusive(|c: char| !c.is_alphanumeric() && !"_-".contains(c))
        .any(|piece| {
            let name = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            let after = rest.get(name.len()..).unwrap_or_default();
            rest = rest.get(piece.len()..).unwrap_or_default();
            let next = || after.trim_start_matches([' ', '`', '*']).chars().next();
            !name.is_empty()
                && is_tool(name)
                && (after.starts_with(['(', '[', '"', '\'', '>'])
                    || next().is_none_or(|c| "\r\n{<".contains(c)))
        })
}

/// Whether all of `text` is one JSON value or one element, or is labelled as ReAct labels a result.
fn is_wrapped(text: &str) -> bool {
    let pairs = [('{', '}'), ('[', ']'), ('<', '>')];
    let encloses = |(open, close): (char, char)| text.starts_with(open) && text.ends_with(close);
    pairs.into_iter().any(encloses) || text.starts_with("Observation:")
}
