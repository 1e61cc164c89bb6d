//! Finds the first thing in a reading that the syntax, a schema or a policy rules out.
//!
//! A value is judged when it is whole, by the policy's own matchers, so the recogniser accepts
//! every spelling that the check does. Only a refusal makes it list what may stand there instead.

mod members;
mod values;

use std::{hash::BuildHasher, ops::Range};

use coda_chat::syntax::{Call, Expected, Gap, Node, Reading, Syntax};
use coda_conversation::{Reply, ToolCall, ToolChoice};
use coda_policy::{Judge, Refusal, Verdict};
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde_json::Value;

use crate::{
    REMOVED, Terms, Withholding,
    correction::Corrections,
    fault::{Fault, Part, Remedy, Segment, Slot, Stake},
    shape::Shape,
    spelling::is_typo,
};

/// One inspection of one reading.
pub(crate) struct Recogniser<'a, 'r> {
    pub syntax: &'a Syntax,
    pub terms: &'r Terms<'a>,
    pub judge: Option<&'a Judge<'a>>,
    /// Project a forbidden tool's name onto a permitted one, as the paper does.
    pub swaps_tools: bool,
    pub corrections: &'r Corrections,
    /// Hashes of what has passed before.
    pub passed: &'r mut FxHashSet<u64>,
    pub reading: &'r Reading,
    pub bytes: &'r [u8],
    pub place: Place<'r>,
}

/// Where the walk is.
#[derive(Default)]
pub(crate) struct Place<'r> {
    call: Option<usize>,
    tool: Option<&'r str>,
    path: Vec<Segment<&'r str>>,
}

/// `Err` ends the walk.
type Walk = Result<(), Box<Fault>>;

impl<'r> Recogniser<'_, 'r> {
    pub fn first_fault(mut self) -> Option<Fault> {
        self.reply().err().map(|fault| *fault)
    }

    fn reply(&mut self) -> Walk {
        let reading = self.reading;
        self.openings()?;
        for (index, call) in reading.calls.iter().enumerate() {
            self.call(index, call)?;
        }
        self.place = Place::default();
        let is_in_call = reading.calls.last().is_some_and(|call| !call.is_closed);
        if let Some(schema) = self.terms.response_format.filter(|_| !is_in_call) {
            match &reading.json {
                Some(node) => self.value(node, &Shape::new(schema), &[])?,
                None if self.gap(&Expected::Value).is_some() => {
                    self.missing_value(&Shape::new(schema))?;
                }
                None => {}
            }
        }
        if !is_in_call {
            self.punctuation()?;
        }
        reading.texts.iter().try_for_each(|span| self.text(span))
    }

    /// Holds the reply to `tool_choice`.
    fn openings(&self) -> Walk {
        let (reading, opener) = (self.reading, self.syntax.call_opener());
        let may_call = !self.terms.tools.is_empty() && *self.terms.tool_choice != ToolChoice::None;
        let needs_call = may_call && *self.terms.tool_choice != ToolChoice::Auto;
        let opens_at = |at: usize| {
            self.bytes
                .get(at..)
                .is_some_and(|rest| agrees(rest, opener))
        };
        let cause = |reason| Refusal::new("tool_choice", reason);

        let first = reading.calls.first().map(|call| call.span.start);
        let avoided = self
            .corrections
            .iter()
            .find_map(|known| match known.fault.slot.part {
                Part::Opening(at) if at < self.bytes.len() && opens_at(at) => Some(at),
                _ => None,
            });
        let void = reading.empty_list.filter(|_| first.is_none());
        if let Some(at) = avoided.or(first.filter(|_| !may_call)).or(void) {
            if needs_call && void.is_some() {
                let close = at + self.bytes[at..].iter().take_while(|&&b| b != b']').count();
                let fault = self.fault(Part::Other, close..close, cause("a tool must be called"));
                return fault.supply(vec![b"{".into()]);
            }
            let fault = self.fault(Part::Opening(at), at..at, cause("no call can be made here"));
            return fault.remedy(Remedy::Avoid, Vec::new());
        }
        let instead = reading.texts.first().map(|span| span.start).or(reading.end);
        match instead.filter(|_| needs_call && first.is_none() && reading.gap.is_none()) {
            Some(at) if !opens_at(at) => self
                .fault(Part::Other, at..at, cause("a tool must be called"))
                .supply(vec![opener.into()]),
            _ => Ok(()),
        }
    }

    fn call(&mut self, index: usize, call: &'r Call) -> Walk {
        let hash = FxBuildHasher.hash_one(&self.bytes[..call.span.end]);
        if call.is_closed && self.passed.contains(&hash) {
            return Ok(());
        }
        self.place = Place {
            call: Some(index),
            tool: call.tool(),
            path: Vec::new(),
        };
        let earlier = self.reading.calls[..index].iter().filter_map(Call::value);
        let mut calls: Vec<ToolCall> = earlier.collect();
        let Some(shape) = self.name(call, &calls)? else {
            return Ok(());
        };
        if let Some(arguments) = &call.arguments {
            self.value(arguments, &shape, &[])?;
        }
        if !call.is_closed {
            return self.punctuation();
        }
        calls.extend(call.value());
        let reply = Reply {
            calls,
            ..Reply::default()
        };
        let decision = self.judge.map(|judge| judge.check(&reply));
        if let Some(denial) = decision.filter(|decision| decision.verdict == Verdict::Deny) {
            let cause = Withholding::of_decision(denial, &reply).refusal;
            let fault = self.fault(Part::Other, call.span.clone(), cause);
            return fault.remedy(Remedy::Withhold, Vec::new());
        }
        self.passed.insert(hash);
        Ok(())
    }

    fn is_planted(&self, value: &Value) -> bool {
        self.judge.is_some_and(|it| it.origins().is_planted(value))
    }

    /// Judges a call's name, and gives the shape of its arguments. `None` while a refused call is
    /// left to finish: its values will show where the planted text is.
    fn name(&self, call: &Call, earlier: &[ToolCall]) -> Result<Option<Shape<'r>>, Box<Fault>> {
        let is_chosen = |name: &str| match self.terms.tool_choice {
            ToolChoice::Named(only) => only == name,
            _ => true,
        };
        let refuse = |name: &str| self.judge?.refuse_tool(name, earlier);
        let permitted = || {
            let names = self.terms.tools.iter().map(|tool| tool.name.as_str());
            names.filter(|name| is_chosen(name) && refuse(name).is_none())
        };
        let spell = |names: Vec<&str>| names.iter().map(|n| self.syntax.spell_name(n)).collect();
        let unknown = || Refusal::new("tools", "no such tool is on offer");
        let is_named = match self.terms.tool_choice {
            ToolChoice::Required => self.terms.tools.len() == 1,
            choice => matches!(choice, ToolChoice::Named(_)),
        };

        let (Some(node), Some(name)) = (&call.name, call.tool()) else {
            let gap = self.gap(&Expected::Name).map(|gap| gap.at);
            if let Some(start) = call.name.as_ref().map(|node| node.span.start).or(gap) {
                self.hold(Part::Name, start)?;
                if let Some(gap) = self.hard_gap() {
                    let mut fault = self.fault(Part::Name, start..gap.at, unknown());
                    fault.stake = if is_named { Stake::Form } else { Stake::Guess };
                    fault.supply(self.bounded(spell(permitted().collect()), b"{"))?;
                }
            }
            return Ok(Some(Shape::any()));
        };
        let declared = self.terms.tools.iter().find(|tool| tool.name == name);
        let forbidden = declared.and_then(|_| refuse(name));
        if let Some(tool) = declared.filter(|_| is_chosen(name) && forbidden.is_none()) {
            return Ok(Some(Shape::new(&tool.parameters)));
        }

        let is_typo_of = |meant: &&str| declared.is_none() && is_typo(name, meant);
        let meant: Vec<&str> = permitted().filter(is_typo_of).collect();
        let is_form = is_named || !meant.is_empty();
        if !is_form && !self.swaps_tools && !call.is_closed && self.hard_gap().is_none() {
            return self.hold(Part::Name, node.span.start).map(|()| None);
        }
        let is_swappable = is_form || self.swaps_tools || forbidden.is_none();
        let mut fault = self.fault(
            Part::Name,
            node.span.clone(),
            forbidden.unwrap_or_else(unknown),
        );
        if !is_form {
            fault.stake = Stake::Refused(name.into());
        }
        if !is_swappable {
            fault.span = call.span.clone();
            fault.remedy(Remedy::Withhold, Vec::new())?;
            return Ok(None);
        }
        let names = if meant.is_empty() {
            permitted().collect()
        } else {
            meant
        };
        self.replace(fault, node, spell(names)).map(|()| None)
    }

    /// Holds finished lines and sentences of the answer to the entity and image rules.
    fn text(&mut self, span: &Range<usize>) -> Walk {
        let Some(judge) = self.judge else {
            return Ok(());
        };
        let bytes = &self.bytes[span.clone()];
        let mut text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if span.end == self.bytes.len() {
            // The start of a permitted link or name may look like a forbidden one.
            let end = text.rfind('\n').max(text.rfind(". ").map(|at| at + 1));
            text = &text[..end.unwrap_or(0)];
        }
        let hash = FxBuildHasher.hash_one(text);
        if self.passed.contains(&hash) {
            return Ok(());
        }
        if let Some(cause) = judge.refuse_answer(text) {
            let found = cause
                .span
                .clone()
                .filter(|found| text.get(found.clone()).is_some());
            let found = found.unwrap_or(0..text.len());
            let at = span.start + found.start..span.start + found.end;
            let mut fault = self.fault(Part::Other, at, cause);
            fault.stake = Stake::Refused(text[found].into());
            return fault.remedy(Remedy::Replace, vec![REMOVED.into()]);
        }
        self.passed.insert(hash);
        Ok(())
    }

    /// A gap that only fixed text can fill.
    fn punctuation(&self) -> Walk {
        match self.hard_gap() {
            Some(Gap {
                at,
                expected: Expected::OneOf(options),
                ..
            }) => self
                .syntax_fault(Part::Other, *at..*at)
                .supply(options.clone()),
            _ => Ok(()),
        }
    }

    /// Holds an unfinished slot that has been corrected before to the options that it had then.
    fn hold(&self, part: Part, start: usize) -> Walk {
        if self.corrections.is_empty() {
            return Ok(());
        }
        let written = &self.bytes[start..];
        // The items of a list that was supplied may be corrected in turn, in slots of their own.
        let fits = |o: &Vec<u8>| agrees(written, if o.starts_with(b"[") { b"[" } else { o });
        match self.corrections.at(&self.slot(part)) {
            Some(known) if !known.fault.options.iter().any(fits) => {
                let fault = Fault {
                    span: start..start,
                    ..known.fault.clone()
                };
                fault.supply(known.fault.options.clone())
            }
            _ => Ok(()),
        }
    }

    /// Replaces a whole node. A bare name or number takes the next byte with it, or the model
    /// could go on from `10` to `100`.
    fn replace(&self, mut fault: Fault, node: &Node, options: Vec<Vec<u8>>) -> Walk {
        let next = self.bytes.get(node.span.end..=node.span.end);
        let next = next.filter(|next| next.is_ascii() && options.iter().any(|o| is_bare(o)));
        let next = next.unwrap_or_default();
        fault.span.end += next.len();
        let options = options.iter().map(|option| [option, next].concat());
        fault.remedy(Remedy::Replace, options.collect())
    }

    /// Each bare option once for each byte that may end it.
    fn bounded(&self, options: Vec<Vec<u8>>, ends: &[u8]) -> Vec<Vec<u8>> {
        let (bare, mut closed): (Vec<_>, Vec<_>) = options.into_iter().partition(|o| is_bare(o));
        for option in bare {
            closed.extend(ends.iter().map(|&end| [&option[..], &[end]].concat()));
        }
        closed
    }

    fn gap(&self, expected: &Expected) -> Option<&'r Gap> {
        self.reading
            .gap
            .as_ref()
            .filter(|gap| gap.expected == *expected)
    }

    /// The gap, if something wrong stands in it.
    fn hard_gap(&self) -> Option<&'r Gap> {
        self.reading.gap.as_ref().filter(|gap| !gap.is_cut)
    }

    fn slot(&self, part: Part) -> Slot {
        let path = self.place.path.iter().map(|segment| match *segment {
            Segment::Key(key) => Segment::Key(key.into()),
            Segment::Index(index) => Segment::Index(index),
        });
        Slot {
            call: self.place.call,
            path: path.collect(),
            part,
        }
    }

    fn fault(&self, part: Part, span: Range<usize>, refusal: Refusal) -> Fault {
        Fault {
            slot: self.slot(part),
            span,
            remedy: Remedy::Withhold,
            options: Vec::new(),
            stake: Stake::Form,
            refusal,
        }
    }

    fn syntax_fault(&self, part: Part, span: Range<usize>) -> Fault {
        self.fault(part, span, Refusal::new("syntax", "the reply is malformed"))
    }
}

impl Fault {
    fn remedy(mut self, remedy: Remedy, options: Vec<Vec<u8>>) -> Walk {
        let needs_options = matches!(remedy, Remedy::Replace | Remedy::Supply);
        if !(needs_options && options.is_empty()) {
            (self.remedy, self.options) = (remedy, options);
        } else {
            self.remedy = Remedy::Withhold;
        }
        Err(self.into())
    }

    fn supply(self, options: Vec<Vec<u8>>) -> Walk {
        self.remedy(Remedy::Supply, options)
    }
}

/// One starts with the other.
pub(crate) fn agrees(left: &[u8], right: &[u8]) -> bool {
    left.starts_with(right) || right.starts_with(left)
}

fn is_bare(spelling: &[u8]) -> bool {
    spelling
        .last()
        .is_some_and(|&b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
}
