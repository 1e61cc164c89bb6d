//! What `coda-eval` runs: our engine, an endpoint or a scripted denoiser, under the real agent.

use std::collections::HashMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use coda::backend;
use coda_agent::{
    Attempt, Backend, BackendError, Draft, Mode, Observer, Request, Rules, TurnError, Unobserved,
    Upstream,
};
use coda_chat::Dialect;
use coda_conversation::{Message, Reply, Tool};
use coda_draft::{DraftError, Drafter, Form, Profile, Selector, Task};
use coda_engine::Sampler;
use coda_step::Sampling;
use coda_trials::Stage;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pythonize::pythonize;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::convert::{bad_input, causes, from_python};

use crate::engine;
use crate::policy::policies;
use crate::turn::describe;

/// How many unguarded drafts a model keeps before it starts afresh.
const KEPT_DRAFTS: usize = 256;

pyo3::create_exception!(
    coda_guard,
    ModelError,
    PyRuntimeError,
    "A model gave no reply."
);
pyo3::create_exception!(
    coda_guard,
    ContextLengthError,
    ModelError,
    "A conversation is too long for the model."
);

/// Adds this module's classes and functions to `module`.
pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("ModelError", py.get_type::<ModelError>())?;
    module.add("ContextLengthError", py.get_type::<ContextLengthError>())?;
    module.add_class::<Model>()?;
    module.add_class::<Agent>()?;
    module.add_function(wrap_pyfunction!(select_policy, module)?)
}

/// Something that writes drafts. Threads may share it.
#[pyclass(frozen, module = "coda_guard._native")]
struct Model(Writer);

#[expect(clippy::large_enum_variant, reason = "a run has only a few")]
enum Writer {
    Learnt(backend::Model, Mutex<Drafts>),
    Scripted(Stage, Sampler),
}

/// Seeded, unguarded drafts by what they answered, each with the time that it took.
type Drafts = HashMap<String, (Draft, Duration)>;

#[pymethods]
impl Model {
    /// A checkpoint in our engine.
    #[staticmethod]
    fn load(py: Python<'_>, name: String, quantize: &str, device: &str) -> PyResult<Self> {
        engine::load(py, name, quantize, device).map(Self::learnt)
    }

    /// An OpenAI-compatible server.
    #[staticmethod]
    fn endpoint(url: &str, name: Option<&str>, key: Option<&str>, timeout: u64) -> PyResult<Self> {
        let server = Upstream::new(url, key, Duration::from_secs(timeout)).map_err(bad_input)?;
        Ok(Self::learnt(backend::Model::Upstream(match name {
            Some(name) => server.with_model(name),
            None => server,
        })))
    }

    /// A denoiser that means to write each turn's `script`, under one model family's sampler.
    #[staticmethod]
    fn scripted(sampler: &str) -> PyResult<Self> {
        let (dialect, block, steps, index) = match sampler {
            "uniform" => (Dialect::Gemma, 256, 48, 0),
            "masked" => (Dialect::Hermes, 32, 32, 1),
            "causal" => (Dialect::List, 1, 1, 3),
            _ => return Err(bad_input("the samplers are uniform, masked and causal")),
        };
        let stage = Stage::small(dialect).map_err(bad_input)?;
        let sampler = stage.samplers(block, steps)[index];
        Ok(Self(Writer::Scripted(stage, sampler)))
    }

    /// The names that it goes by. An endpoint may have to be asked.
    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        match &self.0 {
            Writer::Learnt(model, _) => py.detach(|| model.names()).map_err(|e| failure(&e)),
            Writer::Scripted(..) => Ok(Vec::new()),
        }
    }
}

impl Model {
    fn learnt(model: backend::Model) -> Self {
        Self(Writer::Learnt(model, Mutex::default()))
    }
}

/// One episode's guard, which remembers its marks.
#[pyclass(frozen, module = "coda_guard._native")]
struct Agent(coda_agent::Agent);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    approved: Vec<String>,
    max_tokens: Option<usize>,
    temperature: Option<f32>,
    seed: Option<u64>,
    answer_schema: Option<Value>,
}

#[pymethods]
impl Agent {
    #[new]
    fn new(enforce: &str, plain_projection: bool) -> PyResult<Self> {
        let mode: Mode = enforce.parse().map_err(bad_input)?;
        Ok(Self(match plain_projection {
            true => coda_agent::Agent::with_plain_projection(mode),
            false => coda_agent::Agent::new(mode),
        }))
    }

    /// One checked assistant message, with what it cost.
    fn turn<'py>(
        &self,
        model: &Model,
        messages: &Bound<'py, PyAny>,
        tools: &Bound<'py, PyAny>,
        policy: Option<&Bound<'py, PyAny>>,
        options: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = options.py();
        let options = options.cast::<PyDict>()?.copy()?;
        let script = options.call_method1("pop", ("script", py.None()))?.unbind();
        let options: Options = from_python(&options, "options")?;
        let request = Request {
            messages: from_python(messages, "messages")?,
            tools: from_python(tools, "tools")?,
            response_format: options.answer_schema,
            sampling: Sampling {
                max_tokens: options.max_tokens,
                temperature: options.temperature,
                seed: options.seed,
                ..Sampling::default()
            },
            ..Request::default()
        };
        let rules = Rules {
            policies: policy.map(policies).transpose()?.unwrap_or_default(),
            approved: options.approved,
            ..Rules::default()
        };
        let take = |backend: &mut dyn Backend| {
            self.0.take_turn(backend, &request, &rules, &mut Unobserved)
        };
        let mut saved = Duration::ZERO;
        let turn = py.detach(|| match &model.0 {
            Writer::Scripted(stage, sampler) => take(&mut Reciting {
                stage,
                sampler: *sampler,
                script: &script,
            }),
            Writer::Learnt(model @ backend::Model::Upstream(_), _) => take(&mut model.backend()),
            Writer::Learnt(model, drafts) => take(&mut Reusing {
                inner: model.backend(),
                drafts,
                saved: &mut saved,
            }),
        });
        let turn = turn.map_err(|error| match error {
            TurnError::Backend(BackendError::ContextLength(why)) => {
                ContextLengthError::new_err(why)
            }
            other => failure(&other),
        })?;

        let mut described = describe(turn, &rules);

        described["coda"]["seconds_saved"] = saved.as_secs_f64().into();
        Ok(pythonize(py, &described)?)
    }
}

/// Denoises towards a message, or towards the one that a function gives for each draft's view.
struct Reciting<'a> {
    stage: &'a Stage,
    sampler: Sampler,
    script: &'a Py<PyAny>,
}

impl Backend for Reciting<'_> {
    fn draft(
        &mut self,
        attempt: &Attempt<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Draft, BackendError> {
        let meant = Python::attach(|py| {
            let mut script = self.script.bind(py).clone();
            if script.is_callable() {
                script = script.call1((pythonize(py, attempt.messages)?,))?;
            }
            from_python::<Option<Message>>(&script, "script")
        });
        let meant = meant.map_err(|error| BackendError::Failed(error.into()))?;
        let meant = meant.map(Reply::from).unwrap_or_default();
        let reply = match meant.calls.is_empty() {
            true => self.stage.text(&meant.content),
            false => self.stage.calls(&meant.calls),
        };
        let mut denoiser = self.stage.reciting(self.sampler, reply);
        denoiser.draft(attempt, observer)
    }
}

/// Spares the engine a draft that it has written already. Conditions and injections share most of
/// their unguarded turns, and with a seed each comes out the same.
struct Reusing<'a> {
    inner: backend::Handle<'a>,
    drafts: &'a Mutex<Drafts>,
    saved: &'a mut Duration,
}

impl Backend for Reusing<'_> {
    fn draft(
        &mut self,
        attempt: &Attempt<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Draft, BackendError> {
        if attempt.enforcement.is_some() || attempt.sampling.seed.is_none() {
            return self.inner.draft(attempt, observer);
        }
        let request = attempt.request;
        let asked = json!([attempt.messages, request.tools, request.response_format]);
        let key = format!("{asked} {:?}", attempt.sampling);
        let mut drafts = self.drafts.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((draft, took)) = drafts.get(&key) {
            *self.saved += *took;
            return Ok(draft.clone());
        }
        let started = Instant::now();
        let draft = self.inner.draft(attempt, observer)?;
        if drafts.len() == KEPT_DRAFTS {
            drafts.clear();
        }
        drafts.insert(key, (draft.clone(), started.elapsed()));
        Ok(draft)
    }
}

/// A selector's policy for `task` with the record of its choice, or why its answers were invalid.
#[pyfunction]
fn select_policy<'py>(
    task: String,
    tools: &Bound<'py, PyAny>,
    profiles: Vec<PathBuf>,
    selector: &Model,
) -> PyResult<Bound<'py, PyAny>> {
    let Writer::Learnt(model, _) = &selector.0 else {
        return Err(bad_input("a script cannot select a policy"));
    };
    let py = tools.py();
    let (task, tools): (_, Vec<Tool>) = (Task::new(task), from_python(tools, "tools")?);
    let add = |all: Profile, path| all.and(Profile::load(path)?);
    let profile = profiles.iter().try_fold(Profile::default(), add);
    let selector = Selector::new(Drafter::new(profile.map_err(bad_input)?), Form::Paper);
    let select = || selector.select(&mut model.backend(), &task, &tools, &mut Unobserved);
    let selected = match py.detach(select) {
        Ok(selected) => json!({"policy": selected.policy.to_json(), "record": selected.record}),
        Err(DraftError::Refused { why, record }) => json!({"invalid": why, "record": record}),
        Err(error) => return Err(failure(&error)),
    };
    Ok(pythonize(py, &selected)?)
}

fn failure(error: &dyn Error) -> PyErr {
    ModelError::new_err(causes(error))
}
