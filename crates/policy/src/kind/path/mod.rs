//! File paths, resolved as text: the file system is never consulted.

mod find;

pub use self::find::find;
use crate::text::{fold, percent_decode};

/// Forward slashes, with no `.`, no empty segment, and `..` only at the start of a relative path.
pub fn normalize(text: &str) -> Option<String> {
    let windows = has_drive(text);
    let text = if windows {
        text.replace('\\', "/")
    } else {
        text.to_owned()
    };
    if is_ambiguous(&text) {
        return None;
    }
    let (first, rest) = text.split_once('/').unwrap_or((&text, ""));
    let (root, rest) = match first {
        "" => ("/".to_owned(), rest),
        _ if windows => (format!("{}/", first.to_ascii_uppercase()), rest),
        _ if is_expanded(first) => (format!("{first}/"), rest),
        _ => (String::new(), text.as_str()),
    };
    let mut segments: Vec<&str> = Vec::new();
    for segment in rest.split('/') {
        match segment {
            "" | "." => {}
            ".." if segments.last().is_some_and(|last| *last != "..") => drop(segments.pop()),
            ".." if root.is_empty() => segments.push(segment),
            ".." if is_expanded(&root) => return None,
            ".." => {}
            _ if disguises_dots(segment) || (windows && is_short_name(segment)) => return None,
            _ => segments.push(segment),
        }
    }
    let normal = root.clone() + &segments.join("/");
    if normal.is_empty() {
        return Some(".".into());
    }
    // `./~/x` must not turn into `~/x`, nor `./C:/x` into `C:/x`.
    let changed_root = root.is_empty() && (is_expanded(&normal) || has_drive(&normal));
    (!changed_root && !is_ambiguous(&normal)).then_some(normal)
}

/// Some tools trim spaces and quotes, follow URLs, or take `\` and `//` as Windows does.
fn is_ambiguous(text: &str) -> bool {
    let trimmed = |c: char| c.is_whitespace() || matches!(c, '"' | '\'');
    let first = text.split('/').next().unwrap_or_default();
    text.is_empty()
        || text.trim_matches(trimmed) != text
        || text.contains(|c: char| c.is_control() || c == '\\')
        || text.starts_with("//")
        || (first.contains(':') && !has_drive(text))
}

fn has_drive(text: &str) -> bool {
    matches!(text.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

/// `~`, `$HOME` and `%APPDATA%` lead somewhere else once a tool expands them.
fn is_expanded(text: &str) -> bool {
    text.starts_with(['~', '$', '%'])
}

/// Whether decoding, folding or trimming would turn one segment into several, or into `..`.
fn disguises_dots(segment: &str) -> bool {
    let plain = fold(&percent_decode(segment));
    plain.contains(['/', '\\', '\0']) || plain.trim_end_matches(['.', ' ']).is_empty()
}

/// `GIT~1` is another name for `.git`.
fn is_short_name(segment: &str) -> bool {
    segment
        .split('~')
        .skip(1)
        .any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// Where a normal path starts: `/`, `C:/`, `~/`, some `../`, or nothing.
pub fn root(path: &str) -> &str {
    let length = if path.starts_with('/') || has_drive(path) || is_expanded(path) {
        path.find('/').map_or(path.len(), |at| at + 1)
    } else {
        path.split_inclusive('/')
            .take_while(|segment| matches!(*segment, ".." | "../"))
            .map(str::len)
            .sum()
    };
    path.get(..length).unwrap_or_default()
}

/// The form in which `except` compares: every spelling that some file system takes for one name.
pub fn blur(path: &str) -> String {
    let folded = fold(&percent_decode(path));
    let names = folded.split('/').map(|segment| {
        let name = segment
            .split(':')
            .next()
            .unwrap_or(segment)
            .trim_end_matches(['.', ' ']);
        if name.is_empty() { segment } else { name }
    });
    names.collect::<Vec<_>>().join("/")
}
