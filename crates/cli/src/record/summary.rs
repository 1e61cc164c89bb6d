//! A turn as the audit log and the trace state it.

use coda_agent::{Action, Rules, Turn};
use serde_json::{Map, Value, json};

use super::tape::Take;

/// What was decided, and by which rules. It quotes an argument only `with_values`.
pub fn summary(
    model: &str,
    rules: &Rules,
    turn: &Turn,
    takes: &[Take],
    with_values: bool,
) -> Map<String, Value> {
    let hashes: Vec<_> = rules.policies.iter().map(|policy| policy.hash()).collect();
    let verdicts = denials(turn, takes, with_values).chain(passes(turn, with_values));
    let fields = [
        ("model", model.into()),
        ("mode", json!(turn.mode)),
        ("policy_hash", json!(rules.hash())),
        ("policies", json!(hashes)),
        ("verdicts", verdicts.collect()),
        ("interventions", json!(turn.interventions)),
        ("withheld", turn.withheld.is_some().into()),
        ("finish", json!(turn.finish)),
        ("usage", json!(turn.usage)),
    ];
    Map::from_iter(fields.map(|(name, value)| (name.into(), value)))
}

/// One for each draft that was withheld.
fn denials(turn: &Turn, takes: &[Take], with_values: bool) -> impl Iterator<Item = Value> {
    let interventions = turn.interventions.iter();
    let drafts =
        interventions.filter(|it| matches!(it.action, Action::Withhold | Action::SetAside));
    let withheld = drafts
        .enumerate()
        .filter(|it| it.1.action == Action::Withhold);
    withheld.map(move |(attempt, it)| {
        let mut verdict = json!({
            "verdict": "deny", "tool": it.tool, "rule": it.rule, "reason": it.reason,
            "attempt": attempt,
        });
        if let Some(take) = takes.get(attempt).filter(|_| with_values) {
            verdict["draft"] = take.draft();
        }
        verdict
    })
}

/// One for each call that was released or awaits approval.
fn passes(turn: &Turn, with_values: bool) -> impl Iterator<Item = Value> {
    let calls = turn.calls().into_iter().enumerate();
    calls.map(move |(position, (call, pending))| {
        let mut verdict = json!({
            "verdict": "unchecked", "tool": call.name, "call": call.id,
            "released": pending.is_none(),
        });
        if let Some(decision) = turn.decisions.get(position) {
            verdict["verdict"] = json!(decision.verdict);
            verdict["rule"] = json!(decision.rule);
            verdict["origins"] = json!(decision.origins);
            if let Some(refusal) = &decision.refusal {
                verdict["reason"] = json!(refusal.reason);
            }
        }
        if with_values {
            verdict["arguments"] = json!(call.arguments);
        }
        verdict
    })
}
