//! What one policy has learnt from a conversation.

mod codes;
mod echo;
mod entities;
mod escapes;
mod gather;
mod haystack;
mod pool;
mod result;
mod secrets;

use std::cmp::Ordering;
use std::collections::HashMap;

use serde_json::Value;

use self::entities::Entities;
pub use self::gather::History;
use self::pool::Pool;
pub use self::pool::{Entry, Spot};
use self::secrets::Secrets;
use crate::language::document::Trust;
use crate::rules::{Feed, PoolSpec, Rules};
use crate::text::scalar_text;
use crate::{Refusal, limits};

pub struct Evidence {
    pools: Vec<Pool>,
    /// How far each source's best result got.
    gaps: Vec<Gap>,
    /// How far a result got that could be any source's.
    stray_gap: Gap,
    pub secrets: Secrets,
    pub entities: Option<Entities>,
    pub calls: HashMap<String, Count>,
    /// Earlier calls that the policy denies, by their message and their place in it.
    pub denied: Vec<((usize, usize), Refusal)>,
}

/// How often a tool has been called.
#[derive(Clone, Copy, Default)]
pub struct Count {
    pub in_all: usize,
    pub in_turn: usize,
}

/// Where a result stopped on its way to a pool, from the earliest stage to the latest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    NoResult,
    Unattributed,
    OtherCall,
    NotAllowed,
    Unreadable,
    TooLarge,
    NoRows,
    NoMatch,
    NoValue,
    Echo,
}

impl Evidence {
    pub fn empty(rules: &Rules) -> Self {
        Self {
            pools: rules.pools.iter().map(|_| Pool::default()).collect(),
            gaps: vec![Gap::NoResult; rules.sources.len()],
            stray_gap: Gap::NoResult,
            secrets: Secrets::new(&rules.flows),
            entities: rules.entities.as_ref().map(|_| Entities::default()),
            calls: HashMap::new(),
            denied: Vec::new(),
        }
    }

    pub fn view<'e>(&'e self, rules: &'e Rules) -> View<'e> {
        View {
            rules,
            evidence: self,
            row: None,
        }
    }
}

/// The pools as a matcher sees them: whole, or with some sources cut down to one row.
#[derive(Clone, Copy)]
pub struct View<'e> {
    pub rules: &'e Rules,
    pub evidence: &'e Evidence,
    row: Option<(&'e [usize], usize)>,
}

impl<'e> View<'e> {
    pub fn in_row(self, sources: &'e [usize], row: usize) -> Self {
        Self {
            row: Some((sources, row)),
            ..self
        }
    }

    /// The same view of every row.
    pub fn whole(self) -> Self {
        Self { row: None, ..self }
    }

    pub fn entries(self, pool: usize) -> &'e [Entry] {
        let values = self.evidence.pools.get(pool);
        values.map_or(&[], |values| values.entries(self.row_of(pool)))
    }

    pub fn is_empty(self, pool: usize) -> bool {
        self.entries(pool).is_empty()
    }

    pub fn holds_text(self, pool: usize) -> bool {
        self.spec(pool).is_some_and(PoolSpec::holds_text)
    }

    pub fn label(self, pool: usize) -> &'e str {
        self.spec(pool).map_or("", |spec| &spec.label)
    }

    pub fn is_result(self, pool: usize) -> bool {
        self.spec(pool)
            .is_some_and(|spec| matches!(spec.feed, Feed::Source(_)))
    }

    /// The lengths of a slot's values that `text` starts with.
    pub fn slot_lengths(self, pool: usize, text: &str) -> Vec<usize> {
        let values = self.evidence.pools.get(pool);
        values.map_or(Vec::new(), |values| {
            values.starts_of(text, self.row_of(pool))
        })
    }

    /// The entry that admits `value`, whose key is `key`.
    pub fn find(self, pool: usize, value: &Value, key: &str) -> Option<&'e Entry> {
        let (spec, values) = (self.spec(pool)?, self.evidence.pools.get(pool)?);
        let row = self.row_of(pool);
        if spec.holds_text() {
            let text = scalar_text(value).filter(|text| text.len() <= limits::VALUE_BYTES)?;
            return values.with_run(&pool::words(&text, spec.reading), row);
        }
        spec.reading.find_map(key, |key| values.with_key(key, row))
    }

    /// The least or the greatest number in a pool.
    pub fn extreme(self, pool: usize, side: Ordering) -> Option<&'e Entry> {
        self.evidence
            .pools
            .get(pool)?
            .extreme(side, self.row_of(pool))
    }

    /// Where a pool has `key`, if the pool is one of `sources`' and is kept by key.
    pub fn spots(self, pool: usize, key: &str, sources: &[usize]) -> Option<Vec<&'e [Spot]>> {
        let spec = self
            .spec(pool)
            .filter(|spec| is_among(spec, sources) && !spec.holds_text())?;
        let (values, mut spots) = (self.evidence.pools.get(pool)?, Vec::new());
        spec.reading.find_map(key, |key| {
            spots.push(values.spots(key));
            None::<()>
        });
        Some(spots)
    }

    /// The rows that gave `sources` a value: for each of their pools, the latest first.
    pub fn rows(self, sources: &'e [usize]) -> impl Iterator<Item = usize> {
        let pools = sources
            .iter()
            .flat_map(move |source| self.rules.pools_of(&Feed::Source(*source)));
        pools.flat_map(move |pool| {
            let rows = self.entries(*pool).chunk_by(|a, b| a.row == b.row);
            rows.rev().filter_map(|row| Some(row.first()?.row))
        })
    }

    pub fn why_empty(self, pool: usize) -> String {
        let Some(PoolSpec {
            feed,
            label,
            reading,
            extract,
            ..
        }) = self.spec(pool)
        else {
            return String::new();
        };
        let wanted = extract
            .or(reading.kind)
            .map_or("a value", |kind| kind.noun());
        let index = match feed {
            Feed::Task if self.rules.task == Trust::None => {
                return "the policy trusts no message as the task".into();
            }
            Feed::Task => return format!("nothing in the task is {wanted}"),
            Feed::Var(_) => return format!("the request did not send {wanted} as `{label}`"),
            Feed::Source(index) => *index,
        };
        let tool = self
            .rules
            .sources
            .get(index)
            .map_or("", |source| &source.tool_names);
        let gap = self.evidence.gaps.get(index).unwrap_or(&Gap::NoResult);
        let why = match self.evidence.stray_gap.max(*gap) {
            Gap::NoResult => format!("`{tool}` has not returned a result yet"),
            Gap::Unattributed => "a result's call id is missing or not unique".into(),
            Gap::OtherCall => format!("no call to `{tool}` matched its `call` filter"),
            Gap::NotAllowed => format!("the call to `{tool}` was neither allowed nor approved"),
            Gap::Unreadable => format!(
                "the result of `{tool}` is not unambiguous JSON or YAML, CSV or Python's `repr` within the limits on nesting and aliases"
            ),
            Gap::TooLarge => format!(
                "the result of `{tool}` is over the limit of {} MiB",
                limits::RESULT_BYTES >> 20
            ),
            Gap::NoRows => format!("the result of `{tool}` has no rows"),
            Gap::NoMatch => format!("no row from `{tool}` matched"),
            Gap::NoValue => format!("nothing that it takes from `{tool}` is {wanted}"),
            Gap::Echo => format!("`{tool}` only echoed what the call itself sent"),
        };
        format!("`{label}` is empty, since {why}")
    }

    fn spec(self, pool: usize) -> Option<&'e PoolSpec> {
        self.rules.pools.get(pool)
    }

    fn row_of(self, pool: usize) -> Option<usize> {
        let (sources, row) = self.row?;
        is_among(self.spec(pool)?, sources).then_some(row)
    }
}

fn is_among(spec: &PoolSpec, sources: &[usize]) -> bool {
    matches!(spec.feed, Feed::Source(index) if sources.binary_search(&index).is_ok())
}
