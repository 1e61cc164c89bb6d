//! Vectorised passes over one whole row of logits.

use coda_step::TokenId;

use super::distribution::{Draw, likeliest_first};
use crate::simd::{self, vectorized};

/// Logits are summed in stretches, so that a draw has to revisit only one.
const STRETCH: usize = 1024;

/// Applies the softcap, bans a token, and finds the first greatest logit. `None` if any logit is
/// NaN or infinite.
pub(super) fn prepare(
    row: &mut [f32],
    softcap: Option<f32>,
    banned: Option<TokenId>,
) -> Option<(TokenId, f32)> {
    vectorized(
        #[inline(always)]
        || {
            if !row.iter().fold(true, |all, logit| all & logit.is_finite()) {
                return None;
            }
            if let Some(cap) = softcap {
                let slope = 2.0 / cap;
                for logit in row.iter_mut() {
                    *logit = cap - 2.0 * cap / (simd::exp(*logit * slope) + 1.0);
                }
            }
            if let Some(logit) = banned.and_then(|token| row.get_mut(token as usize)) {
                *logit = f32::NEG_INFINITY;
            }
            let (mut start, mut peak) = (0, f32::NEG_INFINITY);
            for (index, stretch) in row.chunks(STRETCH).enumerate() {
                let greatest = simd::max(stretch);
                if greatest > peak {
                    (start, peak) = (index * STRETCH, greatest);
                }
            }
            let offset = row[start..].iter().position(|&logit| logit == peak)?;
            Some(((start + offset) as TokenId, peak))
        },
    )
}

/// The normaliser, the entropy and the token at quantile `uniform`, in one pass over memory.
pub(super) fn draw(row: &[f32], best: TokenId, temperature: f32, uniform: f64) -> Draw {
    let (peak, coldness) = (row[best as usize], temperature.recip());
    let mut masses = Vec::with_capacity(row.len().div_ceil(STRETCH));
    let mut moment = 0.0;
    let mut weights = [0.0; STRETCH];
    let mut moments = [0.0; STRETCH];
    vectorized(
        #[inline(always)]
        || {
            for stretch in row.chunks(STRETCH) {
                for ((weight, moment), logit) in weights.iter_mut().zip(&mut moments).zip(stretch) {
                    let shifted = ((logit - peak) * coldness).max(-100.0);
                    *weight = simd::exp(shifted);
                    *moment = *weight * shifted;
                }
                masses.push(f64::from(simd::sum(&weights[..stretch.len()], |x| x)));
                moment += f64::from(simd::sum(&moments[..stretch.len()], |x| x));
            }
        },
    );
    let total: f64 = masses.iter().sum();

    let mut left = uniform * total;
    let mut token = best;
    if let Some(index) = spend(&mut left, masses) {
        let start = index * STRETCH;
        let stretch = row[start..].iter().take(STRETCH);
        let weights = stretch.map(|logit| f64::from(((logit - peak) * coldness).exp()));
        token = spend(&mut left, weights).map_or(best, |offset| (start + offset) as TokenId);
    }
    Draw::new(token, peak * coldness, total, moment)
}

/// The logarithm of a row's normaliser. It is NaN if a logit is, or if none is finite.
pub fn log_sum_exp(row: &[f32]) -> f32 {
    vectorized(
        #[inline(always)]
        || {
            let peak = simd::max(row);
            let mut total = 0.0;
            let mut weights = [0.0; STRETCH];
            for stretch in row.chunks(STRETCH) {
                for (weight, logit) in weights.iter_mut().zip(stretch) {
                    *weight = simd::exp(logit - peak);
                }
                total += f64::from(simd::sum(&weights[..stretch.len()], |x| x));
            }
            peak + total.ln() as f32
        },
    )
}

/// The index of the mass within which `left` runs out; the masses before it are taken off `left`.
fn spend(left: &mut f64, masses: impl IntoIterator<Item = f64>) -> Option<usize> {
    masses.into_iter().position(|mass| {
        let reached = *left < mass;
        if !reached {
            *left -= mass;
        }
        reached
    })
}

/// The `count` greatest logits, greatest first.
pub(super) fn top(row: &[f32], count: usize) -> Vec<(TokenId, f32)> {
    let mut kept = Vec::new();
    let mut floor = f32::NEG_INFINITY;
    for (index, chunk) in row.chunks(64).enumerate() {
        if !chunk
            .iter()
            .fold(false, |any, &logit| any | (logit > floor))
        {
            continue;
        }
        let tokens = (index * 64) as TokenId..;
        kept.extend(
            tokens
                .zip(chunk.iter().copied())
                .filter(|entry| entry.1 > floor),
        );
        if kept.len() / 2 > count {
            floor = kept.select_nth_unstable_by(count, likeliest_first).1.1;
            kept.truncate(count);
        }
    }
    kept.sort_unstable_by(likeliest_first);
    kept.truncate(count);
    kept
}
