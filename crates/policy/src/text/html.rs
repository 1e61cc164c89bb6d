//! The addresses in HTML's attributes and style sheets.
//!
//! Whether a `<` opens a tag depends on the comments, code and raw text round it, and on what
//! Markdown did first. So the tokenizer is started afresh at each one.

use std::collections::HashSet;
use std::ops::Range;

use html5gum::emitters::callback::{CallbackEmitter, CallbackEvent};
use html5gum::{Span, Tokenizer};

use super::links::{Link, Markup, Reach, allowance, reach, target};
use super::markdown::Layout;
use super::rendered::{Locate, Rendered, split_first};

/// Ends a tag that the text leaves open, as the page round it would.
const CLOSER: &str = "\n\"'>";

/// What an attribute's value is to a browser.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// An address that is followed on a click.
    Link,
    /// An address that is fetched.
    Source,
    /// Addresses that are fetched, among other words.
    Sources,
    /// The values that an animation gives to another attribute.
    Steps,
    /// A delay, and the address to go to after it.
    Refresh,
    Style,
    Script,
    Document,
}

impl Value {
    fn of(attribute: &str, value: &str, is_in: impl Fn(&[&str]) -> bool) -> Option<Self> {
        let has_url = value.contains('(')
            && (value.contains('\\') || value.to_ascii_lowercase().contains("url("));
        Some(match attribute.rsplit(':').next()? {
            "href" if is_in(&["link", "base", "image", "use", "feimage", "script"]) => Self::Source,
            "href" | "action" | "formaction" | "cite" => Self::Link,
            "src" | "lowsrc" | "poster" | "background" | "data" | "codebase" | "manifest" => {
                Self::Source
            }
            "srcset" | "imagesrcset" | "ping" | "attributionsrc" | "archive" => Self::Sources,
            "to" | "from" | "by" | "values" if is_in(&["set", "animate"]) && !has_url => {
                Self::Steps
            }
            "value" if is_in(&["param"]) => Self::Source,
            "content" if is_in(&["meta"]) => Self::Refresh,
            "srcdoc" => Self::Document,
            "style" => Self::Style,
            name if name.starts_with("on") => Self::Script,
            "alt" | "title" => return None,
            // SVG takes `url(...)` in `fill`, `mask`, `cursor` and many more.
            _ if has_url => Self::Style,
            _ => return None,
        })
    }
}

#[derive(Default)]
struct Tag {
    /// Its name, and those of the tags that open among its attributes and so share them.
    names: HashSet<String>,
    /// The bytes of its name and of its attributes' names.
    words: Vec<Range<usize>>,
    /// The name, value and value's bytes of each attribute that has a value.
    attributes: Vec<(String, String, Range<usize>)>,
    end: usize,
}

impl Tag {
    /// The tag that opens at `start`.
    fn at(html: &str, start: usize) -> Self {
        let (mut tag, mut attribute) = (Self::default(), String::new());
        let on_event = |event: CallbackEvent<'_>, span: Span<usize>| {
            let span = start + span.start..start + span.end;
            match event {
                CallbackEvent::OpenStartTag { name } | CallbackEvent::AttributeName { name } => {
                    attribute = String::from_utf8_lossy(name).into_owned();
                    let names = attribute.split('<').skip(tag.words.len().min(1));
                    let local = names.filter_map(|name| name.rsplit(':').next());
                    tag.names.extend(local.map(str::to_owned));
                    let from = if tag.words.is_empty() {
                        start + 1
                    } else {
                        span.start
                    };
                    tag.words.push(from..from + name.len());
                }
                CallbackEvent::AttributeValue { value } => {
                    let value = String::from_utf8_lossy(value).into_owned();
                    tag.attributes.push((attribute.clone(), value, span));
                }
                CallbackEvent::CloseStartTag { .. } => return Some(span.end),
                _ => {}
            }
            None
        };
        let rest = html.get(start..).unwrap_or_default();
        let end = Tokenizer::new_with_emitter(rest, CallbackEmitter::new(on_event)).next();
        tag.end = end.and_then(Result::ok).unwrap_or(html.len());
        tag
    }
}

/// The characters of `html` that are not markup.
fn text_of(html: &str) -> String {
    let on_event = |event: CallbackEvent<'_>, _: Span<()>| match event {
        CallbackEvent::String { value } => Some(String::from_utf8_lossy(value).into_owned()),
        _ => None,
    };
    let pieces = Tokenizer::new_with_emitter(html, CallbackEmitter::new(on_event));
    pieces.flatten().collect()
}

pub(super) fn read(text: &str, layout: &Layout, markup: &mut Markup) {
    if openings(text).next().is_none() {
        return;
    }
    let mut reader = Reader {
        markup,
        layout,
        budget: 2 * allowance(text),
        frames: Vec::new(),
    };
    let unquoted = Rendered::by(text, without_margins);
    let mut finished = reader.document(text, &|span| span);
    if unquoted.text != text {
        finished =
            finished.and_then(|()| reader.document(&unquoted.text, &|s| unquoted.original(s)));
    }
    while let Some((html, span)) = finished.and_then(|()| reader.frames.pop()) {
        finished = reader.document(&html, &|_| span.clone());
    }
    if finished.is_none() {
        markup.links.push(Link {
            span: openings(text).next().unwrap_or(0)..text.len(),
            loads: true,
            ..Link::default()
        });
    }
}

/// Drops the indentation and the `>` that Markdown takes off the lines of a list or a quote.
fn without_margins<'t>(rest: &'t str, text: &mut String) -> Option<&'t str> {
    let (c, after) = split_first(rest)?;
    text.push(c);
    Some(match c {
        '\n' | '\r' => after.trim_start_matches([' ', '\t', '>']),
        _ => after,
    })
}

fn openings(html: &str) -> impl Iterator<Item = usize> {
    let opens = |at: &usize| {
        html.as_bytes()
            .get(at + 1)
            .is_some_and(u8::is_ascii_alphabetic)
    };
    memchr::memchr_iter(b'<', html.as_bytes()).filter(opens)
}

/// Its methods return `None` once the budget is spent.
struct Reader<'r> {
    markup: &'r mut Markup,
    layout: &'r Layout,
    budget: usize,
    /// The documents in `srcdoc` attributes that are yet to be read, and the bytes of each.
    frames: Vec<(String, Range<usize>)>,
}

impl Reader<'_> {
    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(bytes)?;
        Some(())
    }

    fn document(&mut self, text: &str, locate: Locate<'_>) -> Option<()> {
        let html = format!("{text}{CLOSER}");
        let (mut shared, mut has_style) = (HashSet::new(), false);
        for start in openings(text) {
            if shared.remove(&start) {
                continue;
            }
            let tag = Tag::at(&html, start);
            self.spend(tag.end - start)?;
            // From a `<` in a name on, the tokenizer would read the same again, unless `=` follows.
            for word in &tag.words {
                let after = html.get(word.end..).unwrap_or_default().trim_start();
                let name = html.get(word.clone()).filter(|_| !after.starts_with('='));
                shared.extend(openings(name.unwrap_or_default()).map(|at| word.start + at));
            }
            let opener = locate(start..start + 1);
            let block = self.layout.html.around(opener.start);
            // Markdown rewrites what follows its block, so where such a tag ends is unknown.
            let end = locate(start..tag.end.min(text.len())).end;
            let is_dangling = block.is_some_and(|block| block.end < end);
            let is_in = |names: &[&str]| names.iter().any(|name| tag.names.contains(*name));
            if is_dangling || is_in(&["script", "style"]) {
                self.markup.loading.push(locate(start..text.len()));
            }
            if is_in(&["style"]) && !std::mem::replace(&mut has_style, true) {
                let sheet = text.get(start..).unwrap_or_default();
                let place = |span: Range<usize>| locate(start + span.start..start + span.end);
                self.style(sheet, &place)?;
                // In SVG, a style sheet is text like any other, with references and comments.
                let whole = locate(start..text.len());
                if sheet.contains('&') || sheet.contains("<!") {
                    self.style(&text_of(sheet), &|_| whole.clone())?;
                }
            }
            for (name, value, span) in &tag.attributes {
                let Some(kind) = Value::of(name, value, is_in) else {
                    continue;
                };
                let span = span.start.min(text.len())..span.end.min(text.len());
                let is_verbatim = text.get(span.clone()) == Some(value);
                let place = |part: Range<usize>| match is_verbatim {
                    true => locate(span.start + part.start..span.start + part.end),
                    false => locate(span.clone()),
                };
                let known = self.markup.links.len();
                self.attribute(kind, value, &place)?;
                for link in self.markup.links.iter_mut().skip(known) {
                    link.hinge = Some(opener.end);
                    if block.is_some()
                        && !is_dangling
                        && matches!(kind, Value::Link | Value::Source)
                    {
                        self.markup.settled.push(link.span.clone());
                    }
                }
            }
        }
        Some(())
    }

    fn attribute(&mut self, kind: Value, value: &str, place: Locate<'_>) -> Option<()> {
        let whole = place(0..value.len());
        let mut address = |part: &str, least: Reach| {
            if reach(part) >= least {
                let start = offset(part, value);
                self.markup.links.push(Link {
                    span: place(start..start + part.len()),
                    target: target(part),
                    loads: kind != Value::Link,
                    hinge: None,
                });
            }
        };
        match kind {
            Value::Link | Value::Source => address(value, Reach::Scheme),
            Value::Sources => {
                for word in value.split_ascii_whitespace() {
                    // A comma may stand in an address, and needs no space after a descriptor.
                    let word = word.trim_matches(',');
                    address(word, Reach::Scheme);
                    for part in word.split(',').skip(1) {
                        if reach(part) == Reach::Host {
                            let rest = word.get(offset(part, word)..)?;
                            self.budget = self.budget.checked_sub(rest.len())?;
                            address(rest, Reach::Host);
                        }
                    }
                }
            }
            Value::Steps => value.split(';').for_each(|step| address(step, Reach::Host)),
            Value::Refresh => match refresh(value) {
                Some(part) => address(part, Reach::Scheme),
                None => return Some(()),
            },
            Value::Style => return self.style(value, place),
            Value::Script => {}
            Value::Document => self.frames.push((value.to_owned(), whole.clone())),
        }
        self.markup
            .loading
            .extend((kind != Value::Link).then_some(whole));
        Some(())
    }

    /// Takes each string and each `url(...)` for an address, in a comment or not.
    fn style(&mut self, css: &str, place: Locate<'_>) -> Option<()> {
        let css = Rendered::by(css, without_css_escapes);
        for (at, mark) in css.text.match_indices(['"', '\'', '(']) {
            let (lead, rest) = (css.text.get(..at)?, css.text.get(at + 1..)?);
            let name = lead.get(at.saturating_sub(3)..).unwrap_or_default();
            let close = match mark {
                "(" if name.eq_ignore_ascii_case("url") => ")",
                "(" => continue,
                quote => quote,
            };
            let address = rest.split(close).next()?;
            self.spend(address.len())?;
            if reach(address) == Reach::Host {
                self.markup.links.push(Link {
                    span: place(css.original(at + 1..at + 1 + address.len())),
                    target: target(address),
                    loads: true,
                    hinge: None,
                });
            }
        }
        Some(())
    }
}

/// Where `part`, which is a slice of `whole`, starts in it.
fn offset(part: &str, whole: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

/// The address in `5; url='address'`.
fn refresh(content: &str) -> Option<&str> {
    let is_delay = |c: char| c.is_ascii_digit() || c == '.';
    let rest = content.trim_start().strip_prefix(is_delay)?;
    let rest = rest.trim_start_matches(|c| is_delay(c) || c <= ' ' || c == ';' || c == ',');
    let named = rest.split_once('=');
    let named = named.filter(|(name, _)| name.trim_end().eq_ignore_ascii_case("url"));
    let rest = named.map_or(rest, |(_, rest)| rest.trim_start());
    match split_first(rest)? {
        (quote @ ('"' | '\''), rest) => rest.split(quote).next(),
        _ => Some(rest),
    }
}

fn without_css_escapes<'t>(rest: &'t str, text: &mut String) -> Option<&'t str> {
    let Some(escape) = rest.strip_prefix('\\') else {
        let (c, after) = split_first(rest)?;
        text.push(c);
        return Some(after);
    };
    let digits = escape.bytes().take(6).take_while(u8::is_ascii_hexdigit);
    let (hex, after) = escape.split_at(digits.count());
    let (c, after) = match u32::from_str_radix(hex, 16) {
        Ok(code) => (
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER),
            after
                .strip_prefix(|c: char| c.is_ascii_whitespace())
                .unwrap_or(after),
        ),
        Err(_) => split_first(escape)?,
    };
    match c {
        // Escaped, these close nothing.
        '"' | '\'' | '(' | ')' => text.push_str(&format!("%{:02X}", u32::from(c))),
        '\u{c}' => text.push('\n'),
        _ => text.push(c),
    }
    Some(after)
}
