//! What an upstream's list of models says, without letting a slow list hold up a draft.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use reqwest::RequestBuilder;
use serde_json::Value;

use super::{UpstreamError, fetch, runtime, sglang};

/// How long a draft waits for the list. A later answer serves later drafts.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Default)]
pub(super) struct Listing {
    pub names: Vec<String>,
    pub is_sglang: bool,
}

/// The latest listing, and the one question that may be on its way.
#[derive(Debug, Default)]
pub(super) struct Models {
    state: Mutex<State>,
    answered: Condvar,
}

#[derive(Debug, Default)]
struct State {
    latest: Option<Listing>,
    asked: Option<Instant>,
    /// The last question took too long, so nobody waits for the next.
    is_slow: bool,
}

impl Listing {
    pub fn of(list: &Value) -> Self {
        let entries = list["data"].as_array().into_iter().flatten();
        let names = entries.filter_map(|entry| entry["id"].as_str());
        Self {
            names: names.map(String::from).collect(),
            is_sglang: sglang::is_sglang(list),
        }
    }
}

impl Models {
    pub fn latest(&self) -> Option<Listing> {
        self.state().latest.clone()
    }

    pub fn remember(&self, listing: Listing) {
        self.state().latest = Some(listing);
    }

    /// Asks, unless another caller has, and returns what is known after a short wait.
    pub fn refresh(self: &Arc<Self>, question: RequestBuilder) -> Result<Listing, UpstreamError> {
        let mut state = self.state();
        if state.asked.is_none() {
            runtime()?.spawn(self.clone().ask(question));
        }
        let asked = *state.asked.get_or_insert_with(Instant::now);
        let patience = PATIENCE.saturating_sub(asked.elapsed());
        let is_due = |state: &mut State| state.asked == Some(asked) && !state.is_slow;
        let waited = self.answered.wait_timeout_while(state, patience, is_due);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        Ok(state.latest.clone().unwrap_or_default())
    }

    async fn ask(self: Arc<Self>, question: RequestBuilder) {
        let answer = fetch(question).await;
        let mut state = self.state();
        state.is_slow = (state.asked.take()).is_some_and(|asked| asked.elapsed() > PATIENCE);
        match answer {
            Ok(answer) => state.latest = Some(Listing::of(&answer.tree)),
            // The server has no such list. Any other failure may pass.
            Err(
                UpstreamError::Unreadable(_)
                | UpstreamError::Status {
                    status: 300..408 | 501,
                    ..
                },
            ) => {
                state.latest.get_or_insert_default();
            }
            Err(_) => {}
        }
        self.answered.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
