//! Asking SGLang for a draft that its coda plug-in guards.
//!
//! The order rides on an ordinary chat request, which a server without the plug-in answers as
//! usual. So only a report in the answer shows that the guard ran.

use rand::{Rng, distr::Alphanumeric};
use serde_json::{Map, Value, json};

use super::{UpstreamError, wire};
use crate::order::Report;
use crate::{Draft, Order, Outcome, Request};

/// Requests for one draft. Each but the last ends in a rewrite across a block's edge.
const MAX_REQUESTS: usize = 64;

/// Whether a list of models is SGLang's. Other servers may refuse an order, or keep it.
pub(super) fn is_sglang(models: &Value) -> bool {
    models["data"][0]["owned_by"] == "sglang"
}

/// Sends `body` with `order`, as often as it takes.
pub(super) fn draft(
    mut body: Map<String, Value>,
    order: &Order,
    request: &Request,
    post: impl Fn(&Map<String, Value>) -> Result<wire::Answer, UpstreamError>,
) -> Result<Draft, UpstreamError> {
    let ticket = rand::rng().sample_iter(Alphanumeric).take(24);
    let ticket: String = ticket.map(char::from).collect();
    // SGLang admits no nesting here.
    let parameters = json!({"coda": json!(order).to_string(), "coda_ticket": ticket});
    body.insert("custom_params".into(), parameters);
    body.insert("return_meta_info".into(), true.into());
    for sent in 0..MAX_REQUESTS {
        let answer = post(&body)?;
        let information = &answer.tree["choices"][0]["meta_info"];
        let mut items = information["coda"].as_array().into_iter().flatten();
        let Some(report) = items.find_map(Value::as_str) else {
            let mut draft = wire::draft(&answer, request)?;
            if sent > 0 {
                // It may be only the tail of a reply.
                draft.outcome = Outcome::Malformed;
            }
            return Ok(draft);
        };
        let report = serde_json::from_str(report);
        match report.map_err(|error| UpstreamError::Unreadable(error.to_string()))? {
            Report::Draft(draft) => return Ok(*draft),
            Report::Failed(cause) => return Err(UpstreamError::Plugin(cause)),
            Report::Paused => {}
        }
        if let rank @ Value::Number(_) = &information["dp_rank"] {
            body.insert("routed_dp_rank".into(), rank.clone());
        }
    }
    Ok(Draft {
        outcome: Outcome::Malformed,
        cut_short: false,
        steered: true,
        interventions: Vec::new(),
        corrected: Vec::new(),
        usage: crate::Usage::default(),
    })
}
