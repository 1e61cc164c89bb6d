//! The destinations of Markdown's links and images.
//!
//! The parser says what CommonMark makes of a text. Renderers differ from it on where code, tables
//! and HTML end, so whatever else is shaped like a destination is kept too.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};

use super::links::{Link, Markup, Reach, Regions, allowance, reach, target};
use super::rendered::Rendered;
use super::{fold, words};

/// What the parser makes of a text.
#[derive(Default)]
pub struct Layout {
    /// Each destination, by the offset of the `](` or `]:` before it.
    destinations: HashMap<usize, String>,
    /// What stands in each `<scheme:...>`.
    autolinks: Vec<Range<usize>>,
    /// HTML that is passed through.
    pub html: Regions,
    /// The text in which bare addresses become links.
    pub prose: Regions,
    /// The contents of code blocks.
    pub code: Regions,
    /// Code spans.
    pub quoted: Regions,
}

impl Layout {
    pub fn of(text: &str) -> Self {
        let mut layout = Self::default();
        let find = |mark, span: Range<usize>| Some(span.start + text.get(span)?.find(mark)?);
        let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
        let parser = Parser::new_ext(text, options);
        for (_, definition) in parser.reference_definitions().iter() {
            let at = find("]:", definition.span.clone());
            let entry = at.map(|at| (at, definition.dest.to_string()));
            layout.destinations.extend(entry);
        }
        let (mut html, mut prose, mut code) = (Vec::new(), Vec::new(), Vec::new());
        let mut quoted = Vec::new();
        let (mut open, mut in_code, mut done) = (Vec::new(), false, 0);
        for (event, span) in parser.into_offset_iter() {
            let is_start = matches!(event, Event::Start(_));
            match event {
                Event::Start(
                    Tag::Link {
                        link_type,
                        dest_url,
                        ..
                    }
                    | Tag::Image {
                        link_type,
                        dest_url,
                        ..
                    },
                ) => open.push((link_type, dest_url)),
                Event::End(TagEnd::Link | TagEnd::Image) => match open.pop() {
                    Some((LinkType::Autolink, _)) => {
                        layout.autolinks.push(span.start + 1..span.end - 1);
                    }
                    Some((LinkType::Inline, destination)) => {
                        if let Some(at) = find("](", done..span.end) {
                            layout.destinations.insert(at, destination.into_string());
                        }
                    }
                    _ => {}
                },
                Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => {
                    in_code = is_start;
                }
                Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => html.push(span.clone()),
                Event::Code(_) => quoted.push(span.clone()),
                Event::Text(_) if in_code => code.push(span.clone()),
                Event::Text(_) if open.is_empty() => prose.push(span.clone()),
                _ => {}
            }
            done = if is_start { span.start } else { span.end };
        }
        [layout.html, layout.prose, layout.code, layout.quoted] =
            [html, prose, code, quoted].map(Regions::new);
        layout
    }
}

pub(super) fn read(text: &str, layout: &Layout, markup: &mut Markup) {
    for span in &layout.autolinks {
        let address = text.get(span.clone()).unwrap_or_default();
        // `Vec<std::string>` is an autolink too, to nowhere.
        if reach(address) == Reach::Host {
            markup.settled.push(span.clone());
            markup.links.push(Link {
                span: span.clone(),
                target: target(address),
                hinge: Some(span.start),
                loads: false,
            });
        }
    }
    let mut budget = allowance(text);
    for (at, loads) in closers(text) {
        let span = destination(text, at);
        let link = |target| Link {
            span: span.clone(),
            target,
            loads,
            hinge: Some(at + 1),
        };
        let Some(left) = budget.checked_sub(span.len()) else {
            return markup.links.push(Link {
                span: at..text.len(),
                loads: text.contains("!["),
                ..link(String::new())
            });
        };
        budget = left;
        let parsed = layout.destinations.get(&at);
        // Some renderers resolve fewer escapes, and leave references to the browser.
        let written = text.get(span.clone()).unwrap_or_default();
        let shown = Rendered::shown(written);
        let unescaped = written.replace('\\', "");
        let twice = htmlize::unescape_attribute(&unescaped);
        let twice = (twice != unescaped).then_some(&*twice);
        let least = parsed.map_or(Reach::Host, |_| Reach::Scheme);
        let readings = [parsed.map(String::as_str), Some(&shown.text), twice];
        for address in readings.into_iter().flatten() {
            if reach(address) >= least {
                markup.links.push(link(target(address)));
                markup.settled.extend(parsed.map(|_| span.clone()));
            }
        }
        markup.loading.extend(loads.then_some(span));
    }
}

/// The offset of each `](` and `]:`, and whether an image could take its address from there.
fn closers(text: &str) -> Vec<(usize, bool)> {
    let (mut closers, mut definitions, mut image_labels) = (Vec::new(), Vec::new(), HashSet::new());
    // An image whose text holds brackets, code or markup could end anywhere in its paragraph.
    let (mut in_doubt, mut in_image, mut label_start) = (false, false, 0);
    for (at, mark) in text.match_indices(['[', ']', '\n']) {
        let (lead, rest) = text.split_at(at);
        if mark == "\n" {
            in_doubt &= !rest.starts_with("\n\n") && !rest.starts_with("\n\r\n");
            continue;
        }
        let label = lead.get(label_start..).unwrap_or_default();
        label_start = at + 1;
        let is_nested = mark == "[" && !lead.ends_with(']');
        in_doubt |= in_image && (is_nested || label.contains(['`', '<', '\\']));
        let is_image = in_image;
        if mark == "[" {
            in_image |= lead.ends_with('!');
            continue;
        }
        // In `![alt][label]`, the image goes on.
        in_image &= rest.starts_with("][");
        let key = || words(&fold(label)).collect::<String>();
        if is_image || in_doubt {
            image_labels.insert(key());
        }
        if rest.starts_with("](") {
            closers.push((at, is_image || in_doubt));
        } else if rest.starts_with("]:") {
            definitions.push((at, key()));
        }
    }
    let loads = |(at, key)| (at, image_labels.contains(&key));
    closers.extend(definitions.into_iter().map(loads));
    closers
}

/// The bytes of the destination after the `](` or `]:` at `at`.
fn destination(text: &str, at: usize) -> Range<usize> {
    let (mark, after) = text.split_at(at).1.split_at(2);
    let rest = after.trim_start_matches(|c: char| c.is_whitespace() || c == '>');
    let (is_angled, rest) = rest.strip_prefix('<').map_or((false, rest), |r| (true, r));
    let (mut depth, mut is_escaped) = (0, false);
    let ends = |c: char| {
        let was_escaped = is_escaped;
        is_escaped = c == '\\' && !was_escaped;
        match c {
            '\n' | '\r' => true,
            '>' if is_angled => !was_escaped,
            _ if is_angled => false,
            ' ' | '\t' => true,
            _ if was_escaped || mark == "]:" => false,
            '(' | ')' => {
                depth += if c == '(' { 1 } else { -1 };
                depth < 0
            }
            _ => false,
        }
    };
    let start = text.len() - rest.len();
    start..start + rest.find(ends).unwrap_or(rest.len())
}
