//! The order of evictions that bear on one another, across all drains.
//!
//! Evictions under one `PodDisruptionBudget` conflict on its status, and each loser sleeps half a second in the server.
//! So those of one controller go one by one. Once a budget has refused one, all pods that are known to be behind it
//! share a queue: only the first asks again, the others are given its answer, and the first has the earliest deadline.
//! A budget can stop covering a pod, so now and then another asks too, just after a refusal, when there is no allowance
//! for it to take.
//!
//! A refusal costs the server a list of the namespace's budgets. So a budget that has refused is watched, where that is
//! allowed: the first pod then asks as soon as it opens, and only seldom while it is shut.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    mem,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use vacate_core::{
    Pod,
    case::{Eviction, Lane, Priority},
};

use super::{
    reply::{SEVERAL_BUDGETS, budget_name},
    request_queue::SLOW,
};

/// How long a pod waits to ask for itself, before it is given its budget's last refusal.
const PATIENCE: Duration = Duration::from_secs(1);
/// The pause after a budget's first refusal. It doubles with each further one, a little below a drain's own.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// How long pods are taken to be behind a budget without asking for themselves.
const TRUST: Duration = Duration::from_secs(10);
/// The pause between evictions while a watch shows the budget shut. They are sent in case the watch lags.
const WATCHED_PAUSE: Duration = Duration::from_secs(15);
/// More than the request queue lets through at a time.
const MOST_TOGETHER: usize = 128;
/// A queue that is not used for this long is forgotten.
const IDLE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub(crate) struct EvictionQueues(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    queues: HashMap<u64, Queue>,
    /// By the likeness of the pods that it has refused.
    budgets: HashMap<u64, Budget>,
    hasher: RandomState,
    serial: u64,
    swept: Option<Instant>,
}

struct Budget {
    queue: u64,
    refused: Instant,
    used: Instant,
}

/// Less is sooner. Those that can wait come after those that cannot.
type Rank = (bool, Timestamp);
type Place = (Rank, Timestamp, u64);

struct Queue {
    /// Each with its likeness.
    waiting: BTreeMap<Place, (u64, Arc<Notify>)>,
    /// The one that may ask out of order, to learn whether it is still behind this budget.
    recheck: Option<Place>,
    /// The evictions that are in flight and not yet slow, oldest first: each one's serial number and start.
    in_flight: VecDeque<(u64, Instant)>,
    /// By UID: pods that were refused, and until when their place is kept.
    returning: HashMap<String, (Rank, Instant)>,
    /// The words of the budget's last refusal.
    refusal: String,
    /// How many refusals have come since it last allowed an eviction.
    refusals: u32,
    is_watched: bool,
    /// The evictions that it allows, by its watch.
    allowed: Option<usize>,
    last_sent: Instant,
    /// Since when pods have been going through without a break.
    busy_since: Instant,
    /// How many of those had no controller.
    ownerless: usize,
}

/// A pod's place in a queue, and then its right to ask. Both end when it is dropped.
pub(crate) struct EvictionPermit {
    queues: EvictionQueues,
    queue: u64,
    place: Place,
    is_recheck: bool,
    /// It asks although the watch shows its budget shut.
    doubts_watch: bool,
}

/// The right to tell a queue what its budget allows. When it is dropped, the queue goes back to asking.
pub(crate) struct BudgetWatch {
    queues: EvictionQueues,
    queue: u64,
    pub namespace: String,
    pub name: String,
}

impl EvictionQueues {
    /// Waits until the pod's eviction is to be sent, or returns the refusal that it would get.
    pub async fn acquire(&self, pod: &Pod, priority: Priority) -> Result<EvictionPermit, String> {
        let (rank, woken) = ((priority.lane >= Lane::Patient, priority.deadline), Arc::new(Notify::new()));
        // One that is due to ask for itself must be there when the next refusal comes.
        let stays = rank.0 && self.0.lock().is_due_recheck(pod);
        let patience_ends = Instant::now() + PATIENCE + if stays { longest_pause(rank) } else { Duration::ZERO };
        let mut permit = self.join(pod, rank, priority.since, &woken);
        loop {
            let until = {
                let (now, mut state) = (Instant::now(), self.0.lock());
                if state.queue_of(pod) != permit.queue {
                    drop(state);
                    permit = self.join(pod, rank, priority.since, &woken);
                    continue;
                }
                let queue = state.queue(permit.queue);
                let opens = queue.opens_for(permit.place, patience_ends, now);
                permit.is_recheck = queue.recheck.take_if(|place| *place == permit.place).is_some();
                if permit.is_recheck || opens.is_some_and(|opens| opens <= now) {
                    permit.doubts_watch = queue.allowed == Some(0);
                    queue.begin(permit.place, now);
                    return Ok(permit);
                }
                if queue.is_shut() && patience_ends <= now {
                    queue.keep_place(pod, rank, now);
                    return Err(queue.refusal.clone());
                }
                let look_again = if patience_ends > now { patience_ends } else { now + PATIENCE };
                opens.map_or(look_again, |opens| opens.min(look_again))
            };
            drop(timeout_at(until, woken.notified()).await);
        }
    }

    fn join(&self, pod: &Pod, rank: Rank, since: Timestamp, woken: &Arc<Notify>) -> EvictionPermit {
        let (now, mut state) = (Instant::now(), self.0.lock());
        state.sweep(now);
        state.serial += 1;
        let (key, likeness, place) = (state.queue_of(pod), state.likeness(pod), (rank, since, state.serial));
        let queue = state.queue(key);
        if queue.is_unused() {
            (queue.busy_since, queue.ownerless) = (now, 0);
        }
        queue.returning.remove(&pod.uid);
        queue.waiting.insert(place, (likeness, Arc::clone(woken)));
        EvictionPermit { queues: self.clone(), queue: key, place, is_recheck: false, doubts_watch: false }
    }
}

impl EvictionPermit {
    /// Returns the watch to begin, if a budget that has none has refused.
    pub fn end(self, pod: &Pod, answer: &Eviction) -> Option<BudgetWatch> {
        let (now, mut state) = (Instant::now(), self.queues.0.lock());
        let refused = if let Eviction::Budget(why) = answer { budget_name(why).map(|name| (name, why)) } else { None };
        let likeness = state.likeness(pod);
        let Some((name, why)) = refused else {
            if self.is_recheck {
                state.budgets.remove(&likeness);
                state.recheck(self.queue);
                return None;
            }
            let queue = state.queue(self.queue);
            // Such pods seldom share a budget, and queue only so that a refusal would reach them all.
            queue.ownerless += usize::from(pod.owner.is_none() && *answer == Eviction::Accepted);
            queue.forget_refusals(now);
            // The watch lags, or the budget no longer covers these pods.
            queue.allowed.take_if(|_| self.doubts_watch && *answer == Eviction::Accepted);
            return None;
        };
        // A budget may let pods go that are not Ready while it holds the others.
        let key = state.hasher.hash_one((
            &pod.namespace,
            name,
            pod.ready,
            pod.pending,
            (name == SEVERAL_BUDGETS).then_some(likeness),
        ));
        state.budgets.insert(likeness, Budget { queue: key, refused: now, used: now });
        let queue = state.queue(key);
        (queue.refusal, queue.refusals) = (why.clone(), queue.refusals.saturating_add(1));
        queue.keep_place(pod, self.place.0, now);
        // The allowance tells only of pods that are Ready.
        let begins_watch = pod.ready && name != SEVERAL_BUDGETS && !mem::replace(&mut queue.is_watched, true);
        if !self.is_recheck {
            state.recheck(key);
        }
        let (queues, namespace, name) = (self.queues.clone(), pod.namespace.clone(), name.to_owned());
        begins_watch.then(|| BudgetWatch { queues, queue: key, namespace, name })
    }
}

impl BudgetWatch {
    pub fn report(&self, allowed: usize) {
        let mut state = self.queues.0.lock();
        let queue = state.queue(self.queue);
        if allowed > 0 {
            queue.forget_refusals(Instant::now());
        }
        queue.allowed = Some(allowed);
        queue.wake_first();
    }
}

impl Drop for BudgetWatch {
    fn drop(&mut self) {
        let mut state = self.queues.0.lock();
        let queue = state.queue(self.queue);
        (queue.is_watched, queue.allowed) = (false, None);
        queue.wake_first();
    }
}

impl Drop for EvictionPermit {
    fn drop(&mut self) {
        if let Some(queue) = self.queues.0.lock().queues.get_mut(&self.queue) {
            queue.waiting.remove(&self.place);
            queue.in_flight.retain(|(serial, _)| *serial != self.place.2);
            queue.wake_first();
        }
    }
}

impl State {
    /// The same for pods that every budget treats alike.
    fn likeness(&self, pod: &Pod) -> u64 {
        self.hasher.hash_one((&pod.namespace, &pod.labels, pod.ready, pod.pending))
    }

    fn queue_of(&mut self, pod: &Pod) -> u64 {
        let likeness = self.likeness(pod);
        match (self.budgets.get_mut(&likeness), &pod.owner) {
            // No budget holds these.
            _ if pod.finished || pod.pending => self.hasher.hash_one(&pod.uid),
            (Some(budget), _) => {
                budget.used = Instant::now();
                budget.queue
            }
            (None, Some(owner)) => self.hasher.hash_one(&owner.uid),
            (None, None) => likeness,
        }
    }

    fn is_due_recheck(&self, pod: &Pod) -> bool {
        self.budgets.get(&self.likeness(pod)).is_some_and(|budget| budget.refused.elapsed() > TRUST)
    }

    /// Lets the waiting pod ask whose likeness was refused longest ago.
    fn recheck(&mut self, key: u64) {
        let Some(queue) = self.queues.get_mut(&key) else { return };
        let waiting = queue
            .waiting
            .iter()
            .filter_map(|(place, (likeness, woken))| Some((self.budgets.get(likeness)?.refused, place, woken)));
        if let Some((_, place, woken)) =
            waiting.min_by_key(|(refused, ..)| *refused).filter(|(refused, ..)| refused.elapsed() > TRUST)
        {
            queue.recheck = Some(*place);
            woken.notify_one();
        }
    }

    fn queue(&mut self, key: u64) -> &mut Queue {
        self.queues.entry(key).or_insert_with(|| {
            let (waiting, recheck, in_flight, returning, refusal, refusals, is_watched, allowed, ownerless) =
                Default::default();
            Queue {
                waiting,
                recheck,
                in_flight,
                returning,
                refusal,
                refusals,
                is_watched,
                allowed,
                ownerless,
                last_sent: Instant::now(),
                busy_since: Instant::now(),
            }
        })
    }

    fn sweep(&mut self, now: Instant) {
        if self.swept.is_none_or(|swept| swept + PATIENCE <= now) {
            self.swept = Some(now);
            self.budgets.retain(|_, budget| budget.used + IDLE > now);
            self.queues.retain(|_, queue| {
                queue.returning.retain(|_, (_, until)| *until > now);
                !queue.is_unused() || !queue.returning.is_empty() || queue.is_watched
            });
        }
    }
}

impl Queue {
    fn is_unused(&self) -> bool {
        self.waiting.is_empty() && self.in_flight.is_empty()
    }

    fn is_shut(&self) -> bool {
        self.refusals > 0 || self.allowed == Some(0)
    }

    fn forget_refusals(&mut self, now: Instant) {
        if self.is_shut() {
            (self.refusals, self.busy_since, self.ownerless) = (0, now, 0);
        }
    }

    /// When the pod in this place may ask; none unless it is the first.
    fn opens_for(&self, place: Place, patience_ends: Instant, now: Instant) -> Option<Instant> {
        self.waiting.first_key_value().filter(|(first, _)| **first == place)?;
        let kept = self.returning.values().filter(|(rank, _)| *rank < place.0).map(|(_, until)| *until).max();
        let free = if self.allowed == Some(0) {
            // Refused sooner, the pod would be away for its drain's pause, and the others wait for it.
            patience_ends.max(self.last_sent + WATCHED_PAUSE)
        } else if let Some(in_a_row) = self.refusals.checked_sub(1) {
            let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(in_a_row));
            self.last_sent + pause.min(longest_pause(place.0) * 9 / 10)
        } else {
            // Twice as many go together with each second, or a slow webhook would serialise the drain.
            let together = (1 << (now - self.busy_since).as_secs().min(8)) + self.ownerless;
            let together = together.min(MOST_TOGETHER).min(self.allowed.unwrap_or(usize::MAX));
            self.in_flight.iter().nth_back(together - 1).map_or(now, |(_, began)| *began + SLOW)
        };
        Some(kept.map_or(free, |kept| kept.max(free)))
    }

    fn begin(&mut self, place: Place, now: Instant) {
        self.waiting.remove(&place);
        self.in_flight.retain(|(_, began)| *began + SLOW > now);
        self.in_flight.push_back((place.2, now));
        self.last_sent = now;
        self.wake_first();
    }

    /// Keeps the next allowance from later deadlines until the pod's drain has had time to ask again.
    fn keep_place(&mut self, pod: &Pod, rank: Rank, now: Instant) {
        self.returning.insert(pod.uid.clone(), (rank, now + longest_pause(rank) + PATIENCE));
    }

    fn wake_first(&self) {
        self.waiting.first_key_value().into_iter().for_each(|(_, (_, woken))| woken.notify_one());
    }
}

/// That of a drain between two refused evictions.
fn longest_pause((can_wait, _): Rank) -> Duration {
    Duration::from_secs(if can_wait { 10 } else { 1 })
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join};
    use vacate_core::Owner;

    use super::*;

    const REFUSAL: &str = "The disruption budget web needs 2 healthy pods and has 2 currently";

    fn pod(app: &str, uid: &str) -> Pod {
        let owner = Some(Owner { uid: app.into(), ..Owner::default() });
        Pod { uid: uid.into(), owner, labels: [("app".into(), app.into())].into(), ready: true, ..Pod::default() }
    }

    fn due(second: i64) -> Priority {
        Priority { deadline: Timestamp::from_second(second).unwrap(), ..Lane::Urgent.into() }
    }

    #[tokio::test]
    async fn one_controllers_pods_go_one_by_one_but_not_behind_one_that_hangs() {
        let (queues, pods) = (EvictionQueues::default(), [pod("web", "a"), pod("web", "b"), pod("mail", "c")]);
        let _hanging = queues.acquire(&pods[0], due(0)).await.unwrap();
        let mut sibling = Box::pin(queues.acquire(&pods[1], due(0)));
        assert!((&mut sibling).now_or_never().is_none());
        assert!(queues.acquire(&pods[2], due(0)).now_or_never().is_some());
        assert!(sibling.await.is_ok());
    }

    #[tokio::test]
    async fn a_budgets_next_allowance_is_kept_for_the_earliest_deadline() {
        let (queues, early, late) = (EvictionQueues::default(), pod("web", "a"), pod("web", "b"));
        queues.acquire(&early, due(1)).await.unwrap().end(&early, &Eviction::Budget(REFUSAL.into()));
        assert_eq!(queues.acquire(&late, due(2)).await.err().unwrap(), REFUSAL);
        let evict_early = async { queues.acquire(&early, due(1)).await.unwrap().end(&early, &Eviction::Accepted) };
        assert!(join(queues.acquire(&late, due(2)), evict_early).await.0.is_ok());
    }

    #[tokio::test]
    async fn a_watched_budget_is_asked_when_it_opens_and_not_once_it_is_shut_again() {
        let (queues, first, second) = (EvictionQueues::default(), pod("web", "a"), pod("web", "b"));
        let refused = queues.acquire(&first, due(1)).await.unwrap();
        let watch = refused.end(&first, &Eviction::Budget(REFUSAL.into())).unwrap();
        watch.report(0);
        assert_eq!(queues.acquire(&first, due(1)).await.err().unwrap(), REFUSAL);

        let mut waiting = Box::pin(queues.acquire(&first, due(1)));
        assert!((&mut waiting).now_or_never().is_none());
        watch.report(1);
        let permit = waiting.now_or_never().unwrap().unwrap();
        watch.report(0);
        assert!(permit.end(&first, &Eviction::Accepted).is_none());

        let mut waiting = Box::pin(queues.acquire(&second, due(1)));
        assert!((&mut waiting).now_or_never().is_none());
        drop(watch);
        assert!(waiting.now_or_never().unwrap().is_ok());
    }

    #[tokio::test]
    async fn a_watch_that_an_eviction_proves_wrong_holds_no_further_pod() {
        let (queues, first, second) = (EvictionQueues::default(), pod("web", "a"), pod("web", "b"));
        let refused = queues.acquire(&first, due(1)).await.unwrap();
        let watch = refused.end(&first, &Eviction::Budget(REFUSAL.into())).unwrap();
        watch.report(0);
        queues.0.lock().queue(watch.queue).last_sent -= WATCHED_PAUSE;
        queues.acquire(&first, due(1)).await.unwrap().end(&first, &Eviction::Accepted);
        assert!(queues.acquire(&second, due(1)).now_or_never().unwrap().is_ok());
    }

    #[tokio::test]
    async fn a_refusal_does_not_hold_a_pod_that_its_budget_may_treat_otherwise() {
        let (queues, refused) = (EvictionQueues::default(), pod("web", "a"));
        queues.acquire(&refused, due(1)).await.unwrap().end(&refused, &Eviction::Budget(REFUSAL.into()));
        let relabelled = Pod { labels: BTreeMap::new(), ..pod("web", "c") };
        for other in [Pod { ready: false, ..pod("web", "b") }, relabelled] {
            assert!(queues.acquire(&other, due(2)).now_or_never().unwrap().is_ok());
        }
    }
}
