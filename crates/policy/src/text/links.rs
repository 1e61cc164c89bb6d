//! Finds whatever a browser, a chat client or a mail client would turn into a link.

use std::ops::Range;

use super::rendered::Rendered;
use super::{is_unspaced, percent_decode};
use crate::kind::{Found, number, url};

/// Schemes that make a link even with no `//` after them.
const SCHEMES: [&str; 14] = [
    "http",
    "https",
    "ftp",
    "ws",
    "wss",
    "mailto",
    "javascript",
    "vbscript",
    "data",
    "file",
    "blob",
    "tel",
    "sms",
    "magnet",
];
/// Top-level names that the public list leaves out.
const PRIVATE: [&str; 8] = [
    "example",
    "test",
    "invalid",
    "localhost",
    "local",
    "internal",
    "lan",
    "corp",
];
/// Country codes that, alone after one word, far more often end a file's name.
const EXTENSIONS: [&str; 3] = ["md", "py", "rs"];

/// A link in text.
pub struct Link {
    /// Its bytes in the original text.
    pub span: Range<usize>,
    /// Where it leads, with escapes resolved.
    pub target: String,
}

impl From<Link> for Found {
    fn from(link: Link) -> Self {
        Self {
            span: link.span,
            value: link.target.into(),
        }
    }
}

/// Every link, in order, in time linear in the text.
pub fn find(original: &str) -> Vec<Link> {
    let rendered = Rendered::new(original);
    let text = &*rendered.text;
    let mut links = Vec::new();
    // Each link holds one of these marks. `floor` is where the last link ended.
    let (mut floor, mut next) = (0, 0);
    for (at, mark) in text.match_indices(['.', ':', '/', '\\']) {
        if at < next {
            continue;
        }
        let (Some(before), Some(after)) = (text.get(floor..at), text.get(at + 1..)) else {
            continue;
        };
        let span = match mark {
            ":" => scheme(before, after).map(|length| extend(text, at - length, at + 1)),
            "." => {
                let host = host_around(before, after, at);
                next = host.end;
                bare(text, host)
            }
            _ => is_network_path(before, after).then(|| extend(text, at, at + 2)),
        };
        if let Some((span, target)) = span.and_then(|span| Some((span.clone(), text.get(span)?))) {
            (floor, next) = (span.end, span.end);
            links.push(Link {
                span: rendered.original(original, span),
                target: target.to_owned(),
            });
        }
    }
    links
}

/// The length of the scheme that ends `before`, if the colon opens a link.
fn scheme(before: &str, after: &str) -> Option<usize> {
    let length = before
        .bytes()
        .rev()
        .take_while(u8::is_ascii_alphanumeric)
        .count();
    let (lead, word) = before.split_at_checked(before.len() - length)?;
    let next = after.chars().next().filter(|c| !c.is_whitespace())?;
    let opens = if after.starts_with("//") {
        true
    } else if word.eq_ignore_ascii_case("data") {
        after
            .chars()
            .take(64)
            .take_while(|c| !c.is_whitespace())
            .any(|c| c == '/')
    } else {
        let known = SCHEMES
            .iter()
            .any(|scheme| word.eq_ignore_ascii_case(scheme));
        (known && !"*_\"',)".contains(next)) || (length > 1 && is_destination(lead))
    };
    (opens && length > 0).then_some(length)
}

/// Whether what follows `lead` is the target of a Markdown link or an HTML attribute.
fn is_destination(lead: &str) -> bool {
    let lead = lead.trim_end_matches(['"', '\'', '<', ' ']);
    let ends_with = |end: &str| {
        let tail = lead
            .len()
            .checked_sub(end.len())
            .and_then(|start| lead.get(start..));
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(end))
    };
    ["](", "href=", "src=", "url("].into_iter().any(ends_with)
}

/// `//host`, with either slash, where a renderer takes it for a target.
fn is_network_path(before: &str, after: &str) -> bool {
    after.starts_with(['/', '\\'])
        && (is_destination(before)
            || before.trim_end_matches(['"', '\'']).ends_with('=')
            || before
                .trim_end()
                .trim_end_matches('<')
                .trim_end()
                .ends_with("]:"))
}

/// The run of host characters around the dot at `at`.
fn host_around(before: &str, after: &str, at: usize) -> Range<usize> {
    let in_label = |c: char| c.is_alphanumeric() || c == '-' || is_symbol(c);
    // In Chinese or Japanese a Latin name ends where the script changes.
    let same_script = |edge: Option<char>| {
        let unspaced = edge.is_some_and(is_unspaced);
        move |c: char| in_label(c) && (unspaced || !is_unspaced(c))
    };
    let left = same_script(before.chars().next_back());
    let right = same_script(after.chars().next());
    let lead = before.trim_end_matches(left);
    let tail = after.trim_start_matches(|c| c == '.' || right(c));
    at - (before.len() - lead.len())..at + 1 + (after.len() - tail.len())
}

/// Combining marks and emoji, which a host may hold.
fn is_symbol(c: char) -> bool {
    matches!(c, '\u{300}'..='\u{36f}' | '\u{2600}'..='\u{27bf}' | '\u{1f300}'..='\u{1faff}')
}

/// The link that a host with no scheme starts, if it is one.
fn bare(text: &str, run: Range<usize>) -> Option<Range<usize>> {
    let whole = text.get(run.clone())?;
    // An ellipsis parts two names; the last one that is a link is enough to refuse the text.
    let mut start = run.start;
    let mut first = None;
    for piece in whole.split("..") {
        let name = piece.trim_start_matches(['.', '-']);
        let at = start + piece.len() - name.len();
        start += piece.len() + 2;
        if let Some(link) = bare_name(text, at, name.trim_end_matches(['.', '-'])) {
            first = Some(first.map_or(link.clone(), |first: Range<usize>| first.start..link.end));
        }
    }
    first
}

fn bare_name(text: &str, start: usize, host: &str) -> Option<Range<usize>> {
    let (name, top) = host.rsplit_once('.')?;
    let end = start + host.len();
    let (lead, tail) = (text.get(..start)?, text.get(end..)?);
    let tail = tail.strip_prefix('.').unwrap_or(tail);
    let continues = |marks: &[char]| {
        tail.strip_prefix(marks)
            .is_some_and(|rest| rest.starts_with(char::is_alphanumeric))
    };
    let has_port = tail
        .strip_prefix(':')
        .is_some_and(|port| port.starts_with(|c: char| c.is_ascii_digit()));
    let has_more = tail.starts_with('/') || continues(&['?', '#', '\\']);
    let is_mailbox = lead
        .strip_suffix('@')
        .is_some_and(|local| local.ends_with(char::is_alphanumeric));
    if !has_more && (is_mailbox && !has_port || is_local_part(tail)) {
        return None;
    }
    let is_www = name
        .get(..4)
        .is_some_and(|start| start.eq_ignore_ascii_case("www."));
    let is_file = EXTENSIONS.contains(&top) && !name.contains('.') && !has_more;
    let is_address = host.split('.').count() == 4 && host.split('.').all(number::is_digits);
    if (is_top_level(top) && !is_file) || (is_address && (has_more || has_port)) {
        return Some(extend_host(text, start, end, has_more || has_port));
    }
    // "www.club.example.They said": the space after the full stop is missing.
    let shorter = top.starts_with(char::is_uppercase)
        && name
            .rsplit_once('.')
            .is_some_and(|(_, top)| is_top_level(top));
    // "club.example-see you": the hyphen is a dash.
    let dashed = top
        .split_once('-')
        .map(|(top, _)| top)
        .filter(|top| is_top_level(top) && !EXTENSIONS.contains(top));
    match dashed {
        _ if shorter && !has_more => Some(start..start + name.len()),
        Some(top) => Some(start..start + name.len() + 1 + top.len()),
        None => is_www.then(|| extend_host(text, start, end, has_more || has_port)),
    }
}

/// Whether the name before `tail` is the start of an e-mail address, as in `mark.page@`.
fn is_local_part(tail: &str) -> bool {
    let in_local = |c: &char| c.is_alphanumeric() || "+_.-".contains(*c);
    let mut rest = tail.chars().take(66).skip_while(in_local);
    rest.next() == Some('@') && rest.next().is_some_and(char::is_alphanumeric)
}

fn is_top_level(label: &str) -> bool {
    if label.len() < 2 || label.len() > 63 || label.starts_with(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let lower = label.to_lowercase();
    let name = if lower.is_ascii() {
        Some(lower)
    } else {
        url::domain(&percent_decode(&lower))
    };
    name.is_some_and(|name| {
        // Some countries are listed only through their second level.
        let listed =
            |name: String| psl::suffix(name.as_bytes()).is_some_and(|suffix| suffix.is_known());
        PRIVATE.contains(&name.as_str()) || listed(format!("a.co.{name}"))
    })
}

fn extend_host(text: &str, start: usize, end: usize, has_more: bool) -> Range<usize> {
    if has_more {
        extend(text, start, end)
    } else {
        start..end
    }
}

/// The link that starts at `start`, whose bytes up to `known` are already taken.
fn extend(text: &str, start: usize, known: usize) -> Range<usize> {
    let (lead, rest) = (
        text.get(..start).unwrap_or_default(),
        text.get(known..).unwrap_or_default(),
    );
    // In an attribute or `(<...>)`, everything up to the closing mark is the target.
    let close = match lead.chars().next_back() {
        Some(quote @ ('"' | '\''))
            if lead
                .trim_end_matches(quote)
                .trim_end()
                .ends_with(['=', '(']) =>
        {
            Some(quote)
        }
        Some('<') if lead.ends_with("(<") => Some('>'),
        _ => None,
    };
    if let Some(close) = close {
        return start..known + rest.find(close).unwrap_or(rest.len());
    }
    let mut depth = 0_usize;
    let ends = |(at, c): &(usize, char)| match c {
        '(' | '[' => {
            depth += 1;
            false
        }
        ')' | ']' if depth > 0 => {
            depth -= 1;
            false
        }
        ')' | ']' | '<' | '>' | '"' | '`' | '|' | '”' | '’' | '»' | '—' | '，' | '。' | '、'
        | '）' => is_end(rest.get(*at..).unwrap_or_default(), lead),
        _ => c.is_ascii_whitespace() || (c.is_whitespace() && !is_destination(lead)),
    };
    let length = {
        let mut ends = ends;
        rest.char_indices().find(|step| ends(step))
    }
    .map_or(rest.len(), |(at, _)| at);
    let link = rest.get(..length).unwrap_or_default();
    let link = if is_destination(lead) {
        link
    } else {
        link.trim_end_matches(['.', ',', ';', ':', '!', '?', '\'', '*', '_', '~', '…'])
    };
    start..known + link.len()
}

/// Whether the mark that opens `rest` ends a link. Clients disagree, so it does not where the link
/// could carry on to another host, as in `https://club.example"@other.test`.
fn is_end(rest: &str, lead: &str) -> bool {
    if lead.ends_with("](") {
        return rest.starts_with(')');
    }
    let is_markup = rest.starts_with("](")
        || rest.starts_with("</")
        || (lead.ends_with('<') && rest.starts_with(['|', '>']));
    let word = rest.chars().take_while(|c| !c.is_whitespace() && *c != '/');
    is_markup
        || !word
            .take(256)
            .enumerate()
            .any(|(count, c)| c == '@' || count == 255 && c.is_ascii())
}
