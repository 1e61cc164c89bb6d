//! DiffusionGemma, text only.
//!
//! One set of weights runs in two modes. As the encoder it reads the prompt and the finished
//! canvases causally, into the cache. As the decoder it reads the cache and a noisy canvas, which
//! attends to itself both ways and is conditioned on the previous pass's prediction.

use coda_step::{DecodeError, TokenId};

use super::attention::{Attention, Scope, Sight};
use super::experts::{Experts, Routing};
use super::gemma_config::{GemmaConfig, LayerConfig};
use super::layers::{Loader, Mlp, Norm};
use super::stack::{Layer, Stack};
use crate::backend::{Backend, Mixture, Precision, Result};
use crate::error::failure;
use crate::simd::{self, vectorized};
use crate::{Denoiser, Feedback, LoadError, Logits, Pass};

/// Self-conditioning leaves out tokens whose probabilities together cannot exceed this.
const NEGLIGIBLE_MASS: f32 = 1e-5;

pub(crate) struct Gemma<B: Backend> {
    stack: Stack<B, GemmaLayer<B>>,
    conditioning: SelfConditioning<B>,
    vocabulary: usize,
    context: usize,
    softcap: Option<f32>,
}

impl<B: Backend> Gemma<B> {
    pub fn load(config: &GemmaConfig, root: &Loader<'_, B>) -> Result<Self, LoadError> {
        let text = &config.text;
        let (hidden, epsilon) = (text.hidden_size, text.rms_norm_eps);
        let (decoder, encoder) = (
            root.at("model.decoder"),
            root.at("model.encoder.language_model"),
        );
        let layers = config.layers.iter().enumerate().map(|(index, layer)| {
            let part = format!("layers.{index}");
            GemmaLayer::load(config, layer, &decoder.at(&part), &encoder.at(&part))
        });
        let conditioning = decoder.at("self_conditioning");
        Ok(Self {
            stack: Stack {
                backend: root.backend.clone(),
                embeddings: decoder.table("embed_tokens", [text.vocab_size, hidden])?,
                embedding_scale: (hidden as f32).sqrt(),
                layers: layers.collect::<Result<_, _>>()?,
                norm: decoder.norm("norm", hidden, epsilon)?,
                block: 1,
                cached: Vec::new(),
            },
            conditioning: SelfConditioning {
                before: conditioning.norm("pre_norm", hidden, epsilon)?,
                mlp: conditioning.mlp(hidden, text.intermediate_size, config.activation, false)?,
                after: Norm::weightless(root.backend, hidden, epsilon)?,
            },
            vocabulary: text.vocab_size,
            context: text.max_position_embeddings,
            softcap: text.final_logit_softcapping,
        })
    }

    /// The logits for a canvas after `past`, written over the `previous` ones.
    fn decode(
        &mut self,
        past: &[TokenId],
        canvas: &[TokenId],
        wanted: &[usize],
        feedback: &[Feedback],
        previous: Vec<f32>,
    ) -> Result<Vec<f32>> {
        let (stack, conditioning) = (&mut self.stack, &self.conditioning);
        let backend = &stack.backend.clone();
        stack.read(past, &[])?;

        let mut x = stack.embed(canvas)?;
        if !feedback.is_empty() {
            let prediction = Prediction {
                feedback,
                logits: &previous,
                vocabulary: self.vocabulary,
            };
            let signal = backend.scale(
                backend.mix(&stack.embeddings, &prediction)?,
                stack.embedding_scale,
            )?;
            let signal = conditioning.before.forward(backend, &signal)?;
            x = backend.add(x, &conditioning.mlp.forward(backend, &signal)?)?;
        }
        let scope = Scope {
            positions: past.len()..past.len() + canvas.len(),
            sight: Sight::Canvas,
            wanted: Some(wanted),
        };
        match stack.forward(conditioning.after.forward(backend, &x)?, &scope)? {
            Some(states) => backend.logits(&states, &stack.embeddings, previous),
            None => Ok(Vec::new()),
        }
    }
}

impl<B: Backend> Denoiser for Gemma<B> {
    fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    fn context(&self) -> usize {
        self.context
    }

    fn cached(&self, prompt: &[TokenId]) -> usize {
        self.stack.reusable(prompt)
    }

    fn read_part(&mut self, prompt: &[TokenId]) -> Result<bool, DecodeError> {
        self.stack.read_part(prompt).map_err(failure)
    }

    fn denoise(
        &mut self,
        pass: &Pass<'_>,
        wanted: &[usize],
        feedback: &[Feedback],
        logits: &mut Logits,
    ) -> Result<(), DecodeError> {
        let past = [pass.prompt, pass.committed].concat();
        let (backend, previous) = (self.stack.backend.clone(), logits.recycle());
        let values = backend.run(|| self.decode(&past, pass.block, wanted, feedback, previous));
        *logits = Logits::Dense {
            values: values.map_err(failure)?,
            softcap: self.softcap,
        };
        Ok(())
    }
}

struct SelfConditioning<B: Backend> {
    before: Norm<B>,
    mlp: Mlp<B>,
    after: Norm<B>,
}

/// The previous pass's distributions, after projection and temperature.
struct Prediction<'a> {
    feedback: &'a [Feedback],
    logits: &'a [f32],
    vocabulary: usize,
}

impl Mixture for Prediction<'_> {
    fn rows(&self) -> usize {
        self.feedback.len()
    }

    fn weights(&self, row: usize, first: usize, weights: &mut [f32]) -> bool {
        match self.feedback[row] {
            Feedback::Zero => false,
            Feedback::Projected(ref listed) => {
                let index =
                    |token: usize| listed.partition_point(|entry| (entry.0 as usize) < token);
                let within = &listed[index(first)..index(first + weights.len())];
                weights.fill(0.0);
                for &(token, probability) in within {
                    weights[token as usize - first] = probability;
                }
                !within.is_empty()
            }
            Feedback::Own {
                temperature,
                log_sum,
            } => {
                let logits = &self.logits[row * self.vocabulary + first..][..weights.len()];
                let floor =
                    (log_sum + (NEGLIGIBLE_MASS / self.vocabulary as f32).ln()) * temperature;
                let coldness = temperature.recip();
                vectorized(
                    #[inline(always)]
                    || {
                        if !logits
                            .iter()
                            .fold(false, |any, &logit| any | (logit > floor))
                        {
                            return false;
                        }
                        for (weight, &logit) in weights.iter_mut().zip(logits) {
                            let probability = simd::exp(logit.mul_add(coldness, -log_sum));
                            *weight = if logit > floor { probability } else { 0.0 };
                        }
                        true
                    },
                )
            }
        }
    }
}

struct GemmaLayer<B: Backend> {
    attention: Wrapped<B, Attention<B>>,
    mlp: Wrapped<B, Mlp<B>>,
    experts: Wrapped<B, Experts<B>>,
    router_norm: Norm<B>,
    feedforward_norm: Norm<B>,
    /// The one weight that the two modes do not share.
    encoder_scalar: f32,
    decoder_scalar: f32,
    hidden: usize,
}

/// A part with a norm on either side.
struct Wrapped<B: Backend, T> {
    before: Norm<B>,
    inner: T,
    after: Norm<B>,
}

impl<B: Backend> GemmaLayer<B> {
    fn load(
        config: &GemmaConfig,
        layer: &LayerConfig,
        loader: &Loader<'_, B>,
        encoder: &Loader<'_, B>,
    ) -> Result<Self, LoadError> {
        let text = &config.text;
        let hidden = text.hidden_size;
        let norm = |name| loader.norm(name, hidden, text.rms_norm_eps);
        let router_scale = loader.values("router.scale", hidden)?;
        let router_scale = router_scale
            .iter()
            .map(|scale| scale / (hidden as f32).sqrt());
        Ok(Self {
            attention: Wrapped {
                before: norm("input_layernorm")?,
                inner: load_attention(config, layer, &loader.at("self_attn"))?,
                after: norm("post_attention_layernorm")?,
            },
            mlp: Wrapped {
                before: norm("pre_feedforward_layernorm")?,
                inner: loader.at("mlp").mlp(
                    hidden,
                    text.intermediate_size,
                    config.activation,
                    false,
                )?,
                after: norm("post_feedforward_layernorm_1")?,
            },
            experts: Wrapped {
                before: norm("pre_feedforward_layernorm_2")?,
                inner: load_experts(config, loader)?,
                after: norm("post_feedforward_layernorm_2")?,
            },
            router_norm: Norm::new(loader.backend, router_scale.collect(), text.rms_norm_eps)?,
            feedforward_norm: norm("post_feedforward_layernorm")?,
            encoder_scalar: encoder.values("layer_scalar", 1)?[0],
            decoder_scalar: loader.values("layer_scalar", 1)?[0],
            hidden,
        })
    }
}

fn load_attention<B: Backend>(
    config: &GemmaConfig,
    layer: &LayerConfig,
    loader: &Loader<'_, B>,
) -> Result<Attention<B>, LoadError> {
    let (text, heads) = (&config.text, layer.heads);
    let linear = |name, count| {
        loader.linear(
            name,
            [count * heads.width, text.hidden_size],
            text.attention_bias,
        )
    };
    let norm = |name| loader.norm(name, heads.width, text.rms_norm_eps).map(Some);
    Ok(Attention {
        heads,
        query: linear("q_proj", heads.queries)?,
        key: linear("k_proj", heads.keys)?,
        value: layer
            .window
            .map(|_| linear("v_proj", heads.keys))
            .transpose()?,
        output: loader.linear(
            "o_proj",
            [text.hidden_size, heads.queries * heads.width],
            text.attention_bias,
        )?,
        norms: [
            norm("q_norm")?,
            norm("k_norm")?,
            Some(Norm::weightless(
                loader.backend,
                heads.width,
                text.rms_norm_eps,
            )?),
        ],
        rope: layer.rope.clone(),
        window: layer.window,
        cache: loader.backend.cache(heads, loader.precision),
        forgotten: 0,
    })
}

fn load_experts<B: Backend>(
    config: &GemmaConfig,
    loader: &Loader<'_, B>,
) -> Result<Experts<B>, LoadError> {
    let text = &config.text;
    let (count, hidden, inner) = (
        text.num_experts,
        text.hidden_size,
        text.moe_intermediate_size,
    );
    let gate_up = loader.stored("experts.gate_up_proj", &[count, 2 * inner, hidden])?;
    let down = loader.stored("experts.down_proj", &[count, hidden, inner])?;
    let half = |index: usize| loader.unbiased(gate_up.slice(index * inner..(index + 1) * inner));
    let experts = loader.backend.each(count, |index| {
        Ok(Mlp {
            gate: half(2 * index)?,
            up: half(2 * index + 1)?,
            down: loader.unbiased(down.slice(index * hidden..(index + 1) * hidden))?,
            activation: config.activation,
        })
    });
    let router = loader.stored("router.proj.weight", &[count, hidden])?;
    Ok(Experts {
        router: loader.backend.matrix(router, Precision::Full)?,
        routing: Routing::Softmax {
            scales: loader.values("router.per_expert_scale", count)?,
        },
        per_token: text.top_k_experts,
        experts: experts.into_iter().collect::<Result<_, LoadError>>()?,
    })
}

impl<B: Backend> Layer<B> for GemmaLayer<B> {
    fn forward(&mut self, backend: &B, x: B::Rows, scope: &Scope<'_>) -> Result<Option<B::Rows>> {
        let Self {
            attention,
            mlp,
            experts,
            ..
        } = self;
        let normed = attention.before.forward(backend, &x)?;
        let Some(attended) = attention.inner.forward(backend, &normed, scope)? else {
            return Ok(None);
        };
        let x = backend.add(
            scope.narrow(backend, x)?,
            &attention.after.forward(backend, &attended)?,
        )?;

        let dense = mlp
            .inner
            .forward(backend, &mlp.before.forward(backend, &x)?)?;
        let sparse = experts.inner.forward(
            backend,
            &self.router_norm.forward(backend, &x)?,
            &experts.before.forward(backend, &x)?,
            backend.upload(vec![0.0; scope.count() * self.hidden], self.hidden)?,
        )?;
        let both = backend.add(
            mlp.after.forward(backend, &dense)?,
            &experts.after.forward(backend, &sparse)?,
        )?;
        let x = backend.add(x, &self.feedforward_norm.forward(backend, &both)?)?;
        let scalar = match scope.sight {
            Sight::Blocks(_) => self.encoder_scalar,
            Sight::Canvas => self.decoder_scalar,
        };
        backend.scale(x, scalar).map(Some)
    }

    fn earliest_start(&self) -> usize {
        self.attention.inner.earliest_start()
    }

    fn has_experts(&self) -> bool {
        true
    }
}
