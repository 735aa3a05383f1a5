//! The two tools of every step: the decision being put together, and a call that is repeated until it works.

use std::time::Duration;

use jiff::Timestamp;

use crate::TimeExt;

/// What one decision of a case or of the planner has come to so far.
pub(crate) struct Effects<E> {
    pub now: Timestamp,
    emitted: Vec<E>,
    wake: Option<Timestamp>,
}

impl<E> Effects<E> {
    pub fn new(now: Timestamp) -> Self {
        Self { now, emitted: Vec::new(), wake: None }
    }

    /// Whether `time` has come. If not, the next decision is made when it does, so no timer can be forgotten.
    pub fn due(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    pub fn emit(&mut self, effect: impl Into<E>) {
        self.emitted.push(effect.into());
    }

    /// The effects in order, and when to decide again.
    pub fn finish(self) -> (Vec<E>, Option<Timestamp>) {
        (self.emitted, self.wake)
    }
}

/// Keeps one call in flight at a time, and backs off after failures.
#[derive(Debug, Default)]
pub(crate) struct Retry {
    in_flight: bool,
    failures: u32,
    started: Timestamp,
    /// Counts from the start of the last call, so one that timed out has served it.
    pause: Duration,
}

impl Retry {
    const FIRST_PAUSE: Duration = Duration::from_millis(125);
    /// Short, because work must resume within seconds of an outage's end, or of a budget's relenting.
    const LONGEST_PAUSE: Duration = Duration::from_secs(1);

    /// Whether to make the call now. If so, it counts as in flight.
    pub fn start<E>(&mut self, out: &mut Effects<E>) -> bool {
        !self.in_flight && self.restart(out)
    }

    /// Like [`Self::start`], for a call that replaces any in flight.
    pub fn restart<E>(&mut self, out: &mut Effects<E>) -> bool {
        // The clock may have been set back.
        self.started = self.started.min(out.now);
        let start = out.due(self.started.plus(self.pause));
        if start {
            (self.in_flight, self.started) = (true, out.now);
        }
        start
    }

    pub fn succeeded(&mut self) {
        *self = Self::default();
    }

    /// Returns whether this is the first failure in a row, which is the one worth reporting.
    pub fn failed(&mut self) -> bool {
        self.failed_up_to(Self::LONGEST_PAUSE)
    }

    /// Like [`Self::failed`], with a pause that grows to `longest`.
    pub fn failed_up_to(&mut self, longest: Duration) -> bool {
        let pause = Self::FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.failures));
        self.failed_for(pause.min(longest))
    }

    /// Like [`Self::failed`], with a pause of the caller's choosing.
    pub fn failed_for(&mut self, pause: Duration) -> bool {
        (self.in_flight, self.failures, self.pause) = (false, self.failures.saturating_add(1), pause);
        self.failures == 1
    }

    /// For a call that worked, but whose answer may change.
    pub fn repeat_after(&mut self, pause: Duration) {
        (self.in_flight, self.failures, self.pause) = (false, 0, pause);
    }

    /// Like [`Self::repeat_after`], with a pause that counts from now.
    pub fn rest(&mut self, pause: Duration, now: Timestamp) {
        *self = Self { started: now, pause, ..Self::default() };
    }

    pub fn is_in_flight(&self) -> bool {
        self.in_flight
    }

    /// How many calls in a row have failed.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}
