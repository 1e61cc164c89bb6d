//! Whole turns on our own engine.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use coda::backend::{self, Model};
use coda_agent::{BackendError, Observer, TurnError};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pythonize::pythonize;

use crate::convert::{bad_input, causes};
use crate::turn::{Agents, describe};

/// Looking for a signal takes the interpreter's lock, which another thread may hold for a while.
const SIGNAL_POLL: Duration = Duration::from_millis(100);

/// A loaded model, and the memory of what its turns have hidden.
#[pyclass(frozen, module = "coda_guard._native")]
pub struct Engine {
    model: Model,
    agents: Agents,
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, name: String, quantize: &str, device: &str) -> PyResult<Self> {
        Ok(Self {
            model: load(py, name, quantize, device)?,
            agents: Agents::default(),
        })
    }

    /// `choice` is the temperature and `top_p`.
    fn generate<'py>(
        &self,
        messages: &Bound<'py, PyAny>,
        tools: &Bound<'py, PyAny>,
        policy: Option<&Bound<'py, PyAny>>,
        options: &Bound<'py, PyAny>,
        choice: (Option<f32>, Option<f32>),
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = options.py();
        let mut asked = self.agents.read(messages, tools, policy, options)?;
        if asked.context_length.is_some() {
            return Err(bad_input(
                "an engine takes `context_length` from its model's config",
            ));
        }
        let sampling = &mut asked.request.sampling;
        (sampling.temperature, sampling.top_p) = choice;
        let turn = py.detach(|| {
            let mut signals = Signals {
                polled: Instant::now().into(),
                raised: OnceCell::new(),
            };
            let backend = &mut self.model.backend();
            let turn = (asked.agent).take_turn(backend, &asked.request, &asked.rules, &mut signals);
            signals.raised.take().map_or(turn.map_err(raise), Err)
        })?;
        Ok(pythonize(py, &describe(turn, &asked.rules))?)
    }
}

/// Loads a bundled model, a folder or a model on the hub.
pub fn load(py: Python<'_>, name: String, quantize: &str, device: &str) -> PyResult<Model> {
    let quantize = quantize.parse().map_err(bad_input)?;
    let device = device.parse().map_err(bad_input)?;
    let engine = py.detach(|| backend::load_on(&name, quantize, device));
    let engine = engine.map_err(|error| bad_input(causes(error.as_ref())))?;
    let engine = Box::new(engine.into());
    Ok(Model::Local { name, engine })
}

fn raise(error: TurnError) -> PyErr {
    match error {
        TurnError::Backend(BackendError::Failed(_)) => PyRuntimeError::new_err(causes(&error)),
        _ => bad_input(causes(&error)),
    }
}

/// Cancels a turn when a signal's handler raises, as Ctrl-C's does.
struct Signals {
    polled: Cell<Instant>,
    raised: OnceCell<PyErr>,
}

impl Observer for Signals {
    fn is_cancelled(&self) -> bool {
        if self.polled.get().elapsed() > SIGNAL_POLL {
            if let Err(error) = Python::attach(|py| py.check_signals()) {
                self.raised.get_or_init(|| error);
            }
            self.polled.set(Instant::now());
        }
        self.raised.get().is_some()
    }
}
