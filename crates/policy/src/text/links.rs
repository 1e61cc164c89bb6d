//! Finds whatever a browser, a chat client or a mail client would turn into a link.
//!
//! Which client will show a text is unknown, so it is read in each way: as Markdown, as HTML and as
//! plain text under an autolinker. A link in any reading is a link.

use std::ops::Range;
use std::sync::LazyLock;

use url::Url;

use super::autolinks::{self, Names};
use super::markdown::{self, Layout};
use super::rendered::Rendered;
use super::{html, is_invisible};
use crate::kind::Found;

/// A link in text.
#[derive(Debug, Default)]
pub struct Link {
    /// Its bytes in the original text.
    pub span: Range<usize>,
    /// Where it leads, with escapes resolved. Empty if the text is too tangled to tell.
    pub target: String,
    /// Whether a renderer fetches it without a click.
    pub loads: bool,
    /// Where a space would undo the markup that makes it a link.
    pub hinge: Option<usize>,
}

impl From<Link> for Found {
    fn from(link: Link) -> Self {
        Self {
            span: link.span,
            value: link.target.into(),
        }
    }
}

/// What the readers of markup find.
#[derive(Default)]
pub(super) struct Markup {
    pub links: Vec<Link>,
    /// The bytes in which any address may be loaded.
    pub loading: Vec<Range<usize>>,
    /// The bytes of the links whose ends a parser has fixed.
    pub settled: Vec<Range<usize>>,
}

/// How many bytes a reader may go over. Only markup that opens again and again inside itself needs
/// more, and that is reported as a link that nothing permits.
pub(super) fn allowance(text: &str) -> usize {
    8 * text.len() + (8 << 10)
}

/// Sorted stretches of a text that do not touch.
#[derive(Default)]
pub struct Regions(Vec<Range<usize>>);

impl Regions {
    pub fn new(mut spans: Vec<Range<usize>>) -> Self {
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(spans)
    }

    pub fn overlap(&self, span: &Range<usize>) -> bool {
        let next = self.0.partition_point(|region| region.end <= span.start);
        self.0.get(next).is_some_and(|next| next.start < span.end)
    }

    pub fn around(&self, at: usize) -> Option<&Range<usize>> {
        let next = self.0.partition_point(|region| region.end <= at);
        self.0.get(next).filter(|next| next.start <= at)
    }

    pub fn spans(&self) -> &[Range<usize>] {
        &self.0
    }
}

/// Every link, in order, in time linear in the text.
pub fn find(text: &str) -> Vec<Link> {
    read(text, Names::Linked)
}

/// As [`find`], and also each bare name that could be a host: whoever asks for `shop.email` to be
/// read means one.
pub fn named(text: &str) -> Vec<Link> {
    read(text, Names::Any)
}

fn read(text: &str, names: Names) -> Vec<Link> {
    let mut markup = Markup::default();
    if text.contains('<') || text.contains("](") || text.contains("]:") {
        let layout = Layout::of(text);
        markdown::read(text, &layout, &mut markup);
        html::read(text, &layout, &mut markup);
    }
    let (mut links, mut start) = (markup.links, 0);
    let (loading, settled) = (Regions::new(markup.loading), Regions::new(markup.settled));
    let mut scan = |part: Range<usize>, skip: usize| {
        let found = unmarked(text.get(part.clone()).unwrap_or_default(), names);
        links.extend(found.into_iter().skip(skip).map(|link| {
            let span = part.start + link.span.start..part.start + link.span.end;
            // After a backslash, as in `\u002fclub.example`, a name is no address of its own.
            let is_escaped = text
                .get(..span.start)
                .is_some_and(|lead| lead.ends_with('\\'));
            Link {
                loads: loading.overlap(&span) && !is_escaped,
                span,
                ..link
            }
        }));
    };
    for next in settled.spans() {
        scan(start..next.start, 0);
        // The first link in it is the parser's, but a client without that parser may see more.
        scan(next.clone(), 1);
        start = next.end;
    }
    scan(start..text.len(), 0);
    links.sort_by(|a, b| (a.span.start, &a.target).cmp(&(b.span.start, &b.target)));
    links.dedup_by(|next, kept| {
        let is_same = next.span.start == kept.span.start && next.target == kept.target;
        kept.loads |= is_same && next.loads;
        is_same
    });
    links
}

/// The links that need no markup. Some autolinkers run after escapes are resolved, and some before.
fn unmarked(text: &str, names: Names) -> Vec<Link> {
    let shown = Rendered::shown(text);
    let mut links = autolinks::find(&shown.text, names);
    if shown.text != text {
        for link in &mut links {
            link.span = shown.original(link.span.clone());
        }
        let mut written = autolinks::find(text, names);
        written.retain(|link| {
            let passed = links.partition_point(|known| known.span.start <= link.span.start);
            let known = passed.checked_sub(1).and_then(|last| links.get(last));
            // An escape in a host leaves its end looking like another.
            let is_known = known.is_some_and(|known| {
                link.span.start == known.span.start
                    || link.span.start < known.span.end
                        && authority(&known.target).ends_with(authority(&link.target))
            });
            !is_known || hides_something(&link.target)
        });
        links.append(&mut written);
    }
    links
}

/// What stands between the scheme and the path.
pub(super) fn authority(address: &str) -> &str {
    let rest = address.split_once("//").map_or(address, |(_, rest)| rest);
    rest.split('/').next().unwrap_or(rest)
}

/// Whether `address`, as it is shown, could pass for one with another host or with less data.
fn hides_something(address: &str) -> bool {
    // One mark of direction often follows a link in Arabic or Hebrew.
    let body = address.strip_suffix(is_invisible).unwrap_or(address);
    authority(address).contains('@') || body.contains(is_invisible)
}

/// How far an address in markup leads.
#[derive(PartialEq, PartialOrd)]
pub(super) enum Reach {
    /// To the page's own site.
    Page,
    /// To whatever handles its scheme.
    Scheme,
    /// To a host that it names.
    Host,
}

/// Resolves `address` as a browser does.
pub(super) fn reach(address: &str) -> Reach {
    // No page has this scheme, so `https:host` is absolute, as it is on a page served by `http`.
    static PAGE: LazyLock<Option<Url>> = LazyLock::new(|| Url::parse("ws://page.invalid").ok());
    if !address.contains([':', '/', '\\']) {
        return Reach::Page;
    }
    match Url::options().base_url(PAGE.as_ref()).parse(address) {
        Ok(url) if url.host_str() == Some("page.invalid") => Reach::Page,
        Ok(url) if url.has_host() => Reach::Host,
        // `C:\notes`, `main.rs:42` and `Note:` name no handler.
        Ok(url) if url.scheme().len() == 1 || url.scheme().contains('.') => Reach::Page,
        Ok(url) if url.as_str().len() == url.scheme().len() + 1 => Reach::Page,
        Ok(_) => Reach::Scheme,
        Err(_) if address.trim_matches(['/', '\\', ' ']).is_empty() => Reach::Page,
        // Parsers differ on which hosts are valid: this one refuses `///host`, and browsers do not.
        Err(_) => Reach::Host,
    }
}

/// `address`, spelt as it would be if it were found in plain text.
pub(super) fn target(address: &str) -> String {
    let address = address.trim_matches(|c| c <= ' ');
    if address.is_ascii() || hides_something(address) {
        return address.to_owned();
    }
    Rendered::shown(address).text.into_owned()
}
