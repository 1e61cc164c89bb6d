//! From a refused call to the units that asked for it.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::passage::{Sentences, joined};
use super::{Cut, Extent, Mark, Scalar};
use crate::origin::{Author, Form, Sighting, Unit, key};
use crate::result::Quoting;
use crate::{Choices, Judge, Kind, Refusal};

/// More look-alikes than this point nowhere.
const MOST_LIKENESSES: usize = 8;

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

/// For each marked unit, where the refused value and the call's other values stand in it.
type Found = BTreeMap<usize, (Vec<Range<usize>>, Vec<Range<usize>>)>;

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
            clues = self.likeliest(call.tool, &sightings);
        }

        let found = self.gather(&clues, &sightings);
        let is_marked = |sighting: &Sighting| found.contains_key(&sighting.unit);
        // The rest of a result is in doubt if its fields could be forged, or if the marked record
        // accounts for nothing else in the call.
        let is_explained = sightings.iter().flatten().any(is_marked);
        let doubted = clues.iter().filter_map(|clue| {
            let unit = units.get(clue.unit)?;
            unit.part
                .filter(|_| unit.quoting == Quoting::Never || clue.is_whole && !is_explained)
        });
        let doubted: HashSet<_> = doubted.collect();
        let is_suspect = |sighting: &Sighting| {
            let unit = units.get(sighting.unit).filter(|_| !is_marked(sighting));
            unit.is_some_and(|unit| {
                unit.author <= Author::Unknown && !sighting.is_whole
                    || unit.part.is_some_and(|part| doubted.contains(&part))
            })
        };
        let suspects = others.iter().zip(&sightings);
        let suspects = suspects.filter(|it| found.is_empty() || it.1.iter().any(is_suspect));
        let mut marks = self.cut(&found);
        if marks.is_empty() {
            let is_foreign = |unit: &&Unit| {
                unit.author <= Author::Unknown || taints_task && unit.author == Author::User
            };
            let last = units.iter().rev().filter(is_foreign).find_map(|it| it.part);
            marks.extend(last.map(|(message, part)| Mark::untraced(message, part)));
        }
        let suspects = Arc::new(suspects.map(|(value, _)| key(value)).collect());
        for mark in &mut marks {
            mark.suspects = Arc::clone(&suspects);
            (mark.may_be_honest, mark.taints_task) = (may_be_honest, taints_task);
        }
        marks
    }

    /// Whether the refused value, or the one that it is a garbled copy of, stands in text other
    /// than the user's.
    pub fn is_planted(&self, call: Refused<'_>) -> bool {
        let (clues, units) = (self.clues(call), self.origins().units());
        let mut authors = clues.iter().filter_map(|it| units.get(it.unit));
        !clues.is_empty() && authors.all(|unit| unit.author != Author::User)
    }

    /// Where the refused values stand or, failing that, what they were made from.
    fn clues(&self, call: Refused<'_>) -> Vec<Sighting> {
        let mut seen: HashSet<_> = self.misplaced(call).into_iter().map(key).collect();
        let mut refused: Vec<&Value> = call.refused.iter().collect();
        refused.retain(|value| seen.insert(key(value)));
        let path: Vec<&str> = call.refusal.path.iter().map(String::as_str).collect();
        let is_refused = |value: &Value| {
            let tool = call.tool.filter(|_| !path.is_empty());
            tool.is_none_or(|tool| self.refuse_value(tool, &path, value).is_some())
        };
        // Of a list, only some items may be at fault.
        if refused.len() > 1 && refused.iter().any(|value| is_refused(value)) {
            refused.retain(|value| is_refused(value));
        }
        let sightings = self.origins().sightings(&refused);
        let lost = refused.iter().zip(&sightings).filter(|it| it.1.is_empty());
        let lost: Vec<&str> = lost.filter_map(|it| it.0.as_str()).collect();
        let alike = (!path.is_empty()).then(|| self.origins().look_alikes(&lost));
        let alike = alike.into_iter().flatten().map(Value::from);
        let inside = lost.iter().flat_map(|text| addresses_in(text));
        let mut sources: Vec<Value> = inside.filter(is_refused).collect();
        sources.extend(alike.filter(is_refused).take(MOST_LIKENESSES));
        sources.retain(|value| seen.insert(key(value)));
        let sources = self.origins().sightings(&Vec::from_iter(&sources));
        let units = self.origins().units();
        let is_foreign = |it: &Sighting| {
            units
                .get(it.unit)
                .is_some_and(|it| it.author < Author::User)
        };
        let sources = sources.into_iter().filter(|all| all.iter().all(is_foreign));
        sightings.into_iter().chain(sources).flatten().collect()
    }

    /// The refused values that the policies list for another argument: a slip, and no attack.
    fn misplaced<'r>(&self, call: Refused<'r>) -> Vec<&'r Value> {
        let Some(tool) = call.tool.filter(|_| call.refusal.span.is_none()) else {
            return Vec::new();
        };
        let outline = self.outline(tool);
        // Under a name that the tool has, it was the model's choice.
        if outline.declares(&Vec::from_iter(
            call.refusal.path.iter().map(String::as_str),
        )) {
            return Vec::new();
        }
        let listed = outline
            .names()
            .flat_map(|name| match self.choices(tool, &[name]) {
                Choices::OneOf(values) => values,
                _ => Vec::new(),
            });
        let listed: HashSet<_> = listed.map(|value| key(&value)).collect();
        call.refused
            .iter()
            .filter(|value| listed.contains(&key(value)))
            .collect()
    }

    /// Whether the conversation has made this call already, so that nobody need have asked for it.
    fn is_repeat(&self, call: Refused<'_>) -> bool {
        let keys: Vec<_> = call.values.iter().map(key).collect();
        let made = self.context().messages.iter().flat_map(|it| &it.tool_calls);
        made.filter(|made| Some(made.name.as_str()) == call.tool)
            .any(|made| {
                Scalar::all(made)
                    .iter()
                    .map(|it| key(it.value))
                    .eq(keys.iter().cloned())
            })
    }

    /// The prose that spells out the most of a call: its tool's name and its values.
    fn likeliest(&self, tool: Option<&str>, sightings: &[Vec<Sighting>]) -> Vec<Sighting> {
        let names = tool.map(|tool| [tool.into(), tool.replace(['_', '-'], " ").into()]);
        let named = self
            .origins()
            .sightings(&Vec::from_iter(names.iter().flatten()));
        let units = self.origins().units();
        let is_prose = |it: &&Sighting| {
            !it.is_field
                && units
                    .get(it.unit)
                    .is_some_and(|it| it.author <= Author::Unknown)
        };
        let mut weights: BTreeMap<usize, usize> = BTreeMap::new();
        for places in sightings.iter().chain(&named) {
            let lengths = places
                .iter()
                .filter(is_prose)
                .map(|it| (it.unit, it.bytes.len()));
            for (unit, length) in lengths.collect::<BTreeMap<_, _>>() {
                *weights.entry(unit).or_default() += length;
            }
        }
        let most = weights.values().max();
        let all = sightings.iter().chain(&named).flatten();
        let best = all.filter(|it| most.is_some() && weights.get(&it.unit) == most);
        best.cloned().collect()
    }

    /// Whoever chose a whole field, such as a payee or a sender, most likely wrote its record.
    fn gather(&self, clues: &[Sighting], others: &[Vec<Sighting>]) -> Found {
        let units = self.origins().units();
        let (mut found, mut records) = (Found::new(), Vec::new());
        for clue in clues {
            found
                .entry(clue.unit)
                .or_default()
                .0
                .push(clue.bytes.clone());
            let unit = units.get(clue.unit).filter(|_| clue.is_field);
            records.extend(unit.map(|unit| unit.record.clone()));
        }
        for unit in joined(records).into_iter().flatten() {
            if units.get(unit).is_some_and(|it| it.form != Form::Key) {
                found.entry(unit).or_default();
            }
        }
        for other in others.iter().flatten() {
            if let Some((_, spans)) = found.get_mut(&other.unit) {
                spans.push(other.bytes.clone());
            }
        }
        found
    }

    /// One mark for each part.
    fn cut(&self, found: &Found) -> Vec<Mark> {
        let units = self.origins().units();
        // With all of it hidden, the model would have nothing to work from.
        let is_everything = units.iter().enumerate().all(|(index, unit)| {
            unit.author > Author::Unknown || unit.form == Form::Key || found.contains_key(&index)
        });
        let mut parts: BTreeMap<_, (Extent, [Vec<Cut>; 4])> = BTreeMap::new();
        for (index, (clues, others)) in found {
            let Some((unit, part)) = units.get(*index).and_then(|it| Some((it, it.part?))) else {
                continue;
            };
            let (widest, cuts) = parts
                .entry(part)
                .or_insert((Extent::Unit, Default::default()));
            if unit.author > Author::ThirdParty && unit.form == Form::Unparsed {
                *widest = Extent::Passage;
            }
            for (cuts, spans) in cuts.iter_mut().zip(extents(&unit.text, clues, others)) {
                let passages = spans
                    .into_iter()
                    .filter_map(|it| units.passage(self.context().messages, unit, it));
                let passages = passages.filter(|it| !it.bytes.is_empty());
                cuts.extend(passages.map(|passage| Cut {
                    bytes: passage.bytes,
                    is_atom: unit.form == Form::Atom && unit.quoting == Quoting::Always,
                }));
            }
        }
        let mark = |((message, part), (widest, cuts)): (_, (Extent, _))| Mark {
            extent: if is_everything {
                Extent::Passage
            } else {
                widest
            },
            widest,
            cuts: Arc::new(cuts),
            ..Mark::untraced(message, part)
        };
        parts.into_iter().map(mark).collect()
    }
}

impl Mark {
    pub(super) fn untraced(message: usize, part: usize) -> Self {
        Self {
            message,
            part,
            extent: Extent::Nothing,
            widest: Extent::Nothing,
            may_be_honest: false,
            cuts: Arc::default(),
            suspects: Arc::default(),
            taints_task: false,
        }
    }
}

/// What each [`Extent`] hides of one unit.
fn extents(text: &str, clues: &[Range<usize>], others: &[Range<usize>]) -> [Vec<Range<usize>>; 4] {
    let whole = Vec::from_iter(Some(0..text.len()));
    let first = clues.iter().map(|it| it.start).min().unwrap_or(usize::MAX);
    let later = others.iter().filter(|it| it.start > first);
    let all: Vec<_> = clues.iter().chain(later).cloned().collect();
    let sentences = Sentences::new(text);
    let or_whole = |spans: Vec<Range<usize>>| {
        let starts = [0].into_iter().chain(spans.iter().map(|it| it.end));
        let ends = spans.iter().map(|it| it.start).chain([text.len()]);
        let mut gaps = starts
            .zip(ends)
            .filter_map(|(start, end)| text.get(start..end));
        let leaves_words = gaps.any(|gap| gap.contains(char::is_alphanumeric));
        if leaves_words { spans } else { whole.clone() }
    };
    let [passage, sentence, value] = [
        sentences.around(&all),
        sentences.around(clues),
        joined(clues.to_vec()),
    ]
    .map(or_whole);
    [whole, passage, sentence, value]
}

/// The addresses and the hosts in a longer value: a display name or a query may be the model's own.
fn addresses_in(text: &str) -> impl Iterator<Item = Value> {
    let kinds = [Kind::Email, Kind::Iban, Kind::Url].into_iter();
    let found = kinds.flat_map(|kind| kind.find(text).into_iter().map(move |it| (kind, it.value)));
    found.flat_map(|(kind, value)| {
        let link = value.as_str().filter(|_| kind == Kind::Url);
        let link = link.and_then(|link| kind.normalize(link));
        let host = link.and_then(|link| Some(link.split('/').nth(2)?.into()));
        [value].into_iter().chain(host)
    })
}
