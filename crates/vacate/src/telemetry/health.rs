//! What the probes go by.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use vacate_cluster::NodeIndex;
use vacate_core::Mode;

use crate::supervisor::Supervisor;

/// The intake loop turns every few seconds, whatever AWS does, and no planning takes longer.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// Several long polls return in this time, if they work.
const POLL_EXPECTED_WITHIN: Duration = Duration::from_secs(15);

pub struct Health {
    mode: Mode,
    index: NodeIndex,
    supervisor: Supervisor,
    /// None on a standby, which does not poll.
    intake: Mutex<Option<Intake>>,
    /// A standby that could never take over must not pass for one that can.
    lease_works: Mutex<bool>,
    /// When each piece of planning began that is still under way.
    planning: Mutex<Vec<Weak<Instant>>>,
}

struct Intake {
    turned: Instant,
    /// The last successful poll, unless one has failed since.
    polled: Option<Instant>,
}

impl Health {
    pub fn new(mode: Mode, index: NodeIndex, supervisor: Supervisor) -> Self {
        let (intake, planning) = Default::default();
        Self { mode, index, supervisor, intake, lease_works: Mutex::new(true), planning }
    }

    pub fn intake_turned(&self, polled: Option<Instant>) {
        *self.intake.lock() = Some(Intake { turned: Instant::now(), polled });
    }

    pub fn lease_works(&self, works: bool) {
        *self.lease_works.lock() = works;
    }

    /// Plans on another thread, so that no size of cluster makes an interruption wait. None after a panic.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let watched = self.planning();
        tokio::task::spawn_blocking(move || (work(), watched).0).await.ok()
    }

    /// Planning counts as under way for as long as what this returns is kept.
    fn planning(&self) -> Arc<Instant> {
        let (began, mut planning) = (Arc::new(Instant::now()), self.planning.lock());
        planning.retain(|earlier| earlier.strong_count() > 0);
        planning.push(Arc::downgrade(&began));
        began
    }

    pub fn intake_stopped(&self) {
        *self.intake.lock() = None;
    }

    /// Fails only for what a restart would cure. An outage elsewhere is not that.
    pub fn live(&self) -> Result<(), &'static str> {
        self.live_at(Instant::now())
    }

    fn live_at(&self, now: Instant) -> Result<(), &'static str> {
        let is_stuck = |since: Instant| now.duration_since(since) > STUCK_AFTER;
        if self.supervisor.dead().is_some() {
            Err("a service has died")
        } else if self.intake.lock().as_ref().is_some_and(|intake| is_stuck(intake.turned)) {
            Err("the intake loop is stuck")
        } else if self.planning.lock().iter().filter_map(Weak::upgrade).any(|began| is_stuck(*began)) {
            Err("the planner is stuck")
        } else {
            Ok(())
        }
    }

    pub fn ready(&self) -> Result<(), &'static str> {
        let polling = |intake: &Intake| intake.polled.is_some_and(|at| at.elapsed() < POLL_EXPECTED_WITHIN);
        if !self.index.is_current() {
            Err("the Node index is not current")
        } else if !*self.lease_works.lock() {
            Err("the Lease cannot be used")
        } else if !self.intake.lock().as_ref().is_none_or(polling) {
            Err(match self.mode {
                Mode::Queue => "the queue cannot be polled",
                Mode::Imds => "the metadata service cannot be polled, or the Node is not this instance's",
            })
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn planning_that_does_not_end_fails_the_liveness_probe() {
        let health = Health::new(Mode::Queue, NodeIndex::new(false), Supervisor::default());
        let (stuck, later) = (health.planning(), Instant::now() + STUCK_AFTER * 2);
        drop(health.planning());
        assert_eq!((health.live(), health.live_at(later)), (Ok(()), Err("the planner is stuck")));
        drop(stuck);
        assert_eq!(health.live_at(later), Ok(()));
    }
}
