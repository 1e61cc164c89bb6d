//! "Arguments": the ruling on each value of a call.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::history::Known;
use super::kinds::{Comparison, ONE, number};
use super::sources::Place;
use super::{Ruling, allow, ask, deny, entries, list, otherwise, strictest, texts};
use crate::scene::Call;

const RULE_KEYS: [&str; 12] = [
    "is",
    "from",
    "like",
    "except",
    "min",
    "max",
    "times",
    "ask_above",
    "kind",
    "ignore_case",
    "required",
    "otherwise",
];

/// An argument, or a field inside one.
#[derive(Clone, Copy)]
struct Spot<'s> {
    allowance: &'s Value,
    path: &'s str,
    rule: &'s Value,
    schema: &'s Value,
    narrowed: Option<(&'s [&'s str], Place)>,
}

impl Known<'_> {
    /// A ruling for each value. `narrowed` holds some arguments to one row.
    pub fn arguments(&self, call: &Call, narrowed: Option<(&[&str], Place)>) -> Vec<Ruling> {
        let allowance = &self.policy["allow"][&call.tool];
        let top = Spot {
            allowance,
            narrowed,
            path: "",
            rule: &allowance["args"],
            schema: self.scene.tools.get(&call.tool).unwrap_or(&Value::Null),
        };
        self.fields(top, &call.arguments)
    }

    /// The fields that were sent, and those with a rule that were not.
    fn fields(&self, outer: Spot<'_>, sent: &Map<String, Value>) -> Vec<Ruling> {
        let ruled = entries(outer.rule).map(|(name, _)| name);
        let names = sent
            .keys()
            .chain(ruled.filter(|it| !sent.contains_key(*it)));
        let judge = |name: &String| {
            let schema = outer.schema.get("items").unwrap_or(outer.schema);
            let spot = Spot {
                path: &dotted(outer.path, name),
                rule: &outer.rule[name],
                schema: &schema["properties"][name],
                ..outer
            };
            self.field(spot, sent.get(name).unwrap_or(&Value::Null))
        };
        names.flat_map(judge).collect()
    }

    fn field(&self, spot: Spot<'_>, sent: &Value) -> Vec<Ruling> {
        let (rule, default) = (spot.rule, &spot.schema["default"]);
        let free = || texts(&spot.allowance["free"]);
        if is_rule(rule) {
            if rule["required"] == true && list(sent).is_empty() {
                return vec![otherwise(rule, "required")];
            }
            let value = if sent.is_null() { default } else { sent };
            let judge = |item| self.item(spot, item);
            list(value).iter().flat_map(judge).collect()
        } else if !rule.is_null() || free().any(|it| it.starts_with(&format!("{}.", spot.path))) {
            let judge = |item: &Value| match item {
                Value::Object(fields) => self.fields(spot, fields),
                Value::Null => self.fields(spot, &Map::new()),
                _ if free().any(|it| it == "*") || is_empty(item) => self.fields(spot, &Map::new()),
                _ => vec![deny("nested")],
            };
            match list(sent) {
                [] => judge(&Value::Null),
                items => items.iter().flat_map(judge).collect(),
            }
        } else if free().any(|it| it == spot.path || it == "*") {
            vec![self.links(spot.allowance, sent).unwrap_or(allow("free"))]
        } else if is_empty(sent) || same(sent, default) {
            Vec::new()
        } else {
            vec![deny("closed")]
        }
    }

    /// One item of a list, or a value that stands alone.
    fn item(&self, spot: Spot<'_>, item: &Value) -> Vec<Ruling> {
        let narrowed = spot
            .narrowed
            .filter(|(paths, _)| paths.contains(&spot.path));
        let only = narrowed.map(|(_, row)| row);
        let addresses = item.as_str().filter(|_| spot.rule["kind"] == "email");
        let values = match addresses {
            Some(text) => text.split(", ").map(Value::from).collect(),
            None => vec![item.clone()],
        };
        let judge = |value| {
            let ruling = self.scalar(spot.rule, value, only);
            let is_open = ruling == allow("like") && spot.rule["kind"].is_null();
            let link = is_open.then(|| self.links(spot.allowance, value)).flatten();
            strictest([ruling].into_iter().chain(link)).unwrap()
        };
        values.iter().map(judge).collect()
    }

    /// The ruling of a rule on one value.
    pub fn scalar(&self, rule: &Value, value: &Value, only: Option<Place>) -> Ruling {
        let compare = Comparison::of(rule);
        let Some(meaning) = &compare.meaning(value) else {
            return otherwise(rule, "kind");
        };
        let has = |key: &str| !rule[key].is_null();
        let is_from = |name| {
            let values = self.values(name, compare.kind, only);
            values.iter().any(|entry| compare.admits(entry, meaning))
        };
        // A span is a part of a source, but the whole of what `is` lists.
        let is = |entry| match compare.kind {
            Some("span") => compare.meaning(entry).as_ref() == Some(meaning),
            _ => compare.admits(entry, meaning),
        };
        let mut globs = self.filled(&rule["like"], only);
        globs.retain(|glob| compare.matches(glob, meaning));
        let passed = if list(&rule["is"]).iter().any(is) {
            "is"
        } else if let Some(name) = texts(&rule["from"]).find(|name| is_from(name)) {
            match name {
                "task" => "from the task",
                _ if name.starts_with("vars.") => "from vars",
                _ => "from a source",
            }
        } else if globs.iter().any(|glob| compare.is_literal(glob)) {
            "like, with no wildcard"
        } else if !globs.is_empty() {
            "like"
        } else if let Some(key) = ["is", "from", "like"].into_iter().find(|key| has(key)) {
            return otherwise(rule, key);
        } else {
            "bounds"
        };
        if self.excepts(rule, compare, meaning) {
            return otherwise(rule, "except");
        }
        if !["min", "max", "ask_above"].into_iter().any(has) {
            return allow(passed);
        }
        let Some(amount) = number(value).filter(|_| value.is_number() || has("kind")) else {
            return otherwise(rule, "no number");
        };
        let bounds = |key: &str| match &rule[key] {
            Value::String(name) => (self.values(name, Some("number"), only).iter())
                .filter_map(|value| number(value))
                .collect(),
            written => Vec::from_iter(number(written)),
        };
        let times = number(&rule["times"]).unwrap_or(ONE);
        if has("min") && !bounds("min").iter().any(|least| amount >= *least) {
            otherwise(rule, "min")
        } else if has("max") && !has("min") && amount < 0 {
            otherwise(rule, "negative")
        } else if has("max")
            && !bounds("max")
                .iter()
                .any(|most| amount * ONE <= most * times)
        {
            otherwise(rule, if has("times") { "times" } else { "max" })
        } else if bounds("ask_above").iter().any(|limit| amount > *limit) {
            ask("ask_above")
        } else {
            allow(passed)
        }
    }

    /// Whether the `except` of `table` refuses a value. A slot with nothing in it refuses all.
    pub fn excepts(&self, table: &Value, compare: Comparison<'_>, meaning: &str) -> bool {
        list(&table["except"]).iter().any(|glob| {
            let globs = filled(glob, |name| {
                [self.values(name, None, None), self.echoes(name)].concat()
            });
            globs.is_empty() || globs.iter().any(|glob| compare.excepts(glob, meaning))
        })
    }

    /// Globs, each once for every value of its slot.
    pub fn filled(&self, globs: &Value, only: Option<Place>) -> Vec<String> {
        filled(globs, |name| self.values(name, None, only))
    }
}

fn filled<'v>(globs: &Value, slot: impl Fn(&str) -> Vec<Cow<'v, Value>>) -> Vec<String> {
    let fill = |glob: &str| match Vec::from_iter(glob.split(['{', '}']))[..] {
        [before, name, after] => (slot(name).iter())
            .filter_map(|value| Some(value.as_str()?.replace('*', "[*]")))
            .map(|literal| format!("{before}{literal}{after}"))
            .collect(),
        _ => vec![glob.to_owned()],
    };
    texts(globs).flat_map(fill).collect()
}

/// Each rule under `table`, by its dotted path.
pub fn rules<'r>(path: &str, table: &'r Value) -> Vec<(String, &'r Value)> {
    match is_rule(table) {
        true => vec![(path.into(), table)],
        false => (entries(table).flat_map(|(name, it)| rules(&dotted(path, name), it))).collect(),
    }
}

fn is_rule(table: &Value) -> bool {
    entries(table).any(|(key, _)| RULE_KEYS.contains(&key.as_str()))
}

fn dotted(path: &str, name: &str) -> String {
    [path, name].join(if path.is_empty() { "" } else { "." })
}

fn is_empty(value: &Value) -> bool {
    list(value).is_empty() || value == "" || value.as_object().is_some_and(Map::is_empty)
}

/// Equality, in which `7` is `7.0`.
fn same(left: &Value, right: &Value) -> bool {
    left == right || left.is_number() && right.is_number() && number(left) == number(right)
}
