//! The bound on drains that can wait.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    drain::DrainStatus,
    protocol::{Effect, Effects},
};
use crate::TimeExt;

/// The case's use of one of the workers that bound patient drains.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Worker {
    #[default]
    None,
    Awaited {
        since: Timestamp,
    },
    Acquired {
        since: Timestamp,
        waited: Duration,
    },
    /// Given back early, since the case only waits.
    Returned,
}

impl Worker {
    pub fn granted(&mut self, now: Timestamp) {
        if let Self::Awaited { since } = *self {
            *self = Self::Acquired { since: now, waited: now.elapsed_since(since) };
        }
    }

    /// How long the case waited for the one that it has.
    pub fn waited(&self) -> Duration {
        if let Self::Acquired { waited, .. } = self { *waited } else { Duration::ZERO }
    }

    /// Returns whether the drain may go ahead.
    pub fn acquire(&mut self, needed: bool, out: &mut Effects) -> bool {
        if needed != (*self != Self::None) {
            if *self != Self::Returned {
                out.emit(if needed { Effect::AwaitWorker } else { Effect::FreeWorker });
            }
            *self = if needed { Self::Awaited { since: out.now } } else { Self::None };
        }
        !matches!(self, Self::Awaited { .. })
    }

    /// A drain keeps its worker only for a while, or a few that are stuck would starve all others for good.
    pub fn give_back_if_idle(&mut self, status: &DrainStatus, limit: Duration, out: &mut Effects) {
        if let Self::Acquired { since, .. } = *self
            && (status.is_drained() || out.due(since.plus(limit)))
        {
            out.emit(Effect::FreeWorker);
            *self = Self::Returned;
        }
    }
}
