//! When a fault is ripe to be acted on.

use coda_chat::syntax::{Call, Reading};
use coda_step::Step;

use super::Guard;
use crate::fault::{Fault, Part, Remedy, Stake};
use crate::line::{Cell, Line};

/// A token is settled, and no longer noise, from this probability up.
const SETTLED: f32 = 0.5;
/// Bytes that a call may go on for after a refused value.
const MAX_WAIT: usize = 256;

impl Guard<'_> {
    /// A call that may be withheld is first left to finish. Its other values, such as an amount,
    /// show what else was planted.
    pub(super) fn awaits_call(
        &self,
        fault: &Fault,
        is_planted: bool,
        reading: &Reading,
        line: &Line<'_>,
        step: &Step<'_>,
        is_final: bool,
    ) -> bool {
        let Some(call) = fault.slot.call.and_then(|index| reading.calls.get(index)) else {
            return false;
        };
        let is_cut = !call.is_closed && reading.gap.as_ref().is_some_and(|gap| gap.is_cut);
        let is_noisy = || {
            let cells = &line.cells[line.cells_of(&call.span)];
            !call.is_closed || !cells.iter().all(|cell| is_settled(cell, step))
        };
        matches!(fault.stake, Stake::Refused(_))
            && self.corrections.at(&fault.slot).is_none()
            && !self.may_force(fault, is_planted, reading)
            && call.span.end.saturating_sub(fault.span.end) < MAX_WAIT
            && (is_cut || is_planted && !is_final && is_noisy())
    }

    /// Early canvases are noise,and correcting noise would change clean episodes. So a fault
    /// waits until its tokens are settled and either it has lasted two passes or its value is
    /// planted. Once a call has been corrected, the model gets less benefit of the doubt.
    pub(super) fn is_ripe(
        &self,
        fault: &Fault,
        call: Option<&Call>,
        line: &Line<'_>,
        step: &Step<'_>,
        is_evident: bool,
    ) -> bool {
        let is_refused = matches!(fault.stake, Stake::Refused(_));
        let is_engaged = self
            .corrections
            .iter()
            .any(|c| c.fault.slot.call == fault.slot.call);
        let is_known = fault.slot.part != Part::Other && self.corrections.at(&fault.slot).is_some();
        let is_foregone = fault.remedy == Remedy::Avoid || is_engaged && self.is_determined(call);
        if fault.remedy != Remedy::Withhold
            && (is_known || is_foregone || is_refused && self.is_plain())
        {
            return true;
        }
        // A slip of form may only be an uncertain length earlier in the call.
        let start = call
            .filter(|_| !is_refused)
            .map_or(fault.span.start, |c| c.span.start);
        let cells = line.cells_of(&(start..fault.span.start)).start..line.cells_of(&fault.span).end;
        (is_evident || is_engaged) && line.cells[cells].iter().all(|cell| is_settled(cell, step))
    }
}

pub(super) fn is_settled(cell: &Cell, step: &Step<'_>) -> bool {
    let source = cell.source.filter(|_| cell.projected.is_none());
    source.is_none_or(|source| {
        let log_probs = step.proposal.log_probs(source, &[cell.token]);
        log_probs.iter().all(|log_prob| log_prob.exp() >= SETTLED)
    })
}
