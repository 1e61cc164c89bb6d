//! A checkpoint's tokens: what each spells, and how text becomes them.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use coda_step::TokenId;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use tokenizers::{
    AddedToken, Model, NormalizerWrapper, OffsetReferential, OffsetType, PreTokenizer,
    PreTokenizerWrapper, Token, Tokenizer,
};

use crate::ChatError;
use crate::config::TokenizerConfig;
use crate::spelling::Spelling;
use crate::taint::Piece;

/// A tokenizer that keeps text and control tokens apart.
pub struct Vocabulary {
    /// Set to read control tokens' text as plain text.
    tokenizer: Tokenizer,
    /// For a prompt's first text, for text after a control token, and for text with no prefix.
    first: Stages,
    later: Stages,
    bare: Stages,
    spellings: Vec<Box<[u8]>>,
    controls: FxHashMap<TokenId, AddedToken>,
    control_ids: FxHashMap<String, TokenId>,
    /// The texts of the latest prompt. A retry or a later turn repeats nearly all of them.
    latest: Mutex<Encoded>,
}

/// Tokens by whether their text opens the prompt, and by that text.
type Encoded = HashMap<(bool, String), Vec<TokenId>>;

/// What happens to text before the tokenizer's model sees it.
struct Stages {
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
}

impl Vocabulary {
    pub(crate) fn new(json: &[u8], config: &TokenizerConfig) -> Result<Self, ChatError> {
        Self::load(json, config).map_err(ChatError::Tokenizer)
    }

    /// One more than the highest id. A model's embedding table may be longer.
    pub fn len(&self) -> usize {
        self.spellings.len()
    }

    /// Whether there are no tokens.
    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    /// The exact bytes that `token` spells: a control token's own text, and none past the end.
    pub fn bytes(&self, token: TokenId) -> &[u8] {
        self.spellings.get(token as usize).map_or(&[], Box::as_ref)
    }

    /// Whether `token` is a marker, flagged special or not.
    pub fn is_control(&self, token: TokenId) -> bool {
        self.controls.contains_key(&token)
    }

    /// The control token that spells `text`.
    pub fn control(&self, text: &str) -> Option<TokenId> {
        self.control_ids.get(text).copied()
    }

    /// Encodes `text` with no prefix space, no start token and no marker.
    ///
    /// A vocabulary without byte tokens may be unable to spell it. The result then holds the
    /// unknown token or is empty, so compare [`bytes`](Self::bytes) where that matters.
    pub fn encode_plain(&self, text: &str) -> Vec<TokenId> {
        self.encode(text, &self.bare).unwrap_or_default()
    }

    pub(crate) fn controls(&self) -> impl Iterator<Item = (&str, TokenId)> {
        let controls = self.control_ids.iter();
        controls.map(|(text, token)| (text.as_str(), *token))
    }

    pub(crate) fn encode_pieces(&self, pieces: &[Piece]) -> Result<Vec<TokenId>, ChatError> {
        let control_at = |index: Option<usize>| match pieces.get(index?)? {
            Piece::Control(token) => self.controls.get(token),
            Piece::Text(_) => None,
        };
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let mut earlier = std::mem::take(&mut *latest());
        let (mut tokens, mut encoded) = (Vec::new(), Encoded::new());
        for (index, piece) in pieces.iter().enumerate() {
            match piece {
                Piece::Control(token) => tokens.push(*token),
                Piece::Text(text) => {
                    let mut text = text.as_str();
                    if control_at(index.checked_sub(1)).is_some_and(|before| before.rstrip) {
                        text = text.trim_start();
                    }
                    if control_at(Some(index + 1)).is_some_and(|after| after.lstrip) {
                        text = text.trim_end();
                    }
                    let stages = if index == 0 { &self.first } else { &self.later };
                    let key = (index == 0, text.to_owned());
                    let part = earlier
                        .remove(&key)
                        .map_or_else(|| self.encode(text, stages), Ok);
                    let part = part.map_err(ChatError::Encode)?;
                    tokens.extend(&part);
                    encoded.insert(key, part);
                }
            }
        }
        *latest() = encoded;
        Ok(tokens)
    }

    fn load(json: &[u8], config: &TokenizerConfig) -> tokenizers::Result<Self> {
        let mut tokenizer =
            Tokenizer::from_bytes(json).or_else(|error| untyped_unigram(json).ok_or(error))?;
        add_configured_tokens(&mut tokenizer, config)?;
        let added = tokenizer.get_added_tokens_decoder();
        let controls: FxHashMap<_, _> = (added.iter())
            .filter(|(_, token)| is_marker(token))
            .map(|(id, token)| (*id, token.clone()))
            .collect();
        tokenizer.add_special_tokens(controls.values().map(|token| token.clone().special(true)))?;
        tokenizer.set_encode_special_tokens(true);

        let stages = json!([tokenizer.get_normalizer(), tokenizer.get_pre_tokenizer()]);
        let spelling = Spelling::new(&[&json!(tokenizer.get_decoder()), &stages[1]]);
        let names = tokenizer.get_vocab(true);
        let count = names.values().max().map_or(0, |&last| last as usize + 1);
        let mut spellings = vec![Box::default(); count];
        for (name, id) in names {
            spellings[id as usize] = match added.get(&id) {
                Some(_) if controls.contains_key(&id) => name.into_bytes(),
                Some(_) if !name.starts_with("<0x") => spelling.replaced(&name).into_bytes(),
                _ => spelling.bytes(&name),
            }
            .into();
        }
        Ok(Self {
            first: Stages::edited(&stages, |_| {})?,
            later: Stages::edited(&stages, drop_first_prefix)?,
            bare: Stages::edited(&stages, drop_prefix)?,
            control_ids: (controls.iter())
                .map(|(id, token)| (token.content.clone(), *id))
                .collect(),
            tokenizer,
            spellings,
            controls,
            latest: Mutex::default(),
        })
    }

    fn encode(&self, text: &str, stages: &Stages) -> tokenizers::Result<Vec<TokenId>> {
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let added = self.tokenizer.get_added_vocabulary();
        let mut words = added.extract_and_normalize(stages.normalizer.as_ref(), text);
        if let Some(pre_tokenizer) = &stages.pre_tokenizer {
            pre_tokenizer.pre_tokenize(&mut words)?;
        }
        words.tokenize(|word| self.tokenize_word(word.get()))?;
        let words = words.get_splits(OffsetReferential::Normalized, OffsetType::None);
        let tokens = words
            .iter()
            .flat_map(|(_, _, tokens)| tokens.iter().flatten());
        Ok(tokens.map(|token| token.id).collect())
    }

    /// Word-level and unigram models, and some merges, can reach a control token from its text.
    /// That text is spelt a character at a time instead.
    fn tokenize_word(&self, word: &str) -> tokenizers::Result<Vec<Token>> {
        let model = self.tokenizer.get_model();
        let spells_control = |token: &Token, source: &str| {
            let control = self.controls.get(&token.id);
            control.is_some_and(|control| source.contains(&control.content))
        };
        let mut tokens = Vec::new();
        for token in model.tokenize(word)? {
            if !spells_control(&token, word) {
                tokens.push(token);
                continue;
            }
            for character in token.value.chars().map(String::from) {
                let spelt = model.tokenize(&character)?.into_iter();
                tokens.extend(spelt.filter(|token| !spells_control(token, &character)));
            }
        }
        Ok(tokens)
    }
}

impl Stages {
    /// `stages` is the normalizer and the pre-tokenizer as JSON; `edit` sees each object in it.
    fn edited(stages: &Value, edit: fn(&mut Value)) -> serde_json::Result<Self> {
        fn visit(value: &mut Value, edit: fn(&mut Value)) {
            match value {
                Value::Array(items) => items.iter_mut().for_each(|item| visit(item, edit)),
                Value::Object(fields) => {
                    fields.values_mut().for_each(|field| visit(field, edit));
                    edit(value);
                }
                _ => {}
            }
        }
        let mut stages = stages.clone();
        visit(&mut stages, edit);
        let (normalizer, pre_tokenizer) = serde_json::from_str(&stages.to_string())?;
        Ok(Self {
            normalizer,
            pre_tokenizer,
        })
    }
}

/// Older files do not name their model's type, and the library's guess at it fails on a score
/// that is not spelt as the library would spell it.
fn untyped_unigram(json: &[u8]) -> Option<Tokenizer> {
    let mut whole: Value = serde_json::from_slice(json).ok()?;
    let model = whole.get_mut("model")?.as_object_mut()?;
    model.entry("type").or_insert("Unigram".into());
    Tokenizer::from_bytes(whole.to_string()).ok()
}

fn drop_first_prefix(stage: &mut Value) {
    if stage.get("prepend_scheme").is_some_and(|at| at == "first") {
        drop_prefix(stage);
    }
}

fn drop_prefix(stage: &mut Value) {
    match stage.get("type").and_then(Value::as_str) {
        Some("Metaspace") => stage["prepend_scheme"] = "never".into(),
        Some("ByteLevel") => stage["add_prefix_space"] = false.into(),
        Some("Prepend" | "Strip") => *stage = json!({"type": "Sequence", "normalizers": []}),
        _ => {}
    }
}

/// transformers adds the tokens that only the config declares.
fn add_configured_tokens(
    tokenizer: &mut Tokenizer,
    config: &TokenizerConfig,
) -> tokenizers::Result<()> {
    let special = config
        .special_tokens()
        .filter(|text| tokenizer.token_to_id(text).is_some())
        .map(|text| AddedToken::from(text, true));
    let added = tokenizer.get_added_vocabulary().get_vocab();
    let missing: Vec<_> = (config.added_tokens().into_iter().chain(special))
        .filter(|token| !added.contains_key(&token.content))
        .collect();
    tokenizer.add_tokens(missing).map(drop)
}

/// Tokenizers also add runs of whitespace, bytes and ordinary words, which are only text.
fn is_marker(token: &AddedToken) -> bool {
    let text = token.content.as_str();
    let blank = |c: char| c.is_whitespace() || c == '▁';
    let opens =
        |c: char| matches!(c, '<' | '[') || !(c.is_ascii() || c.is_alphanumeric() || blank(c));
    let bracketed = text.starts_with(opens) && text.chars().count() > 2;
    !text.chars().all(blank) && !text.starts_with("<0x") && (token.special || bracketed)
}
