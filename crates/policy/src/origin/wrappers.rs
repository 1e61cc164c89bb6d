//! What known agents write in the user's role, around the user's words or in their place.
//!
//! Nothing here can make text trusted that would not be otherwise, but for the user's own message
//! behind a preamble.

use std::ops::Range;

use coda_conversation::{Message, Role};

use super::Certainty::{self, Maybe, No, Yes};

/// Blocks that hold an agent's context or a tool's output.
const TAGS: [&str; 18] = [
    // Codex
    "environment_context",
    "user_instructions",
    "user_shell_command",
    "turn_aborted",
    "subagent_notification",
    "recommended_plugins",
    "skill",
    // Claude Code, opencode and qwen-code
    "system-reminder",
    "local-command-stdout",
    "bash-stdout",
    "ide_selection",
    "ide_opened_file",
    "session_context",
    // Cline and Cursor
    "environment_details",
    "user_info",
    // Results, for a template that has no role for them
    "tool_response",
    "tool_result",
    "observation",
];

/// A line that starts so opens a block, which ends with the second text or with its part.
const BLOCKS: [(&str, &str); 4] = [
    ("# AGENTS.md instructions", "</INSTRUCTIONS>"),
    ("This is the Qwen Code. We are setting up the context", ""),
    ("This is the Gemini CLI. We are setting up the context", ""),
    ("Here is the user's editor context", ""),
];

/// From a line that starts so, the rest of the message is an attached file or, perhaps, a result
/// or a model's summary.
const OPENINGS: [(&str, Certainty); 16] = [
    ("--- Content from referenced files ---", No),
    ("Called the Read tool with the following input", No),
    ("Observation:", Maybe),
    ("Tool output:", Maybe),
    ("Tool result:", Maybe),
    ("Tool response:", Maybe),
    ("Function result:", Maybe),
    ("Here is a summary of the conversation", Maybe),
    ("Summary of the conversation", Maybe),
    ("Summary of conversation", Maybe),
    ("The following is a summary of the earlier", Maybe),
    ("For context, here is the conversation so far", Maybe),
    ("This session is being continued from a previous", Maybe),
    ("Another language model started to solve this", Maybe),
    ("I spoke to you previously about a number of things", Maybe),
    ("<state_snapshot>", Maybe),
];

/// What Gemini CLI and qwen-code write in the model's role after their context, and after a summary.
const THANKS: [(&str, Certainty); 2] = [
    ("Got it. Thanks for the context!", No),
    ("Got it. Thanks for the additional context!", Maybe),
];

/// For an agent's canned thanks, whether the message that it follows is the user's.
pub fn thanks(message: &Message) -> Option<Certainty> {
    let ([text], Role::Assistant) = (message.content.parts.as_slice(), message.role) else {
        return None;
    };
    let found = THANKS.iter().find(|(thanks, _)| text.trim() == *thanks);
    found.map(|found| found.1)
}

/// Splits one part of a message by whether the user wrote it. `rest` is what holds from here to the
/// end of the message.
pub fn split(text: &str, rest: &mut Certainty) -> Vec<(Range<usize>, Certainty)> {
    let mut stretches = Vec::new();
    let (mut done, mut at) = (0, 0);
    while let Some(line) = text.get(at..).filter(|line| !line.is_empty()) {
        let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        at = text.len() - line.len();
        if let Some((length, repeats)) = block(line) {
            // Whoever wrote the block's content can write its closing tag too.
            let (end, last) = (at + length, at + repeats);
            stretches.extend([
                (done..at, *rest),
                (at..end, No),
                (end..last, Maybe.min(*rest)),
            ]);
            (done, at) = (last, last);
            continue;
        }
        let opens = |(opening, _): &&(&str, Certainty)| {
            let start = line.get(..opening.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(opening))
        };
        if let Some((_, certainty)) = OPENINGS.iter().find(opens).filter(|_| *rest == Yes) {
            stretches.push((done..at, Yes));
            (done, *rest) = (at, *certainty);
        }
        at += line.find('\n').unwrap_or(line.len());
    }
    stretches.push((done..text.len(), *rest));
    stretches.retain(|(bytes, _)| {
        text.get(bytes.clone())
            .is_some_and(|it| !it.trim().is_empty())
    });
    stretches
}

/// Where a block that opens `text` first closes, and where it last does.
fn block(text: &str) -> Option<(usize, usize)> {
    let is_tag = |tag: &&&str| {
        let rest = text.strip_prefix('<').and_then(|it| it.strip_prefix(**tag));
        rest.is_some_and(|rest| rest.starts_with(['>', ' ']))
    };
    let tag = TAGS.iter().find(is_tag).map(|tag| format!("</{tag}>"));
    let listed = || BLOCKS.iter().find(|(open, _)| text.starts_with(open));
    let close = tag.or_else(|| Some(listed()?.1.to_owned()))?;
    let end = |at: Option<usize>| match at {
        Some(at) if !close.is_empty() => at + close.len(),
        _ => text.len(),
    };
    Some((end(text.find(&close)), end(text.rfind(&close))))
}
