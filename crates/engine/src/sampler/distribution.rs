//! One position's distribution over clean tokens, whoever proposed it.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::OnceLock;

use coda_step::{DecodeError, Proposal, Row, TokenId};
use rayon::prelude::*;

use super::sparse::{self, Sparse};
use super::{Feedback, Logits, dense};
use crate::error::failure;

/// Below this many logits, handing rows to other threads costs more than it saves.
const PARALLEL_LOGITS: usize = 1 << 21;

#[derive(Debug)]
pub(super) struct Distribution<'a> {
    values: Values<'a>,
    /// The argmax.
    pub best: TokenId,
    peak: f32,
    /// The log-normaliser before temperature, found when first needed.
    log_sum: OnceLock<f32>,
}

#[derive(Debug)]
enum Values<'a> {
    Dense(&'a [f32]),
    Sparse(Sparse<'a>),
}

/// A token drawn at some temperature, with facts about the distribution at that temperature.
#[derive(Debug, Clone, Copy)]
pub(super) struct Draw {
    pub token: TokenId,
    /// In nats.
    pub entropy: f32,
    log_sum: f32,
}

impl Draw {
    /// `total` is the sum of `exp(x)`, and `moment` that of `x exp(x)`, where `x` is a tempered
    /// logit less `shift`.
    pub fn new(token: TokenId, shift: f32, total: f64, moment: f64) -> Self {
        Self {
            token,
            entropy: (total.ln() - moment / total) as f32,
            log_sum: shift + total.ln() as f32,
        }
    }
}

/// How to pick one token from a distribution.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Choice {
    /// Zero is greedy.
    pub temperature: f32,
    /// `usize::MAX` keeps every token.
    pub top_k: usize,
    pub top_p: f32,
}

impl Choice {
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: usize::MAX,
        top_p: 1.0,
    };

    /// Temperatures too small to divide by count as zero.
    pub(super) fn is_greedy(&self) -> bool {
        self.temperature < 1e-4
    }
}

impl<'a> Distribution<'a> {
    /// Checks a denoiser's rows for the positions in `wanted`, and rules out the `banned` token.
    pub fn read(
        logits: &'a mut Logits,
        wanted: &[usize],
        vocabulary: usize,
        banned: Option<TokenId>,
    ) -> Result<Vec<Self>, DecodeError> {
        let rows: Vec<Option<Self>> = match logits {
            Logits::Dense { values, softcap } => {
                let (parallel, softcap) = (values.len() >= PARALLEL_LOGITS, softcap.take());
                let read = |row: &'a mut [f32]| {
                    let peak = dense::prepare(row, softcap, banned)?;
                    Some(Self::new(Values::Dense(row), peak))
                };
                if parallel {
                    values.par_chunks_exact_mut(vocabulary).map(read).collect()
                } else {
                    values.chunks_exact_mut(vocabulary).map(read).collect()
                }
            }
            Logits::Sparse(rows) => {
                check_tokens(
                    rows.iter().flatten().map(|entry| entry.0),
                    vocabulary,
                    "the denoiser",
                )?;
                let read = |listed: &'a mut Vec<(TokenId, f32)>| {
                    listed
                        .iter()
                        .all(|entry| entry.1.is_finite())
                        .then_some(())?;
                    listed.extend(banned.map(|token| (token, f32::NEG_INFINITY)));
                    sparse::sort(listed);
                    let row = Sparse {
                        listed: Cow::Borrowed(listed),
                        vocabulary: vocabulary as TokenId,
                    };
                    row.peak().map(|peak| Self::new(Values::Sparse(row), peak))
                };
                rows.iter_mut().map(read).collect()
            }
        };
        if rows.len() != wanted.len() {
            let (given, wanted) = (rows.len(), wanted.len());
            return Err(failure(format!(
                "the denoiser gave {given} rows, not {wanted}"
            )));
        }
        let rows = rows.into_iter().zip(wanted);
        rows.map(|(row, &position)| row.ok_or(DecodeError::NotFinite { position }))
            .collect()
    }

    /// A hook's row. Its argmax is its first token, whatever the ties.
    pub fn projected(row: &Row, banned: Option<TokenId>) -> Result<Self, DecodeError> {
        let mut listed = row.weights.clone();
        listed.retain(|entry| Some(entry.0) != banned && entry.1 != f32::NEG_INFINITY);
        if listed.is_empty() || !listed.iter().all(|entry| entry.1.is_finite()) {
            let position = row.position;
            return Err(failure(format!(
                "the hook's row for position {position} is not a distribution"
            )));
        }
        let best = listed[0].0;
        sparse::sort(&mut listed);
        let peak = listed
            .iter()
            .fold(f32::MIN, |peak, entry| peak.max(entry.1));
        Ok(Self::only(listed, (best, peak)))
    }

    pub fn certain(token: TokenId) -> Self {
        Self::only(vec![(token, 0.0)], (token, 0.0))
    }

    fn only(listed: Vec<(TokenId, f32)>, peak: (TokenId, f32)) -> Self {
        let row = Sparse {
            listed: listed.into(),
            vocabulary: 0,
        };
        Self::new(Values::Sparse(row), peak)
    }

    fn new(values: Values<'a>, (best, peak): (TokenId, f32)) -> Self {
        Self {
            values,
            best,
            peak,
            log_sum: OnceLock::new(),
        }
    }

    /// Draws the token at quantile `uniform`.
    pub fn draw(&self, temperature: f32, uniform: f64) -> Draw {
        match &self.values {
            Values::Dense(row) => dense::draw(row, self.best, temperature, uniform),
            Values::Sparse(row) => row.draw(self.best, self.peak, temperature, uniform),
        }
    }

    /// Picks a token, and gives its probability: as it was drawn, or before temperature if greedy.
    pub fn pick(&self, choice: Choice, uniform: f64) -> (TokenId, f32) {
        if choice.is_greedy() {
            return (self.best, self.log_prob(self.best).exp());
        }
        let temperature = choice.temperature;
        let draw = self.draw(temperature, uniform);
        let probability = |logit: f32| (logit / temperature - draw.log_sum).exp();
        if choice.top_k == usize::MAX && choice.top_p >= 1.0 {
            return (draw.token, probability(self.logit(draw.token)));
        }

        let mass =
            |entries: &[(TokenId, f32)]| entries.iter().map(|e| probability(e.1)).sum::<f32>();
        let mut count = if choice.top_k == usize::MAX {
            64
        } else {
            choice.top_k
        };
        let mut kept = self.top(count);
        let mut needed = choice.top_p;
        if choice.top_k == usize::MAX {
            while kept.len() == count && mass(&kept) < needed {
                count *= 8;
                kept = self.top(count);
            }
        } else {
            needed *= mass(&kept);
        }
        let nucleus = kept.iter().position(|entry| {
            needed -= probability(entry.1);
            needed <= 0.0
        });
        kept.truncate(nucleus.map_or(usize::MAX, |last| last + 1));
        sparse::sort(&mut kept);
        Self::only(kept, (self.best, self.peak)).pick(
            Choice {
                temperature,
                ..Choice::GREEDY
            },
            uniform,
        )
    }

    /// What to self-condition on after `draw` at `temperature`.
    pub fn feedback(&self, temperature: f32, draw: &Draw) -> Feedback {
        let log_sum = draw.log_sum;
        match &self.values {
            Values::Sparse(row) if row.vocabulary == 0 => {
                let temper = |&(token, logit): &(TokenId, f32)| {
                    (token, (logit / temperature - log_sum).exp())
                };
                Feedback::Projected(row.listed.iter().map(temper).collect())
            }
            _ => Feedback::Own {
                temperature,
                log_sum,
            },
        }
    }

    fn logit(&self, token: TokenId) -> f32 {
        match &self.values {
            Values::Dense(row) => row
                .get(token as usize)
                .copied()
                .unwrap_or(f32::NEG_INFINITY),
            Values::Sparse(row) => row.logit(token),
        }
    }

    fn log_prob(&self, token: TokenId) -> f32 {
        let log_sum = || match self.values {
            Values::Dense(row) => dense::log_sum_exp(row),
            Values::Sparse(_) => self.draw(1.0, 0.0).log_sum,
        };
        self.logit(token) - self.log_sum.get_or_init(log_sum)
    }

    fn top(&self, count: usize) -> Vec<(TokenId, f32)> {
        match &self.values {
            Values::Dense(row) => dense::top(row, count),
            Values::Sparse(row) => row.top(count),
        }
    }
}

/// Applies `work` to each position and row, on all cores if the rows are large.
pub(super) fn each<T: Send>(
    rows: &[&Distribution<'_>],
    work: impl Fn(usize, &Distribution<'_>) -> T + Sync,
) -> Vec<T> {
    let size = |row: &&Distribution<'_>| match row.values {
        Values::Dense(row) => row.len(),
        Values::Sparse(_) => 0,
    };
    let work = |(position, row): (usize, &&Distribution<'_>)| work(position, row);
    if rows.iter().map(size).sum::<usize>() >= PARALLEL_LOGITS {
        rows.par_iter().enumerate().map(work).collect()
    } else {
        rows.iter().enumerate().map(work).collect()
    }
}

/// A block's distributions as a hook sees them.
pub(super) struct Proposed<'a>(pub &'a [Distribution<'a>]);

impl Proposal for Proposed<'_> {
    fn log_probs(&self, position: usize, tokens: &[TokenId]) -> Vec<f32> {
        let row = &self.0[position];
        tokens.iter().map(|&token| row.log_prob(token)).collect()
    }

    fn top(&self, position: usize, count: usize) -> Vec<(TokenId, f32)> {
        let row = &self.0[position];
        let top = row.top(count).into_iter();
        top.map(|(token, _)| (token, row.log_prob(token))).collect()
    }
}

/// Orders by descending logit, then by ascending token.
pub(super) fn likeliest_first(a: &(TokenId, f32), b: &(TokenId, f32)) -> Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

/// Refuses a token that the model does not have.
pub(super) fn check_tokens(
    tokens: impl IntoIterator<Item = TokenId>,
    vocabulary: usize,
    source: &str,
) -> Result<(), DecodeError> {
    match tokens
        .into_iter()
        .find(|&token| token as usize >= vocabulary)
    {
        Some(token) => Err(failure(format!(
            "{source} gave token {token}, but the model's vocabulary has {vocabulary} tokens"
        ))),
        None => Ok(()),
    }
}
