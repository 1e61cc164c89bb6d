//! The audit log and the trace. Both are written before a call is released, so a failure to
//! write either stops the call.

mod journal;
mod summary;
mod tape;

use std::cell::RefCell;
use std::path::PathBuf;

use coda_agent::{Backend, Rules, Turn};
use coda_conversation::{Message, ToolCall};
use miette::{Result, bail};
use serde_json::{Value, json};

pub use journal::private;
use journal::{Format, Journal};
use summary::summary;
use tape::{Take, Taped};

pub const AUDIT: Format = Format {
    name: "coda-audit",
    version: 1,
    noun: "audit log",
};
pub const TRACE: Format = Format {
    name: "coda-trace",
    version: 1,
    noun: "trace",
};

/// The options that choose what is recorded.
#[derive(clap::Args)]
#[group(id = "records")]
#[command(next_help_heading = "Records")]
pub struct Args {
    /// Append each verdict and intervention to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,

    /// Put the values of arguments in the audit log too
    #[arg(long, requires = "audit")]
    audit_values: bool,

    /// Append the whole conversation and every denoising step to this file, for `coda trace`
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

/// The files, which threads can share.
pub struct Records {
    audit: Option<Journal>,
    audit_values: bool,
    trace: Option<Journal>,
}

/// The lines of one run, or of one request to the server.
pub struct Recording<'a> {
    records: &'a Records,
    id: &'a str,
    takes: RefCell<Vec<Take>>,
}

impl Args {
    /// Opens the files, so that a fault in one is found before any work is done.
    pub fn open(&self) -> Result<Records> {
        let open = |path: &Option<PathBuf>, format| {
            let journal = path.as_ref().map(|path| Journal::open(path, format));
            journal.transpose()
        };
        let (audit, trace) = (open(&self.audit, &AUDIT)?, open(&self.trace, &TRACE)?);
        if let (Some(audit), Some(trace)) = (&audit, &trace)
            && audit.collides_with(trace)
        {
            bail!("--audit and --trace need a file each");
        }
        Ok(Records {
            audit,
            audit_values: self.audit_values,
            trace,
        })
    }
}

impl Records {
    pub fn of<'a>(&'a self, id: &'a str) -> Recording<'a> {
        Recording {
            records: self,
            id,
            takes: RefCell::default(),
        }
    }
}

impl Recording<'_> {
    /// `backend`, with its drafts kept for the next [`Self::turn`] if any file wants them.
    pub fn tape<'a>(&'a self, backend: &'a mut dyn Backend) -> Taped<'a> {
        let keeps_frames = self.records.trace.is_some();
        Taped {
            backend,
            takes: (keeps_frames || self.records.audit_values).then_some(&self.takes),
            keeps_frames,
        }
    }

    /// Messages that join the conversation. Only the trace has them.
    pub fn messages(&self, messages: &[Message]) -> Result<()> {
        let Some(trace) = &self.records.trace else {
            return Ok(());
        };
        trace.write(self.id, "messages", json!({"messages": messages}))
    }

    /// A turn that is about to be released.
    pub fn turn(&self, model: &str, rules: &Rules, turn: &Turn) -> Result<()> {
        let takes = self.takes.take();
        if let Some(trace) = &self.records.trace {
            let mut fields = summary(model, rules, turn, &takes, true);
            let frames: Vec<_> = takes.iter().map(|take| &take.frames).collect();
            fields.insert("text".into(), json!(turn.reply.content));
            fields.insert("reasoning".into(), json!(turn.reply.reasoning));
            fields.insert("attempts".into(), json!(frames));
            trace.write(self.id, "turn", fields)?;
        }
        // Last, so that the log never says of a turn that it was released when it was not.
        if let Some(audit) = &self.records.audit {
            let fields = summary(model, rules, turn, &takes, self.records.audit_values);
            audit.write(self.id, "turn", fields)?;
        }
        Ok(())
    }

    /// The answer to a call that asked: `approved`, `declined` or `no_terminal`.
    pub fn approval(&self, call: &ToolCall, answer: &str) -> Result<()> {
        let fields = json!({"call": call.id, "tool": call.name, "answer": answer});
        self.both("approval", &fields)
    }

    /// How a call went: `ok`, `error` or `unknown`.
    pub fn result(&self, call: &ToolCall, status: &str) -> Result<()> {
        let fields = json!({"call": call.id, "tool": call.name, "status": status});
        self.both("result", &fields)
    }

    /// The end of a run, or of a request that failed. No error's text is kept: it may quote values.
    pub fn end(&self, outcome: &str) -> Result<()> {
        self.both("end", &json!({"outcome": outcome}))
    }

    fn both(&self, event: &str, fields: &Value) -> Result<()> {
        let journals = [&self.records.trace, &self.records.audit]
            .into_iter()
            .flatten();
        let written = journals.map(|journal| journal.write(self.id, event, fields));
        written.fold(Ok(()), Result::and)
    }
}
