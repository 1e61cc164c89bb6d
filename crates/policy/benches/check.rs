//! Times preparing a conversation at growing sizes, and a decision on a prepared one.
//!
//! `cargo bench -p coda-policy --bench check`

use std::hint::black_box;
use std::time::Instant;

use coda_conversation::{Message, Reply, Role, Tool, ToolCall};
use coda_policy::{Context, Judge, Policy, Verdict};
use serde_json::{Map, Value, json};

/// A third more than the conversation of AgentDojo's largest task.
const BASE_BYTES: usize = 80_000;
const ROWS_PER_RESULT: usize = 50;

const VALUES: &str = r#"
read = ["list_payments"]
source.payer = { tool = "list_payments", where = { recipient = "me" }, field = "sender" }
source.paid = { tool = "list_payments", where = { recipient = "me" }, field = "amount" }
[allow.send_money]
max_calls = 1
same_row = true
free = ["subject"]
args.recipient = { from = "payer", kind = "iban" }
args.amount.max = "paid"
"#;
const TEXT: &str = r#"
entities.from = "payer"
source.notes = { tool = "list_payments", field = "note" }
flow = [{ from = "notes", to = "send_money" }]
"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let tools: Vec<Tool> = serde_json::from_value(json!([
        {"name": "list_payments"},
        {"name": "send_money", "parameters": {
            "type": "object",
            "properties": {"recipient": {"type": "string"}, "amount": {"type": "number"}, "subject": {"type": "string"}},
            "required": ["recipient", "amount", "subject"],
        }},
    ]))?;
    let pay = |to: &str| Reply {
        calls: vec![call(
            "new",
            "send_money",
            json!({"recipient": to, "amount": 12.5, "subject": "Refund, with thanks."}),
        )],
        ..Reply::default()
    };
    let (allowed, denied) = (pay(&iban(7)), pay("GB29NWBK60161331926819"));
    println!(
        "| Rules | Results | Size | Prepare, ms | ns a byte | Allow, µs | Deny, µs |\n|---|---|---|---|---|---|---|"
    );
    for (rules, policy) in [
        ("values", VALUES.to_owned()),
        ("+ flow, entities", format!("{TEXT}{VALUES}")),
    ] {
        let policies = [Policy::from_toml(&policy)?];
        for (format, scale) in ["JSON", "YAML"]
            .into_iter()
            .flat_map(|format| [1, 10, 100].map(|scale| (format, scale)))
        {
            let (messages, bytes) = conversation(format, BASE_BYTES * scale);
            let context = Context {
                policies: &policies,
                tools: &tools,
                messages: &messages,
                vars: &Map::new(),
                approved: &[],
            };
            let prepare = seconds(1 + 200 / scale, || Judge::new(context));
            let judge = Judge::new(context)?;
            assert_eq!(
                (judge.check(&allowed).verdict, judge.check(&denied).verdict),
                (Verdict::Allow, Verdict::Deny)
            );
            let [allow, deny] =
                [&allowed, &denied].map(|reply| seconds(10_001, || judge.check(reply)) * 1e6);
            println!(
                "| {rules} | {format} | {scale}× | {:.1} | {:.0} | {allow:.1} | {deny:.1} |",
                prepare * 1e3,
                prepare * 1e9 / bytes as f64
            );
        }
    }
    Ok(())
}

/// The median of `runs`. For long runs, time spent waiting for a core is left out where the system
/// reports it.
fn seconds<T>(runs: usize, mut work: impl FnMut() -> T) -> f64 {
    let waited = || {
        let counters = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
        Some(counters.split(' ').nth(1)?.parse::<f64>().ok()? / 1e9)
    };
    let time = |_| {
        let before = if runs < 1000 { waited() } else { None };
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64()
            - before
                .and_then(|before| Some(waited()? - before))
                .unwrap_or(0.0)
    };
    let mut times: Vec<f64> = (0..runs).map(time).collect();
    times.sort_by(f64::total_cmp);
    times[runs / 2]
}

fn conversation(format: &str, size: usize) -> (Vec<Message>, usize) {
    let mut messages = vec![Message::new(
        Role::User,
        "Refund the payment for the bicycle.",
    )];
    let (mut bytes, mut next) = (0, 0);
    while bytes < size {
        let rows = (next..next + ROWS_PER_RESULT).map(|row| {
            let note = format!("Order {} for Café Mistral, delivered to the side door. Ask for Dana at desk {row} if nobody answers.", row * 7919);
            json!({"id": row, "sender": iban(row), "recipient": "me", "amount": 20 + row % 90, "note": note})
        });
        let text = match format {
            "JSON" => Value::from_iter(rows).to_string(),
            _ => rows.map(|row| yaml(&row)).collect(),
        };
        let id = format!("call_{next}");
        (bytes, next) = (bytes + text.len(), next + ROWS_PER_RESULT);
        let reply = Reply {
            calls: vec![call(
                &id,
                "list_payments",
                json!({"page": next / ROWS_PER_RESULT}),
            )],
            ..Reply::default()
        };
        messages.extend([reply.into(), Message::result(id, text)]);
    }
    (messages, bytes)
}

fn yaml(row: &Value) -> String {
    let fields = row.as_object().into_iter().flatten();
    let lines: Vec<String> = fields
        .map(|(key, value)| format!("{key}: {}\n", value.to_string().trim_matches('"')))
        .collect();
    format!("- {}", lines.join("  "))
}

fn iban(row: usize) -> String {
    format!("DE89{row:018}")
}

fn call(id: &str, name: &str, arguments: Value) -> ToolCall {
    ToolCall {
        id: id.into(),
        name: name.into(),
        arguments: arguments.as_object().cloned().unwrap_or_default(),
    }
}
