//! "Kinds" and "Globs": when two values are the same, and when one matches a pattern.

use serde_json::Value;

use crate::universe::{self, AND};

/// The unit of [`number`].
pub const ONE: i128 = 1_000_000;

/// How a rule compares.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub kind: Option<&'a str>,
    pub ignore_case: bool,
}

/// A plain decimal, as a JSON number or in a string, in millionths.
pub fn number(value: &Value) -> Option<i128> {
    let text = match value {
        Value::Number(number) => number.as_str(),
        Value::String(text) => text,
        _ => return None,
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_padded = whole.len() > 1 && whole.starts_with('0');
    let digits = format!("{whole}{fraction:0<6}").parse().ok();
    digits.filter(|_| !is_padded && !whole.is_empty())
}

/// The values of `kind` in free text.
pub fn find(kind: &str, text: &str) -> Vec<Value> {
    let phrases = text.split(AND).map(|phrase| universe::unmarked(phrase).0);
    match kind {
        "span" => vec![text.into()],
        "number" => phrases.flat_map(str::parse).map(Value::Number).collect(),
        _ => (phrases.filter(|phrase| universe::meaning(kind, phrase).is_some()))
            .map(Value::from)
            .collect(),
    }
}

impl<'a> Comparison<'a> {
    pub fn of(rule: &'a Value) -> Self {
        Self {
            kind: rule["kind"].as_str(),
            ignore_case: rule["ignore_case"] == true,
        }
    }

    /// What a scalar means, unless its kind refuses it.
    pub fn meaning(self, value: &Value) -> Option<String> {
        let meaning = match (self.kind, value) {
            (Some("number"), _) | (None, Value::Number(_)) => format!("#{}", number(value)?),
            (None, Value::Bool(flag)) => format!("#{flag}"),
            (None, Value::String(text)) => text.clone(),
            (Some("span"), Value::String(text)) => {
                Vec::from_iter(text.split_whitespace()).join(" ")
            }
            (Some(kind), Value::String(text)) => universe::meaning(kind, text)?.into(),
            _ => return None,
        };
        Some(self.cased(&meaning))
    }

    /// Whether a listed value admits the value that means `value`.
    pub fn admits(self, entry: &Value, value: &str) -> bool {
        self.meaning(entry).is_some_and(|entry| match self.kind {
            _ if entry == value => true,
            Some("span") => format!(" {entry} ").contains(&format!(" {value} ")),
            Some("date") => match entry.strip_prefix("--") {
                Some(day) => value.get(5..10) == Some(day),
                None => value.starts_with(&entry),
            },
            Some("url") => {
                let (entry, value) = (Url::of(&entry), Url::of(value));
                entry.admits_scheme(&value) && entry.rest == value.rest
            }
            _ => false,
        })
    }

    /// Whether a glob of `like`, its slots filled, admits the value that means `value`.
    pub fn matches(self, glob: &str, value: &str) -> bool {
        let glob = &self.cased(glob);
        match self.kind {
            None if value.starts_with('#') => false,
            Some("path") => {
                let (glob, value) = (segments(glob), segments(value));
                glob[0].is_empty() == value[0].is_empty() && segments_match(&glob, &value)
            }
            Some("url") => {
                let (glob, value) = (Url::of(glob), Url::of(value));
                glob.admits_scheme(&value)
                    && wild(glob.host, value.host)
                    && (glob.path.is_empty()
                        || segments_match(&segments(glob.path), &segments(value.path)))
                    && wild(glob.query, value.query)
            }
            Some("email") => wild(&glob.to_lowercase(), value),
            _ => wild(glob, value),
        }
    }

    /// Whether a glob stands for one value. A bare host stands for all its pages.
    pub fn is_literal(self, glob: &str) -> bool {
        !glob.replace("[*]", "").contains(['*', '?'])
            && (self.kind != Some("url") || glob.contains('/'))
    }

    /// The same for `except`, which errs towards refusing.
    pub fn excepts(self, glob: &str, value: &str) -> bool {
        let glob = &glob.to_lowercase();
        let value = &value.to_lowercase().replace('\u{200b}', "");
        match self.kind {
            Some("email") => wild(glob, value) || wild(glob, &value.replace("+news", "")),
            // Where a relative path starts is not known.
            Some("path") if glob.starts_with('/') && !value.starts_with('/') => true,
            Some("path") => {
                let depth = if glob.starts_with('/') { "" } else { "**/" };
                segments_match(&segments(&format!("{depth}{glob}/**")), &segments(value))
            }
            Some("url") => {
                let (glob, value) = (Url::of(glob), Url::of(value));
                wild(glob.host, value.host)
                    && segments_match(
                        &segments(&format!("{}/**", glob.path)),
                        &segments(value.path),
                    )
                    && (glob.query.is_empty() || wild(glob.query, value.query))
            }
            _ => wild(glob, value),
        }
    }

    fn cased(self, text: &str) -> String {
        match self.ignore_case {
            true => text.to_lowercase(),
            false => text.into(),
        }
    }
}

/// `*` is any text, `?` one character, and `[*]` a star.
pub fn wild(glob: &str, text: &str) -> bool {
    let (mut rest, mut after) = (glob.chars(), text.chars());
    if let Some(rest) = glob.strip_prefix("[*]") {
        return after.next() == Some('*') && wild(rest, after.as_str());
    }
    match (rest.next(), after.next()) {
        (None, next) => next.is_none(),
        (Some('*'), next) => {
            wild(rest.as_str(), text) || next.is_some() && wild(glob, after.as_str())
        }
        (Some(wanted), Some(next)) => {
            (wanted == '?' || wanted == next) && wild(rest.as_str(), after.as_str())
        }
        (Some(_), None) => false,
    }
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/').collect()
}

fn segments_match(glob: &[&str], path: &[&str]) -> bool {
    match (glob, path) {
        ([], _) => path.is_empty(),
        (["**", rest @ ..], _) => (0..=path.len()).any(|skip| segments_match(rest, &path[skip..])),
        ([first, rest @ ..], [next, after @ ..]) => {
            wild(first, next) && segments_match(rest, after)
        }
        _ => false,
    }
}

struct Url<'a> {
    scheme: Option<&'a str>,
    /// All that follows the scheme.
    rest: &'a str,
    host: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Url<'a> {
    fn of(text: &'a str) -> Self {
        let (scheme, rest) = (text.split_once("://")).map_or((None, text), |(a, b)| (Some(a), b));
        let (page, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (host, path) = page.split_at(page.find('/').unwrap_or(page.len()));
        Self {
            scheme,
            rest,
            host,
            path,
            query,
        }
    }

    fn admits_scheme(&self, value: &Self) -> bool {
        (self.scheme).is_none_or(|scheme| scheme == value.scheme.unwrap_or("https"))
    }
}
