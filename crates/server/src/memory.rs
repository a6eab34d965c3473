//! The memory that requests hold, from their bodies' first bytes to their responses' last.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::StatusCode;

use crate::api_error::{ApiError, Result};
use crate::limits;

/// The bytes that all requests hold together.
#[derive(Default)]
pub(crate) struct MemoryBudget(Arc<AtomicUsize>);

/// The bytes that one request has reserved. Dropping it releases them.
pub(crate) struct Reservation {
    total: Arc<AtomicUsize>,
    bytes: AtomicUsize,
}

impl MemoryBudget {
    /// A reservation of no bytes yet.
    pub(crate) fn reserve(&self) -> Reservation {
        Reservation { total: Arc::clone(&self.0), bytes: AtomicUsize::new(0) }
    }
}

impl Reservation {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Reserves `more` bytes, or refuses the request.
    pub(crate) fn grow(&self, more: usize) -> Result<()> {
        let own = self.bytes().saturating_add(more);
        if own > limits::MEMORY_BYTES {
            let excess = format!("the request would take more than {} MiB of memory", limits::MEMORY_BYTES >> 20);
            return Err(ApiError::invalid(format!("{excess}; send it in parts, or ask for fewer choices")));
        }
        let ceiling = if own <= limits::SMALL_REQUEST_BYTES {
            usize::MAX
        } else if own <= limits::MEDIUM_REQUEST_BYTES {
            limits::MEMORY_BYTES + limits::RESERVE_BYTES
        } else {
            limits::MEMORY_BYTES
        };
        let add = |total: usize| Some(total + more).filter(|&total| total <= ceiling);
        if self.total.try_update(Relaxed, Relaxed, add).is_err() {
            let busy = "too many large requests are under way; try again in a moment";
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, busy));
        }
        self.bytes.fetch_add(more, Relaxed);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_requests_leave_room_for_smaller_ones_and_give_theirs_back() {
        let memory = MemoryBudget::default();
        let take = |bytes| {
            let reservation = memory.reserve();
            reservation.grow(bytes).ok().map(|()| reservation)
        };
        assert!(take(limits::MEMORY_BYTES + 1).is_none());
        let large = Vec::from_iter(std::iter::from_fn(|| take(32 << 20)));
        let medium = Vec::from_iter(std::iter::from_fn(|| take(1 << 20)));
        assert_eq!((large.len(), medium.len()), (16, 256));
        assert!(take(64 << 10).is_some());
        drop((large, medium));
        assert!(take(limits::MEMORY_BYTES).is_some());
    }
}
