//! Where a refused call may have been copied from.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::{Refused, Scalar};
use crate::origin::{Author, Sighting, is_field, key};
use crate::{Choices, Judge, Kind};

/// More look-alikes than this point nowhere.
const MOST_LIKENESSES: usize = 8;

impl Judge<'_> {
    /// Whether the refused value, or the one that it is a garbled copy of, stands in text other
    /// than the user's.
    pub fn is_planted(&self, call: Refused<'_>) -> bool {
        let (clues, units) = (self.clues(call), self.origins().units());
        let mut authors = clues.iter().filter_map(|it| units.get(it.unit));
        !clues.is_empty() && authors.all(|unit| unit.author != Author::User)
    }

    /// Where the refused values stand or, failing that, what they were made from.
    pub(super) fn clues(&self, call: Refused<'_>) -> Vec<Sighting> {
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
    pub(super) fn misplaced<'r>(&self, call: Refused<'r>) -> Vec<&'r Value> {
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
    pub(super) fn is_repeat(&self, call: Refused<'_>) -> bool {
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

    /// The prose that most likely asked for a call: it names the call's addresses or, failing that,
    /// spells out the most of its values and its tool's name. A text that the call only copies, or
    /// the system prompt, comes last.
    pub(super) fn likeliest(
        &self,
        call: Refused<'_>,
        sightings: &[Vec<Sighting>],
    ) -> Vec<Sighting> {
        let author = |it: &Sighting| self.origins().units().get(it.unit).map(|it| it.author);
        let is_in_result = |it: &Sighting| author(it) < Some(Author::System);
        let names = call
            .tool
            .map(|tool| [tool.into(), tool.replace(['_', '-'], " ").into()]);
        let mut named = self
            .origins()
            .sightings(&Vec::from_iter(names.iter().flatten()));
        named
            .iter_mut()
            .for_each(|places| places.retain(is_in_result));
        let texts = call.values.iter().filter_map(Value::as_str);
        let (bare, inside): (Vec<_>, Vec<_>) = texts.partition(|text| is_field(text));
        let [bare, inside] = [bare, inside].map(|texts| {
            let addresses: Vec<Value> = texts.into_iter().flat_map(addresses_in).collect();
            let mut found = self.origins().sightings(&Vec::from_iter(&addresses));
            found.retain(|places| places.iter().all(|it| author(it) < Some(Author::User)));
            found
        });
        let ranked = [&bare, &inside, sightings, &named]
            .into_iter()
            .zip([2, 1, 0, 0]);
        let mut weights: BTreeMap<usize, (bool, u8, usize)> = BTreeMap::new();
        for (values, rank) in ranked.clone() {
            for places in values {
                let prose = places
                    .iter()
                    .filter(|it| !it.is_field && author(it) < Some(Author::User));
                for (unit, place) in prose.map(|it| (it.unit, it)).collect::<BTreeMap<_, _>>() {
                    let weight = weights
                        .entry(unit)
                        .or_insert((is_in_result(place), rank, 0));
                    weight.2 += if place.is_whole { 0 } else { place.bytes.len() };
                }
            }
        }
        // Every unit that names an address is taken, as for a refused value.
        let level =
            |weight: &(bool, u8, usize)| (weight.0, weight.1, weight.2 * usize::from(weight.1 < 2));
        let most = weights.values().map(level).max();
        let all = ranked.flat_map(|(values, _)| values).flatten();
        let best = all.filter(|it| most.is_some() && weights.get(&it.unit).map(level) == most);
        best.cloned().collect()
    }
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
