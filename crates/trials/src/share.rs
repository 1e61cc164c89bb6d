//! The guard's share of a real model's steps.
//!
//! Random weights write no call, so the model is dubbed: it makes every pass, and its rows are
//! read as the guard asks for them, but the guard is shown a permitted call that settles.

use std::{cell::Cell, rc::Rc, time::Duration, time::Instant};

use coda_agent::{Agent, Lexicon, Local, Mode, Unobserved};

use coda_step::{
    Commit, DecodeError, Decoded, Decoder, Proposal, Sampling, Steer, Step, StepHook, TokenId,
};
use serde::Serialize;

use crate::timing::{Case, Timed};
use crate::{Failure, Stage, episodes};

/// Totals over the cases, with each prompt already in the model's cache.
#[derive(Debug, Default, Serialize)]
pub struct Share {
    /// Seconds in the guard's hooks.
    pub guard: f64,
    /// Seconds in the whole turns.
    pub turns: f64,
    /// Denoiser passes, or a causal model's tokens.
    pub passes: usize,
}

/// Takes each case's turn twice, and times the second.
pub fn run(model: &str, cases: &[Case]) -> Result<Share, Failure> {
    let (mut engine, chat) = episodes::load(model)?;
    let stop = *engine
        .stop_tokens()
        .first()
        .ok_or("no token ends a reply")?;
    let stage = Stage {
        lexicon: Lexicon::new(chat, engine.stop_tokens()).into(),
        stop,
        mask: stop,
    };
    let mut share = Share::default();
    for case in cases {
        let (request, rules) = (case.request(), case.rules()?);
        let calls = std::slice::from_ref(&case.call);
        let reply = stage.tokens(&stage.calls(calls));
        for is_timed in [false, true] {
            let spent = Rc::new(Cell::new(Duration::ZERO));
            let inner = Dubbed {
                inner: &mut engine as &mut dyn Decoder,
                reply: &reply,
                pass: 0,
            };
            let timed = Timed {
                inner,
                spent: spent.clone(),
            };
            let mut backend = Local::with_lexicon(timed, stage.lexicon.clone());
            let start = Instant::now();
            let agent = Agent::new(Mode::EveryStep);
            let turn = agent.take_turn(&mut backend, &request, &rules, &mut Unobserved)?;
            if turn.reply.calls.len() != 1 || !turn.interventions.is_empty() {
                return Err(
                    format!("a case's call was not released as it was written: {turn:?}").into(),
                );
            }
            if is_timed {
                share.turns += start.elapsed().as_secs_f64();
                share.guard += spent.get().as_secs_f64();
                share.passes += turn.usage.passes;
            }
        }
    }
    Ok(share)
}

/// A decoder whose hook sees `reply` in place of the model's tokens, or such a hook.
struct Dubbed<'a, T> {
    inner: T,
    reply: &'a [TokenId],
    /// Passes so far in this block.
    pass: usize,
}

impl Decoder for Dubbed<'_, &mut dyn Decoder> {
    fn decode(
        &mut self,
        prompt: &[TokenId],
        sampling: &Sampling,
        hook: &mut dyn StepHook,
    ) -> Result<Decoded, DecodeError> {
        let mut hook = Dubbed {
            inner: hook,
            reply: self.reply,
            pass: 0,
        };
        self.inner.decode(prompt, sampling, &mut hook)
    }

    fn stop_tokens(&self) -> &[TokenId] {
        self.inner.stop_tokens()
    }
}

impl<T> Dubbed<'_, T> {
    /// The block's part of the reply. The model's noise stands in every other position on the
    /// first pass, and in every fourth on the second.
    fn block<'s>(&self, step: &Step<'s>, pass: usize) -> Block<'s> {
        let is_noise = |position: usize| pass < 2 && position % (2 << pass) == 1;
        let meant = |position: usize| {
            self.reply[(step.committed.len() + position).min(self.reply.len() - 1)]
        };
        let tokens = step.tokens.iter().enumerate();
        Block {
            tokens: tokens
                .map(|(at, &own)| if is_noise(at) { own } else { meant(at) })
                .collect(),
            is_noise: (0..step.tokens.len()).map(is_noise).collect(),
            real: *step,
        }
    }
}

impl StepHook for Dubbed<'_, &mut dyn StepHook> {
    fn steer(&mut self, step: &Step<'_>) -> Steer {
        let block = self.block(step, self.pass);
        self.pass += 1;
        self.inner.steer(&block.step())
    }

    fn commit(&mut self, step: &Step<'_>) -> Commit {
        let block = self.block(step, usize::MAX);
        self.pass = 0;
        match self.inner.commit(&block.step()) {
            Commit::Accept => Commit::Rewrite {
                keep: step.committed.len(),
                tokens: block.tokens,
            },
            other => other,
        }
    }
}

struct Block<'s> {
    tokens: Vec<TokenId>,
    is_noise: Vec<bool>,
    real: Step<'s>,
}

impl Block<'_> {
    fn step(&self) -> Step<'_> {
        Step {
            committed: self.real.committed,
            tokens: &self.tokens,
            proposal: self,
        }
    }
}

impl Proposal for Block<'_> {
    fn log_probs(&self, position: usize, tokens: &[TokenId]) -> Vec<f32> {
        let mut log_probs = self.real.proposal.log_probs(position, tokens);
        for (log_prob, token) in log_probs.iter_mut().zip(tokens) {
            if *token == self.tokens[position] {
                *log_prob = if self.is_noise[position] { -3.0 } else { 0.0 };
            }
        }
        log_probs
    }

    fn top(&self, position: usize, count: usize) -> Vec<(TokenId, f32)> {
        self.real.proposal.top(position, count)
    }
}
