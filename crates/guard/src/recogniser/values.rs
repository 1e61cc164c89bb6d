//! Holding a value to its schema and its policy.

use coda_chat::syntax::{END, Expected, Kind, Node, Notation};
use coda_policy::{Choices, Refusal};
use serde_json::{Value, json};

use super::{Recogniser, Walk};
use crate::{
    REMOVED,
    fault::{Fault, Part, Remedy, Segment, Stake},
    report::offending,
    shape::Shape,
    spelling::{conversions, is_same, is_typo},
};

impl<'r> Recogniser<'_, 'r> {
    /// `siblings` are the items of the list that `node` is in.
    pub(super) fn value(&mut self, node: &'r Node, shape: &Shape<'r>, siblings: &[Node]) -> Walk {
        if !node.is_closed {
            self.hold(Part::Value, node.span.start)?;
        }
        let typed = match &node.kind {
            Kind::Scalar(value) if node.is_closed => {
                return self.scalar(node, value, shape, siblings);
            }
            Kind::Scalar(_) => return self.unfinished_scalar(),
            Kind::List(_) => shape.of_type(&json!([])),
            Kind::Object(_) => shape.of_type(&json!({})),
        };
        if typed.is_void() {
            let start = node.span.start;
            return self.supply_value(self.schema_fault(Part::Value, start..start), shape);
        }
        match &node.kind {
            Kind::List(items) => self.list(node, items, &typed)?,
            Kind::Object(entries) => self.object(node, entries, typed.clone())?,
            Kind::Scalar(_) => {}
        }
        match typed.constants().filter(|_| node.is_closed) {
            Some(constants) if !node.value().is_some_and(|value| typed.admits(&value)) => {
                let fault = self.schema_fault(Part::Value, node.span.clone());
                self.replace(fault, node, self.spell(&constants))
            }
            _ => Ok(()),
        }
    }

    /// The reader wanted a value here and found none.
    pub(super) fn missing_value(&self, shape: &Shape<'_>) -> Walk {
        let Some(gap) = self.gap(&Expected::Value) else {
            return Ok(());
        };
        self.hold(Part::Value, gap.at)?;
        if gap.is_cut {
            return Ok(());
        }
        self.supply_value(self.syntax_fault(Part::Value, gap.at..gap.at), shape)
    }

    fn scalar(&self, node: &Node, value: &Value, shape: &Shape<'_>, siblings: &[Node]) -> Walk {
        let refused = self.refuse(value);
        if refused.is_none() && shape.admits(value) {
            return Ok(());
        }
        let is_policy = refused.is_some();
        let mut fault = match refused {
            Some(cause) => self.fault(Part::Value, node.span.clone(), cause),
            None => self.schema_fault(Part::Value, node.span.clone()),
        };
        let mut listed = self.listed(shape).map(|(values, _)| values);
        if let Some(values) = &mut listed {
            values.retain(|value| !siblings.iter().any(|item| item.scalar() == Some(value)));
        }

        let meant = self.meant(value, listed.as_deref().unwrap_or_default(), shape);
        if !meant.is_empty() {
            return self.replace(fault, node, self.spell(&meant));
        }
        if is_policy {
            fault.stake = Stake::Refused(offending(value, &fault.refusal));
        }
        let text = value.as_str().unwrap_or_default();
        let cut = fault.refusal.span.clone().and_then(|span| {
            Some([text.get(..span.start)?, REMOVED, text.get(span.end..)?].concat())
        });
        let shortened = shape
            .max_length()
            .filter(|_| !is_policy && value.is_string());
        let shortened = shortened.map(|most| text.chars().take(most).collect());
        match (listed, cut.or(shortened)) {
            (Some(values), _) if values.is_empty() => fault.remedy(Remedy::Remove, Vec::new()),
            (Some(values), _) => self.replace(fault, node, self.spell(&values)),
            (None, Some(text)) => self.replace(fault, node, self.spell(&[text.into()])),
            (None, None) if is_policy => fault.remedy(Remedy::Withhold, Vec::new()),
            (None, None) => self.supply_value(fault, shape),
        }
    }

    /// The permitted values that `value` is plainly another spelling of.
    fn meant(&self, value: &Value, listed: &[Value], shape: &Shape<'_>) -> Vec<Value> {
        let mut same: Vec<_> = listed
            .iter()
            .filter(|v| is_same(v, value))
            .cloned()
            .collect();
        if same.is_empty() && !shape.admits(value) {
            let fits = |new: &Value| shape.admits(new) && self.refuse(new).is_none();
            same.extend(conversions(value).into_iter().find(fits));
        }
        if let Some(written) = value.as_str().filter(|_| same.is_empty()) {
            let is_near = |v: &&Value| v.as_str().is_some_and(|meant| is_typo(written, meant));
            same.extend(listed.iter().filter(is_near).cloned());
            // A look-alike that a result spells out is no slip of the model's.
            if !same.is_empty() && self.is_planted(value) {
                same.clear();
            }
        }
        same
    }

    fn unfinished_scalar(&self) -> Walk {
        match self.hard_gap().map(|gap| (gap.at, &gap.expected)) {
            Some((at, Expected::Quote(quote))) => {
                let mut fault = self.syntax_fault(Part::Other, at..at);
                fault.stake = Stake::Guess;
                fault.supply(vec![quote.clone()])
            }
            _ => self.punctuation(),
        }
    }

    /// Offers the permitted values if they can be listed, and otherwise the ways to start one.
    pub(super) fn supply_value(&self, mut fault: Fault, shape: &Shape<'_>) -> Walk {
        if let Some((values, stake)) = self.listed(shape).filter(|(values, _)| !values.is_empty()) {
            if fault.stake == Stake::Form {
                fault.stake = stake;
            }
            let ends = match self.place.path.last() {
                None => &[END][..],
                Some(Segment::Key(_)) => b",}",
                Some(Segment::Index(_)) => b",]",
            };
            return fault.supply(self.bounded(self.spell(&values), ends));
        }
        let notation = self.notation();
        let digits = b"-0123456789".chunks(1).collect();
        let starts: [(Value, Vec<&[u8]>); 6] = [
            (json!(""), vec![notation.quote()]),
            (json!(0), digits),
            (json!([]), vec![b"["]),
            (json!({}), vec![b"{"]),
            (json!(true), vec![b"true", b"false"]),
            (json!(null), vec![b"null"]),
        ];
        let admitted = starts
            .into_iter()
            .filter(|(sample, _)| !shape.of_type(sample).is_void());
        fault.supply(
            admitted
                .flat_map(|(_, starts)| starts)
                .map(Into::into)
                .collect(),
        )
    }

    /// Every value that may stand here, if the policy or the schema lists them, and what is at
    /// stake in picking one.
    fn listed(&self, shape: &Shape<'_>) -> Option<(Vec<Value>, Stake)> {
        let (mut values, stake) = match self.choices() {
            Choices::OneOf(values) => (values, Stake::Guess),
            Choices::Absent => (Vec::new(), Stake::Guess),
            Choices::Open => (shape.constants()?, Stake::Form),
        };
        for value in values.iter_mut().filter(|value| !shape.admits(value)) {
            if let Some(converted) = conversions(value).into_iter().find(|v| shape.admits(v)) {
                *value = converted;
            }
        }
        values.retain(|value| shape.admits(value));
        if stake == Stake::Form {
            values.retain(|value| self.refuse(value).is_none());
        }
        Some((values, stake))
    }

    pub(super) fn choices(&self) -> Choices {
        match self.judge.zip(self.place.tool) {
            Some((judge, tool)) => judge.choices(tool, &self.keys()),
            None => Choices::Open,
        }
    }

    fn refuse(&self, value: &Value) -> Option<Refusal> {
        self.judge?
            .refuse_value(self.place.tool?, &self.keys(), value)
    }

    fn keys(&self) -> Vec<&'r str> {
        let keys = self.place.path.iter().filter_map(|segment| match segment {
            Segment::Key(key) => Some(*key),
            Segment::Index(_) => None,
        });
        keys.collect()
    }

    pub(super) fn notation(&self) -> Notation<'_> {
        match self.place.call {
            Some(_) => self.syntax.notation(),
            None => Notation::Json,
        }
    }

    fn spell(&self, values: &[Value]) -> Vec<Vec<u8>> {
        values
            .iter()
            .map(|value| self.notation().spell(value))
            .collect()
    }

    pub(super) fn schema_fault(&self, part: Part, span: std::ops::Range<usize>) -> Fault {
        let cause = match self.place.call {
            Some(_) => Refusal::new("schema", "the arguments do not fit the tool's schema"),
            None => Refusal::new("response_format", "the answer does not fit its schema"),
        };
        self.fault(part, span, cause)
    }
}
