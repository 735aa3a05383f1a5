//! The evictions of one drain. Each pod has its own, so none holds up another.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    DrainOptions, DrainStatus,
    pod_eviction::{MAX_ROUNDS, PodEviction},
    room::RoomWait,
    view::Views,
};
use crate::{
    Pod,
    case::{DrainInput, DrainRequest, Effect, Eviction, Lane, Priority, Report, protocol::Effects},
};

#[derive(Debug)]
pub(super) struct Evictions {
    /// The node was cordoned when the drain began.
    cordoned: bool,
    pub room: RoomWait,
    /// By the pod's UID.
    by_pod: BTreeMap<String, PodEviction>,
    /// By the controller's UID: the latest round in which one of its pods left.
    rounds: BTreeMap<String, u8>,
    /// The UIDs of the pods that are no longer waited for.
    given_up: BTreeSet<String>,
    /// By the UID of a finished pod: whether its eviction was answered.
    finished: BTreeMap<String, bool>,
}

impl Evictions {
    /// Counts on from the rounds of an `earlier` drain, if it was of the same cordon.
    pub fn new(cordoned: bool, room: RoomWait, earlier: Option<Self>) -> Self {
        let rounds = earlier.filter(|it| it.cordoned == cordoned).map(|it| it.rounds).unwrap_or_default();
        Self { cordoned, room, by_pod: BTreeMap::new(), rounds, given_up: BTreeSet::new(), finished: BTreeMap::new() }
    }

    pub fn retain(&mut self, exists: impl Fn(&String) -> bool) {
        self.by_pod.retain(|uid, _| exists(uid));
        self.finished.retain(|uid, _| exists(uid));
        self.given_up.retain(exists);
    }

    pub fn of(&mut self, pod: &Pod) -> &mut PodEviction {
        self.by_pod.entry(pod.uid.clone()).or_default()
    }

    pub fn has_begun(&self, pod: &Pod) -> bool {
        self.by_pod.contains_key(&pod.uid)
    }

    pub fn is_given_up(&self, pod: &Pod) -> bool {
        self.given_up.contains(&pod.uid)
    }

    /// Whether its controller has put too many pods back on the cordoned node.
    pub fn is_abandoned(&self, pod: &Pod) -> bool {
        self.cordoned && self.last_round(pod) >= Some(MAX_ROUNDS)
    }

    pub fn any_await_first_answer(&self) -> bool {
        self.by_pod.values().any(PodEviction::awaits_first_answer)
    }

    pub fn any_of_finished_pods(&self) -> bool {
        self.finished.values().any(|answered| !answered)
    }

    /// Takes in an answer about a pod, or news of its leaving.
    pub fn observe(&mut self, input: &DrainInput, lane: Lane, now: Timestamp) -> Option<Report> {
        match input {
            DrainInput::Evicted(pod, answer) => {
                self.finished.entry(pod.uid.clone()).and_modify(|answered| *answered = true);
                let is_news = match self.by_pod.get_mut(&pod.uid) {
                    Some(eviction) => eviction.answered(answer.clone(), lane, now),
                    None => *answer == Eviction::Accepted,
                };
                return is_news.then(|| Report::Evicted(Arc::clone(pod)));
            }
            DrainInput::Stopped(pod, answer) => {
                self.by_pod.entry(pod.uid.clone()).and_modify(|eviction| eviction.stopped(answer.clone(), now));
                return (*answer == Eviction::Accepted).then(|| Report::Stopped(Arc::clone(pod)));
            }
            DrainInput::Surge(pod, answer) => return self.by_pod.get_mut(&pod.uid)?.surge.answered(pod, answer),
            DrainInput::Applied(pod) if pod.deletion.is_some() => self.count_round(pod),
            DrainInput::Deleted(pod) => self.count_round(pod),
            _ => {}
        }
        None
    }

    fn count_round(&mut self, leaving: &Pod) {
        if let Some((owner, eviction)) = leaving.owner.as_ref().zip(self.by_pod.get(&leaving.uid)) {
            let round = self.rounds.entry(owner.uid.clone()).or_default();
            *round = eviction.round.max(*round);
        }
    }

    fn last_round(&self, pod: &Pod) -> Option<u8> {
        self.rounds.get(&pod.owner.as_ref()?.uid).copied()
    }

    /// Moves on the pods of one stage. Until it `is_due`, only those that cannot wait any longer.
    pub fn advance(
        &mut self,
        pods: &[&Arc<Pod>],
        is_due: bool,
        views: &Views,
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) {
        for pod in pods {
            match pod.deletion {
                Some(_) if options.is_off() => {}
                Some(deletion) if out.due(options.stuck_at(pod, deletion)) => {
                    if self.given_up.insert(pod.uid.clone()) {
                        out.emit(Report::StoppedWaiting(format!("pod {pod}, which is stuck in Terminating")));
                    }
                }
                None if is_due || self.has_begun(pod) || options.is_last_call(pod, out) => {
                    self.advance_pod(pod, views, options, status, out);
                }
                _ => {
                    // Its kubelet may be back.
                    self.given_up.remove(&pod.uid);
                    status.leaving.push(Arc::clone(pod));
                }
            }
        }
    }

    fn advance_pod(
        &mut self,
        pod: &Arc<Pod>,
        views: &Views,
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) {
        let last_round = self.last_round(pod);
        let eviction = self.by_pod.entry(pod.uid.clone()).or_insert_with(|| PodEviction::after(last_round));
        eviction.unwatched = views.is_unwatched(pod);
        if eviction.round <= MAX_ROUNDS {
            eviction.advance(pod, &mut self.room, options, status, out);
        } else if self.cordoned {
            if self.given_up.insert(pod.uid.clone()) {
                out.emit(Report::Abandoned(Arc::clone(pod)));
            }
        } else if eviction.round == MAX_ROUNDS + 1 && options.is_last_call(pod, out) {
            eviction.advance(pod, &mut self.room, options, status, out);
        } else {
            // It would go if the cordon worked, so the hook waits for that.
            status.block(
                Some(pod),
                format!("pod {pod}: its replacements land on this node, which cannot be cordoned"),
                true,
            );
        }
    }

    /// Asks once, after the evictions that matter, and waits for nothing.
    pub fn evict_finished(&mut self, pods: &[&Arc<Pod>], options: &DrainOptions<'_>, out: &mut Effects) {
        if self.any_await_first_answer() {
            return;
        }
        for pod in pods {
            self.finished.entry(pod.uid.clone()).or_insert_with(|| {
                let request = DrainRequest::Evict(Arc::clone(pod), options.config().pod_grace);
                out.emit(Effect::Drain(request, Priority { lane: Lane::Background, ..options.priority }));
                false
            });
        }
    }
}
