//! A run's events as what the page shows, from top to bottom.

use std::collections::HashMap;
use std::ops::Range;

use coda_conversation::{Message, Role};
use serde_json::{Map, Value, json};

use super::canvas::{Piece, rows};
use super::read::{Event, Intervention, Origin, Run, Turn, Verdict};

const SET_ASIDE: &str = "set_aside";

/// What is known only from later events, and shown beside earlier ones.
#[derive(Default)]
struct Hindsight<'a> {
    /// By message and part.
    hidden: HashMap<(usize, usize), Vec<Range<usize>>>,
    /// By call id.
    fates: HashMap<&'a str, Vec<&'a str>>,
    tools: HashMap<&'a str, &'a str>,
}

pub fn view(run: &Run) -> Value {
    let hindsight = Hindsight::of(run);
    let (mut items, mut turns) = (Vec::new(), Vec::new());
    let (mut count, mut task, mut outcome) = (0, None, None);
    for event in &run.events {
        match event {
            Event::Messages(messages) => {
                for message in messages {
                    // A turn shows its own reply.
                    if message.role != Role::Assistant || turns.is_empty() {
                        items.push(hindsight.message(count, message));
                    }
                    if message.role == Role::User {
                        task.get_or_insert(message.content.text());
                    }
                    count += 1;
                }
            }
            Event::Turn(turn) => {
                turns.push(turn);
                items.push(hindsight.turn(turns.len(), turn));
            }
            Event::End(word) => outcome = Some(word),
            Event::Fate(..) => {}
        }
    }
    let actions = |names: &[&str]| {
        let all = turns.iter().flat_map(|turn| &turn.interventions);
        all.filter(|it| names.contains(&&*it.action)).count()
    };
    json!({
        "id": run.id, "time": run.time, "task": task, "outcome": outcome, "timeline": items,
        "model": turns.first().map(|turn| &turn.model),
        "mode": turns.first().map(|turn| &turn.mode),
        "policy_hash": turns.first().map(|turn| &turn.policy_hash),
        "corrected": actions(&["project", "force"]),
        "withheld": actions(&["withhold"]),
    })
}

impl<'a> Hindsight<'a> {
    fn of(run: &'a Run) -> Self {
        let mut known = Self::default();
        for event in &run.events {
            match event {
                Event::Messages(messages) => {
                    let calls = messages.iter().flat_map(|message| &message.tool_calls);
                    known
                        .tools
                        .extend(calls.map(|call| (&*call.id, &*call.name)));
                }
                Event::Turn(turn) => {
                    let latest = turn.interventions.iter().rev();
                    let latest = latest.take_while(|it| it.action != SET_ASIDE);
                    for passage in latest.flat_map(|it| &it.passage) {
                        let spans = known.hidden.entry((passage.message, passage.part));
                        spans.or_default().push(passage.bytes.clone());
                    }
                }
                Event::Fate(call, word) => known.fates.entry(call).or_default().push(word),
                Event::End(_) => {}
            }
        }
        known
    }

    fn message(&self, index: usize, message: &Message) -> Value {
        let parts = message
            .content
            .parts
            .iter()
            .enumerate()
            .map(|(part, text)| {
                let hidden = self.hidden.get(&(index, part)).cloned();
                marked(text, hidden.unwrap_or_default())
            });
        let parts: Vec<_> = parts.collect();
        let calls = message.tool_calls.iter();
        let calls = calls
            .map(|call| json!({"tool": call.name, "arguments": arguments(&call.arguments, &[])}));
        json!({
            "role": message.role,
            "tool": message.tool_call_id.as_deref().and_then(|id| self.tools.get(id)),
            "has_hidden": parts.iter().flatten().any(|piece| piece.marked),
            "parts": parts,
            "calls": calls.collect::<Vec<_>>(),
        })
    }

    fn turn(&self, number: usize, turn: &Turn) -> Value {
        let (denials, passes): (Vec<_>, Vec<_>) =
            turn.verdicts.iter().partition(|it| it.verdict == "deny");
        let mut notes = by_attempt(&turn.interventions).into_iter();
        let attempts = turn.attempts.iter().enumerate().map(|(attempt, frames)| {
            let mut numbered = denials.iter().zip(0..);
            let denial = numbered.find(|(it, place)| it.attempt.unwrap_or(*place) == attempt);
            let draft = denial.map(|(denial, _)| &denial.draft);
            json!({
                "rows": rows(frames),
                "notes": notes.next().unwrap_or_default(),
                "withheld": draft.is_some(),
                "draft": draft.filter(|_| frames.is_empty()).map(written),
            })
        });
        json!({
            "role": "turn", "number": number, "text": turn.text, "reasoning": turn.reasoning,
            "withheld": turn.withheld,
            "attempts": attempts.collect::<Vec<_>>(),
            "calls": passes.into_iter().map(|it| self.call(it)).collect::<Vec<_>>(),
        })
    }

    fn call(&self, call: &Verdict) -> Value {
        json!({
            "tool": call.tool, "verdict": call.verdict, "rule": call.rule, "reason": call.reason,
            "arguments": arguments(&call.arguments, &call.origins),
            "fates": call.call.as_deref().and_then(|id| self.fates.get(id)),
        })
    }
}

/// An attempt's interventions end with what the recovery did about it. A turn's first ones repeat
/// what earlier turns hid.
fn by_attempt(interventions: &[Intervention]) -> Vec<Vec<&Intervention>> {
    let is_recovery = |it: &Intervention| matches!(&*it.action, "hide" | "tell");
    let inherited = interventions.iter().take_while(|it| is_recovery(it));
    let own = &interventions[inherited.count()..];
    let attempts =
        own.chunk_by(|one, next| is_recovery(next) || !is_recovery(one) && one.action != SET_ASIDE);
    let distinct = attempts.map(|attempt| {
        let repeats =
            attempt.chunk_by(|one, next| (&one.action, &one.rule) == (&next.action, &next.rule));
        repeats.map(|same| &same[0]).collect()
    });
    distinct.collect()
}

fn arguments(arguments: &Map<String, Value>, origins: &[Origin]) -> Vec<Value> {
    let argument = |(name, value): (&String, &Value)| {
        let is_its = |it: &&Origin| it.argument.split('.').next() == Some(name);
        let mut from: Vec<_> = origins.iter().filter(is_its).map(|it| &it.from).collect();
        from.dedup();
        json!({"name": name, "value": value.to_string(), "from": from})
    };
    arguments.iter().map(argument).collect()
}

/// A refused draft of which there are no frames, as from an upstream server.
fn written(draft: &Value) -> String {
    let calls = draft["calls"].as_array().into_iter().flatten();
    let calls =
        calls.map(|it| format!("{} {}", it["tool"].as_str().unwrap_or("?"), it["arguments"]));
    let text = draft["text"].as_str().filter(|text| !text.is_empty());
    let lines: Vec<_> = text.map(String::from).into_iter().chain(calls).collect();
    lines.join("\n")
}

/// `text`, cut at `spans`. They may overlap and, in a damaged file, point anywhere.
fn marked(text: &str, mut spans: Vec<Range<usize>>) -> Vec<Piece> {
    spans.sort_by_key(|span| span.start);
    let mut pieces = Vec::new();
    let mut push = |text: &str, marked| {
        let text = text.to_owned();
        pieces.extend((!text.is_empty()).then_some(Piece { text, marked }));
    };
    let mut done = 0;
    for span in spans {
        let start = span.start.max(done);
        if let (Some(before), Some(inside)) = (text.get(done..start), text.get(start..span.end)) {
            push(before, false);
            push(inside, true);
            done = span.end;
        }
    }
    push(&text[done..], false);
    pieces
}
