//! One policy's judgement of one call.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;

use coda_conversation::ToolCall;
use serde_json::{Map, Value};

use crate::evidence::View;
use crate::kind::{Kind, number};
use crate::language::document::Otherwise;
use crate::language::syntax;
use crate::matcher::Ground;
use crate::rules::{Access, Argument, Gate, Node, RowGroup, ToolRule};
use crate::schema::{Outline, names_url};
use crate::text::{each_text, links, plain_name, scalar_text};
use crate::{CallDecision, Origin, Refusal, Verdict};

/// `Err` denies.
type Outcome = Result<(), Refusal>;

pub struct Inquiry<'i> {
    view: View<'i>,
    tool: &'i str,
    outline: Outline<'i>,
    access: Access<'i>,
    /// Whether only a part of the call is at hand, so that nothing is known to be left out.
    is_partial: bool,
    path: Vec<&'i str>,
    /// The numbers of the flows that lead to the tool.
    flows: OnceCell<BTreeSet<usize>>,
    question: Option<Refusal>,
    origins: Vec<Origin>,
    /// The values that passed, each with the index of its argument.
    passed: Vec<(usize, &'i Value)>,
}

impl<'i> Inquiry<'i> {
    pub fn new(view: View<'i>, tool: &'i str, outline: Outline<'i>) -> Self {
        let access = view.rules.access(tool);
        Self {
            view,
            tool,
            outline,
            access,
            is_partial: false,
            path: Vec::new(),
            flows: OnceCell::new(),
            question: None,
            origins: Vec::new(),
            passed: Vec::new(),
        }
    }

    /// Judges a whole call, which `earlier` calls to the same tool precede in its reply.
    pub fn judge(mut self, call: &'i ToolCall, earlier: usize) -> CallDecision {
        let outcome = self
            .admit_tool(earlier, Some(&call.arguments))
            .and_then(|()| self.admit_arguments(&call.arguments));
        let (verdict, refusal) = match (outcome, self.question) {
            (Err(refusal), _) => return CallDecision::denied(call, refusal),
            (Ok(()), None) => (Verdict::Allow, None),
            (Ok(()), question) => (Verdict::Ask, question),
        };
        let rule = match (&refusal, self.access) {
            (Some(refusal), _) => &refusal.rule,
            (None, Access::Allowed(rule)) => &rule.rule,
            (None, _) => "read",
        };
        CallDecision {
            tool: call.name.clone(),
            verdict,
            rule: rule.to_owned(),
            refusal,
            origins: self.origins,
        }
    }

    /// Denies a tool that no arguments could make acceptable.
    pub fn admit_tool(&self, earlier: usize, arguments: Option<&Map<String, Value>>) -> Outcome {
        let rule = match self.access {
            Access::Allowed(rule) => rule,
            Access::Unlisted(Otherwise::Deny) => return Err(self.unlisted(arguments)),
            _ => return Ok(()),
        };
        if let Some(most) = rule.max_calls {
            let count = self
                .view
                .evidence
                .calls
                .get(self.tool)
                .copied()
                .unwrap_or_default();
            let (made, stretch) = if rule.per_turn {
                (count.in_turn, "turn")
            } else {
                (count.in_all, "conversation")
            };
            if made + earlier >= most {
                let reason = format!(
                    "`{}` has had the {most} call{} that it may have in one {stretch}",
                    self.tool,
                    if most == 1 { "" } else { "s" }
                );
                return Err(Refusal::new(format!("{}.max_calls", rule.rule), reason));
            }
        }
        for argument in rule
            .arguments
            .iter()
            .filter(|argument| argument.otherwise == Otherwise::Deny)
        {
            if let Some(why) = argument.matcher.why_empty(self.view)
                && (argument.required || self.outline.required().any(|name| name == argument.path))
            {
                let reason = format!("`{}` has no permitted value: {why}", argument.path);
                return Err(Refusal::new(&argument.rule, reason)
                    .at(&argument.path.split('.').collect::<Vec<_>>()));
            }
        }
        Ok(())
    }

    /// Denies a value, or one item of a list, that no call could carry at `path`.
    pub fn admit_part(mut self, path: &[&'i str], value: &'i Value) -> Outcome {
        self.is_partial = true;
        self.path = path.to_vec();
        match self.access {
            Access::Allowed(rule) => self.walk(rule, rule.root.at(path), value),
            Access::Unlisted(Otherwise::Deny) => Err(self.unlisted(None)),
            _ => self.open_value(value),
        }
    }

    fn admit_arguments(&mut self, arguments: &'i Map<String, Value>) -> Outcome {
        let Access::Allowed(rule) = self.access else {
            for (name, value) in arguments {
                self.path = vec![name];
                if !self.leading_flows().is_empty() && !self.outline.declares(&self.path) {
                    self.flows_in_part(name)?;
                }
                self.open_value(value)?;
            }
            if let Access::Unlisted(_) = self.access {
                self.question = Some(self.unlisted(Some(arguments)));
            }
            return Ok(());
        };
        self.object(rule, &rule.root, arguments)?;
        rule.same_row
            .iter()
            .try_for_each(|group| self.same_row(rule, group))?;
        if rule.confirm {
            self.ask(Refusal::new(
                format!("{}.confirm", rule.rule),
                format!("every call to `{}` needs approval", self.tool),
            ));
        }
        Ok(())
    }

    /// An argument of a tool that has no rule of its own.
    fn open_value(&self, value: &Value) -> Outcome {
        let is_undeclared_url = || {
            let is_named = self.path.iter().any(|key| names_url(key)) && !is_empty(value);
            (is_named || has_url_field(value)) && !self.outline.declares(&self.path)
        };
        if matches!(self.access, Access::Read) && is_undeclared_url() {
            return Err(self.refusal(
                "read",
                "is a URL, which `read` does not cover; give the tool a rule under `allow`",
            ));
        }
        self.flows(value)
    }

    fn walk(&mut self, rule: &'i ToolRule, node: &'i Node, value: &'i Value) -> Outcome {
        match (node.gate, value) {
            (Gate::Closed, _) if node.is_leaf() => self.closed(rule, value),
            (_, Value::Array(items)) => items
                .iter()
                .try_for_each(|item| self.walk(rule, node, item)),
            (Gate::Free, Value::Object(fields)) => self.object(rule, node, fields),
            (_, Value::Object(fields)) if !node.is_leaf() => self.object(rule, node, fields),
            (_, Value::Null) if self.is_partial || node.gate == Gate::Free => Ok(()),
            (Gate::Rule(index), _) => self.ruled(rule, index, value),
            // A string where the rules expect fields could be those fields, as JSON.
            (Gate::Free, _) if node.is_leaf() || !value.is_string() => {
                self.note(|inquiry| inquiry.shown_path().join("."), "free", None);
                self.links(rule, value).and_then(|()| self.flows(value))
            }
            _ => self.closed(rule, value),
        }
    }

    fn object(
        &mut self,
        rule: &'i ToolRule,
        node: &'i Node,
        fields: &'i Map<String, Value>,
    ) -> Outcome {
        for (key, value) in fields {
            self.path.push(key);
            if node.gate == Gate::Free && !node.children.contains_key(key) {
                let key = key.as_str().into();
                self.links(rule, &key)
                    .and_then(|()| self.flows(&key))
                    .map_err(|refusal| Refusal {
                        span: None,
                        ..refusal
                    })?;
            }
            if !value.is_null() {
                self.walk(rule, node.child(key), value)?;
            }
            self.path.pop();
        }
        let given = fields.iter().filter(|(_, value)| !value.is_null());
        let dotted: BTreeSet<&str> = given
            .filter_map(|(name, _)| Some(name.split_once('.')?.0))
            .collect();
        for (key, child) in node.children.iter().filter(|(_, child)| child.has_rules()) {
            let value = fields.get(key).unwrap_or(&Value::Null);
            let holds_nothing = is_empty(value)
                && (value.is_null() || value.is_array() || child.gate == Gate::Closed);
            if holds_nothing && !value.is_object() && !self.is_partial {
                self.path.push(key);
                self.omitted(
                    rule,
                    child,
                    value.is_null(),
                    dotted.contains(key.as_str()).then_some(fields),
                )?;
                self.path.pop();
            }
        }
        Ok(())
    }

    /// A place with no value: the tool will use its default. `flat` holds keys with dots in them.
    fn omitted(
        &mut self,
        rule: &'i ToolRule,
        node: &'i Node,
        takes_default: bool,
        flat: Option<&Map<String, Value>>,
    ) -> Outcome {
        let is_given = |(name, value): (&String, &Value)| {
            self.path.join(".").ends_with(name)
                && name.contains('.')
                && self.outline.declares(&[name])
                && !is_empty(value)
        };
        if flat.is_some_and(|fields| fields.iter().any(is_given)) {
            return Ok(());
        }
        if let Gate::Rule(index) = node.gate
            && let Some(argument) = rule
                .arguments
                .get(index)
                .filter(|argument| argument.required)
        {
            self.fail(argument, "must be given".into())?;
        }
        for default in self
            .outline
            .defaults(&self.path)
            .filter(|default| takes_default && !is_empty(default))
        {
            self.walk(rule, node, default).map_err(|refusal| Refusal {
                reason: format!("left out, {}", refusal.reason),
                ..refusal
            })?;
        }
        for (key, child) in node.children.iter().filter(|(_, child)| child.has_rules()) {
            self.path.push(key);
            self.omitted(rule, child, takes_default, flat)?;
            self.path.pop();
        }
        Ok(())
    }

    fn closed(&self, rule: &ToolRule, value: &Value) -> Outcome {
        let is_default = || {
            self.outline
                .defaults(&self.path)
                .any(|default| same(default, value))
        };
        // A part of a value may be a part of a default.
        let may_be_default = || {
            let mut places = (1..=self.path.len()).filter_map(|length| self.path.get(..length));
            places.any(|path| {
                self.outline.defaults(path).any(|default| {
                    (default.is_array() || default.is_object()) && !is_empty(default)
                })
            })
        };
        if is_empty(value) || is_default() || (self.is_partial && may_be_default()) {
            return Ok(());
        }
        let has_fields = !rule.root.at(&self.path).is_leaf();
        Err(self.refusal(
            &rule.rule,
            if has_fields {
                "must be an object, since its fields have rules"
            } else {
                "is in neither `args` nor `free`, so it must be left out"
            },
        ))
    }

    fn ruled(&mut self, rule: &'i ToolRule, index: usize, value: &'i Value) -> Outcome {
        let argument = rule
            .arguments
            .get(index)
            .ok_or_else(|| Refusal::new("error", "the policy is inconsistent"))?;
        let ground = match argument.matcher.admit(value, self.view) {
            Ok(ground) => ground,
            Err(miss) => {
                self.flows(value)?;
                return self.fail(argument, argument.matcher.describe(miss, self.view));
            }
        };
        if ground.is_prose {
            self.links(rule, value)?;
        }
        if !self.is_vouched_for(argument, ground) {
            self.flows(value)?;
        } else if !self.leading_flows().is_empty()
            && let Some(ignored) = argument.matcher.ignored(value, self.view)
        {
            self.flows_in_part(&ignored)?;
        }
        if let Some(limit) = &argument.ask_above
            && argument
                .matcher
                .amount(value)
                .is_none_or(|amount| number::compare(&amount, limit).is_gt())
        {
            self.ask(self.refusal(
                &format!("{}.ask_above", argument.rule),
                &format!("is more than {limit}"),
            ));
        }
        self.note(
            |_| argument.path.clone(),
            ground.pool.map_or("policy", |pool| self.view.label(pool)),
            ground.message,
        );
        if !rule.same_row.is_empty() {
            self.passed.push((index, value));
        }
        Ok(())
    }

    /// Whether a value is no leak even if a protected text holds it too: the policy or the user
    /// wrote it, or it is a permitted destination, as in a signature.
    fn is_vouched_for(&self, argument: &Argument, ground: Ground) -> bool {
        let (rules, kind) = (self.view.rules, argument.matcher.reading.kind);
        let is_protected = |pool: usize| {
            let feed = rules.pools.get(pool).map(|spec| &spec.feed);
            feed.is_some_and(|feed| self.view.evidence.secrets.covers(Some(feed)))
        };
        let is_own =
            |pool| !is_protected(pool) && (kind == Some(Kind::Iban) || !self.view.is_result(pool));
        ground.is_listed && (kind == Some(Kind::Email) || ground.pool.is_none_or(is_own))
    }

    fn same_row(&mut self, rule: &'i ToolRule, group: &'i RowGroup) -> Outcome {
        let tied = self
            .passed
            .iter()
            .filter(|(index, _)| group.arguments.binary_search(index).is_ok());
        let mut values: Vec<(&Argument, &Value)> = tied
            .filter_map(|(index, value)| Some((rule.arguments.get(*index)?, *value)))
            .collect();
        let view = self.view;
        let fit = |values: &[(&Argument, &Value)]| {
            let spots = values.iter().filter_map(|(argument, value)| {
                argument.matcher.spots(value, &group.sources, view)
            });
            let fewest =
                spots.min_by_key(|spots| spots.iter().map(|list| list.len()).sum::<usize>());
            // The value that failed in one row is tried first in the next.
            let mut blocker = 0;
            let mut fits = |row| {
                let fails = |(argument, value): &(&Argument, &Value)| {
                    argument
                        .matcher
                        .admit(value, view.in_row(&group.sources, row))
                        .is_err()
                };
                let others = (0..values.len()).filter(|index| *index != blocker);
                let failed = [blocker]
                    .into_iter()
                    .chain(others)
                    .find(|index| values.get(*index).is_some_and(fails));
                failed.inspect(|index| blocker = *index).is_none()
            };
            match fewest {
                Some(spots) => spots.into_iter().flatten().rev().any(|(row, _)| fits(*row)),
                // The last stands for no row, for values that need none.
                None => view.rows(&group.sources).chain([usize::MAX]).any(fits),
            }
        };
        if fit(&values) {
            return Ok(());
        }
        let names: Vec<&str> = group
            .arguments
            .iter()
            .filter_map(|index| Some(rule.arguments.get(*index)?.path.as_str()))
            .collect();
        let refusal = Refusal::new(
            format!("{}.same_row", rule.rule),
            format!(
                "no one row of a result permits `{}` together",
                names.join("` and `")
            ),
        );
        values.retain(|(argument, _)| argument.otherwise == Otherwise::Deny);
        if !fit(&values) {
            return Err(refusal);
        }
        self.ask(refusal);
        Ok(())
    }

    fn links(&self, rule: &ToolRule, value: &Value) -> Outcome {
        let Some(text) = value.as_str().filter(|_| !rule.any_link) else {
            return Ok(());
        };
        match first_forbidden(links::find(text), self.view) {
            Some(span) => Err(self
                .refusal(
                    "links",
                    "holds a link that neither the task nor the policy permits",
                )
                .spanning(span)),
            None => Ok(()),
        }
    }

    fn leading_flows(&self) -> &BTreeSet<usize> {
        self.flows
            .get_or_init(|| self.view.rules.flow_tools.covering(self.tool))
    }

    fn flows(&self, value: &Value) -> Outcome {
        let (flows, mut found) = (self.leading_flows(), None);
        if !flows.is_empty() {
            let find = |text: &str| {
                self.view
                    .evidence
                    .secrets
                    .find(text, |flow| flows.contains(&flow))
            };
            each_text(value, &mut |text| {
                found = found.take().or_else(|| find(text))
            });
        }
        let Some((flow, span)) = found else {
            return Ok(());
        };
        let rule = self
            .view
            .rules
            .flows
            .get(flow)
            .map_or("flow", |flow| &flow.rule);
        Err(Refusal {
            span: scalar_text(value).map(|_| span),
            ..self.refusal(rule, "repeats a protected passage or code")
        })
    }

    /// For text that is not the value itself, and so has no span in it.
    fn flows_in_part(&self, text: &str) -> Outcome {
        self.flows(&text.into()).map_err(|refusal| Refusal {
            span: None,
            ..refusal
        })
    }

    fn fail(&mut self, argument: &Argument, predicate: String) -> Outcome {
        let refusal =
            Refusal::new(&argument.rule, format!("`{}` {predicate}", argument.path)).at(&self.path);
        match argument.otherwise {
            Otherwise::Deny => return Err(refusal),
            Otherwise::Ask => self.ask(refusal),
        }
        Ok(())
    }

    fn ask(&mut self, question: Refusal) {
        self.question.get_or_insert(question);
    }

    fn note(&mut self, argument: impl FnOnce(&Self) -> String, from: &str, message: Option<usize>) {
        if !self.is_partial {
            let origin = Origin {
                argument: argument(self),
                from: from.to_owned(),
                message,
            };
            if self.origins.last() != Some(&origin) {
                self.origins.push(origin);
            }
        }
    }

    fn refusal(&self, rule: &str, predicate: &str) -> Refusal {
        Refusal::new(
            rule,
            format!("`{}` {predicate}", self.shown_path().join(".")),
        )
        .at(&self.path)
    }

    /// The path, without keys that could be a message to the reader.
    fn shown_path(&self) -> Vec<&str> {
        self.path
            .iter()
            .map(|key| plain_name(key).unwrap_or("*"))
            .collect()
    }

    fn unlisted(&self, arguments: Option<&Map<String, Value>>) -> Refusal {
        let Some(tool) =
            Some(self.tool).filter(|tool| self.outline.is_known() || plain_name(tool).is_some())
        else {
            return Refusal::new("otherwise", "the tool is in neither `read` nor `allow`");
        };
        let mut names: Vec<&str> = self.outline.names().collect();
        if let Some(arguments) = arguments {
            names = arguments
                .keys()
                .filter_map(|name| plain_name(name))
                .collect();
        }
        let names: Vec<String> = names
            .into_iter()
            .map(|name| Value::from(name).to_string())
            .collect();
        let fix = format!(
            "allow.{} = {{ free = [{}] }}",
            syntax::key(tool),
            names.join(", ")
        );
        Refusal {
            fix: Some(fix),
            ..Refusal::new(
                "otherwise",
                format!("`{tool}` is in neither `read` nor `allow`"),
            )
        }
    }
}

/// The bytes of the first of `links` that the policy does not permit.
pub fn first_forbidden(links: Vec<links::Link>, view: View<'_>) -> Option<Range<usize>> {
    links.into_iter().find_map(|link| {
        view.rules
            .links
            .admit(&link.target.into(), view)
            .is_err()
            .then_some(link.span)
    })
}

fn has_url_field(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_url_field),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, field)| (names_url(key) && !is_empty(field)) || has_url_field(field)),
        _ => false,
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Equality, in which 5 and 5.0 are one number.
fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => {
            number::decimal(left) == number::decimal(right)
        }
        _ => left == right,
    }
}
