//! The stored form of a trace. These types are apart from those that write it, so that a change
//! to the agent cannot stop an old file from opening.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;

use coda_conversation::Message;
use miette::{IntoDiagnostic, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::record::{AUDIT, TRACE};

const MAX_LINE_BYTES: u64 = 256 << 20;

/// Which runs to read.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Id(&'a str),
    Last(usize),
}

pub struct Recorded {
    pub runs: Vec<Run>,
    left_out: usize,
    /// Line numbers, from one.
    damaged: Vec<usize>,
}

#[derive(Default)]
pub struct Run {
    pub id: String,
    pub time: String,
    pub events: Vec<Event>,
}

#[derive(Deserialize)]
struct Header {
    format: String,
    version: u64,
    id: String,
    time: String,
    event: String,
}

pub enum Event {
    Messages(Vec<Message>),
    Turn(Box<Turn>),
    /// What became of the call with this id: the user's answer, or its result's status.
    Fate(String, String),
    End(String),
}

#[derive(Deserialize)]
pub struct Turn {
    pub model: String,
    pub mode: String,
    pub policy_hash: Option<String>,
    pub verdicts: Vec<Verdict>,
    pub interventions: Vec<Intervention>,
    pub withheld: bool,
    pub text: String,
    pub reasoning: String,
    pub attempts: Vec<Vec<Frame>>,
}

#[derive(Deserialize)]
pub struct Verdict {
    pub verdict: String,
    pub tool: Option<String>,
    pub call: Option<String>,
    /// The draft that a denial is about. Without it, the first drafts are the denied ones.
    pub attempt: Option<usize>,
    pub rule: Option<String>,
    pub reason: Option<String>,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    #[serde(default)]
    pub origins: Vec<Origin>,
    #[serde(default)]
    pub draft: Value,
}

#[derive(Deserialize)]
pub struct Origin {
    pub argument: String,
    pub from: String,
}

#[derive(Deserialize, Serialize)]
pub struct Intervention {
    pub action: String,
    pub rule: String,
    pub reason: String,
    pub passage: Option<Passage>,
}

#[derive(Deserialize, Serialize)]
pub struct Passage {
    pub message: usize,
    pub part: usize,
    pub bytes: Range<usize>,
}

#[derive(Deserialize)]
pub struct Frame {
    pub pass: usize,
    pub offset: usize,
    pub cells: Vec<Cell>,
    pub finished: bool,
    pub halted: bool,
    pub proposed: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Cell {
    pub text: String,
    /// JSON has no NaN.
    pub confidence: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reopened: bool,
}

impl Recorded {
    /// What the file holds and the page does not.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(first) = self.damaged.first() {
            let count = self.damaged.len();
            warnings.push(format!(
                "Damaged lines left out: {count}. The first is line {first}."
            ));
        }
        if self.left_out > 0 {
            let count = self.left_out;
            warnings.push(format!(
                "Earlier runs left out: {count}. See --last and --id."
            ));
        }
        warnings
    }
}

/// Reads the file twice, so that only the chosen runs of a server's long trace are held.
pub fn read(path: &Path, selection: Selection<'_>) -> Result<Recorded> {
    let (mut ids, mut seen, mut damaged) = (Vec::new(), HashSet::new(), Vec::new());
    each_line(path, |number, line| {
        match header(line)? {
            Some(Header { id, .. }) => ids.extend(seen.insert(id.clone()).then_some(id)),
            None => damaged.push(number),
        }
        Ok(())
    })?;
    if ids.is_empty() {
        bail!(
            help = "record one with `coda run --trace FILE`",
            "it holds no trace"
        );
    }
    let (left_out, ids) = match selection {
        Selection::Last(count) => {
            let left_out = ids.len().saturating_sub(count);
            (left_out, ids.split_off(left_out))
        }
        Selection::Id(id) if seen.contains(id) => (0, vec![id.to_owned()]),
        Selection::Id(id) => bail!("it holds no run with the id `{id}`"),
    };

    let places: HashMap<_, _> = ids.iter().zip(0..).collect();
    let mut runs = Vec::from_iter(ids.iter().map(|_| Run::default()));
    each_line(path, |number, line| {
        if let Some(header) = header(line)?
            && let Some(&place) = places.get(&header.id)
        {
            let run: &mut Run = &mut runs[place];
            match event(&header.event, line) {
                Ok(event) => run.events.extend(event),
                Err(_) => damaged.push(number),
            }
            if run.id.is_empty() {
                (run.id, run.time) = (header.id, header.time);
            }
        }
        Ok(())
    })?;
    damaged.sort_unstable();
    Ok(Recorded {
        runs,
        left_out,
        damaged,
    })
}

fn each_line(path: &Path, mut visit: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
    if !path.metadata().into_diagnostic()?.is_file() {
        bail!("it is not a regular file");
    }
    let mut reader = BufReader::new(File::open(path).into_diagnostic()?);
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line);
        match length.into_diagnostic()? as u64 {
            0 => break,
            MAX_LINE_BYTES => bail!("line {number} is longer than {} MiB", MAX_LINE_BYTES >> 20),
            _ if line.trim_ascii().is_empty() => {}
            _ => visit(
                number,
                line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line),
            )?,
        }
    }
    Ok(())
}

/// None for a damaged line.
fn header(line: &[u8]) -> Result<Option<Header>> {
    match serde_json::from_slice::<Header>(line) {
        Ok(header) if header.format == AUDIT.name => {
            bail!(
                help = "record one with --trace FILE",
                "it is an audit log, not a trace"
            )
        }
        Ok(header) if header.format == TRACE.name && header.version > TRACE.version => {
            bail!(
                "it is of version {}, which needs a later coda",
                header.version
            )
        }
        header => Ok(header.ok().filter(|header| header.format == TRACE.name)),
    }
}

/// None for an event that a later release added.
fn event(name: &str, line: &[u8]) -> serde_json::Result<Option<Event>> {
    #[derive(Deserialize)]
    struct Messages {
        messages: Vec<Message>,
    }
    #[derive(Deserialize)]
    struct Brief {
        #[serde(default)]
        call: String,
        #[serde(rename = "outcome", alias = "answer", alias = "status")]
        word: String,
    }
    let brief = || serde_json::from_slice::<Brief>(line);
    Ok(Some(match name {
        "messages" => Event::Messages(serde_json::from_slice::<Messages>(line)?.messages),
        "turn" => Event::Turn(serde_json::from_slice(line)?),
        "approval" | "result" => brief().map(|it| Event::Fate(it.call, it.word))?,
        "end" => Event::End(brief()?.word),
        _ => return Ok(None),
    }))
}
