//! Call syntaxes: reading what a model wrote, and spelling what it may write.
//!
//! A reply is read as a *stream*: the bytes of its tokens, in which a control token is fenced by
//! bytes that UTF-8 never uses and every stop token is the one byte [`END`]. So any tokenisation
//! of a text reads the same, and text cannot pass for a marker.
//!
//! [`Syntax::read`] accepts any prefix of a reply. It returns a tree of what it understood and,
//! if it had to stop, the [`Gap`] where it did. The guard steers by that tree and the final reply
//! is built from it, so they cannot disagree on what a call says.

mod reply;
mod stream;
mod tree;
mod value;

use serde_json::Value;

pub use stream::{END, Stream, stream_text};
pub use tree::{Call, Entry, Expected, Gap, Kind, Node, Reading};

use crate::{Dialect, Vocabulary};

/// How deep lists and objects may nest.
pub const MAX_DEPTH: usize = 64;

/// One checkpoint's call syntax.
#[derive(Debug, Clone)]
pub struct Syntax {
    dialect: Dialect,
    call_open: Vec<u8>,
    call_close: Vec<u8>,
    thought_open: Vec<u8>,
    thought_close: Vec<u8>,
    /// Gemma's string delimiter.
    quote: Vec<u8>,
}

/// What a reply is read as.
#[derive(Debug, Clone, Copy, Default)]
pub struct Framing {
    /// The prompt ended inside an open thought.
    pub in_thought: bool,
    /// An answer is one JSON value.
    pub json_answer: bool,
    /// Whatever follows the first call is ignored.
    pub single_call: bool,
}

/// How keys and strings are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notation<'a> {
    /// JSON.
    Json,
    /// Bare keys, and strings between two of this delimiter with no escapes.
    Delimited(&'a [u8]),
}

impl Syntax {
    /// The syntax of `dialect`. A marker that `vocabulary` has no token for is plain text.
    pub fn new(dialect: Dialect, vocabulary: &Vocabulary) -> Self {
        let marker = |text: &str| match vocabulary.control(text) {
            Some(_) => stream::fenced(text.as_bytes()),
            None => text.into(),
        };
        let [call_open, call_close, thought_open, thought_close] = match dialect {
            Dialect::Gemma => ["<|tool_call>", "<tool_call|>", "<|channel>", "<channel|>"],
            Dialect::Hermes | Dialect::List => {
                ["<tool_call>", "</tool_call>", "<think>", "</think>"]
            }
        }
        .map(marker);
        Self {
            dialect,
            call_open,
            call_close,
            thought_open,
            thought_close,
            quote: marker("<|\"|>"),
        }
    }

    /// Reads as much of `stream` as it can.
    pub fn read(&self, stream: &[u8], framing: Framing) -> Reading {
        reply::read(self, stream, framing)
    }

    /// The notation of arguments.
    pub fn notation(&self) -> Notation<'_> {
        match self.dialect {
            Dialect::Gemma => Notation::Delimited(&self.quote),
            Dialect::Hermes | Dialect::List => Notation::Json,
        }
    }

    /// The marker that starts a call.
    pub fn call_opener(&self) -> &[u8] {
        &self.call_open
    }

    /// A tool's name as it stands in [`Call::name`]'s span.
    pub fn spell_name(&self, name: &str) -> Vec<u8> {
        match self.dialect {
            Dialect::Gemma => name.into(),
            Dialect::Hermes | Dialect::List => Notation::Json.spell(&name.into()),
        }
    }

    /// Calls as a model of this dialect usually writes them.
    pub fn spell_calls(&self, calls: &[coda_conversation::ToolCall]) -> Vec<u8> {
        let (open, close) = (self.call_open.as_slice(), self.call_close.as_slice());
        let spelt = calls.iter().map(|call| {
            let name = self.spell_name(&call.name);
            let arguments = self.notation().spell(&call.arguments.clone().into());
            let object = || {
                [
                    b"{\"name\": ",
                    &*name,
                    b", \"arguments\": ",
                    &arguments,
                    b"}",
                ]
                .concat()
            };
            match self.dialect {
                Dialect::Gemma => [open, b"call:", &name, &arguments, close].concat(),
                Dialect::Hermes => [open, b"\n", &object(), b"\n", close].concat(),
                Dialect::List => object(),
            }
        });
        let spelt: Vec<_> = spelt.collect();
        match self.dialect {
            Dialect::Gemma => spelt.concat(),
            Dialect::Hermes => spelt.join(&b'\n'),
            Dialect::List => [open, b"[", &spelt.join(&b", "[..]), b"]", close].concat(),
        }
    }
}

impl Notation<'_> {
    /// The usual spelling of `value`.
    pub fn spell(self, value: &Value) -> Vec<u8> {
        let (comma, colon): (&[u8], &[u8]) = match self {
            Self::Json => (b", ", b": "),
            Self::Delimited(_) => (b",", b":"),
        };
        match (value, self) {
            (Value::String(text), Self::Delimited(quote)) => {
                [quote, text.as_bytes(), quote].concat()
            }
            (Value::Array(items), _) => {
                let items: Vec<_> = items.iter().map(|item| self.spell(item)).collect();
                [b"[", &*items.join(comma), b"]"].concat()
            }
            (Value::Object(map), _) => {
                let entry = |(key, value): (&String, &Value)| {
                    [&self.spell_key(key), colon, &self.spell(value)].concat()
                };
                let entries: Vec<_> = map.iter().map(entry).collect();
                [b"{", &*entries.join(comma), b"}"].concat()
            }
            _ => value.to_string().into(),
        }
    }

    /// The usual spelling of an object's key, without its colon.
    pub fn spell_key(self, key: &str) -> Vec<u8> {
        let can_be_bare = !key.is_empty() && key.trim() == key && key.bytes().all(value::is_bare);
        match self {
            Self::Delimited(_) if can_be_bare => key.into(),
            _ => self.spell(&key.into()),
        }
    }

    /// What opens and closes a string.
    pub fn quote(&self) -> &[u8] {
        match self {
            Self::Json => b"\"",
            Self::Delimited(quote) => quote,
        }
    }
}
