//! A bounded, first-come line for the model, and cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use coda_agent::Observer;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError};

use super::error::ApiError;

pub struct Queue {
    /// One for each request that is waiting or running.
    places: Arc<Semaphore>,
    /// One for each that is running.
    seats: Arc<Semaphore>,
    place_count: usize,
    seat_count: usize,
    aborted: Arc<AtomicBool>,
}

/// The right to run. It must live as long as the work, which can outlast its request.
pub struct Ticket {
    _place: OwnedSemaphorePermit,
    _seat: Option<OwnedSemaphorePermit>,
    abandoned: Arc<AtomicBool>,
    aborted: Arc<AtomicBool>,
}

/// Cancels a ticket's work when dropped.
pub struct Interest(Arc<AtomicBool>);

impl Queue {
    pub fn new(running: usize, waiting: usize) -> Self {
        Self {
            places: Arc::new(Semaphore::new(running + waiting)),
            seats: Arc::new(Semaphore::new(running)),
            place_count: running + waiting,
            seat_count: running,
            aborted: Arc::default(),
        }
    }

    /// Waits for the model, if it is needed. Dropping the future gives the place up at once.
    pub async fn enter(&self, needs_model: bool) -> Result<(Ticket, Interest), ApiError> {
        let place = self.places.clone().try_acquire_owned();
        let place = place.map_err(|error| match error {
            TryAcquireError::Closed => ApiError::shutting_down(),
            TryAcquireError::NoPermits => ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "queue_full",
                "the queue is full; try again shortly, or raise --max-queue",
            ),
        })?;
        let seat = if needs_model {
            let seat = self.seats.clone().acquire_owned().await;
            Some(seat.map_err(|_| ApiError::shutting_down())?)
        } else {
            None
        };
        let abandoned = Arc::<AtomicBool>::default();
        let ticket = Ticket {
            _place: place,
            _seat: seat,
            abandoned: abandoned.clone(),
            aborted: self.aborted.clone(),
        };
        Ok((ticket, Interest(abandoned)))
    }

    /// How many may run at once.
    pub fn seats(&self) -> usize {
        self.seat_count
    }

    pub fn running(&self) -> usize {
        self.seat_count - self.seats.available_permits()
    }

    pub fn waiting(&self) -> usize {
        (self.place_count - self.places.available_permits()).saturating_sub(self.running())
    }

    /// Turns away those who wait, and all who come later.
    pub fn close(&self) {
        self.places.close();
        self.seats.close();
    }

    /// Cancels the turns that are running.
    pub fn abort(&self) {
        self.aborted.store(true, Ordering::Relaxed);
    }
}

impl Observer for Ticket {
    fn is_cancelled(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed) || self.aborted.load(Ordering::Relaxed)
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
