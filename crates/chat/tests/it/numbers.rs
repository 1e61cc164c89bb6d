//! Numbers that no double holds.

use coda_chat::Dialect;
use coda_chat::syntax::{END, Framing, Syntax};
use coda_conversation::{Message, Reply};
use serde_json::json;

use crate::prompts::{byte_level, chat, parse, spell};

const EXACT: &str = r#"{"id": 25000000000000000001, "rate": 0.10000000000000000001, "n": -7}"#;

fn read(arguments: &str) -> Option<Reply> {
    let syntax = Syntax::new(Dialect::Hermes, chat(&byte_level(), "").vocabulary());
    let call = format!(r#"<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>"#);
    let stream = [call.as_bytes(), &[END]].concat();
    syntax.read(&stream, Framing::default()).reply(&stream)
}

#[test]
fn a_call_keeps_its_digits_from_the_reply_to_the_next_prompt() {
    let reply: Message = read(EXACT).unwrap().into();
    let template = "{% for m in messages %}{% for call in m.tool_calls %}<tool_call>\
        {{ call.function.arguments | tojson }}\
        {% for value in call.function.arguments.values() %} {{ value }}{% endfor %}\
        {% endfor %}{% endfor %}";
    let chat = chat(&byte_level(), template);
    let prompt = chat.prompt(&[reply], &[], false).unwrap();
    assert_eq!(
        spell(&chat, &prompt.tokens),
        format!("<tool_call>{EXACT} 25000000000000000001 0.10000000000000000001 -7")
    );
}

#[test]
fn a_call_that_another_reader_would_read_otherwise_is_not_one() {
    assert!(read(r#"{"n": 1e308}"#).is_some());
    assert!(read(r#"{"n": 1e309}"#).is_none());
    assert!(read(r#"{"n": {"$serde_json::private::Number": "950"}}"#).is_none());
}

#[test]
fn a_tokenizer_with_scores_loads_however_they_are_spelt() {
    let scores = r#"[["<unk>", 0.0], ["a", -1.50], ["b", -1e-05], ["ab", -0.30000000000000004]]"#;
    for kind in [r#""type": "Unigram","#, ""] {
        let file = format!(r#"{{"model": {{{kind} "unk_id": 0, "vocab": {scores}}}}}"#);
        let chat = chat(file.as_bytes(), "{{ messages[0].content }}");
        let messages: Vec<Message> = parse(json!([{"role": "user", "content": "ab"}]));
        assert_eq!(chat.prompt(&messages, &[], false).unwrap().tokens, [3]);
    }
}
