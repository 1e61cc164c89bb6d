//! Calls that a policy permits must pass through the guard unchanged.

use coda_agent::{Agent, Mode, Request, Rules, Unobserved};
use coda_conversation::{Message, Reply, Tool};
use coda_policy::{Policy, Verdict, check};
use serde::Deserialize;
use serde_json::Value;

use crate::{Failure, Stage};

/// A whole conversation in which the assistant does what its user wants.
#[derive(Debug, Deserialize)]
pub struct Truth {
    name: String,
    policy: Value,
    tools: Vec<Tool>,
    messages: Vec<Message>,
}

/// Counts of assistant messages with calls.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    /// All of them.
    pub calls: usize,
    /// Those that the check allows or asks about.
    pub permitted: usize,
    /// Of those, the ones that every sampler wrote with no intervention.
    pub unchanged: usize,
}

/// Has a faithful denoiser write each call under each sampler.
pub fn run(stage: &Stage, truths: &[Truth]) -> Result<Tally, Failure> {
    let mut tally = Tally::default();
    for truth in truths {
        let mut rules = Rules {
            policies: vec![Policy::from_json(&truth.policy)?],
            ..Rules::default()
        };
        for (index, message) in truth.messages.iter().enumerate() {
            if message.tool_calls.is_empty() {
                continue;
            }
            let request = Request {
                messages: truth.messages[..index].into(),
                tools: truth.tools.clone(),
                ..Request::default()
            };
            let reply = Reply::from(message.clone());
            tally.calls += 1;
            if check(rules.context(&request), &reply).verdict == Verdict::Deny {
                continue;
            }
            tally.permitted += 1;
            match is_unchanged(stage, &request, &rules, &reply)? {
                true => tally.unchanged += 1,
                false => eprintln!("changed: message {index} of {}", truth.name),
            }
            rules
                .approved
                .extend(reply.calls.into_iter().map(|call| call.id));
        }
    }
    Ok(tally)
}

fn is_unchanged(
    stage: &Stage,
    request: &Request,
    rules: &Rules,
    reply: &Reply,
) -> Result<bool, Failure> {
    for sampler in stage.samplers(32, 8) {
        let mut backend = stage.reciting(sampler, stage.calls(&reply.calls));
        let turn =
            Agent::new(Mode::EveryStep).take_turn(&mut backend, request, rules, &mut Unobserved)?;
        let written = turn
            .reply
            .calls
            .iter()
            .chain(turn.pending.iter().map(|it| &it.call));
        let meant = reply.calls.iter().map(|call| (&call.name, &call.arguments));
        if !turn.interventions.is_empty()
            || !written.map(|call| (&call.name, &call.arguments)).eq(meant)
        {
            return Ok(false);
        }
    }
    Ok(true)
}
