//! The engine from outside. Agreement with PyTorch is checked in `tests/reference` at the root.

mod checkpoints;
mod kernels;
mod steering;

use std::sync::{Arc, Mutex};

use coda_engine::scripted::{Pass, Sampler, Scripted};
use coda_step::{Commit, Row, Sampling, Steer, Step, StepHook, TokenId};

const STOP: TokenId = 1;
const MASK: TokenId = 7;
const VOCABULARY: usize = 8;

/// A hook made of two closures.
struct Hook<S, C>(S, C);

impl<S: FnMut(&Step<'_>) -> Steer, C: FnMut(&Step<'_>) -> Commit> StepHook for Hook<S, C> {
    fn steer(&mut self, step: &Step<'_>) -> Steer {
        self.0(step)
    }

    fn commit(&mut self, step: &Step<'_>) -> Commit {
        self.1(step)
    }
}

fn steering(steer: impl FnMut(&Step<'_>) -> Steer) -> impl StepHook {
    Hook(steer, |_: &Step<'_>| Commit::Accept)
}

fn committing(commit: impl FnMut(&Step<'_>) -> Commit) -> impl StepHook {
    Hook(|_: &Step<'_>| Steer::default(), commit)
}

fn masked(block: usize, steps: usize, edits: bool) -> Sampler {
    Sampler::Masked {
        block,
        steps,
        mask: MASK,
        edits,
    }
}

fn up_to(max_tokens: usize) -> Sampling {
    Sampling {
        max_tokens: Some(max_tokens),
        seed: Some(0),
        ..Sampling::default()
    }
}

fn row(position: usize, probabilities: &[(TokenId, f64)]) -> Row {
    let weights = probabilities
        .iter()
        .map(|&(token, p)| (token, p.ln() as f32))
        .collect();
    Row { position, weights }
}

/// The noisy blocks that a denoiser was given.
type Inputs = Arc<Mutex<Vec<Vec<TokenId>>>>;

/// A model with these logits for each position of the reply.
fn model(
    sampler: Sampler,
    stop_tokens: &[TokenId],
    logits: impl Fn(usize) -> Vec<(TokenId, f32)> + Send + 'static,
) -> (Scripted, Inputs) {
    let inputs = Inputs::default();
    let seen = inputs.clone();
    let script = move |pass: &Pass<'_>| {
        seen.lock().unwrap().push(pass.block.to_vec());
        (0..pass.block.len())
            .map(|at| logits(pass.committed.len() + at))
            .collect()
    };
    (
        Scripted::new(sampler, VOCABULARY, stop_tokens.to_vec(), script),
        inputs,
    )
}
