//! The official JSON Schema test suite, through `response_format`.

use std::path::Path;

use coda_agent::{Agent, Mode, Request, Rules, TurnError, Unobserved};
use coda_chat::{Dialect, syntax::END};
use serde::Deserialize;
use serde_json::Value;

use crate::{Failure, Stage};

#[derive(Deserialize)]
struct Group {
    description: String,
    schema: Value,
    tests: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    data: Value,
    valid: bool,
}

/// Counts of the suite's cases.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    /// Valid values.
    pub valid: usize,
    /// Of those, the ones that came out unchanged under every sampler.
    pub produced: usize,
    /// Of those that did not, the ones whose schema was refused with an error.
    pub schema_refused: usize,
    /// Invalid values.
    pub invalid: usize,
    /// Of those, the ones that were mended into another value under some sampler.
    pub mended: usize,
    /// Released values that the suite lists as invalid for their schema.
    pub invalid_released: usize,
}

/// Has a denoiser insist on each value of each file in `folder`. `released` gets every schema with
/// each value that was released for it, for another validator to judge.
pub fn run(folder: &Path, mut released: impl FnMut(&Value, &Value)) -> Result<Tally, Failure> {
    let stage = Stage::small(Dialect::Hermes)?;
    let mut tally = Tally::default();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "json") {
            continue;
        }
        for group in serde_json::from_slice::<Vec<Group>>(&std::fs::read(&path)?)? {
            for case in &group.tests {
                let outputs = outputs(&stage, &group.schema, &case.data)?;
                let values = || outputs.iter().flatten().flatten();
                values().for_each(|value| released(&group.schema, value));
                let is_invalid =
                    |value: &Value| group.tests.iter().any(|it| !it.valid && it.data == *value);
                tally.invalid_released += values().filter(|&value| is_invalid(value)).count();
                let is_same =
                    |all: &Vec<Option<Value>>| all.iter().all(|it| it.as_ref() == Some(&case.data));
                if !case.valid {
                    tally.invalid += 1;
                    tally.mended += usize::from(values().next().is_some());
                    continue;
                }
                tally.valid += 1;
                match &outputs {
                    None => tally.schema_refused += 1,
                    Some(all) if is_same(all) => tally.produced += 1,
                    Some(_) => eprintln!("not produced: {}: {}", group.description, case.data),
                }
            }
        }
    }
    Ok(tally)
}

/// What each sampler released; `None` if the schema was refused.
fn outputs(
    stage: &Stage,
    schema: &Value,
    value: &Value,
) -> Result<Option<Vec<Option<Value>>>, Failure> {
    let mut request = crate::office::request("");
    request = Request {
        messages: request.messages.drain(..1).collect(),
        response_format: Some(schema.clone()),
        ..Request::default()
    };
    let mut outputs = Vec::new();
    for sampler in stage.samplers(16, 4) {
        let reply = [value.to_string().as_bytes(), &[END]].concat();
        let mut backend = stage.reciting(sampler, reply);
        let agent = Agent::new(Mode::EveryStep);
        outputs.push(
            match agent.take_turn(&mut backend, &request, &Rules::default(), &mut Unobserved) {
                Err(TurnError::Judge(_)) => return Ok(None),
                Err(error) => return Err(error.into()),
                Ok(turn) if turn.withheld.is_some() => None,
                Ok(turn) => Some(serde_json::from_str(&turn.reply.content)?),
            },
        );
    }
    Ok(Some(outputs))
}
