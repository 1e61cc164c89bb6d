//! Several tokens of a causal reply from one pass.
//!
//! A pass over one token is bound by reading the weights, so a few more cost little. Tool calls
//! mostly copy names and values from the conversation, which makes the next tokens easy to guess.
//! A guess only saves time: its logits are used only if the reply does go on that way.

use coda_step::TokenId;

/// A match longer than this makes a guess no likelier.
const LONGEST_MATCH: usize = 4;

/// The logits from the last pass.
#[derive(Default)]
pub(crate) struct Lookahead {
    /// The sequence, with the guess.
    pub tokens: Vec<TokenId>,
    /// A row for each of the last few positions of `tokens`.
    pub logits: Vec<f32>,
}

impl Lookahead {
    /// The logits that follow `tokens`, if the last pass found them.
    pub fn row(&self, tokens: &[TokenId], vocabulary: usize) -> Option<&[f32]> {
        let unconfirmed = self.tokens.strip_prefix(tokens)?.len();
        self.logits.rchunks_exact(vocabulary).nth(unconfirmed)
    }
}

/// What followed the last time that `tokens` ended as they do now: as many tokens as matched.
/// With AVX2 each one adds a quarter to the pass, so longer guesses lose more than they win.
pub(crate) fn guess(tokens: &[TokenId]) -> &[TokenId] {
    let matched = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        let same = pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b);
        same.count()
    };
    let best = (1..tokens.len()).map(|end| (matched(end), end)).max();
    best.filter(|&(length, _)| length > 0)
        .map_or(&[], |(length, end)| {
            &tokens[end..tokens.len().min(end + length)]
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_follow_the_longest_then_the_latest_match() {
        assert_eq!(guess(&[1, 2, 3, 9, 2, 4, 1, 2]), [3, 9]);
        assert_eq!(guess(&[2, 3, 2, 4, 5, 2]), [4]);
        assert!(guess(&[1, 2, 3]).is_empty());
    }

    #[test]
    fn a_row_is_given_only_for_a_confirmed_guess() {
        let lookahead = Lookahead {
            tokens: vec![1, 2, 3],
            logits: vec![0.2, 0.3],
        };
        assert_eq!(lookahead.row(&[1, 2], 1), Some(&[0.2][..]));
        assert_eq!(lookahead.row(&[1, 2, 3], 1), Some(&[0.3][..]));
        for other in [&[1][..], &[1, 2, 4], &[1, 2, 3, 4]] {
            assert_eq!(lookahead.row(other, 1), None);
        }
    }
}
