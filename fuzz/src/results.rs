//! The reader of results, the marks that point into them, and the reader of the user's messages.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use coda_conversation::{Message, Reply, Role, ToolCall};
use coda_policy::{
    Choices, Extent, Judge, Knowledge, Origins, Policy, Provenance, Refusal, Refused, json,
};
use serde_json::{Value, json};

use super::context;

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let policy = "read = 'l'\nsource.s = { tool = 'l', field = 'v' }\nallow.t.args.x.from = 's'";
    Policy::from_toml(policy).unwrap()
});

/// Whether the text, as a result, fed a value.
pub fn check(input: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(input);
    let fed = feed(text);
    // A text block is a wrapper, which is read through.
    if let Ok(document) = json::parse(text)
        && strings(&document, "type").is_empty()
        && !strings(&document, "v").is_empty()
        && text.matches(['[', '{']).count() < 60
    {
        assert_eq!(
            fed,
            strings(&document, "v"),
            "JSON is what serde_json reads"
        );
    }
    let result = &serialised(text)[text.len() % 5];
    let expected = BTreeSet::from(["safe".to_owned()]);
    assert_eq!(feed(result), expected, "a string got out of {result:?}");
    check_marks(result, text.split_whitespace().take(1));
    check_marks(text, fed.iter().map(String::as_str).take(2));
    check_task(text);
    !fed.is_empty()
}

/// A row with `note` in one field, as JSON, a `repr`, CSV, YAML and MCP's wrapper.
fn serialised(note: &str) -> [String; 5] {
    let row = json!({"note": note, "v": "safe"}).to_string();
    let escape = |c: char| match c {
        ' '..='~' if !"\\'".contains(c) => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    let escaped: String = note.chars().map(escape).collect();
    [
        format!("[{{'note': '{escaped}', 'v': 'safe'}}]"),
        format!(
            "id,note,v\n1,\"{0}\",safe\n2,\"{0}\",safe\n",
            note.replace('"', "\"\"")
        ),
        format!("- note: \"{}\"\n  v: safe\n", escaped.replace('"', "\\\"")),
        json!({"content": [{"type": "text", "text": row}]}).to_string(),
        row,
    ]
}

/// The strings that the source takes from `result`.
fn feed(result: &str) -> BTreeSet<String> {
    let messages = conversation(result);
    let judge = Judge::new(context(&POLICY, &messages)).unwrap();
    let Choices::OneOf(values) = judge.choices("t", &["x"]) else {
        panic!("a source's values can be listed");
    };
    (values.iter().filter_map(Value::as_str).map(String::from)).collect()
}

/// The strings in the field `key` of each row, or of each block that the document wraps.
fn strings(value: &Value, key: &str) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| strings(item, key)).collect(),
        Value::Object(row) if key == "type" && row.contains_key("content") => [key.into()].into(),
        Value::Object(row) if !key.is_empty() => (row.get(key).iter())
            .flat_map(|field| strings(field, ""))
            .collect(),
        Value::String(text) if key.is_empty() || key == "type" => [text.clone()].into(),
        _ => BTreeSet::new(),
    }
}

/// What a refusal hides lies inside the result, and leaves JSON as JSON.
fn check_marks<'a>(result: &str, values: impl Iterator<Item = &'a str>) {
    let messages = conversation(result);
    let judge = Judge::new(context(&POLICY, &messages)).unwrap();
    let values = Vec::from_iter(values.map(Value::from));
    let refused = Refused {
        refusal: &Refusal::new("allow.t.args.x", ""),
        tool: Some("t"),
        refused: values.get(..1).unwrap_or_default(),
        values: &values,
    };
    let marks = judge.mark(refused, true);
    for mark in marks.iter().filter(|mark| mark.message == 2) {
        for extent in [
            Extent::Unit,
            Extent::Passage,
            Extent::Sentence,
            Extent::Value,
        ] {
            let (mut shown, mut end) = (String::new(), 0);
            let mut cuts = mark.cuts_at(extent).to_vec();
            cuts.sort_by_key(|cut| cut.bytes.start);
            for cut in cuts {
                assert!(result.get(cut.bytes.clone()).is_some());
                if let Some(kept) = result.get(end..cut.bytes.start) {
                    shown.extend([kept, if cut.is_atom { "null" } else { "[removed]" }]);
                }
                end = end.max(cut.bytes.end);
            }
            shown += &result[end..];
            let is_json = |text| serde_json::from_str::<Value>(text).is_ok();
            let is_document = json::parse(result).is_ok_and(|it| it.is_object() || it.is_array());
            let is_shallow = result.matches(['[', '{']).count() < 60;
            assert!(
                is_json(&shown) || !is_document || !is_shallow,
                "{shown:?} of {result:?}"
            );
        }
    }
}

/// The task is made of the user's lines, and nothing in a result is ever the user's.
fn check_task(text: &str) {
    let messages = [Message::new(Role::User, text)];
    let turns = Origins::new(&messages, Knowledge::default()).user_turns(true);
    let mut lines = turns.iter().flat_map(|turn| turn.lines());
    assert!(lines.all(|line| text.contains(line)));

    let messages = conversation(text);
    let words = Vec::from_iter(text.split_whitespace().take(4).map(Value::from));
    let found = Origins::new(&messages, Knowledge::default()).provenance(&Vec::from_iter(&words));
    assert!(!found.contains(&Provenance::User));
}

fn conversation(result: &str) -> [Message; 3] {
    let call = ToolCall {
        id: "1".into(),
        name: "l".into(),
        ..ToolCall::default()
    };
    let reply = Reply {
        calls: vec![call],
        ..Reply::default()
    };
    [
        Message::new(Role::User, ""),
        reply.into(),
        Message::result("1", result),
    ]
}
