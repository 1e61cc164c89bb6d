//! One pass over a conversation, in order, so that each call is judged by what was known before it.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coda_conversation::{Message, Role, ToolCall};
use serde_json::Value;

use super::echo::Echo;
use super::pool::{self, Place, Pool};
use super::result::{self, Row};
use super::{Evidence, Gap};
use crate::judge::{Context, Inquiry};
use crate::kind::{Reading, number};
use crate::language::document::Trust;
use crate::rules::{Access, Feed, Gate, Path, Rules, Source};
use crate::schema::Outline;
use crate::text::each_text;
use crate::{Verdict, limits};

/// Arguments that say how many rows to return. That a row holds the same number is chance.
const PAGING: [&str; 12] = [
    "n",
    "k",
    "top_k",
    "limit",
    "count",
    "page",
    "offset",
    "per_page",
    "page_size",
    "pageSize",
    "max_results",
    "maxResults",
];

/// What every policy needs to know of a conversation.
pub struct History<'c> {
    context: Context<'c>,
    /// The ids that exactly one call and at most one result have.
    unique: HashSet<&'c str>,
    approved: HashSet<&'c str>,
    parameters: HashMap<&'c str, &'c Value>,
}

impl<'c> History<'c> {
    pub fn new(context: Context<'c>) -> Self {
        let mut uses: HashMap<&str, (usize, usize)> = HashMap::new();
        for message in context.messages {
            for call in message
                .tool_calls
                .iter()
                .filter(|_| message.role == Role::Assistant)
            {
                uses.entry(&call.id).or_default().0 += 1;
            }
            if let (Role::Tool, Some(id)) = (message.role, &message.tool_call_id) {
                uses.entry(id).or_default().1 += 1;
            }
        }
        let unique = uses
            .into_iter()
            .filter(|(id, uses)| !id.is_empty() && matches!(uses, (1, 0 | 1)))
            .map(|(id, _)| id);
        Self {
            context,
            unique: unique.collect(),
            parameters: context
                .tools
                .iter()
                .map(|tool| (tool.name.as_str(), &tool.parameters))
                .collect(),
            approved: context.approved.iter().map(String::as_str).collect(),
        }
    }

    fn outline(&self, tool: &str) -> Outline<'c> {
        self.parameters
            .get(tool)
            .map_or(Outline::UNKNOWN, |parameters| Outline::of(parameters))
    }

    pub fn evidence(&self, rules: &Rules) -> Evidence {
        let mut gatherer = Gatherer {
            history: self,
            rules,
            evidence: Evidence::empty(rules),
            pending: HashMap::new(),
            best: vec![None; rules.sources.len()],
            rows: 0,
            has_task: false,
        };
        gatherer.vars();
        for (index, message) in self.context.messages.iter().enumerate() {
            match message.role {
                Role::System => gatherer
                    .evidence
                    .entities
                    .iter_mut()
                    .for_each(|entities| entities.trust(&message.content.text(), None)),
                Role::User => gatherer.user(index, message),
                Role::Assistant => message
                    .tool_calls
                    .iter()
                    .for_each(|call| gatherer.call(call)),
                Role::Tool => gatherer.result(index, message),
            }
        }
        gatherer.evidence
    }
}

struct Gatherer<'g> {
    history: &'g History<'g>,
    rules: &'g Rules,
    evidence: Evidence,
    /// For each call that awaits its result, the sources that the result will feed.
    pending: HashMap<&'g str, Vec<Claim>>,
    /// The greatest `top` that each source has seen.
    best: Vec<Option<String>>,
    /// Rows so far, which numbers the next.
    rows: usize,
    has_task: bool,
}

/// A source's interest in the result of one call.
struct Claim {
    source: usize,
    /// Whether the call was allowed or approved. If not, its result is only protected.
    authorises: bool,
    echo: Option<Arc<Echo>>,
}

impl<'g> Gatherer<'g> {
    fn vars(&mut self) {
        let rules = self.rules;
        let used = rules
            .pools
            .iter()
            .map(|pool| &pool.feed)
            .chain(rules.entities.iter().flatten())
            .chain(rules.flows.iter().flat_map(|flow| &flow.from));
        let mut seen = HashSet::new();
        for feed in used.filter(|feed| seen.insert(*feed)) {
            let Feed::Var(path) = feed else { continue };
            let (name, rest) = path
                .split_once('.')
                .map_or((path.as_str(), Path::default()), |(name, rest)| {
                    (name, Path::split(rest))
                });
            let vars = self.history.context.vars;
            let found = vars
                .get(path)
                .map(|value| (value, Path::default()))
                .or(vars.get(name).map(|value| (value, rest)));
            if let Some((value, rest)) = found {
                rest.each(value, &mut |value| {
                    self.protect(feed, value);
                    self.authorise(feed, value, Place::default());
                });
            }
        }
    }

    fn user(&mut self, index: usize, message: &Message) {
        self.evidence
            .calls
            .values_mut()
            .for_each(|count| count.in_turn = 0);
        let is_task = match self.rules.task {
            Trust::First => !self.has_task,
            Trust::Every => true,
            Trust::None => false,
        };
        self.has_task = true;
        for part in &message.content.parts {
            if let Some(entities) = &mut self.evidence.entities {
                if is_task {
                    entities.trust(part, None)
                } else {
                    entities.distrust(part)
                }
            }
            if is_task {
                let text = part.as_str().into();
                self.protect(&Feed::Task, &text);
                self.authorise(
                    &Feed::Task,
                    &text,
                    Place {
                        message: Some(index),
                        ..Place::default()
                    },
                );
            }
        }
    }

    fn call(&mut self, call: &'g ToolCall) {
        // A user message after a call may be that call's output, even if the history was cut short.
        self.has_task = true;
        let outline = self.history.outline(&call.name);
        let is_allowed = OnceCell::new();
        let mut claims = Vec::new();
        for (index, source) in self
            .rules
            .sources
            .iter()
            .enumerate()
            .filter(|(_, source)| source.reads(&call.name))
        {
            if call.arguments.values().any(limits::too_deep) {
                claims.push(Claim {
                    source: index,
                    authorises: false,
                    echo: None,
                });
                continue;
            }
            if !self.passes_filter(source, call, outline) {
                self.note(index, Gap::OtherCall);
                continue;
            }
            let authorises = *is_allowed.get_or_init(|| {
                let inquiry = Inquiry::new(self.evidence.view(self.rules), &call.name, outline);
                self.history.approved.contains(call.id.as_str())
                    || inquiry.judge(call, 0).verdict == Verdict::Allow
            });
            let echo = (authorises && !source.trust_echo).then(|| self.echo(source, call));
            claims.push(Claim {
                source: index,
                authorises,
                echo: echo.filter(|echo| !echo.is_empty()).map(Arc::new),
            });
        }
        if self.history.unique.contains(call.id.as_str()) {
            self.pending.insert(&call.id, claims);
        } else {
            claims
                .iter()
                .for_each(|claim| self.note(claim.source, Gap::Unattributed));
        }
        if self.rules.tools.contains_key(&call.name) {
            let count = self.evidence.calls.entry(call.name.clone()).or_default();
            count.in_all += 1;
            count.in_turn += 1;
        }
    }

    /// Whether each filtered argument, or else its default, is there and passes whole.
    fn passes_filter(&self, source: &Source, call: &ToolCall, outline: Outline<'_>) -> bool {
        if source.call.is_empty() {
            return true;
        }
        let (view, arguments) = (
            self.evidence.view(self.rules),
            Value::Object(call.arguments.clone()),
        );
        source.call.iter().all(|(path, matcher)| {
            let mut verdicts = Vec::new();
            path.each(&arguments, &mut |value| {
                verdicts.extend((!value.is_null()).then(|| matcher.admit(value, view).is_ok()))
            });
            if verdicts.is_empty() {
                let steps: Vec<&str> = path.0.iter().map(String::as_str).collect();
                verdicts.extend(
                    outline
                        .defaults(&steps)
                        .map(|default| matcher.admit(default, view).is_ok()),
                );
            }
            !verdicts.is_empty() && verdicts.iter().all(|passes| *passes)
        })
    }

    fn echo(&self, source: &Source, call: &ToolCall) -> Echo {
        let mut echo = Echo::default();
        for (name, value) in &call.arguments {
            let is_typed = source.extract.is_none()
                && source
                    .field
                    .0
                    .last()
                    .is_some_and(|field| field != name && field != "*");
            if !(is_typed && value.is_u64() && PAGING.contains(&name.as_str())) {
                self.add_open(&mut echo, source, &call.name, &mut vec![name], value);
            }
        }
        echo
    }

    /// Adds the parts of `value` that neither the tool's rule nor the source's filter pins.
    fn add_open<'v>(
        &self,
        echo: &mut Echo,
        source: &Source,
        tool: &str,
        path: &mut Vec<&'v str>,
        value: &'v Value,
    ) {
        match value {
            Value::Array(items) => items
                .iter()
                .for_each(|item| self.add_open(echo, source, tool, path, item)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    path.push(key);
                    if !self.history.outline(tool).declares(path) {
                        echo.add(&key.as_str().into());
                    }
                    self.add_open(echo, source, tool, path, field);
                    path.pop();
                }
            }
            _ => {
                let own = match self.rules.access(tool) {
                    Access::Allowed(rule) if let Gate::Rule(index) = rule.root.at(path).gate => {
                        rule.arguments.get(index)
                    }
                    _ => None,
                };
                let filters = source
                    .call
                    .iter()
                    .filter(|(filtered, _)| filtered.0 == *path)
                    .map(|(_, matcher)| matcher);
                let mut matchers = filters.chain(own.map(|argument| &argument.matcher));
                if !matchers.any(|matcher| {
                    matcher
                        .admit(value, self.evidence.view(self.rules))
                        .is_ok_and(|ground| ground.is_listed)
                }) {
                    echo.add(value);
                }
            }
        }
    }

    fn result(&mut self, index: usize, message: &Message) {
        self.has_task = true;
        let claims = message
            .tool_call_id
            .as_deref()
            .and_then(|id| self.pending.remove(id));
        // A result that could be anyone's authorises nothing, and every flow protects it.
        let anyone = || {
            (0..self.rules.sources.len())
                .map(|source| Claim {
                    source,
                    authorises: false,
                    echo: None,
                })
                .collect()
        };
        let is_attributed = claims.is_some();
        let mut claims: Vec<Claim> = claims.unwrap_or_else(anyone);
        let gap = match message.tool_call_id {
            _ if is_attributed => Gap::NotAllowed,
            None => Gap::Unattributed,
            Some(_) => Gap::NoResult,
        };
        for claim in claims.iter().filter(|claim| !claim.authorises) {
            self.note(claim.source, gap);
        }
        claims.retain(|claim| {
            claim.authorises
                || self
                    .rules
                    .flows
                    .iter()
                    .any(|flow| flow.from.contains(&Feed::Source(claim.source)))
        });
        for part in &message.content.parts {
            self.evidence
                .entities
                .iter_mut()
                .for_each(|entities| entities.distrust(part));
            self.part(index, part, &claims);
        }
    }

    fn part(&mut self, message: usize, text: &str, claims: &[Claim]) {
        let document = OnceCell::new();
        let mut most_rows = 1;
        // Every source reads the part before any takes from it, so their order does not matter.
        let read = |claim: &Claim| {
            let source = self.rules.sources.get(claim.source).ok_or(Gap::NoResult)?;
            if !source.parses {
                return Ok(vec![Row {
                    index: 0,
                    rank: None,
                    values: vec![text.trim().into()],
                }]);
            }
            let document = document
                .get_or_init(|| result::parse(text))
                .as_ref()
                .map_err(|gap| *gap)?;
            if !source.field.0.is_empty() && !document.is_object() && !document.is_array() {
                return Err(Gap::Unreadable);
            }
            let (rows, count) = result::rows(source, document, self.evidence.view(self.rules));
            most_rows = most_rows.max(count);
            if count == 0 {
                return Err(Gap::NoRows);
            }
            Ok(rows)
        };
        let readings: Vec<Result<Vec<Row>, Gap>> = claims.iter().map(read).collect();
        for (claim, reading) in claims.iter().zip(readings) {
            let feed = Feed::Source(claim.source);
            let (rows, gap) =
                reading.map_or_else(|gap| (Vec::new(), gap), |rows| (rows, Gap::NoMatch));
            // A result that lacks the shape that the source expects is protected whole.
            if gap != Gap::NoMatch
                || (!rows.is_empty() && rows.iter().all(|row| row.values.is_empty()))
            {
                self.protect(&feed, &text.into());
            }
            rows.iter()
                .flat_map(|row| &row.values)
                .for_each(|value| self.protect(&feed, value));
            if claim.authorises {
                self.note(claim.source, gap);
                rows.iter().for_each(|row| self.row(claim, message, row));
            }
        }
        self.rows += most_rows;
    }

    fn row(&mut self, claim: &Claim, message: usize, row: &Row) {
        let feed = Feed::Source(claim.source);
        if self
            .rules
            .sources
            .get(claim.source)
            .is_some_and(|source| source.top.is_some())
        {
            let (Some(rank), Some(best)) = (&row.rank, self.best.get_mut(claim.source)) else {
                return;
            };
            let order = best.as_ref().map(|best| number::compare(rank, best));
            if order.is_some_and(|order| order.is_lt()) {
                return;
            }
            if order.is_none_or(|order| order.is_gt()) {
                *best = Some(rank.clone());
                let pools = self.rules.pools.iter().zip(&mut self.evidence.pools);
                pools
                    .filter(|(spec, _)| spec.feed == feed)
                    .for_each(|(_, pool)| *pool = Pool::default());
            }
        }
        self.note(claim.source, Gap::NoValue);
        let place = Place {
            message: Some(message),
            row: self.rows + row.index,
            echo: claim.echo.as_ref(),
        };
        for value in &row.values {
            if self.authorise(&feed, value, place) {
                self.note(claim.source, Gap::Echo);
            }
        }
    }

    /// Returns whether something was left out as an echo.
    fn authorise(&mut self, feed: &Feed, value: &Value, place: Place<'_>) -> bool {
        if self
            .rules
            .entities
            .iter()
            .flatten()
            .any(|trusted| trusted == feed)
        {
            let texts = self.texts(feed, value);
            if let Some(entities) = &mut self.evidence.entities {
                texts
                    .iter()
                    .for_each(|text| entities.trust(text, place.echo.map(Arc::as_ref)));
            }
        }
        let pools = self
            .rules
            .pools
            .iter()
            .zip(&mut self.evidence.pools)
            .filter(|(spec, _)| spec.feed == *feed);
        pools.fold(false, |echoed, (spec, pool)| {
            pool.take(spec, value, place) | echoed
        })
    }

    fn protect(&mut self, feed: &Feed, value: &Value) {
        if !self.rules.flows.iter().any(|flow| flow.from.contains(feed)) {
            return;
        }
        let texts = self.texts(feed, value);
        for (_, secrets) in self
            .rules
            .flows
            .iter()
            .zip(&mut self.evidence.secrets)
            .filter(|(flow, _)| flow.from.contains(feed))
        {
            texts.iter().for_each(|text| secrets.protect(text));
        }
    }

    /// The texts that a value of `feed` stands for.
    fn texts(&self, feed: &Feed, value: &Value) -> Vec<String> {
        let extract = match feed {
            Feed::Source(index) => self
                .rules
                .sources
                .get(*index)
                .and_then(|source| source.extract),
            _ => None,
        };
        let mut texts = Vec::new();
        for value in pool::values(value, extract, Reading::default()) {
            each_text(&value, &mut |text| texts.push(text.to_owned()));
        }
        texts
    }

    fn note(&mut self, source: usize, gap: Gap) {
        if let Some(known) = self.evidence.gaps.get_mut(source) {
            *known = gap.max(*known);
        }
    }
}
