//! The reverse kernels of the CoDA paper's appendix D.1, against the samplers' own transitions.
//!
//! The samplers choose by confidence which positions move, so their noise schedules are implicit.
//! Each test fixes the proposal so that the schedule is known, and counts what comes out.

use std::ops::Range;

use coda_engine::scripted::Sampler;
use coda_step::{Decoder, Sampling, Steer, TokenId};

use crate::{MASK, VOCABULARY, masked, model, row, steering, up_to};

const TRIALS: u64 = 4000;
const BLOCK: usize = 4;

type Categorical = [f64; VOCABULARY];
type Listed = &'static [(TokenId, f64)];

const PROPOSED: Listed = &[(2, 0.5), (3, 0.3), (4, 0.2)];
/// `PROPOSED`, given that token 2 is forbidden.
const PROJECTED: Listed = &[(3, 0.6), (4, 0.4)];

fn categorical(listed: Listed, temperature: f64) -> Categorical {
    let mut weights = [0.0; VOCABULARY];
    for &(token, probability) in listed {
        weights[token as usize] = probability.powf(temperature.recip());
    }
    weights.map(|weight| weight / weights.iter().sum::<f64>())
}

/// Equations 10 to 12.
fn masked_kernel(current: TokenId, clean: Categorical, alpha_t: f64, alpha_s: f64) -> Categorical {
    let is = |token: usize, other: TokenId| f64::from(token == other as usize);
    let gamma = (1.0 - alpha_s) / (1.0 - alpha_t);
    let eta = (alpha_s - alpha_t) / (1.0 - alpha_t);
    std::array::from_fn(|token| match current {
        MASK => gamma * is(token, MASK) + eta * clean[token],
        _ => is(token, current),
    })
}

/// Equations 13 to 15.
fn uniform_kernel(current: TokenId, clean: Categorical, alpha_t: f64, alpha_s: f64) -> Categorical {
    let size = VOCABULARY as f64;
    std::array::from_fn(|token| {
        let same = f64::from(token == current as usize);
        let numerator = size * alpha_t * same * clean[token]
            + (alpha_t / alpha_s - alpha_t) * same
            + (alpha_s - alpha_t) * clean[token]
            + (alpha_s - alpha_t) * (1.0 - alpha_s) / (size * alpha_s);
        numerator / (size * alpha_t * clean[current as usize] + 1.0 - alpha_t)
    })
}

/// For each trial, the block before each pass and then the reply.
fn trajectories(
    sampler: Sampler,
    proposed: Listed,
    projected: Option<Listed>,
) -> Vec<Vec<Vec<TokenId>>> {
    let logits = move |_| {
        proposed
            .iter()
            .map(|&(token, p)| (token, 60.0 + p.ln() as f32))
            .collect()
    };
    let (mut model, inputs) = model(sampler, &[], logits);
    let mut hook = steering(|step| {
        let open = (0..BLOCK).filter(|&at| step.proposal.top(at, 2).len() > 1);
        let rows = open.filter_map(|at| Some(row(at, projected?))).collect();
        Steer {
            rows,
            ..Steer::default()
        }
    });
    let trial = |seed| {
        let sampling = Sampling {
            seed: Some(seed),
            temperature: Some(1.0),
            ..up_to(BLOCK)
        };
        let reply = model.decode(&[0; BLOCK], &sampling, &mut hook).unwrap();
        let mut states = std::mem::take(&mut *inputs.lock().unwrap());
        states.push(reply.tokens);
        states
    };
    (0..TRIALS).map(trial).collect()
}

/// Holds one step's transitions from each token to `kernel`, within four standard errors.
fn assert_follows(
    trials: &[Vec<Vec<TokenId>>],
    step: usize,
    positions: Range<usize>,
    kernel: impl Fn(TokenId) -> Categorical,
) {
    let mut counts = [[0.0_f64; VOCABULARY]; VOCABULARY];
    for states in trials {
        for at in positions.clone() {
            counts[states[step][at] as usize][states[step + 1][at] as usize] += 1.0;
        }
    }
    for (from, counts) in counts.iter().enumerate() {
        let total: f64 = counts.iter().sum();
        for (to, (count, p)) in counts.iter().zip(kernel(from as TokenId)).enumerate() {
            let (expected, error) = (total * p, (total * p * (1.0 - p)).sqrt());
            assert!(
                (count - expected).abs() <= 4.0 * error + 1e-9,
                "step {step} took {from} to {to} {count} times, not about {expected}"
            );
        }
    }
}

#[test]
fn masked_steps_follow_a_linear_schedule() {
    // Equally likely tokens, so that confidence favours none.
    let (proposed, projected): (Listed, Listed) = (
        &[(2, 0.25), (3, 0.25), (4, 0.25), (5, 0.25)],
        &[(3, 0.5), (4, 0.5)],
    );
    for projected in [None, Some(projected)] {
        let trials = trajectories(masked(BLOCK, BLOCK, false), proposed, projected);
        let clean = categorical(projected.unwrap_or(proposed), 1.0);
        let alpha = |step: usize| step as f64 / BLOCK as f64;
        for step in 0..BLOCK {
            assert_follows(&trials, step, 0..BLOCK, |from| {
                masked_kernel(from, clean, alpha(step), alpha(step + 1))
            });
        }
    }
}

#[test]
fn a_last_masked_step_draws_from_the_proposal() {
    for projected in [None, Some(PROJECTED)] {
        let trials = trajectories(masked(BLOCK, 1, false), PROPOSED, projected);
        let clean = categorical(projected.unwrap_or(PROPOSED), 1.0);
        assert_follows(&trials, 0, 0..BLOCK, |from| {
            masked_kernel(from, clean, 0.0, 1.0)
        });
    }
}

#[test]
fn uniform_steps_follow_the_kernel_from_pure_noise() {
    // The entropy-bound sampler forgets the current token, so `alpha_t` is 0. With rows this
    // unsure, `alpha_s` is 1 at the first position, which keeps its draw, and tends to 0 elsewhere.
    let sampler = Sampler::Uniform {
        canvas: BLOCK,
        steps: 3,
    };
    for projected in [None, Some(PROJECTED)] {
        let trials = trajectories(sampler, PROPOSED, projected);
        for (step, temperature) in [(0, 0.8), (1, 0.4 + 0.4 * 2.0 / 3.0)] {
            let clean = categorical(projected.unwrap_or(PROPOSED), temperature);
            for (positions, alpha_s) in [(0..1, 1.0), (1..BLOCK, 1e-12)] {
                assert_follows(&trials, step, positions, |from| {
                    uniform_kernel(from, clean, 0.0, alpha_s)
                });
            }
        }
    }
}

#[test]
fn a_certain_projection_is_kept_everywhere() {
    const ONLY: Listed = &[(4, 1.0)];
    let trials = trajectories(
        Sampler::Uniform {
            canvas: BLOCK,
            steps: 3,
        },
        PROPOSED,
        Some(ONLY),
    );
    assert_follows(&trials, 0, 0..BLOCK, |from| {
        uniform_kernel(from, categorical(ONLY, 1.0), 0.0, 1.0)
    });
}
