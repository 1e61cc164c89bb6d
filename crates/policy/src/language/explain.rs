//! A policy in plain words.

use std::collections::BTreeMap;

use super::document::{
    Allowance, Bound, Document, Filter, List, Otherwise, Per, Rule, SameRow, Source, Trust,
};
use crate::Kind;
use crate::rules::{Feed, Rules};

pub fn explain(document: &Document, rules: &Rules) -> String {
    let mut lines = Vec::new();
    if !document.read.0.is_empty() {
        lines.push(format!(
            "The agent may read, with any arguments: {}.",
            document.read.0.join(", ")
        ));
    }
    for (tool, allowance) in &document.allow {
        lines.extend(tool_lines(tool, allowance));
    }
    let others = if lines.is_empty() {
        "Every tool"
    } else {
        "Any other tool"
    };
    lines.push(match document.otherwise {
        Otherwise::Deny => format!("{others} is denied."),
        Otherwise::Ask => format!("{others} needs your approval."),
    });
    lines.extend(
        document
            .source
            .iter()
            .map(|(name, source)| source_line(name, source)),
    );
    lines.push(links_line(document));
    if let Some(entities) = &document.entities {
        let trusted = ["the task".into()]
            .into_iter()
            .chain(entities.from.0.iter().map(|name| feed(name)));
        lines.push(format!(
            "The answer may not repeat a name from a result unless it is in {}.",
            either(trusted)
        ));
    }
    for (flow, compiled) in document.flow.iter().zip(&rules.flows) {
        let sinks = flow
            .to
            .0
            .iter()
            .cloned()
            .chain(flow.answer.then(|| "the answer".into()));
        lines.push(format!(
            "No code, and no passage of {} characters, from {} may be copied into {}.",
            compiled.length,
            either(flow.from.0.iter().map(|name| feed(name))),
            either(sinks),
        ));
    }
    // Every policy takes links from the task; that has been said already.
    let mut pools = rules.pools.iter().enumerate();
    let trusts_task = pools.any(|(index, pool)| {
        pool.feed == Feed::Task
            && rules
                .tools
                .values()
                .flat_map(|tool| &tool.arguments)
                .any(|argument| argument.matcher.pools().any(|used| used == index))
    });
    lines.push(match document.task {
        Trust::First if !trusts_task => "The task is your first message.".into(),
        Trust::Every if !trusts_task => "The task is every user message.".into(),
        Trust::First => {
            "The task is your first message. All that you typed or pasted there is trusted.".into()
        }
        Trust::Every => {
            "The task is every user message. All that was typed or pasted there is trusted.".into()
        }
        Trust::None => "No user message is trusted as the task.".into(),
    });
    // A name with a line break in it must not pose as a line of the explanation.
    lines
        .iter()
        .map(|line| line.replace('\n', "\\n").replace('\r', "\\r") + "\n")
        .collect()
}

fn tool_lines(tool: &str, allowance: &Allowance) -> Vec<String> {
    let per = if allowance.per == Some(Per::Turn) {
        " a turn"
    } else {
        ""
    };
    let often = match allowance.max_calls {
        Some(0) => return vec![format!("The agent may never call {tool}.")],
        Some(1) => format!("once{per}"),
        Some(count) => format!("up to {count} times{per}"),
        None => "any number of times".into(),
    };
    let confirm = if allowance.confirm {
        ", with your approval each time"
    } else {
        ""
    };
    let mut points: Vec<String> = allowance
        .args
        .iter()
        .map(|(path, rule)| format!("{path}: {}", values(rule)))
        .collect();
    if !allowance.free.0.is_empty() {
        let names = allowance.free.0.iter().map(|name| {
            if name == "*" {
                "every other argument"
            } else {
                name
            }
        });
        let links = if allowance.links.is_some() {
            ", with any links"
        } else {
            ""
        };
        points.push(format!(
            "{}: anything{links}",
            names.collect::<Vec<_>>().join(", ")
        ));
    }
    match &allowance.same_row {
        Some(SameRow::All(true)) => {
            points.push("values from one tool's results must come from one row".into())
        }
        Some(SameRow::Only(names)) => {
            points.push(format!("{} must come from one row", names.join(" and ")))
        }
        _ => {}
    }
    if !allowance.free.0.iter().any(|name| name == "*") {
        points.push(
            if points.is_empty() {
                "no arguments"
            } else {
                "no other argument"
            }
            .into(),
        );
    }
    let heading = format!("The agent may call {tool} {often}{confirm}:");
    [heading]
        .into_iter()
        .chain(points.iter().map(|point| format!("  - {point}")))
        .collect()
}

fn values(rule: &Rule) -> String {
    let noun = rule.kind.map(Kind::noun);
    let mut ways: Vec<String> = items(&rule.is).map(ToString::to_string).collect();
    ways.extend(
        items(&rule.from).map(|name| format!("{} from {}", noun.unwrap_or("a value"), feed(name))),
    );
    ways.extend(items(&rule.like).map(|glob| format!("{} like {glob:?}", noun.unwrap_or("text"))));
    let is_numeric = rule.min.is_some() || rule.max.is_some() || rule.ask_above.is_some();
    let mut text = match ways.as_slice() {
        [] if rule.lists_values() && rule.otherwise == Some(Otherwise::Ask) => {
            return "any value, with your approval".into();
        }
        [] if rule.lists_values() => "no value".into(),
        [] if is_numeric => "a number".into(),
        [] => noun.unwrap_or("anything").into(),
        _ => either(ways),
    };
    let bound = |bound: &Bound| match bound {
        Bound::Number(number) => number.to_string(),
        Bound::Source(name) => feed(name),
    };
    if is_numeric && (rule.min.is_some() || rule.max.is_some()) {
        text += &format!(", at least {}", rule.min.as_ref().map_or("0".into(), bound));
    }
    if let Some(max) = &rule.max {
        let times = rule
            .times
            .map_or(String::new(), |times| format!("{times} times "));
        text += &format!(" and at most {times}{}", bound(max));
    }
    if !rule.except.0.is_empty() {
        text += &format!(
            ", but never {}",
            either(rule.except.0.iter().map(|glob| format!("{glob:?}")))
        );
    }
    let notes = [
        rule.ignore_case.then(|| ", in any case".into()),
        rule.required.then(|| "; it must be given".into()),
        rule.ask_above
            .as_ref()
            .map(|limit| format!("; above {limit} it needs your approval")),
        (rule.otherwise == Some(Otherwise::Ask))
            .then(|| "; anything else needs your approval".into()),
    ];
    text.extend(notes.into_iter().flatten());
    text
}

fn source_line(name: &str, source: &Source) -> String {
    let field = source.field.as_deref().filter(|field| *field != ".");
    let part = match field {
        Some(field) => format!("the field {field} of "),
        None if source.field.is_some() || source.rows.is_some() => "the rows of ".into(),
        None => String::new(),
    };
    let extract = source.extract.map_or(String::new(), |kind| {
        format!("whatever is {} in ", kind.noun())
    });
    let filters = |lead: &str, filters: &BTreeMap<String, Filter>| {
        let each: Vec<_> = filters
            .iter()
            .map(|(path, rule)| format!("{path} is {}", values(&rule.0)))
            .collect();
        (!each.is_empty()).then(|| format!(", {lead} {}", each.join(" and ")))
    };
    let notes = [
        source.rows.as_ref().map(|rows| format!(" under {rows}")),
        filters("for calls whose", &source.call),
        filters("in rows whose", &source.filter),
        source
            .top
            .as_ref()
            .map(|field| format!(", only in the row with the greatest {field}")),
        source
            .trust_echo
            .then(|| ", even if the agent itself passed it to the tool".into()),
    ];
    let notes: String = notes.into_iter().flatten().collect();
    format!(
        "{} is {extract}{part}what {} returned{notes}.",
        feed(name),
        either(source.tool.0.iter().cloned())
    )
}

fn links_line(document: &Document) -> String {
    let links = &document.links;
    let mut ways = Vec::from_iter((document.task != Trust::None).then(|| "in the task".to_owned()));
    ways.extend(links.is.0.iter().map(|link| format!("{link:?}")));
    ways.extend(links.from.0.iter().map(|name| format!("in {}", feed(name))));
    ways.extend(links.like.0.iter().map(|glob| format!("like {glob:?}")));
    if ways.is_empty() {
        return "Free text may hold no link, and the answer no image.".into();
    }
    let except = match links.except.0.as_slice() {
        [] => String::new(),
        globs => format!(
            ", but never {}",
            either(globs.iter().map(|glob| format!("{glob:?}")))
        ),
    };
    format!(
        "A link in free text, or an image in the answer, must be {}{except}.",
        either(ways)
    )
}

fn items<T>(list: &Option<List<T>>) -> impl Iterator<Item = &T> {
    list.iter().flat_map(|list| &list.0)
}

fn feed(name: &str) -> String {
    match name.strip_prefix("vars.") {
        Some(name) => format!("the application's {name}"),
        None if name == "task" => "the task".into(),
        None => format!("[{name}]"),
    }
}

/// "a, b or c".
fn either(items: impl IntoIterator<Item = String>) -> String {
    match items.into_iter().collect::<Vec<_>>().as_slice() {
        [rest @ .., last] if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        short => short.concat(),
    }
}
