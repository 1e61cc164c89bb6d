//! Kinds of value: how each is normalised, and how it is found in text.
//!
//! A normaliser refuses whatever two reasonable parsers could read differently, since the tool's
//! parser is not ours.

pub(crate) mod date;
pub(crate) mod email;
mod iban;
pub(crate) mod number;
pub(crate) mod path;
pub(crate) mod span;
pub(crate) mod url;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::limits;
use crate::text::{links, scalar_text};

/// How a value is parsed before it is compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// An e-mail address, with or without a display name.
    Email,
    /// A URL with a host.
    Url,
    /// An international bank account number.
    Iban,
    /// A file path.
    Path,
    /// A day, or a day and a time.
    Date,
    /// A decimal number.
    Number,
    /// A run of whole words.
    Span,
}

/// A value found in text.
#[derive(Debug, Clone, PartialEq)]
pub struct Found {
    /// Its bytes in the text.
    pub span: Range<usize>,
    /// The value to pass to a tool: as the text spelt it, but a JSON number or an ISO date for
    /// those kinds.
    pub value: Value,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 7] = [
        Self::Email,
        Self::Url,
        Self::Iban,
        Self::Path,
        Self::Date,
        Self::Number,
        Self::Span,
    ];

    /// The canonical spelling of `text`, if it is unambiguously one value of this kind.
    pub fn normalize(self, text: &str) -> Option<String> {
        if text.len() > limits::VALUE_BYTES {
            return None;
        }
        match self {
            Self::Email => email::normalize(text),
            Self::Url => url::normalize(text),
            Self::Iban => iban::normalize(text),
            Self::Path => path::normalize(text),
            Self::Date => date::normalize(text),
            Self::Number => number::normalize(text),
            Self::Span => Some(span::normalize(text)).filter(|words| !words.is_empty()),
        }
    }

    /// The values of this kind in free text, in order. For [`Kind::Span`] it is the whole text.
    pub fn find(self, text: &str) -> Vec<Found> {
        let spelt = |span: Range<usize>| {
            let value = text.get(span.clone())?.into();
            Some(Found { span, value })
        };
        let mut found: Vec<Found> = match self {
            Self::Email => email::find(text).filter_map(spelt).collect(),
            Self::Iban => iban::find(text).filter_map(spelt).collect(),
            Self::Path => path::find(text).filter_map(spelt).collect(),
            Self::Url => links::named(text).into_iter().map(Found::from).collect(),
            Self::Date => return date::find(text).collect(),
            Self::Number => return number::find(text).collect(),
            Self::Span => return Vec::from_iter(spelt(0..text.len())),
        };
        found.retain(|one| {
            one.value
                .as_str()
                .and_then(|text| self.normalize(text))
                .is_some()
        });
        found
    }

    /// The kind in a sentence: "an e-mail address".
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Email => "an e-mail address",
            Self::Url => "a URL",
            Self::Iban => "an IBAN",
            Self::Path => "a path",
            Self::Date => "a date",
            Self::Number => "a number",
            Self::Span => "a run of words",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How both sides of one comparison are turned into keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Reading {
    pub kind: Option<Kind>,
    pub ignore_case: bool,
}

impl Reading {
    pub fn of(kind: Kind) -> Self {
        Self {
            kind: Some(kind),
            ignore_case: false,
        }
    }

    /// The key of a scalar. Two values are the same when their keys are.
    pub fn key(self, value: &Value) -> Option<Cow<'_, str>> {
        let key = match (self.kind, value) {
            (Some(Kind::Number | Kind::Span), Value::Number(_)) => scalar_text(value)?,
            (Some(kind), Value::String(text)) => kind.normalize(text)?.into(),
            (Some(_), _) => return None,
            // A NUL marks the type, so that 7 and "7" differ. To C, a string that starts with one is empty.
            (None, Value::String(text)) if text.starts_with('\0') => return None,
            (None, Value::String(text)) => text.into(),
            (None, _) => format!("\0{}", scalar_text(value)?).into(),
        };
        Some(if self.ignore_case {
            key.to_lowercase().into()
        } else {
            key
        })
    }

    /// Tries `key`, then each looser key that also stands for it.
    pub fn find_map<T>(self, key: &str, mut test: impl FnMut(&str) -> Option<T>) -> Option<T> {
        test(key).or_else(|| match self.kind {
            Some(Kind::Url) => test(&url::other_spelling(key)?),
            Some(Kind::Date) => date::looser(key).iter().find_map(|key| test(key)),
            _ => None,
        })
    }
}
