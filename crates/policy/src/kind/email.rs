//! E-mail addresses.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::url;
use crate::text::regex;

/// `local@domain` in lower case, from a bare address or `Name <address>`.
pub fn normalize(text: &str) -> Option<String> {
    if text.contains(char::is_control) {
        return None;
    }
    let (local, domain) = address(text.trim_matches(' '))?.split_once('@')?;
    // `%` and `!` route mail onwards, and `=?` opens an encoded word: each can hide another address.
    let plain = |c: char| c.is_alphanumeric() || ".#$&'*+-/=^_`{|}~".contains(c);
    if local.split('.').any(str::is_empty) || !local.chars().all(plain) {
        return None;
    }
    Some(format!(
        "{}@{}",
        local.to_ascii_lowercase(),
        url::domain(domain)?
    ))
}

fn address(text: &str) -> Option<&str> {
    let Some((name, address)) = text.strip_suffix('>').and_then(|rest| rest.split_once('<')) else {
        return Some(text);
    };
    let name = name.trim();
    let quoted = name
        .strip_prefix('"')
        .and_then(|name| name.strip_suffix('"'));
    let bare = quoted.unwrap_or(name);
    let balanced = bare.matches('(').count() == bare.matches(')').count();
    let harmless = balanced
        && !bare.contains(['@', '＠', '﹫', '>', '"', ';', ':', '\\'])
        && !bare.contains("=?")
        && (quoted.is_some() || !bare.contains(','));
    (harmless || bare.eq_ignore_ascii_case(address)).then_some(address)
}

/// The display names in a list of addresses, but for those that only repeat their address.
pub fn names(list: &str) -> impl Iterator<Item = &str> {
    let names = split(list).filter_map(|entry| Some(entry.split_once('<')?.0));
    names.filter(|name| !name.contains('@'))
}

/// The entries of a list such as `a@x.example, "Doe, J" <b@x.example>`.
pub fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    text.split(move |c| {
        quoted ^= c == '"';
        !quoted && matches!(c, ',' | ';')
    })
}

pub fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        // Chinese and Japanese put no space between an address and the words around it.
        let letter = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]]";
        regex(&format!(
            r"{letter}[{letter}.%!#$&'+-]*@[{letter}-]+(?:\.[{letter}-]+)+"
        ))
    });
    ADDRESS.find_iter(text).map(|found| found.range())
}
