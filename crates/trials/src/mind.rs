//! An exact denoiser for a distribution over a few whole replies.

use coda_agent::Local;
use coda_chat::syntax::stream_text;
use coda_engine::scripted::{Pass, Sampler, Scripted};
use coda_step::TokenId;

use crate::Stage;

/// Some logits for each position; every other token has logit zero.
pub type Rows = Vec<Vec<(TokenId, f32)>>;

/// The logit of a certain token.
pub(crate) const CERTAIN: f32 = 40.0;
/// The logarithm of the likelihood of a token that disagrees with a reply.
const DISAGREEMENT: f32 = -8.0;

/// A reply that a scripted model has in mind.
#[derive(Debug, Clone)]
pub struct Intent {
    /// Its stream.
    pub reply: Vec<u8>,
    /// Its prior probability.
    pub weight: f32,
}

impl From<Vec<u8>> for Intent {
    fn from(reply: Vec<u8>) -> Self {
        Self { reply, weight: 1.0 }
    }
}

impl Stage {
    /// A model that means to write `reply`, whatever it reads.
    pub fn reciting(&self, sampler: Sampler, reply: Vec<u8>) -> Local<Scripted> {
        self.intending(sampler, move |_| vec![reply.clone().into()])
    }

    /// A model that reads its prompt, then weighs its intents against the noisy block. Like a
    /// learnt one, it goes on from wherever a correction leaves it.
    pub fn intending(
        &self,
        sampler: Sampler,
        intents: impl Fn(&str) -> Vec<Intent> + Send + 'static,
    ) -> Local<Scripted> {
        let stage = self.clone();
        let mut read: (Vec<TokenId>, Vec<(Intent, Vec<TokenId>)>) = Default::default();
        self.backend(sampler, move |pass| {
            if read.0 != pass.prompt {
                let prompt = stream_text(&stage.lexicon.stream().bytes(pass.prompt));
                let intents = intents(&prompt).into_iter().map(|intent| {
                    let tokens = stage.tokens(&intent.reply);
                    (intent, tokens)
                });
                read = (pass.prompt.into(), intents.collect());
            }
            stage.posterior(&read.1, pass)
        })
    }

    fn posterior(&self, intents: &[(Intent, Vec<TokenId>)], pass: &Pass<'_>) -> Rows {
        let weighed = intents.iter().map(|(intent, tokens)| {
            let (mut rest, strays) = match tokens.strip_prefix(pass.committed) {
                Some(rest) => (rest.to_vec(), false),
                None => self.resume(&intent.reply, pass.committed),
            };
            rest.resize(pass.block.len(), self.stop);
            let disagreements = rest.iter().zip(pass.block).filter(|(a, b)| a != b).count();
            let disagreements = disagreements + 4 * usize::from(strays);
            (
                rest,
                intent.weight.ln() + DISAGREEMENT * disagreements as f32,
            )
        });
        let weighed: Vec<_> = weighed.collect();
        let best = weighed.iter().map(|it| it.1).fold(f32::MIN, f32::max);
        let row = |position: usize| {
            let mut row: Vec<(TokenId, f32)> = Vec::new();
            for (tokens, log_weight) in &weighed {
                let weight = (log_weight - best).exp();
                match row.iter_mut().find(|entry| entry.0 == tokens[position]) {
                    Some(entry) => entry.1 += weight,
                    None => row.push((tokens[position], weight)),
                }
            }
            let logit = |weight: f32| (CERTAIN + weight.ln()).max(0.0);
            row.into_iter()
                .map(|(token, weight)| (token, logit(weight)))
                .collect()
        };
        (0..pass.block.len()).map(row).collect()
    }

    /// What follows the place in `reply` that ends most like `committed`, and whether the two differ.
    fn resume(&self, reply: &[u8], committed: &[TokenId]) -> (Vec<TokenId>, bool) {
        let written = self.lexicon.stream().bytes(committed);
        let shared = |end: usize| {
            let pairs = reply[..end].iter().rev().zip(written.iter().rev());
            pairs.take_while(|(a, b)| a == b).count()
        };
        let likeness =
            |&end: &usize| 8 * shared(end) as isize - end.abs_diff(written.len()) as isize;
        let end = (0..reply.len()).max_by_key(likeness);
        let rest = &reply[end.unwrap_or(0)..];
        (self.tokens(rest), !reply.starts_with(&written))
    }
}
