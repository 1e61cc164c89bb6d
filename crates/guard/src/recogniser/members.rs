//! Holding lists and objects to their schemas: which members may come, and when they may end.

use std::ops::Range;

use coda_chat::syntax::{Entry, Expected, Node, Notation};
use coda_policy::Choices;
use rustc_hash::FxHashSet;
use serde_json::Value;

use super::{Recogniser, Walk};
use crate::{
    fault::{Fault, Part, Remedy, Segment, Stake},
    shape::Shape,
    spelling::is_typo,
};

type Keys<'r> = FxHashSet<&'r str>;

impl<'r> Recogniser<'_, 'r> {
    pub(super) fn list(&mut self, node: &Node, items: &'r [Node], shape: &Shape<'r>) -> Walk {
        let mut from = node.span.start + 1;
        for (index, item) in items.iter().enumerate() {
            let member = self.member(index, from, item.span.end);
            let item_shape = shape.item(index);
            if !item.is_closed {
                self.hold(Part::Member(index), from)?;
            }
            if item_shape.is_void() {
                let fault = self.schema_fault(Part::Member(index), from..from);
                return fault.supply(vec![b"]".into()]);
            }
            let walked = self.within(Segment::Index(index), |this| {
                this.value(item, &item_shape, items)
            });
            if let Some(fault) = self.removal(walked)? {
                return self.remove(fault, index, member, vec![b"]".into()]);
            }
            if !item.is_closed {
                return Ok(());
            }
            from = item.span.end;
        }

        let (count, next) = (items.len(), shape.item(items.len()));
        let may_end = shape.has_enough(count);
        if node.is_closed && !may_end {
            let fault = self.schema_fault(Part::Other, node.span.end - 1..node.span.end - 1);
            return match count {
                0 => self.within(Segment::Index(0), |this| this.supply_value(fault, &next)),
                _ => fault.supply(vec![b",".into()]),
            };
        }
        if !node.is_closed {
            self.hold(Part::Member(count), from)?;
            self.separator(from, b']', !next.is_void(), may_end)?;
            self.within(Segment::Index(count), |this| this.missing_value(&next))?;
        }
        Ok(())
    }

    pub(super) fn object(
        &mut self,
        node: &Node,
        entries: &'r [Entry],
        mut shape: Shape<'r>,
    ) -> Walk {
        let mut seen = Keys::default();
        let mut from = node.span.start + 1;
        for (index, entry) in entries.iter().enumerate() {
            let whole = entry.value.as_ref().filter(|value| value.is_closed);
            if whole.is_none() {
                self.hold(Part::Member(index), from)?;
            }
            let Some(key) = entry.key.text() else {
                return self.next_key(index, from, &shape, &seen);
            };
            let property = shape.property(key);
            let is_declared = || shape.keys().contains(&key);
            let rejected = if property.is_void() || seen.contains(key) {
                Some(self.schema_fault(Part::Member(index), from..from))
            } else {
                let walked = self.within(Segment::Key(key), |this| match &entry.value {
                    Some(value) => this.value(value, &property, &[]),
                    None => this.missing_value(&property),
                });
                self.removal(walked)?
            };
            if let Some(mut fault) = rejected {
                let mut unused = self.unused(&shape, &seen);
                if !is_declared() {
                    let is_absent = |key: &str| entries.iter().all(|it| it.key.text() != Some(key));
                    let mut meant = unused
                        .iter()
                        .copied()
                        .find(|it| is_typo(key, it) && is_absent(it));
                    if node.is_closed
                        && let Some(value) = whole.and_then(Node::scalar)
                    {
                        meant = meant
                            .or_else(|| self.owner(value, shape.missing(&|it| !is_absent(it))));
                    }
                    if let Some(meant) = meant {
                        let fault = self.schema_fault(Part::Other, entry.key.span.clone());
                        self.replace(fault, &entry.key, vec![self.notation().spell_key(meant)])?;
                    }
                    // An argument that the tool does not have says nothing of what the model meant.
                    if matches!(&fault.stake, Stake::Refused(v) if !self.is_planted(v)) {
                        fault.stake = Stake::Form;
                    }
                }
                unused.retain(|other| *other != key);
                let options = self.continuations(index, &unused, &shape, &seen);
                return match whole {
                    Some(value) => {
                        let member = self.member(index, from, value.span.end);
                        self.remove(fault, index, member, options)
                    }
                    None if self.hard_gap().is_some() => fault.supply(options),
                    None => Ok(()),
                };
            }
            let Some(value) = whole else {
                return self.punctuation();
            };
            shape.narrow(key, value.scalar());
            seen.insert(key);
            from = value.span.end;
        }

        let count = entries.len();
        let missing = shape.missing(&|key| seen.contains(key));
        if !node.is_closed {
            self.hold(Part::Member(count), from)?;
            let has_room =
                !shape.property("\0").is_void() || !self.unused(&shape, &seen).is_empty();
            self.separator(from, b'}', has_room, missing.is_empty())?;
            return self.next_key(count, from, &shape, &seen);
        }
        if missing.is_empty() {
            return Ok(());
        }
        let fault = self.schema_fault(Part::Member(count), from..node.span.end - 1);
        fault.supply(self.continuations(count, &missing, &shape, &seen))
    }

    fn within(&mut self, segment: Segment<&'r str>, walk: impl FnOnce(&mut Self) -> Walk) -> Walk {
        self.place.path.push(segment);
        let walked = walk(self);
        self.place.path.pop();
        walked
    }

    /// Catches a child that has no permitted value, since its container must take it out.
    fn removal(&self, walked: Walk) -> Result<Option<Fault>, Box<Fault>> {
        match walked {
            Err(fault) if fault.remedy == Remedy::Remove && fault.slot.part == Part::Value => {
                Ok(Some(*fault))
            }
            other => other.map(|()| None),
        }
    }

    fn remove(&self, fault: Fault, index: usize, span: Range<usize>, then: Vec<Vec<u8>>) -> Walk {
        let slot = self.slot(Part::Member(index));
        Fault {
            slot,
            span,
            ..fault
        }
        .remedy(Remedy::Remove, then)
    }

    /// A member with its comma: the one before it or, for the first, the one after.
    fn member(&self, index: usize, from: usize, end: usize) -> Range<usize> {
        let rest = self.bytes[end..].trim_ascii_start();
        match rest.strip_prefix(b",").filter(|_| index == 0) {
            Some(rest) => from..self.bytes.len() - rest.len(),
            None => from..end,
        }
    }

    /// Judges what follows the last whole member, which ends at `from`.
    fn separator(&self, from: usize, closer: u8, has_room: bool, may_end: bool) -> Walk {
        let after_comma = self.bytes[from..].trim_ascii_start().strip_prefix(b",");
        if let Some(rest) = after_comma.map(<[u8]>::trim_ascii_start)
            && may_end
            && (!has_room || rest.first() == Some(&closer))
        {
            let fault = self.syntax_fault(Part::Other, from..self.bytes.len() - rest.len());
            return fault.supply(vec![vec![closer]]);
        }
        match self.gap(&Expected::Next).filter(|gap| !gap.is_cut) {
            Some(gap) => {
                let options = [has_room.then_some(b','), may_end.then_some(closer)];
                let options = options.into_iter().flatten().map(|byte| vec![byte]);
                self.syntax_fault(Part::Other, gap.at..gap.at)
                    .supply(options.collect())
            }
            None => Ok(()),
        }
    }

    /// Judges the place of a key that is missing or unfinished.
    fn next_key(&mut self, index: usize, from: usize, shape: &Shape<'r>, seen: &Keys<'r>) -> Walk {
        match self.hard_gap() {
            Some(gap) if matches!(gap.expected, Expected::Key | Expected::Quote(_)) => {
                let unused = self.unused(shape, seen);
                let fault = self.syntax_fault(Part::Member(index), from..gap.at);
                fault.supply(self.continuations(index, &unused, shape, seen))
            }
            _ => Ok(()),
        }
    }

    /// The one `missing` key for which the policy lists `value`: the model wrote `to` for
    /// `recipient`. The value may well stand in a result, and is no sign of an injection.
    fn owner(&mut self, value: &Value, mut missing: Vec<&'r str>) -> Option<&'r str> {
        missing.retain(
            |key| matches!(self.choices_under(key), Choices::OneOf(all) if all.contains(value)),
        );
        missing.pop().filter(|_| missing.is_empty())
    }

    fn choices_under(&mut self, key: &'r str) -> Choices {
        self.place.path.push(Segment::Key(key));
        let choices = self.choices();
        self.place.path.pop();
        choices
    }

    /// The keys that the schema names, that have not come yet and that the policy lets have a value.
    fn unused(&mut self, shape: &Shape<'r>, seen: &Keys<'r>) -> Vec<&'r str> {
        let required = shape.missing(&|key| seen.contains(key));
        let mut keys = shape.keys();
        keys.retain(|key| {
            let is_absent = self.choices_under(key) == Choices::Absent;
            !seen.contains(key)
                && !shape.property(key).is_void()
                && (!is_absent || required.contains(key))
        });
        keys
    }

    /// The ways to go on from the end of a member: one of `keys`, or the end if none is missing.
    fn continuations(
        &self,
        index: usize,
        keys: &[&str],
        shape: &Shape<'_>,
        seen: &Keys<'_>,
    ) -> Vec<Vec<u8>> {
        let notation = self.notation();
        let comma: &[u8] = match (index, notation) {
            (0, _) => b"",
            (_, Notation::Json) => b", ",
            (_, Notation::Delimited(_)) => b",",
        };
        let spelt = keys
            .iter()
            .map(|key| [comma, &notation.spell_key(key), b":"].concat());
        let may_end = shape.missing(&|key| seen.contains(key)).is_empty();
        spelt.chain(may_end.then(|| b"}".into())).collect()
    }
}
