//! DiffusionGemma's `config.json`. What it leaves out takes transformers' default.

use std::collections::HashMap;

use serde::Deserialize;

use super::layers::activation;
use super::rope::{Rope, RopeConfig};
use super::{require, require_sizes};
use crate::backend::{Activation, Heads};
use crate::{Checkpoint, LoadError};

pub(crate) struct GemmaConfig {
    pub canvas: usize,
    pub text: TextConfig,
    pub activation: Activation,
    pub layers: Vec<LayerConfig>,
}

pub(crate) struct LayerConfig {
    pub heads: Heads,
    pub rope: Rope,
    /// `None` in a global layer.
    pub window: Option<usize>,
}

#[derive(Deserialize)]
#[serde(default)]
pub(crate) struct TextConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f32,
    pub attention_bias: bool,
    pub final_logit_softcapping: Option<f32>,
    pub num_experts: usize,
    pub top_k_experts: usize,
    pub moe_intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    head_dim: usize,
    hidden_activation: String,
    sliding_window: usize,
    layer_types: Option<Vec<String>>,
    rope_parameters: Option<HashMap<String, RopeConfig>>,
    use_bidirectional_attention: Option<String>,
    global_head_dim: usize,
    num_global_key_value_heads: Option<usize>,
    /// How transformers saves the two fields above: by the number of the layer.
    per_layer_config: Option<HashMap<String, Overrides>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Overrides {
    head_dim: Option<usize>,
    num_key_value_heads: Option<usize>,
}

impl Default for TextConfig {
    fn default() -> Self {
        Self {
            vocab_size: 262_144,
            hidden_size: 2304,
            intermediate_size: 9216,
            max_position_embeddings: 131_072,
            rms_norm_eps: 1e-6,
            attention_bias: false,
            final_logit_softcapping: Some(30.0),
            num_experts: 0,
            top_k_experts: 0,
            moe_intermediate_size: 0,
            num_hidden_layers: 30,
            num_attention_heads: 8,
            num_key_value_heads: 4,
            head_dim: 256,
            hidden_activation: "gelu_pytorch_tanh".to_owned(),
            sliding_window: 512,
            layer_types: None,
            rope_parameters: None,
            use_bidirectional_attention: None,
            global_head_dim: 512,
            num_global_key_value_heads: None,
            per_layer_config: None,
        }
    }
}

impl GemmaConfig {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct File {
            canvas_length: Option<usize>,
            tie_word_embeddings: Option<bool>,
            text_config: TextConfig,
        }
        let file: File = checkpoint.config()?;
        let (canvas, text) = (file.canvas_length.unwrap_or(256), file.text_config);
        if file.tie_word_embeddings == Some(false) {
            return Err(LoadError::Unsupported(
                "a DiffusionGemma whose encoder is not tied to its decoder".into(),
            ));
        }
        if text.use_bidirectional_attention.as_deref() == Some("all") {
            return Err(LoadError::Unsupported(
                "a DiffusionGemma with `use_bidirectional_attention: all`".into(),
            ));
        }
        require_sizes(&[
            ("canvas_length", canvas),
            ("vocab_size", text.vocab_size),
            ("hidden_size", text.hidden_size),
            ("intermediate_size", text.intermediate_size),
            ("num_hidden_layers", text.num_hidden_layers),
            ("num_attention_heads", text.num_attention_heads),
            ("sliding_window", text.sliding_window),
            ("num_experts", text.num_experts),
            ("top_k_experts", text.top_k_experts),
            ("moe_intermediate_size", text.moe_intermediate_size),
        ])?;
        require(
            text.top_k_experts <= text.num_experts,
            "`top_k_experts` exceeds `num_experts`",
        )?;
        require(
            text.final_logit_softcapping.is_none_or(|cap| cap > 0.0),
            "`final_logit_softcapping` is not positive",
        )?;
        let layers = (0..text.num_hidden_layers).map(|index| text.layer(index));
        Ok(Self {
            canvas,
            activation: activation(&text.hidden_activation)?,
            layers: layers.collect::<Result<_, _>>()?,
            text,
        })
    }
}

impl TextConfig {
    fn layer(&self, index: usize) -> Result<LayerConfig, LoadError> {
        const FULL: &str = "full_attention";
        const SLIDING: &str = "sliding_attention";
        let kind = match &self.layer_types {
            _ if index + 1 == self.num_hidden_layers => FULL,
            Some(kinds) => kinds.get(index).map_or("", String::as_str),
            None if (index + 1).is_multiple_of(6) => FULL,
            None => SLIDING,
        };
        require(
            [FULL, SLIDING].contains(&kind),
            &format!("`layer_types` gives layer {index} the type `{kind}`"),
        )?;

        let overrides = match &self.per_layer_config {
            Some(layers) => {
                let entry = layers.iter().find(|(key, _)| key.parse() == Ok(index));
                entry.map(|(_, overrides)| *overrides).unwrap_or_default()
            }
            None if kind == FULL => Overrides {
                head_dim: Some(self.global_head_dim),
                num_key_value_heads: self.num_global_key_value_heads,
            },
            None => Overrides::default(),
        };
        let heads = Heads {
            queries: self.num_attention_heads,
            keys: overrides
                .num_key_value_heads
                .unwrap_or(self.num_key_value_heads),
            width: overrides.head_dim.unwrap_or(self.head_dim),
            scale: 1.0,
        };
        super::require_heads(heads)?;

        let rope = match &self.rope_parameters {
            Some(kinds) => kinds.get(kind).cloned().ok_or_else(|| {
                LoadError::invalid("config.json", format!("`rope_parameters` has no `{kind}`"))
            })?,
            None if kind == FULL => RopeConfig {
                rope_type: Some("proportional".to_owned()),
                rope_theta: Some(1e6),
                partial_rotary_factor: Some(0.25),
                ..RopeConfig::default()
            },
            None => RopeConfig::default(),
        };
        Ok(LayerConfig {
            heads,
            rope: Rope::new(&rope, heads.width)?,
            window: (kind == SLIDING).then_some(self.sliding_window),
        })
    }
}
