//! Policies, as TOML or JSON, and their globs. After a first byte of `g` come a kind, a glob and a
//! value, one a line. After any other comes a policy.

use coda_conversation::Tool;
use coda_policy::{Kind, Policy, json};
use serde_json::{Value, json};

use super::{decide, is_allowed};

/// Whether the policy or the glob was valid.
pub fn check(input: &[u8]) -> bool {
    match String::from_utf8_lossy(input).split_at_checked(1) {
        Some(("g", lines)) => match Vec::from_iter(lines.splitn(3, '\n'))[..] {
            [kind, glob, value] => check_glob(kind, glob, value),
            _ => false,
        },
        Some((_, text)) => check_policy(text),
        None => false,
    }
}

fn check_policy(text: &str) -> bool {
    let loaded = match json::parse(text) {
        Ok(tree) => Policy::from_json(&tree),
        Err(_) => Policy::from_toml(text),
    };
    let policy = match loaded {
        Ok(policy) => policy,
        Err(error) => {
            assert!(!error.to_string().is_empty());
            let lines = 1..=text.split('\n').count();
            assert!(error.line().is_none_or(|line| lines.contains(&line)));
            return false;
        }
    };
    let toml = policy.to_toml();
    for again in [
        Policy::from_toml(&toml),
        Policy::from_json(policy.to_json()),
    ] {
        let again = again.unwrap_or_else(|error| panic!("{error}\n{toml}"));
        assert_eq!(again.hash(), policy.hash(), "{toml}");
        assert_eq!(again.explain(), policy.explain());
    }
    let tool = json!({"name": "t", "parameters": {"properties": {"x": {"type": "string"}}}});
    for warning in policy.warnings(&[Tool::try_from(tool).unwrap()]) {
        assert!(!warning.to_string().is_empty());
    }
    decide(&policy, &[], "a@club.example".into());
    true
}

fn check_glob(kind: &str, glob: &str, value: &str) -> bool {
    let kind: Option<Kind> = serde_json::from_value(kind.into()).ok();
    let admits = |mut rule: Value, value: &str| {
        if let Some(kind) = kind {
            rule["kind"] = json!(kind);
        }
        let policy = json!({"allow": {"t": {"args": {"x": rule}, "links": "any"}}});
        Some(is_allowed(
            &Policy::from_json(&policy).ok()?,
            &[],
            value.into(),
        ))
    };
    let Some(is_matched) = admits(json!({"like": glob}), value) else {
        return false;
    };
    if is_matched {
        let rule = json!({"like": glob, "except": glob});
        assert_ne!(admits(rule, value), Some(true), "`except` covers `like`");
    }
    if let Some(normal) = kind.and_then(|kind| kind.normalize(value)) {
        let rule = json!({"like": glob});
        assert_eq!(admits(rule, &normal), Some(is_matched), "spelling counts");
    }
    if kind.is_none() && !value.starts_with('\0') {
        if !glob.contains(['[', '{']) {
            assert_eq!(is_matched, matches(glob, value));
        }
        let escape = |c| match c {
            '*' | '?' | '[' | '{' => format!("[{c}]"),
            _ => c.into(),
        };
        let literal: String = value.chars().map(escape).collect();
        assert_ne!(admits(json!({"like": literal}), value), Some(false));
    }
    true
}

/// `*` and `?`, by the textbook's table.
fn matches(glob: &str, text: &str) -> bool {
    let text = Vec::from_iter(text.chars());
    let mut reached = Vec::from_iter((0..=text.len()).map(|end| end == 0));
    for wanted in glob.chars() {
        let before = reached.clone();
        for end in 0..=text.len() {
            reached[end] = match wanted {
                '*' => before[end] || end > 0 && reached[end - 1],
                _ => end > 0 && before[end - 1] && (wanted == '?' || wanted == text[end - 1]),
            };
        }
    }
    reached[text.len()]
}
