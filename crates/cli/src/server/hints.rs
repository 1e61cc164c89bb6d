//! Telling the operator of tools that no policy lists. A framework that expects a typed result
//! buries the reply's own explanation under a parsing error.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use coda_agent::Turn;

use crate::terminal::safe_line;

/// Clients choose tools' names and arguments, so they must not be able to fill the log.
const MAX_HINTS: usize = 64;
const MAX_HINT_BYTES: usize = 500;

/// The lines that have been printed.
#[derive(Default)]
pub struct Hints(Mutex<HashSet<String>>);

impl Hints {
    pub fn offer(&self, turn: &Turn) {
        let fix = turn.withheld.as_ref().and_then(|why| why.fix.as_ref());
        let Some(line) = fix.filter(|line| line.len() <= MAX_HINT_BYTES) else {
            return;
        };
        let mut printed = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if printed.len() < MAX_HINTS && printed.insert(line.clone()) {
            anstream::eprintln!(
                "A call to an unlisted tool was withheld. If it is wanted, add this to the policy: {}",
                safe_line(line)
            );
        }
    }
}
