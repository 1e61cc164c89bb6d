//! Pre-norm transformers: Llama, Qwen2 and Qwen3 as causal models; SDAR and LLaDA2 as masked ones.
//!
//! They differ in their options, in the names of their tensors, and in what a token sees. A causal
//! position predicts the next token; a masked one, which sees its whole block, predicts its own.

use coda_step::{DecodeError, TokenId};

use super::attention::{Attention, Scope};
use super::experts::{Experts, Routing};
use super::layers::{Linear, Loader, Mlp, Norm};
use super::lookahead::{Lookahead, guess};
use super::stack::{Layer, Stack};
use super::transformer_config::{ExpertsConfig, Family, TransformerConfig};
use crate::backend::{Backend, Precision, Result};
use crate::error::failure;
use crate::{Denoiser, Feedback, LoadError, Logits, Pass};

pub(crate) struct Transformer<B: Backend> {
    stack: Stack<B, PreNormLayer<B>>,
    /// `None` where the embeddings are the head.
    head: Option<B::Matrix>,
    is_causal: bool,
    lookahead: Lookahead,
    vocabulary: usize,
    context: usize,
}

impl<B: Backend> Transformer<B> {
    /// `block` is the block size of a masked model.
    pub fn load(
        config: &TransformerConfig,
        block: Option<usize>,
        root: &Loader<'_, B>,
    ) -> Result<Self, LoadError> {
        let model = root.at("model");
        let table = [config.vocabulary, config.hidden];
        let embeddings = if config.family == Family::Llada2 {
            "word_embeddings"
        } else {
            "embed_tokens"
        };
        let layers = (0..config.windows.len())
            .map(|index| PreNormLayer::load(config, index, &model.at("layers").at(index)));
        Ok(Self {
            stack: Stack {
                backend: root.backend.clone(),
                embeddings: model.table(embeddings, table)?,
                embedding_scale: 1.0,
                layers: layers.collect::<Result<_, _>>()?,
                norm: model.norm("norm", config.hidden, config.epsilon)?,
                block: block.unwrap_or(1),
                cached: Vec::new(),
            },
            head: (!config.tied)
                .then(|| root.table("lm_head", table))
                .transpose()?,
            is_causal: block.is_none(),
            lookahead: Lookahead::default(),
            vocabulary: config.vocabulary,
            context: config.context,
        })
    }

    /// A causal model's logits for the token after `tokens`.
    fn predict_next(&mut self, mut tokens: Vec<TokenId>) -> Result<Vec<f32>> {
        let last = tokens.len().checked_sub(1).ok_or("the prompt is empty")?;
        if let Some(row) = self.lookahead.row(&tokens, self.vocabulary) {
            return Ok(row.to_vec());
        }
        tokens.extend(guess(&tokens).to_vec());
        let wanted: Vec<usize> = (last..tokens.len()).collect();
        let buffer = std::mem::take(&mut self.lookahead).logits;
        let logits = self.predict(&tokens, &wanted, buffer)?;
        let row = logits[..self.vocabulary].to_vec();
        self.lookahead = Lookahead { tokens, logits };
        Ok(row)
    }

    /// The logits at the `wanted` positions of `tokens`.
    fn predict(
        &mut self,
        tokens: &[TokenId],
        wanted: &[usize],
        buffer: Vec<f32>,
    ) -> Result<Vec<f32>> {
        let backend = self.stack.backend.clone();
        backend.run(|| match self.stack.read(tokens, wanted)? {
            Some(states) => backend.logits(
                &states,
                self.head.as_ref().unwrap_or(&self.stack.embeddings),
                buffer,
            ),
            None => Ok(Vec::new()),
        })
    }
}

impl<B: Backend> Denoiser for Transformer<B> {
    fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    fn context(&self) -> usize {
        self.context
    }

    fn cached(&self, prompt: &[TokenId]) -> usize {
        // A causal model reads the last token again, for its logits.
        self.stack
            .reusable(&prompt[..prompt.len().saturating_sub(usize::from(self.is_causal))])
    }

    fn read_part(&mut self, prompt: &[TokenId]) -> Result<bool, DecodeError> {
        self.stack.read_part(prompt).map_err(failure)
    }

    fn denoise(
        &mut self,
        pass: &Pass<'_>,
        wanted: &[usize],
        _: &[Feedback],
        logits: &mut Logits,
    ) -> Result<(), DecodeError> {
        let mut tokens = [pass.prompt, pass.committed].concat();
        let values = if self.is_causal {
            self.predict_next(tokens)
        } else {
            let wanted: Vec<usize> = wanted.iter().map(|at| tokens.len() + at).collect();
            tokens.extend(pass.block);
            self.predict(&tokens, &wanted, logits.recycle())
        };
        *logits = Logits::Dense {
            values: values.map_err(failure)?,
            softcap: None,
        };
        Ok(())
    }
}

struct PreNormLayer<B: Backend> {
    attention_norm: Norm<B>,
    attention: Attention<B>,
    feedforward_norm: Norm<B>,
    /// The dense feed-forward, or the shared expert.
    mlp: Option<Mlp<B>>,
    experts: Option<Experts<B>>,
}

impl<B: Backend> PreNormLayer<B> {
    fn load(
        config: &TransformerConfig,
        index: usize,
        loader: &Loader<'_, B>,
    ) -> Result<Self, LoadError> {
        let mlp = |name, inner| {
            loader
                .at(name)
                .mlp(config.hidden, inner, config.activation, config.mlp_bias)
        };
        let sparse = config
            .experts
            .as_ref()
            .filter(|sparse| index >= sparse.first_k_dense_replace);
        Ok(Self {
            attention_norm: loader.norm("input_layernorm", config.hidden, config.epsilon)?,
            attention: load_attention(config, config.windows[index], loader)?,
            feedforward_norm: loader.norm(
                "post_attention_layernorm",
                config.hidden,
                config.epsilon,
            )?,
            mlp: match sparse
                .map(|sparse| sparse.num_shared_experts.unwrap_or(0) * sparse.moe_intermediate_size)
            {
                None => Some(mlp("mlp", config.inner)?),
                Some(0) => None,
                Some(inner) => Some(mlp("mlp.shared_experts", inner)?),
            },
            experts: sparse
                .map(|sparse| load_experts(config, sparse, &loader.at("mlp")))
                .transpose()?,
        })
    }
}

fn load_attention<B: Backend>(
    config: &TransformerConfig,
    window: Option<usize>,
    layer: &Loader<'_, B>,
) -> Result<Attention<B>, LoadError> {
    let (heads, hidden) = (config.heads, config.hidden);
    let (queries, keys) = (heads.queries * heads.width, heads.keys * heads.width);
    let is_llada = config.family == Family::Llada2;
    let [part, output, query_norm, key_norm] = match is_llada {
        true => ["attention", "dense", "query_layernorm", "key_layernorm"],
        false => ["self_attn", "o_proj", "q_norm", "k_norm"],
    };
    let loader = layer.at(part);
    let projection = |name, start, outputs| -> Result<Linear<B>, LoadError> {
        match is_llada {
            true => loader.linear_part(
                "query_key_value",
                [queries + 2 * keys, hidden],
                start..start + outputs,
                config.qkv_bias,
            ),
            false => loader.linear(name, [outputs, hidden], config.qkv_bias),
        }
    };
    let norm = |name| {
        config
            .qk_norm
            .then(|| loader.norm(name, heads.width, config.epsilon))
            .transpose()
    };
    Ok(Attention {
        heads,
        query: projection("q_proj", 0, queries)?,
        key: projection("k_proj", queries, keys)?,
        value: Some(projection("v_proj", queries + keys, keys)?),
        output: loader.linear(output, [hidden, queries], config.output_bias)?,
        norms: [norm(query_norm)?, norm(key_norm)?, None],
        rope: config.rope.clone(),
        window,
        cache: loader.backend.cache(heads, loader.precision),
        forgotten: 0,
    })
}

fn load_experts<B: Backend>(
    config: &TransformerConfig,
    sparse: &ExpertsConfig,
    loader: &Loader<'_, B>,
) -> Result<Experts<B>, LoadError> {
    let count = sparse.num_experts;
    let router = loader.stored("gate.weight", &[count, config.hidden])?;
    let experts = loader.backend.each(count, |index| {
        let expert = loader.at("experts").at(index);
        expert.mlp(
            config.hidden,
            sparse.moe_intermediate_size,
            config.activation,
            false,
        )
    });
    let has_bias =
        sparse.moe_router_enable_expert_bias != Some(false) || loader.contains("gate.expert_bias");
    Ok(Experts {
        router: loader.backend.matrix(router, Precision::Full)?,
        routing: Routing::Grouped {
            bias: if has_bias {
                loader.values("gate.expert_bias", count)?
            } else {
                vec![0.0; count]
            },
            groups: sparse.n_group,
            kept_groups: sparse.topk_group,
            normalize: sparse.norm_topk_prob.unwrap_or(true),
            scale: sparse.routed_scaling_factor,
        },
        per_token: sparse.num_experts_per_tok,
        experts: experts.into_iter().collect::<Result<_, _>>()?,
    })
}

impl<B: Backend> Layer<B> for PreNormLayer<B> {
    fn forward(&mut self, backend: &B, x: B::Rows, scope: &Scope<'_>) -> Result<Option<B::Rows>> {
        let normed = self.attention_norm.forward(backend, &x)?;
        let Some(attended) = self.attention.forward(backend, &normed, scope)? else {
            return Ok(None);
        };
        let mut x = backend.add(scope.narrow(backend, x)?, &attended)?;
        let normed = self.feedforward_norm.forward(backend, &x)?;
        if let Some(mlp) = &self.mlp {
            x = backend.add(x, &mlp.forward(backend, &normed)?)?;
        }
        if let Some(experts) = &self.experts {
            x = experts.forward(backend, &normed, &normed, x)?;
        }
        Ok(Some(x))
    }

    fn earliest_start(&self) -> usize {
        self.attention.earliest_start()
    }

    fn has_experts(&self) -> bool {
        self.experts.is_some()
    }
}
