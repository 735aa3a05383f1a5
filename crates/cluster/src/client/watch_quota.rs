//! Whether another budget may be watched.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Each takes about 25 KiB. Further budgets are only asked.
const MOST_WATCHES: usize = 500;
const DENIAL_LIFE: Duration = Duration::from_mins(10);

pub(crate) struct WatchQuota {
    room: Semaphore,
    denied: Mutex<Option<Instant>>,
}

impl Default for WatchQuota {
    fn default() -> Self {
        Self { room: Semaphore::new(MOST_WATCHES), denied: Mutex::default() }
    }
}

impl WatchQuota {
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        let is_allowed = self.denied.lock().is_none_or(|since| since.elapsed() > DENIAL_LIFE);
        self.room.try_acquire().ok().filter(|_| is_allowed)
    }

    /// Notes that RBAC has denied a watch, and returns whether that is the first time.
    pub fn deny(&self) -> bool {
        self.denied.lock().replace(Instant::now()).is_none()
    }
}
