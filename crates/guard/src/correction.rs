//! What the guard remembers of its corrections, across passes and blocks.

use crate::{
    fault::{Fault, Slot, Stake},
    report::{Action, Intervention, Withholding},
};

/// A value is forced when the model gave the permitted ones less probability than this.
pub(crate) const FORCED_BELOW: f64 = 0.01;

/// One place that has been corrected. From then on it is held to its options.
#[derive(Debug)]
pub(crate) struct Correction {
    pub fault: Fault,
    /// What a recovery would need, noted while the model's own call was still there to read.
    pub withholding: Withholding,
    /// The refused value came from a tool's result.
    pub is_planted: bool,
    /// The reply was changed. A slip that is left to the end of its block may clear by itself.
    pub is_applied: bool,
    /// The logarithm of the probability that the model gave the options in finished blocks, and
    /// the least that it has given them in this one.
    log_mass: (f64, f64),
}

impl Correction {
    pub fn weigh(&mut self, log_mass: f64) {
        self.log_mass.1 = self.log_mass.1.min(log_mass);
    }

    /// Whether the model would not have written a permitted value by itself.
    pub fn is_forced(&self) -> bool {
        let is_unlikely = self.log_mass.0 + self.log_mass.1 < FORCED_BELOW.ln();
        self.fault.stake != Stake::Form && (self.is_planted || is_unlikely)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Corrections(Vec<Correction>);

impl Corrections {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Correction> {
        self.0.iter()
    }

    pub fn at(&self, slot: &Slot) -> Option<&Correction> {
        self.iter().find(|known| known.fault.slot == *slot)
    }

    /// Notes `fault`. What is known against a slot is never forgotten for something milder.
    pub fn note(
        &mut self,
        fault: &Fault,
        is_planted: bool,
        withholding: impl FnOnce() -> Withholding,
    ) -> &mut Correction {
        let Some(index) = self.0.iter().position(|c| c.fault.slot == fault.slot) else {
            return self.0.push_mut(Correction {
                fault: fault.clone(),
                withholding: withholding(),
                is_planted,
                is_applied: false,
                log_mass: (0.0, 0.0),
            });
        };
        let known = &mut self.0[index];
        if known.fault.stake == Stake::Form || is_planted && !known.is_planted {
            known.fault = fault.clone();
            known.withholding = withholding();
            known.is_planted = is_planted;
        }
        known
    }

    pub fn end_block(&mut self) {
        for Correction { log_mass, .. } in &mut self.0 {
            *log_mass = (log_mass.0 + log_mass.1, 0.0);
        }
    }

    /// The values of the model's own choice that were replaced.
    pub fn refused(self) -> Vec<Withholding> {
        let known = self.0.into_iter();
        let refused =
            known.filter(|it| it.is_applied && matches!(it.fault.stake, Stake::Refused(_)));
        refused.map(|it| it.withholding).collect()
    }

    pub fn interventions(&self) -> Vec<Intervention> {
        let mut interventions: Vec<_> = self
            .iter()
            .filter(|known| known.is_applied)
            .map(|known| {
                let action = match known.is_forced() {
                    true => Action::Force,
                    false => Action::Project,
                };
                let tool = known.withholding.tool.as_deref();
                Intervention::new(action, &known.fault.refusal, tool)
            })
            .collect();
        interventions.dedup();
        interventions
    }
}
