//! The causal sampler: a block is one token.

use coda_step::DecodeError;

use super::distribution::Distribution;
use super::{Finished, Logits, Run};

pub(super) fn block(run: &mut Run<'_>, logits: &mut Logits) -> Result<Finished, DecodeError> {
    run.denoise(&[0], 0, &[0], &[], logits)?;
    let rows = Distribution::read(logits, &[0], run.vocabulary, None)?;
    let (token, _) = run.pick(&rows)[0];
    Ok(run.commit(vec![token], &rows))
}
