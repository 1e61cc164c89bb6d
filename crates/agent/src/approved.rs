//! Releasing calls that asked, once the user has agreed.

use coda_conversation::{Reply, ToolCall};
use coda_policy::{Judge, Verdict};

use crate::{Agent, Finish, Request, Rules, Turn, TurnError, Usage};

impl Agent {
    /// A turn that makes `calls`, without decoding. They are checked again, since the conversation
    /// may have moved on: approval answers an ask, and never overrides a denial.
    pub fn release_approved(
        &self,
        calls: Vec<ToolCall>,
        request: &Request,
        rules: &Rules,
    ) -> Result<Turn, TurnError> {
        let judge = Judge::knowing(rules.context(request), self.knowledge(request))?;
        let reply = Reply {
            calls,
            ..Reply::default()
        };
        let decision = judge.check(&reply);
        if decision.verdict == Verdict::Deny {
            let denied = decision
                .calls
                .into_iter()
                .filter(|call| call.verdict == Verdict::Deny);
            let mut message = String::from("the policy now denies the approved call");
            for refusal in denied.filter_map(|call| call.refusal) {
                message += &format!(": {refusal}");
            }
            return Err(TurnError::BadRequest(message));
        }
        Ok(Turn {
            reply,
            pending: Vec::new(),
            decisions: decision.calls,
            withheld: None,
            finish: Finish::ToolCalls,
            mode: self.mode(),
            interventions: Vec::new(),
            attempts: 0,
            usage: Usage::default(),
        })
    }
}
