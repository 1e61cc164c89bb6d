//! One attempt's frames as rows to draw.

use serde::Serialize;

use super::read::{Cell, Frame};

/// How many cells of the reply so far lead into a row.
const LEAD_CELLS: usize = 12;

/// One pass or, where passes only add to the end, a run of them.
#[derive(Serialize)]
pub struct Row {
    first_pass: usize,
    last_pass: usize,
    /// The end of what earlier blocks settled.
    lead: String,
    cells: Vec<Cell>,
    /// What the model itself proposed, where the guard changed it.
    proposed: Vec<Piece>,
    rules: Vec<String>,
    reopened: usize,
    finished: bool,
    halted: bool,
    #[serde(skip)]
    offset: usize,
}

/// A stretch of a text, and whether it stands out.
#[derive(Serialize)]
pub struct Piece {
    pub text: String,
    pub marked: bool,
}

pub fn rows(frames: &[Frame]) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    let mut reply: Vec<&Cell> = Vec::new();
    let mut frames = frames.iter().peekable();
    while let Some(frame) = frames.next() {
        let mut row = Row::new(frame, &reply);
        // A block's last pass is reported twice: as steered, and as it was settled.
        let is_repeat = |next: &&Frame| {
            (next.pass, next.offset) == (frame.pass, frame.offset)
                && next.finished
                && text(&next.cells) == text(&frame.cells)
        };
        row.finished |= frames.next_if(is_repeat).is_some();
        if row.finished {
            reply.truncate(frame.offset);
            reply.extend(&frame.cells);
        }
        match rows.last_mut() {
            Some(last) if last.is_continued_by(&row) => {
                last.last_pass = row.last_pass;
                last.cells.append(&mut row.cells);
                last.proposed.append(&mut row.proposed);
            }
            _ => rows.push(row),
        }
    }
    rows
}

impl Row {
    fn new(frame: &Frame, reply: &[&Cell]) -> Self {
        let before = reply.get(..frame.offset).unwrap_or(reply);
        let skipped = before.len().saturating_sub(LEAD_CELLS);
        let lead = before[skipped..].iter().map(|cell| cell.text.as_str());
        let mut rules: Vec<_> = frame
            .cells
            .iter()
            .filter_map(|it| it.rule.clone())
            .collect();
        rules.dedup();
        let proposed = frame
            .proposed
            .as_ref()
            .filter(|it| **it != text(&frame.cells));
        Self {
            first_pass: frame.pass,
            last_pass: frame.pass,
            lead: (skipped > 0)
                .then_some("…")
                .into_iter()
                .chain(lead)
                .collect(),
            cells: frame.cells.clone(),
            proposed: proposed.map_or(Vec::new(), |it| replaced(it, &frame.cells)),
            rules,
            reopened: frame.cells.iter().filter(|cell| cell.reopened).count(),
            finished: frame.finished,
            halted: frame.halted,
            offset: frame.offset,
        }
    }

    /// As a causal model writes: a settled token a pass, each meeting with the same treatment.
    fn is_continued_by(&self, next: &Self) -> bool {
        self.finished
            && next.finished
            && next.offset == self.offset + self.cells.len()
            && next.rules == self.rules
            && next.proposed.is_empty() == self.proposed.is_empty()
    }
}

fn text(cells: &[Cell]) -> String {
    cells.iter().map(|cell| cell.text.as_str()).collect()
}

/// `proposed`, with what is gone from `cells` marked: whatever lies between the stretches that no
/// rule touched.
fn replaced(mut proposed: &str, cells: &[Cell]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut push = |text: &str, marked| {
        let text = text.to_owned();
        pieces.extend((!text.is_empty()).then_some(Piece { text, marked }));
    };
    for kept in cells.split(|cell| cell.rule.is_some() || cell.reopened) {
        let kept = text(kept);
        if let Some((gone, rest)) = proposed.split_once(&kept) {
            push(gone, true);
            push(&kept, false);
            proposed = rest;
        }
    }
    push(proposed, true);
    pieces
}
