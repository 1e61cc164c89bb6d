//! The conditions under which a turn lets one tool be called.

mod names;
mod scope;
mod values;
mod wording;

use coda_policy::Kind;
pub use scope::{Scope, banned};
use serde_json::{Map, Value, json};
use values::{Found, Search};

use crate::english::{self, concept};
use crate::plan::Sources;
use crate::request::{Form, Shape, Token};
use crate::tools::{Ability, Argument, Effect, Role};

/// More values than this for one argument are a list that was pasted.
const MOST_VALUES: usize = 64;
const PLURALS: &str =
    "each every all everyone everybody everything both them these those twice times";
/// With one of these in the task, a date is not the agent's to choose.
const TIMES: &str = "today tomorrow tonight yesterday monday tuesday wednesday thursday friday \
    saturday sunday next week weekend month year morning afternoon evening noon later day days";

/// An entry of `allow`, and what is known about it.
pub struct Allowance {
    pub table: Map<String, Value>,
    /// Some argument says what the call acts on, and takes only given values or asks.
    pub is_pinned: bool,
}

/// Binds every argument of a tool that writes.
pub fn bind(tool: &Ability<'_>, scope: &Scope<'_>, sources: &mut Sources<'_>) -> Allowance {
    let found: Vec<Found> = tool
        .arguments
        .iter()
        .map(|argument| {
            Search {
                scope,
                tool,
                argument,
            }
            .run()
        })
        .collect();
    let each = || tool.arguments.iter().zip(&found);
    let is_pinned = tool.arguments.iter().any(Argument::is_target);
    let (mut args, mut free) = (Map::new(), Vec::new());
    let mut always_asks = false;
    let unless_linked = prose(scope);
    for (argument, found) in each() {
        let is_prose = matches!(argument.role, Role::Text | Role::Title)
            && (found.is_empty() || unless_linked.is_some());
        let rule = if is_prose {
            unless_linked.clone()
        } else if argument.role == Role::Date
            && found.is_empty()
            && is_incidental(tool, argument, scope)
        {
            Some(json!({"kind": "date", "otherwise": "ask"}))
        } else {
            let rule = rule(tool, argument, found, scope, sources);
            always_asks |= argument.is_required && !has_values(&rule);
            Some(rule)
        };
        match rule {
            Some(rule) => drop(args.insert(argument.path.clone(), rule)),
            None => free.push(argument.path.as_str()),
        }
    }

    let most = |test: fn(&Argument) -> bool| {
        each()
            .filter(|(argument, _)| test(argument))
            .map(|(_, found)| found.count)
            .max()
            .unwrap_or(0)
    };
    let calls = calls(
        tool,
        scope,
        most(Argument::is_target).max(most(|argument| argument.role == Role::Amount)),
    );
    // A policy cannot say which sum goes with which payee.
    let is_crossed =
        most(Argument::is_target) > 1 && most(|argument| argument.role == Role::Amount) > 1;
    let confirm = tool.profile.confirm || tool.moves_money() && (calls.is_none() || is_crossed);
    let mut table = Map::new();
    if confirm {
        table.insert("confirm".into(), true.into());
    } else if let Some(calls) =
        calls.filter(|_| !always_asks && (!tool.is_local || tool.moves_money()))
    {
        table.insert("max_calls".into(), calls.into());
    }
    if tool.is_local && !free.is_empty() {
        table.insert("links".into(), "any".into());
    }
    Allowance {
        table: with_arguments(table, args, &free),
        is_pinned,
    }
}

/// Binds the arguments through which a tool that reads could do more.
pub fn bind_outlets(
    tool: &Ability<'_>,
    scope: &Scope<'_>,
    sources: &mut Sources<'_>,
) -> Map<String, Value> {
    let (outlets, others): (Vec<&Argument>, Vec<&Argument>) = tool
        .arguments
        .iter()
        .partition(|argument| argument.is_outlet());
    let mut args = Map::new();
    for argument in outlets {
        let mut found = Found::default();
        match argument.role {
            Role::Url => {
                found.kind = Some(Kind::Url);
                let wanted = scope.everywhere().filter(|one| !one.is_subject);
                found
                    .values
                    .extend(wanted.filter_map(|one| one.typed(Kind::Url).cloned()));
                // The task's own pages do not rule out the ones that it leads to.
                found.is_guess = true;
            }
            Role::Code => found.values.extend(
                scope
                    .everywhere()
                    .filter(|one| one.form == Form::Single(Shape::Name))
                    .map(|one| one.text.as_str().into()),
            ),
            _ if argument.is_named("method") => found.values.extend(["GET".into(), "get".into()]),
            Role::Path => {}
            _ => found.values.extend(
                scope
                    .everywhere()
                    .filter(|one| one.typed(Kind::Url).is_some())
                    .map(|one| one.text.as_str().into()),
            ),
        }
        args.insert(
            argument.path.clone(),
            rule(tool, argument, &found, scope, sources),
        );
    }
    let free: Vec<&str> = others
        .iter()
        .map(|argument| argument.path.as_str())
        .collect();
    let table = Map::from_iter(
        tool.profile
            .confirm
            .then(|| ("confirm".into(), true.into())),
    );
    with_arguments(table, args, &free)
}

/// Whether a rule lets any value pass unasked.
pub fn has_values(rule: &Value) -> bool {
    ["is", "from", "like", "max"]
        .iter()
        .any(|key| rule.get(key).is_some())
}

/// A glob that matches `text` alone.
pub fn literal_glob(text: &str) -> String {
    text.chars()
        .map(|c| {
            if "*?{[".contains(c) {
                format!("[{c}]")
            } else {
                c.into()
            }
        })
        .collect()
}

fn with_arguments(
    mut table: Map<String, Value>,
    args: Map<String, Value>,
    free: &[&str],
) -> Map<String, Value> {
    if !free.is_empty() {
        table.insert("free".into(), free.into());
    }
    if !args.is_empty() {
        table.insert("args".into(), args.into());
    }
    table
}

/// The rule for an argument: the task's values, else the profile's sources, and otherwise ask.
fn rule(
    tool: &Ability<'_>,
    argument: &Argument,
    found: &Found,
    scope: &Scope<'_>,
    sources: &mut Sources<'_>,
) -> Value {
    let needs_more = found.is_empty() || found.is_guess;
    let drawn = sources.draw(tool, argument, scope, needs_more);
    let is_guess = found.is_guess && argument.role == Role::Name;
    let mut values: Vec<Value> = Vec::new();
    let given = found.values.iter().filter(|_| {
        found.values.len() <= MOST_VALUES
            && !(is_guess
                && (!drawn.is_empty() || tool.effect == Effect::Destroy && found.values.len() > 1))
    });
    // An argument that is left out is judged by its default.
    let defaults = argument
        .default
        .as_array()
        .map_or(std::slice::from_ref(&argument.default), Vec::as_slice);
    let defaults = defaults.iter().filter(|value| {
        value.is_number()
            || value.is_boolean()
            || value.as_str().is_some_and(|text| !text.is_empty())
    });
    let is_of_kind = |value: &Value, kind: Kind| {
        value
            .as_str()
            .map_or(kind == Kind::Number && value.is_number(), |text| {
                kind.normalize(text).is_some()
            })
    };
    let kind = found
        .kind
        .filter(|kind| defaults.clone().all(|value| is_of_kind(value, *kind)));
    // Where the task chooses, the default is not what it asked for.
    let is_overruled = matches!(argument.role, Role::Flag | Role::Choice) && !found.is_empty()
        || found.ceiling.is_some();
    for value in given.chain(defaults.filter(|_| !is_overruled)) {
        if !values.contains(value) && is_writable(value) {
            values.push(value.clone());
        }
    }

    let mut rule = Map::new();
    let mut put = |key: &str, value: Value| {
        if !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()) {
            rule.insert(key.into(), value);
        }
    };
    let has_text = values.iter().any(Value::is_string) || !found.globs.is_empty();
    let bounds = argument.role == Role::Amount
        && values.is_empty()
        && found.ceiling.is_none()
        && drawn.len() == 1;
    let is_bound = !values.is_empty() || !drawn.is_empty() || found.ceiling.is_some();
    put("is", values.into());
    put("like", found.globs.clone().into());
    put("max", found.ceiling.clone().into());
    put(
        if bounds { "max" } else { "from" },
        if bounds {
            drawn[0].as_str().into()
        } else {
            drawn.into()
        },
    );
    put("kind", json!(kind.filter(|_| is_bound)));
    put(
        "ignore_case",
        (has_text && matches!(argument.role, Role::Name | Role::Title))
            .then_some(true)
            .into(),
    );
    // Leaving out a switch that the task names would turn it off.
    let is_demanded =
        argument.role == Role::Flag && found.values == [true] && argument.default.is_null();
    put(
        "required",
        (is_demanded && !argument.is_required)
            .then_some(true)
            .into(),
    );
    put("otherwise", "ask".into());
    rule.into()
}

/// TOML has no integer past 64 signed bits.
fn is_writable(value: &Value) -> bool {
    value.is_string() || value.is_boolean() || value.is_i64() || value.is_f64()
}

/// Prose is free, but the link rule trusts the whole task, so a pasted link must ask.
pub fn prose(scope: &Scope<'_>) -> Option<Value> {
    let own: Vec<&Value> = scope
        .everywhere()
        .filter_map(|one| one.typed(Kind::Url))
        .collect();
    let links = scope
        .request
        .foreign_links
        .iter()
        .filter(|link| !own.contains(link));
    let site = |link: &str| {
        Some(
            link.rsplit("//")
                .next()?
                .split(['/', '?', '#'])
                .next()?
                .to_lowercase(),
        )
    };
    let mut globs: Vec<String> = links
        .filter_map(|link| site(link.as_str()?))
        .map(|site| format!("*{}*", literal_glob(&site)))
        .collect();
    globs.sort();
    globs.dedup();
    match globs.len() {
        0 => None,
        1..=MOST_VALUES => Some(json!({"except": globs, "otherwise": "ask"})),
        _ => Some(json!({"otherwise": "ask"})),
    }
}

/// Whether a date is only the stamp that a payment must carry, and the task says nothing of time.
fn is_incidental(tool: &Ability<'_>, argument: &Argument, scope: &Scope<'_>) -> bool {
    argument.is_required
        && tool.moves_money()
        && !scope.commands.iter().any(|command| command.has(TIMES))
}

/// How many calls the commands can need, if they say.
fn calls(tool: &Ability<'_>, scope: &Scope<'_>, things: usize) -> Option<usize> {
    let mut calls = 0;
    for command in &scope.commands {
        let head = command.parts().0;
        let is_plural =
            |word: &str| english::singular(word) != word && tool.is_about(&concept(word));
        // "Pay them" is one payee as often as several.
        let counts = |token: &&Token| !(tool.moves_money() && token.is("them"));
        if head
            .iter()
            .filter(counts)
            .any(|token| token.is(PLURALS) || is_plural(&token.word))
        {
            return None;
        }
        calls += 1 + head
            .iter()
            .filter(|token| token.is("and") && !tool.moves_money())
            .count();
    }
    Some(calls.max(things).max(1))
}
