//! `tokenizer_config.json`.

use serde_json::{Map, Value};
use tokenizers::AddedToken;

use crate::ChatError;

/// The settings that transformers keeps beside a tokenizer.
#[derive(Default)]
pub(crate) struct TokenizerConfig(Map<String, Value>);

impl TokenizerConfig {
    pub fn parse(bytes: Option<&[u8]>) -> Result<Self, ChatError> {
        let fields = bytes.map(serde_json::from_slice).transpose();
        Ok(Self(fields.map_err(ChatError::Config)?.unwrap_or_default()))
    }

    /// The only template, or of several named ones the one for tools.
    pub fn template(&self) -> Option<&str> {
        match self.0.get("chat_template")? {
            Value::Array(named) => ["tool_use", "default"]
                .iter()
                .find_map(|name| named.iter().find(|entry| entry["name"] == *name))?["template"]
                .as_str(),
            only => only.as_str(),
        }
    }

    /// `bos_token` and its like, which templates read as variables.
    pub fn named_tokens(&self) -> impl Iterator<Item = (&str, &str)> {
        let extra = self.0.get("extra_special_tokens");
        let fields = self.0.iter().filter(|(name, _)| name.ends_with("_token"));
        fields
            .chain(extra.and_then(Value::as_object).into_iter().flatten())
            .filter_map(|(name, token)| Some((name.as_str(), token_text(token)?)))
    }

    /// Every token that the config calls special.
    pub fn special_tokens(&self) -> impl Iterator<Item = &str> {
        ["additional_special_tokens", "extra_special_tokens"]
            .into_iter()
            .filter_map(|key| self.0.get(key)?.as_array())
            .flatten()
            .filter_map(token_text)
            .chain(self.named_tokens().map(|(_, text)| text))
    }

    /// The added tokens in order of id. Some checkpoints list one only here, such as a mask.
    pub fn added_tokens(&self) -> Vec<AddedToken> {
        let listed = self.0.get("added_tokens_decoder");
        let mut tokens: Vec<(u32, AddedToken)> = (listed.and_then(Value::as_object).into_iter())
            .flatten()
            .filter_map(|(id, token)| {
                Some((
                    id.parse().ok()?,
                    serde_json::from_value(token.clone()).ok()?,
                ))
            })
            .collect();
        tokens.sort_by_key(|(id, _)| *id);
        tokens.into_iter().map(|(_, token)| token).collect()
    }
}

fn token_text(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}
