//! A checkpoint's sampler settings and special tokens.

use std::collections::HashMap;

use coda_step::TokenId;
use serde::Deserialize;
use serde_json::Value;

use super::require_sizes;
use super::transformer_config::{Family, TransformerConfig};
use crate::sampler::{Choice, Editing, Masked, Method, Uniform};
use crate::{Checkpoint, LoadError};

const FILE: &str = "generation_config.json";

pub(crate) struct Generation<'a> {
    checkpoint: &'a Checkpoint,
    settings: Settings,
    model: ModelSettings,
}

/// `generation_config.json`.
#[derive(Default, Deserialize)]
struct Settings {
    eos_token_id: Option<Tokens>,
    mask_token_id: Option<TokenId>,
    do_sample: Option<bool>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    max_denoising_steps: Option<usize>,
    sampler_config: Option<SamplerConfig>,
    t_min: Option<f32>,
    t_max: Option<f32>,
    stability_threshold: Option<usize>,
    confidence_threshold: Option<f32>,
    block_length: Option<usize>,
    steps: Option<usize>,
    threshold: Option<f32>,
    editing_threshold: Option<f32>,
    max_post_steps: Option<usize>,
}

#[derive(Deserialize)]
struct SamplerConfig {
    #[serde(rename = "_cls_name")]
    class: Option<String>,
    entropy_bound: Option<f32>,
}

/// What `config.json` says about generation.
#[derive(Deserialize)]
struct ModelSettings {
    eos_token_id: Option<Tokens>,
    mask_token_id: Option<TokenId>,
    block_size: Option<usize>,
    text_config: Option<Box<Self>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Tokens {
    One(TokenId),
    Many(Vec<TokenId>),
}

impl Tokens {
    fn to_vec(&self) -> Vec<TokenId> {
        match self {
            Self::One(token) => vec![*token],
            Self::Many(tokens) => tokens.clone(),
        }
    }
}

impl<'a> Generation<'a> {
    pub fn read(checkpoint: &'a Checkpoint) -> Result<Self, LoadError> {
        Ok(Self {
            checkpoint,
            settings: checkpoint.json(FILE)?.unwrap_or_default(),
            model: checkpoint.config()?,
        })
    }

    pub fn choice(&self) -> Choice {
        let settings = &self.settings;
        Choice {
            temperature: if settings.do_sample == Some(true) {
                settings.temperature.unwrap_or(1.0)
            } else {
                0.0
            },
            top_k: settings
                .top_k
                .filter(|&count| count > 0)
                .unwrap_or(usize::MAX),
            top_p: settings.top_p.unwrap_or(1.0),
        }
    }

    pub fn uniform(&self, canvas: usize) -> Result<Method, LoadError> {
        let settings = &self.settings;
        let sampler = settings.sampler_config.as_ref();
        let class = sampler.and_then(|sampler| sampler.class.as_deref());
        if let Some(class) = class.filter(|&class| class != "EntropyBoundSamplerConfig") {
            return Err(LoadError::Unsupported(format!("the sampler `{class}`")));
        }
        let usual = Uniform::new(canvas, settings.max_denoising_steps.unwrap_or(48));
        let uniform = Uniform {
            t_min: settings.t_min.unwrap_or(usual.t_min),
            t_max: settings.t_max.unwrap_or(usual.t_max),
            entropy_bound: sampler
                .and_then(|sampler| sampler.entropy_bound)
                .unwrap_or(usual.entropy_bound),
            stability: settings.stability_threshold.unwrap_or(usual.stability),
            confidence: settings.confidence_threshold.unwrap_or(usual.confidence),
            ..usual
        };
        if uniform.t_min < 0.0 || uniform.t_max <= 0.0 || uniform.entropy_bound < 0.0 {
            return Err(LoadError::invalid(
                FILE,
                "`t_max` must be positive, and `t_min` and `entropy_bound` not negative",
            ));
        }
        Ok(Method::Uniform(uniform))
    }

    pub fn method(&self, config: &TransformerConfig) -> Result<Method, LoadError> {
        let settings = &self.settings;
        let (usual_block, usual_threshold) = match config.family {
            Family::Llama | Family::Qwen2 | Family::Qwen3 => return Ok(Method::Causal),
            Family::Sdar => (4, Some(0.85)),
            Family::BlockQwen3 | Family::Llada2 => (32, None),
        };
        let block = settings
            .block_length
            .or(self.model.block_size)
            .unwrap_or(usual_block);
        require_sizes(&[("block_size", block)])?;
        // LLaDA2.0 and 2.1 have the same files, and differ only in name.
        let edits = settings.editing_threshold.is_some()
            || (config.family == Family::Llada2
                && self.checkpoint.name().to_lowercase().contains("llada2.1"));
        let mut masked = Masked::new(
            block,
            settings.steps.unwrap_or(block),
            self.mask(config)?,
            edits,
        );
        masked.threshold = settings
            .threshold
            .or(usual_threshold)
            .unwrap_or(masked.threshold);
        if let Some(editing) = &mut masked.editing {
            *editing = Editing {
                threshold: settings.editing_threshold.unwrap_or(editing.threshold),
                steps: settings.max_post_steps.unwrap_or(editing.steps),
            };
            masked.steps = masked.steps.saturating_add(editing.steps);
        }
        Ok(Method::Masked(masked))
    }

    fn mask(&self, config: &TransformerConfig) -> Result<TokenId, LoadError> {
        /// LLaDA2's published vocabulary, and its mask.
        const LLADA2: (usize, TokenId) = (157_184, 156_895);
        let mask = match self.settings.mask_token_id.or(self.model.mask_token_id) {
            Some(mask) => Some(mask),
            None => self.named_token("mask_token")?,
        };
        let published =
            (config.family == Family::Llada2 && config.vocabulary == LLADA2.0).then_some(LLADA2.1);
        mask.or(published).filter(|&mask| (mask as usize) < config.vocabulary).ok_or_else(|| {
            let reason = "neither its `mask_token_id` nor `mask_token` in tokenizer_config.json names a token of the vocabulary";
            LoadError::invalid("config.json", reason)
        })
    }

    /// The stop tokens of `generation_config.json`, or else all that the other files name.
    pub fn stop_tokens(&self, family: Option<Family>) -> Result<Vec<TokenId>, LoadError> {
        if let Some(tokens) = &self.settings.eos_token_id {
            return Ok(tokens.to_vec());
        }
        let text = self
            .model
            .text_config
            .as_ref()
            .and_then(|text| text.eos_token_id.as_ref());
        let mut tokens = self
            .model
            .eos_token_id
            .as_ref()
            .or(text)
            .map_or(Vec::new(), Tokens::to_vec);
        let handover = match family {
            None => self.token("<|tool_response>")?,
            Some(Family::Llada2) => self.token("<|role_end|>")?,
            Some(_) => None,
        };
        tokens.extend(
            [self.named_token("eos_token")?, handover]
                .into_iter()
                .flatten(),
        );
        tokens.sort_unstable();
        tokens.dedup();
        Ok(tokens)
    }

    /// The token that plays this role in `tokenizer_config.json`.
    fn named_token(&self, role: &str) -> Result<Option<TokenId>, LoadError> {
        let config: Value = self
            .checkpoint
            .json("tokenizer_config.json")?
            .unwrap_or_default();
        let text = config[role].as_str().or(config[role]["content"].as_str());
        text.map_or(Ok(None), |text| self.token(text))
    }

    fn token(&self, text: &str) -> Result<Option<TokenId>, LoadError> {
        #[derive(Deserialize)]
        struct Tokenizer {
            #[serde(default)]
            added_tokens: Vec<Added>,
        }
        #[derive(Deserialize)]
        struct Added {
            id: TokenId,
            content: String,
        }
        let added = match self.checkpoint.json::<Tokenizer>("tokenizer.json")? {
            Some(tokenizer) => tokenizer
                .added_tokens
                .into_iter()
                .map(|token| (token.content, token.id))
                .collect(),
            None => self
                .checkpoint
                .json::<HashMap<String, TokenId>>("added_tokens.json")?
                .unwrap_or_default(),
        };
        Ok(added.get(text).copied())
    }
}
