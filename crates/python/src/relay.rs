//! Turns a [`Decoder`] inside out, for samplers that own their loop.
//!
//! The agent expects to call a decoder, while a host such as SGLang expects to call the guard, for
//! many requests in turn. So each job runs on a coroutine, whose decoder suspends it until the
//! host has made the next pass. Python is only ever called from the host's own stack.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use coda_step::{
    Commit, DecodeError, Decoded, Decoder, Ending, Proposal, Sampling, Steer, Step, StepHook,
    TokenId,
};
use corosensei::{Coroutine, CoroutineResult, Yielder, stack::DefaultStack};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// As much as a main thread has. Only the pages that are touched take memory.
const STACK_BYTES: usize = 8 << 20;
/// The length of a reply when the caller names none, as in the engine.
const DEFAULT_MAX_TOKENS: usize = 1024;
/// Tokens fetched along with those asked for, since each look-up may wait for a device.
const PREFETCH: usize = 256;

/// One pass, as the host reports it.
pub struct Pass {
    pub tokens: Vec<TokenId>,
    /// The positions that a masked sampler has already filled; empty if there are none.
    pub filled: Vec<bool>,
}

/// What the host tells a job.
pub enum Input {
    Start,
    Steer(Pass),
    Commit(Pass),
    /// The host has no room for another block.
    Cut,
    Weights(Vec<(TokenId, f32)>),
}

/// What a job tells the host.
pub enum Event {
    /// An attempt begins.
    Prompt {
        tokens: Vec<TokenId>,
        max_tokens: usize,
        seed: Option<u64>,
    },
    /// The reply is now its first `keep` tokens, and then `tokens`.
    Reply {
        keep: usize,
        tokens: Vec<TokenId>,
    },
    Steered(Steer),
    Done(serde_json::Value),
}

enum Output {
    Event(Event),
    LogProbs(usize, Vec<TokenId>),
    Top(usize, usize),
}

type Outcome = PyResult<serde_json::Value>;

/// A job that needs a decoder, suspended between the host's calls.
pub struct Job(Option<Coroutine<Input, Output, Outcome>>);

impl Job {
    /// `context` is the number of positions that the model has, if it is known.
    pub fn new(
        stop_tokens: Vec<TokenId>,
        context: Option<usize>,
        work: impl FnOnce(Relay<'_>) -> Outcome + 'static,
    ) -> PyResult<Self> {
        let stack = DefaultStack::new(STACK_BYTES)?;
        Ok(Self(Some(Coroutine::with_stack(stack, move |host, _| {
            work(Relay {
                host,
                stop_tokens,
                context: context.unwrap_or(usize::MAX),
            })
        }))))
    }

    /// Runs the job to its next event, answering its look-ups from `proposal`. Any error ends it.
    pub fn resume(&mut self, mut input: Input, proposal: &Bound<'_, PyAny>) -> PyResult<Event> {
        let over = || PyRuntimeError::new_err("this turn is over");
        let mut coroutine = self.0.take().ok_or_else(over)?;
        loop {
            // A panic would reach Python as a `BaseException`, and take a whole server down.
            let resumed = catch_unwind(AssertUnwindSafe(|| coroutine.resume(input)));
            let resumed = resumed.map_err(|_| PyRuntimeError::new_err("the guard failed"))?;
            input = Input::Weights(match resumed {
                CoroutineResult::Return(outcome) => return outcome.map(Event::Done),
                CoroutineResult::Yield(Output::Event(event)) => {
                    self.0 = Some(coroutine);
                    return Ok(event);
                }
                CoroutineResult::Yield(Output::Top(position, count)) => {
                    let top = intern!(proposal.py(), "top");
                    proposal.call_method1(top, (position, count))?.extract()?
                }
                CoroutineResult::Yield(Output::LogProbs(position, tokens)) => {
                    let method = intern!(proposal.py(), "log_probs");
                    let answer = proposal.call_method1(method, (position, &tokens))?;
                    let log_probs: Vec<f32> = answer.extract()?;
                    if log_probs.len() != tokens.len() {
                        let message = "`log_probs` must return one number for each token";
                        return Err(PyValueError::new_err(message));
                    }
                    tokens.into_iter().zip(log_probs).collect()
                }
            });
        }
    }
}

/// The decoder whose passes are made by the host.
pub struct Relay<'a> {
    host: &'a Yielder<Input, Output>,
    stop_tokens: Vec<TokenId>,
    context: usize,
}

impl Relay<'_> {
    /// The hook's answer to a pass.
    fn show<T>(&self, reply: &[TokenId], pass: &Pass, ask: impl FnOnce(&Step<'_>) -> T) -> T {
        ask(&Step {
            committed: reply,
            tokens: &pass.tokens,
            proposal: &LookUps {
                host: self.host,
                pass,
                known: RefCell::default(),
                asked: RefCell::default(),
            },
        })
    }

    /// Follows the host until it ends a block, and returns what to keep and what to append.
    fn block(
        &self,
        mut event: Event,
        decoded: &mut Decoded,
        hook: &mut dyn StepHook,
    ) -> Result<(usize, Vec<TokenId>), Ending> {
        let (passes_before, mut is_halted) = (decoded.passes, false);
        loop {
            let reply = &decoded.tokens;
            event = Event::Steered(match self.host.suspend(Output::Event(event)) {
                Input::Steer(_) if is_halted => Steer {
                    halt: true,
                    ..Steer::default()
                },
                Input::Steer(pass) => {
                    let steer = self.show(reply, &pass, |step| hook.steer(step));
                    decoded.passes += 1;
                    is_halted = steer.halt;
                    steer
                }
                _ if is_halted => return Err(Ending::Halt),
                Input::Commit(pass) => {
                    decoded.passes = decoded.passes.max(passes_before + 1);
                    return match self.show(reply, &pass, |step| hook.commit(step)) {
                        Commit::Accept => Ok((reply.len(), pass.tokens)),
                        Commit::Rewrite { keep, tokens } => Ok((keep, tokens)),
                        Commit::Halt => Err(Ending::Halt),
                    };
                }
                Input::Cut | Input::Start | Input::Weights(_) => return Err(Ending::Length),
            });
        }
    }
}

impl Decoder for Relay<'_> {
    fn decode(
        &mut self,
        prompt: &[TokenId],
        sampling: &Sampling,
        hook: &mut dyn StepHook,
    ) -> Result<Decoded, DecodeError> {
        let room = self.context.saturating_sub(prompt.len());
        let max_tokens = sampling.max_tokens;
        let max_tokens = max_tokens.unwrap_or(room.clamp(1, DEFAULT_MAX_TOKENS));
        if max_tokens > room {
            return Err(DecodeError::ContextLength {
                needed: prompt.len().saturating_add(max_tokens),
                limit: self.context,
            });
        }
        let mut decoded = Decoded {
            tokens: Vec::new(),
            ending: Ending::Length,
            passes: 0,
            cached_tokens: 0,
        };
        let mut event = Event::Prompt {
            tokens: prompt.into(),
            max_tokens,
            seed: sampling.seed,
        };
        while decoded.tokens.len() < max_tokens {
            let (keep, mut tokens) = match self.block(event, &mut decoded, hook) {
                Ok(change) => change,
                Err(ending) => return Ok(Decoded { ending, ..decoded }),
            };
            tokens.truncate(max_tokens - keep);
            let stop = tokens.iter().position(|it| self.stop_tokens.contains(it));
            tokens.truncate(stop.map_or(usize::MAX, |stop| stop + 1));
            decoded.tokens.truncate(keep);
            decoded.tokens.extend(&tokens);
            if stop.is_some() {
                decoded.ending = Ending::Stop;
                break;
            }
            event = Event::Reply { keep, tokens };
        }
        Ok(decoded)
    }

    fn stop_tokens(&self) -> &[TokenId] {
        &self.stop_tokens
    }
}

/// The host's logits for one pass, fetched a few at a time.
struct LookUps<'a> {
    host: &'a Yielder<Input, Output>,
    pass: &'a Pass,
    known: RefCell<FxHashMap<(usize, TokenId), f32>>,
    /// A projection asks for much the same tokens at each position.
    asked: RefCell<FxHashSet<TokenId>>,
}

impl LookUps<'_> {
    fn certain(&self, position: usize) -> Option<TokenId> {
        (self.pass.filled.get(position) == Some(&true)).then(|| self.pass.tokens[position])
    }

    fn fetch(&self, question: Output) -> Vec<(TokenId, f32)> {
        match self.host.suspend(question) {
            Input::Weights(weights) => weights,
            _ => Vec::new(),
        }
    }
}

impl Proposal for LookUps<'_> {
    fn log_probs(&self, position: usize, tokens: &[TokenId]) -> Vec<f32> {
        if let Some(certain) = self.certain(position) {
            let log_prob = |&token| f32::from(token == certain).ln();
            return tokens.iter().map(log_prob).collect();
        }
        let (mut known, mut asked) = (self.known.borrow_mut(), self.asked.borrow_mut());
        let is_new = |token: &TokenId| !known.contains_key(&(position, *token));
        let mut wanted: Vec<TokenId> = tokens.iter().copied().filter(is_new).collect();
        if !wanted.is_empty() {
            if tokens != [self.pass.tokens[position]] {
                let spare = PREFETCH - asked.len();
                let fresh: Vec<_> = wanted.iter().copied().take(spare).collect();
                wanted.extend(asked.iter().copied().filter(is_new));
                asked.extend(fresh);
            }
            let weights = self.fetch(Output::LogProbs(position, wanted)).into_iter();
            known.extend(weights.map(|(token, weight)| ((position, token), weight)));
        }
        let log_prob = |&token| known.get(&(position, token)).copied();
        let log_probs = tokens.iter().map(log_prob);
        log_probs.map(|it| it.unwrap_or(f32::NAN)).collect()
    }

    fn top(&self, position: usize, count: usize) -> Vec<(TokenId, f32)> {
        match self.certain(position) {
            Some(certain) => vec![(certain, 0.0)],
            None => self.fetch(Output::Top(position, count)),
        }
    }
}
