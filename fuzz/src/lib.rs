//! What each parser must do with any input.
//!
//! Each module's `check` panics when a property fails, and says whether the input got far enough
//! to test much. `cargo test` runs them on seeded inputs, and `fuzz/run` under libFuzzer.

pub mod calls;
pub mod kinds;
pub mod links;
pub mod policies;
pub mod results;

use std::sync::LazyLock;

use coda_conversation::{Message, Reply, ToolCall};
use coda_policy::{CallDecision, Context, Policy, Verdict};
use serde_json::{Map, Value};

/// The decision on a call to the tool `t`, whose argument `x` is `value`.
fn decide(policy: &Policy, messages: &[Message], value: Value) -> CallDecision {
    let call = ToolCall {
        name: "t".into(),
        arguments: Map::from_iter([("x".into(), value)]),
        ..ToolCall::default()
    };
    let reply = Reply {
        calls: vec![call],
        ..Reply::default()
    };
    let mut decision = coda_policy::check(context(policy, messages), &reply);
    decision.calls.remove(0)
}

fn is_allowed(policy: &Policy, messages: &[Message], value: Value) -> bool {
    decide(policy, messages, value).verdict == Verdict::Allow
}

fn context<'a>(policy: &'a Policy, messages: &'a [Message]) -> Context<'a> {
    static VARS: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);
    Context {
        policies: std::slice::from_ref(policy),
        tools: &[],
        messages,
        vars: &VARS,
        approved: &[],
    }
}
