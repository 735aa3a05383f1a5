//! The queue for the API server: a bound on requests in flight, served by priority.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};
use vacate_core::case::{Lane, Priority};

/// Enough to keep a distant server busy, and few enough that a newly doomed node soon gets its turn.
const IN_FLIGHT: usize = 32;
/// Slow work never fills the gate, so urgent work does not even wait for a request to end.
const RESERVED_FOR_URGENT: usize = 8;
/// A longer pause would cost more of a two-minute warning than it saves the server.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// A steady rate with room for a burst.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    /// The time between requests at the steady rate.
    pub interval: Duration,
    /// How many may go at once after a quiet time.
    pub burst: u32,
}

#[derive(Clone)]
pub(crate) struct Gate(Arc<Mutex<State>>);

struct State {
    in_flight: usize,
    /// The serial number keeps equals in the order of their arrival.
    waiting: BTreeMap<(Priority, u64), oneshot::Sender<Permit>>,
    serial: u64,
    rate_limit: Option<RateLimit>,
    /// When the rate limit's budget will be whole again.
    refilled: Instant,
    closed_until: Instant,
    /// A timer will reopen the gate.
    reopening: bool,
}

/// The right to one request in flight.
pub(crate) struct Permit(Gate);

impl Gate {
    pub fn new(rate_limit: Option<RateLimit>) -> Self {
        let (now, waiting) = (Instant::now(), BTreeMap::new());
        let state =
            State { in_flight: 0, waiting, serial: 0, rate_limit, refilled: now, closed_until: now, reopening: false };
        Self(Arc::new(Mutex::new(state)))
    }

    pub async fn enter(&self, priority: Priority) -> Option<Permit> {
        let (sender, receiver) = oneshot::channel();
        {
            let mut state = self.0.lock();
            state.serial += 1;
            let key = (priority, state.serial);
            state.waiting.insert(key, sender);
        }
        self.admit();
        receiver.await.ok()
    }

    /// Lets nothing through for a while, as an overloaded server asks.
    pub fn pause(&self, duration: Duration) {
        let mut state = self.0.lock();
        state.closed_until = state.closed_until.max(Instant::now() + duration.min(LONGEST_PAUSE));
    }

    fn admit(&self) {
        // The lock is not held while a permit is sent: if its waiter has left, it is dropped, which takes the lock.
        while let Some(waiter) = self.next() {
            drop(waiter.send(Permit(self.clone())));
        }
    }

    fn next(&self) -> Option<oneshot::Sender<Permit>> {
        let mut state = self.0.lock();
        while state.waiting.first_key_value()?.1.is_closed() {
            state.waiting.pop_first();
        }
        let urgent = state.waiting.first_key_value()?.0.0.lane <= Lane::Urgent;
        if state.in_flight >= if urgent { IN_FLIGHT } else { IN_FLIGHT - RESERVED_FOR_URGENT } {
            return None;
        }
        let now = Instant::now();
        if state.closed_until > now {
            if !std::mem::replace(&mut state.reopening, true) {
                let (gate, until) = (self.clone(), state.closed_until);
                tokio::spawn(async move {
                    tokio::time::sleep_until(until).await;
                    gate.0.lock().reopening = false;
                    gate.admit();
                });
            }
            return None;
        }
        if let Some(RateLimit { interval, burst }) = state.rate_limit {
            state.refilled = state.refilled.max(now) + interval;
            let saved_up = interval.saturating_mul(burst.saturating_sub(1));
            state.closed_until = state.refilled.checked_sub(saved_up).unwrap_or(now);
        }
        state.in_flight += 1;
        state.waiting.pop_first().map(|(_, waiter)| waiter)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.lock().in_flight -= 1;
        self.0.admit();
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};
    use jiff::Timestamp;

    use super::*;

    fn due(second: i64) -> Priority {
        Priority { deadline: Timestamp::from_second(second).unwrap(), ..Lane::Urgent.into() }
    }

    #[tokio::test]
    async fn the_earliest_deadline_goes_first_and_a_waiter_that_left_is_skipped() {
        let gate = Gate::new(None);
        let mut held = join_all((0..IN_FLIGHT).map(|_| gate.enter(due(0)))).await;
        let [mut late, mut early, mut left] = [9, 5, 1].map(|second| Box::pin(gate.enter(due(second))));
        for waiter in [&mut late, &mut early, &mut left] {
            assert!(waiter.now_or_never().is_none());
        }
        drop(left);
        held.pop();
        let early = early.now_or_never();
        assert!(early.is_some() && (&mut late).now_or_never().is_none());
        drop(early);
        assert!(late.now_or_never().is_some());
    }

    #[tokio::test]
    async fn patient_work_leaves_room_for_urgent_work() {
        let gate = Gate::new(None);
        let admitted: Vec<_> = (0..IN_FLIGHT).filter_map(|_| gate.enter(Lane::Patient.into()).now_or_never()).collect();
        assert_eq!(admitted.len(), IN_FLIGHT - RESERVED_FOR_URGENT);
        assert!(gate.enter(due(0)).now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_rate_limit_allows_its_burst_and_no_more() {
        let gate = Gate::new(Some(RateLimit { interval: Duration::from_secs(60), burst: 3 }));
        assert_eq!((0..10).filter_map(|_| gate.enter(due(0)).now_or_never()).count(), 3);
    }

    #[tokio::test]
    async fn a_pause_holds_everything_until_it_ends() {
        let gate = Gate::new(None);
        let start = Instant::now();
        gate.pause(Duration::from_millis(50));
        gate.enter(Lane::Mark.into()).await.unwrap();
        assert!(start.elapsed() >= Duration::from_millis(50));
    }
}
