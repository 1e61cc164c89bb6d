//! Rules that load but cannot do what their author meant.

use std::collections::HashSet;

use coda_conversation::Tool;

use super::document::{Allowance, Document, Otherwise};
use super::error::{Key, Problem, suggestion};
use crate::evidence::Evidence;
use crate::rules::{Access, Feed, Gate, Rules};
use crate::schema::Outline;

pub fn lint(document: &Document, rules: &Rules, tools: &[Tool]) -> Vec<Problem> {
    let mut problems = Vec::new();
    never_matching(document, rules, &mut problems);
    if !tools.is_empty() {
        missing_tools(document, rules, tools, &mut problems);
        for tool in tools {
            missing_arguments(document, rules, tool, &mut problems);
        }
    }
    problems
}

fn never_matching(document: &Document, rules: &Rules, problems: &mut Vec<Problem>) {
    let nothing = Evidence::empty(rules);
    for (tool, rule) in &rules.tools {
        for argument in &rule.arguments {
            let key = Key::of(&["allow", tool, "args", &argument.path]);
            let matcher = &argument.matcher;
            if matcher.pools().next().is_some() || argument.otherwise == Otherwise::Ask {
                continue;
            }
            if matcher.why_empty(nothing.view(rules)).is_some() {
                problems.push(key.problem("this allows no value"));
            }
            for value in matcher
                .literals()
                .filter(|value| matcher.admit(value, nothing.view(rules)).is_err())
            {
                problems.push(key.and("is").problem(format!(
                    "{value} can never pass this rule's `min`, `max` or `except`"
                )));
            }
        }
    }
    for (index, (name, source)) in document.source.iter().enumerate() {
        let key = Key::of(&["source", name]);
        let feed = Feed::Source(index);
        let authorises = !rules.pools_of(&feed).is_empty()
            || rules.entities.iter().any(|used| used.contains(&feed));
        if !authorises && !nothing.secrets.covers(Some(&feed)) {
            problems.push(key.problem("no rule uses this source"));
        }
        let is_denied = |tool: &&String| {
            !tool.contains(['*', '?'])
                && matches!(rules.access(tool), Access::Unlisted(Otherwise::Deny))
        };
        for tool in source
            .tool
            .0
            .iter()
            .filter(|_| authorises)
            .filter(is_denied)
        {
            problems.push(key.and("tool").problem(format!(
                "`{tool}` is in neither `read` nor `allow`, so its results never count"
            )));
        }
    }
}

fn missing_tools(document: &Document, rules: &Rules, tools: &[Tool], problems: &mut Vec<Problem>) {
    let names = || tools.iter().map(|tool| tool.name.as_str());
    let declared: HashSet<&str> = names().collect();
    let mut lists = vec![(Key::of(&["read"]), &document.read, &rules.read)];
    for ((name, source), compiled) in document.source.iter().zip(&rules.sources) {
        lists.push((
            Key::of(&["source", name, "tool"]),
            &source.tool,
            &compiled.tools,
        ));
    }
    for (index, (flow, compiled)) in document.flow.iter().zip(&rules.flows).enumerate() {
        lists.push((
            Key::of(&["flow"]).and(index).and("to"),
            &flow.to,
            &compiled.to,
        ));
    }
    let lacks = |name: &str| format!("there is no tool `{name}`{}", suggestion(name, names()));
    for (key, written, globs) in lists {
        for (name, glob) in written.0.iter().zip(globs) {
            if !declared.contains(name.as_str()) && !names().any(|tool| glob.matches_name(tool)) {
                problems.push(key.problem(lacks(name)));
            }
        }
    }
    for name in document
        .allow
        .keys()
        .filter(|name| !declared.contains(name.as_str()))
    {
        problems.push(Key::of(&["allow", name]).problem(lacks(name)));
    }
    problems.extend(
        tools
            .iter()
            .filter_map(|tool| rules.unsafe_read(tool))
            .map(|why| Key::of(&["read"]).problem(why)),
    );
}

fn missing_arguments(document: &Document, rules: &Rules, tool: &Tool, problems: &mut Vec<Problem>) {
    let outline = Outline::of(&tool.parameters);
    let mut expect = |key: Key, path: &str| {
        let steps: Vec<&str> = path.split('.').take_while(|step| *step != "*").collect();
        if !outline.may_hold(&steps) && !outline.may_hold(&[path]) {
            let hint = suggestion(path, outline.names());
            problems.push(key.problem(format!("`{}` has no argument `{path}`{hint}", tool.name)));
        }
    };
    for ((name, source), compiled) in document.source.iter().zip(&rules.sources) {
        for path in source
            .call
            .keys()
            .filter(|_| compiled.tools.len() == 1 && compiled.reads(&tool.name))
        {
            expect(Key::of(&["source", name, "call", path]), path);
        }
    }
    let (Some(Allowance { args, free, .. }), Some(rule)) =
        (document.allow.get(&tool.name), rules.tools.get(&tool.name))
    else {
        return;
    };
    let key = Key::of(&["allow", &tool.name]);
    args.keys()
        .for_each(|path| expect(key.and("args").and(path), path));
    free.0.iter().for_each(|path| expect(key.and("free"), path));
    for name in outline.required() {
        let node = rule.root.child(name);
        if node.gate == Gate::Closed && node.is_leaf() {
            problems.push(key.problem(format!(
                "`{}` requires `{name}`, which is in neither `args` nor `free`",
                tool.name
            )));
        }
    }
}
