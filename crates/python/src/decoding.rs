//! The step-level guard.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use coda_agent::{Lexicon, Local, Order, Unobserved};
use coda_chat::Chat;
use coda_step::TokenId;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use rustc_hash::FxHashMap;

use crate::convert::bad_input;
use crate::relay::{Event, Input, Job, Pass};
use crate::turn::{Agents, Asked, describe};

/// These hand the turn over, though published configurations leave them out of their stop tokens.
const HANDOVERS: [&str; 2] = ["<|tool_response>", "<|role_end|>"];

/// One model's tokens and template, and the memory of what its turns have hidden.
#[pyclass(frozen, module = "coda_guard._native")]
pub struct Guard {
    lexicon: Arc<Lexicon>,
    #[pyo3(get)]
    stop_tokens: Vec<TokenId>,
    agents: Agents,
    latest: Mutex<Option<Arc<Asked>>>,
}

#[pymethods]
impl Guard {
    #[new]
    fn new(
        py: Python<'_>,
        tokenizer: &[u8],
        config: Option<&[u8]>,
        template: Option<&[u8]>,
        eos_token: Option<&str>,
        mut stop_tokens: Vec<TokenId>,
    ) -> PyResult<Self> {
        py.detach(|| {
            let chat = Chat::new(tokenizer, config, template).map_err(bad_input)?;
            for name in eos_token.into_iter().chain(HANDOVERS) {
                let token = chat.vocabulary().control(name);
                stop_tokens.extend(token.filter(|token| !stop_tokens.contains(token)));
            }
            if stop_tokens.is_empty() {
                let message = "no token ends this model's replies; pass `stop_tokens`";
                return Err(PyValueError::new_err(message));
            }
            Ok(Self {
                lexicon: Lexicon::new(chat, &stop_tokens).into(),
                stop_tokens,
                agents: Agents::default(),
                latest: Mutex::default(),
            })
        })
    }

    /// A whole turn: drafts, recovery and the final check.
    fn turn(
        &self,
        messages: &Bound<'_, PyAny>,
        tools: &Bound<'_, PyAny>,
        policy: Option<&Bound<'_, PyAny>>,
        options: &Bound<'_, PyAny>,
    ) -> PyResult<Decoding> {
        let py = options.py();
        // Freed here, where its memory is wanted again, and not while a reply waits to go out.
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest().take();
        let asked = Arc::new(self.agents.read(messages, tools, policy, options)?);
        *latest() = Some(asked.clone());
        let lexicon = self.lexicon.clone();
        let job = Job::new(
            self.stop_tokens.clone(),
            asked.context_length,
            move |relay| {
                let Asked {
                    request,
                    rules,
                    agent,
                    ..
                } = &*asked;
                let mut backend = Local::with_lexicon(relay, lexicon);
                let turn = agent.take_turn(&mut backend, request, rules, &mut Unobserved);
                Ok(describe(turn.map_err(bad_input)?, rules))
            },
        );
        Decoding::start(py, job?)
    }

    /// One draft for `coda serve`, which does the recovery and the final check itself.
    fn draft(&self, py: Python<'_>, order: &str) -> PyResult<Decoding> {
        let order = Order::read(order).map_err(bad_input)?;
        let lexicon = self.lexicon.clone();
        let job = Job::new(self.stop_tokens.clone(), None, move |relay| {
            let report = order.fill(&mut Local::with_lexicon(relay, lexicon));
            Ok(report.map_err(bad_input)?.into())
        });
        Decoding::start(py, job?)
    }
}

/// The guard's answer to one pass.
#[pyclass(frozen, get_all, module = "coda_guard")]
pub struct Steer {
    /// By position, the `(token, log-probability)` pairs that replace a row, likeliest first.
    rows: Py<PyDict>,
    /// Positions to re-noise or remask, with their self-conditioning zeroed.
    reopen: Py<PyList>,
    /// The block must not stop early on this pass.
    hold: bool,
    /// The draft is abandoned: commit the block as it is.
    halt: bool,
}

/// A job in progress, and the tokens that its model is to continue.
#[pyclass(unsendable, module = "coda_guard._native")]
pub struct Decoding {
    job: Job,
    #[pyo3(get)]
    context: Vec<TokenId>,
    prompt_length: usize,
    max_tokens: usize,
    /// Drafts begun.
    #[pyo3(get)]
    attempts: usize,
    #[pyo3(get)]
    seed: Option<u64>,
    #[pyo3(get)]
    result: Option<Py<PyAny>>,
    /// The pair for each token that a row has been certain of. Such rows recur on every pass.
    certainties: FxHashMap<TokenId, Py<PyTuple>>,
}

#[pymethods]
impl Decoding {
    #[getter]
    fn reply(&self) -> Vec<TokenId> {
        self.context[self.prompt_length..].into()
    }

    #[getter]
    fn room(&self) -> usize {
        self.max_tokens - (self.context.len() - self.prompt_length)
    }

    fn steer(
        &mut self,
        tokens: Vec<TokenId>,
        filled: Vec<bool>,
        proposal: &Bound<'_, PyAny>,
    ) -> PyResult<Steer> {
        let py = proposal.py();
        let input = Input::Steer(pass(tokens, filled)?);
        let Event::Steered(steer) = self.job.resume(input, proposal)? else {
            unreachable!("a relay answers a pass before anything else");
        };
        let rows = PyDict::new(py);
        for row in steer.rows {
            rows.set_item(row.position, self.weights(py, row.weights)?)?;
        }
        Ok(Steer {
            rows: rows.unbind(),
            reopen: PyList::new(py, steer.reopen)?.unbind(),
            hold: steer.hold,
            halt: steer.halt,
        })
    }

    /// Whether decoding goes on with the block appended as it is.
    fn commit(
        &mut self,
        tokens: Vec<TokenId>,
        filled: Vec<bool>,
        proposal: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        let input = Input::Commit(pass(tokens.clone(), filled)?);
        let event = self.job.resume(input, proposal)?;
        let committed = self.context.len() - self.prompt_length;
        let is_appended = matches!(&event,
            Event::Reply { keep, tokens: added } if *keep == committed && *added == tokens);
        self.follow(proposal.py(), event)?;
        Ok(is_appended)
    }

    /// Ends the draft as if it had reached its token limit.
    fn cut(&mut self, py: Python<'_>) -> PyResult<()> {
        let event = self.job.resume(Input::Cut, py.None().bind(py))?;
        self.follow(py, event)
    }
}

impl Decoding {
    fn start(py: Python<'_>, mut job: Job) -> PyResult<Self> {
        let event = job.resume(Input::Start, py.None().bind(py))?;
        let mut decoding = Self {
            job,
            context: Vec::new(),
            prompt_length: 0,
            max_tokens: 0,
            attempts: 0,
            seed: None,
            result: None,
            certainties: FxHashMap::default(),
        };
        decoding.follow(py, event)?;
        Ok(decoding)
    }

    fn weights<'py>(
        &mut self,
        py: Python<'py>,
        weights: Vec<(TokenId, f32)>,
    ) -> PyResult<Bound<'py, PyList>> {
        let [certainty @ (token, 0.0)] = weights[..] else {
            return PyList::new(py, weights);
        };
        let pair = match self.certainties.entry(token) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(certainty.into_pyobject(py)?.unbind()),
        };
        PyList::new(py, [&*pair])
    }

    fn follow(&mut self, py: Python<'_>, event: Event) -> PyResult<()> {
        match event {
            Event::Prompt {
                tokens,
                max_tokens,
                seed,
            } => {
                (self.prompt_length, self.context) = (tokens.len(), tokens);
                (self.max_tokens, self.seed) = (max_tokens, seed);
                self.attempts += 1;
            }
            Event::Reply { keep, tokens } => {
                self.context.truncate(self.prompt_length + keep);
                self.context.extend(tokens);
            }
            Event::Done(result) => self.result = Some(pythonize::pythonize(py, &result)?.unbind()),
            Event::Steered(_) => {}
        }
        Ok(())
    }
}

fn pass(tokens: Vec<TokenId>, filled: Vec<bool>) -> PyResult<Pass> {
    if tokens.is_empty() || !filled.is_empty() && filled.len() != tokens.len() {
        return Err(PyValueError::new_err(
            "a block needs at least one token, and `filled` one flag for each",
        ));
    }
    Ok(Pass { tokens, filled })
}
