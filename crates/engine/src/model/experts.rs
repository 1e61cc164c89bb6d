//! Mixtures of experts. Tokens are grouped by expert, so each expert's weights are read once.

use super::layers::Mlp;
use crate::backend::{Backend, Result};
use crate::simd::sigmoid;

/// Turns a token's router logits into weighted experts.
pub(crate) enum Routing {
    /// Gemma's: a softmax over the best, times a scale for each expert.
    Softmax { scales: Vec<f32> },
    /// LLaDA2's: sigmoid scores, chosen among the best groups with the help of a bias.
    Grouped {
        bias: Vec<f32>,
        groups: usize,
        kept_groups: usize,
        normalize: bool,
        scale: f32,
    },
}

pub(crate) struct Experts<B: Backend> {
    /// Never quantised: a small error here changes which experts run.
    pub router: B::Matrix,
    pub routing: Routing,
    pub per_token: usize,
    pub experts: Vec<Mlp<B>>,
}

impl<B: Backend> Experts<B> {
    /// Adds to `sum` the output for `x` of the experts that `routed` selects.
    pub fn forward(
        &self,
        backend: &B,
        routed: &B::Rows,
        x: &B::Rows,
        mut sum: B::Rows,
    ) -> Result<B::Rows> {
        let logits = backend.logits(routed, &self.router, Vec::new())?;
        let mut shares = vec![(Vec::new(), Vec::new()); self.experts.len()];
        for (row, logits) in logits.chunks_exact(self.experts.len()).enumerate() {
            for (expert, weight) in self.routing.route(logits, self.per_token) {
                shares[expert].0.push(row);
                shares[expert].1.push(weight);
            }
        }
        let busy = self
            .experts
            .iter()
            .zip(shares)
            .filter(|(_, (rows, _))| !rows.is_empty());
        let busy: Vec<_> = busy.collect();
        let outputs = backend.each(busy.len(), |index| {
            let (expert, (rows, _)) = &busy[index];
            expert.forward(backend, &backend.select(x, rows)?)
        });
        for ((_, (rows, weights)), output) in busy.iter().zip(outputs) {
            sum = backend.add_to(sum, rows, weights, &output?)?;
        }
        Ok(sum)
    }
}

impl Routing {
    fn route(&self, logits: &[f32], count: usize) -> Vec<(usize, f32)> {
        match self {
            Self::Softmax { scales } => {
                let chosen = best(0..logits.len(), logits, count);
                let weight = |expert: usize| (logits[expert] - logits[chosen[0]]).exp();
                let total: f32 = chosen.iter().map(|&expert| weight(expert)).sum();
                chosen
                    .iter()
                    .map(|&expert| (expert, weight(expert) / total * scales[expert]))
                    .collect()
            }
            Self::Grouped {
                bias,
                groups,
                kept_groups,
                normalize,
                scale,
            } => {
                let weight = |expert: usize| sigmoid(logits[expert]);
                let scores: Vec<f32> = (0..logits.len())
                    .map(|expert| weight(expert) + bias[expert])
                    .collect();
                let size = logits.len() / groups;
                let members = |group: usize| group * size..(group + 1) * size;
                let strength = |group| {
                    best(members(group), &scores, 2)
                        .iter()
                        .map(|&expert| scores[expert])
                        .sum()
                };
                let strengths: Vec<f32> = (0..*groups).map(strength).collect();
                let eligible = best(0..*groups, &strengths, *kept_groups)
                    .into_iter()
                    .flat_map(members);
                let chosen = best(eligible, &scores, count);
                let total = match normalize {
                    true => chosen.iter().map(|&expert| weight(expert)).sum::<f32>() + 1e-20,
                    false => 1.0,
                };
                chosen
                    .iter()
                    .map(|&expert| (expert, weight(expert) / total * scale))
                    .collect()
            }
        }
    }
}

/// The `count` candidates with the highest scores, best first. A NaN of either sign comes first,
/// so that it reaches the logits and is reported.
fn best(candidates: impl Iterator<Item = usize>, scores: &[f32], count: usize) -> Vec<usize> {
    let score = |index: usize| {
        if scores[index].is_nan() {
            f32::INFINITY
        } else {
            scores[index]
        }
    };
    let order = |&a: &usize, &b: &usize| score(b).total_cmp(&score(a)).then(a.cmp(&b));
    let mut candidates: Vec<usize> = candidates.collect();
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, order);
        candidates.truncate(count);
    }
    candidates.sort_unstable_by(order);
    candidates
}
