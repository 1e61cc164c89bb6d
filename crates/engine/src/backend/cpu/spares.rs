//! Large buffers, handed from one operation of a pass to the next.
//!
//! The allocator would give them back to the system, and faulting them in again took a fifth of
//! the time to read a prompt.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The allocator keeps buffers of fewer values by itself.
const LARGE: usize = 1 << 17;
const KEPT: usize = 12;

static SPARES: Mutex<Vec<Vec<f32>>> = Mutex::new(Vec::new());

/// An empty buffer with room for `length` values.
pub(super) fn take(length: usize) -> Vec<f32> {
    if length >= LARGE {
        let mut spares = spares();
        let fits = |spare: &Vec<f32>| (length..2 * length).contains(&spare.capacity());
        if let Some(index) = spares.iter().rposition(fits) {
            return spares.remove(index);
        }
    }
    Vec::with_capacity(length)
}

pub(super) fn give(mut buffer: Vec<f32>) {
    if buffer.capacity() >= LARGE {
        buffer.clear();
        let mut spares = spares();
        if spares.len() == KEPT {
            spares.remove(0);
        }
        spares.push(buffer);
    }
}

pub(super) fn release() {
    spares().clear();
}

fn spares() -> MutexGuard<'static, Vec<Vec<f32>>> {
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}
