//! The model families, each as a [`Denoiser`].

mod attention;
mod experts;
mod gemma;
mod gemma_config;
mod generation;
mod layers;
mod lookahead;
mod rope;
mod stack;
mod transformer;
mod transformer_config;

use serde::Deserialize;

use crate::backend::{Backend, Cpu, Heads, Precision};
use crate::checkpoint::Weights;
use crate::sampler::Method;
use crate::{BlockDecoder, Checkpoint, Denoiser, Device, LoadError, Quantize, memory};
use gemma::Gemma;
use gemma_config::GemmaConfig;
use generation::Generation;
use layers::Loader;
pub(crate) use stack::common_prefix;
use transformer::Transformer;
use transformer_config::{Family, TransformerConfig};

pub(crate) type Model = BlockDecoder<Box<dyn Denoiser + Send>>;

/// Loads the model that `config.json` describes. Its settings are checked first, so that an
/// unsupported checkpoint is refused before its weights are downloaded.
pub(crate) fn load(
    checkpoint: &Checkpoint,
    quantize: Quantize,
    device: Device,
) -> Result<Model, LoadError> {
    let architecture = Architecture::read(checkpoint)?;
    let generation = Generation::read(checkpoint)?;
    let (method, family) = match &architecture {
        Architecture::Gemma(config) => (generation.uniform(config.canvas)?, None),
        Architecture::Transformer(config) => (generation.method(config)?, Some(config.family)),
    };
    let stop_tokens = generation.stop_tokens(family)?;
    let candle = device.candle()?;

    let weights = Weights::open(checkpoint)?;
    let parameters = weights.parameters();
    let precision = quantize.precision(parameters);
    let denoiser = match candle {
        Some(candle) => architecture.load(&candle, &weights, precision, &method)?,
        None => {
            memory::require(parameters, precision, memory::installed())?;
            architecture.load(&Cpu::new(parameters), &weights, precision, &method)?
        }
    };
    Ok(BlockDecoder {
        denoiser,
        method,
        choice: generation.choice(),
        stop_tokens,
    })
}

enum Architecture {
    Gemma(GemmaConfig),
    Transformer(TransformerConfig),
}

impl Architecture {
    fn load<B: Backend>(
        &self,
        backend: &B,
        weights: &Weights,
        precision: Precision,
        method: &Method,
    ) -> Result<Box<dyn Denoiser + Send>, LoadError> {
        let loader = Loader {
            backend,
            weights,
            precision,
            prefix: String::new(),
        };
        let block = match method {
            Method::Masked(masked) => Some(masked.block),
            _ => None,
        };
        backend.run(|| -> Result<Box<dyn Denoiser + Send>, LoadError> {
            Ok(match self {
                Self::Gemma(config) => Box::new(Gemma::load(config, &loader)?),
                Self::Transformer(config) => Box::new(Transformer::load(config, block, &loader)?),
            })
        })
    }

    fn read(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Kind {
            model_type: String,
            quantization_config: Option<serde_json::Value>,
            /// MLX's spelling.
            quantization: Option<serde_json::Value>,
            expert_capacity: Option<serde_json::Value>,
            block_size: Option<usize>,
            mask_token_id: Option<usize>,
        }
        let kind: Kind = checkpoint.config()?;
        let unsupported = |reason: &str| Err(LoadError::Unsupported(reason.to_owned()));
        if kind.quantization_config.or(kind.quantization).is_some() {
            return unsupported(
                "its weights are pre-quantised; use the original ones, which are quantised on load",
            );
        }
        let name = checkpoint.name().to_lowercase();
        let family = match kind.model_type.as_str() {
            "diffusion_gemma" => return GemmaConfig::read(checkpoint).map(Self::Gemma),
            "llama" => Family::Llama,
            "qwen2" => Family::Qwen2,
            "qwen3" if kind.block_size.is_some() && kind.mask_token_id.is_some() => {
                Family::BlockQwen3
            }
            "qwen3" => Family::Qwen3,
            "sdar" => Family::Sdar,
            // Models that attend to the whole sequence share this type, and differ only in name.
            "a2d-qwen3" if kind.block_size.is_some() || name.contains("bd3lm") => {
                Family::BlockQwen3
            }
            "a2d-qwen3" => {
                return unsupported(
                    "a2d-qwen3 without blocks; if it has them, give `block_size` in config.json",
                );
            }
            "llada2_moe" | "llada2_moe_veomni" if kind.expert_capacity.is_some() => {
                return unsupported(
                    "LLaDA2.2, which routes experts by block (`expert_capacity`); LLaDA2.0 and 2.1 are supported",
                );
            }
            "llada2_moe" | "llada2_moe_veomni" => Family::Llada2,
            other => {
                return unsupported(&format!(
                    "model type `{other}`; the engine runs diffusion_gemma, llada2_moe, sdar, llama, qwen2 and qwen3"
                ));
            }
        };
        TransformerConfig::read(checkpoint, family).map(Self::Transformer)
    }
}

/// Refuses a `config.json` in which `holds` is false.
fn require(holds: bool, otherwise: &str) -> Result<(), LoadError> {
    holds
        .then_some(())
        .ok_or_else(|| LoadError::invalid("config.json", otherwise))
}

/// Refuses a size that is zero, or so large that products of sizes could overflow.
fn require_sizes(sizes: &[(&str, usize)]) -> Result<(), LoadError> {
    sizes.iter().try_for_each(|(name, size)| {
        require(
            (1..=1 << 24).contains(size),
            &format!("`{name}` cannot be {size}"),
        )
    })
}

fn require_heads(heads: Heads) -> Result<(), LoadError> {
    require_sizes(&[
        ("num_key_value_heads", heads.keys),
        ("head_dim", heads.width),
    ])?;
    require(
        heads.queries.is_multiple_of(heads.keys),
        "`num_attention_heads` is not a multiple of `num_key_value_heads`",
    )
}
