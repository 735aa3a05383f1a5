//! The queue for the API server: a bound on requests in flight, served by priority.
//!
//! A request that hangs in an admission webhook costs the server little, and must not hold up the others. So it soon
//! stops counting against the few that are sent at a time, and the requests of one namespace, node or workload, which
//! are a flow, can never take all the room that there is for slow ones.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};
use vacate_core::case::{Lane, Priority};

/// Enough to keep a distant server busy, and few enough that a newly doomed node soon gets through.
const AT_A_TIME: usize = 32;
/// Patient work never takes all of those, so urgent work does not even wait for a request to end.
const RESERVED_FOR_URGENT: usize = 8;
/// A request that has taken this long is slow.
pub(crate) const SLOW: Duration = Duration::from_millis(250);
/// Slow requests included. The server itself takes 200 writes at a time, unless it is told otherwise.
const IN_FLIGHT: usize = 128;
/// A request's flows may have this many requests in flight for each place that is still free.
const SHARE: usize = 3;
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

/// What a request has in common with others that would be slow for the same reason.
#[derive(Default)]
pub(crate) struct Flows(Vec<u64>);

impl Flows {
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        Self(names.into_iter().filter(|name| !name.is_empty()).map(|name| hasher.hash_one(name)).collect())
    }
}

#[derive(Clone)]
pub(crate) struct RequestQueue(Arc<Mutex<State>>);

struct State {
    /// By serial number, and so in the order in which they began.
    in_flight: BTreeMap<u64, (Instant, Flows)>,
    /// How many of them have each thing in common.
    shares: HashMap<u64, usize>,
    /// The serial number keeps equals in the order of their arrival.
    waiting: BTreeMap<(Priority, u64), (oneshot::Sender<Permit>, Flows)>,
    serial: u64,
    last_lane: Lane,
    rate_limit: Option<RateLimit>,
    /// When the rate limit's budget will be whole again.
    refilled: Instant,
    closed_until: Instant,
    /// When a timer will next have the queue look at its waiters.
    alarm: Option<Instant>,
}

/// The right to one request in flight.
pub(crate) struct Permit(RequestQueue, u64);

impl RequestQueue {
    pub fn new(rate_limit: Option<RateLimit>) -> Self {
        let now = Instant::now();
        let (in_flight, shares, waiting, serial, alarm) = Default::default();
        let state = State {
            in_flight,
            shares,
            waiting,
            serial,
            last_lane: Lane::Mark,
            rate_limit,
            refilled: now,
            closed_until: now,
            alarm,
        };
        Self(Arc::new(Mutex::new(state)))
    }

    pub async fn enter(&self, priority: Priority) -> Option<Permit> {
        self.enter_with(priority, Flows::default()).await
    }

    pub async fn enter_with(&self, priority: Priority, mut flows: Flows) -> Option<Permit> {
        if priority.lane > Lane::Urgent {
            flows.0.extend(Flows::of(["all that can wait"]).0);
        }
        let (sender, receiver) = oneshot::channel();
        {
            let mut state = self.0.lock();
            state.serial += 1;
            let key = (priority, state.serial);
            state.waiting.insert(key, (sender, flows));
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
        while let Some((waiter, serial)) = self.next() {
            drop(waiter.send(Permit(self.clone(), serial)));
        }
    }

    fn next(&self) -> Option<(oneshot::Sender<Permit>, u64)> {
        let mut state = self.0.lock();
        let key = state.choose()?;
        let (now, opens) = (Instant::now(), state.opens_for(key.0.lane));
        if opens > now {
            if state.alarm.is_none_or(|alarm| alarm > opens) {
                state.alarm = Some(opens);
                // Only a timer: it ends at `opens`, and every later request and permit looks at the waiters too.
                let queue = self.clone();
                tokio::spawn(async move {
                    tokio::time::sleep_until(opens).await;
                    queue.0.lock().alarm.take_if(|alarm| *alarm == opens);
                    queue.admit();
                });
            }
            return None;
        }
        if let Some(RateLimit { interval, burst }) = state.rate_limit {
            state.refilled = state.refilled.max(now) + interval;
            let saved_up = interval.saturating_mul(burst.saturating_sub(1));
            state.closed_until = state.refilled.checked_sub(saved_up).unwrap_or(now);
        }
        let (waiter, flows) = state.waiting.remove(&key)?;
        flows.0.iter().for_each(|name| *state.shares.entry(*name).or_default() += 1);
        state.last_lane = key.0.lane;
        state.serial += 1;
        let serial = state.serial;
        state.in_flight.insert(serial, (now, flows));
        Some((waiter, serial))
    }
}

impl State {
    /// The waiter to go next. Retries, which have no end, take turns with patient work.
    fn choose(&mut self) -> Option<(Priority, u64)> {
        let first = self.first_with_room(Lane::Mark)?;
        let gives_way = first.0.lane == Lane::Retry && self.last_lane == Lane::Retry;
        let patient = gives_way.then(|| self.first_with_room(Lane::Patient)).flatten();
        patient.filter(|key| key.0.lane == Lane::Patient).or(Some(first))
    }

    /// The most pressing waiter, from this lane on, whose flows have left room for it.
    fn first_with_room(&mut self, lane: Lane) -> Option<(Priority, u64)> {
        let room = SHARE * (IN_FLIGHT - self.in_flight.len());
        loop {
            let taken = |flows: &Flows| flows.0.iter().filter_map(|it| self.shares.get(it)).sum::<usize>();
            let mut waiting = self.waiting.range((Priority::from(lane), 0)..);
            let (&key, (waiter, _)) = waiting.find(|(_, (waiter, them))| waiter.is_closed() || taken(them) < room)?;
            if !waiter.is_closed() {
                return Some(key);
            }
            self.waiting.remove(&key);
        }
    }

    /// When a request of this lane can go, unless another ends before.
    fn opens_for(&self, lane: Lane) -> Instant {
        let at_a_time = if lane <= Lane::Urgent { AT_A_TIME } else { AT_A_TIME - RESERVED_FOR_URGENT };
        let in_the_way = self.in_flight.values().nth_back(at_a_time - 1);
        in_the_way.map_or(self.closed_until, |(began, _)| self.closed_until.max(*began + SLOW))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        for name in state.in_flight.remove(&self.1).into_iter().flat_map(|(_, flows)| flows.0) {
            if let Some(count) = state.shares.remove(&name).filter(|count| *count > 1) {
                state.shares.insert(name, count - 1);
            }
        }
        drop(state);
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
        let queue = RequestQueue::new(None);
        let mut held = join_all((0..AT_A_TIME).map(|_| queue.enter(due(0)))).await;
        let [mut late, mut early, mut left] = [9, 5, 1].map(|second| Box::pin(queue.enter(due(second))));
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
        let queue = RequestQueue::new(None);
        let admitted: Vec<_> =
            (0..AT_A_TIME).filter_map(|_| queue.enter(Lane::Patient.into()).now_or_never()).collect();
        assert_eq!(admitted.len(), AT_A_TIME - RESERVED_FOR_URGENT);
        assert!(queue.enter(due(0)).now_or_never().is_some());
    }

    #[tokio::test]
    async fn requests_that_hang_leave_room_for_all_but_their_own_flows() {
        let queue = RequestQueue::new(None);
        let enter = |second, namespace, node| queue.enter_with(due(second), Flows::of([namespace, node]));
        let _hanging = join_all((0..77).map(|_| enter(0, "shop", "a"))).await;
        let mut same_flows = Box::pin(enter(0, "shop", "a"));
        assert!((&mut same_flows).now_or_never().is_none());
        let others = join_all([enter(9, "shop", "b"), enter(9, "mail", "a"), enter(9, "mail", "b")]).await;
        assert!(others.iter().all(Option::is_some) && same_flows.now_or_never().is_none());
    }

    #[tokio::test]
    async fn a_rate_limit_allows_its_burst_and_no_more() {
        let queue = RequestQueue::new(Some(RateLimit { interval: Duration::from_secs(60), burst: 3 }));
        assert_eq!((0..10).filter_map(|_| queue.enter(due(0)).now_or_never()).count(), 3);
    }

    #[tokio::test]
    async fn a_pause_holds_everything_until_it_ends() {
        let queue = RequestQueue::new(None);
        let start = Instant::now();
        queue.pause(Duration::from_millis(50));
        queue.enter(Lane::Mark.into()).await.unwrap();
        assert!(start.elapsed() >= Duration::from_millis(50));
    }
}
