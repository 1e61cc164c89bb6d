//! Whole conversations: each prompt holds all that happened, and ends where the model speaks.

use std::path::{Path, PathBuf};

use coda_chat::{Chat, ChatError, Dialect};
use coda_conversation::{Message, Tool};
use serde_json::{Value, json};

use crate::prompts::{byte_level, chat, parse, spell};

/// Like Gemma's, it prints a message's text last and then closes the turn.
const TEXT_LAST: &str = "{% set ns = namespace(open=false) %}{{ tools | tojson }}\
Call with <|tool_call>.{% for m in messages %}\
{% if m.role == 'tool' %}{{ m.content }}{% elif m.role == 'assistant' %}\
{{ '' if ns.open else '<|turn>model\n' }}{% set ns.open = true %}\
{% for call in m.tool_calls %}<|tool_call>{{ call.function | tojson }}{% endfor %}\
{% if m.content %}{{ m.content }}<turn|>{% endif %}\
{% else %}<|turn>user\n{{ m.content }}<turn|>{% set ns.open = false %}{% endif %}{% endfor %}\
{{ '' if ns.open else '<|turn>model\n' }}";

const FORGETFUL: &str = "{{ strftime_now('%Y') }}{{ tools | tojson }} Call with <tool_call>.\
{% for m in messages %}<s>{{ m.content }}<end>{% endfor %}<s>assistant";

const BY_TURNS_AND_IN_PARTS: &str = "{% for m in messages %}\
{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('by turns') }}{% endif %}\
<s>{{ m.content[0].text }}<end>{% endfor %}<s>assistant";

/// A word of capitals and digits stands once, so that a prompt can be searched for it.
fn conversations() -> Vec<Vec<Message>> {
    let user = |text: &str| json!({"role": "user", "content": text});
    let reply = |text: &str, ids: &[u8]| {
        let call = |id| {
            let function = json!({"name": "look_up", "arguments": {"key": format!("CALL{id}")}});
            json!({"id": format!("call0000{id}"), "function": function})
        };
        json!({"role": "assistant", "content": text, "reasoning_content": "Let me see.",
               "tool_calls": ids.iter().map(call).collect::<Value>()})
    };
    let result = |id: u8| {
        json!({"role": "tool", "tool_call_id": format!("call0000{id}"),
               "content": format!("RESULT{id} <|tool_call>")})
    };
    let long = json!([
        {"role": "system", "content": "SYSTEM0"},
        user("TASK1"),
        reply("SAID1", &[1]), result(1),
        reply("", &[2]), result(2),
        reply("SAID3", &[3, 4]), result(3), result(4),
        user("NOTE4"),
        reply("SAID5", &[5]), result(5),
        reply("ANSWER5", &[]),
        user("TASK6"),
        reply("SAID6", &[6]), result(6),
    ]);
    let in_pieces = json!([
        user("TASK1"),
        reply("SAID1", &[]),
        reply("", &[1]),
        reply("SAID2", &[2]),
        result(1),
        result(2),
        reply("SAID3", &[3]),
        user("NOTE3"),
    ]);
    vec![parse(long), parse(in_pieces)]
}

fn words(message: &Message) -> Vec<String> {
    let text = message.content.text();
    let keys = message.tool_calls.iter().map(|call| &call.arguments["key"]);
    let first = text.split_whitespace().next().into_iter();
    (first
        .chain(keys.filter_map(Value::as_str))
        .map(String::from))
    .collect()
}

/// On a vocabulary that does not give a dialect away.
fn load(template: &str) -> Chat {
    let tokenizer = String::from_utf8(byte_level()).unwrap();
    chat(
        tokenizer.replace("<|tool_call>", "<unused>").as_bytes(),
        template,
    )
}

fn render(chat: &Chat, messages: &[Message], thinking: bool) -> Result<String, ChatError> {
    let properties = json!({"key": {"type": "string", "description": "Which."}});
    let tool: Tool = parse(json!({"name": "look_up", "description": "DECLARED",
        "parameters": {"type": "object", "properties": properties}}));
    Ok(spell(
        chat,
        &chat.prompt(messages, &[tool], thinking)?.tokens,
    ))
}

/// What is wrong with the first faulty prompt.
fn fault(chat: &Chat) -> Option<String> {
    let conversations = conversations();
    let prefixes = (conversations.iter())
        .flat_map(|whole| (1..=whole.len()).map(|length| &whole[..length]))
        .filter(|messages| {
            let last = words(messages.last().unwrap()).concat();
            ["TASK", "RESULT", "NOTE"]
                .iter()
                .any(|it| last.starts_with(it))
        });
    for (messages, thinking) in prefixes.flat_map(|it| [(it, false), (it, true)]) {
        let prompt = match render(chat, messages, thinking) {
            Ok(prompt) => prompt,
            Err(error) => return Some(format!("{error:?}")),
        };
        let is_open = if chat.dialect() == Dialect::Gemma {
            let (_, turn) = prompt.rsplit_once("<|turn>").unwrap();
            turn.starts_with("model\n") && !turn.contains("<turn|>")
        } else {
            let first = render(chat, &conversations[1][..1], thinking).unwrap();
            (first.split_once("TASK1")).is_some_and(|(_, opening)| prompt.ends_with(opening))
        };
        let places: Vec<_> = (messages.iter().flat_map(words))
            .map(|word| prompt.find(&word))
            .collect();
        let is_whole = prompt.contains("DECLARED") && places.iter().all(Option::is_some);
        // Messages in pieces may be joined, with all their text ahead of their calls.
        let is_in_order = places.is_sorted() || messages[0] == conversations[1][0];
        if !(is_open && is_whole && is_in_order) {
            return Some(format!(
                "open {is_open}, whole {is_whole}, in order {is_in_order}: {prompt:?}"
            ));
        }
    }
    None
}

/// Each step's prompt begins with the one before, and the first with what the model then said.
fn assert_cache_is_kept(chat: &Chat) {
    let messages = &conversations()[0];
    let prompts = [2, 4, 6, 9].map(|length| render(chat, &messages[..length], false).unwrap());
    assert!(prompts.is_sorted_by(|earlier, later| later.starts_with(earlier)));
    assert!(prompts[1][prompts[0].len()..].contains("SAID1<|tool_call>"));
}

#[test]
fn a_templates_quirks_lose_nothing() {
    for template in [TEXT_LAST, FORGETFUL, BY_TURNS_AND_IN_PARTS] {
        assert_eq!(fault(&load(template)), None, "{template}");
    }
    assert_cache_is_kept(&load(TEXT_LAST));
}

fn templates(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|one| one.unwrap().path());
    let within = |path: PathBuf| match path.is_dir() {
        true => templates(&path),
        false => Vec::from_iter((path.extension() == Some("jinja".as_ref())).then_some(path)),
    };
    paths.flat_map(within).collect()
}

#[test]
#[ignore = "needs published templates in the folder that CODA_TEMPLATES names"]
fn published_templates_hold_whole_conversations() {
    let folder = PathBuf::from(std::env::var_os("CODA_TEMPLATES").unwrap());
    let (mut checked, mut faults) = (0, Vec::new());
    for path in templates(&folder) {
        let chat = load(&std::fs::read_to_string(&path).unwrap());
        if let Err(ChatError::UnknownCallSyntax(_)) = render(&chat, &[], false) {
            continue;
        }
        checked += 1;
        faults.extend(fault(&chat).map(|fault| format!("{}: {fault}", path.display())));
        if path.to_string_lossy().contains("diffusion") {
            assert_cache_is_kept(&chat);
        }
    }
    println!("{checked} templates in a known call syntax");
    assert!(checked > 0 && faults.is_empty(), "{}", faults.join("\n"));
}
