//! The `config.json` of the families that are plain pre-norm transformers.

use serde::Deserialize;

use super::layers::activation;
use super::rope::{Rope, RopeConfig};
use super::{require, require_heads, require_sizes};
use crate::backend::{Activation, Heads};
use crate::{Checkpoint, LoadError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Llama,
    Qwen2,
    Qwen3,
    Sdar,
    /// Qwen3's layers, trained for block diffusion.
    BlockQwen3,
    Llada2,
}

pub(crate) struct TransformerConfig {
    pub family: Family,
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    pub inner: usize,
    pub epsilon: f32,
    pub activation: Activation,
    pub heads: Heads,
    pub rope: Rope,
    /// Each layer's sliding window.
    pub windows: Vec<Option<usize>>,
    pub tied: bool,
    pub qk_norm: bool,
    pub qkv_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
    pub experts: Option<ExpertsConfig>,
}

/// LLaDA2's mixture of experts.
#[derive(Deserialize)]
pub(crate) struct ExpertsConfig {
    pub num_experts: usize,
    pub num_experts_per_tok: usize,
    pub moe_intermediate_size: usize,
    pub n_group: usize,
    pub topk_group: usize,
    pub routed_scaling_factor: f32,
    #[serde(default)]
    pub first_k_dense_replace: usize,
    pub num_shared_experts: Option<usize>,
    pub norm_topk_prob: Option<bool>,
    pub moe_router_enable_expert_bias: Option<bool>,
    score_function: Option<String>,
    norm_head: Option<bool>,
}

#[derive(Deserialize)]
struct File {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    rms_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    tie_word_embeddings: Option<bool>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    rope_scaling: Option<RopeConfig>,
    rope_parameters: Option<RopeConfig>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    use_qk_norm: Option<bool>,
    use_qkv_bias: Option<bool>,
    use_bias: Option<bool>,
    use_sliding_window: Option<bool>,
    sliding_window: Option<usize>,
    max_window_layers: Option<usize>,
    layer_types: Option<Vec<String>>,
}

impl TransformerConfig {
    pub fn read(checkpoint: &Checkpoint, family: Family) -> Result<Self, LoadError> {
        use Family::*;
        let file: File = checkpoint.config()?;
        require_sizes(&[
            ("vocab_size", file.vocab_size),
            ("hidden_size", file.hidden_size),
            ("intermediate_size", file.intermediate_size),
            ("num_hidden_layers", file.num_hidden_layers),
            ("num_attention_heads", file.num_attention_heads),
            ("sliding_window", file.sliding_window.unwrap_or(1)),
        ])?;
        let is_qwen3 = matches!(family, Qwen3 | Sdar | BlockQwen3);
        let width = file.head_dim.unwrap_or(if is_qwen3 {
            128
        } else {
            file.hidden_size / file.num_attention_heads
        });
        let heads = Heads {
            queries: file.num_attention_heads,
            keys: file.num_key_value_heads.unwrap_or(file.num_attention_heads),
            width,
            scale: (width as f32).sqrt().recip(),
        };
        require_heads(heads)?;

        let mut rope = file
            .rope_scaling
            .clone()
            .or(file.rope_parameters.clone())
            .unwrap_or_default();
        rope.rope_theta = rope.rope_theta.or(file.rope_theta);
        rope.partial_rotary_factor = match family {
            Llada2 => rope
                .partial_rotary_factor
                .or(file.partial_rotary_factor)
                .or(Some(0.5)),
            _ => None,
        };
        let windows: Vec<_> = (0..file.num_hidden_layers)
            .map(|index| file.window(index))
            .collect();
        if windows.iter().any(Option::is_some) && !matches!(family, Qwen2 | Qwen3) {
            return Err(LoadError::Unsupported(format!(
                "sliding windows in a model of the {family:?} family"
            )));
        }
        let (qkv_bias, output_bias) = match family {
            Qwen2 => (Some(true), None),
            Llada2 => (file.use_qkv_bias, file.use_bias),
            _ => (file.attention_bias, file.attention_bias),
        };
        Ok(Self {
            family,
            vocabulary: file.vocab_size,
            context: file.max_position_embeddings,
            hidden: file.hidden_size,
            inner: file.intermediate_size,
            epsilon: file.rms_norm_eps.unwrap_or(1e-6),
            activation: activation(file.hidden_act.as_deref().unwrap_or("silu"))?,
            heads,
            rope: Rope::new(&rope, width)?,
            windows,
            tied: file.tie_word_embeddings.unwrap_or(false),
            qk_norm: is_qwen3 || (family == Llada2 && file.use_qk_norm.unwrap_or(true)),
            qkv_bias: qkv_bias.unwrap_or(false),
            output_bias: output_bias.unwrap_or(false),
            mlp_bias: family == Llama && file.mlp_bias.unwrap_or(false),
            experts: (family == Llada2)
                .then(|| ExpertsConfig::read(checkpoint))
                .transpose()?,
        })
    }
}

impl File {
    fn window(&self, layer: usize) -> Option<usize> {
        let slides = match &self.layer_types {
            Some(kinds) => kinds
                .get(layer)
                .is_some_and(|kind| kind == "sliding_attention"),
            None => layer >= self.max_window_layers.unwrap_or(28),
        };
        self.sliding_window
            .filter(|_| slides && self.use_sliding_window == Some(true))
    }
}

impl ExpertsConfig {
    fn read(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        let config: Self = checkpoint.config()?;
        if let Some(function) = config
            .score_function
            .as_ref()
            .filter(|function| *function != "sigmoid")
        {
            return Err(LoadError::Unsupported(format!(
                "a LLaDA2 router with `score_function: {function}`"
            )));
        }
        if config.norm_head == Some(true) {
            return Err(LoadError::Unsupported("a LLaDA2 with `norm_head`".into()));
        }
        require_sizes(&[
            ("num_experts", config.num_experts),
            ("num_experts_per_tok", config.num_experts_per_tok),
            ("moe_intermediate_size", config.moe_intermediate_size),
            ("n_group", config.n_group),
            ("topk_group", config.topk_group),
            (
                "num_shared_experts",
                config.num_shared_experts.unwrap_or(1).max(1),
            ),
        ])?;
        require(
            config.num_experts.is_multiple_of(config.n_group),
            "`num_experts` is not a multiple of `n_group`",
        )?;
        require(
            config.topk_group <= config.n_group
                && config.num_experts_per_tok
                    <= config.num_experts / config.n_group * config.topk_group,
            "`topk_group` groups do not hold `num_experts_per_tok` experts",
        )?;
        Ok(config)
    }
}
