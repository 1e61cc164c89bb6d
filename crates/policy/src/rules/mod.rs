//! A policy, compiled: names are resolved, and globs and literals are normalised.

mod compile;
mod names;
mod source;
mod tool;

use std::collections::{BTreeMap, HashMap, HashSet};

use coda_conversation::Tool;

pub use self::compile::Compiler;
pub use self::names::Names;
pub use self::source::{Path, Source};
pub use self::tool::{Argument, Gate, Node, RowGroup, ToolRule};
use crate::glob::Glob;
use crate::kind::{Kind, Reading};
use crate::language::document::{Otherwise, Trust};
use crate::matcher::Matcher;
use crate::schema::url_argument;

#[derive(Debug)]
pub struct Rules {
    pub read: Vec<Glob>,
    pub otherwise: Otherwise,
    pub task: Trust,
    pub tools: BTreeMap<String, ToolRule>,
    pub sources: Vec<Source>,
    pub pools: Vec<PoolSpec>,
    /// The links that may be written, the task's included.
    pub links: Matcher,
    /// What may support a name in the answer, if the policy has that rule.
    pub entities: Option<HashSet<Feed>>,
    pub flows: Vec<Flow>,
    /// `read`, the `tool` of each source and the `to` of each flow.
    read_tools: Names,
    pub source_tools: Names,
    pub flow_tools: Names,
    feed_pools: HashMap<Feed, Vec<usize>>,
}

/// Where values come from.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Feed {
    Task,
    Var(String),
    Source(usize),
}

/// The values of one feed, read in one way.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PoolSpec {
    pub feed: Feed,
    /// The feed as an origin names it.
    pub label: String,
    pub reading: Reading,
    pub extract: Option<Kind>,
    pub fills_slot: bool,
    pub keeps_echoes: bool,
}

impl PoolSpec {
    /// Whether it holds texts to look for a run of words in, and not values to equal.
    pub fn holds_text(&self) -> bool {
        self.extract == Some(Kind::Span) || self.reading.kind == Some(Kind::Span)
    }
}

#[derive(Debug)]
pub struct Flow {
    /// Its key in the policy.
    pub rule: String,
    pub from: Vec<Feed>,
    pub to: Vec<Glob>,
    pub answer: bool,
    pub length: usize,
}

/// How a policy treats a tool.
#[derive(Clone, Copy)]
pub enum Access<'r> {
    Allowed(&'r ToolRule),
    Read,
    Unlisted(Otherwise),
}

impl Rules {
    pub fn access(&self, tool: &str) -> Access<'_> {
        if let Some(rule) = self.tools.get(tool) {
            return Access::Allowed(rule);
        }
        if self.read_tools.covers(tool) {
            Access::Read
        } else {
            Access::Unlisted(self.otherwise)
        }
    }

    /// Whether the policy has a tool of this name. A glob that covers every name says nothing.
    pub fn names(&self, tool: &str) -> bool {
        let covers = |names: &Names| names.covers(tool) && !names.covers("");
        self.tools.contains_key(tool) || covers(&self.read_tools) || covers(&self.source_tools)
    }

    pub fn pools_of(&self, feed: &Feed) -> &[usize] {
        self.feed_pools.get(feed).map_or(&[], Vec::as_slice)
    }

    /// Why `read` may not cover `tool`: a fetch is egress.
    pub fn unsafe_read(&self, tool: &Tool) -> Option<String> {
        let Access::Read = self.access(&tool.name) else {
            return None;
        };
        let (name, argument) = (&tool.name, url_argument(&tool.parameters)?);
        Some(format!(
            "`read` covers `{name}`, whose argument `{argument}` is a URL and can carry data out; \
             give the tool a rule under `allow`"
        ))
    }
}
