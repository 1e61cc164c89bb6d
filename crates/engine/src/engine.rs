//! A loaded model, ready to decode.

use std::fmt;
use std::str::FromStr;

use coda_step::{DecodeError, Decoded, Decoder, Sampling, StepHook, TokenId};

use crate::backend::Precision;
use crate::model::{self, Model};
use crate::{Checkpoint, Device, LoadError, Noise};

/// Under [`Quantize::Auto`], a model with fewer parameters than this is left as it is.
const SMALL_MODEL: usize = 100_000_000;

/// What to do with a model's weights as they are loaded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Quantize {
    /// 8 bits, but a model of under 100 million parameters is not quantised.
    #[default]
    Auto,
    /// Keep the stored values.
    None,
    /// Weights and activations in bf16, as transformers runs most models.
    Bf16,
    /// 8 bits a weight.
    Q8,
    /// 4 bits a weight; the embeddings and the output head keep 8.
    Q4,
}

/// A name that is not one of [`Quantize`]'s.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown quantisation `{0}`; use auto, none, bf16, q8 or q4")]
pub struct UnknownQuantize(String);

impl Quantize {
    pub(crate) fn precision(self, parameters: usize) -> Precision {
        match self {
            Self::Auto if parameters < SMALL_MODEL => Precision::Full,
            Self::None => Precision::Full,
            Self::Bf16 => Precision::Bf16,
            Self::Auto | Self::Q8 => Precision::Q8,
            Self::Q4 => Precision::Q4,
        }
    }
}

impl FromStr for Quantize {
    type Err = UnknownQuantize;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::None),
            "bf16" => Ok(Self::Bf16),
            "q8" | "8" => Ok(Self::Q8),
            "q4" | "4" => Ok(Self::Q4),
            _ => Err(UnknownQuantize(name.to_owned())),
        }
    }
}

impl fmt::Display for Quantize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::None => "none",
            Self::Bf16 => "bf16",
            Self::Q8 => "q8",
            Self::Q4 => "q4",
        })
    }
}

/// A model with its own sampler, and a cache of the last tokens that it read.
pub struct Engine(Model);

impl Engine {
    /// Loads the checkpoint's weights, downloading them if need be.
    pub fn load(checkpoint: &Checkpoint, quantize: Quantize) -> Result<Self, LoadError> {
        Self::load_on(checkpoint, quantize, Device::Auto)
    }

    /// [`load`](Self::load), onto a device of the caller's choice.
    pub fn load_on(
        checkpoint: &Checkpoint,
        quantize: Quantize,
        device: Device,
    ) -> Result<Self, LoadError> {
        model::load(checkpoint, quantize, device).map(Self)
    }

    /// The number of tokens that the model has logits for.
    pub fn vocabulary(&self) -> usize {
        self.0.denoiser.vocabulary()
    }

    /// The most positions that a prompt and its reply may take.
    pub fn context(&self) -> usize {
        self.0.denoiser.context()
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

impl Decoder for Engine {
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

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("Engine")
            .field(&self.0.method)
            .finish()
    }
}
