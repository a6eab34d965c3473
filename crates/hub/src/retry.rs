//! Bounded back-off for failures that may pass.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::progress::{Reporter, Stage};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(16);
/// When the server asks for a longer pause, the user hears of it instead.
const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_secs(60);

/// A failed attempt, and whether another may help.
pub(crate) enum Failure {
    Final(Error),
    /// No answer came, or it broke off.
    Connection(Error),
    /// The server is overloaded or limits requests, and may have said for how long.
    Busy(Error, Option<Duration>),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

/// Counts the failures in a row of one request.
pub(crate) struct Retries {
    limit: u32,
    used: u32,
}

impl Retries {
    pub(crate) fn new(limit: u32) -> Self {
        Self { limit, used: 0 }
    }

    pub(crate) fn reset(&mut self) {
        self.used = 0;
    }

    /// Pauses before the next attempt, or gives the error when there is to be none.
    pub(crate) fn absorb(&mut self, failure: Failure, reporter: &mut Reporter<'_>) -> Result<()> {
        let (error, requested) = match failure {
            Failure::Final(error) => return Err(error),
            Failure::Connection(error) => (error, None),
            Failure::Busy(error, requested) => (error, requested),
        };
        let back_off = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.used)).min(LONGEST_BACK_OFF);
        let pause = requested.unwrap_or(back_off);
        if self.used >= self.limit || pause > LONGEST_REQUESTED_PAUSE {
            return Err(error);
        }
        self.used += 1;
        log::info!("retrying in {pause:?}: {error}");
        reporter.pause(Stage::Retrying, pause)
    }
}
