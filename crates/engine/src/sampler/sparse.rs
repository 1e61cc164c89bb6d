//! Rows that list a few logits. No work here grows with the vocabulary.

use std::borrow::Cow;
use std::ops::Range;

use coda_step::TokenId;

use super::distribution::{Draw, likeliest_first};

/// Listed logits, with logit 0 for the other tokens below `vocabulary`.
#[derive(Debug, Clone)]
pub(super) struct Sparse<'a> {
    /// In ascending order of token, each token once.
    pub listed: Cow<'a, [(TokenId, f32)]>,
    /// Zero if only the listed tokens are possible.
    pub vocabulary: TokenId,
}

/// Puts entries in ascending order of token and keeps the last of each.
pub(super) fn sort(listed: &mut Vec<(TokenId, f32)>) {
    listed.reverse();
    listed.sort_by_key(|entry| entry.0);
    listed.dedup_by_key(|entry| entry.0);
}

impl Sparse<'_> {
    pub fn logit(&self, token: TokenId) -> f32 {
        match self.listed.binary_search_by_key(&token, |entry| entry.0) {
            Ok(index) => self.listed[index].1,
            Err(_) if token < self.vocabulary => 0.0,
            Err(_) => f32::NEG_INFINITY,
        }
    }

    /// The first greatest logit.
    pub fn peak(&self) -> Option<(TokenId, f32)> {
        let firsts = self.runs().map(|(tokens, logit)| (tokens.start, logit));
        firsts.min_by(likeliest_first)
    }

    /// The `count` greatest logits, greatest first.
    pub fn top(&self, count: usize) -> Vec<(TokenId, f32)> {
        let mut runs: Vec<_> = self.runs().collect();
        runs.sort_by(|a, b| b.1.total_cmp(&a.1));
        runs.into_iter()
            .flat_map(|(tokens, logit)| tokens.map(move |token| (token, logit)))
            .take(count)
            .collect()
    }

    pub fn draw(&self, best: TokenId, peak: f32, temperature: f32, uniform: f64) -> Draw {
        let weigh = |logit: f32| {
            let shifted = ((logit - peak) / temperature).max(f32::MIN);
            (f64::from(shifted.exp()), f64::from(shifted))
        };
        let (mut total, mut moment) = (0.0, 0.0);
        for (tokens, logit) in self.runs() {
            let (weight, shifted) = weigh(logit);
            total += weight * tokens.len() as f64;
            moment += weight * tokens.len() as f64 * shifted;
        }
        let mut left = uniform * total;
        let token = self.runs().find_map(|(tokens, logit)| {
            let (weight, _) = weigh(logit);
            let mass = weight * tokens.len() as f64;
            if left < mass {
                return Some((tokens.start + (left / weight) as TokenId).min(tokens.end - 1));
            }
            left -= mass;
            None
        });
        Draw::new(token.unwrap_or(best), peak / temperature, total, moment)
    }

    /// The possible tokens in ascending order, as runs that share a logit.
    fn runs(&self) -> impl Iterator<Item = (Range<TokenId>, f32)> {
        let mut listed = self.listed.iter().peekable();
        let mut next = 0;
        std::iter::from_fn(move || {
            let gap = next..listed
                .peek()
                .map_or(TokenId::MAX, |entry| entry.0)
                .min(self.vocabulary);
            let run = if gap.is_empty() {
                listed
                    .next()
                    .map(|&(token, logit)| (token..token + 1, logit))?
            } else {
                (gap, 0.0)
            };
            next = run.0.end;
            Some(run)
        })
        .filter(|run| run.1 > f32::NEG_INFINITY)
    }
}
