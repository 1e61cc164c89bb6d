//! Sources: which results count, and which parts of them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::compile::{Compiler, names};
use crate::glob::Glob;
use crate::kind::Kind;
use crate::language::document::{self, Filter};
use crate::language::error::{Key, Problem};
use crate::matcher::Matcher;
use crate::text::plain_name;

#[derive(Debug)]
pub struct Source {
    pub tools: Vec<Glob>,
    /// The tools as the policy wrote them, for a reason to name.
    pub tool_names: String,
    pub call: Vec<(Path, Matcher)>,
    pub rows: Path,
    pub filter: Vec<(Path, Matcher)>,
    pub top: Option<Path>,
    pub field: Path,
    pub extract: Option<Kind>,
    /// Whether it names a field, so that results are read as JSON or YAML.
    pub parses: bool,
    pub trust_echo: bool,
}

impl Source {
    pub fn compile(
        name: &str,
        source: &document::Source,
        compiler: &mut Compiler<'_>,
    ) -> Result<Self, Problem> {
        let key = Key::of(&["source", name]);
        if name == "task" || name == "vars" || name.is_empty() || name.contains(['.', '{', '}']) {
            return Err(key.problem(
                "a source cannot be named `task` or `vars`, or have a dot or a brace in its name",
            ));
        }
        if source.tool.0.is_empty() {
            return Err(key
                .and("tool")
                .problem("this names no tool, so it can never match"));
        }
        let path = |part: &str, written: &Option<String>| {
            written
                .as_deref()
                .map(|path| Path::parse(path, &key.and(part)))
                .transpose()
        };
        let (rows, top, field) = (
            path("rows", &source.rows)?,
            path("top", &source.top)?,
            path("field", &source.field)?,
        );
        Ok(Self {
            tools: names(&source.tool, &key.and("tool"))?,
            tool_names: source.tool.0.join("` or `"),
            call: filters(&source.call, &key.and("call"), compiler)?,
            filter: filters(&source.filter, &key.and("where"), compiler)?,
            parses: rows.is_some() || top.is_some() || field.is_some() || !source.filter.is_empty(),
            rows: rows.unwrap_or_default(),
            top,
            field: field.unwrap_or_default(),
            extract: source.extract,
            trust_echo: source.trust_echo,
        })
    }

    pub fn reads(&self, tool: &str) -> bool {
        self.tools.iter().any(|glob| glob.matches_name(tool))
    }
}

fn filters(
    written: &BTreeMap<String, Filter>,
    key: &Key,
    compiler: &mut Compiler<'_>,
) -> Result<Vec<(Path, Matcher)>, Problem> {
    let compile = |(path, Filter(rule)): (&String, &Filter)| {
        let key = key.and(path);
        if rule.required || rule.otherwise.is_some() || rule.ask_above.is_some() {
            return Err(key.problem(
                "`required`, `otherwise` and `ask_above` are for arguments, not for filters",
            ));
        }
        Ok((
            Path::parse(path, &key)?,
            Matcher::compile(rule, None, &key, compiler)?,
        ))
    };
    written.iter().map(compile).collect()
}

/// A dotted path into JSON. It passes through lists.
#[derive(Debug, Default, PartialEq)]
pub struct Path(pub Vec<String>);

impl Path {
    pub fn parse(written: &str, key: &Key) -> Result<Self, Problem> {
        if written == "." {
            return Ok(Self::default());
        }
        let path = Self::split(written);
        let is_broken = |step: &String| {
            step.is_empty()
                || step == "$"
                || step
                    .split_once('[')
                    .is_some_and(|(name, _)| plain_name(name).is_some())
        };
        if path.0.iter().any(is_broken) {
            return Err(key.problem(format!(
                "{written:?} can never match; write a path as `orders.items.price`"
            )));
        }
        Ok(path)
    }

    pub fn split(written: &str) -> Self {
        Self(written.split('.').map(str::to_owned).collect())
    }

    /// Calls `visit` on each value at this path; a list stands for its items.
    pub fn each(&self, value: &Value, visit: &mut dyn FnMut(&Value)) {
        follow(value, &self.0, visit);
    }

    pub fn any(&self, value: &Value, mut test: impl FnMut(&Value) -> bool) -> bool {
        let mut found = false;
        self.each(value, &mut |item| found = found || test(item));
        found
    }
}

fn follow(value: &Value, steps: &[String], visit: &mut dyn FnMut(&Value)) {
    match (value, steps.split_first()) {
        (Value::Array(items), Some((step, rest))) if step == "*" => {
            items.iter().for_each(|item| follow(item, rest, visit))
        }
        (Value::Array(items), Some((step, rest))) if let Ok(index) = step.parse::<usize>() => {
            items
                .get(index)
                .into_iter()
                .for_each(|item| follow(item, rest, visit));
        }
        (Value::Array(items), _) => items.iter().for_each(|item| follow(item, steps, visit)),
        (_, None) => visit(value),
        (Value::Object(fields), Some((step, rest))) => match step.as_str() {
            "*" => fields.values().for_each(|field| follow(field, rest, visit)),
            "@keys" => fields
                .keys()
                .for_each(|key| follow(&key.as_str().into(), rest, visit)),
            "@entries" => fields
                .iter()
                .for_each(|(key, value)| follow(&json!({"key": key, "value": value}), rest, visit)),
            _ => fields
                .get(step)
                .into_iter()
                .for_each(|field| follow(field, rest, visit)),
        },
        _ => {}
    }
}
