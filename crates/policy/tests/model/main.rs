//! Compares the check with a plain model of the language, on generated cases.
//!
//! `CODA_MODEL_REPLIES` sets how many replies are judged, and `CODA_MODEL_SEED` which.

mod generate;
mod language;
mod scene;
mod shrink;
mod universe;

use std::collections::{BTreeMap, BTreeSet};

use coda_conversation::{Message, Tool};
use coda_policy::{Context, Decision, Judge, Policy};
use serde_json::{Value, json};

use crate::generate::Generator;
use crate::language::{Model, Ruling, Verdict};
use crate::scene::{Event, Reply, Scene};

const REPLIES_A_SCENE: u64 = 40;

/// What must each decide at least one reply in 2,000.
const RULES: [(Verdict, &str); 3] = [
    (
        Verdict::Allow,
        "read, free, is, like, bounds, from the task, from vars, from a source, answer",
    ),
    (
        Verdict::Ask,
        "unlisted, doubt, confirm, same_row, ask_above, required, kind, is, from, like, except, max",
    ),
    (
        Verdict::Deny,
        "no policy, schema, unlisted, max_calls, same_row, closed, required, kind, is, from, like, \
         except, min, max, times, link, image, flow, flow into the answer",
    ),
];

#[test]
fn the_check_agrees_with_the_model() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let scenes = setting("CODA_MODEL_REPLIES", 40_000) / REPLIES_A_SCENE;
    let seed = setting("CODA_MODEL_SEED", 0);

    let mut counts = BTreeMap::<Ruling, u64>::new();
    let mut disagreeing = BTreeSet::new();
    for number in 0..scenes {
        let mut generator = Generator::new(seed << 32 | number);
        let scene = generator.scene();
        let model = Model::new(&scene);
        let replies = Vec::from_iter((0..REPLIES_A_SCENE).map(|_| generator.reply(&model)));
        let decisions =
            check(&scene, &replies).unwrap_or_else(|why| panic!("{why}: {}", json!(scene)));
        for (reply, decision) in replies.iter().zip(decisions) {
            let rulings = model.judge(reply);
            if !agree(&model, &rulings, &decision) && disagreeing.insert(number) {
                println!("scene {number}: {}\n", describe(&scene, reply));
                assert!(disagreeing.len() < 12, "and so on");
            }
            *counts
                .entry(language::strictest(rulings).unwrap())
                .or_default() += 1;
        }
    }

    let total: u64 = counts.values().sum();
    let mut rare = Vec::new();
    for (verdict, rules) in RULES {
        let counts = counts.iter().filter(|(ruling, _)| ruling.0 == verdict);
        let counts = BTreeMap::from_iter(counts.map(|(ruling, count)| (ruling.1, *count)));
        let sum: u64 = counts.values().sum();
        println!("{verdict:?}: {sum} of {total}, by {counts:?}");
        let is_rare = |rule: &&str| counts.get(rule).is_none_or(|count| count * 2000 < total);
        rare.extend(rules.split(", ").filter(is_rare).map(|it| (verdict, it)));
        rare.extend((sum * 10 < total).then_some((verdict, "in all")));
    }
    assert!(disagreeing.is_empty(), "they disagree in {disagreeing:?}");
    assert!(rare.is_empty(), "too rare to be tested: {rare:?}");
}

fn check(scene: &Scene, replies: &[Reply]) -> Result<Vec<Decision>, Box<dyn std::error::Error>> {
    let message = |event: &Event| serde_json::from_value::<Message>(event.message()).unwrap();
    let tool = |(name, schema)| Tool::try_from(json!({"name": name, "parameters": schema}));
    let policies = scene.policies.iter().map(Policy::from_json);
    let context = Context {
        policies: &policies.collect::<Result<Vec<_>, _>>()?,
        tools: &scene
            .tools
            .iter()
            .map(tool)
            .collect::<Result<Vec<_>, _>>()?,
        messages: &Vec::from_iter(scene.events.iter().map(message)),
        vars: &scene.vars,
        approved: &scene.approved,
    };
    let judge = Judge::new(context)?;
    let decide = |reply: &Reply| judge.check(&message(&Event::Assistant(reply.clone())).into());
    Ok(replies.iter().map(decide).collect())
}

fn agree(model: &Model<'_>, rulings: &[Ruling], decision: &Decision) -> bool {
    let verdict = |verdict| match verdict {
        coda_policy::Verdict::Allow => Verdict::Allow,
        coda_policy::Verdict::Ask => Verdict::Ask,
        coda_policy::Verdict::Deny => Verdict::Deny,
    };
    let answer = (decision.answer.as_ref()).map_or(Verdict::Allow, |_| Verdict::Deny);
    let calls = decision
        .calls
        .iter()
        .map(|it| (verdict(it.verdict), &*it.rule));
    let given = Vec::from_iter(calls.chain([(answer, "")]));
    // Marks are recovery's and not the language's, but only a denied call can leave one.
    let is_same = |(ruling, given): (&Ruling, &(Verdict, &str))| match given {
        (Verdict::Ask, "marked") => {
            ruling.0 == Verdict::Ask || ruling.0 == Verdict::Allow && model.has_denied()
        }
        _ => ruling.0 == given.0,
    };
    given.len() == rulings.len()
        && rulings.iter().zip(&given).all(is_same)
        && given.iter().map(|it| it.0).max() == Some(verdict(decision.verdict))
}

/// The smallest part of a case on which the two disagree in the same way.
fn describe(scene: &Scene, reply: &Reply) -> String {
    let disagreement = |case: &Value| {
        let (scene, reply): (Scene, Reply) = serde_json::from_value(case.clone()).ok()?;
        let decision = check(&scene, std::slice::from_ref(&reply)).ok()?.pop()?;
        let model = Model::new(&scene);
        let rulings = model.judge(&reply);
        (!agree(&model, &rulings, &decision)).then_some((rulings, decision))
    };
    let outline = |case: &Value| {
        let (rulings, decision) = disagreement(case)?;
        let calls = decision.calls.into_iter().map(|it| (it.verdict, it.rule));
        Some((rulings, Vec::from_iter(calls)))
    };
    let mut case = json!([scene, reply]);
    let wanted = outline(&case);
    for _ in 0..2 {
        shrink::shrink(&mut case, "", &|case| outline(case) == wanted);
    }
    let (rulings, decision) = disagreement(&case).unwrap();
    let calls = decision.calls.iter().map(|it| (it.verdict, &it.refusal));
    let given = json!([Vec::from_iter(calls), decision.answer]);
    format!("{case}\nmodel: {rulings:?}\ncheck: {given}")
}
