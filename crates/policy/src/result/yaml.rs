//! YAML, from its parser's events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{Event, ParseResult, Parser, ScalarStyle};
use serde_json::Value;

use super::{Body, Document, Node, Quoting};
use crate::limits;

pub fn read(text: &str, start: usize) -> Option<Document<'_>> {
    let source = text.get(start..)?;
    // A `repr` that was cut short: to YAML `\'` ends a string, and the rest would be fields.
    if source.trim_start().starts_with(['{', '[']) && source.contains("\\'") {
        return None;
    }
    let mut builder = Builder {
        events: Parser::new_from_str(source),
        start,
        text,
        anchors: HashMap::new(),
        copied: (0, 0),
        quoting: Quoting::Never,
        has_block: false,
        has_comment: false,
    };
    let root = builder.node(limits::DEPTH)??;
    let is_only = builder.node(0)?.is_none();
    is_only.then(|| Document {
        is_serialised: root.text().is_none()
            && !builder.has_comment
            && (builder.has_block || has_field_names(&root)),
        quoting: builder.quoting,
        root,
    })
}

/// Programs write `due_date`, and people `Due date`.
fn has_field_names(node: &Node<'_>) -> bool {
    let is_name = |key: Cow<'_, str>| {
        !key.starts_with(|c: char| c.is_uppercase() || c.is_numeric()) && !key.contains(' ')
    };
    match &node.body {
        Body::List(items) => items.iter().all(has_field_names),
        Body::Map(fields) => fields.iter().all(|it| it.0.text().is_some_and(is_name)),
        _ => true,
    }
}

struct Builder<'t, E> {
    events: E,
    /// Where the parser's text starts in the whole.
    start: usize,
    text: &'t str,
    anchors: HashMap<usize, Node<'t>>,
    /// The nodes and the bytes that anchors and aliases have repeated.
    copied: (usize, usize),
    quoting: Quoting,
    /// A quoted or block string runs over several lines, as only a program writes one.
    has_block: bool,
    /// As only a person writes one.
    has_comment: bool,
}

impl<'t, E: Iterator<Item = ParseResult<'t>>> Builder<'t, E> {
    /// `Some(None)` at the end of a collection or of the text.
    fn node(&mut self, levels: usize) -> Option<Option<Node<'t>>> {
        let is_comment = |event: &ParseResult<'_>| matches!(event, Ok((Event::Comment { .. }, _)));
        let mut events = self
            .events
            .by_ref()
            .inspect(|it| self.has_comment |= is_comment(it));
        let (event, span) = events.find(|it| !is_comment(it))?.ok()?;
        let span = span.byte_range()?;
        let span = self.start + span.start..self.start + span.end;
        let (node, anchor) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                // Typed lines are not nested, quoted or folded.
                let is_plain =
                    matches!(style, ScalarStyle::Plain { .. }) && value.len() >= span.len();
                if !is_plain || levels + 1 < limits::DEPTH {
                    self.quoting = Quoting::AsNeeded;
                }
                self.has_block |= !matches!(style, ScalarStyle::Plain { .. })
                    && self.text.get(span.clone())?.contains('\n');
                (scalar(value, style, is_text, span), anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => {
                let body = Body::List(self.items(levels)?);
                (Node { span, body }, anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => {
                let mut items = self.items(levels)?.into_iter();
                let pairs = std::iter::from_fn(|| items.next().zip(items.next()));
                let body = Body::Map(pairs.collect());
                (Node { span, body }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id)?;
                return charge(&mut self.copied, node, levels).map(|()| Some(node.clone()));
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => {
                return Some(None);
            }
            Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. } => {
                return self.node(levels);
            }
            _ => return None,
        };
        if anchor != 0 {
            charge(&mut self.copied, &node, levels)?;
            self.anchors.insert(anchor, node.clone());
        }
        Some(Some(node))
    }

    fn items(&mut self, levels: usize) -> Option<Vec<Node<'t>>> {
        let levels = levels.checked_sub(1)?;
        let mut items = Vec::new();
        while let Some(item) = self.node(levels)? {
            items.push(item);
        }
        Some(items)
    }
}

fn scalar(text: Cow<'_, str>, style: ScalarStyle, is_text: bool, span: Range<usize>) -> Node<'_> {
    let is_bare = matches!(style, ScalarStyle::Plain { .. }) && !is_text;
    let body = match &*text {
        "" | "~" | "null" | "Null" | "NULL" if is_bare => Body::Atom(Value::Null),
        "true" | "false" if is_bare => Body::Atom((text == "true").into()),
        _ if is_bare => return Node::bare(text, span),
        _ => Body::Text {
            text,
            has_escapes: matches!(style, ScalarStyle::DoubleQuoted { .. }),
        },
    };
    let quote = usize::from(matches!(
        style,
        ScalarStyle::SingleQuoted { .. } | ScalarStyle::DoubleQuoted { .. }
    ));
    let span = span.start + quote..span.end.saturating_sub(quote);
    Node { span, body }
}

/// Counts a copy of `node` against the limits.
fn charge(copied: &mut (usize, usize), node: &Node<'_>, levels: usize) -> Option<()> {
    *copied = (copied.0 + 1, copied.1 + node.span.len());
    if copied.0 > limits::YAML_ALIAS_NODES || copied.1 > 2 * limits::RESULT_BYTES {
        return None;
    }
    let mut inner = |node| charge(copied, node, levels.checked_sub(1)?);
    match &node.body {
        Body::List(items) => items.iter().try_for_each(inner),
        Body::Map(fields) => fields
            .iter()
            .try_for_each(|it| inner(&it.0).and(inner(&it.1))),
        _ => Some(()),
    }
}
