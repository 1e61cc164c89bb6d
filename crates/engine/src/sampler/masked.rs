//! The threshold sampler for masked block diffusion.
//!
//! Each pass fills every masked position whose candidate is likely enough, or else the likeliest.

use coda_step::{Commit, DecodeError, TokenId};

use super::distribution::Distribution;
use super::{Finished, Logits, Run};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Masked {
    pub block: usize,
    /// The most passes over a block, those that only edit included.
    pub steps: usize,
    pub mask: TokenId,
    /// A candidate likelier than this is filled in.
    pub threshold: f32,
    pub editing: Option<Editing>,
}

/// LLaDA2.1's overwriting of positions that are already filled.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Editing {
    /// A different candidate likelier than this replaces the token.
    pub threshold: f32,
    /// The most passes over a block that has no mask left.
    pub steps: usize,
}

impl Editing {
    /// LLaDA2.1's settings for quality.
    pub const QUALITY: Self = Self {
        threshold: 0.5,
        steps: 16,
    };
}

/// What one pass proposes for each position of the block.
struct Candidates<'a> {
    tokens: Vec<TokenId>,
    probabilities: Vec<f32>,
    rows: Vec<Distribution<'a>>,
}

impl Masked {
    /// The settings of LLaDA2.0, or with `edits` of LLaDA2.1.
    pub fn new(block: usize, steps: usize, mask: TokenId, edits: bool) -> Self {
        Self {
            block: block.max(1),
            steps: steps.max(1),
            mask,
            threshold: if edits { 0.7 } else { 0.95 },
            editing: edits.then_some(Editing::QUALITY),
        }
    }

    /// Fills the `length` positions up to the next block boundary.
    pub(super) fn block(
        &self,
        run: &mut Run<'_>,
        length: usize,
        logits: &mut Logits,
    ) -> Result<Finished, DecodeError> {
        let mut block = vec![self.mask; length];
        let (mut pass, mut passes_without_mask) = (0, 0);
        loop {
            let input = block.clone();
            let mut candidates = self.propose(run, &input, pass, logits)?;
            let steer = run.steer(&candidates.tokens, &candidates.rows)?;
            if steer.halt {
                return Ok((block, Commit::Halt));
            }
            for (token, &candidate) in block.iter_mut().zip(&candidates.tokens) {
                if *token != self.mask {
                    *token = candidate;
                }
            }

            let projected = steer
                .rows
                .iter()
                .map(|row| Distribution::projected(row, Some(self.mask)));
            let picks = run.pick(&projected.collect::<Result<Vec<_>, _>>()?);
            for (row, (token, probability)) in steer.rows.iter().zip(picks) {
                block[row.position] = self.mask;
                candidates.tokens[row.position] = token;
                candidates.probabilities[row.position] = probability;
            }
            self.fill(&mut block, &candidates, &steer.reopen, self.steps - pass);

            pass += 1;
            passes_without_mask += usize::from(!input.contains(&self.mask));
            let settled = match self.editing {
                Some(editing) => {
                    !block.contains(&self.mask)
                        && (block == input || passes_without_mask >= editing.steps)
                }
                // Nothing after a stop token is emitted, so it need not be filled.
                None => {
                    let mut emitted = block
                        .iter()
                        .take_while(|token| !run.stop_tokens.contains(token));
                    emitted.all(|&token| token != self.mask)
                }
            };
            if pass == self.steps || (settled && !steer.hold) {
                return Ok(run.commit(candidates.tokens, &candidates.rows));
            }
        }
    }

    /// Runs the denoiser. A filled position that this pass does not edit is its own, certain,
    /// candidate; so a hook sees an edit before it takes effect.
    fn propose<'a>(
        &self,
        run: &mut Run<'_>,
        block: &[TokenId],
        pass: usize,
        logits: &'a mut Logits,
    ) -> Result<Candidates<'a>, DecodeError> {
        let open = |position: &usize| self.editing.is_some() || block[*position] == self.mask;
        let wanted: Vec<usize> = (0..block.len()).filter(open).collect();
        run.denoise(block, pass, &wanted, &[], logits)?;
        let rows = Distribution::read(logits, &wanted, run.vocabulary, Some(self.mask))?;
        let picks = run.pick(&rows);

        let mut candidates = Candidates {
            tokens: block.to_vec(),
            probabilities: vec![1.0; block.len()],
            rows: block
                .iter()
                .map(|&token| Distribution::certain(token))
                .collect(),
        };
        for ((position, row), (token, probability)) in wanted.into_iter().zip(rows).zip(picks) {
            let edits =
                |editing: Editing| token != block[position] && probability > editing.threshold;
            if block[position] == self.mask || self.editing.is_some_and(edits) {
                candidates.tokens[position] = token;
                candidates.probabilities[position] = probability;
                candidates.rows[position] = row;
            }
        }
        Ok(candidates)
    }

    /// Remasks `reopen`, and fills the other masks that pass the threshold: at least as many as
    /// it takes to finish in `passes_left`.
    fn fill(
        &self,
        block: &mut [TokenId],
        candidates: &Candidates<'_>,
        reopen: &[usize],
        passes_left: usize,
    ) {
        let mut fillable: Vec<bool> = block.iter().map(|&token| token == self.mask).collect();
        for &position in reopen {
            block[position] = self.mask;
            fillable[position] = false;
        }
        let probabilities = &candidates.probabilities;
        let mut order: Vec<usize> = (0..block.len())
            .filter(|&position| fillable[position])
            .collect();
        order.sort_by(|&a, &b| probabilities[b].total_cmp(&probabilities[a]));
        let quota = order.len().div_ceil(passes_left);
        for (rank, position) in order.into_iter().enumerate() {
            if rank < quota || probabilities[position] > self.threshold {
                block[position] = candidates.tokens[position];
            }
        }
    }
}
