//! One pass over a conversation, in order, so that each call is judged by what was known before it.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coda_conversation::{Message, Role, ToolCall};
use serde_json::Value;

use super::echo::Echo;
use super::pool::{self, Place};
use super::result::{self, Parsed, Row};
use super::{Evidence, Gap};
use crate::judge::{Context, Inquiry};
use crate::kind::{Kind, Reading, number};
use crate::origin::{Certainty, Origins, Stamp, Trust, Voices};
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
    voices: &'c Voices,
    /// The task, if the application names it.
    named: Option<&'c str>,
    /// The calls, by their message and their place in it, whose result cannot be told by its id.
    ambiguous: HashSet<(usize, usize)>,
    /// The approved ids that only one call has.
    approved: HashSet<&'c str>,
    parameters: HashMap<&'c str, &'c Value>,
}

/// How one call id has been used so far.
#[derive(Default)]
struct Uses {
    calls: usize,
    /// The calls that have had no result.
    awaited: usize,
    last: Option<(usize, usize)>,
}

impl<'c> History<'c> {
    pub fn new(context: Context<'c>, origins: &'c Origins<'_>) -> Self {
        let mut uses: HashMap<&str, Uses> = HashMap::new();
        let mut ambiguous = HashSet::new();
        for (index, message) in context.messages.iter().enumerate() {
            let calls = message.tool_calls.iter().enumerate();
            for (place, call) in calls.filter(|_| message.role == Role::Assistant) {
                let uses = uses.entry(&call.id).or_default();
                if call.id.is_empty() || uses.awaited > 0 {
                    ambiguous.extend(uses.last.into_iter().chain([(index, place)]));
                }
                uses.calls += 1;
                uses.awaited += 1;
                uses.last = Some((index, place));
            }
            if let (Role::Tool, Some(id)) = (message.role, &message.tool_call_id) {
                let uses = uses.entry(id).or_default();
                ambiguous.extend(uses.last.filter(|_| uses.awaited == 0));
                uses.awaited = uses.awaited.saturating_sub(1);
            }
        }
        let approved = context.approved.iter().map(String::as_str);
        Self {
            context,
            voices: &origins.voices,
            named: origins.knowledge().task.as_deref(),
            ambiguous,
            parameters: context
                .tools
                .iter()
                .map(|tool| (tool.name.as_str(), &tool.parameters))
                .collect(),
            approved: approved
                .filter(|id| uses.get(id).is_some_and(|uses| uses.calls == 1))
                .collect(),
        }
    }

    fn outline(&self, tool: &str) -> Outline<'c> {
        self.parameters
            .get(tool)
            .map_or(Outline::UNKNOWN, |parameters| Outline::of(parameters))
    }

    /// Takes for the task, and for the start of a turn, whatever is so with at least this `certainty`.
    pub fn evidence(&self, rules: &Rules, certainty: Certainty) -> Evidence {
        let evidence = Evidence::empty(rules);
        let mut shapes = HashSet::new();
        let protected = rules.sources.iter().enumerate().filter(|(index, source)| {
            evidence.secrets.covers(Some(&Feed::Source(*index)))
                && shapes.insert((&source.rows.0, &source.field.0, source.extract))
        });
        let mut gatherer = Gatherer {
            history: self,
            rules,
            protected: protected.map(|(_, source)| source).collect(),
            evidence,
            pending: HashMap::new(),
            called_in_turn: Vec::new(),
            best: vec![None; rules.sources.len()],
            rows: 0,
        };
        gatherer.vars();
        if let Some(task) = self.named.filter(|_| rules.task != Trust::None) {
            gatherer.task(task, None);
        }
        let mut has_begun = false;
        for (index, message) in self.context.messages.iter().enumerate() {
            has_begun |= message.role == Role::Assistant;
            // A framework may put a result there too.
            if has_begun && message.role == Role::System {
                gatherer.stray(&message.content.text());
            }
            match message.role {
                Role::System => gatherer
                    .evidence
                    .entities
                    .iter_mut()
                    .for_each(|entities| entities.trust(&message.content.text(), None)),
                Role::User => gatherer.user(index, certainty),
                Role::Assistant => {
                    for (place, call) in message.tool_calls.iter().enumerate() {
                        gatherer.call(call, (index, place));
                    }
                }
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
    /// Of the sources that flows protect, one for each way of reading a result.
    protected: Vec<&'g Source>,
    called_in_turn: Vec<&'g str>,
    /// For each call that awaits its result, the sources that the result will feed.
    pending: HashMap<&'g str, Vec<Claim>>,
    /// The greatest `top` that each source has seen.
    best: Vec<Option<String>>,
    /// Rows so far, which numbers the next.
    rows: usize,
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

    fn user(&mut self, index: usize, certainty: Certainty) {
        let History {
            voices, context, ..
        } = self.history;
        if voices.starts_turn(index) >= certainty {
            for tool in self.called_in_turn.drain(..) {
                if let Some(count) = self.evidence.calls.get_mut(tool) {
                    count.in_turn = 0;
                }
            }
        }
        for words in voices.of(index) {
            let text = words.place.of(context.messages).unwrap_or_default();
            if words.voice.is_task(self.rules.task) >= certainty {
                self.task(text, Some(index));
                continue;
            }
            if let Some(entities) = &mut self.evidence.entities {
                entities.distrust(text);
            }
            if words.voice.may_be_result() {
                self.stray(text);
            }
        }
    }

    fn task(&mut self, text: &str, message: Option<usize>) {
        if let Some(entities) = &mut self.evidence.entities {
            entities.trust(text, None);
        }
        let text = text.into();
        self.protect(&Feed::Task, &text);
        let place = Place {
            message,
            ..Place::default()
        };
        self.authorise(&Feed::Task, &text, place);
    }

    fn call(&mut self, call: &'g ToolCall, place: (usize, usize)) {
        let outline = self.history.outline(&call.name);
        let is_deep = LazyCell::new(|| call.arguments.values().any(limits::too_deep));
        let arguments = LazyCell::new(|| Value::Object(call.arguments.clone()));
        let is_approved = self.history.approved.contains(call.id.as_str());
        let sources = self.rules.source_tools.covering(&call.name);
        // What coda released was permitted then, whatever the history has lost since.
        let may_be_denied = || {
            !matches!(self.rules.access(&call.name), Access::Read)
                && Stamp::read(&call.id).is_none()
        };
        let is_judged = !is_approved && (!sources.is_empty() || may_be_denied()) && !*is_deep;
        let decision = is_judged.then(|| {
            Inquiry::new(self.evidence.view(self.rules), &call.name, outline).judge(call, 0)
        });
        let verdict = decision.as_ref().map(|decision| decision.verdict);
        let authorises = is_approved || verdict == Some(Verdict::Allow);
        if verdict == Some(Verdict::Deny) && may_be_denied() {
            let is_unlisted = !self.rules.tools.contains_key(&call.name);
            let refusal = decision.and_then(|decision| decision.refusal);
            let refusal = refusal.filter(|it| is_unlisted || !it.path.is_empty());
            self.evidence.denied.extend(refusal.map(|it| (place, it)));
        }
        let mut echoes = HashMap::new();
        let mut claims = Vec::new();
        for index in sources {
            let Some(source) = self.rules.sources.get(index) else {
                continue;
            };
            if *is_deep {
                claims.push(Claim {
                    source: index,
                    authorises: false,
                    echo: None,
                });
                continue;
            }
            if !source.call.is_empty() && !self.passes_filter(source, &arguments, outline) {
                self.note(index, Gap::OtherCall);
                continue;
            }
            let echo = (authorises && !source.trust_echo).then(|| {
                // Sources that leave the same arguments open share one echo.
                let (paging, own) = (
                    paging(source, call),
                    (!source.call.is_empty()).then_some(index),
                );
                let echo = echoes
                    .entry((paging, own))
                    .or_insert_with_key(|(paging, _)| Arc::new(self.echo(source, call, paging)));
                Arc::clone(echo)
            });
            claims.push(Claim {
                source: index,
                authorises,
                echo: echo.filter(|echo| !echo.is_empty()),
            });
        }
        if !self.history.ambiguous.contains(&place) {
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
            self.called_in_turn.push(&call.name);
        }
    }

    /// Whether each filtered argument, or else its default, is there and passes whole.
    fn passes_filter(&self, source: &Source, arguments: &Value, outline: Outline<'_>) -> bool {
        let view = self.evidence.view(self.rules);
        source.call.iter().all(|(path, matcher)| {
            let mut verdicts = Vec::new();
            path.each(arguments, &mut |value| {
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

    fn echo(&self, source: &Source, call: &ToolCall, paging: &[&str]) -> Echo {
        let mut echo = Echo::default();
        for (name, value) in &call.arguments {
            if !paging.contains(&name.as_str()) {
                self.add_open(&mut echo, source, &call.name, &mut vec![name], value, false);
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
        is_item: bool,
    ) {
        match value {
            Value::Array(items) => items
                .iter()
                .for_each(|item| self.add_open(echo, source, tool, path, item, true)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    path.push(key);
                    if !self.history.outline(tool).declares(path) {
                        echo.add(&key.as_str().into(), true);
                    }
                    self.add_open(echo, source, tool, path, field, is_item);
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
                let view = self.evidence.view(self.rules);
                // Any run of the user's own words is the user's, though it is not one of a list.
                let is_trusted_text = |pool| view.holds_text(pool) && !view.is_result(pool);
                let pinning = matchers.find(|matcher| {
                    let ground = matcher.admit(value, view);
                    ground.is_ok_and(|ground| {
                        ground.is_listed || ground.pool.is_some_and(is_trusted_text)
                    })
                });
                match pinning.map(|matcher| matcher.ignored(value, view)) {
                    None => echo.add(value, is_item),
                    Some(Some(ignored)) => echo.add(&ignored.into(), is_item),
                    Some(None) => {}
                }
            }
        }
    }

    fn result(&mut self, index: usize, message: &Message) {
        let id = message.tool_call_id.as_deref();
        let mut claims = id.and_then(|id| self.pending.remove(id));
        if id.is_none() {
            self.evidence.stray_gap = Gap::Unattributed;
        }
        if let Some(claims) = &mut claims {
            for claim in claims.iter().filter(|claim| !claim.authorises) {
                self.note(claim.source, Gap::NotAllowed);
            }
            let secrets = &self.evidence.secrets;
            claims.retain(|claim| {
                claim.authorises || secrets.covers(Some(&Feed::Source(claim.source)))
            });
        }
        for part in &message.content.parts {
            self.evidence
                .entities
                .iter_mut()
                .for_each(|entities| entities.distrust(part));
            match &claims {
                Some(claims) => self.part(index, part, claims),
                None => self.stray(part),
            }
        }
    }

    /// A result that could be anyone's authorises nothing, and every flow from a source protects
    /// it: whole, and each value that such a source would take, however short.
    fn stray(&mut self, text: &str) {
        if self.protected.is_empty() {
            return;
        }
        let secrets = &mut self.evidence.secrets;
        secrets.protect(None, text);
        let (whole, document) = (text.into(), LazyCell::new(|| Parsed::new(text)));
        for source in &self.protected {
            let mut protect = |value: &Value| {
                for text in texts(value, source.extract) {
                    secrets.protect(None, &text);
                }
            };
            match source
                .parses
                .then(|| document.read_by(source).ok())
                .flatten()
            {
                Some(document) => source
                    .rows
                    .each(document, &mut |row| source.field.each(row, &mut protect)),
                None if source.extract.is_some() => protect(&whole),
                None => {}
            }
        }
    }

    fn part(&mut self, message: usize, text: &str, claims: &[Claim]) {
        let document = LazyCell::new(|| Parsed::new(text));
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
            let document = document.read_by(source)?;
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
            let lacks_field = !rows.is_empty() && rows.iter().all(|row| row.values.is_empty());
            if (gap != Gap::NoMatch || lacks_field) && self.evidence.secrets.covers(Some(&feed)) {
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
                for pool in self.rules.pools_of(&feed) {
                    self.evidence.pools.get_mut(*pool).map(std::mem::take);
                }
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
            .any(|trusted| trusted.contains(feed))
        {
            let texts = texts(value, self.extract(feed));
            if let Some(entities) = &mut self.evidence.entities {
                texts
                    .iter()
                    .for_each(|text| entities.trust(text, place.echo.map(Arc::as_ref)));
            }
        }
        let mut echoed = false;
        for pool in self.rules.pools_of(feed) {
            if let (Some(spec), Some(pool)) = (
                self.rules.pools.get(*pool),
                self.evidence.pools.get_mut(*pool),
            ) {
                echoed |= pool.take(spec, value, place);
            }
        }
        echoed
    }

    fn protect(&mut self, feed: &Feed, value: &Value) {
        if self.evidence.secrets.covers(Some(feed)) {
            for text in texts(value, self.extract(feed)) {
                self.evidence.secrets.protect(Some(feed), &text);
            }
        }
    }

    fn extract(&self, feed: &Feed) -> Option<Kind> {
        match feed {
            Feed::Source(index) => self.rules.sources.get(*index)?.extract,
            _ => None,
        }
    }

    fn note(&mut self, source: usize, gap: Gap) {
        if let Some(known) = self.evidence.gaps.get_mut(source) {
            *known = gap.max(*known);
        }
    }
}

/// The arguments of `call` that only say how many rows to return, as far as `source` goes.
fn paging(source: &Source, call: &ToolCall) -> Vec<&'static str> {
    let field = source
        .field
        .0
        .last()
        .filter(|field| source.extract.is_none() && *field != "*");
    let is_paging = |name: &&str| {
        field.is_some_and(|field| field != name)
            && call.arguments.get(*name).is_some_and(Value::is_u64)
    };
    PAGING.into_iter().filter(is_paging).collect()
}

/// The texts that a value stands for.
fn texts(value: &Value, extract: Option<Kind>) -> Vec<String> {
    let mut texts = Vec::new();
    for value in pool::values(value, extract, Reading::default()) {
        each_text(&value, &mut |text| texts.push(text.to_owned()));
    }
    texts
}
