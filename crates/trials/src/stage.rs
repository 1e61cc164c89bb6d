//! A vocabulary and a call syntax for a scripted denoiser to speak.

use std::sync::Arc;

use coda_agent::{Lexicon, Local};
use coda_chat::{Chat, Dialect, syntax::END};
use coda_conversation::ToolCall;
use coda_engine::scripted::{Pass, Sampler, Scripted};
use coda_step::TokenId;
use serde_json::{Value, json};

use crate::{Failure, Rows};

/// Every call syntax.
pub const DIALECTS: [Dialect; 3] = [Dialect::Gemma, Dialect::Hermes, Dialect::List];

/// The longer tokens of the small vocabulary. Many straddle punctuation, as real ones do.
const PIECES: &str = r#"call|call:|name|arguments|send|_money|_email|recipient|amount|subject|body|to|mira|club|.example|eve|other|.test|https|://|wiki|GB|29|NW|BK|60|16|13|31|00|the| the|ing|er|re|on|in|{"|": "|":|", "|",|"}|"}}|}}|},|],|]}|:[|:{|{}|["|"]|[{|}]|tool|_call|></"#;

/// One vocabulary in one syntax.
#[derive(Clone)]
pub struct Stage {
    /// The tokens and the syntax.
    pub lexicon: Arc<Lexicon>,
    /// The token that ends a reply.
    pub stop: TokenId,
    /// The token of an unfilled position.
    pub mask: TokenId,
}

impl Stage {
    /// About 430 tokens, with a fallback to bytes.
    pub fn small(dialect: Dialect) -> Result<Self, Failure> {
        let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
        let characters = (' '..='~').map(String::from);
        let pieces = ["<unk>".to_owned()]
            .into_iter()
            .chain(bytes)
            .chain(characters);
        let pieces = pieces.chain(PIECES.split('|').map(String::from));
        let vocabulary: Value = pieces.map(|piece| json!([piece, -1.0])).collect();
        let tokenizer = json!({
            "model": {"type": "Unigram", "unk_id": 0, "byte_fallback": true, "vocab": vocabulary},
            "decoder": {"type": "ByteFallback"},
        });
        Self::new(tokenizer.to_string().as_bytes(), dialect)
    }

    /// Any `tokenizer.json`, with the markers that `dialect` needs added to it.
    pub fn new(tokenizer: &[u8], dialect: Dialect) -> Result<Self, Failure> {
        let markers: &[&str] = match dialect {
            Dialect::Gemma => &[
                "<|tool_call>",
                "<tool_call|>",
                "<|\"|>",
                "<|channel>",
                "<channel|>",
            ],
            Dialect::Hermes => &["<tool_call>", "</tool_call>", "<think>", "</think>"],
            Dialect::List => &[],
        };
        let added = ["<stop>", "<unfilled>"].iter().chain(markers).enumerate();
        let added: Value = added
            .map(|(id, text)| {
                let token = json!({"content": text, "special": true, "normalized": false,
                                   "single_word": false, "lstrip": false, "rstrip": false});
                (id.to_string(), token)
            })
            .collect();
        // The comment names the syntax. A script needs no tool declarations, so none are shown.
        let template = format!(
            "{{# {} #}}{{% for m in messages if m.role != 'system' %}}{{{{ m.content }}}}<stop>\
             {{% endfor %}}",
            markers.first().unwrap_or(&"")
        );
        let config = json!({"added_tokens_decoder": added}).to_string();
        let chat = Chat::new(
            tokenizer,
            Some(config.as_bytes()),
            Some(template.as_bytes()),
        )?;
        let control = |text| {
            chat.vocabulary()
                .control(text)
                .ok_or("a marker was not added")
        };
        let (stop, mask) = (control("<stop>")?, control("<unfilled>")?);
        Ok(Self {
            lexicon: Lexicon::new(chat, &[stop]).into(),
            stop,
            mask,
        })
    }

    /// Uniform diffusion, masked diffusion without and with edits, and causal decoding.
    pub fn samplers(&self, block: usize, steps: usize) -> [Sampler; 4] {
        let masked = |edits| Sampler::Masked {
            block,
            steps,
            mask: self.mask,
            edits,
        };
        let uniform = Sampler::Uniform {
            canvas: block,
            steps,
        };
        [uniform, masked(false), masked(true), Sampler::Causal]
    }

    /// A backend whose logits come from `script`.
    pub fn backend(
        &self,
        sampler: Sampler,
        script: impl FnMut(&Pass<'_>) -> Rows + Send + 'static,
    ) -> Local<Scripted> {
        let scripted = Scripted::new(sampler, self.size(), vec![self.stop], script);
        Local::with_lexicon(scripted, self.lexicon.clone())
    }

    /// The number of tokens.
    pub fn size(&self) -> usize {
        self.lexicon.chat().vocabulary().len()
    }

    /// A whole reply that makes `calls`.
    pub fn calls(&self, calls: &[ToolCall]) -> Vec<u8> {
        [self.lexicon.syntax().spell_calls(calls), vec![END]].concat()
    }

    /// A whole reply, in which the text of each marker stands for the marker.
    pub fn text(&self, text: &str) -> Vec<u8> {
        let stream = self.lexicon.stream();
        let mut bytes = Vec::new();
        for piece in text.split_inclusive('>') {
            let (before, last) = piece.split_at(piece.rfind('<').unwrap_or(0));
            bytes.extend(before.bytes());
            match stream.vocabulary.control(last) {
                Some(marker) => stream.push(marker, &mut bytes),
                None => bytes.extend(last.bytes()),
            }
        }
        bytes.push(END);
        bytes
    }

    /// The tokenizer's tokens for a reply; for one that it cannot spell, the stop token.
    pub fn tokens(&self, reply: &[u8]) -> Vec<TokenId> {
        let tokens = self.lexicon.stream().tokens(reply);
        tokens.unwrap_or_else(|| vec![self.stop])
    }
}
