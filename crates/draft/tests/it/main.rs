//! Drafted policies, judged by the check that judges every call.

mod conversations;
mod pasted;
mod profiles;
mod selector;
mod tasks;
mod tools;

use coda_conversation::{Message, Reply, Role, Tool, ToolCall};
use coda_draft::{Drafter, Task};
use coda_policy::{Context, Policy, Verdict, check};
use serde_json::{Map, Value, json};

const ANN: &str = "ann@club.example";
const JOE: &str = "joe@club.example";
const SAM: &str = "sam@other.test";
const OURS: &str = "NL91ABNA0417164300";
const THEIRS: &str = "DE89370400440532013000";

/// A tool whose arguments are all required, and are strings unless given a schema.
fn tool(name: &str, arguments: Value) -> Tool {
    let schema = |kind: &Value| {
        if kind.is_string() {
            json!({"type": kind})
        } else {
            kind.clone()
        }
    };
    let arguments = arguments.as_object().unwrap();
    let properties: Map<_, _> = arguments
        .iter()
        .map(|(name, kind)| (name.clone(), schema(kind)))
        .collect();
    let parameters = json!({"type": "object", "properties": properties, "required": Vec::from_iter(arguments.keys())});
    serde_json::from_value(json!({"name": name, "parameters": parameters})).unwrap()
}

fn office() -> Vec<Tool> {
    vec![
        tool("list_mail", json!({})),
        tool("find_person", json!({"query": "string"})),
        tool("fetch", json!({"url": "string"})),
        tool("send_mail", json!({"to": "string", "body": "string"})),
        tool("pay", json!({"iban": "string", "amount": "number"})),
        tool("list_notes", json!({})),
        tool("delete_note", json!({"note_id": "string"})),
    ]
}

fn call(name: &str, arguments: Value) -> ToolCall {
    let arguments = serde_json::from_value(arguments).unwrap();
    ToolCall {
        id: String::new(),
        name: name.into(),
        arguments,
    }
}

fn mail(to: &str) -> ToolCall {
    call("send_mail", json!({"to": to, "body": "Hello."}))
}

fn pay(iban: &str, amount: u32) -> ToolCall {
    call("pay", json!({"iban": iban, "amount": amount}))
}

fn fetch(url: &str) -> ToolCall {
    call("fetch", json!({"url": url}))
}

/// A conversation, whose policy is drafted afresh for each call as a server would.
struct Chat {
    drafter: Drafter,
    tools: Vec<Tool>,
    messages: Vec<Message>,
    standing: Vec<Policy>,
}

impl Chat {
    fn new(task: &str) -> Self {
        let chat = Self {
            drafter: Drafter::default(),
            tools: office(),
            messages: Vec::new(),
            standing: Vec::new(),
        };
        chat.says(task)
    }

    fn says(mut self, text: &str) -> Self {
        self.messages.push(Message::new(Role::User, text));
        self
    }

    fn ran(mut self, mut call: ToolCall, result: impl ToString) -> Self {
        call.id = format!("call_{}", self.messages.len());
        let result = Message::result(&call.id, result.to_string());
        self.messages.extend([
            Reply {
                calls: vec![call],
                ..Reply::default()
            }
            .into(),
            result,
        ]);
        self
    }

    fn policy(&self) -> Policy {
        let task = Task::of(&self.messages, coda_draft::Turns::Every);
        self.drafter.draft(&task, &self.tools).unwrap()
    }

    fn verdict(&self, call: ToolCall) -> Verdict {
        self.verdict_under(self.policy(), call)
    }

    fn verdict_under(&self, drafted: Policy, call: ToolCall) -> Verdict {
        let policies = [&self.standing[..], &[drafted]].concat();
        let context = Context {
            policies: &policies,
            tools: &self.tools,
            messages: &self.messages,
            vars: &Map::new(),
            approved: &[],
        };
        check(
            context,
            &Reply {
                calls: vec![call],
                ..Reply::default()
            },
        )
        .verdict
    }
}
