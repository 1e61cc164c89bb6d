//! The real samplers over a closure in place of a model, for tests and evaluations.
//!
//! ```
//! use coda_engine::scripted::{Sampler, Scripted};
//! use coda_step::{Decoder, Sampling, Unguarded};
//!
//! let sampler = Sampler::Uniform { canvas: 4, steps: 8 };
//! let mut model = Scripted::new(sampler, 262_144, vec![1], |_| {
//!     [7, 8, 1, 1].map(|token| vec![(token, 30.0)]).to_vec()
//! });
//! let reply = model.decode(&[2], &Sampling::default(), &mut Unguarded)?;
//! assert_eq!((reply.tokens, reply.passes), (vec![7, 8, 1], 2));
//! # Ok::<(), coda_step::DecodeError>(())
//! ```

use coda_step::{DecodeError, Decoded, Decoder, Sampling, StepHook, TokenId};

use crate::model::common_prefix;
use crate::{BlockDecoder, Denoiser, Feedback, Logits, Noise};
pub use crate::{Pass, Sampler};

/// A [`Decoder`] whose logits come from a closure. Its cost does not grow with the vocabulary.
pub struct Scripted(BlockDecoder<Script>);

impl Scripted {
    /// `script` returns some `(token, logit)` pairs for each position of [`Pass::block`], and
    /// every other token has logit 0. Rows that it leaves off are flat; surplus ones are dropped.
    pub fn new(
        sampler: Sampler,
        vocabulary: usize,
        stop_tokens: Vec<TokenId>,
        script: impl FnMut(&Pass<'_>) -> Vec<Vec<(TokenId, f32)>> + Send + 'static,
    ) -> Self {
        let script = Script {
            rows: Box::new(script),
            vocabulary: vocabulary.max(1),
            context: u32::MAX as usize,
            last_prompt: Vec::new(),
        };
        Self(BlockDecoder::new(script, sampler, stop_tokens))
    }

    /// Limits the context, which is otherwise as good as endless.
    #[must_use]
    pub fn with_context(mut self, positions: usize) -> Self {
        self.0.denoiser.context = positions;
        self
    }

    /// [`Decoder::decode`], with `noise` in place of the seed.
    pub fn decode_with_noise(
        &mut self,
        prompt: &[TokenId],
        sampling: &Sampling,
        hook: &mut dyn StepHook,
        noise: &mut dyn Noise,
    ) -> Result<Decoded, DecodeError> {
        self.0.decode_with_noise(prompt, sampling, hook, noise)
    }
}

impl Decoder for Scripted {
    fn decode(
        &mut self,
        prompt: &[TokenId],
        sampling: &Sampling,
        hook: &mut dyn StepHook,
    ) -> Result<Decoded, DecodeError> {
        self.0.decode(prompt, sampling, hook)
    }

    fn stop_tokens(&self) -> &[TokenId] {
        self.0.stop_tokens()
    }
}

type Rows = Vec<Vec<(TokenId, f32)>>;

struct Script {
    rows: Box<dyn FnMut(&Pass<'_>) -> Rows + Send>,
    vocabulary: usize,
    context: usize,
    /// Stands in for a cache.
    last_prompt: Vec<TokenId>,
}

impl Denoiser for Script {
    fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    fn context(&self) -> usize {
        self.context
    }

    fn cached(&self, prompt: &[TokenId]) -> usize {
        common_prefix(&self.last_prompt, prompt)
    }

    fn denoise(
        &mut self,
        pass: &Pass<'_>,
        wanted: &[usize],
        _: &[Feedback],
        logits: &mut Logits,
    ) -> Result<(), DecodeError> {
        if pass.committed.is_empty() && pass.pass == 0 {
            pass.prompt.clone_into(&mut self.last_prompt);
        }
        let mut rows = (self.rows)(pass);
        let take = |&position: &usize| {
            rows.get_mut(position)
                .map(std::mem::take)
                .unwrap_or_default()
        };
        *logits = Logits::Sparse(wanted.iter().map(take).collect());
        Ok(())
    }
}
