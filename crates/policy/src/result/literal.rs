//! JSON and Python's `repr`, which differ so little that one parser reads both.

use std::borrow::Cow;
use std::ops::Range;

use serde_json::{Number, Value};

use super::{Body, Node};
use crate::limits;

/// The value that fills `span` of `text`. Objects on lines of their own are a list.
pub fn read(text: &str, span: Range<usize>) -> Option<Node<'_>> {
    let mut parser = Parser {
        rest: text.get(span.clone())?,
        end: span.end,
    };
    let mut values = vec![parser.value(limits::DEPTH)?];
    if parser.rest.starts_with('=') {
        let body = parser.fields(values.pop()?)?;
        return Some(Node { span, body });
    }
    while !parser.rest.trim_start().is_empty() {
        let follows_object = matches!(values.last()?.body, Body::Map(_));
        values.push(follows_object.then(|| parser.value(limits::DEPTH - 1))??);
    }
    match values.len() {
        1 => values.pop(),
        _ => values.iter().all(|it| it.text().is_none()).then_some(Node {
            span,
            body: Body::List(values),
        }),
    }
}

/// The character that the escape after a backslash stands for, and what follows it.
pub fn unescape(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    let (letter, rest) = (chars.next()?, chars.as_str());
    let (code, rest) = match letter {
        'x' => hexadecimal(rest, 2)?,
        'u' => hexadecimal(rest, 4)?,
        'U' => hexadecimal(rest, 8)?,
        'b' => (8, rest),
        't' => (9, rest),
        'n' => (10, rest),
        'f' => (12, rest),
        'r' => (13, rest),
        '"' | '\'' | '\\' | '/' => (letter.into(), rest),
        _ => return None,
    };
    let low = rest.strip_prefix("\\u").and_then(|it| hexadecimal(it, 4));
    let (code, rest) = match (code, low) {
        (0xD800..0xDC00, Some((low @ 0xDC00..0xE000, rest))) => {
            (0x10000 + ((code - 0xD800) << 10) + low - 0xDC00, rest)
        }
        _ => (code, rest),
    };
    let c = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
    Some((c, rest))
}

fn hexadecimal(text: &str, length: usize) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at_checked(length)?;
    let code = u32::from_str_radix(digits, 16).ok()?;
    (!digits.starts_with('+')).then_some((code, rest))
}

struct Parser<'t> {
    rest: &'t str,
    /// Where `rest` ends in the whole text.
    end: usize,
}

impl<'t> Parser<'t> {
    fn at(&self) -> usize {
        self.end - self.rest.len()
    }

    fn eat(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let rest = self.rest.strip_prefix(mark);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn value(&mut self, levels: usize) -> Option<Node<'t>> {
        if let Some(quote) = ['"', '\''].into_iter().find(|quote| self.eat(*quote)) {
            return self.string(quote);
        }
        let start = self.at();
        let body = if self.eat('{') {
            self.members('}', levels)?
        } else if self.eat('[') {
            self.members(']', levels)?
        } else if self.eat('<') {
            // A member of an enum: `<Status.PAID: 'paid'>`.
            self.word();
            let value = self
                .eat(':')
                .then(|| self.value(levels.checked_sub(1)?))??;
            return self.eat('>').then_some(value);
        } else {
            match self.word() {
                "true" | "True" => Body::Atom(true.into()),
                "false" | "False" => Body::Atom(false.into()),
                "null" | "None" | "NaN" | "nan" => Body::Atom(Value::Null),
                name if self.rest.starts_with('(') && self.eat('(') => {
                    return self.constructed(name, start, levels);
                }
                word if self.rest.starts_with('=') && !word.is_empty() => {
                    return Some(Node::bare(word.into(), start..self.at()));
                }
                // The name of a constant, such as `datetime.timezone.utc`.
                word if word.starts_with("datetime.") => Body::Atom(Value::Null),
                word => word
                    .parse::<Number>()
                    .map(|_| Node::bare(word.into(), 0..0).body)
                    .ok()?,
            }
        };
        let span = start..self.at();
        Some(Node { span, body })
    }

    fn word(&mut self) -> &'t str {
        let in_word = |c: char| c.is_ascii_alphanumeric() || "+-._".contains(c);
        let rest = self.rest.trim_start_matches(in_word);
        let word = self.rest.strip_suffix(rest).unwrap_or_default();
        self.rest = rest;
        word
    }

    /// A tuple, `Decimal('8.50')`, `datetime.date(2025, 1, 2)` or `Invoice(total=84)`.
    fn constructed(&mut self, name: &str, start: usize, levels: usize) -> Option<Node<'t>> {
        let body = self.members(')', levels)?;
        let span = start..self.at();
        let Body::List(items) = &body else {
            return Some(Node { span, body });
        };
        let texts = items.iter().map_while(Node::text);
        let text = match (name, items.as_slice()) {
            ("Decimal", [only]) => {
                let digits = only.text()?.into_owned();
                return Some(Node::bare(digits.into(), only.span.clone()));
            }
            ("datetime.date" | "datetime.datetime", _) => texts
                .zip(["", "-", "-", " ", ":", ":"])
                .map(|(number, mark)| format!("{mark}{number:0>2}"))
                .collect(),
            ("", _) | (_, [] | [_, _, ..]) => return Some(Node { span, body }),
            (_, [only]) => return Some(only.clone()),
        };
        Some(Node::bare(Cow::Owned(text), span))
    }

    /// What pydantic prints for a model: `total=84 note='Thanks'`.
    fn fields(&mut self, mut key: Node<'t>) -> Option<Body<'t>> {
        let mut fields = Vec::new();
        while self.eat('=') {
            fields.push((key, self.value(limits::DEPTH - 1)?));
            if self.rest.trim_start().is_empty() {
                return Some(Body::Map(fields));
            }
            key = self.value(0)?;
        }
        None
    }

    /// What stands between brackets. Braces hold a set if nothing in them has a key.
    fn members(&mut self, close: char, levels: usize) -> Option<Body<'t>> {
        let levels = levels.checked_sub(1)?;
        let (mut items, mut fields) = (Vec::new(), Vec::new());
        while !self.eat(close) {
            let first = self.value(levels)?;
            if close == '}' && self.eat(':') || close == ')' && self.eat('=') {
                fields.push((first, self.value(levels)?));
            } else {
                items.push(first);
            }
            if !self.eat(',') && !self.rest.starts_with(close) {
                return None;
            }
        }
        match close {
            '}' if items.is_empty() => Some(Body::Map(fields)),
            '}' => fields.is_empty().then_some(Body::List(items)),
            _ if items.is_empty() && !fields.is_empty() => Some(Body::Map(fields)),
            _ => {
                items.extend(fields.into_iter().map(|(_, value)| value));
                Some(Body::List(items))
            }
        }
    }

    fn string(&mut self, quote: char) -> Option<Node<'t>> {
        let start = self.at();
        let mut text = Cow::Borrowed("");
        loop {
            let length = memchr::memchr3(quote as u8, b'\\', b'\n', self.rest.as_bytes())?;
            let (plain, rest) = self.rest.split_at_checked(length)?;
            text += plain;
            if let Some(rest) = rest.strip_prefix(quote) {
                self.rest = rest;
                let body = Body::Text {
                    text,
                    has_escapes: true,
                };
                let span = start..self.at() - 1;
                return Some(Node { span, body });
            }
            let (c, rest) = unescape(rest.strip_prefix('\\')?)?;
            text.to_mut().push(c);
            self.rest = rest;
        }
    }
}
