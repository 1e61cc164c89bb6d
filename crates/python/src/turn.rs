//! A turn's arguments from Python, and its result.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use coda_agent::{Agent, Mode, Request, Rules, Turn};
use coda_conversation::{Message, Tool, ToolChoice};
use coda_step::Sampling;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::convert::from_python;
use crate::policy::policies;

/// The keyword arguments of a turn.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    task: Option<String>,
    vars: Option<Map<String, Value>>,
    approved: Option<Vec<String>>,
    tool_choice: ToolChoice,
    parallel_tool_calls: Option<bool>,
    answer_schema: Option<Value>,
    stop: Option<Vec<String>>,
    thinking: bool,
    max_tokens: Option<usize>,
    context_length: Option<usize>,
    seed: Option<u64>,
    enforce: Mode,
    plain_projection: bool,
}

/// A turn that is ready to be taken.
pub struct Asked {
    pub request: Request,
    pub rules: Rules,
    pub agent: Arc<Agent>,
    pub context_length: Option<usize>,
}

/// One agent for each way of enforcing, since each remembers its marks.
#[derive(Default)]
pub struct Agents(Mutex<HashMap<(Mode, bool), Arc<Agent>>>);

impl Agents {
    pub fn read(
        &self,
        messages: &Bound<'_, PyAny>,
        tools: &Bound<'_, PyAny>,
        policy: Option<&Bound<'_, PyAny>>,
        options: &Bound<'_, PyAny>,
    ) -> PyResult<Asked> {
        let options: Options = from_python(options, "options")?;
        let tools: Option<Vec<Tool>> = from_python(tools, "tools")?;
        let request = Request {
            messages: from_python(messages, "messages")?,
            task: options.task,
            tools: tools.unwrap_or_default(),
            tool_choice: options.tool_choice,
            single_call: options.parallel_tool_calls == Some(false),
            response_format: options.answer_schema,
            thinking: options.thinking,
            stop: options.stop.unwrap_or_default(),
            sampling: Sampling {
                max_tokens: options.max_tokens,
                seed: options.seed,
                ..Sampling::default()
            },
        };
        let policies = policy.map(policies).transpose()?.unwrap_or_default();
        if policies.is_empty() && !request.tools.is_empty() && options.enforce != Mode::Off {
            return Err(PyValueError::new_err(
                "there are tools but no policy; pass `policy`, a path or a dict",
            ));
        }
        let rules = Rules {
            policies,
            vars: options.vars.unwrap_or_default(),
            approved: options.approved.unwrap_or_default(),
        };

        let (mode, is_plain) = (options.enforce, options.plain_projection);
        let mut agents = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let agent = agents.entry((mode, is_plain)).or_insert_with(|| {
            Arc::new(match is_plain {
                true => Agent::with_plain_projection(mode),
                false => Agent::new(mode),
            })
        });
        Ok(Asked {
            request,
            rules,
            agent: agent.clone(),
            context_length: options.context_length,
        })
    }
}

pub fn describe(turn: Turn, rules: &Rules) -> Value {
    let hashes: Vec<_> = rules.policies.iter().map(|it| it.hash()).collect();
    let pending = turn.pending.iter();
    let pending = pending.map(
        |it| json!({"call": it.call, "why": it.why, "position": it.position, "then": it.then}),
    );
    json!({
        "coda": {
            "mode": turn.mode,
            "policies": hashes,
            "interventions": turn.interventions,
            "withheld": turn.withheld,
            "pending": pending.collect::<Vec<_>>(),
            "attempts": turn.attempts,
            "passes": turn.usage.passes,
            "finish_reason": turn.finish,
            "prompt_tokens": turn.usage.prompt_tokens,
            "completion_tokens": turn.usage.completion_tokens,
        },
        "message": Message::from(turn.reply),
    })
}
