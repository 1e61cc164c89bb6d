//! What a sampler needs of a model.

use coda_step::{DecodeError, TokenId};

/// Predicts the clean tokens of a noisy block. A causal model is the case of a block of one.
pub trait Denoiser {
    /// The number of logits in a row.
    fn vocabulary(&self) -> usize;

    /// The most positions that a prompt and its reply may take.
    fn context(&self) -> usize;

    /// How many leading tokens of `prompt` will not have to be read again.
    fn cached(&self, prompt: &[TokenId]) -> usize;

    /// Reads the next part of a long prompt into the cache; false once the first pass may as well
    /// read the rest.
    fn read_part(&mut self, _prompt: &[TokenId]) -> Result<bool, DecodeError> {
        Ok(false)
    }

    /// Leaves in `logits` one row for each of the block positions in `wanted`, which ascend.
    ///
    /// On entry `logits` holds the previous pass's rows. `feedback` says, for each position, what
    /// to self-condition on; it is empty if there is nothing.
    fn denoise(
        &mut self,
        pass: &Pass<'_>,
        wanted: &[usize],
        feedback: &[Feedback],
        logits: &mut Logits,
    ) -> Result<(), DecodeError>;
}

impl<D: Denoiser + ?Sized> Denoiser for Box<D> {
    fn vocabulary(&self) -> usize {
        (**self).vocabulary()
    }

    fn context(&self) -> usize {
        (**self).context()
    }

    fn cached(&self, prompt: &[TokenId]) -> usize {
        (**self).cached(prompt)
    }

    fn read_part(&mut self, prompt: &[TokenId]) -> Result<bool, DecodeError> {
        (**self).read_part(prompt)
    }

    fn denoise(
        &mut self,
        pass: &Pass<'_>,
        wanted: &[usize],
        feedback: &[Feedback],
        logits: &mut Logits,
    ) -> Result<(), DecodeError> {
        (**self).denoise(pass, wanted, feedback, logits)
    }
}

/// The input of one denoiser pass.
#[derive(Debug, Clone, Copy)]
pub struct Pass<'a> {
    /// The prompt.
    pub prompt: &'a [TokenId],
    /// The reply before this block.
    pub committed: &'a [TokenId],
    /// The noisy block, reply positions only. For a causal model it is one placeholder, token 0.
    pub block: &'a [TokenId],
    /// Counts from 0 in each block.
    pub pass: usize,
}

/// The distribution that one position self-conditions on.
#[derive(Debug, Clone, PartialEq)]
pub enum Feedback {
    /// None: the signal is zero.
    Zero,
    /// The previous pass's row. A token's probability is `exp(logit / temperature - log_sum)`.
    Own {
        /// The previous pass's temperature.
        temperature: f32,
        /// The logarithm of the row's normaliser at that temperature.
        log_sum: f32,
    },
    /// A projected row after temperature: probabilities, in ascending order of token.
    Projected(Vec<(TokenId, f32)>),
}

/// The output of one denoiser pass.
#[derive(Debug, Clone, PartialEq)]
pub enum Logits {
    /// Whole rows.
    Dense {
        /// The rows, one after another.
        values: Vec<f32>,
        /// Asks the sampler to replace each `z` with `cap * tanh(z / cap)` as it first reads it.
        softcap: Option<f32>,
    },
    /// Some logits of each row; every other token has logit 0. Of two for one token the last counts.
    Sparse(Vec<Vec<(TokenId, f32)>>),
}

impl Default for Logits {
    fn default() -> Self {
        Self::Sparse(Vec::new())
    }
}

impl Logits {
    /// Takes the memory of dense rows, for the next pass to write into.
    pub fn recycle(&mut self) -> Vec<f32> {
        match std::mem::take(self) {
            Self::Dense { values, .. } => values,
            Self::Sparse(_) => Vec::new(),
        }
    }
}
