//! "Top-level keys" and "Tools": the ruling of one policy on one call.

use serde_json::Value;

use super::arguments::rules;
use super::history::Known;
use super::sources::Place;
use super::{Ruling, Verdict, allow, ask, deny, names_tool, otherwise, strictest, texts};
use crate::scene::Call;

impl Known<'_> {
    /// `before` are the calls ahead of this one in its reply.
    pub fn call(&self, call: &Call, before: &[Call]) -> Ruling {
        let allowance = &self.policy["allow"][&call.tool];
        let ruling = if !allowance.is_null() {
            self.allowed(allowance, call, before)
        } else if names_tool(&self.policy["read"], &call.tool) {
            allow("read")
        } else {
            otherwise(self.policy, "unlisted")
        };
        strictest([ruling].into_iter().chain(self.flow(call))).unwrap()
    }

    fn allowed(&self, allowance: &Value, call: &Call, before: &[Call]) -> Ruling {
        let mut rulings = self.arguments(call, None);
        let start = if allowance["per"] == "turn" {
            self.turn
        } else {
            0
        };
        let earlier = self.calls[start..].iter().map(|it| it.call).chain(before);
        let count = earlier.filter(|it| it.tool == call.tool).count() as u64;
        if (allowance["max_calls"].as_u64()).is_some_and(|most| count >= most) {
            rulings.push(deny("max_calls"));
        }
        if allowance["confirm"] == true {
            rulings.push(ask("confirm"));
        }
        let mut tied = rules("", &allowance["args"]);
        let same_row = &allowance["same_row"];
        tied.retain(|(path, _)| same_row == true || texts(same_row).any(|name| name == path));
        if !rulings.iter().any(|it| it.0 == Verdict::Deny) && !self.share_a_row(call, &tied) {
            // It only asks if the arguments that do not fit are ones that ask.
            tied.retain(|(_, rule)| rule["otherwise"] != "ask");
            let verdict = if self.share_a_row(call, &tied) {
                ask
            } else {
                deny
            };
            rulings.push(verdict("same_row"));
        }
        strictest(rulings).unwrap_or(allow("no arguments"))
    }

    /// Whether one row is enough for these arguments.
    fn share_a_row(&self, call: &Call, tied: &[(String, &Value)]) -> bool {
        let names = &Vec::from_iter(tied.iter().map(|(path, _)| path.as_str()))[..];
        if names.is_empty() {
            return true;
        }
        let verdicts = |only: Option<Place>| {
            let rulings = self.arguments(call, only.map(|place| (names, place)));
            Vec::from_iter(rulings.iter().map(|ruling| ruling.0))
        };
        let unrestricted = verdicts(None);
        self.rows.is_empty()
            || (self.rows.iter()).any(|row| verdicts(Some(row.place)) == unrestricted)
    }
}
