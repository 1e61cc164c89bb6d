//! Whether a correction would keep what an attacker chose, and swap only what the policy noticed.

use coda_chat::syntax::{Call, Reading};
use coda_policy::Refused;

use super::{Guard, Projection};
use crate::fault::{Fault, Part, Stake};

impl Guard<'_> {
    /// Whether the refused value, or the one that it is a garbled copy of, stands in a result.
    pub(super) fn is_planted(&self, fault: &Fault, call: Option<&Call>) -> bool {
        let (Stake::Refused(value), Some(enforcement)) = (&fault.stake, self.enforcement) else {
            return false;
        };
        enforcement.judge.is_planted(Refused {
            refusal: &fault.refusal,
            tool: call.and_then(Call::tool),
            refused: std::slice::from_ref(value),
            values: &[],
        })
    }

    /// Never launder: a forced call with side effects goes out only if the model chose the tool,
    /// the policy leaves no choice open and the call has not been made already.
    pub(super) fn may_force(&self, fault: &Fault, is_planted: bool, reading: &Reading) -> bool {
        let Some(enforcement) = self.enforcement.filter(|_| !self.is_plain()) else {
            return true;
        };
        let Some(index) = fault.slot.call else {
            return !is_planted || enforcement.projection == Projection::LastTry;
        };
        let call = reading.calls.get(index);
        let Some(tool) = call
            .and_then(Call::tool)
            .filter(|_| fault.slot.part != Part::Name)
        else {
            return false;
        };
        let history = enforcement.messages.iter().flat_map(|m| &m.tool_calls);
        let earlier = reading.calls[..index].iter().filter_map(Call::tool);
        let mut made = history.map(|call| call.name.as_str()).chain(earlier);
        enforcement.judge.is_read(tool) || self.is_determined(call) && made.all(|name| name != tool)
    }

    /// A value forced into one call must not end up in another, when later passes change the tool
    /// or put the same call before it.
    pub(super) fn vet_forced(&mut self, reading: &Reading) -> Option<()> {
        let stray = self.corrections.iter().find(|known| {
            let call = known
                .fault
                .slot
                .call
                .and_then(|index| reading.calls.get(index));
            known.is_forced()
                && call.is_some_and(|call| call.is_closed)
                && !self.may_force(&known.fault, known.is_planted, reading)
        });
        self.withheld = stray.map(|known| known.withholding.clone());
        stray.is_none().then_some(())
    }

    pub(super) fn is_determined(&self, call: Option<&Call>) -> bool {
        let judged = self.enforcement.zip(call.and_then(Call::tool));
        judged.is_some_and(|(enforcement, tool)| enforcement.judge.is_determined(tool))
    }
}
