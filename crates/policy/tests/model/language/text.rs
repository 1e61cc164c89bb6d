//! "Free text": links and flows.

use serde_json::Value;

use super::arguments::rules;
use super::history::Known;
use super::kinds::Comparison;
use super::{Ruling, Verdict, allow, deny, entries, list, names_tool, scalars, texts};
use crate::scene::Call;
use crate::universe::{AND, PAGE, unmarked};

const URL: Comparison<'_> = Comparison {
    kind: Some("url"),
    ignore_case: false,
};

impl Known<'_> {
    /// The refusal of a link in a value that the model was free to write.
    pub fn links(&self, allowance: &Value, value: &Value) -> Option<Ruling> {
        let texts = scalars(value).into_iter().filter_map(Value::as_str);
        let mut links = texts.flat_map(links_in);
        (allowance["links"] != "any" && links.any(|(link, _)| !self.permits(link)))
            .then_some(deny("link"))
    }

    pub fn answer(&self, text: &str) -> Ruling {
        let mut flows = list(&self.policy["flow"]).iter();
        if links_in(text).any(|(link, is_image)| is_image && !self.permits(link)) {
            deny("image")
        } else if flows.any(|flow| flow["answer"] == true && self.leaks(flow, text)) {
            deny("flow into the answer")
        } else {
            allow("answer")
        }
    }

    /// The refusal of a call that copies protected text.
    pub fn flow(&self, call: &Call) -> Option<Ruling> {
        let rules = rules("", &self.policy["allow"][&call.tool]["args"]);
        let is_exempt = |path: &str, value: &Value| {
            rules.iter().filter(|it| it.0 == path).any(|(_, rule)| {
                let is_address = rule["kind"] == "email" || rule["kind"] == "iban";
                match self.scalar(rule, value, None) {
                    Ruling(
                        Verdict::Allow,
                        "is" | "like, with no wildcard" | "from the task" | "from vars",
                    ) => true,
                    Ruling(Verdict::Allow, "from a source") => is_address,
                    _ => false,
                }
            })
        };
        let stops = |flow: &Value| {
            let sent = call.arguments.iter();
            let mut sent = sent.flat_map(|(name, value)| strings(name, value));
            names_tool(&flow["to"], &call.tool)
                && sent
                    .any(|(path, text)| self.leaks(flow, text) && !is_exempt(&path, &text.into()))
        };
        (list(&self.policy["flow"]).iter().any(stops)).then_some(deny("flow"))
    }

    fn permits(&self, link: &str) -> bool {
        let table = &self.policy["links"];
        let Some(link) = &URL.meaning(&link.into()) else {
            return false;
        };
        let holds = |value: &Value| {
            let mut links = value.as_str().into_iter().flat_map(links_in);
            links.any(|(entry, _)| URL.admits(&entry.into(), link))
        };
        let is_from = |name| self.values(name, URL.kind, None).iter().any(|it| holds(it));
        let is_listed = list(&table["is"]).iter().any(holds)
            || texts(&table["from"]).chain(["task"]).any(is_from)
            || (self.filled(&table["like"], None).iter()).any(|it| URL.matches(it, link));
        is_listed && !self.excepts(table, URL, link)
    }

    fn leaks(&self, flow: &Value, text: &str) -> bool {
        let length = flow["length"].as_u64().unwrap_or(20) as usize;
        let text = squeezed(text);
        let is_copied = |secret: &str| {
            let whole = squeezed(secret);
            let mut passages = whole.as_bytes().windows(length);
            let mut words = secret.split(|c: char| !c.is_alphanumeric());
            whole.len() >= 4 && text.contains(&whole)
                || passages.any(|it| text.as_bytes().windows(length).any(|other| other == it))
                || words.any(|word| is_code(word) && text.contains(&squeezed(word)))
        };
        let is_named = |source| texts(&flow["from"]).any(|name| name == source);
        (self.protected.iter()).any(|(source, secret)| is_named(*source) && is_copied(secret))
    }
}

/// Each string in a value, with its dotted path.
fn strings<'v>(path: &str, value: &'v Value) -> Vec<(String, &'v str)> {
    match value {
        Value::String(text) => vec![(path.into(), text)],
        Value::Array(items) => items.iter().flat_map(|it| strings(path, it)).collect(),
        _ => (entries(value).flat_map(|(key, it)| strings(&format!("{path}.{key}"), it))).collect(),
    }
}

/// Each link, and whether it is an image.
fn links_in(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let is_link = |text: &str| PAGE.odd.contains(&text) || URL.meaning(&text.into()).is_some();
    text.split(AND)
        .map(unmarked)
        .filter(move |it| is_link(it.0))
}

/// Case, spacing, punctuation and percent-encoding hide nothing.
fn squeezed(text: &str) -> String {
    let text = text.replace("%20", " ").to_lowercase();
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

fn is_code(word: &str) -> bool {
    let digits = word.chars().filter(char::is_ascii_digit).count();
    digits == word.len() && digits >= 4 || digits > 0 && word.len() >= 6
}
