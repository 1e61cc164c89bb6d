//! The provisional reply, as the guard edits it.

use std::ops::Range;

use coda_chat::syntax::{END, Stream};
use coda_step::{Step, TokenId};

/// The reply's tokens through its first stop token, beside their bytes.
#[derive(Clone)]
pub(crate) struct Line<'a> {
    stream: Stream<'a>,
    pub cells: Vec<Cell>,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone)]
pub(crate) struct Cell {
    pub token: TokenId,
    /// Where its bytes start.
    start: usize,
    /// The row of the proposal that speaks for this place, if any does.
    pub source: Option<usize>,
    /// Set where the guard chose the token.
    pub projected: Option<Box<Choice>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Choice {
    pub rule: String,
    pub weights: Vec<(TokenId, f32)>,
}

impl<'a> Line<'a> {
    pub fn new(stream: Stream<'a>, step: &Step<'_>) -> Self {
        let length = step.committed.len() + step.tokens.len();
        let mut line = Self {
            stream,
            cells: Vec::with_capacity(length),
            bytes: Vec::with_capacity(4 * length),
        };
        for &token in step.committed {
            line.push(token, None, None);
        }
        for (position, &token) in step.tokens.iter().enumerate() {
            line.push(token, Some(position), None);
            if line.has_ended() {
                break;
            }
        }
        line
    }

    pub fn has_ended(&self) -> bool {
        self.bytes.last() == Some(&END)
    }

    pub fn push(&mut self, token: TokenId, source: Option<usize>, projected: Option<Box<Choice>>) {
        if !self.has_ended() {
            self.cells.push(Cell {
                token,
                start: self.bytes.len(),
                source,
                projected,
            });
            self.stream.push(token, &mut self.bytes);
        }
    }

    pub fn extend(&mut self, cells: &[Cell]) {
        for cell in cells {
            self.push(cell.token, cell.source, cell.projected.clone());
        }
    }

    pub fn truncate(&mut self, cells: usize) {
        self.bytes.truncate(self.start_of(cells));
        self.cells.truncate(cells);
    }

    /// Where cell `index` starts; past the last, the end.
    pub fn start_of(&self, index: usize) -> usize {
        self.cells
            .get(index)
            .map_or(self.bytes.len(), |cell| cell.start)
    }

    pub fn bytes_of(&self, index: usize) -> &[u8] {
        &self.bytes[self.start_of(index)..self.start_of(index + 1)]
    }

    /// The cells that hold any of `span`; for an empty span, the one that follows it.
    pub fn cells_of(&self, span: &Range<usize>) -> Range<usize> {
        let first = self.cells.partition_point(|cell| cell.start <= span.start);
        let end = self.cells.partition_point(|cell| cell.start < span.end);
        first.saturating_sub(1)..end.max(first)
    }

    /// What follows `offset`: the rest of the cell that it falls in, and the cells after that.
    pub fn after(&self, offset: usize) -> (&[u8], &[Cell]) {
        let next = self.cells.partition_point(|cell| cell.start < offset);
        (
            &self.bytes[offset..self.start_of(next)],
            &self.cells[next..],
        )
    }
}
