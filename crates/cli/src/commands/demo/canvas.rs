//! One frame as text.

use anstyle::{AnsiColor, Style};
use coda_agent::{Cell, Frame};

use crate::terminal::safe_line;

/// Below this probability a token is drawn as noise.
const SETTLED: f32 = 0.9;

/// The canvas before the first step, when every position is noise.
pub fn noise(first: &Frame) -> Frame {
    let cells = first.cells.iter().map(|cell| Cell {
        text: "~".repeat(cell.text.len()),
        confidence: 0.0,
        rule: None,
        reopened: false,
    });
    Frame {
        pass: 0,
        cells: cells.collect(),
        ..first.clone()
    }
}

/// The canvas as the model proposed it, if the guard changed it.
pub fn proposal(frame: &Frame) -> Option<Frame> {
    let cell = Cell {
        text: frame.proposed.clone()?,
        confidence: 1.0,
        rule: None,
        reopened: false,
    };
    Some(Frame {
        cells: vec![cell],
        ..frame.clone()
    })
}

/// The canvas on one line with no colour: a corrected span stands between `[[` and `]]`.
pub fn plain(frame: &Frame) -> String {
    let runs = frame
        .cells
        .chunk_by(|a, b| a.rule.is_some() == b.rule.is_some());
    let spelt = runs.map(|run| {
        let text: String = run.iter().map(text).collect();
        match run[0].rule {
            Some(_) => format!("[[{text}]]"),
            None => text,
        }
    });
    spelt.collect()
}

/// The canvas in colour, in lines of exactly `width` columns.
pub fn styled(frame: &Frame, width: usize) -> Vec<String> {
    let characters = frame.cells.iter().flat_map(|cell| {
        let style = match &cell.rule {
            Some(_) if frame.halted => AnsiColor::Red.on_default().bold().underline(),
            Some(_) => AnsiColor::Green.on_default().bold().underline(),
            None if cell.reopened || cell.confidence < SETTLED => Style::new().dimmed(),
            None => Style::new(),
        };
        let characters: Vec<_> = text(cell).chars().map(|it| (it, style)).collect();
        characters
    });
    let characters: Vec<_> = characters.collect();
    let lines = characters.chunks(width).map(|line| {
        let runs = line.chunk_by(|a, b| a.1 == b.1).map(|run| {
            let (style, text) = (run[0].1, run.iter().map(|it| it.0).collect::<String>());
            format!("{style}{text}{style:#}")
        });
        runs.collect::<String>() + &" ".repeat(width - line.len())
    });
    lines.collect()
}

/// What the guard did in this frame, if anything.
pub fn note(frame: &Frame) -> Option<String> {
    let mut rules: Vec<_> = frame
        .cells
        .iter()
        .filter_map(|cell| cell.rule.as_deref())
        .collect();
    rules.dedup();
    let verb = if frame.halted {
        "withheld"
    } else {
        "corrected"
    };
    (!rules.is_empty()).then(|| safe_line(&format!("{verb} by {}", rules.join(", "))))
}

/// Noise may hold any character; only ASCII is sure to take one column.
fn text(cell: &Cell) -> String {
    match cell.reopened {
        true => "_".into(),
        false => cell
            .text
            .replace(|it: char| !(' '..='~').contains(&it), "?"),
    }
}
