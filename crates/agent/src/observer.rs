//! Watching a turn as it is decoded.

use serde::{Deserialize, Serialize};

/// Watches a turn. Frames hold unchecked model text: show them to an operator, never to a tool.
pub trait Observer {
    /// Whether to build frames at all; they cost a look at every row.
    fn wants_frames(&self) -> bool {
        false
    }

    /// Receives each pass's canvas, then each finished block.
    fn frame(&mut self, _frame: Frame) {}

    /// Polled at every pass, and while a long prompt is read;
    /// `true` ends the turn with [`crate::TurnError::Cancelled`].
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// The observer that looks away.
#[derive(Debug, Clone, Copy, Default)]
pub struct Unobserved;

impl Observer for Unobserved {}

impl Observer for Vec<Frame> {
    fn wants_frames(&self) -> bool {
        true
    }

    fn frame(&mut self, frame: Frame) {
        self.push(frame);
    }
}

/// The block under work, after one pass and the guard's answer to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// The attempt, from zero.
    pub attempt: usize,
    /// Denoiser passes so far in this attempt.
    pub pass: usize,
    /// How many cells of the reply precede this block. Fewer than the finished frames so far
    /// hold means that the guard rewound.
    pub offset: usize,
    /// The block, through its first stop token.
    pub cells: Vec<Cell>,
    /// The block is finished, and these cells join the reply.
    pub finished: bool,
    /// The guard abandoned the attempt here.
    pub halted: bool,
    /// What the model itself proposed for the block, when the guard changed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposed: Option<String>,
}

/// One position of a [`Frame`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    /// The token's text.
    pub text: String,
    /// Its probability.
    pub confidence: f32,
    /// The rule that put it there or, in a halted frame, that refused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The guard sent it back to noise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reopened: bool,
}
