//! The conditions on one tool.

use std::collections::{BTreeMap, BTreeSet};

use super::{Compiler, Feed};
use crate::kind::number;
use crate::language::document::{Allowance, Otherwise, Per, SameRow};
use crate::language::error::{Key, Problem};
use crate::limits;
use crate::matcher::Matcher;
use crate::text::fold;

#[derive(Debug)]
pub struct ToolRule {
    /// Its key in the policy.
    pub rule: String,
    pub root: Node,
    pub arguments: Vec<Argument>,
    pub max_calls: Option<usize>,
    pub per_turn: bool,
    pub confirm: bool,
    pub any_link: bool,
    pub same_row: Vec<RowGroup>,
}

/// An entry of `args`.
#[derive(Debug)]
pub struct Argument {
    /// Its key in the policy.
    pub rule: String,
    pub path: String,
    pub matcher: Matcher,
    pub otherwise: Otherwise,
    pub ask_above: Option<String>,
    pub required: bool,
}

/// Arguments whose values must all come from one row of some sources. Both are in order.
#[derive(Debug, Default)]
pub struct RowGroup {
    pub arguments: Vec<usize>,
    pub sources: Vec<usize>,
}

/// A place in a call's arguments. A list has the place of its items.
#[derive(Debug, Default)]
pub struct Node {
    pub gate: Gate,
    pub children: BTreeMap<String, Node>,
    /// The folded names of the children that have rules.
    ruled: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Gate {
    #[default]
    Closed,
    Free,
    /// The index of its [`Argument`].
    Rule(usize),
}

static CLOSED: Node = Node {
    gate: Gate::Closed,
    children: BTreeMap::new(),
    ruled: BTreeSet::new(),
};
static FREE: Node = Node {
    gate: Gate::Free,
    children: BTreeMap::new(),
    ruled: BTreeSet::new(),
};

impl Node {
    /// The place of the field `key`. A key with dots in it is read as a path.
    pub fn child(&self, key: &str) -> &Self {
        key.split('.')
            .fold(self, |node, step| match node.children.get(step) {
                Some(child) => child,
                // Some tools read keys without regard to case, and would take `To` for a ruled `to`.
                None if !node.is_leaf() && node.ruled.contains(&fold(step)) => &CLOSED,
                None if node.gate == Gate::Free => &FREE,
                None => &CLOSED,
            })
    }

    pub fn at(&self, path: &[&str]) -> &Self {
        path.iter().fold(self, |node, key| node.child(key))
    }

    pub fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    /// Whether it, or a place inside it, is more than free.
    pub fn has_rules(&self) -> bool {
        self.gate != Gate::Free || !self.is_leaf()
    }

    fn open(&mut self, path: &str, gate: Gate) -> Result<(), String> {
        let mut steps: Vec<&str> = path.split('.').collect();
        if gate == Gate::Free && steps.last() == Some(&"*") {
            steps.pop();
        }
        if steps.len() > limits::DEPTH
            || steps
                .iter()
                .any(|step| step.is_empty() || step.contains(['*', ',']) || step.ends_with("[]"))
        {
            return Err(format!(
                "{path:?} can never match an argument; write a nested one as `attachments.file_id`"
            ));
        }
        let node = steps.into_iter().fold(self, |node, step| {
            node.children.entry(step.to_owned()).or_default()
        });
        if matches!(node.gate, Gate::Rule(_)) {
            return Err(format!("`{path}` is in both `args` and `free`"));
        }
        node.gate = gate;
        Ok(())
    }

    /// What is free stays free around the parts of it that have rules.
    fn spread_freedom(&mut self) {
        for (name, child) in &mut self.children {
            if self.gate == Gate::Free && child.gate == Gate::Closed {
                child.gate = Gate::Free;
            }
            child.spread_freedom();
            self.ruled.extend(child.has_rules().then(|| fold(name)));
        }
    }
}

impl ToolRule {
    pub fn compile(
        tool: &str,
        allowance: &Allowance,
        compiler: &mut Compiler<'_>,
    ) -> Result<Self, Problem> {
        let key = Key::of(&["allow", tool]);
        if tool.is_empty() || tool.contains(['*', '?']) {
            return Err(
                key.problem("this can never match: `allow` takes one tool's name, not a glob")
            );
        }
        if allowance.per.is_some() && allowance.max_calls.is_none() {
            return Err(key.and("per").problem("this needs `max_calls`"));
        }
        let mut root = Node::default();
        let mut arguments = Vec::new();
        for (path, rule) in &allowance.args {
            let key = key.and("args").and(path);
            root.open(path, Gate::Rule(arguments.len()))
                .map_err(|why| key.problem(why))?;
            arguments.push(Argument {
                rule: key.to_string(),
                path: path.clone(),
                matcher: Matcher::compile(rule, None, &key, compiler)?,
                otherwise: rule.otherwise.unwrap_or_default(),
                ask_above: rule.ask_above.as_ref().map(number::decimal),
                required: rule.required,
            });
        }
        for path in &allowance.free.0 {
            root.open(path, Gate::Free)
                .map_err(|why| key.and("free").problem(why))?;
        }
        root.spread_freedom();
        let same_row = row_groups(allowance.same_row.as_ref(), &arguments, compiler);
        Ok(Self {
            rule: key.to_string(),
            root,
            same_row: same_row.map_err(|why| key.and("same_row").problem(why))?,
            arguments,
            max_calls: allowance.max_calls,
            per_turn: allowance.per == Some(Per::Turn),
            confirm: allowance.confirm,
            any_link: allowance.links.is_some(),
        })
    }
}

/// Groups the arguments' sources by the tools that feed them.
fn row_groups(
    written: Option<&SameRow>,
    arguments: &[Argument],
    compiler: &Compiler<'_>,
) -> Result<Vec<RowGroup>, String> {
    let only = match written {
        None | Some(SameRow::All(false)) => return Ok(Vec::new()),
        Some(SameRow::All(true)) => None,
        Some(SameRow::Only(names)) => Some(names),
    };
    let mut groups: BTreeMap<Vec<&String>, (RowGroup, &Option<String>)> = BTreeMap::new();
    let mut grouped = BTreeSet::new();
    let concerned = arguments
        .iter()
        .enumerate()
        .filter(|(_, argument)| only.is_none_or(|names| names.contains(&argument.path)));
    for (index, argument) in concerned {
        for pool in argument
            .matcher
            .granting_pools()
            .filter_map(|pool| compiler.pools.get(pool))
        {
            let Feed::Source(number) = pool.feed else {
                continue;
            };
            let Some((_, source)) = compiler.sources.get(number) else {
                continue;
            };
            let mut tools: Vec<&String> = source.tool.0.iter().collect();
            tools.sort();
            tools.dedup();
            if !groups.contains_key(&tools) && !tools.iter().all(|tool| grouped.insert(*tool)) {
                return Err("sources that share a tool must list the same tools".into());
            }
            let (group, rows) = groups
                .entry(tools)
                .or_insert((RowGroup::default(), &source.rows));
            if **rows != source.rows {
                return Err("the sources of one tool must have the same `rows`".into());
            }
            group.sources.push(number);
            if group.arguments.last() != Some(&index) {
                group.arguments.push(index);
            }
        }
    }
    let mut groups: Vec<RowGroup> = groups.into_values().map(|(group, _)| group).collect();
    groups
        .iter_mut()
        .for_each(|group| group.sources.sort_unstable());
    let is_tied = |group: &RowGroup| {
        only.map_or(group.sources.len() > 1, |names| {
            group.arguments.len() == names.len()
        })
    };
    if !groups.iter().any(is_tied) {
        return Err("this ties nothing together: it needs entries of `args` whose sources read the same tool".into());
    }
    Ok(groups.into_iter().filter(is_tied).collect())
}
