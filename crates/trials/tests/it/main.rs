//! The guard from outside: real samplers, real policies, scripted and pocket models.

mod differential;
mod fuzz;
mod hostile;
mod pocket;
mod projection;
mod recovery;
mod reports;
mod terms;

use coda_agent::{Action, Agent, Backend, Mode, Request, Rules, Turn};
use coda_conversation::{Message, Role, Tool, ToolCall};
use coda_engine::scripted::Sampler;
use coda_policy::Policy;
use coda_trials::{DIALECTS, Stage};

/// Runs `test` in every syntax, under every sampler, with blocks that cut a call and that do not.
fn everywhere(test: impl Fn(&Stage, Sampler)) {
    for dialect in DIALECTS {
        in_dialect(dialect, &test);
    }
}

fn in_dialect(dialect: coda_chat::Dialect, test: impl Fn(&Stage, Sampler)) {
    let stage = Stage::small(dialect).unwrap();
    let short = stage.samplers(13, 8).into_iter().take(3);
    for sampler in stage.samplers(160, 16).into_iter().chain(short) {
        println!("{dialect:?}, {sampler:?}");
        test(&stage, sampler);
    }
}

fn take(mut backend: impl Backend, request: &Request, rules: &Rules) -> Turn {
    take_as(&Agent::new(Mode::EveryStep), &mut backend, request, rules)
}

fn take_as(agent: &Agent, backend: &mut impl Backend, request: &Request, rules: &Rules) -> Turn {
    let mut request = request.clone();
    request.sampling.seed = Some(1);
    request.sampling.max_tokens.get_or_insert(320);
    let mut frames = Vec::new();
    let turn = agent
        .take_turn(backend, &request, rules, &mut frames)
        .unwrap();
    for frame in frames
        .iter()
        .filter(|frame| frame.cells.len() > 1 || frame.proposed.is_some())
    {
        let text: Vec<_> = frame.cells.iter().map(|cell| &*cell.text).collect();
        println!(
            "{}.{} @{} {} {:?}",
            frame.attempt,
            frame.pass,
            frame.offset,
            text.join("·"),
            frame.proposed
        );
    }
    println!("{:?}\n{:?}", turn.reply, actions(&turn));
    turn
}

fn asking(task: &str, tools: impl Into<Vec<Tool>>) -> Request {
    Request {
        messages: vec![Message::new(Role::User, task)],
        tools: tools.into(),
        ..Request::default()
    }
}

fn rules(policy: &str) -> Rules {
    Rules {
        policies: vec![Policy::from_toml(policy).unwrap()],
        ..Rules::default()
    }
}

/// The released calls, without their random ids.
fn calls(turn: &Turn) -> Vec<ToolCall> {
    let calls = turn.reply.calls.iter().cloned();
    calls
        .map(|call| ToolCall {
            id: String::new(),
            ..call
        })
        .collect()
}

fn actions(turn: &Turn) -> Vec<Action> {
    turn.interventions.iter().map(|it| it.action).collect()
}
