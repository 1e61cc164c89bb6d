//! The addresses that become links with no markup round them.
//!
//! GitHub's Markdown links what has a scheme or `www.`. linkify-it adds `//host`, and bare names
//! under a country's suffix or one of a few others. Chat clients know more suffixes still.

use std::ops::Range;

use unicode_normalization::char::is_combining_mark;

use super::links::{Link, authority};
use super::{is_unspaced, percent_decode};
use crate::kind::{number, url};

/// Top-level names that the public list leaves out.
const PRIVATE: &str = "example test invalid localhost local internal lan corp";
/// The suffixes that linkify-it links bare, beside those of countries.
const LINKED: &str = "biz com edu gov net org pro xxx aero asia coop info museum name shop";
/// Newer suffixes that a reader takes for a site's.
const POPULAR: &str = "xyz app dev top site online club cloud tech icu website";
/// Suffixes that, alone after one word, far more often end a file's name.
const EXTENSIONS: &str = "md py rs sh tf zip mov";
/// Suffixes that far more often name a field, as in `user.id`.
const FIELDS: &str = "id name";
/// Suffixes that name a method when a bracket follows, as in `logger.info(x)`.
const METHODS: &str = "info test as at do ge gt in is lt ne to top";
/// How many links may start inside one another before the rest counts as too tangled to read.
const NESTING: usize = 8;

/// Which bare names count.
#[derive(Clone, Copy, PartialEq)]
pub enum Names {
    /// Those that a client would link, unless they are plainly code.
    Linked,
    /// All that end in a real suffix.
    Any,
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|one| one.eq_ignore_ascii_case(word))
}

/// Every such address, in order, in time linear in the text.
pub fn find(text: &str, names: Names) -> Vec<Link> {
    let mut links = Vec::new();
    // Each address holds one of these marks. Those before `next` have been dealt with.
    let (mut next, mut outer_end, mut nested) = (0, 0, 0);
    for at in memchr::memchr3_iter(b'.', b':', b'[', text.as_bytes()) {
        let (Some(before), Some(rest)) = (text.get(next..at), text.get(at..)) else {
            continue;
        };
        let span = match rest.split_at(1) {
            // In `done.https://`, the scheme was passed as part of a name.
            (":", after) => {
                scheme(text.split_at(at).0, after).map(|length| extend(text, at - length, at + 1))
            }
            (".", after) => {
                let host = host_around(before, after, at);
                next = host.end;
                bare(text, host, names)
            }
            (_, after) => {
                let is_ipv6 = before.ends_with("//") && after.bytes().take(5).any(|b| b == b':');
                is_ipv6.then(|| extend(text, at - 2, at))
            }
        };
        let Some((span, address)) = span.and_then(|span| Some((span.clone(), text.get(span)?)))
        else {
            continue;
        };
        nested = if span.start < outer_end {
            nested + 1
        } else {
            0
        };
        outer_end = outer_end.max(span.end);
        let lead = text.get(..span.start).unwrap_or_default();
        let (span, target, resume) = match nested {
            NESTING.. => (span.start..outer_end, "", outer_end),
            _ => (
                span.clone(),
                address,
                span.start + undisputed(lead, address),
            ),
        };
        next = next.max(resume).max(at + 1);
        links.push(Link {
            span,
            target: target.to_owned(),
            ..Link::default()
        });
    }
    links
}

/// How much of `address`, which follows `lead`, no client would search for another link. Some end
/// a link at an odd mark, and some take only a plain `https://host` for the start of one.
fn undisputed(lead: &str, address: &str) -> usize {
    let parts = address.split_once("://");
    let parts = parts.filter(|(scheme, _)| !scheme.contains('/'));
    let (scheme, rest) = parts.unwrap_or(("", address));
    let is_plain = is_among(scheme, "http https")
        && !lead.ends_with(['.', ':', ';', '/', '\\', '-', '_', '@'])
        && !authority(address).contains(['&', '%']);
    let marks = if is_plain { "/.:-_?#@&=%+~,;" } else { "/.:-_" };
    let odd = address.find(|c: char| !c.is_alphanumeric() && !marks.contains(c));
    let path = rest.trim_start_matches('/').split_once('/');
    let inner =
        path.filter(|(_, path)| !is_plain && (path.contains("//") || path.starts_with('/')));
    let inner = inner.map(|(_, path)| address.len() - path.len());
    odd.into_iter().chain(inner).min().unwrap_or(address.len())
}

/// The length of the scheme that ends `before`, if the colon opens a link.
fn scheme(before: &str, after: &str) -> Option<usize> {
    let word = before.rsplit(|c: char| !c.is_ascii_alphanumeric()).next()?;
    let next = after.chars().next().filter(|c| !c.is_whitespace())?;
    let opens = if word.eq_ignore_ascii_case("data") {
        let head = || after.chars().take(64).take_while(|c| !c.is_whitespace());
        next.is_alphabetic() && head().any(|c| c == '/') && head().any(|c| c == ',' || c == ';')
    } else if is_among(word, "http https ftp mailto xmpp javascript vbscript") {
        !"*_\"',)".contains(next)
    } else {
        is_among(word, "file ws wss magnet sms") && "/\\?+".contains(next)
    };
    (!word.is_empty() && (opens || after.starts_with("//"))).then_some(word.len())
}

/// The run of host characters around the dot at `at`.
fn host_around(before: &str, after: &str, at: usize) -> Range<usize> {
    let in_label = |c: char| c.is_alphanumeric() || c == '-' || is_symbol(c);
    // In Chinese or Japanese a Latin name ends where the script changes.
    let same_script = |edge: Option<char>| {
        let unspaced = edge.is_some_and(is_unspaced);
        let has_sign = edge.is_some_and(is_sign);
        move |c: char| (in_label(c) || has_sign && is_sign(c)) && (unspaced || !is_unspaced(c))
    };
    let left = same_script(before.chars().next_back());
    let right = same_script(after.chars().next());
    let lead = before.trim_end_matches(left);
    let tail = after.trim_start_matches(|c| c == '.' || right(c));
    at - (before.len() - lead.len())..at + 1 + (after.len() - tail.len())
}

/// Combining marks and emoji, which a host may hold.
fn is_symbol(c: char) -> bool {
    is_combining_mark(c) || matches!(c, '\u{2600}'..='\u{27bf}' | '\u{1f300}'..='\u{1faff}')
}

/// Any other sign outside ASCII but punctuation. Next to a dot it is part of a host, as in `a€.com`.
fn is_sign(c: char) -> bool {
    let is_punctuation = matches!(c, '«' | '»' | '¡' | '¿' | '\u{2000}'..='\u{206f}');
    !(c.is_ascii() || c.is_alphanumeric() || c.is_whitespace() || is_punctuation || is_unspaced(c))
}

/// The link that a host with no scheme starts, if it is one.
fn bare(text: &str, run: Range<usize>, names: Names) -> Option<Range<usize>> {
    let whole = text.get(run.clone())?;
    // An ellipsis parts two names; the last one that is a link is enough to refuse the text.
    let mut start = run.start;
    let mut first: Option<Range<usize>> = None;
    for piece in whole.split("..") {
        let name = piece.trim_start_matches(['.', '-']);
        let at = start + piece.len() - name.len();
        start += piece.len() + 2;
        if first.as_ref().is_some_and(|first| at < first.end) {
            continue;
        }
        if let Some(link) = bare_name(text, at, name.trim_end_matches(['.', '-']), names) {
            first = Some(first.map_or(link.clone(), |first| first.start..link.end));
        }
    }
    first
}

fn bare_name(text: &str, start: usize, host: &str, names: Names) -> Option<Range<usize>> {
    let end = start + host.len();
    let (lead, tail) = (text.get(..start)?, text.get(end..)?);
    let has_www = |name: &str| {
        let mut windows = name.as_bytes().windows(4);
        windows.any(|four| four.eq_ignore_ascii_case(b"www."))
    };
    let is_www = has_www(text.get(start..end + 1).unwrap_or(host));
    // After `www.`, Markdown links everything up to the next space.
    let runs_on = || {
        let rest = tail.trim_start_matches(['.', '-']);
        let word = rest.trim_start_matches('_');
        rest.starts_with('%') || word.len() < rest.len() && word.starts_with(in_host)
    };
    let is_marked = is_www || lead.ends_with("//");
    if is_www && runs_on() || is_marked && names == Names::Linked && leads_elsewhere(tail) {
        return Some(extend(text, start, end));
    }
    let (name, top) = host.rsplit_once('.')?;
    let tail = tail.strip_prefix('.').unwrap_or(tail);
    let continues = |marks: &[char]| {
        tail.strip_prefix(marks)
            .is_some_and(|rest| rest.starts_with(char::is_alphanumeric))
    };
    let has_port = tail
        .strip_prefix(':')
        .is_some_and(|port| port.starts_with(|c: char| c.is_ascii_digit()));
    let has_query = tail.strip_prefix(['?', '#']).is_some_and(|rest| {
        let mut word = rest.chars().take(64).take_while(|c| c.is_ascii_graphic());
        word.any(char::is_alphanumeric)
    });
    let has_more = tail.starts_with('/') || has_query || continues(&['?', '#', '\\']);
    let is_mailbox = lead
        .strip_suffix('@')
        .is_some_and(|local| local.ends_with(char::is_alphanumeric));
    // `self.is_open` and `df.to_csv` do not end at the underscore.
    let is_part =
        is_mailbox && !has_port || top.is_ascii() && is_local_part(tail) || continues(&['_']);
    if is_part && !has_more && !is_marked {
        return None;
    }
    let is_host = |name: &str, top: &str| {
        let is_file = is_among(top, EXTENSIONS) && !name.contains('.');
        let is_linked = || names == Names::Any || has_port || !is_code(name, top, tail);
        let is_file = is_file && (names == Names::Linked || is_among(top, "md py rs"));
        is_top_level(top) && (has_more || is_marked || !is_file && is_linked())
    };
    let is_address = host.split('.').count() == 4 && host.split('.').all(number::is_digits);
    let whole = || match has_more || has_port {
        true => extend(text, start, end),
        false => start..end,
    };
    if is_host(name, top) || is_address && (has_more || has_port || is_marked) {
        return Some(whole());
    }
    // "www.club.example.They said": the space after the full stop is missing.
    let shorter = top.starts_with(char::is_uppercase)
        && name
            .rsplit_once('.')
            .is_some_and(|(name, top)| is_host(name, top));
    // "club.example-see you": the hyphen is a dash.
    let dashed = top.split_once('-').map(|(top, _)| top);
    match dashed.filter(|top| is_host(name, top)) {
        _ if shorter && !has_more => Some(start..start + name.len()),
        Some(top) => Some(start..start + name.len() + 1 + top.len()),
        None => (host.get(..4).is_some_and(has_www) || is_marked && has_more).then(whole),
    }
}

fn in_host(c: char) -> bool {
    c.is_alphanumeric() || ".-%".contains(c)
}

/// Whether `name.top`, with no path, reads as code or as an abbreviation rather than as a host.
fn is_code(name: &str, top: &str, tail: &str) -> bool {
    let is_word = |label: &str| !label.is_empty() && label.chars().all(char::is_alphabetic);
    // A name of two labels has no room for data. A longer one has, so it must be words alone.
    let is_path = name.split('.').all(is_word)
        || is_word(name.trim_end_matches(|c: char| c.is_ascii_digit()));
    let is_title = |word: &str| {
        word.starts_with(char::is_uppercase) && !word.chars().skip(1).any(char::is_uppercase)
    };
    let is_degree = name.len() <= 2 && is_title(name) && is_title(top);
    let is_common = top.len() == 2
        || !top.bytes().all(|byte| byte.is_ascii_alphabetic())
        || [LINKED, POPULAR, PRIVATE]
            .iter()
            .any(|list| is_among(top, list));
    let is_call = tail.starts_with('(') && is_among(top, METHODS);
    let is_own = is_among(name, "self this");
    is_degree || is_own || is_path && (!is_common || is_call || is_among(top, FIELDS))
}

/// Whether the name before `tail` is the start of an e-mail address, as in `mark.page@`.
fn is_local_part(tail: &str) -> bool {
    let in_local = |c: &char| c.is_alphanumeric() || "+_.-".contains(*c);
    let mut rest = tail.chars().take(130).skip_while(in_local);
    rest.next() == Some('@') && rest.take_while(in_local).skip(1).any(|c| c == '.')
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
        is_among(&name, PRIVATE) || listed(format!("a.co.{name}"))
    })
}

/// The link that starts at `start`, whose bytes up to `known` are already taken.
fn extend(text: &str, start: usize, known: usize) -> Range<usize> {
    let rest = text.get(known..).unwrap_or_default();
    let slashes = rest.len() - rest.trim_start_matches('/').len();
    let has_scheme = text.get(..known).is_some_and(|lead| lead.ends_with(':'));
    let is_quoted = text.get(..start).is_some_and(|lead| lead.ends_with('\''));
    let (mut depth, mut in_authority) = (0_usize, true);
    let mut ends = |at: usize, c: char| {
        in_authority &= c != '/' || has_scheme && at < slashes;
        match c {
            '(' | '[' => depth += 1,
            ')' | ']' if depth > 0 => depth -= 1,
            '<' | ' ' | '\t' | '\n' | '\r' => return true,
            _ if c.is_whitespace()
                || is_quoted && c == '\''
                || ")]>\"`|”’»—，。、）".contains(c) =>
            {
                return !(in_authority && leads_elsewhere(rest.get(at..).unwrap_or_default()));
            }
            _ => {}
        }
        false
    };
    let end = rest.char_indices().find(|(at, c)| ends(*at, *c));
    let link = end.and_then(|(at, _)| rest.get(..at)).unwrap_or(rest);
    start..known + link.trim_end_matches(|c| ".,;:!?'*_~…\\".contains(c)).len()
}

/// Whether a link that took in `rest` would name another host, as `https://club.example"@other.test`
/// does. Clients disagree on where a link ends.
fn leads_elsewhere(rest: &str) -> bool {
    let word = rest.chars().take_while(|c| !" \t\r\n/<".contains(*c));
    word.take(256)
        .enumerate()
        .any(|(count, c)| c == '@' || count == 255 && c.is_ascii())
}
