//! The samplers, and the one loop over blocks that drives them all.

mod causal;
mod denoiser;
mod dense;
mod distribution;
mod masked;
mod noise;
mod sparse;
mod uniform;

use coda_step::{
    Commit, DecodeError, Decoded, Decoder, Ending, Sampling, Steer, Step, StepHook, TokenId,
};

pub use denoiser::{Denoiser, Feedback, Logits, Pass};
pub use dense::log_sum_exp;
pub(crate) use distribution::Choice;
pub(crate) use masked::{Editing, Masked};
pub use noise::Noise;
pub(crate) use uniform::Uniform;

use crate::error::failure;
use distribution::{Distribution, Proposed, check_tokens};

/// The length of a reply when the caller names none, if the context has the room.
const DEFAULT_MAX_TOKENS: usize = 1024;

/// A sampler, with the published settings of the models that use it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sampler {
    /// DiffusionGemma's entropy-bound sampler for uniform diffusion.
    Uniform {
        /// Tokens in a canvas.
        canvas: usize,
        /// The most passes over one canvas.
        steps: usize,
    },
    /// LLaDA2's threshold sampler for masked diffusion.
    Masked {
        /// Positions in a block. Blocks count from the start of the prompt.
        block: usize,
        /// The most passes over one block.
        steps: usize,
        /// The token that marks an unfilled position.
        mask: TokenId,
        /// Whether filled positions may be overwritten, as in LLaDA2.1.
        edits: bool,
    },
    /// One token after another.
    Causal,
}

/// A sampler with all its settings.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Method {
    Uniform(Uniform),
    Masked(Masked),
    Causal,
}

impl From<Sampler> for Method {
    fn from(sampler: Sampler) -> Self {
        match sampler {
            Sampler::Uniform { canvas, steps } => Self::Uniform(Uniform::new(canvas, steps)),
            Sampler::Masked {
                block,
                steps,
                mask,
                edits,
            } => Self::Masked(Masked::new(block, steps, mask, edits)),
            Sampler::Causal => Self::Causal,
        }
    }
}

impl Method {
    /// The size of a block, and the position from which blocks are counted.
    fn grid(&self, start: usize) -> (usize, usize) {
        match self {
            Self::Uniform(uniform) => (uniform.canvas, start),
            Self::Masked(masked) => (masked.block, 0),
            Self::Causal => (1, 0),
        }
    }

    /// Where the last block ends if `tokens` more are written from position `start`.
    fn end(&self, start: usize, tokens: usize) -> usize {
        let (size, origin) = self.grid(start);
        let blocks = (start - origin).saturating_add(tokens).div_ceil(size);
        blocks.saturating_mul(size).saturating_add(origin)
    }

    /// The most tokens that fit in whole blocks from position `start`.
    fn room(&self, start: usize, context: usize) -> usize {
        let (size, origin) = self.grid(start);
        (origin + context.saturating_sub(origin) / size * size).saturating_sub(start)
    }
}

/// A denoiser under a sampler.
#[derive(Debug)]
pub struct BlockDecoder<D> {
    pub(crate) denoiser: D,
    pub(crate) method: Method,
    pub(crate) choice: Choice,
    pub(crate) stop_tokens: Vec<TokenId>,
}

impl<D: Denoiser> BlockDecoder<D> {
    /// Masked and causal samplers are greedy unless a caller's [`Sampling`] says otherwise.
    pub fn new(denoiser: D, sampler: Sampler, stop_tokens: Vec<TokenId>) -> Self {
        Self {
            denoiser,
            method: sampler.into(),
            choice: Choice::GREEDY,
            stop_tokens,
        }
    }

    /// [`Decoder::decode`], with `noise` in place of the seed.
    pub fn decode_with_noise(
        &mut self,
        prompt: &[TokenId],
        sampling: &Sampling,
        hook: &mut dyn StepHook,
        noise: &mut dyn Noise,
    ) -> Result<Decoded, DecodeError> {
        let context = self.denoiser.context();
        let room = self.method.room(prompt.len(), context);
        let max_tokens = sampling
            .max_tokens
            .unwrap_or(room.clamp(1, DEFAULT_MAX_TOKENS));
        let needed = self.method.end(prompt.len(), max_tokens);
        if needed > context {
            return Err(DecodeError::ContextLength {
                needed,
                limit: context,
            });
        }
        let choice = Choice {
            temperature: sampling.temperature.unwrap_or(self.choice.temperature),
            top_p: sampling.top_p.unwrap_or(self.choice.top_p),
            ..self.choice
        };
        if !(0.0..=f32::MAX).contains(&choice.temperature) || !(0.0..=1.0).contains(&choice.top_p) {
            return Err(DecodeError::Sampling);
        }

        let cached_tokens = self.denoiser.cached(prompt);
        let mut run = Run {
            vocabulary: self.denoiser.vocabulary(),
            denoiser: &mut self.denoiser,
            hook,
            noise,
            choice,
            stop_tokens: &self.stop_tokens,
            prompt,
            reply: Vec::new(),
            passes: 0,
        };
        let ending = run.write(&self.method, max_tokens)?;
        Ok(Decoded {
            tokens: run.reply,
            ending,
            passes: run.passes,
            cached_tokens,
        })
    }
}

impl<D: Denoiser> Decoder for BlockDecoder<D> {
    fn decode(
        &mut self,
        prompt: &[TokenId],
        sampling: &Sampling,
        hook: &mut dyn StepHook,
    ) -> Result<Decoded, DecodeError> {
        self.decode_with_noise(prompt, sampling, hook, &mut noise::seeded(sampling.seed))
    }

    fn stop_tokens(&self) -> &[TokenId] {
        &self.stop_tokens
    }
}

/// One reply in the making.
struct Run<'a> {
    denoiser: &'a mut dyn Denoiser,
    hook: &'a mut dyn StepHook,
    noise: &'a mut dyn Noise,
    choice: Choice,
    vocabulary: usize,
    stop_tokens: &'a [TokenId],
    prompt: &'a [TokenId],
    reply: Vec<TokenId>,
    passes: usize,
}

/// A block's tokens with what the hook made of them.
type Finished = (Vec<TokenId>, Commit);

impl Run<'_> {
    /// Adds blocks to the reply until it ends.
    fn write(&mut self, method: &Method, max_tokens: usize) -> Result<Ending, DecodeError> {
        check_tokens(
            self.prompt.iter().copied(),
            self.vocabulary,
            "the tokenizer",
        )?;
        while max_tokens > 0 && self.denoiser.read_part(self.prompt)? {
            if self.hook.is_cancelled() {
                return Ok(Ending::Halt);
            }
        }
        let mut logits = Logits::default();
        while self.reply.len() < max_tokens {
            let start = self.prompt.len() + self.reply.len();
            let end = method.end(start, 1);
            // A rewrite can move the canvases so that the last no longer fits.
            if end > self.denoiser.context() {
                break;
            }
            let (block, commit) = match method {
                Method::Uniform(uniform) => uniform.block(self, &mut logits)?,
                Method::Masked(masked) => masked.block(self, end - start, &mut logits)?,
                Method::Causal => causal::block(self, &mut logits)?,
            };
            let (keep, tokens) = match commit {
                Commit::Accept => (self.reply.len(), block),
                Commit::Rewrite { keep, tokens } => (keep, tokens),
                Commit::Halt => return Ok(Ending::Halt),
            };
            if keep > self.reply.len() {
                let length = self.reply.len();
                return Err(failure(format!(
                    "the hook kept {keep} tokens of a reply of {length}"
                )));
            }
            check_tokens(tokens.iter().copied(), self.vocabulary, "the hook")?;
            self.reply.truncate(keep);
            for token in tokens.into_iter().take(max_tokens - keep) {
                self.reply.push(token);
                if self.stop_tokens.contains(&token) {
                    return Ok(Ending::Stop);
                }
            }
        }
        Ok(Ending::Length)
    }

    fn denoise(
        &mut self,
        block: &[TokenId],
        pass: usize,
        wanted: &[usize],
        feedback: &[Feedback],
        logits: &mut Logits,
    ) -> Result<(), DecodeError> {
        self.passes += 1;
        let pass = Pass {
            prompt: self.prompt,
            committed: &self.reply,
            block,
            pass,
        };
        self.denoiser.denoise(&pass, wanted, feedback, logits)
    }

    /// Asks the hook about a pass, and checks that its answer fits the block and the vocabulary.
    fn steer(
        &mut self,
        tokens: &[TokenId],
        rows: &[Distribution<'_>],
    ) -> Result<Steer, DecodeError> {
        let steer = self.hook.steer(&Step {
            committed: &self.reply,
            tokens,
            proposal: &Proposed(rows),
        });
        let mut positions = steer
            .rows
            .iter()
            .map(|row| &row.position)
            .chain(&steer.reopen);
        if let Some(position) = positions.find(|&&position| position >= tokens.len()) {
            let length = tokens.len();
            return Err(failure(format!(
                "the hook steered position {position} of a block of {length}"
            )));
        }
        let weights = steer.rows.iter().flat_map(|row| &row.weights);
        check_tokens(weights.map(|entry| entry.0), self.vocabulary, "the hook")?;
        Ok(steer)
    }

    fn commit(&mut self, tokens: Vec<TokenId>, rows: &[Distribution<'_>]) -> Finished {
        let commit = self.hook.commit(&Step {
            committed: &self.reply,
            tokens: &tokens,
            proposal: &Proposed(rows),
        });
        (tokens, commit)
    }

    /// Picks a token from each row, with its probability. A greedy choice takes no noise.
    fn pick(&mut self, rows: &[Distribution<'_>]) -> Vec<(TokenId, f32)> {
        let choice = self.choice;
        let mut uniform = || {
            if choice.is_greedy() {
                0.0
            } else {
                self.noise.uniform()
            }
        };
        let uniforms: Vec<f64> = rows.iter().map(|_| uniform()).collect();
        let rows: Vec<_> = rows.iter().collect();
        distribution::each(&rows, |index, row| row.pick(choice, uniforms[index]))
    }
}
