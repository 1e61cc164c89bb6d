//! What the reader understood. All positions are offsets into the stream.

use std::ops::Range;

use coda_conversation::{Reply, ToolCall, json};
use serde_json::{Map, Value};

use super::stream_text;

/// A reply, or the start of one.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    /// The stretches of thinking.
    pub thoughts: Vec<Range<usize>>,
    /// The stretches of text for the user, between markers.
    pub texts: Vec<Range<usize>>,
    /// The calls; the last may be unfinished.
    pub calls: Vec<Call>,
    /// The answer, when it must be JSON.
    pub json: Option<Node>,
    /// Where a call list with no calls in it starts.
    pub empty_list: Option<usize>,
    /// Where the stop token stands, if the reader got that far.
    pub end: Option<usize>,
    /// Why the reader stopped inside a call or a JSON answer. It belongs to the innermost thing
    /// that is unfinished.
    pub gap: Option<Gap>,
}

/// One call.
#[derive(Debug, Clone, Default)]
pub struct Call {
    /// From its marker to its end, or to where the reader stopped.
    pub span: Range<usize>,
    /// The tool's name: a string, or unfinished.
    pub name: Option<Node>,
    /// Its arguments: an object.
    pub arguments: Option<Node>,
    /// It was read to its end.
    pub is_closed: bool,
}

/// A value.
#[derive(Debug, Clone)]
pub struct Node {
    /// Its bytes, quotes included.
    pub span: Range<usize>,
    /// Its content.
    pub kind: Kind,
    /// It was read to its end.
    pub is_closed: bool,
}

/// A value's content.
#[derive(Debug, Clone)]
pub enum Kind {
    /// A string, number, boolean or null. An unfinished one holds only a stand-in of its type.
    Scalar(Value),
    /// A list.
    List(Vec<Node>),
    /// An object, as written: a key may repeat.
    Object(Vec<Entry>),
}

/// A key and its value.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The key: a string, or unfinished.
    pub key: Node,
    /// The value, if the reader got to it.
    pub value: Option<Node>,
}

/// Where the reader stopped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gap {
    /// Where `expected` should start.
    pub at: usize,
    /// What would let it go on.
    pub expected: Expected,
    /// The stream merely ran out: nothing in it is wrong so far.
    pub is_cut: bool,
}

/// What the syntax allows at a [`Gap`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Expected {
    /// One of these. None means that nothing can mend it.
    OneOf(Vec<Vec<u8>>),
    /// A tool's name.
    Name,
    /// A key; or the closing brace, if the object is empty.
    Key,
    /// A value; or the closing bracket, if the list is empty.
    Value,
    /// A comma, or the end of the list or object.
    Next,
    /// The rest of a string, and this to close it.
    Quote(Vec<u8>),
}

impl Reading {
    /// The reply, its calls rebuilt from their values and without ids. `None` if a call or a JSON
    /// answer is malformed or unfinished: a broken call never vanishes in silence.
    pub fn reply(&self, stream: &[u8]) -> Option<Reply> {
        if self.gap.is_some() {
            return None;
        }
        let join = |spans: &[Range<usize>]| {
            let pieces = spans.iter().filter_map(|span| stream.get(span.clone()));
            let bytes: Vec<u8> = pieces.flatten().copied().collect();
            stream_text(&bytes).trim().to_owned()
        };
        Some(Reply {
            content: match &self.json {
                Some(node) => node.value()?.to_string(),
                None => join(&self.texts),
            },
            reasoning: join(&self.thoughts),
            calls: self.calls.iter().map(Call::value).collect::<Option<_>>()?,
        })
    }
}

impl Call {
    /// The tool's name, once it is whole.
    pub fn tool(&self) -> Option<&str> {
        self.name.as_ref()?.text()
    }

    /// The call, if it is whole and repeats no key.
    pub fn value(&self) -> Option<ToolCall> {
        let arguments = match &self.arguments {
            None => Map::new(),
            Some(node) => match node.value()? {
                Value::Object(map) => map,
                _ => return None,
            },
        };
        Some(ToolCall {
            id: String::new(),
            name: self.tool().filter(|_| self.is_closed)?.into(),
            arguments,
        })
    }
}

impl Node {
    /// The scalar, if it is one and whole.
    pub fn scalar(&self) -> Option<&Value> {
        match &self.kind {
            Kind::Scalar(value) if self.is_closed => Some(value),
            _ => None,
        }
    }

    /// The string, if it is one and whole.
    pub fn text(&self) -> Option<&str> {
        self.scalar()?.as_str()
    }

    /// The value, if it is whole and repeats no key.
    pub fn value(&self) -> Option<Value> {
        match &self.kind {
            _ if !self.is_closed => None,
            Kind::Scalar(value) => Some(value.clone()),
            Kind::List(items) => items.iter().map(Self::value).collect(),
            Kind::Object(entries) => {
                let mut map = Map::new();
                for entry in entries {
                    let value = entry.value.as_ref()?.value()?;
                    let key = entry.key.text().filter(|key| !json::is_reserved(key))?;
                    if map.insert(key.into(), value).is_some() {
                        return None;
                    }
                }
                Some(map.into())
            }
        }
    }

    /// Every whole scalar in it, in order.
    pub fn scalars(&self) -> Vec<&Value> {
        match &self.kind {
            Kind::Scalar(_) => Vec::from_iter(self.scalar()),
            Kind::List(items) => items.iter().flat_map(Self::scalars).collect(),
            Kind::Object(entries) => {
                let values = entries.iter().filter_map(|entry| entry.value.as_ref());
                values.flat_map(Self::scalars).collect()
            }
        }
    }
}
