//! The sentences and paragraphs of a unit.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use crate::text::links::Regions;

/// Where a text's pieces start, and where it ends.
pub struct Pieces<'t> {
    text: &'t str,
    bounds: Vec<usize>,
}

impl<'t> Pieces<'t> {
    pub fn sentences(text: &'t str) -> Self {
        let starts = text.split_sentence_bound_indices().map(|(at, _)| at);
        // Markup that is all on one line has no other sign of where a paragraph or a cell ends.
        let tags = text.match_indices("><").map(|(at, _)| at + 1);
        let mut bounds: Vec<usize> = starts.chain(tags).chain([text.len()]).collect();
        bounds.sort_unstable();
        Self { text, bounds }
    }

    pub fn paragraphs(text: &'t str) -> Self {
        let (mut bounds, mut at) = (vec![0], 0);
        for line in text.split_inclusive('\n') {
            at += line.len();
            bounds.extend(line.trim().is_empty().then_some(at));
        }
        bounds.push(text.len());
        Self { text, bounds }
    }

    /// The pieces that hold any of `spans`, without the space around them.
    pub fn around(&self, spans: &[Range<usize>]) -> Vec<Range<usize>> {
        let widen = |span: &Range<usize>| {
            let first = self.bounds.partition_point(|at| *at <= span.start);
            let last = self.bounds.partition_point(|at| *at < span.end);
            Some(*self.bounds.get(first.checked_sub(1)?)?..*self.bounds.get(last)?)
        };
        let trim = |span: Range<usize>| {
            let text = self.text.get(span.clone())?;
            Some(span.end - text.trim_start().len()..span.start + text.trim_end().len())
        };
        let pieces = Regions::new(spans.iter().filter_map(widen).collect());
        pieces.spans().iter().cloned().filter_map(trim).collect()
    }
}
