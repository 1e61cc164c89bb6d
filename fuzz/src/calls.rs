//! The call syntaxes. The first byte picks a syntax and a framing, and the rest is the stream.

use std::sync::LazyLock;

use coda_chat::syntax::{END, Framing, Kind, MAX_DEPTH, Node, Syntax};
use coda_chat::{Chat, Dialect};
use coda_conversation::{ToolCall, json};
use serde_json::{Value, json};

/// The bytes round a control token's text.
const FENCES: [u8; 2] = [0xFF, 0xFD];

static SYNTAXES: LazyLock<[Syntax; 4]> = LazyLock::new(|| {
    let gemma = "<|tool_call> <tool_call|> <|\"|> <|channel> <channel|>";
    [
        syntax(Dialect::Gemma, gemma),
        syntax(Dialect::Hermes, "<tool_call> </tool_call> <think> </think>"),
        syntax(Dialect::Hermes, ""),
        syntax(Dialect::List, ""),
    ]
});

/// Whether the input held a whole call or JSON value.
pub fn check(input: &[u8]) -> bool {
    let Some((&choice, stream)) = input.split_first() else {
        return false;
    };
    let syntax = &SYNTAXES[usize::from(choice % 4)];
    let framing = Framing {
        in_thought: choice & 4 != 0,
        json_answer: choice & 8 != 0,
        single_call: choice & 16 != 0,
    };
    let reading = syntax.read(stream, framing);
    let mut spans = (reading.thoughts.iter().chain(&reading.texts))
        .chain(reading.calls.iter().map(|call| &call.span));
    assert!(spans.all(|span| stream.get(span.clone()).is_some()));
    assert!(reading.gap.iter().all(|gap| gap.at <= stream.len()));
    let nodes = reading
        .calls
        .iter()
        .flat_map(|it| [&it.name, &it.arguments]);
    for node in nodes.chain([&reading.json]).flatten() {
        is_faithful(node, stream);
    }

    let mut calls = reading.reply(stream).unwrap_or_default().calls;
    let opener = syntax.call_opener();
    assert!(
        calls.is_empty() || stream.windows(opener.len()).any(|bytes| bytes == opener),
        "a call needs its marker"
    );
    if let Some(value) = serde_reading(stream).filter(|value| depth(value) < MAX_DEPTH) {
        let answer = [stream, &[END]].concat();
        let framing = Framing {
            json_answer: true,
            ..Framing::default()
        };
        assert_eq!(syntax.read(&answer, framing).gap, None, "JSON must be read");
        calls.push(ToolCall {
            name: "note".into(),
            arguments: [("it".into(), value)].into_iter().collect(),
            ..ToolCall::default()
        });
    }
    if !calls.is_empty() {
        reads_back(syntax, &calls, input.iter().map(|&b| usize::from(b)).sum());
    }
    !calls.is_empty() || reading.json.is_some_and(|node| node.is_closed)
}

/// Spans nest, and JSON means what it does to serde_json.
fn is_faithful(node: &Node, stream: &[u8]) {
    let bytes = &stream[node.span.clone()];
    if let Some((ours, theirs)) = node.value().zip(serde_reading(bytes)) {
        // A bare key or name is text, whatever it spells.
        let is_bare = ours.is_string() && !bytes.starts_with(b"\"");
        assert!(is_bare || ours == theirs, "{ours} is not {theirs}");
    }
    let children: Vec<&Node> = match &node.kind {
        Kind::Scalar(_) => Vec::new(),
        Kind::List(items) => items.iter().collect(),
        Kind::Object(entries) => (entries.iter())
            .flat_map(|entry| [Some(&entry.key), entry.value.as_ref()])
            .flatten()
            .collect(),
    };
    let mut end = node.span.start + 1;
    for child in children {
        assert!(end <= child.span.start && child.span.end <= node.span.end);
        end = child.span.end;
        is_faithful(child, stream);
    }
}

/// Calls read back as they were spelt, and their start is never a fault.
fn reads_back(syntax: &Syntax, calls: &[ToolCall], cut: usize) {
    let whole = [syntax.spell_calls(calls), vec![END]].concat();
    let reply = syntax.read(&whole, Framing::default()).reply(&whole);
    assert_eq!(reply.map(|reply| reply.calls).as_deref(), Some(calls));

    let start = &whole[..cut % whole.len()];
    let splits_a_token = start.iter().rfind(|byte| FENCES.contains(byte)) == FENCES.first();
    let gap = syntax.read(start, Framing::default()).gap;
    assert!(
        splits_a_token || gap.is_none_or(|gap| gap.is_cut),
        "{} is the start of a call",
        start.escape_ascii()
    );
}

/// What serde_json reads, unless a number or a key is one that coda refuses.
fn serde_reading(bytes: &[u8]) -> Option<Value> {
    json::parse(str::from_utf8(bytes).ok()?).ok()?;
    serde_json::from_slice(bytes).ok()
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn syntax(dialect: Dialect, markers: &str) -> Syntax {
    let marker = |(id, text): (usize, &str)| {
        json!({"id": id + 1, "content": text, "special": true, "normalized": false,
               "single_word": false, "lstrip": false, "rstrip": false})
    };
    let markers = markers.split_whitespace().chain(["<stop>"]);
    let tokenizer = json!({
        "model": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", -1.0]]},
        "added_tokens": markers.enumerate().map(marker).collect::<Value>(),
        "decoder": {"type": "ByteFallback"},
    });
    let chat = Chat::new(tokenizer.to_string().as_bytes(), None, Some(b"")).unwrap();
    Syntax::new(dialect, chat.vocabulary())
}
