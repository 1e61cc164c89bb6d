//! Paths in prose. Each is taken whole, since a fragment of one names another file.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::text::{is_unspaced, regex};

/// The bytes of the longest name and the longest path that common file systems allow.
const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4096;

/// Each opening mark, and the marks that close it.
const QUOTES: [(char, &str); 17] = [
    ('"', "\""),
    ('`', "`"),
    ('\'', "'"),
    ('“', "”"),
    ('„', "“”"),
    ('”', "”"),
    ('‘', "’"),
    ('‚', "‘’"),
    ('«', "»"),
    ('»', "«»"),
    ('‹', "›"),
    ('›', "‹"),
    ('「', "」"),
    ('『', "』"),
    ('《', "》"),
    ('〈', "〉"),
    ('＂', "＂"),
];
const BRACKETS: [(char, char); 7] = [
    ('(', ')'),
    ('[', ']'),
    ('{', '}'),
    ('（', '）'),
    ('【', '】'),
    ('「', '」'),
    ('《', '》'),
];

/// Words, or quoted phrases, that hold a slash or a file extension.
pub fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut paths = Vec::new();
    scan(text, 0..text.len(), &mut paths);
    paths.into_iter()
}

fn scan(text: &str, within: Range<usize>, paths: &mut Vec<Range<usize>>) {
    let mut at = within.start;
    while let Some(rest) = text.get(at..within.end)
        && let Some(first) = rest.chars().next()
    {
        let word = rest.get(..word_length(rest)).unwrap_or_default();
        let ends_word = || {
            text.get(..at)
                .is_some_and(|lead| lead.ends_with(|c: char| c.is_ascii_alphanumeric()))
        };
        if !word.is_empty() {
            let bare = word
                .strip_prefix("**")
                .and_then(|rest| rest.split_once("**"));
            let bare = bare.filter(|(bold, _)| !bold.ends_with('/'));
            let (start, bare) = bare.map_or((at, word), |(bold, _)| (at + 2, bold));
            if let Some(path) = path(bare) {
                let (end, lead) = (start + path.len(), unspaced_lead(path));
                paths.push(start..end);
                paths.extend(lead.map(|lead| start + lead..end));
            }
            at += word.len();
        } else if (first != '\'' || !ends_word())
            && let Some((phrase, length)) = quoted(rest)
        {
            let start = at + first.len_utf8() + phrase.len() - phrase.trim_start().len();
            let phrase = phrase.trim();
            // A file's name followed by more words makes it a sentence.
            let mut words = phrase.split_whitespace().rev().skip(1);
            let is_sentence =
                words.any(|word| has_extension(word.trim_end_matches([',', ';', '.'])));
            match path(phrase).filter(|_| !is_sentence) {
                Some(path) => paths.push(start..start + path.len()),
                None => scan(text, start..start + phrase.len(), paths),
            }
            at += length;
        } else {
            at += first.len_utf8();
        }
    }
}

/// The phrase in the quotation that `text` starts with, and the bytes of the whole quotation.
fn quoted(text: &str) -> Option<(&str, usize)> {
    let (open, closers) = QUOTES.iter().find(|(open, _)| text.starts_with(*open))?;
    let rest = text.get(open.len_utf8()..text.floor_char_boundary(LONGEST_PATH))?;
    let is_apostrophe = |at: usize, mark: &str| {
        let (lead, tail) = (rest.get(..at), rest.get(at + mark.len()..));
        matches!(mark, "'" | "’")
            && lead.is_some_and(|lead| lead.ends_with(char::is_alphanumeric))
            && tail.is_some_and(|tail| {
                tail.starts_with(|c: char| c.is_alphanumeric() && !is_unspaced(c))
            })
    };
    let mut marks = rest.match_indices(|c| c == '\n' || c == *open || closers.contains(c));
    let (end, mark) = marks.find(|(at, mark)| !is_apostrophe(*at, mark))?;
    closers
        .contains(mark)
        .then_some((rest.get(..end)?, open.len_utf8() + end + mark.len()))
}

/// The bytes of the word that `text` starts with.
fn word_length(text: &str) -> usize {
    let (mut at, mut has_slash) = (0, false);
    while let Some((word, rest)) = text.split_at_checked(at)
        && let Some(c) = rest.chars().next()
    {
        if let Some(length) = bracketed(word, has_slash, rest) {
            at += length;
            continue;
        }
        let after = rest.get(c.len_utf8()..).unwrap_or_default();
        let goes_on = match c {
            ' ' => word.ends_with('\\') && !super::has_drive(word),
            // In `Bob's`, but not in the French `l'index.html`.
            '\'' | '’' => {
                (has_slash || word.len() > 2)
                    && !has_extension(word)
                    && after.starts_with(char::is_alphanumeric)
            }
            _ if is_separator(c) => false,
            // Where words have no spaces, or a dash has none, an extension ends a name.
            _ if is_unspaced(c) || is_hangul(c) || !(c.is_ascii() || c.is_alphanumeric()) => {
                let names_folder = || after.trim_start_matches(is_unspaced).starts_with('/');
                !(word.is_empty() && c == '—')
                    && (!has_extension(without_line(word)) || names_folder())
            }
            _ => true,
        };
        if !goes_on {
            break;
        }
        has_slash |= matches!(c, '/' | '\\');
        at += c.len_utf8();
    }
    at
}

/// The bytes of the brackets that `rest` starts with, if they are part of the name that `word`
/// began, as in `[id]/page.tsx` and `Photos (copy)/a.jpg`, and do not just enclose something.
fn bracketed(word: &str, has_slash: bool, rest: &str) -> Option<usize> {
    let opened = rest.strip_prefix(' ').unwrap_or(rest);
    let (open, close) = BRACKETS
        .into_iter()
        .find(|(open, _)| opened.starts_with(*open))?;
    let mut depth = 0;
    let mut name = opened
        .char_indices()
        .take_while(|(at, c)| *at < LONGEST_NAME && !"/\\\n".contains(*c));
    let (end, _) = name.find(|(_, c)| {
        depth += i32::from(*c == open) - i32::from(*c == close);
        depth == 0
    })?;
    let (inside, after) = (opened.get(..end)?, opened.get(end + close.len_utf8()..)?);
    let leads_on = after.starts_with(['/', '\\'])
        || after
            .strip_prefix('.')
            .is_some_and(|extension| extension.starts_with(|c: char| c.is_ascii_alphanumeric()));
    let is_part = if opened.len() < rest.len() {
        let is_started =
            !word.is_empty() && !word.ends_with(['/', ':', '.']) && !has_extension(word);
        is_started && leads_on && (has_slash || open == '(')
    } else {
        let touches_name =
            has_slash || after.starts_with(|c: char| c.is_alphanumeric() || "_-".contains(c));
        leads_on
            || word.ends_with('/')
            || (touches_name && !has_extension(inside) && !has_extension(without_line(word)))
    };
    is_part.then_some(rest.len() - after.len())
}

/// `word` without the punctuation and the line number after it, if what is left is a path.
fn path(word: &str) -> Option<&str> {
    let path = without_line(word.trim_end_matches(['.', ':', '!', '?', '。']));
    ((has_extension(path) || path.contains(['/', '\\'])) && path.contains(char::is_alphabetic))
        .then_some(path)
}

/// Drops a place in a file as tools write one: `:42`, `:42:7`, `:42-50`, `#L42` or `::test_name`.
fn without_line(word: &str) -> &str {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?:(?::L?[0-9]+(?:-L?[0-9]+)?)+|#L[0-9]+(?:-L?[0-9]+)?|(?:::[A-Za-z0-9_]+)+)$")
    });
    let start = word.ceil_char_boundary(word.len().saturating_sub(LONGEST_NAME));
    let may_end_so = word.ends_with(|c: char| c.is_ascii_alphanumeric());
    let place = may_end_so.then(|| PLACE.find_at(word, start)).flatten();
    let file = place.and_then(|place| word.get(..place.start()));
    // In `logs/09:30` the colon is a time's.
    file.filter(|file| has_extension(file) || !file.ends_with(|c: char| c.is_ascii_digit()))
        .unwrap_or(word)
}

fn has_extension(word: &str) -> bool {
    let stem = word.trim_end_matches(|c: char| c.is_ascii_alphanumeric());
    let extension = word.get(stem.len()..).unwrap_or_default();
    stem.strip_suffix('.').is_some_and(|name| {
        let mut last = name.chars().rev().take(LONGEST_NAME);
        extension.contains(char::is_alphabetic)
            && name.len() + extension.len() > 2
            && !last.any(|c| c == '@')
    })
}

/// The bytes of the words that run into a name with no space, as in `请读取notes.txt`. Whether they
/// are part of it cannot be told, so it is granted both ways.
fn unspaced_lead(path: &str) -> Option<usize> {
    let name = path.trim_start_matches(is_unspaced);
    (name.len() < path.len() && name.starts_with(|c: char| c.is_ascii_alphabetic()))
        .then_some(path.len() - name.len())
}

fn is_separator(c: char) -> bool {
    static PUNCTUATION: LazyLock<Regex> =
        LazyLock::new(|| regex(r"[\p{Quotation_Mark}\p{Ps}\p{Pe}\p{Terminal_Punctuation}¿¡…]"));
    c.is_whitespace()
        || "\"`<>()[]{},;".contains(c)
        || (!c.is_ascii()
            && !c.is_alphanumeric()
            && PUNCTUATION.is_match(c.encode_utf8(&mut [0; 4])))
}

/// Korean writes its particles with no space before them.
fn is_hangul(c: char) -> bool {
    matches!(c, '\u{ac00}'..='\u{d7a3}')
}
