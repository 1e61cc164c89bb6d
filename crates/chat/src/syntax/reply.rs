//! Reading a reply: thoughts, text, and the envelopes of calls.

use super::{
    Call, Expected, Framing, Notation, Reading, Syntax,
    stream::{END, FENCE_CLOSE, FENCE_OPEN},
    value::{Cursor, is_bare},
};
use crate::Dialect;

struct Reader<'a> {
    syntax: &'a Syntax,
    framing: Framing,
    cursor: Cursor<'a>,
    reading: Reading,
}

pub(super) fn read(syntax: &Syntax, stream: &[u8], framing: Framing) -> Reading {
    let length = memchr::memchr(END, stream).map_or(stream.len(), |end| end + 1);
    let mut reader = Reader {
        syntax,
        framing,
        cursor: Cursor {
            stream: stream.get(..length).unwrap_or(stream),
            at: 0,
            gap: None,
        },
        reading: Reading::default(),
    };
    reader.reply();
    Reading {
        gap: reader.cursor.gap,
        ..reader.reading
    }
}

impl Reader<'_> {
    fn reply(&mut self) -> Option<()> {
        let syntax = self.syntax;
        let is_gemma = syntax.dialect == Dialect::Gemma;
        let mut in_thought = self.framing.in_thought;
        loop {
            let has_begun = self.has_begun();
            if self.framing.json_answer && !in_thought && !has_begun {
                self.json_answer()?;
            }
            let start = self.cursor.at;
            self.cursor
                .take_while(|byte| ![b'<', FENCE_OPEN, END].contains(&byte));
            self.keep(start, in_thought);

            let at = self.cursor.at;
            // Gemma's marker is never prose, so it ends a thought. Elsewhere a thought may quote it.
            let calls_count = is_gemma || !in_thought;
            if self.cursor.rest().is_empty() {
                return Some(());
            } else if self.cursor.eat(&[END]) {
                self.reading.end = Some(at);
                return Some(());
            } else if calls_count && self.cursor.eat(&syntax.call_open) {
                in_thought = false;
                self.calls(at)?;
            } else if calls_count && self.cursor.rest().starts_with(&syntax.call_close) {
                if syntax.call_close.starts_with(&[FENCE_OPEN]) {
                    return self.cursor.fail(Expected::OneOf(vec![vec![END]]), &[]);
                }
                self.cursor.at += 1;
                self.keep(at, in_thought);
            } else if (is_gemma || !self.has_begun()) && self.cursor.eat(&syntax.thought_open) {
                in_thought = true;
                let _ = is_gemma && self.cursor.eat(b"thought");
            } else if (is_gemma || in_thought) && self.cursor.eat(&syntax.thought_close) {
                if !in_thought && self.reading.calls.is_empty() {
                    // A thought whose opener the model left out.
                    self.reading.thoughts.append(&mut self.reading.texts);
                }
                in_thought = false;
            } else if self.cursor.eat(b"<") {
                self.keep(at, in_thought);
            } else {
                self.cursor.take_while(|byte| byte != FENCE_CLOSE);
                self.cursor.eat(&[FENCE_CLOSE]);
            }
        }
    }

    /// Whether anything but thought and white space has been read.
    fn has_begun(&self) -> bool {
        !self.reading.texts.is_empty() || !self.reading.calls.is_empty()
    }

    /// Files the bytes from `start` to the cursor as thought or text.
    fn keep(&mut self, start: usize, in_thought: bool) {
        let end = self.cursor.at;
        let bytes = self.cursor.stream.get(start..end).unwrap_or_default();
        let spans = match in_thought {
            true => &mut self.reading.thoughts,
            false => &mut self.reading.texts,
        };
        match spans.last_mut() {
            Some(last) if last.end == start => last.end = end,
            None if bytes.trim_ascii().is_empty() => {}
            _ if bytes.is_empty() => {}
            _ => spans.push(start..end),
        }
    }

    /// Reads the JSON answer and what ends it, unless a call or a thought comes instead.
    fn json_answer(&mut self) -> Option<()> {
        self.cursor.skip_space();
        let rest = self.cursor.rest();
        let markers = [&self.syntax.call_open, &self.syntax.thought_open];
        if markers.iter().any(|marker| rest.starts_with(marker)) {
            return Some(());
        }
        if markers.iter().any(|marker| marker.starts_with(rest)) {
            return self.cursor.fail(Expected::Value, &[rest]);
        }
        self.reading.json = self.cursor.value(Notation::Json, 0);
        self.cursor.proceed()?;
        self.cursor.expect(&[&[END]])?;
        self.reading.end = Some(self.cursor.at - 1);
        None
    }

    /// Reads what follows a call marker at `start`. `None` ends the reply.
    fn calls(&mut self, start: usize) -> Option<()> {
        let close = &self.syntax.call_close;
        if self.syntax.dialect != Dialect::List {
            return self.call(start, Some(close));
        }
        self.cursor.expect(&[b"["])?;
        self.cursor.skip_space();
        if self.cursor.eat(b"]") {
            self.reading.empty_list.get_or_insert(start);
        } else {
            self.call(start, None)?;
            while self.cursor.expect(&[b",", b"]"])? == 0 {
                self.call(self.cursor.at, None)?;
            }
        }
        self.cursor.expect(&[close]).map(drop)
    }

    fn call(&mut self, start: usize, close: Option<&[u8]>) -> Option<()> {
        let mut call = Call::default();
        let body = match self.syntax.dialect {
            Dialect::Gemma => self.gemma_call(&mut call),
            Dialect::Hermes | Dialect::List => self.json_call(&mut call),
        };
        call.is_closed =
            body.is_some() && close.is_none_or(|close| self.cursor.expect(&[close]).is_some());
        call.span = start..self.cursor.at;
        self.reading.calls.push(call);
        self.cursor.proceed().filter(|()| !self.framing.single_call)
    }

    fn gemma_call(&mut self, call: &mut Call) -> Option<()> {
        self.cursor.expect(&[b"call:"])?;
        self.cursor.skip_space();
        // A colon is part of the name, so `old:erase` is not `erase`.
        let name = self.cursor.word(|b| b == b':' || b != b' ' && is_bare(b));
        call.name = Some(name.or_else(|| self.cursor.fail(Expected::Name, &[]))?);
        self.cursor.proceed()?;
        self.arguments(call)
    }

    fn json_call(&mut self, call: &mut Call) -> Option<()> {
        const NAME: &[u8] = b"\"name\"";
        const ARGUMENTS: &[u8] = b"\"arguments\"";
        self.cursor.expect(&[b"{"])?;
        loop {
            let keys: &[&[u8]] = match (&call.name, &call.arguments) {
                (None, None) => &[NAME, ARGUMENTS],
                (None, Some(_)) => &[NAME],
                (Some(_), _) => &[ARGUMENTS],
            };
            let key = keys.get(self.cursor.expect(keys)?)?;
            self.cursor.expect(&[b":"])?;
            if *key == NAME {
                self.cursor.skip_space();
                let name = self.cursor.string(Notation::Json);
                call.name = Some(name.or_else(|| self.cursor.fail(Expected::Name, &[]))?);
                self.cursor.proceed()?;
            } else {
                self.arguments(call)?;
            }
            let next: &[&[u8]] = match (&call.name, &call.arguments) {
                (None, _) => &[b","],
                (Some(_), None) => &[b",", b"}"],
                (Some(_), Some(_)) => &[b"}"],
            };
            if *next.get(self.cursor.expect(next)?)? == b"}" {
                return Some(());
            }
        }
    }

    fn arguments(&mut self, call: &mut Call) -> Option<()> {
        self.cursor.expect(&[b"{"])?;
        self.cursor.at -= 1;
        call.arguments = self.cursor.value(self.syntax.notation(), 0);
        self.cursor.proceed()
    }
}
