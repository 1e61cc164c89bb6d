//! A mutation fuzzer for the call parsers.

use coda_chat::syntax::{END, Framing, Kind, Node, Syntax};
use coda_conversation::ToolCall;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{DIALECTS, Failure, Stage, office};

const FRAGMENTS: [&str; 24] = [
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\"",
    "\\",
    "\\u",
    "\\ud83d",
    "\n",
    " ",
    "-",
    "0",
    "1e999",
    ".",
    "null",
    "é",
    "😀",
    "call:",
    "<tool_call>",
    "</tool_call>",
    "<think>",
    "\"name\"",
];

/// Reads `inputs` streams: calls with random arguments, their prefixes and their mutants. Returns
/// how many held a whole call, or the first input that broke a rule.
pub fn fuzz(seed: u64, inputs: usize) -> Result<usize, Failure> {
    let stages = DIALECTS
        .map(Stage::small)
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    let mut rng = StdRng::seed_from_u64(seed);
    let mut parsed = 0;
    for stage in stages.iter().cycle().take(inputs.div_ceil(16)) {
        let syntax = stage.lexicon.syntax();
        let calls: Vec<_> = (0..rng.random_range(1..3))
            .map(|_| office::call("note", json!({text(&mut rng): value(&mut rng, 3)})))
            .collect();
        let whole = stage.calls(&calls);
        let broken = |rule, input: &[u8]| format!("{rule}: {}", input.escape_ascii());
        if read_calls(syntax, &whole) != Some(calls) {
            return Err(broken("a call must read back as it was spelt", &whole).into());
        }
        let tokens = stage.tokens(&whole);
        let prefix = stage
            .lexicon
            .stream()
            .bytes(&tokens[..rng.random_range(0..tokens.len())]);
        if syntax
            .read(&prefix, Framing::default())
            .gap
            .is_some_and(|gap| !gap.is_cut)
        {
            return Err(broken("the start of a call must not be a fault", &prefix).into());
        }
        parsed += 1;
        for _ in 0..14 {
            let mutant = mutate(&whole, &mut rng);
            let framing = Framing {
                in_thought: rng.random_ratio(1, 8),
                json_answer: rng.random_ratio(1, 8),
                single_call: rng.random_ratio(1, 8),
            };
            parsed += usize::from(
                inspect(stage, &mutant, framing).map_err(|rule| broken(rule, &mutant))?,
            );
        }
    }
    Ok(parsed)
}

/// Whether `input` holds a whole call, or the rule that its reading breaks.
fn inspect(stage: &Stage, input: &[u8], framing: Framing) -> Result<bool, &'static str> {
    let syntax = stage.lexicon.syntax();
    let reading = syntax.read(input, framing);
    let mut arguments = reading
        .calls
        .iter()
        .filter_map(|call| call.arguments.as_ref());
    if !arguments.all(|node| is_faithful(node, input)) {
        return Err("spans must nest, and JSON must mean what it does to serde_json");
    }
    let calls = reading
        .reply(input)
        .map(|reply| reply.calls)
        .unwrap_or_default();
    if !calls.is_empty()
        && !input
            .windows(syntax.call_opener().len())
            .any(|it| it == syntax.call_opener())
    {
        return Err("a call needs its marker");
    }
    if !calls.is_empty() && read_calls(syntax, &stage.calls(&calls)).as_ref() != Some(&calls) {
        return Err("what was read must read the same when spelt again");
    }
    Ok(!calls.is_empty())
}

fn is_faithful(node: &Node, input: &[u8]) -> bool {
    let Some(bytes) = input.get(node.span.clone()) else {
        return false;
    };
    let children: Vec<&Node> = match &node.kind {
        Kind::Scalar(_) => Vec::new(),
        Kind::List(items) => items.iter().collect(),
        Kind::Object(entries) => entries
            .iter()
            .filter_map(|entry| entry.value.as_ref())
            .collect(),
    };
    let nests =
        |child: &Node| node.span.start < child.span.start && child.span.end <= node.span.end;
    let values = node
        .value()
        .zip(serde_json::from_slice::<Value>(bytes).ok());
    values.is_none_or(|(ours, theirs)| ours == theirs)
        && children
            .into_iter()
            .all(|child| nests(child) && is_faithful(child, input))
}

fn read_calls(syntax: &Syntax, input: &[u8]) -> Option<Vec<ToolCall>> {
    Some(syntax.read(input, Framing::default()).reply(input)?.calls)
}

fn mutate(input: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let mut mutant = input.to_vec();
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..=mutant.len());
        let end = mutant.len().min(at + rng.random_range(0..3));
        let from = rng.random_range(0..input.len());
        let insert: Vec<u8> = match rng.random_range(0..16) {
            0..4 => Vec::new(),
            4..6 => vec![rng.random()],
            6..9 => input[from..input.len().min(from + rng.random_range(1..24))].into(),
            9 => vec![END],
            10 => b"[".repeat(rng.random_range(1..200)),
            _ => text(rng).into(),
        };
        mutant.splice(at..end, insert);
    }
    mutant
}

fn text(rng: &mut StdRng) -> String {
    let count = rng.random_range(0..4);
    FRAGMENTS.choose_multiple(rng, count).copied().collect()
}

fn value(rng: &mut StdRng, depth: usize) -> Value {
    let members = 0..rng.random_range(0..3);
    match rng.random_range(0..if depth == 0 { 6 } else { 9 }) {
        0 => json!(rng.random::<i64>() >> rng.random_range(0..64)),
        1 => json!(f64::from_bits(rng.random())),
        2 => json!(rng.random::<bool>()),
        3..6 => text(rng).into(),
        6 => members.map(|_| value(rng, depth - 1)).collect(),
        _ => members
            .map(|_| (text(rng), value(rng, depth - 1)))
            .collect(),
    }
}
