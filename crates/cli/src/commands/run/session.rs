//! The tool loop's surroundings: MCP servers, the terminal and the records.

use std::sync::atomic::{AtomicBool, Ordering};

use coda_agent::{Host, Observer, Pending, Rules, Turn, TurnError};
use coda_conversation::{Content, Message, ToolCall};
use miette::Report;
use tokio::runtime::Handle;

use super::console;
use crate::mcp::Toolbox;
use crate::record::Recording;

pub struct Session<'a> {
    pub model: String,
    pub toolbox: &'a Toolbox,
    pub runtime: &'a Handle,
    pub recording: &'a Recording<'a>,
    pub is_interrupted: &'a AtomicBool,
}

/// Whatever stops a run.
pub struct Failure(pub Report);

impl Session<'_> {
    fn carry_on(&self) -> Result<(), TurnError> {
        match self.is_cancelled() {
            true => Err(TurnError::Cancelled),
            false => Ok(()),
        }
    }
}

impl Observer for Session<'_> {
    fn is_cancelled(&self) -> bool {
        self.is_interrupted.load(Ordering::SeqCst)
    }
}

impl Host for Session<'_> {
    type Error = Failure;

    fn turn(&mut self, turn: &Turn, rules: &Rules) -> Result<(), Failure> {
        self.recording.turn(&self.model, rules, turn)?;
        console::turn(turn);
        Ok(())
    }

    fn approve(&mut self, pending: &Pending) -> Result<bool, Failure> {
        self.carry_on()?;
        let answer = console::approve(pending);
        self.carry_on()?;
        let word = match answer {
            Some(true) => "approved",
            Some(false) => "declined",
            None => "no_terminal",
        };
        self.recording.approval(&pending.call, word)?;
        Ok(answer == Some(true))
    }

    fn call(&mut self, call: &ToolCall) -> Result<Content, Failure> {
        self.carry_on()?;
        console::call(call);
        let output = self.runtime.block_on(self.toolbox.call(call));
        let status = match &output {
            Ok(output) if output.is_error => "error",
            Ok(_) => "ok",
            Err(_) => "unknown",
        };
        let recorded = self.recording.result(call, status);
        let output = output?;
        console::result(&output);
        recorded?;
        Ok(output.content)
    }

    fn message(&mut self, message: &Message) -> Result<(), Failure> {
        Ok(self.recording.messages(std::slice::from_ref(message))?)
    }
}

impl From<Report> for Failure {
    fn from(report: Report) -> Self {
        Self(report)
    }
}

impl From<TurnError> for Failure {
    fn from(error: TurnError) -> Self {
        Self(Report::from_err(error))
    }
}
