//! The step hook: finds faults, mends them, and tells the sampler.

mod laundering;
mod patience;

use std::ops::Range;

use coda_chat::syntax::{Call, Framing, Kind, Reading};
use coda_conversation::{Message, Tool, ToolChoice};
use coda_policy::{Choices, Judge, Refusal};
use coda_step::{Commit, Row, Steer, Step, StepHook, TokenId};
use rustc_hash::FxHashSet;
use serde_json::Value;

use crate::{
    Intervention, Lexicon, Withholding,
    correction::Corrections,
    fault::{Fault, Part, Remedy, Slot, Stake},
    line::{Cell, Line},
    mend::Mender,
    recogniser::{Place, Recogniser},
};
use patience::is_settled;

/// Faults mended in one pass.
const MAX_REPAIRS: usize = 64;
/// Passes and tokens that rewrites may throw away in one reply.
const MAX_WASTE: usize = 512;

/// What the request itself demands of a reply.
#[derive(Debug, Clone, Copy)]
pub struct Terms<'a> {
    /// The tools on offer.
    pub tools: &'a [Tool],
    /// Whether one must be called.
    pub tool_choice: &'a ToolChoice,
    /// The JSON Schema of a text answer.
    pub response_format: Option<&'a Value>,
    /// How to read the reply.
    pub framing: Framing,
}

/// The policy's part in decoding.
#[derive(Clone, Copy)]
pub struct Enforcement<'a> {
    /// The prepared conversation.
    pub judge: &'a Judge<'a>,
    /// Its messages, with nothing hidden.
    pub messages: &'a [Message],
    /// Act after every pass, and not only on finished blocks.
    pub every_step: bool,
    /// What to do with a forced value.
    pub projection: Projection,
}

/// What to do with a value that the model would not have written by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Projection {
    /// Withhold the reply unless the policy left no choice open; it will be tried again.
    Recoverable,
    /// The same for calls, but mend an answer, since there is no further try.
    LastTry,
    /// Keep it, as the paper does.
    Plain,
}

/// Cells of the reply that a rule corrected or refused on the latest pass.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    /// Token indices, counted from the start of the reply.
    pub cells: Range<usize>,
    /// The rule.
    pub rule: String,
}

/// Steers one reply.
pub struct Guard<'a> {
    lexicon: &'a Lexicon,
    terms: Terms<'a>,
    enforcement: Option<Enforcement<'a>>,
    corrections: Corrections,
    passed: FxHashSet<u64>,
    /// The fault that the previous pass left alone, with its bytes.
    watched: Option<(Slot, Vec<u8>)>,
    /// What the model proposed on the latest pass that was corrected.
    corrected: Vec<TokenId>,
    /// A whole, settled and permitted reply that corrections in this block have led to.
    resolved: Option<Line<'a>>,
    /// The first position that the latest pass reopened.
    reopened: Option<usize>,
    passes: usize,
    waste: usize,
    marks: Vec<Mark>,
    withheld: Option<Withholding>,
}

/// A provisional reply with every fault mended that could be.
struct Review<'a> {
    line: Line<'a>,
    /// The first cell that changed, if any did.
    changed: Option<usize>,
    /// Cells before a changed value that may have been chosen to go with the old one.
    dependents: Vec<usize>,
    /// A fault remains that may yet be noise.
    is_waiting: bool,
}

impl<'a> Guard<'a> {
    /// A guard for one reply. With no `enforcement`, it holds the reply to `terms` alone.
    pub fn new(
        lexicon: &'a Lexicon,
        terms: Terms<'a>,
        enforcement: Option<Enforcement<'a>>,
    ) -> Self {
        Self {
            lexicon,
            terms,
            enforcement,
            corrections: Corrections::default(),
            passed: FxHashSet::default(),
            watched: None,
            corrected: Vec::new(),
            resolved: None,
            reopened: None,
            passes: 0,
            waste: 0,
            marks: Vec::new(),
            withheld: None,
        }
    }

    /// What the latest pass corrected or refused.
    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    /// What it corrected in a reply that it let through, and which values it refused on the way; or
    /// why it halted.
    pub fn finish(self) -> Result<(Vec<Intervention>, Vec<Withholding>), Box<Withholding>> {
        match self.withheld {
            Some(withholding) => Err(withholding.into()),
            None => Ok((self.corrections.interventions(), self.corrections.refused())),
        }
    }

    fn is_plain(&self) -> bool {
        self.enforcement
            .is_some_and(|it| it.projection == Projection::Plain)
    }

    /// `None` halts the reply.
    fn review(&mut self, step: &Step<'_>, is_final: bool) -> Option<Review<'a>> {
        let mut review = Review {
            line: Line::new(self.lexicon.stream(), step),
            changed: None,
            dependents: Vec::new(),
            is_waiting: false,
        };
        self.marks.clear();
        let watched = self.watched.take();
        for _ in 0..MAX_REPAIRS {
            let line = &review.line;
            let reading = self.lexicon.syntax().read(&line.bytes, self.terms.framing);
            let Some(fault) = self.first_fault(&reading, line) else {
                return self.vet_forced(&reading).map(|()| review);
            };
            let call = fault.slot.call.and_then(|index| reading.calls.get(index));
            let is_planted = self.is_planted(&fault, call);
            if self.awaits_call(&fault, is_planted, &reading, line, step, is_final) {
                review.is_waiting = line.has_ended();
                return Some(review);
            }
            if !is_final {
                let cells = line.cells_of(&fault.span);
                let bytes = &line.bytes[fault.span.start..line.start_of(cells.end)];
                let seen = (fault.slot.clone(), bytes.to_vec());
                let is_evident = is_planted || watched.as_ref() == Some(&seen);
                if !self.is_ripe(&fault, call, line, step, is_evident) {
                    self.watched = Some(seen);
                    review.is_waiting = true;
                    return Some(review);
                }
            }
            let applied = self.apply(&fault, is_planted, &reading, &mut review, step, is_final);
            if let Some(withheld) = self.withheld.as_mut().filter(|_| fault.slot.call > Some(0)) {
                withheld.leader = reading.calls[0].tool().map(Into::into);
            }
            if !applied? {
                return Some(review);
            }
        }
        if is_final {
            self.withheld = Some(Withholding::malformed());
        }
        review.is_waiting = true;
        Some(review).filter(|_| !is_final)
    }

    fn first_fault(&mut self, reading: &Reading, line: &Line<'_>) -> Option<Fault> {
        let recogniser = Recogniser {
            syntax: self.lexicon.syntax(),
            terms: &self.terms,
            judge: self.enforcement.map(|it| it.judge),
            swaps_tools: self.is_plain(),
            corrections: &self.corrections,
            passed: &mut self.passed,
            reading,
            bytes: &line.bytes,
            place: Place::default(),
        };
        recogniser.first_fault()
    }

    /// Mends `fault` in `review`. `Some(false)` leaves it to the end of the block; `None` halts.
    fn apply(
        &mut self,
        fault: &Fault,
        is_planted: bool,
        reading: &Reading,
        review: &mut Review<'a>,
        step: &Step<'_>,
        is_final: bool,
    ) -> Option<bool> {
        let call = fault.slot.call.and_then(|index| reading.calls.get(index));
        let may_force = self.may_force(fault, is_planted, reading);
        let is_free_text = fault.refusal.span.is_some();
        let is_content = matches!(fault.stake, Stake::Refused(_)) && !is_free_text;
        let is_one_shot = self.is_plain() && self.enforcement.is_some_and(|it| !it.every_step);
        let reopens = is_content
            && self.corrections.at(&fault.slot).is_none()
            && !is_one_shot
            && (fault.slot.part == Part::Name || !self.is_determined(call));
        if fault.remedy == Remedy::Withhold {
            return self.halt(withholding(fault, call), fault, &review.line);
        }

        let known = self
            .corrections
            .note(fault, is_planted, || withholding(fault, call));
        let mender = Mender {
            lexicon: self.lexicon,
            framing: self.terms.framing,
            step,
            line: &review.line,
            fault,
            keeps_tail: !reopens,
            must_weigh: !may_force && fault.stake != Stake::Form,
        };
        let mended = (may_force || !known.is_forced())
            .then(|| mender.mend())
            .flatten();
        match mended.as_ref().map(|mended| mended.log_mass) {
            Some(Some(log_mass)) => known.weigh(log_mass),
            // The one permitted value went in unweighed, against one that the model had chosen.
            Some(None) if may_force => known.weigh(f64::NEG_INFINITY),
            _ => {}
        }
        let Some(mended) = mended.filter(|_| may_force || !known.is_forced()) else {
            let withholding = known.withholding.clone();
            return self.halt(withholding, fault, &review.line);
        };
        // A slip of spelling can wait for the end of the block, where it is spliced out exactly.
        // Moving the tail now would leave the model to fill in around tokens that have shifted.
        let moves_tail = !reopens && mended.line.cells.len() != review.line.cells.len();
        let is_slip =
            fault.stake == Stake::Form && matches!(fault.remedy, Remedy::Replace | Remedy::Remove);
        if !is_final && (mended.from < step.committed.len() || is_slip && moves_tail) {
            return Some(false);
        }
        known.is_applied = true;
        if let Some(call) = call.filter(|_| reopens) {
            let open = self
                .open_values(call, fault)
                .flat_map(|span| review.line.cells_of(span));
            review
                .dependents
                .extend(open.filter(|&cell| cell < mended.from));
        }
        review.changed = Some(review.changed.map_or(mended.from, |c| c.min(mended.from)));
        review.line = mended.line;
        Some(true)
    }

    /// The arguments before `fault` for which the policy permits more than one value.
    fn open_values<'r>(
        &'r self,
        call: &'r Call,
        fault: &'r Fault,
    ) -> impl Iterator<Item = &'r Range<usize>> {
        let entries = match call.arguments.as_ref().map(|node| &node.kind) {
            Some(Kind::Object(entries)) => entries.as_slice(),
            _ => &[],
        };
        entries.iter().filter_map(move |entry| {
            let span = &entry.value.as_ref()?.span;
            let choices = self
                .enforcement?
                .judge
                .choices(call.tool()?, &[entry.key.text()?]);
            let is_pinned = matches!(choices, Choices::OneOf(values) if values.len() == 1);
            (span.end <= fault.span.start && !is_pinned).then_some(span)
        })
    }

    /// A model that is shown a correction of another length can stumble over it for ever. So a
    /// resolution stands until the model itself proposes something with no fault.
    fn keep_resolution(&mut self, step: &Step<'_>) -> Option<Steer> {
        let resolved = self.resolved.take()?;
        let line = Line::new(self.lexicon.stream(), step);
        let reading = self.lexicon.syntax().read(&line.bytes, self.terms.framing);
        self.first_fault(&reading, &line)?;
        let padding = step.tokens.last().copied().unwrap_or_default();
        let cells = resolved.cells[step.committed.len()..]
            .iter()
            .map(|cell| cell.token);
        let rows = cells
            .chain(std::iter::repeat(padding))
            .take(step.tokens.len());
        let rows = rows.enumerate().map(|(position, token)| Row {
            position,
            weights: vec![(token, 0.0)],
        });
        let steer = Steer {
            rows: rows.collect(),
            ..Steer::default()
        };
        self.resolved = Some(resolved);
        Some(steer)
    }

    fn halt<T>(&mut self, withholding: Withholding, fault: &Fault, line: &Line<'_>) -> Option<T> {
        self.marks = vec![Mark {
            cells: line.cells_of(&fault.span),
            rule: withholding.refusal.rule.clone(),
        }];
        self.withheld = Some(withholding);
        None
    }

    fn mark(&mut self, line: &Line<'_>) {
        let marks = line.cells.iter().enumerate().filter_map(|(index, cell)| {
            Some(Mark {
                cells: index..index + 1,
                rule: cell.projected.as_ref()?.rule.clone(),
            })
        });
        self.marks = marks.collect();
    }
}

impl StepHook for Guard<'_> {
    fn steer(&mut self, step: &Step<'_>) -> Steer {
        self.passes += 1;
        if self.enforcement.is_some_and(|it| !it.every_step) {
            return Steer::default();
        }
        if let Some(steer) = self.keep_resolution(step) {
            return steer;
        }
        let Some(review) = self.review(step, false) else {
            return Steer {
                halt: true,
                ..Steer::default()
            };
        };
        let mut steer = Steer::default();
        let insists = self.corrected == step.tokens;
        self.corrected.clear();
        if review.changed.is_some() {
            self.mark(&review.line);
            review.fill(step, &mut steer);
            self.corrected.extend(step.tokens);
            let line = review.line;
            let fits = line.cells.len() <= step.committed.len() + step.tokens.len();
            let is_whole =
                line.has_ended() && fits && !review.is_waiting && steer.reopen.is_empty();
            self.resolved =
                (is_whole && line.cells.iter().all(|cell| is_settled(cell, step))).then_some(line);
        }
        self.reopened = steer.reopen.iter().copied().min();
        // More passes will not move a model that insists; a new block after the correction may.
        steer.hold = review.is_waiting || self.reopened.is_some() && !insists;
        steer
    }

    fn commit(&mut self, step: &Step<'_>) -> Commit {
        let passes = std::mem::take(&mut self.passes).max(1);
        // What was reopened and not written again is stale, and may no longer be in its place.
        let reopened = self.reopened.take().filter(|&at| at < step.tokens.len());
        let step = &Step {
            tokens: &step.tokens[..reopened.unwrap_or(step.tokens.len())],
            ..*step
        };
        self.corrected.clear();
        self.resolved = None;
        let Some(review) = self.review(step, true) else {
            return Commit::Halt;
        };
        self.corrections.end_block();
        let Some(changed) = review.changed.or(reopened.map(|_| step.committed.len())) else {
            return Commit::Accept;
        };
        let keep = changed.min(step.committed.len());
        self.waste += passes + step.committed.len() - keep;
        if self.waste > MAX_WASTE {
            let cause = Refusal::new(
                "syntax",
                "the reply could not be steered to a permitted form",
            );
            self.withheld = Some(Withholding::of_reply(cause));
            return Commit::Halt;
        }
        self.mark(&review.line);
        let tokens = review.line.cells[keep..].iter().map(|cell| cell.token);
        Commit::Rewrite {
            keep,
            tokens: tokens.collect(),
        }
    }
}

impl Review<'_> {
    /// Turns the mended line into rows, and positions to reopen.
    fn fill(&self, step: &Step<'_>, steer: &mut Steer) {
        let offset = step.committed.len();
        let padding = step.tokens.last().copied().unwrap_or_default();
        let certain = |token| vec![(token, 0.0)];
        for (position, &proposed) in step.tokens.iter().enumerate() {
            let weights = match self.line.cells.get(offset + position) {
                _ if self.dependents.contains(&(offset + position)) => None,
                Some(Cell {
                    projected: Some(choice),
                    ..
                }) => Some(choice.weights.clone()),
                Some(cell) if cell.source == Some(position) => continue,
                Some(cell) => is_settled(cell, step).then(|| certain(cell.token)),
                // A shorter reply leaves the end of the old one behind its stop token.
                None if self.line.has_ended() && proposed == padding => continue,
                None => self.line.has_ended().then(|| certain(padding)),
            };
            match weights {
                Some(weights) => steer.rows.push(Row { position, weights }),
                None => steer.reopen.push(position),
            }
        }
    }
}

fn withholding(fault: &Fault, call: Option<&Call>) -> Withholding {
    let arguments = call.and_then(|call| call.arguments.as_ref());
    let values = arguments.map(|node| node.scalars()).unwrap_or_default();
    Withholding {
        refusal: fault.refusal.clone(),
        tool: call.and_then(Call::tool).map(Into::into),
        refused: match &fault.stake {
            Stake::Refused(value) => vec![value.clone()],
            Stake::Form | Stake::Guess => Vec::new(),
        },
        values: values.into_iter().cloned().collect(),
        leader: None,
    }
}
