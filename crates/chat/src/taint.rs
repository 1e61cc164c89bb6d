//! Following untrusted text through a template.
//!
//! Before rendering, each untrusted character that could begin or end a marker gets a mark after
//! it. After rendering, the marks come out and a marker counts only if none of its characters had
//! one. So it does not matter how the template trims, joins or reorders the text, and text with
//! no marker in it reaches the tokenizer unchanged.

use aho_corasick::{AhoCorasick, MatchKind};
use coda_step::TokenId;
use rustc_hash::FxHashSet;
use serde_json::Value;

use crate::{ChatError, Vocabulary};

/// A noncharacter, which Unicode sets aside for a program's internal use.
const MARK: char = '\u{fdd0}';

/// Markers that some models spell with ordinary tokens, so that only changing them defuses them.
const TAGS: [&str; 6] = [
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<tools>",
    "</tools>",
];

/// A part of a rendered prompt.
pub(crate) enum Piece {
    Text(String),
    Control(TokenId),
}

/// Marks untrusted text, and finds the template's own markers around it.
pub(crate) struct Taint {
    /// Finds the control tokens, then the tags that are not control tokens.
    markers: AhoCorasick,
    controls: Vec<TokenId>,
    /// The symbols that markers begin and end with.
    edges: FxHashSet<char>,
}

impl Taint {
    pub fn new(vocabulary: &Vocabulary) -> Result<Self, ChatError> {
        let (mut texts, controls): (Vec<&str>, Vec<TokenId>) = vocabulary.controls().unzip();
        texts.extend(TAGS.iter().filter(|tag| vocabulary.control(tag).is_none()));
        let edges = texts
            .iter()
            .flat_map(|text| text.chars().next().into_iter().chain(text.chars().last()))
            .filter(|edge| !edge.is_alphanumeric() && !edge.is_whitespace() && *edge != '_')
            .collect();
        let markers = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(texts)
            .map_err(|error| ChatError::Tokenizer(error.into()))?;
        Ok(Self {
            markers,
            controls,
            edges,
        })
    }

    /// `text` with its marks.
    pub fn text(&self, text: &str) -> String {
        // Letters get a mark only inside a whole marker, since templates compare words.
        let mut found = self.markers.find_iter(text).peekable();
        let mut marked = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            while found.next_if(|marker| marker.end() <= at).is_some() {}
            let inside = found.peek().is_some_and(|marker| marker.start() <= at);
            marked.push(match character {
                MARK => char::REPLACEMENT_CHARACTER,
                other => other,
            });
            if inside || self.edges.contains(&character) {
                marked.push(MARK);
            }
        }
        marked
    }

    /// `value` with the marks of all its strings and keys.
    pub fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| (self.text(key), self.value(field)))
                .collect(),
            scalar => scalar.clone(),
        }
    }

    /// The length of `text` without its marks.
    pub fn unmarked_len(text: &str) -> usize {
        text.split(MARK).map(str::len).sum()
    }

    /// Splits a rendered prompt at the template's own control tokens.
    pub fn split(&self, rendered: &str, defuse_tags: bool) -> Vec<Piece> {
        let mut text = String::with_capacity(rendered.len());
        // Where each marked character ends.
        let mut marks = Vec::new();
        for run in rendered.split(MARK) {
            text.push_str(run);
            marks.push(text.len());
        }
        marks.pop();

        let mut pieces = Vec::new();
        let mut plain = String::new();
        let mut at = 0;
        while let Some(marker) = self.markers.find(&text[at..]) {
            let (start, end) = (at + marker.start(), at + marker.end());
            let next_mark = marks.get(marks.partition_point(|&mark| mark <= start));
            let trusted = next_mark.is_none_or(|&mark| mark > end);
            plain.push_str(&text[at..start]);
            let control = self.controls.get(marker.pattern().as_usize());
            if let Some(&token) = control.filter(|_| trusted) {
                pieces.push(Piece::Text(std::mem::take(&mut plain)));
                pieces.push(Piece::Control(token));
                at = end;
            } else {
                // One character only: a marker of the template's may overlap this one.
                at = text.ceil_char_boundary(start + 1);
                let defuse = defuse_tags && control.is_none() && !trusted;
                plain.push_str(if defuse { "‹" } else { &text[start..at] });
            }
        }
        pieces.push(Piece::Text(plain + &text[at..]));
        pieces
    }
}
