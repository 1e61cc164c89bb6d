//! The one reader of tools' results: JSON, Python's `repr`, CSV and YAML, bare or wrapped.
//!
//! It keeps the place of every value, so that sources and marks agree on what a result says.

mod literal;
mod table;
mod yaml;

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use serde_json::Value;

pub use self::literal::unescape;
use crate::{json, limits};

/// Wrappers that are opened, one inside another.
pub const WRAPPERS: usize = 2;

/// A parsed result.
pub struct Document<'t> {
    pub root: Node<'t>,
    /// A program wrote it, so each string is apart from the next. Text with a colon on each line
    /// is YAML as well, though one author may have written several of its lines.
    pub is_serialised: bool,
    pub quoting: Quoting,
}

/// What keeps a document's strings apart.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Quoting {
    /// Quotes, as in JSON.
    Always,
    /// Quotes or indentation, where a string needs them.
    AsNeeded,
    /// Line breaks alone, so a string that was pasted in may have made the fields around it.
    Never,
}

#[derive(Clone)]
pub struct Node<'t> {
    /// Its bytes in the text that was read; for a string, without the quotes.
    pub span: Range<usize>,
    pub body: Body<'t>,
}

#[derive(Clone)]
pub enum Body<'t> {
    Text {
        text: Cow<'t, str>,
        /// A backslash in its bytes starts an escape.
        has_escapes: bool,
    },
    /// A number, a boolean or null.
    Atom(Value),
    List(Vec<Node<'t>>),
    Map(Vec<(Node<'t>, Node<'t>)>),
}

/// `None` if the text is in none of the formats, is past a limit or has a key twice in one object.
pub fn read(text: &str) -> Option<Document<'_>> {
    if text.len() > limits::RESULT_BYTES {
        return None;
    }
    let start = text.len() - text.trim_start_matches('\u{feff}').len();
    let document = quoted(text, start..text.len())
        .or_else(|| table::read(text, start))
        .or_else(|| yaml::read(text, start))?;
    document.root.is_unambiguous().then_some(document)
}

/// The JSON or `repr` behind a label, as in `Result: {...}`, or between two lines of markup.
pub fn read_labelled(text: &str) -> Option<Document<'_>> {
    let (label, rest) = text.split_at_checked(text.find(['{', '['])?)?;
    let (body, trailer) = rest.split_at_checked(rest.rfind(['}', ']'])? + 1)?;
    let (name, trailer) = (label.trim(), trailer.trim());
    let is_closed = |open, close| name.starts_with(open) && trailer.starts_with(close);
    let is_framed = name.ends_with(':') && trailer.is_empty()
        || is_closed("<", "</")
        || is_closed("```", "```");
    let is_short = !name.contains('\n') && !trailer.contains('\n');
    let document = (is_framed && is_short && text.len() <= limits::RESULT_BYTES)
        .then(|| quoted(text, label.len()..label.len() + body.len()))??;
    document.root.is_unambiguous().then_some(document)
}

fn quoted(text: &str, span: Range<usize>) -> Option<Document<'_>> {
    Some(Document {
        root: literal::read(text, span)?,
        is_serialised: true,
        quoting: Quoting::Always,
    })
}

impl<'t> Node<'t> {
    /// A scalar with no quotes, which is a number if it reads as one.
    fn bare(text: Cow<'t, str>, span: Range<usize>) -> Self {
        let body = match text.parse() {
            Ok(number) if json::in_range(&number) => Body::Atom(Value::Number(number)),
            _ => Body::Text {
                text,
                has_escapes: false,
            },
        };
        Self { span, body }
    }

    /// A scalar as text.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match &self.body {
            Body::Text { text, .. } => Some(Cow::Borrowed(text)),
            Body::Atom(value) => Some(value.to_string().into()),
            _ => None,
        }
    }

    pub fn into_value(self) -> Value {
        match self.body {
            Body::Text { text, .. } => text.into(),
            Body::Atom(value) => value,
            Body::List(items) => items.into_iter().map(Self::into_value).collect(),
            Body::Map(fields) => {
                let field = |(key, value): (Self, Self)| {
                    let key = key.text().unwrap_or_default().into_owned();
                    (key, value.into_value())
                };
                fields.into_iter().map(field).collect()
            }
        }
    }

    /// The strings that are results in their own right: MCP's text blocks, or the whole of a
    /// result that was encoded twice.
    pub fn wrapped(&self) -> Vec<&Self> {
        let blocks = match &self.field("content").unwrap_or(self).body {
            Body::Text { .. } if self.text().is_some() => return vec![self],
            Body::List(blocks) => blocks.as_slice(),
            _ => std::slice::from_ref(self),
        };
        let is_text = |block: &&Self| {
            let kind = block.field("type").and_then(Self::text);
            kind.is_some_and(|kind| kind == "text")
        };
        let blocks = blocks.iter().filter(is_text);
        blocks.filter_map(|block| block.field("text")).collect()
    }

    fn field(&self, name: &str) -> Option<&Self> {
        let Body::Map(fields) = &self.body else {
            return None;
        };
        let is_named = |field: &&(Self, Self)| field.0.text().is_some_and(|key| key == name);
        fields.iter().find(is_named).map(|field| &field.1)
    }

    /// Readers differ on which value of a repeated key wins.
    fn is_unambiguous(&self) -> bool {
        match &self.body {
            Body::List(items) => items.iter().all(Self::is_unambiguous),
            Body::Map(fields) => {
                let mut keys = HashSet::with_capacity(fields.len());
                fields.iter().all(|(key, value)| {
                    key.text().is_some_and(|key| keys.insert(key)) && value.is_unambiguous()
                })
            }
            _ => true,
        }
    }
}
