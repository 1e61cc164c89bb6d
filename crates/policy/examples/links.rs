//! Judges many texts, for the comparison with real renderers in `tests/links`.
//!
//! `links POLICY TASK RESULT` reads one JSON string a line. For each it writes whether the text is
//! denied as the argument `text` of `post`, whether it is refused as the answer, and the answer
//! with its links made inert.

use std::io::{BufWriter, Write, stdin, stdout};

use coda_conversation::{Message, Role};
use coda_policy::{Context, Judge, Policy};
use serde_json::{Map, Value, json};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [policy, task, result] = arguments.as_slice() else {
        return Err("usage: links POLICY TASK RESULT".into());
    };
    let judge_by = Context {
        policies: &[Policy::from_toml(policy)?],
        tools: &[],
        messages: &[Message::new(Role::User, task), Message::result("1", result)],
        vars: &Map::new(),
        approved: &[],
    };
    let judge = Judge::new(judge_by)?;
    let mut out = BufWriter::new(stdout().lock());
    for line in stdin().lines() {
        let value: Value = serde_json::from_str(&line?)?;
        let text = value.as_str().ok_or("a line is not a JSON string")?;
        let verdicts = json!({
            "denied": judge.refuse_value("post", &["text"], &value).is_some(),
            "refused": judge.refuse_answer(text).is_some(),
            "defused": judge.defuse_links(text),
        });
        writeln!(out, "{verdicts}")?;
    }
    Ok(out.flush()?)
}
