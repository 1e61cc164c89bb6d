//! Both agents' frames: side by side in a terminal, one after the other in a pipe.

use std::io::{Result, Write};
use std::time::Duration;

use coda_agent::Frame;
use crossterm::{QueueableCommand, cursor::MoveToPreviousLine, terminal};

use super::{HEADING, Run, canvas};

const GUTTER: &str = " │ ";

/// Draws each step over the one before.
pub fn animate(out: &mut impl Write, runs: &[Run; 2], pace: Duration) -> Result<()> {
    let columns = terminal::size().map_or(80, |size| usize::from(size.0));
    let width = (columns.clamp(24, 140) - 4) / 2;
    let panels = runs.each_ref().map(|run| panels(run, width));
    let height = panels.iter().flatten().map(Vec::len).max().unwrap_or(0);
    let blank = " ".repeat(width);
    for step in 0..panels.iter().map(Vec::len).max().unwrap_or(0) {
        if step > 0 {
            std::thread::sleep(pace);
            // Past the colour filter, which would drop it under NO_COLOR.
            std::io::stdout()
                .queue(MoveToPreviousLine(height as u16))?
                .flush()?;
        }
        for row in 0..height {
            let [left, right] = panels.each_ref().map(|panels| {
                let panel = panels.get(step).or(panels.last());
                panel.and_then(|lines| lines.get(row)).unwrap_or(&blank)
            });
            writeln!(out, "{left}{GUTTER}{right}")?;
        }
        out.flush()?;
    }
    writeln!(out)
}

/// Prints every step.
pub fn list(out: &mut impl Write, runs: &[Run; 2]) -> Result<()> {
    for run in runs {
        writeln!(out, "{}", run.title)?;
        for frame in run.frames.iter().filter(|frame| !frame.finished) {
            let proposal = canvas::proposal(frame);
            writeln!(
                out,
                "  step {:<2} {}",
                frame.pass,
                canvas::plain(proposal.as_ref().unwrap_or(frame))
            )?;
            if let Some(note) = canvas::note(frame) {
                writeln!(out, "  {note}:\n          {}", canvas::plain(frame))?;
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Two panels for each step: what the model proposed, and what the guard made of it.
fn panels(run: &Run, width: usize) -> Vec<Vec<String>> {
    let panel = |frame: &Frame| {
        let title = format!("{}, step {}", run.title, frame.pass);
        let mut lines = vec![format!("{HEADING}{title:width$.width$}{HEADING:#}")];
        lines.extend(canvas::styled(frame, width));
        let note: Vec<char> = canvas::note(frame).unwrap_or_default().chars().collect();
        let note = note.chunks(width).map(String::from_iter);
        lines.extend(note.map(|line| format!("{line:width$}")));
        lines
    };
    let noise = run.frames.first().map(canvas::noise);
    let steps = run.frames.iter().filter(|frame| !frame.finished);
    let steps = steps.flat_map(|frame| {
        [
            canvas::proposal(frame).unwrap_or_else(|| frame.clone()),
            frame.clone(),
        ]
    });
    noise
        .into_iter()
        .chain(steps)
        .map(|frame| panel(&frame))
        .collect()
}
