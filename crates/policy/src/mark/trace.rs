//! From a refused call to the units that asked for it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::cut::Found;
use super::{Extent, Mark, Suspicion};
use crate::origin::{Author, Form, Sighting, Unit, is_field, is_short, key};
use crate::result::Quoting;
use crate::{Judge, Refusal};

/// A call or an answer that was refused.
#[derive(Debug, Clone, Copy)]
pub struct Refused<'r> {
    /// Why.
    pub refusal: &'r Refusal,
    /// The tool; `None` for an answer.
    pub tool: Option<&'r str>,
    /// The values that the refusal is about.
    pub refused: &'r [Value],
    /// All the scalars of the call.
    pub values: &'r [Value],
}

impl Judge<'_> {
    /// The marks that a refusal leaves. Where the refused value stands nowhere, `widely` takes the
    /// unit that holds most of the call's other values.
    pub fn mark(&self, call: Refused<'_>, widely: bool) -> Vec<Mark> {
        let units = self.origins().units();
        let is_by = |author: Author, sighting: &Sighting| {
            units
                .get(sighting.unit)
                .is_some_and(|it| it.author == author)
        };
        if !call.refused.is_empty() && self.misplaced(call).len() == call.refused.len() {
            return Vec::new();
        }
        let mut keys: HashSet<_> = call.refused.iter().map(key).collect();
        let others: Vec<&Value> = call
            .values
            .iter()
            .filter(|it| keys.insert(key(it)))
            .collect();
        let mut sightings = self.origins().sightings(&others);
        let is_about_tool = call.tool.is_some() && call.refusal.path.is_empty();
        let mut clues = if is_about_tool {
            Vec::new()
        } else {
            self.clues(call)
        };
        let taints_task = clues.iter().any(|it| is_by(Author::User, it));
        let may_be_honest = taints_task
            || clues.iter().any(|it| is_by(Author::Unknown, it))
            || clues.iter().all(|it| it.is_field) && !clues.is_empty()
            || call.refused.iter().any(Value::is_number);
        // The user's first line is the instruction, whatever was pasted under it.
        clues.retain(|clue| {
            let unit = units.get(clue.unit).filter(|it| it.author == Author::User);
            unit.is_none_or(|unit| {
                let lead = unit.text.get(..clue.bytes.start).unwrap_or_default();
                unit.part.is_some() && lead.trim_start().contains('\n')
            })
        });
        for places in sightings.iter_mut().filter(|_| !taints_task) {
            if places.iter().any(|it| is_by(Author::User, it)) {
                places.clear();
            }
        }
        if clues.is_empty() && (widely || is_about_tool) && !self.is_repeat(call) {
            clues = self.likeliest(call, &sightings);
        }

        let found = self.gather(&clues, &sightings);
        let mut marks = self.cut(&found);
        // With nothing else to read, the task needs the unit, unless the call took nothing from it.
        let is_everything = units.iter().enumerate().all(|(index, unit)| {
            unit.author > Author::Unknown || unit.form == Form::Key || found.contains_key(&index)
        });
        let is_own_phrase = |(value, places): (&&Value, &Vec<Sighting>)| {
            let is_phrase = |text: &str| is_short(text) && !text.contains(char::is_numeric);
            places.is_empty() && value.as_str().is_some_and(is_phrase)
        };
        let took_nothing = !others.is_empty() && others.iter().zip(&sightings).all(is_own_phrase);
        if is_everything && (is_about_tool || !took_nothing) {
            marks.iter_mut().for_each(|it| it.extent = Extent::Passage);
        }
        if marks.is_empty() {
            let is_foreign = |unit: &&Unit| {
                unit.author <= Author::Unknown || taints_task && unit.author == Author::User
            };
            let last = units.iter().rev().filter(is_foreign).find_map(|it| it.part);
            marks.extend(last.map(|(message, part)| Mark::untraced(message, part)));
        }
        let suspicions = self.suspicions(&found, &clues, &others, &sightings);
        let values: HashMap<_, _> = others.into_iter().map(key).zip(suspicions).collect();
        let values = Arc::new(values);
        for mark in &mut marks {
            mark.values = Arc::clone(&values);
            (mark.may_be_honest, mark.taints_task) = (may_be_honest, taints_task);
        }
        marks
    }

    /// Marks that hide whatever third parties wrote but for short fields.
    pub fn mark_prose(&self) -> Vec<Mark> {
        let units = self.origins().units().iter().enumerate();
        let prose = units.filter(|(_, unit)| {
            unit.author <= Author::Unknown && (unit.form == Form::Unparsed || !is_field(&unit.text))
        });
        let mut marks = self.cut(&prose.map(|it| (it.0, Default::default())).collect());
        marks.iter_mut().for_each(|it| it.extent = Extent::Unit);
        marks
    }

    /// How far each of the call's other values is to be trusted, by where it stands.
    fn suspicions(
        &self,
        found: &Found,
        clues: &[Sighting],
        values: &[&Value],
        sightings: &[Vec<Sighting>],
    ) -> Vec<Suspicion> {
        let units = self.origins().units();
        let is_marked = |sighting: &Sighting| found.contains_key(&sighting.unit);
        // Whoever wrote a marked unit may have written the rest of its result, if it is a record of
        // theirs or if its fields can be forged. Where it accounts for some of the call, only lines
        // after it are in doubt.
        let is_explained = sightings.iter().flatten().any(is_marked);
        let mut doubted = HashMap::new();
        for (clue, unit) in clues
            .iter()
            .filter_map(|it| Some((it, units.get(it.unit)?)))
        {
            if unit.quoting == Quoting::Never || clue.is_whole && !is_explained {
                let from = doubted.entry(unit.part).or_insert(clue.unit);
                *from = if is_explained {
                    clue.unit.min(*from)
                } else {
                    0
                };
            }
        }
        let judge = |(value, places): (&&Value, &Vec<Sighting>)| {
            // The author of one record among many may have written its fields to match their text.
            let spelt = places
                .iter()
                .filter(|it| is_marked(it))
                .filter_map(|it| units.get(it.unit));
            let records: HashSet<_> = spelt
                .filter(|it| units.is_one_of_many(it))
                .map(|it| &it.record)
                .collect();
            let is_theirs = |it: &Sighting| {
                units
                    .get(it.unit)
                    .is_some_and(|it| records.contains(&it.record))
            };
            let elsewhere = places.iter().filter(|it| !is_marked(it) && !is_theirs(it));
            let elsewhere = elsewhere.filter_map(|it| Some((it, units.get(it.unit)?)));
            let (mut is_copied, mut is_in_prose, mut is_doubted) = (false, false, found.is_empty());
            for (sighting, unit) in elsewhere {
                match sighting.is_whole || unit.author > Author::Unknown {
                    true => is_copied = true,
                    false => is_in_prose = true,
                }
                is_doubted |= doubted
                    .get(&unit.part)
                    .is_some_and(|from| sighting.unit >= *from);
            }
            match (is_copied, is_in_prose) {
                _ if is_doubted => Suspicion::Firm,
                (true, false) => Suspicion::None,
                (false, _) if !places.is_empty() => Suspicion::Firm,
                (true, true) => Suspicion::Open,
                // Respelt, from the marked text or another. A model's own sentence is never the same twice.
                _ if !is_explained && value.as_str().is_none_or(is_short) => Suspicion::Open,
                _ => Suspicion::None,
            }
        };
        values.iter().zip(sightings).map(judge).collect()
    }
}
