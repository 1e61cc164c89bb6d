//! Weights over the vocabulary, too many to write down at once and mostly zero.

use std::ops::Range;

use coda_step::TokenId;

pub(crate) trait Mixture: Sync {
    fn rows(&self) -> usize;

    /// Writes one row's weights of the tokens from `first` on. Returns false, having written
    /// anything or nothing, if they are all negligible.
    fn weights(&self, row: usize, first: usize, weights: &mut [f32]) -> bool;

    /// The weights of some tokens; `None` if they are all negligible.
    fn stretch(&self, tokens: Range<usize>) -> Option<Stretch> {
        let (mut rows, mut weights) = (Vec::new(), Vec::new());
        let mut scratch = vec![0.0; tokens.len()];
        let mut is_used = vec![false; tokens.len()];
        for row in 0..self.rows() {
            if self.weights(row, tokens.start, &mut scratch) {
                rows.push(row);
                weights.extend_from_slice(&scratch);
                for (is_used, &weight) in is_used.iter_mut().zip(&scratch) {
                    *is_used |= weight != 0.0;
                }
            }
        }
        let used = tokens.zip(&is_used).filter(|(_, is_used)| **is_used);
        let tokens: Vec<TokenId> = used.map(|(token, _)| token as TokenId).collect();
        if tokens.len() < is_used.len() {
            let mut columns = is_used.iter().cycle();
            weights.retain(|_| columns.next() == Some(&true));
        }
        (!tokens.is_empty()).then_some(Stretch {
            rows,
            tokens,
            weights,
        })
    }
}

/// Part of a [`Mixture`], without the rows and tokens that have no weight in it.
pub(crate) struct Stretch {
    pub rows: Vec<usize>,
    pub tokens: Vec<TokenId>,
    /// For each of `rows`, the weight of each of `tokens`.
    pub weights: Vec<f32>,
}
