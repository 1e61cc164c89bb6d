//! The samplers' only source of randomness.

use coda_step::TokenId;
use rand::{Rng, SeedableRng, rngs::SmallRng};

/// A stream of numbers that are uniform in `[0, 1)`. Any `FnMut() -> f64` is one.
///
/// A random token is `floor(u * vocabulary)`, and a draw from a row inverts its cumulative
/// distribution in token order. The uniform sampler takes a canvas of random tokens to start, and
/// then on each pass a canvas of draws followed by a canvas of random tokens.
pub trait Noise {
    /// The next number.
    fn uniform(&mut self) -> f64;
}

impl<F: FnMut() -> f64> Noise for F {
    fn uniform(&mut self) -> f64 {
        self()
    }
}

/// The default stream, from `seed` or else from the system's entropy.
pub(crate) fn seeded(seed: Option<u64>) -> impl Noise {
    let mut generator = SmallRng::seed_from_u64(seed.unwrap_or_else(rand::random));
    move || generator.random::<f64>()
}

/// A token drawn uniformly from the whole vocabulary.
pub(super) fn random_token(noise: &mut dyn Noise, vocabulary: usize) -> TokenId {
    ((noise.uniform() * vocabulary as f64) as usize).min(vocabulary - 1) as TokenId
}
