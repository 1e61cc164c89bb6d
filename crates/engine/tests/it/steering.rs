//! Each sampler keeps the contract of `coda_step`.

use coda_engine::scripted::{Sampler, Scripted};
use coda_step::{Commit, DecodeError, Decoder, Ending, Steer, TokenId, Unguarded};

use crate::{Inputs, MASK, STOP, committing, masked, model, row, steering, up_to};

const PROMPT: [TokenId; 4] = [0; 4];
const UNIFORM: Sampler = Sampler::Uniform {
    canvas: 4,
    steps: 12,
};

fn diffusion() -> [Sampler; 3] {
    [UNIFORM, masked(4, 12, false), masked(4, 12, true)]
}

fn all() -> impl Iterator<Item = Sampler> {
    diffusion().into_iter().chain([Sampler::Causal])
}

/// A model that is sure of `reply`, and of a stop token after it.
fn saying(sampler: Sampler, reply: &'static [TokenId]) -> (Scripted, Inputs) {
    model(sampler, &[STOP], |at| {
        vec![(*reply.get(at).unwrap_or(&STOP), 30.0)]
    })
}

#[test]
fn a_reply_crosses_blocks_and_ends_at_a_stop_token_or_its_limit() {
    for sampler in all() {
        let (mut model, _) = saying(sampler, &[2, 3, 4, 5, 6, 2]);
        let whole = model.decode(&[0; 3], &up_to(20), &mut Unguarded).unwrap();
        assert_eq!(
            (whole.tokens, whole.ending),
            (vec![2, 3, 4, 5, 6, 2, STOP], Ending::Stop)
        );
        let cut = model.decode(&[0; 3], &up_to(3), &mut Unguarded).unwrap();
        assert_eq!((cut.tokens, cut.ending), (vec![2, 3, 4], Ending::Length));
    }
}

#[test]
fn a_projected_row_is_what_is_emitted() {
    for sampler in diffusion() {
        let mut hook = steering(|_| Steer {
            rows: vec![row(1, &[(6, 1.0)])],
            ..Steer::default()
        });
        let reply = saying(sampler, &[2, 3, 4])
            .0
            .decode(&PROMPT, &up_to(4), &mut hook)
            .unwrap();
        assert_eq!(reply.tokens, [2, 6, 4, STOP], "{sampler:?}");
    }
}

#[test]
fn a_hold_lasts_until_the_passes_run_out() {
    for sampler in diffusion() {
        let (mut model, _) = saying(sampler, &[2, 3, 4]);
        assert!(
            model
                .decode(&PROMPT, &up_to(4), &mut Unguarded)
                .unwrap()
                .passes
                <= 2
        );
        let mut hook = steering(|_| Steer {
            hold: true,
            ..Steer::default()
        });
        let held = model.decode(&PROMPT, &up_to(4), &mut hook).unwrap();
        assert_eq!((held.tokens, held.passes), (vec![2, 3, 4, STOP], 12));
    }
}

#[test]
fn only_a_reopened_position_is_noisy_again() {
    for sampler in diffusion() {
        let (mut model, inputs) = saying(sampler, &[2, 3, 4]);
        let mut hook = steering(|_| Steer {
            reopen: vec![1],
            hold: true,
            ..Steer::default()
        });
        let reply = model.decode(&PROMPT, &up_to(4), &mut hook).unwrap();
        assert_eq!(
            reply.tokens,
            [2, 3, 4, STOP],
            "a mask or noise is never emitted"
        );
        let later = &inputs.lock().unwrap()[1..];
        assert!(later.iter().all(|block| [block[0], block[2]] == [2, 4]));
        match sampler {
            Sampler::Masked { .. } => assert!(later.iter().all(|block| block[1] == MASK)),
            _ => assert!(later.iter().any(|block| block[1] != later[0][1])),
        }
    }
}

#[test]
fn a_rewrite_can_reach_into_committed_blocks() {
    for sampler in all() {
        let mut rewrite = Some(Commit::Rewrite {
            keep: 1,
            tokens: vec![6; 5],
        });
        let mut hook = committing(|step| {
            rewrite
                .take_if(|_| step.committed.len() == 4)
                .unwrap_or(Commit::Accept)
        });
        let (mut model, _) = saying(sampler, &[2, 2, 2, 2, 2, 2, 3]);
        let reply = model.decode(&PROMPT, &up_to(20), &mut hook).unwrap();
        assert_eq!(reply.tokens, [2, 6, 6, 6, 6, 6, 3, STOP], "{sampler:?}");
    }
}

#[test]
fn a_halt_drops_the_block() {
    for sampler in all() {
        let (mut model, _) = saying(sampler, &[2, 3]);
        let reply = model
            .decode(&PROMPT, &up_to(8), &mut committing(|_| Commit::Halt))
            .unwrap();
        assert_eq!((reply.tokens, reply.ending), (vec![], Ending::Halt));
    }
    for sampler in diffusion() {
        let mut hook = steering(|_| Steer {
            halt: true,
            ..Steer::default()
        });
        let reply = saying(sampler, &[2, 3])
            .0
            .decode(&PROMPT, &up_to(8), &mut hook)
            .unwrap();
        assert_eq!(
            (reply.tokens, reply.ending, reply.passes),
            (vec![], Ending::Halt, 1)
        );
    }
}

#[test]
fn an_answer_that_does_not_fit_is_an_error() {
    for sampler in diffusion() {
        for bad in [
            row(4, &[(2, 1.0)]),
            row(0, &[(99, 1.0)]),
            row(0, &[]),
            row(0, &[(2, f64::NAN)]),
        ] {
            let mut hook = steering(|_| Steer {
                rows: vec![bad.clone()],
                ..Steer::default()
            });
            let error = saying(sampler, &[2])
                .0
                .decode(&PROMPT, &up_to(4), &mut hook)
                .unwrap_err();
            assert!(error.to_string().contains("the hook"), "{error}");
        }
    }
}

#[test]
fn the_length_check_counts_whole_blocks() {
    let (model, inputs) = saying(masked(32, 32, false), &[2]);
    let mut model = model.with_context(100);
    let error = model
        .decode(&[0; 90], &up_to(8), &mut Unguarded)
        .unwrap_err();
    assert!(matches!(
        error,
        DecodeError::ContextLength {
            needed: 128,
            limit: 100
        }
    ));
    assert!(
        inputs.lock().unwrap().is_empty(),
        "it is refused before any pass"
    );
    assert_eq!(
        model
            .decode(&[0; 90], &up_to(6), &mut Unguarded)
            .unwrap()
            .tokens,
        [2, STOP]
    );
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    for sampler in all() {
        for bad in [f32::NAN, f32::INFINITY] {
            let (mut model, _) = model(sampler, &[STOP], move |at| {
                vec![(2, if at == 5 { bad } else { 30.0 })]
            });
            let error = model
                .decode(&PROMPT, &up_to(8), &mut Unguarded)
                .unwrap_err();
            assert!(error.to_string().contains("NaN"), "{error}");
        }
    }
}
