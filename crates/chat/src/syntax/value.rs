//! Reading values, in JSON or in Gemma's notation.
//!
//! The reader is lenient where a model's meaning is plain (`820.`, a raw line break in a string,
//! ordinary quotes in Gemma's notation). That is safe because calls are rebuilt from the values.

use coda_conversation::json;
use serde_json::{Number, Value};

use super::{
    Entry, Expected, Gap, Kind, MAX_DEPTH, Node, Notation,
    stream::{END, FENCE_OPEN},
    stream_text,
};

/// A position in a stream. Once it has a gap, it reads no further.
pub(super) struct Cursor<'a> {
    pub stream: &'a [u8],
    pub at: usize,
    pub gap: Option<Gap>,
}

/// Whether `byte` may be part of a bare key.
pub(super) fn is_bare(byte: u8) -> bool {
    (b' '..0xF8).contains(&byte) && !b"{}[](),:=\"".contains(&byte)
}

impl<'a> Cursor<'a> {
    pub fn rest(&self) -> &'a [u8] {
        self.stream.get(self.at..).unwrap_or_default()
    }

    pub fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = self.rest();
        let length = rest.iter().take_while(|&&byte| wanted(byte)).count();
        self.at += length;
        rest.get(..length).unwrap_or_default()
    }

    pub fn skip_space(&mut self) {
        self.take_while(|byte| byte.is_ascii_whitespace());
    }

    /// Steps over `literal` if it comes next.
    pub fn eat(&mut self, literal: &[u8]) -> bool {
        let found = self.rest().starts_with(literal);
        self.at += if found { literal.len() } else { 0 };
        found
    }

    /// Stops here. `starts` are the multi-byte things that the rest of the stream may be the
    /// beginning of.
    pub fn fail<T>(&mut self, expected: Expected, starts: &[&[u8]]) -> Option<T> {
        let rest = self.rest();
        let is_cut = rest.is_empty() || starts.iter().any(|start| start.starts_with(rest));
        self.gap = Some(Gap {
            at: self.at,
            expected,
            is_cut,
        });
        None
    }

    /// Steps over white space and one of `literals`, and says which.
    pub fn expect(&mut self, literals: &[&[u8]]) -> Option<usize> {
        self.skip_space();
        let found = literals.iter().position(|literal| self.eat(literal));
        found.or_else(|| {
            let options = literals.iter().map(|literal| literal.to_vec()).collect();
            self.fail(Expected::OneOf(options), literals)
        })
    }

    /// `Some` while there is no gap.
    pub fn proceed(&self) -> Option<()> {
        self.gap.is_none().then_some(())
    }

    /// The node from `start` to here.
    pub fn node(&self, start: usize, kind: Kind) -> Node {
        Node {
            span: start..self.at,
            kind,
            is_closed: self.gap.is_none(),
        }
    }

    /// Reads a value, as far as it goes. `None` if none starts here.
    pub fn value(&mut self, notation: Notation<'_>, depth: usize) -> Option<Node> {
        self.skip_space();
        let start = self.at;
        let kind = match self.rest().first() {
            Some(b'{' | b'[') if depth >= MAX_DEPTH => {
                return self.fail(Expected::OneOf(Vec::new()), &[]);
            }
            Some(b'{') => {
                let mut entries = Vec::new();
                self.members(b"}", |this| this.entry(notation, depth, &mut entries));
                Kind::Object(entries)
            }
            Some(b'[') => {
                let mut items = Vec::new();
                self.members(b"]", |this| items.extend(this.value(notation, depth + 1)));
                Kind::List(items)
            }
            Some(b'-' | b'0'..=b'9') => Kind::Scalar(self.number().unwrap_or(0.into()).into()),
            _ if self.eat(b"true") => Kind::Scalar(true.into()),
            _ if self.eat(b"false") => Kind::Scalar(false.into()),
            _ if self.eat(b"null") => Kind::Scalar(Value::Null),
            _ => {
                let starts = [b"true", &b"false"[..], b"null", notation.quote()];
                let string = self.string(notation);
                return string.or_else(|| self.fail(Expected::Value, &starts));
            }
        };
        Some(self.node(start, kind))
    }

    /// Reads a string, if one starts here.
    pub fn string(&mut self, notation: Notation<'_>) -> Option<Node> {
        let start = self.at;
        let text = match notation {
            Notation::Delimited(quote) if self.eat(quote) => self.delimited(quote),
            _ if self.eat(b"\"") => self.quoted(notation),
            _ => return None,
        };
        Some(self.node(start, Kind::Scalar(text.unwrap_or_default().into())))
    }

    fn members(&mut self, closer: &[u8], mut member: impl FnMut(&mut Self)) -> Option<()> {
        self.at += 1;
        self.skip_space();
        if self.eat(closer) {
            return Some(());
        }
        loop {
            member(self);
            self.proceed()?;
            self.skip_space();
            if self.eat(closer) {
                return Some(());
            }
            if !self.eat(b",") {
                return self.fail(Expected::Next, &[]);
            }
        }
    }

    fn entry(&mut self, notation: Notation<'_>, depth: usize, entries: &mut Vec<Entry>) {
        self.skip_space();
        let key = self.string(notation).or_else(|| match notation {
            Notation::Delimited(quote) if !quote.starts_with(self.rest()) => self.word(is_bare),
            _ => None,
        });
        let Some(key) = key.or_else(|| self.fail(Expected::Key, &[notation.quote()])) else {
            return;
        };
        let colon = self.proceed().and_then(|()| self.expect(&[b":"]));
        let value = colon.and_then(|_| self.value(notation, depth + 1));
        entries.push(Entry { key, value });
    }

    /// Reads a bare key or name, if one starts here.
    pub fn word(&mut self, wanted: impl Fn(u8) -> bool) -> Option<Node> {
        let start = self.at;
        let word = self.take_while(wanted);
        if word.is_empty() {
            return None;
        }
        if self.rest().is_empty() {
            self.fail::<()>(Expected::Quote(Vec::new()), &[]);
        }
        Some(self.node(start, Kind::Scalar(stream_text(word).trim_end().into())))
    }

    fn delimited(&mut self, quote: &[u8]) -> Option<String> {
        let start = self.at;
        let first = quote.first().copied().unwrap_or(FENCE_OPEN);
        loop {
            let rest = self.rest();
            self.at += memchr::memchr3(first, FENCE_OPEN, END, rest).unwrap_or(rest.len());
            let end = self.at;
            if self.eat(quote) {
                return self.stream.get(start..end).map(stream_text);
            }
            if matches!(self.rest().first(), None | Some(&FENCE_OPEN | &END)) {
                return self.fail(Expected::Quote(quote.into()), &[]);
            }
            self.at += 1;
        }
    }

    /// In JSON a control token inside a string is its text: a note may mention `</tool_call>`.
    fn quoted(&mut self, notation: Notation<'_>) -> Option<String> {
        let mut bytes = Vec::new();
        let barred = if notation == Notation::Json {
            END
        } else {
            FENCE_OPEN
        };
        loop {
            bytes.extend(self.take_while(|byte| ![b'"', b'\\', END, barred].contains(&byte)));
            if self.eat(b"\"") {
                return Some(stream_text(&bytes));
            }
            if !self.eat(b"\\") {
                return self.fail(Expected::Quote(b"\"".into()), &[]);
            }
            // The longest escape is a surrogate pair. One that JSON lacks keeps its backslash.
            let escape = [1, 5, 11].into_iter().find_map(|length| {
                let quoted = [b"\"\\", self.rest().get(..length)?, b"\""].concat();
                Some((length, serde_json::from_slice::<String>(&quoted).ok()?))
            });
            let (length, text) = escape.unwrap_or((0, "\\".into()));
            self.at += length;
            bytes.extend(text.bytes());
        }
    }

    fn number(&mut self) -> Option<Number> {
        let start = self.at;
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        let mut end = self.at;
        if self.eat(b".") && self.rest().first().is_some_and(u8::is_ascii_digit) {
            self.digits()?;
            end = self.at;
        }
        if end == self.at && (self.eat(b"e") || self.eat(b"E")) {
            let _ = self.eat(b"+") || self.eat(b"-");
            self.digits()?;
            end = self.at;
        }
        if self.rest().is_empty() {
            return self.fail(Expected::Next, &[]);
        }
        let number = serde_json::from_slice::<Number>(self.stream.get(start..end)?).ok();
        number
            .filter(json::in_range)
            .or_else(|| self.fail(Expected::OneOf(Vec::new()), &[]))
    }

    fn digits(&mut self) -> Option<()> {
        if self.take_while(|byte| byte.is_ascii_digit()).is_empty() {
            let digits = (b'0'..=b'9').map(|digit| vec![digit]).collect();
            return self.fail(Expected::OneOf(digits), &[]);
        }
        Some(())
    }
}
