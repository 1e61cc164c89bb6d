//! The links that a renderer loads unasked, and so can carry data out of an answer.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::links::{self, Link};
use super::regex;

/// The links that Markdown or HTML in `text` would load. Markup too tangled to read with certainty
/// counts as loading.
pub fn find(text: &str) -> Vec<Link> {
    if !text.contains("![") && !text.contains('<') {
        return Vec::new();
    }
    let markdown = Markdown::read(text);
    let tags = loading_tags(text);
    let within = |regions: &[Range<usize>], at: usize| {
        regions
            .get(regions.partition_point(|region| region.end <= at))
            .is_some_and(|region| region.contains(&at))
    };
    let mut found = links::find(text);
    found.retain(|link| {
        let lead = text.get(..link.span.start).unwrap_or_default();
        let lead = lead.trim_end_matches(|c: char| c.is_whitespace() || "<>/\\".contains(c));
        // An image may sit inside what would otherwise be one long link.
        link.target.contains("![")
            || within(&tags, link.span.start)
            || within(&tags, link.span.end.saturating_sub(1))
            || within(&markdown.inline, link.span.start)
            || (markdown.by_reference && lead.ends_with("]:"))
            || (markdown.tangled && (lead.ends_with("](") || lead.ends_with("]:")))
    });
    found
}

#[derive(Default)]
struct Markdown {
    /// The targets of `![alt](target)`.
    inline: Vec<Range<usize>>,
    /// Whether some `![alt]` takes its target from a definition.
    by_reference: bool,
    /// Whether some `![` has brackets, code or markup in its text.
    tangled: bool,
}

impl Markdown {
    fn read(text: &str) -> Self {
        static IMAGE: LazyLock<Regex> =
            LazyLock::new(|| regex(r"!\[(?<alt>[^\[\]`<\\]*\](?<target>\([\s>]*[^\s)]*)?)?"));
        let mut markdown = Self::default();
        for image in IMAGE.captures_iter(text) {
            match (image.name("alt"), image.name("target")) {
                (_, Some(target)) => {
                    markdown.tangled |= target.as_str().contains("![");
                    // If the target is malformed, the text is a reference after all.
                    markdown.by_reference |= !text
                        .get(target.end()..)
                        .is_some_and(|rest| rest.starts_with(')'))
                        || target.as_str().contains('<')
                        || target.as_str().matches('(').count() > 1;
                    markdown.inline.push(target.range());
                }
                (Some(_), None) => markdown.by_reference = true,
                (None, None) => markdown.tangled = true,
            }
        }
        markdown
    }
}

/// Tags with an attribute that loads something, and everything after one whose content does.
fn loading_tags(text: &str) -> Vec<Range<usize>> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r#"(?i)<(?<name>[a-z][a-z0-9-]*)(?:[\s/](?:=\s*"[^"]*"?|=\s*'[^']*'?|[^>])*)?(?:>|$)"#,
        )
    });
    static LOADS: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?i)(?:src|srcset|srcdoc|poster|background|style|data|ping|content|\bon[a-z]+)\s*=")
    });
    let mut regions = Vec::new();
    for tag in TAG.captures_iter(text) {
        let (Some(whole), Some(name)) = (tag.get(0), tag.name("name")) else {
            continue;
        };
        let is = |names: &[&str]| {
            names
                .iter()
                .any(|known| name.as_str().eq_ignore_ascii_case(known))
        };
        // A tag that opens inside another leaves the quotes, and so the end, in doubt.
        let nested = whole.as_str().matches('<').count() > 1 && LOADS.is_match(whole.as_str());
        if nested || is(&["style", "script", "svg"]) {
            regions.push(whole.start()..text.len());
            break;
        }
        if is(&["link", "base", "image"]) || LOADS.is_match(whole.as_str()) {
            regions.push(whole.range());
        }
    }
    regions
}
