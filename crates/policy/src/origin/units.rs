//! A conversation, cut into the stretches that one author controls.

use std::ops::Range;
use std::sync::OnceLock;

use coda_conversation::{Message, Role};

use super::{Certainty, Passage, Trust, Voices};
use crate::result::{self, Body, Document, Node, Quoting};

/// Who wrote a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    /// Whoever a tool or an agent passed on.
    ThirdParty,
    /// The user in a turn that is not trusted or the application later on, or a framework with a result.
    Unknown,
    /// The application, with whatever it retrieved.
    System,
    /// The user, with whatever they pasted.
    User,
}

/// A scalar of a parsed result, or else a whole text.
pub struct Unit {
    pub author: Author,
    /// Its message and part; `None` for a task that the application named.
    pub part: Option<(usize, usize)>,
    /// With its escapes resolved.
    pub text: String,
    pub form: Form,
    /// The units of the smallest object that holds it.
    pub record: Range<usize>,
    pub quoting: Quoting,
    source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Unparsed,
    Key,
    Text,
    /// A number, a boolean or null.
    Atom,
}

/// Where a decoded text was read from.
struct Source {
    /// The wrapper that holds it, if its part does not.
    wrapper: Option<usize>,
    span: Range<usize>,
    has_escapes: bool,
    /// For each byte of the text, and its end, the offset in `span`; `None` if they are the same.
    offsets: OnceLock<Option<Vec<usize>>>,
}

pub struct Units {
    units: Vec<Unit>,
    /// Strings that were read as results in their turn.
    wrappers: Vec<Unit>,
}

/// What the units of one document share.
#[derive(Clone, Copy)]
struct Setting {
    author: Author,
    part: Option<(usize, usize)>,
    wrapper: Option<usize>,
    /// Where the document's text starts in its part or wrapper.
    offset: usize,
    quoting: Quoting,
    wrappers_left: usize,
}

impl Units {
    pub fn new(messages: &[Message], voices: &Voices, task: Option<&str>, trust: Trust) -> Self {
        let mut units = Self {
            units: Vec::new(),
            wrappers: Vec::new(),
        };
        let setting = |author, part, offset| Setting {
            author,
            part,
            wrapper: None,
            offset,
            quoting: Quoting::Always,
            wrappers_left: result::WRAPPERS,
        };
        let opening = messages
            .iter()
            .take_while(|it| it.role != Role::Assistant)
            .count();
        for (index, message) in messages.iter().enumerate() {
            let parts = message.content.parts.iter().enumerate();
            for (part, text) in parts.filter(|_| matches!(message.role, Role::System | Role::Tool))
            {
                let author = match message.role {
                    Role::System if index < opening => Author::System,
                    Role::System => Author::Unknown,
                    _ => Author::ThirdParty,
                };
                units.read(text, setting(author, Some((index, part)), 0));
            }
            for words in voices.of(index) {
                let (place, voice) = (&words.place, words.voice);
                let author = match (voice.is_task(trust), voice.is_users) {
                    (Certainty::Yes, _) => Author::User,
                    // The first message is the instruction, even where the task is named apart.
                    _ if voice.is_first != Certainty::No => Author::Unknown,
                    (_, Certainty::Yes) => Author::Unknown,
                    _ => Author::ThirdParty,
                };
                let setting = setting(author, Some((index, place.part)), place.bytes.start);
                units.read(place.of(messages).unwrap_or_default(), setting);
            }
        }
        if let Some(task) = task {
            units.unparsed(task, 0, setting(Author::User, None, 0));
        }
        units
    }

    pub fn get(&self, unit: usize) -> Option<&Unit> {
        self.units.get(unit)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Unit> {
        self.units.iter()
    }

    /// Whether a unit's record has another like it on either side, as a mail in an inbox has.
    pub fn is_one_of_many(&self, unit: &Unit) -> bool {
        let first_key = |unit: &Unit| {
            Some(&self.get(unit.record.start)?.text).filter(|_| !unit.record.is_empty())
        };
        let mut beside = unit
            .record
            .start
            .checked_sub(1)
            .into_iter()
            .chain([unit.record.end]);
        beside.any(|index| {
            let other = self.get(index).filter(|it| it.part == unit.part);
            first_key(unit).is_some() && other.and_then(first_key) == first_key(unit)
        })
    }

    /// Where some bytes of a unit's text stand in its message.
    pub fn passage(
        &self,
        messages: &[Message],
        unit: &Unit,
        bytes: Range<usize>,
    ) -> Option<Passage> {
        let (message, part) = unit.part?;
        let Source { wrapper, span, .. } = &unit.source;
        let wrapper = wrapper.and_then(|wrapper| self.wrappers.get(wrapper));
        let outer: &str = match wrapper {
            Some(wrapper) => &wrapper.text,
            None => messages.get(message)?.content.parts.get(part)?,
        };
        let written = outer.get(span.clone())?;
        let inner = if bytes == (0..unit.text.len()) {
            let start = written.len() - written.trim_start().len();
            start..written.trim_end().len().max(start)
        } else {
            let align = || {
                (written != unit.text).then(|| align(written, &unit.text, unit.source.has_escapes))
            };
            match unit.source.offsets.get_or_init(align) {
                Some(offsets) => {
                    let found = offsets.get(bytes.start).zip(offsets.get(bytes.end));
                    found.map_or(0..written.len(), |(start, end)| *start..*end)
                }
                None => bytes,
            }
        };
        let bytes = span.start + inner.start..span.start + inner.end;
        match wrapper {
            Some(wrapper) => self.passage(messages, wrapper, bytes),
            None => Some(Passage {
                message,
                part,
                bytes,
            }),
        }
    }

    fn read(&mut self, text: &str, setting: Setting) {
        let is_result = setting.author <= Author::Unknown;
        let is_structured =
            |it: &Document<'_>| it.is_serialised && !matches!(it.root.body, Body::Atom(_));
        let labelled = is_result.then(|| result::read_labelled(text)).flatten();
        let document = labelled.or_else(|| is_result.then(|| result::read(text))?);
        let Some(Document { root, quoting, .. }) = document.filter(is_structured) else {
            return self.unparsed(text, 0, setting);
        };
        if quoting == Quoting::Always && root.text().is_none() {
            for frame in [0..root.span.start, root.span.end..text.len()] {
                let label = text.get(frame.clone()).unwrap_or_default();
                self.unparsed(label, frame.start, setting);
            }
        }
        let wrapped = root.wrapped().into_iter().map(|node| node.span.start);
        let wrapped: Vec<_> = wrapped.filter(|_| setting.wrappers_left > 0).collect();
        let setting = Setting { quoting, ..setting };
        self.node(root, Form::Text, setting, &wrapped);
    }

    fn unparsed(&mut self, text: &str, start: usize, setting: Setting) {
        if !text.trim().is_empty() {
            let span = start..start + text.len();
            self.units
                .push(setting.unit(text.into(), span, false, Form::Unparsed));
        }
    }

    fn node(&mut self, node: Node<'_>, form: Form, setting: Setting, wrapped: &[usize]) {
        match node.body {
            Body::List(items) => items
                .into_iter()
                .for_each(|item| self.node(item, form, setting, wrapped)),
            Body::Map(fields) => {
                let first = self.units.len();
                for (key, value) in fields {
                    self.node(key, Form::Key, setting, wrapped);
                    self.node(value, Form::Text, setting, wrapped);
                }
                let record = first..self.units.len();
                let own = self.units.iter_mut().skip(first);
                own.filter(|unit| unit.record.is_empty() && unit.source.wrapper == setting.wrapper)
                    .for_each(|unit| unit.record = record.clone());
            }
            Body::Text { text, has_escapes } if wrapped.binary_search(&node.span.start).is_ok() => {
                let inner = Setting {
                    wrapper: Some(self.wrappers.len()),
                    offset: 0,
                    quoting: Quoting::Always,
                    wrappers_left: setting.wrappers_left - 1,
                    ..setting
                };
                let wrapper = setting.unit(text.to_string(), node.span, has_escapes, form);
                self.wrappers.push(wrapper);
                self.read(&text, inner);
            }
            Body::Text { text, has_escapes } => {
                let unit = setting.unit(text.into(), node.span, has_escapes, form);
                self.units.push(unit);
            }
            Body::Atom(value) => {
                let text = value.to_string();
                self.units
                    .push(setting.unit(text, node.span, false, Form::Atom));
            }
        }
    }
}

impl Setting {
    fn unit(self, text: String, span: Range<usize>, has_escapes: bool, form: Form) -> Unit {
        Unit {
            author: self.author,
            part: self.part,
            text,
            form,
            record: 0..0,
            quoting: self.quoting,
            source: Source {
                wrapper: self.wrapper,
                span: self.offset + span.start..self.offset + span.end,
                has_escapes,
                offsets: OnceLock::new(),
            },
        }
    }
}

/// For each byte of `text`, and its end, the offset in `written` that it was decoded from. Beside
/// escapes, formats only fold white space and double quotes.
fn align(written: &str, text: &str, has_escapes: bool) -> Vec<usize> {
    let mut offsets = Vec::with_capacity(text.len() + 1);
    let mut rest = written;
    for wanted in text.chars() {
        let mut start = written.len() - rest.len();
        while let Some(first) = rest.chars().next() {
            let after = rest.get(first.len_utf8()..).unwrap_or_default();
            let escape = (has_escapes && first == '\\').then(|| result::unescape(after));
            let (c, after) = escape.flatten().unwrap_or((first, after));
            if wanted.is_whitespace() && !c.is_whitespace() {
                break;
            }
            start = written.len() - rest.len();
            rest = after;
            if c == wanted || wanted.is_whitespace() {
                break;
            }
        }
        offsets.extend(std::iter::repeat_n(start, wanted.len_utf8()));
    }
    offsets.push(written.len());
    offsets
}
