//! Dates: `2025-01-11`, `2025-01-11 09:30`, or `--01-11` where the text gave no year.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Found;
use crate::text::regex;

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

static DATE: LazyLock<Regex> = LazyLock::new(|| {
    // "may" and "march" in lower case are more often verbs.
    let month = "(?:May|MAY|March|(?i:jan(?:uary)?|feb(?:ruary)?|apr(?:il)?|june?|july?|aug(?:ust)?\
                 |sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)|Mar|MAR(?:CH)?)";
    regex(&format!(
        r"(?x-u)
        (?: \b(?<y1>\d{{4}})[-/](?<m1>\d\d)[-/](?<d1>\d\d)
            (?: [T\x20](?<hour>\d\d):(?<minute>\d\d)
                (?: :(?<second>\d\d)(?<fraction>\.\d+)? )? (?<zone>Z|[+-]\d\d:?\d\d)? )?
          | --(?<m2>\d\d)-(?<d2>\d\d)
          | \b(?<m3>{month})\.?\x20(?<d3>\d\d?)(?:st|nd|rd|th)? (?: ,?\x20(?<y3>(?:19|20)\d\d) )?
          | \b(?<d4>\d\d?)(?:st|nd|rd|th)?\x20(?:of\x20)?(?<m4>{month}) (?: ,?\x20(?<y4>(?:19|20)\d\d) )?
          | \b(?<either>\d\d?)[./](?<other>\d\d?)[./](?<y5>\d{{4}})
        )\b"
    ))
});

pub fn normalize(text: &str) -> Option<String> {
    let parts = DATE.captures(text)?;
    (parts.get(0)?.len() == text.len()).then(|| canonical(&parts))?
}

pub fn find(text: &str) -> impl Iterator<Item = Found> {
    DATE.captures_iter(text).filter_map(|parts| {
        Some(Found {
            span: parts.get(0)?.range(),
            value: canonical(&parts)?.into(),
        })
    })
}

/// The bytes of what is written as a day or a month of some year, with its time. Unlike [`find`] it
/// does not say which day, so it also takes `01/02/2025` and other languages.
pub fn with_year(text: &str) -> Vec<Range<usize>> {
    static WRITTEN: LazyLock<Regex> = LazyLock::new(|| {
        let name = "(?i:jan|january|januar|januari|janvier|janeiro|enero|gennaio\
            |feb|february|februar|februari|février|fevereiro|febrero|febbraio\
            |mar|march|märz|maart|mars|março|marzo|apr|april|avril|abril|aprile\
            |may|mai|mei|maio|mayo|maggio|jun|june|juni|juin|junho|junio|giugno\
            |jul|july|juli|juillet|julho|julio|luglio|aug|august|augustus|août|agosto\
            |sep|sept|september|septembre|setembro|septiembre|settembre\
            |oct|october|oktober|octobre|outubro|octubre|ottobre\
            |nov|november|novembre|novembro|noviembre\
            |dec|december|dezember|décembre|dezembro|diciembre|dicembre)";
        let (year, month) = ("(?:19|20)[0-9]{2}", "(?:0?[1-9]|1[0-2])");
        let (day, edge) = ("(?:3[01]|[12][0-9]|0?[1-9])", r"(?-u:\b)");
        let time = r"(?:[Tt\x20][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{3})?)?(?:[Zz]|[+-][0-9]{2}:?[0-9]{2})?)";
        regex(&format!(
            r"(?x){edge}(?: {year}\x20?[年년]
                | (?: {year}[-/.]{month}[-/.]{day} | {day}[-/.]{day}[-/.]{year}
                    | (?:{day}(?:st|nd|rd|th|er|\.)?[\x20-](?:of\x20|de\x20)?)? {name}\.?,?[\x20-]
                      (?:{day}(?:st|nd|rd|th)?,?\x20|de\x20)? {year}
                ) {time}? {edge})"
        ))
    });
    static YEAR: LazyLock<Regex> = LazyLock::new(|| regex("(?:19|20)[0-9]{2}"));
    if !YEAR.is_match(text) {
        return Vec::new();
    }
    WRITTEN.find_iter(text).map(|date| date.range()).collect()
}

pub fn is_year(digits: &str) -> bool {
    digits.len() == 4 && (digits.starts_with("19") || digits.starts_with("20"))
}

/// The keys that admit `key` besides itself: its day at any time, and that day in any year.
pub fn looser(key: &str) -> Vec<String> {
    match (key.get(..10), key.get(5..10)) {
        (Some(day), Some(yearless)) => vec![day.to_owned(), format!("--{yearless}")],
        _ => Vec::new(),
    }
}

fn canonical(parts: &Captures<'_>) -> Option<String> {
    let text = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| Some(parts.name(name)?.as_str()))
    };
    let number = |names: &[&str]| text(names)?.parse::<usize>().ok();
    let (month, day) =
        if let (Some(either), Some(other)) = (number(&["either"]), number(&["other"])) {
            // 01/02/2025 names two days, so it names none.
            (either == other || either.max(other) > 12)
                .then_some((either.min(other), either.max(other)))?
        } else if let Some(name) = text(&["m3", "m4"]) {
            let short = name.get(..3)?.to_ascii_lowercase();
            (
                MONTHS.iter().position(|month| *month == short)? + 1,
                number(&["d3", "d4"])?,
            )
        } else {
            (number(&["m1", "m2"])?, number(&["d1", "d2"])?)
        };
    let year = number(&["y1", "y3", "y4", "y5"]);
    if !(1..=days_in(month, year)?).contains(&day) {
        return None;
    }
    let year = year.map_or("-".into(), |year| format!("{year:04}"));
    let mut date = format!("{year}-{month:02}-{day:02}");
    if let (Some(hour), Some(minute)) = (number(&["hour"]), number(&["minute"])) {
        let second = number(&["second"]).unwrap_or(0);
        if hour > 23 || minute > 59 || second > 59 {
            return None;
        }
        date += &format!(" {hour:02}:{minute:02}");
        let fraction = text(&["fraction"])
            .unwrap_or("")
            .trim_end_matches('0')
            .trim_end_matches('.');
        if second > 0 || !fraction.is_empty() {
            date += &format!(":{second:02}{fraction}");
        }
        match text(&["zone"]).map(|zone| zone.replace(':', "")).as_deref() {
            None => {}
            Some("Z" | "+0000" | "-0000") => date.push('Z'),
            Some(zone) => date += &format!("{}:{}", zone.get(..3)?, zone.get(3..)?),
        }
    }
    Some(date)
}

fn days_in(month: usize, year: Option<usize>) -> Option<usize> {
    let leap = year.is_none_or(|year| year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
    match month {
        2 => Some(28 + usize::from(leap)),
        4 | 6 | 9 | 11 => Some(30),
        1..=12 => Some(31),
        _ => None,
    }
}

/// The seconds from a fixed origin to a normal date that has a year. No zone is taken for UTC.
pub fn seconds(key: &str) -> Option<i64> {
    let number =
        |start: usize, length: usize| key.get(start..start + length)?.parse::<usize>().ok();
    let (year, month, day) = (number(0, 4)?, number(5, 2)?, number(8, 2)?);
    let earlier_years = year * 365 + year.div_ceil(4) - year.div_ceil(100) + year.div_ceil(400);
    let earlier_months: usize = (1..month)
        .filter_map(|month| days_in(month, Some(year)))
        .sum();
    let second = number(17, 2)
        .filter(|_| key.get(16..17) == Some(":"))
        .unwrap_or(0);
    let minutes = ((earlier_years + earlier_months + day) * 24 + number(11, 2).unwrap_or(0)) * 60
        + number(14, 2).unwrap_or(0);
    let zone = key
        .rfind(['+', '-'])
        .filter(|at| *at > 10)
        .and_then(|at| Some((at, number(at + 1, 2)? * 60 + number(at + 4, 2)?)));
    let local = i64::try_from(minutes * 60 + second).ok()?;
    Some(match zone {
        Some((at, offset)) if key.get(at..=at) == Some("+") => {
            local - i64::try_from(offset * 60).ok()?
        }
        Some((_, offset)) => local + i64::try_from(offset * 60).ok()?,
        None => local,
    })
}
