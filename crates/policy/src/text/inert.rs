//! Makes links inert: `https[:]//club[.]example/`. It only inserts brackets and spaces, and only
//! inside the strings of JSON, so nothing is lost and JSON stays valid.

use std::ops::Range;

use super::links::{self, Link, Regions};
use super::markdown::Layout;
use super::rendered::Rendered;
use super::strings::{each_reading, is_json};

/// Breaking one link can lay bare another. Text that still has one after this many rounds was
/// built to, and has every address in it broken.
const ROUNDS: usize = 3;

/// `text` with each link that `may_stay` refuses made inert, if there is one.
pub fn defuse(text: &str, may_stay: &dyn Fn(&Link) -> bool) -> Option<String> {
    let mut defused: Option<String> = None;
    for round in 0..=ROUNDS {
        let text = defused.as_deref().unwrap_or(text);
        let mut insertions = Vec::new();
        each_reading(text, &mut |reading, locate| {
            let mut insert = |at: usize, mark| insertions.push((locate(at..at).start, mark));
            plan(reading, may_stay, round == ROUNDS, &mut insert);
        });
        if insertions.is_empty() {
            break;
        }
        // At one place, a bracket closes before the next opens.
        insertions.sort_unstable_by_key(|(at, mark)| (*at, "] [".find(*mark)));
        insertions.dedup();
        let (mut changed, mut done) = (String::with_capacity(text.len() + insertions.len()), 0);
        for (at, mark) in insertions {
            changed.extend(text.get(done..at));
            changed.push(mark);
            done = at;
        }
        changed.extend(text.get(done..));
        defused = Some(changed);
    }
    defused
}

fn plan(
    text: &str,
    may_stay: &dyn Fn(&Link) -> bool,
    is_last: bool,
    insert: &mut dyn FnMut(usize, char),
) {
    // The strings of JSON are readings of their own.
    let links = if is_json(text) {
        Vec::new()
    } else {
        links::find(text)
    };
    if links.is_empty() {
        return;
    }
    let layout = Layout::of(text);
    let (mut broken, mut blocks) = (Vec::new(), layout.code.spans().to_vec());
    blocks.retain(|block| text.get(block.clone()).is_some_and(is_json));
    let json = Regions::new(blocks);
    let within = |regions: &Regions, link: &Link| regions.around(link.span.start).is_some();
    // A client with HTML turned off shows a tag as text.
    let is_bare = |link: &Link| within(&layout.prose, link) || within(&layout.html, link);
    // Renderers that find a table or a new block inside a code span do not take it for code.
    let mut spans = layout.quoted.spans().to_vec();
    spans.retain(|span| {
        text.get(span.clone())
            .is_some_and(|it| !it.contains(['\n', '\r', '|']))
    });
    let quoted = Regions::new(spans);
    // In code, `java.io.File` is a name. No renderer links it there, and no client previews it.
    let is_name = |link: &Link| {
        let mut regions = [&layout.code, &quoted].into_iter();
        let written = text.get(link.span.clone()).unwrap_or_default();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._/[]()".contains(c);
        link.hinge.is_none()
            && written.chars().all(is_plain)
            && !written.contains("//")
            && !written.to_ascii_lowercase().contains("www.")
            && regions.any(|it| {
                it.around(link.span.start)
                    .is_some_and(|it| it.end >= link.span.end)
            })
    };
    let mut checked = 0;
    for link in links
        .iter()
        .filter(|link| json.around(link.span.start).is_none() && !is_name(link))
    {
        if !may_stay(link) {
            link.hinge.into_iter().for_each(|at| insert(at, ' '));
            broken.push(if is_last {
                0..text.len()
            } else {
                link.span.clone()
            });
        } else if link.span.end >= checked && is_bare(link) {
            // Some clients link up to the next space, and would send what follows too.
            let rest = text.get(link.span.end..).unwrap_or_default();
            let is_in_tag = link.hinge.is_some() && within(&layout.html, link);
            let ends = |c: char| " \t\r\n<".contains(c) || is_in_tag && c == '>';
            let tail = rest.split(ends).next().unwrap_or(rest);
            checked = link.span.end + tail.len();
            let has_address = link.target.contains('/') || link.target.starts_with("www.");
            if has_address && tail.contains(char::is_alphanumeric) {
                let data = tail.trim_start_matches(['*', '_', '~', ')', ']', '"', '\'']);
                insert(checked - data.len(), ' ');
            }
        }
    }
    break_addresses(text, broken, insert);
}

/// Brackets each mark in `spans` that a client could know an address by.
fn break_addresses(text: &str, spans: Vec<Range<usize>>, insert: &mut dyn FnMut(usize, char)) {
    for span in Regions::new(spans).spans() {
        let shown = Rendered::shown(text.get(span.clone()).unwrap_or_default());
        let first = shown.text.find(|c| c > ' ');
        for (at, mark) in shown.text.match_indices(['.', ':', '/', '\\', '<']) {
            let (lead, rest) = (shown.text.split_at(at).0, shown.text.split_at(at + 1).1);
            let bytes = shown.original(at..at + 1);
            let (start, end) = (span.start + bytes.start, span.start + bytes.end);
            let is_needed = match mark {
                "<" => {
                    insert(end, ' ');
                    false
                }
                "." | ":" => !(lead.ends_with('[') && rest.starts_with(']')),
                // `//host` is an address with no scheme, and `//localhost` with no dot either.
                _ => {
                    first == Some(at)
                        || rest.starts_with("/[")
                        || rest
                            .get(..10)
                            .is_some_and(|r| r.eq_ignore_ascii_case("/localhost"))
                }
            };
            if is_needed {
                // The brackets must not make an image or a link of their own.
                if lead.ends_with('!') {
                    insert(start, ' ');
                }
                insert(start, '[');
                insert(end, ']');
                if rest.starts_with('(') {
                    insert(end, ' ');
                }
            }
        }
    }
}
