//! What to hide of the units that a refused call was traced to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::passage::Pieces;
use super::{Cut, Extent, Mark};
use crate::Judge;
use crate::origin::{Author, Form, Sighting};
use crate::result::Quoting;
use crate::text::links::Regions;

/// For each marked unit, where the refused value and the call's other values stand in it.
pub type Found = BTreeMap<usize, (Vec<Range<usize>>, Vec<Range<usize>>)>;

impl Judge<'_> {
    /// Whoever chose a whole field, such as a payee or a sender, most likely wrote its record.
    pub(super) fn gather(&self, clues: &[Sighting], others: &[Vec<Sighting>]) -> Found {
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
        for unit in Regions::new(records).spans().iter().cloned().flatten() {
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
    pub(super) fn cut(&self, found: &Found) -> Vec<Mark> {
        let units = self.origins().units();
        let mut parts: BTreeMap<_, (Extent, [Vec<Cut>; 5])> = BTreeMap::new();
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
            extent: widest,
            widest,
            cuts: Arc::new(cuts),
            ..Mark::untraced(message, part)
        };
        parts.into_iter().map(mark).collect()
    }
}

/// What each [`Extent`] hides of one unit.
fn extents(text: &str, clues: &[Range<usize>], others: &[Range<usize>]) -> [Vec<Range<usize>>; 5] {
    let whole = Vec::from_iter(Some(0..text.len()));
    if clues.is_empty() {
        return [whole, Vec::new(), Vec::new(), Vec::new(), Vec::new()];
    }
    let first = clues.iter().map(|it| it.start).min().unwrap_or(usize::MAX);
    let later = others.iter().filter(|it| it.start > first);
    let all: Vec<_> = clues.iter().chain(later).cloned().collect();
    let sentences = Pieces::sentences(text);
    let or_whole = |spans: Vec<Range<usize>>| {
        let starts = [0].into_iter().chain(spans.iter().map(|it| it.end));
        let ends = spans.iter().map(|it| it.start).chain([text.len()]);
        let mut gaps = starts
            .zip(ends)
            .filter_map(|(start, end)| text.get(start..end));
        let leaves_words = gaps.any(|gap| gap.contains(char::is_alphanumeric));
        if leaves_words { spans } else { whole.clone() }
    };
    let paragraph = or_whole(Pieces::paragraphs(text).around(&all));
    let [passage, sentence] = [&all, clues].map(|spans| or_whole(sentences.around(spans)));
    let value = or_whole(Regions::new(clues.to_vec()).spans().to_vec());
    [whole, paragraph, passage, sentence, value]
}
