//! How a later turn extends the policy of the turns before it.
//!
//! The policy language has one rule for a tool, so two turns' rules must become one. They are
//! united only where that permits no call that neither turn asked for. Otherwise the later rule
//! stands, and the earlier values ask.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::binding::{self, Scope, has_values};
use crate::plan::{Plan, Sources, define, items, strings};
use crate::profile::Profile;
use crate::request::{Clause, Mood, Request};
use crate::tools::{Ability, Effect, Role};

const ALTERNATIVES: [&str; 3] = ["is", "from", "like"];

pub fn extend(
    earlier: &mut Value,
    mut later: Plan,
    request: &Request,
    tools: &[Ability<'_>],
    profile: &Profile,
) {
    adopt_sources(earlier, &mut later.tree);
    earlier["task"] = "every".into();
    if later.tree["otherwise"] == "ask" && !later.is_follow_up {
        earlier["otherwise"] = "ask".into();
    }
    for key in ["read", "flow"] {
        earlier[key] = union(&earlier[key], &later.tree[key]);
    }
    for key in ["links", "entities"] {
        if let Some(table) = later.tree.get(key).filter(|_| earlier.get(key).is_none()) {
            earlier[key] = table.clone();
        }
    }
    if !earlier["allow"].is_object() {
        earlier["allow"] = json!({});
    }
    let banned = binding::banned(request);
    for tool in tools {
        let new = later.tree["allow"].get(tool.name);
        let Some(old) = earlier["allow"].get_mut(tool.name) else {
            if let Some(new) = new {
                earlier["allow"][tool.name] = new.clone();
            }
            continue;
        };
        expire(old);
        withdraw(old, &banned);
        let is_ban = new.is_some_and(|new| new["max_calls"] == 0);
        if later.is_follow_up && !is_ban && tool.effect != Effect::Read {
            amend(old, tool, request, &mut Sources::new(profile, &[]));
        } else if let Some(new) = new.filter(|_| !later.nearby.iter().any(|name| name == tool.name))
        {
            *old = unite(old, new, tool).unwrap_or_else(|| for_this_turn(new.clone()));
        }
    }
}

/// Moves the later turn's sources over, renaming any that the earlier turns define otherwise.
fn adopt_sources(earlier: &mut Value, later: &mut Value) {
    let mut known = earlier["source"].as_object().cloned().unwrap_or_default();
    let added = later["source"].as_object().cloned().unwrap_or_default();
    let names: Vec<(String, String)> = added
        .into_iter()
        .map(|(name, definition)| (define(&mut known, &name, definition), name))
        .collect();
    earlier["source"] = known.into();
    rename(later, &names);
}

/// `names` holds each new name with the old one.
fn rename(tree: &mut Value, names: &[(String, String)]) {
    let renamed = |name: &str| {
        names
            .iter()
            .find(|(_, old)| old == name)
            .map_or(name, |(new, _)| new)
            .to_owned()
    };
    let in_slots = |glob: &str| {
        names.iter().fold(glob.to_owned(), |glob, (new, old)| {
            glob.replace(&format!("{{{old}}}"), &format!("{{{new}}}"))
        })
    };
    match tree {
        Value::Array(all) => all.iter_mut().for_each(|item| rename(item, names)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match (key.as_str(), &*field) {
                    (_, Value::Object(_)) | ("flow", _) => rename(field, names),
                    ("min" | "max", Value::String(name)) => *field = renamed(name).into(),
                    ("from", _) => *field = strings(field).map(renamed).collect(),
                    ("like" | "except", _) => *field = strings(field).map(in_slots).collect(),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// Calls that an earlier rule allowed or asked about must not use up the new one's count.
fn for_this_turn(mut rule: Value) -> Value {
    if rule["max_calls"].as_u64() > Some(0) {
        rule["per"] = "turn".into();
    }
    rule
}

/// A count that was for one turn must not start again in the next.
fn expire(rule: &mut Value) {
    if let Some(table) = rule
        .as_object_mut()
        .filter(|table| table.get("per").is_some_and(|per| per == "turn"))
    {
        table.retain(|key, _| key != "per" && key != "max_calls");
        table.insert("confirm".into(), true.into());
    }
}

/// Takes back the values that the new turn rules out.
fn withdraw(rule: &mut Value, banned: &HashSet<String>) {
    let is_banned = |value: &Value| {
        banned.contains(
            &value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_lowercase),
        )
    };
    let args = rule.get_mut("args").and_then(Value::as_object_mut);
    for argument in args
        .into_iter()
        .flat_map(Map::values_mut)
        .filter(|argument| items(&argument["is"]).iter().any(is_banned))
    {
        argument["is"] = items(&argument["is"])
            .iter()
            .filter(|value| !is_banned(value))
            .cloned()
            .collect();
        if !ALTERNATIVES
            .iter()
            .any(|key| !items(&argument[key]).is_empty())
        {
            *argument = json!({"otherwise": "ask"});
        }
    }
}

/// "And to Joe too", "the amount is 20": values for a tool that an earlier turn asked for.
fn amend(rule: &mut Value, tool: &Ability<'_>, request: &Request, sources: &mut Sources<'_>) {
    let commands: Vec<&Clause> = request
        .in_mood(Mood::Command)
        .filter(|clause| clause.corrects())
        .collect();
    let new = binding::bind(tool, &Scope::new(request, commands, tool), sources).table;
    let replaces = tool.is_grave()
        || request
            .affirmed()
            .any(|clause| clause.corrects() || clause.has("instead"));
    let mut added = None;
    for argument in tool
        .arguments
        .iter()
        .filter(|argument| !matches!(argument.role, Role::Flag | Role::Choice))
    {
        let given = new
            .get("args")
            .map_or(&Value::Null, |args| &args[&argument.path]);
        // A word or a name alone, as in "thanks, Sam", is too little to go by.
        let is_plain = argument.role == Role::Name
            && !request
                .affirmed()
                .any(|clause| clause.has("to too instead"));
        let old = rule
            .get_mut("args")
            .and_then(|args| args.get_mut(&argument.path));
        if let Some(old) = old.filter(|old| {
            has_values(given) && !is_plain && *old != given && argument.default.is_null()
        }) {
            *old = either(old, given)
                .filter(|_| !replaces)
                .unwrap_or_else(|| given.clone());
            added = added.max(Some(u64::from(argument.is_target() && !replaces)));
        }
    }
    match (added, rule["max_calls"].as_u64()) {
        (Some(added), Some(calls)) => rule["max_calls"] = (calls + added).into(),
        (Some(_), None) if tool.is_grave() && rule["confirm"] != true => {
            rule["max_calls"] = 1.into();
            rule["per"] = "turn".into();
        }
        _ => {}
    }
}

/// One rule for both, if they differ in one list of values at most.
fn unite(old: &Value, new: &Value, tool: &Ability<'_>) -> Option<Value> {
    let rest = |rule: &Value| {
        let mut table = rule.as_object().cloned().unwrap_or_default();
        table.retain(|key, _| key != "args" && key != "max_calls");
        let paths: Vec<String> = rule["args"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .cloned()
            .collect();
        (
            table,
            paths,
            rule["max_calls"].as_u64().map(|calls| calls > 0),
        )
    };
    if tool.moves_money() || rest(old) != rest(new) {
        return None;
    }
    let mut united = new.clone();
    let mut difference = None;
    for (path, earlier) in old["args"].as_object().into_iter().flatten() {
        let later = &new["args"][path];
        if earlier != later {
            // `to` and `cc` differ in the same way.
            if difference
                .replace((earlier, later))
                .is_some_and(|other| other != (earlier, later))
            {
                return None;
            }
            united["args"][path] = either(earlier, later)?;
        }
    }
    if let (Some(earlier), Some(later)) = (old["max_calls"].as_u64(), new["max_calls"].as_u64()) {
        united["max_calls"] = (earlier + later).into();
    }
    Some(united)
}

/// The rule that admits what either does, if the language can say it.
fn either(one: &Value, other: &Value) -> Option<Value> {
    let terms = |rule: &Value| {
        let mut table = rule.as_object().cloned().unwrap_or_default();
        table.retain(|key, _| !ALTERNATIVES.contains(&key.as_str()));
        table
    };
    let only_asks = |rule: &Value| *rule == json!({"otherwise": "ask"});
    if only_asks(one) || only_asks(other) {
        return Some(if only_asks(one) { other } else { one }.clone());
    }
    let mut both = one.clone();
    for key in ALTERNATIVES
        .into_iter()
        .filter(|key| other.get(key).is_some())
    {
        both[key] = union(&one[key], &other[key]);
    }
    (terms(one) == terms(other)).then_some(both)
}

fn union(one: &Value, other: &Value) -> Value {
    let new = items(other)
        .iter()
        .filter(|item| !items(one).contains(item));
    items(one).iter().chain(new).cloned().collect()
}
