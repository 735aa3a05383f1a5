//! What the probes go by.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use vacate_cluster::NodeIndex;

/// The intake loop turns every few seconds, whatever AWS does.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// Several long polls return in this time, if they work.
const POLL_EXPECTED_WITHIN: Duration = Duration::from_secs(15);

pub struct Health {
    index: NodeIndex,
    /// None on a standby, which does not poll.
    intake: Mutex<Option<Intake>>,
    /// A standby that could never take over must not pass for one that can.
    lease_works: Mutex<bool>,
}

struct Intake {
    turned: Instant,
    /// The last successful poll, unless one has failed since.
    polled: Option<Instant>,
}

impl Health {
    pub fn new(index: NodeIndex) -> Self {
        Self { index, intake: Mutex::new(None), lease_works: Mutex::new(true) }
    }

    pub fn intake_turned(&self, polled: Option<Instant>) {
        *self.intake.lock() = Some(Intake { turned: Instant::now(), polled });
    }

    pub fn lease_works(&self, works: bool) {
        *self.lease_works.lock() = works;
    }

    pub fn intake_stopped(&self) {
        *self.intake.lock() = None;
    }

    /// Fails only for what a restart would cure. An outage elsewhere is not that.
    pub fn live(&self) -> Result<(), &'static str> {
        let stuck = self.intake.lock().as_ref().is_some_and(|intake| intake.turned.elapsed() > STUCK_AFTER);
        if stuck { Err("the intake loop is stuck") } else { Ok(()) }
    }

    pub fn ready(&self) -> Result<(), &'static str> {
        let polling = |intake: &Intake| intake.polled.is_some_and(|at| at.elapsed() < POLL_EXPECTED_WITHIN);
        if !self.index.is_current() {
            Err("the Node index is not current")
        } else if !*self.lease_works.lock() {
            Err("the Lease cannot be used")
        } else if !self.intake.lock().as_ref().is_none_or(polling) {
            Err("the queue cannot be polled")
        } else {
            Ok(())
        }
    }
}
