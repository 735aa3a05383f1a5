//! The drain: getting every pod off one cordoned node. Each pod goes its own way, so none holds up another.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    DrainInput, DrainRequest, Effect, Eviction, Lane, Priority, Report,
    turn::{Attempt, Turn},
    view::View,
};
use crate::{Config, Node, Pod, excerpt, text::summary};

/// A controller that ignores cordons puts each evicted pod straight back. After this many rounds its pods stay.
const MAX_ROUNDS: u8 = 3;

#[derive(Debug)]
pub(super) struct Drain {
    node: String,
    node_uid: String,
    lane: Lane,
    view: View,
    list: Attempt,
    /// Why the pods cannot be seen.
    blind: Option<String>,
    surveyed: bool,
    /// By the pod's UID.
    departures: BTreeMap<String, Departure>,
    /// By the controller's UID: the latest round in which one of its pods was evicted.
    rounds: BTreeMap<String, u8>,
    /// By the `DaemonSet`'s UID: whether it exists, once that is known.
    daemon_sets: BTreeMap<String, Option<bool>>,
    hosts_controller: bool,
}

/// How far one pod has got.
#[derive(Debug, Default)]
struct Departure {
    round: u8,
    attempt: Attempt,
    /// The last answer to its eviction.
    answer: Option<Eviction>,
}

/// What the case knows that the drain must go by.
pub(super) struct Conditions {
    pub priority: Priority,
    /// When the node was first doomed.
    pub marked: Timestamp,
    /// No kubelet is there to finish deletions.
    pub unreachable: bool,
    /// EC2 says that the instance is off.
    pub off: bool,
    /// It is time for the controller's own pod to go.
    pub leave_now: bool,
}

/// What is left on the node.
#[derive(Debug, Default)]
pub(super) struct Survey {
    /// The view is no older than the cordon.
    proven: bool,
    /// Pods that are on their way out.
    leaving: Vec<Arc<Pod>>,
    /// Pods that cannot go now, each with why.
    blocked: Vec<String>,
    /// There is no point in waiting for those, since their instance is off.
    given_up: bool,
}

impl Survey {
    pub fn is_empty(&self) -> bool {
        self.leaving.is_empty() && self.blocked.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.proven && self.leaving.is_empty() && (self.blocked.is_empty() || self.given_up)
    }

    /// What holds the drain up. Pods that are merely stopping do not.
    pub fn obstacle(&self) -> Option<String> {
        (!self.blocked.is_empty()).then(|| summary(&self.blocked))
    }

    /// All that is left.
    pub fn remainder(&self) -> Option<String> {
        let leaving = self.leaving.iter().map(|pod| format!("pod {pod}, which has not stopped yet"));
        (!self.is_empty()).then(|| summary(&self.blocked.iter().cloned().chain(leaving).collect::<Vec<_>>()))
    }
}

/// What is to become of a pod.
enum Treatment {
    Stay,
    Evict,
    /// Its `DaemonSet` is being looked up.
    Undecided,
    /// A setting forbids its eviction.
    Refuse(&'static str),
    /// It runs this controller.
    Last,
}

impl Drain {
    pub fn start(node: &Node, priority: Priority, turn: &mut Turn) -> Self {
        turn.emit(Effect::Drain(DrainRequest::Fence, priority));
        turn.emit(Effect::StartDrain(node.name.clone(), priority));
        Self {
            node: node.name.clone(),
            node_uid: node.uid.clone(),
            lane: priority.lane,
            view: View::default(),
            list: Attempt::default(),
            blind: None,
            surveyed: false,
            departures: BTreeMap::new(),
            rounds: BTreeMap::new(),
            daemon_sets: BTreeMap::new(),
            hosts_controller: false,
        }
    }

    /// Whether this drain is for that Node, and pressing enough for that lane.
    pub fn serves(&self, node: &Node, lane: Lane) -> bool {
        self.node_uid == node.uid && self.lane <= lane
    }

    /// Whether the controller's own pod is on the node and has yet to be evicted.
    pub fn hosts_controller(&self) -> bool {
        self.hosts_controller
    }

    pub fn observe(&mut self, input: DrainInput) -> Option<Report> {
        match input {
            DrainInput::Reset(pods) => {
                self.blind = None;
                self.view.reset(pods);
            }
            DrainInput::Applied(pod) => self.see(pod, true),
            DrainInput::Deleted(pod) => self.see(pod, false),
            DrainInput::Interrupted(failure) => self.blind = Some(failure.message),
            DrainInput::Fenced(Ok(version)) => self.view.fenced(version),
            // A list will have to do instead.
            DrainInput::Fenced(Err(_)) => {}
            DrainInput::Listed(Ok((pods, version))) => {
                self.list.succeeded();
                self.blind = None;
                self.view.listed(pods, version);
            }
            DrainInput::Listed(Err(failure)) => {
                self.list.failed();
                self.blind = Some(failure.message);
            }
            DrainInput::DaemonSetFound(pod, exists) => {
                // In doubt the pod stays, like every other of its kind.
                self.daemon_sets.insert(pod.daemon_set()?.uid.clone(), Some(exists.unwrap_or(true)));
            }
            DrainInput::Evicted(pod, answer) => {
                let accepted = answer == Eviction::Accepted;
                if let Some(departure) = self.departures.get_mut(&pod.uid) {
                    if matches!(answer, Eviction::Budget(_) | Eviction::Failed(_)) {
                        departure.attempt.failed();
                    }
                    departure.answer = Some(answer);
                }
                return accepted.then_some(Report::Evicted(pod));
            }
        }
        None
    }

    fn see(&mut self, pod: Pod, exists: bool) {
        if let Some((owner, departure)) = pod.owner.as_ref().zip(self.departures.get(&pod.uid))
            && (!exists || pod.deletion.is_some())
        {
            let round = self.rounds.entry(owner.uid.clone()).or_default();
            *round = departure.round.max(*round).min(MAX_ROUNDS);
        }
        self.view.changed(pod, exists);
    }

    pub fn advance(&mut self, config: &Config, conditions: &Conditions, turn: &mut Turn) -> Survey {
        let mut survey = Survey { given_up: conditions.off, ..Survey::default() };
        let pods: Option<Vec<_>> = self.view.pods().map(|pods| pods.cloned().collect());
        if let Some(pods) = &pods {
            self.departures.retain(|uid, _| self.view.contains(uid));
            if !std::mem::replace(&mut self.surveyed, true) {
                turn.report(Report::Surveyed(pods.clone()));
            }
            if config.dry_run {
                return self.rehearse(pods, config, turn);
            }
            self.evict_all(pods, config, conditions, &mut survey, turn);
            let nothing_left = survey.leaving.is_empty() && (survey.blocked.is_empty() || survey.given_up);
            if nothing_left && !self.view.is_fresh() && self.list.start(turn) {
                turn.emit(Effect::Drain(DrainRequest::List(self.node.clone()), conditions.priority));
            }
        }
        survey.proven = self.view.is_fresh();
        if let Some(error) = self.blind.as_ref().filter(|_| !survey.is_finished()) {
            survey.blocked.insert(0, format!("a view of the node's pods: {error}"));
            survey.given_up = false;
        }
        survey
    }

    fn rehearse(&self, pods: &[Arc<Pod>], config: &Config, turn: &mut Turn) -> Survey {
        let evicted =
            pods.iter().filter(|pod| matches!(self.treatment(pod, config), Treatment::Evict | Treatment::Last));
        turn.report(Report::WouldEvict(evicted.cloned().collect()));
        Survey { proven: true, ..Survey::default() }
    }

    /// The filters of `kubectl drain --force`.
    fn treatment(&self, pod: &Pod, config: &Config) -> Treatment {
        let daemon_set = pod.daemon_set().map(|owner| self.daemon_sets.get(&owner.uid).copied().flatten());
        match daemon_set {
            // A pod whose containers have ended is kept only by a finalizer.
            _ if pod.mirror || (pod.finished && pod.deletion.is_some()) => Treatment::Stay,
            _ if config.own_pod.as_ref().is_some_and(|own| pod.is(own)) => Treatment::Last,
            Some(None) => Treatment::Undecided,
            Some(Some(true)) if config.refuse_daemon_sets => Treatment::Refuse("ignore-daemon-sets is false"),
            Some(Some(true)) => Treatment::Stay,
            _ if pod.local_data && config.refuse_local_data && !pod.finished && pod.deletion.is_none() => {
                Treatment::Refuse("it has an emptyDir and delete-local-data is false")
            }
            _ => Treatment::Evict,
        }
    }

    fn evict_all(
        &mut self,
        pods: &[Arc<Pod>],
        config: &Config,
        conditions: &Conditions,
        survey: &mut Survey,
        turn: &mut Turn,
    ) {
        let mut own = None;
        for pod in pods {
            match self.treatment(pod, config) {
                Treatment::Stay => {}
                Treatment::Evict => self.evict(pod, config, conditions, survey, turn),
                Treatment::Refuse(why) => survey.blocked.push(format!("pod {pod}: {why}")),
                Treatment::Last => own = Some(pod),
                Treatment::Undecided => {
                    survey.leaving.push(Arc::clone(pod));
                    if pod.daemon_set().is_some_and(|owner| self.daemon_sets.insert(owner.uid.clone(), None).is_none())
                    {
                        turn.emit(Effect::Drain(DrainRequest::FindDaemonSet(Arc::clone(pod)), conditions.priority));
                    }
                }
            }
        }
        // A controller pod that is younger than the mark tolerates it, and so would its successor.
        let own = own.filter(|pod| pod.deletion.is_none() && pod.created <= conditions.marked);
        if own.is_some() != std::mem::replace(&mut self.hosts_controller, own.is_some()) {
            turn.again();
        }
        let all_tried =
            self.departures.values().all(|departure| departure.answer.is_some() || departure.round > MAX_ROUNDS);
        if let Some(pod) =
            own.filter(|pod| conditions.leave_now && (all_tried || self.departures.contains_key(&pod.uid)))
        {
            self.evict(pod, config, conditions, &mut Survey::default(), turn);
        }
    }

    fn evict(
        &mut self,
        pod: &Arc<Pod>,
        config: &Config,
        conditions: &Conditions,
        survey: &mut Survey,
        turn: &mut Turn,
    ) {
        if let Some(deletion) = pod.deletion {
            if !(conditions.off || (conditions.unreachable && turn.due(deletion))) {
                survey.leaving.push(Arc::clone(pod));
            }
            return;
        }
        let owner = pod.owner.as_ref().map(|owner| &owner.uid);
        let departure = self.departures.entry(pod.uid.clone()).or_insert_with(|| {
            let round = owner.and_then(|owner| self.rounds.get(owner)).map_or(1, |round| round + 1);
            if round > MAX_ROUNDS {
                turn.report(Report::Abandoned(Arc::clone(pod)));
            }
            Departure { round, ..Departure::default() }
        });
        match &departure.answer {
            _ if departure.round > MAX_ROUNDS => return,
            Some(Eviction::Budget(why)) => survey.blocked.push(format!("pod {pod}: {}", excerpt(why, 200))),
            // A passing overload is not worth a write to the Node, and no grounds for giving up.
            Some(Eviction::Failed(failure)) if failure.is_refusal() || departure.attempt.failures() > 3 => {
                survey.blocked.push(format!("pod {pod}: {}", excerpt(&failure.message, 200)));
                survey.given_up &= failure.is_refusal();
            }
            _ => survey.leaving.push(Arc::clone(pod)),
        }
        if departure.attempt.start(turn) {
            let retry = matches!(departure.answer, Some(Eviction::Budget(_)));
            let lane = if retry { conditions.priority.lane.max(Lane::Retry) } else { conditions.priority.lane };
            let request = DrainRequest::Evict(Arc::clone(pod), config.pod_grace);
            turn.emit(Effect::Drain(request, Priority { lane, ..conditions.priority }));
        }
    }
}
