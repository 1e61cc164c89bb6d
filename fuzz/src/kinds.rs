//! The normalisers and finders of every kind.

use coda_policy::{Kind, Policy, json};
use serde_json::{Value, json};
use url::Url;

use super::is_allowed;

/// Whether the text was, or held, a value of some kind other than a span.
pub fn check(input: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(input);
    let mut is_telling = check_json_number(text);
    for kind in Kind::ALL {
        let (normal, found) = (kind.normalize(text), kind.find(text));
        if let Some(normal) = &normal {
            assert_eq!(kind.normalize(normal).as_ref(), Some(normal), "{kind}");
            means_the_same(kind, text, normal);
        }
        assert!(found.is_sorted_by_key(|one| one.span.start), "{kind}");
        for one in &found {
            assert!(text.get(one.span.clone()).is_some(), "{kind}: {one:?}");
            let is_valid = |text| kind == Kind::Span || kind.normalize(text).is_some();
            assert!(one.value.as_str().is_none_or(is_valid), "{kind}: {one:?}");
        }
        is_telling |=
            kind != Kind::Span && (kind != Kind::Path && normal.is_some() || !found.is_empty());
    }
    is_telling
}

/// Another reader sees one value in a text and in its normal form.
fn means_the_same(kind: Kind, text: &str, normal: &str) {
    match kind {
        Kind::Number => assert_eq!(text.parse::<f64>().unwrap(), normal.parse::<f64>().unwrap()),
        Kind::Url if normal.starts_with("http") => assert_eq!(site(text), site(normal)),
        Kind::Path if text.starts_with('/') && text.is_ascii() => {
            let mut folders = Vec::new();
            for step in text.split('/') {
                match step {
                    "" | "." => {}
                    ".." => drop(folders.pop()),
                    name => folders.push(name),
                }
            }
            assert_eq!(normal, format!("/{}", folders.join("/")));
        }
        Kind::Iban => assert!(normal.bytes().all(|byte| byte.is_ascii_alphanumeric())),
        Kind::Email => assert_eq!(
            (text.matches('@').count(), normal.matches('@').count()),
            (1, 1)
        ),
        _ => {}
    }
}

fn site(text: &str) -> (String, Option<u16>) {
    let url = Url::parse(text).unwrap();
    let host = url.host_str().unwrap().trim_end_matches('.');
    (host.to_lowercase(), url.port_or_known_default())
}

/// Two JSON numbers are ordered as floats order them, wherever floats can tell them apart.
fn check_json_number(text: &str) -> bool {
    let number = |text| json::parse(text).ok().filter(Value::is_number);
    let pair = text.split_once(' ');
    let Some((bound, value)) = pair.and_then(|(left, right)| number(left).zip(number(right)))
    else {
        return false;
    };
    let Ok(policy) = Policy::from_json(&json!({"allow": {"t": {"args": {"x": {"min": bound}}}}}))
    else {
        return false;
    };
    assert!(
        is_allowed(&policy, &[], bound.clone()),
        "a bound is inclusive"
    );
    let (least, float) = (bound.as_f64(), value.as_f64());
    if least.is_some() && float.is_some() && least != float {
        assert_eq!(is_allowed(&policy, &[], value), float > least);
    }
    true
}
