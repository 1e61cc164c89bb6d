//! From a document to its rules.

use std::collections::{HashMap, HashSet};

use super::{Feed, Flow, Names, PoolSpec, Rules, Source, ToolRule};
use crate::glob::Glob;
use crate::kind::{Kind, Reading};
use crate::language::document::{self, Document, List, Rule};
use crate::language::error::{Key, Problem, suggestion};
use crate::matcher::Matcher;

const PASSAGE_LENGTH: usize = 20;

/// Resolves the names of sources, and numbers the pools that the rules will read.
pub struct Compiler<'d> {
    pub document: &'d Document,
    pub pools: Vec<PoolSpec>,
    /// Each source in the order of its name, which is its number.
    pub sources: Vec<(&'d String, &'d document::Source)>,
    numbers: HashMap<PoolSpec, usize>,
}

impl Rules {
    pub fn compile(document: &Document) -> Result<Self, Problem> {
        if let Some(version) = document.version.filter(|version| *version != 1) {
            return Err(Key::of(&["version"])
                .problem(format!("this release reads version 1, not {version}")));
        }
        let sources = document.source.iter().collect();
        let mut compiler = Compiler {
            document,
            pools: Vec::new(),
            sources,
            numbers: HashMap::new(),
        };
        let sources = document
            .source
            .iter()
            .map(|(name, source)| Source::compile(name, source, &mut compiler));
        let sources: Vec<Source> = sources.collect::<Result<_, _>>()?;
        let tools = document.allow.iter().map(|(tool, allowance)| {
            Ok((
                tool.clone(),
                ToolRule::compile(tool, allowance, &mut compiler)?,
            ))
        });
        let tools = tools.collect::<Result<_, _>>()?;
        let entities = document
            .entities
            .as_ref()
            .map(|entities| compiler.feeds(&entities.from, &Key::of(&["entities", "from"])));
        let flows = document
            .flow
            .iter()
            .enumerate()
            .map(|(index, flow)| compiler.flow(index, flow));
        let read = names(&document.read, &Key::of(&["read"]))?;
        let entities = entities.transpose()?.map(HashSet::from_iter);
        let flows: Vec<Flow> = flows.collect::<Result<_, _>>()?;
        let links = compiler.links()?;
        let mut feed_pools: HashMap<Feed, Vec<usize>> = HashMap::new();
        for (number, pool) in compiler.pools.iter().enumerate() {
            feed_pools
                .entry(pool.feed.clone())
                .or_default()
                .push(number);
        }
        Ok(Self {
            read_tools: Names::new([&read]),
            source_tools: Names::new(sources.iter().map(|source| &source.tools)),
            flow_tools: Names::new(flows.iter().map(|flow| &flow.to)),
            feed_pools,
            read,
            otherwise: document.otherwise,
            task: document.task,
            tools,
            sources,
            entities,
            flows,
            links,
            pools: compiler.pools,
        })
    }
}

impl Compiler<'_> {
    /// The pool of the values of `name`. `extract` overrides how they are found.
    pub fn pool(
        &mut self,
        name: &str,
        reading: Reading,
        extract: Option<Kind>,
    ) -> Result<usize, String> {
        let spec = self.spec(name, reading, extract)?;
        Ok(self.number(spec))
    }

    /// The pool of a slot in `except`. It keeps echoes, or a search for an entry would lift it.
    pub fn subtracting_pool(&mut self, name: &str, reading: Reading) -> Result<usize, String> {
        let spec = self.spec(name, reading, None)?;
        Ok(self.number(PoolSpec {
            keeps_echoes: true,
            ..spec
        }))
    }

    fn number(&mut self, spec: PoolSpec) -> usize {
        *self.numbers.entry(spec.clone()).or_insert_with(|| {
            self.pools.push(spec);
            self.pools.len() - 1
        })
    }

    fn spec(
        &self,
        name: &str,
        reading: Reading,
        extract: Option<Kind>,
    ) -> Result<PoolSpec, String> {
        let feed = self.feed(name)?;
        let (label, own_extract) = match &feed {
            Feed::Task => {
                let needs_kind =
                    "`task` needs a `kind` to find its values; \"span\" takes any run of its words";
                (name.to_owned(), Some(reading.kind.ok_or(needs_kind)?))
            }
            Feed::Var(_) => (name.to_owned(), None),
            Feed::Source(index) => (
                format!("source.{name}"),
                self.sources
                    .get(*index)
                    .and_then(|(_, source)| source.extract),
            ),
        };
        // A kind that is looked for in a source's words is looked for as that kind.
        let extract = extract.or(match own_extract {
            Some(Kind::Span) => reading.kind.or(own_extract),
            _ => own_extract,
        });
        if let (Some(found), Some(wanted)) = (extract, reading.kind)
            && found != wanted
            && wanted != Kind::Span
        {
            return Err(format!(
                "`{name}` extracts {}, which can never match {}",
                found.noun(),
                wanted.noun()
            ));
        }
        Ok(PoolSpec {
            feed,
            label,
            reading,
            extract,
            fills_slot: false,
            keeps_echoes: false,
        })
    }

    fn feed(&self, name: &str) -> Result<Feed, String> {
        if name == "task" {
            return Ok(Feed::Task);
        }
        if let Some(path) = name.strip_prefix("vars.").filter(|path| !path.is_empty()) {
            return Ok(Feed::Var(path.to_owned()));
        }
        self.sources
            .binary_search_by_key(&name, |(known, _)| known)
            .map(Feed::Source)
            .map_err(|_| {
                let known = self
                    .document
                    .source
                    .keys()
                    .map(String::as_str)
                    .chain(["task"]);
                format!("there is no source `{name}`{}", suggestion(name, known))
            })
    }

    fn feeds(&self, names: &List<String>, key: &Key) -> Result<Vec<Feed>, Problem> {
        names
            .0
            .iter()
            .map(|name| self.feed(name).map_err(|why| key.problem(why)))
            .collect()
    }

    fn links(&mut self) -> Result<Matcher, Problem> {
        let links = &self.document.links;
        let rule = Rule {
            is: Some(List(
                links.is.0.iter().map(|link| link.as_str().into()).collect(),
            )),
            from: Some(List(
                ["task".to_owned()]
                    .into_iter()
                    .chain(links.from.0.iter().cloned())
                    .collect(),
            )),
            like: Some(links.like.clone()),
            except: links.except.clone(),
            kind: Some(Kind::Url),
            ..Rule::default()
        };
        Matcher::compile(&rule, Some(Kind::Url), &Key::of(&["links"]), self)
    }

    fn flow(&self, index: usize, flow: &document::Flow) -> Result<Flow, Problem> {
        let key = Key::of(&["flow"]).and(index);
        let length = flow.length.unwrap_or(PASSAGE_LENGTH);
        if !(8..=64).contains(&length) {
            return Err(key.and("length").problem("this must be from 8 to 64"));
        }
        if flow.from.0.is_empty() || (flow.to.0.is_empty() && !flow.answer) {
            return Err(key.problem("this can never match: it needs a source in `from`, and a tool in `to` or `answer = true`"));
        }
        Ok(Flow {
            rule: key.to_string(),
            from: self.feeds(&flow.from, &key.and("from"))?,
            to: names(&flow.to, &key.and("to"))?,
            answer: flow.answer,
            length,
        })
    }
}

/// A list of tools' names and globs.
pub fn names(written: &List<String>, key: &Key) -> Result<Vec<Glob>, Problem> {
    let compile = |name: &String| {
        if name.is_empty() || name.trim() != name || name.contains(',') {
            return Err(format!("{name:?} can never match a tool's name"));
        }
        Glob::of_names(name)
    };
    written
        .0
        .iter()
        .map(|name| compile(name).map_err(|why| key.problem(why)))
        .collect()
}
