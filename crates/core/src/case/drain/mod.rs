//! The drain: getting every pod off the Nodes of one instance.
//!
//! Its stages are the tiers of pods that the `filter` sorts them into, the `holds` for volumes and load balancers,
//! `DaemonSet` pods if they are to be stopped, and the controller's own pod. Within a stage each pod has its own
//! `departure`, so none holds up another. No stage keeps state that a new process could not find on the Node or on
//! the pods.

mod conditions;
mod departure;
mod filter;
mod holds;
mod stages;
mod surge;
mod survey;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

pub(super) use self::{
    conditions::{Conditions, Deadline, MARGIN},
    survey::Survey,
};
use self::{
    departure::{Departure, MAX_ROUNDS},
    filter::{Filter, Treatment},
    holds::Holds,
    view::View,
};
use super::{DrainInput, DrainRequest, Effect, Eviction, Lane, Priority, Report, turn::Turn};
use crate::{Node, Pod, TimeExt};

/// After an outage the cordon and the pods come through together, and the cordon should still be first.
const CORDON_LEAD: Duration = Duration::from_secs(3);

/// What a drain is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Empty,
    /// Watching for pods that land on a drained node.
    KeepEmpty,
    /// Undoing what an earlier drain did to pods that are to stay after all.
    CallOff,
}

/// What a drain was started with. A change calls for a new one, with a fence of its own.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scope {
    pub purpose: Purpose,
    pub cordoned: bool,
    pub lane: Lane,
}

#[derive(Debug)]
pub(super) struct Drain {
    scope: Scope,
    /// One for each Node, newest first.
    views: Vec<View>,
    first_seen: Option<Timestamp>,
    surveyed: bool,
    idle: bool,
    filter: Filter,
    /// By the pod's UID.
    departures: BTreeMap<String, Departure>,
    /// By the controller's UID: the latest round in which one of its pods left.
    rounds: BTreeMap<String, u8>,
    /// The UIDs of the pods that are no longer waited for.
    given_up: BTreeSet<String>,
    /// By the UID of a finished pod: whether its eviction was answered.
    finished: BTreeMap<String, bool>,
    holds: Holds,
    hosts_controller: bool,
}

impl Drain {
    pub fn start(
        nodes: &[&Arc<Node>],
        scope: Scope,
        earlier: Option<Self>,
        priority: Priority,
        turn: &mut Turn,
    ) -> Self {
        if scope.purpose != Purpose::KeepEmpty {
            turn.emit(Effect::Drain(DrainRequest::Fence, priority));
        }
        for node in nodes {
            turn.emit(Effect::StartDrain(node.name.clone(), priority));
        }
        // Or a controller that is slow to put its pod back would have the node drained without end.
        let earlier =
            earlier.filter(|it| it.scope.purpose == Purpose::KeepEmpty && it.scope.cordoned == scope.cordoned);
        Self {
            scope,
            views: nodes.iter().copied().map(View::of).collect(),
            first_seen: None,
            surveyed: false,
            idle: false,
            filter: Filter::default(),
            departures: BTreeMap::new(),
            rounds: earlier.map(|earlier| earlier.rounds).unwrap_or_default(),
            given_up: BTreeSet::new(),
            finished: BTreeMap::new(),
            holds: Holds::default(),
            hosts_controller: false,
        }
    }

    /// Whether this drain will do for those Nodes and that scope. If so, it takes on the purpose.
    pub fn goes_on(&mut self, nodes: &[&Arc<Node>], scope: Scope) -> bool {
        let purposes = (self.scope.purpose, scope.purpose);
        let goes_on = (purposes.0 == purposes.1 || purposes == (Purpose::Empty, Purpose::KeepEmpty))
            && self.scope.cordoned == scope.cordoned
            && self.scope.lane <= scope.lane
            && self
                .views
                .iter()
                .map(|view| (&view.node.name, &view.node.uid))
                .eq(nodes.iter().map(|it| (&it.name, &it.uid)));
        if goes_on {
            self.scope.purpose = scope.purpose;
        }
        goes_on
    }

    /// Whether the controller's own pod is on the node and has yet to be evicted.
    pub fn hosts_controller(&self) -> bool {
        self.hosts_controller
    }

    pub fn evicts_finished_pods(&self) -> bool {
        self.finished.values().any(|answered| !answered)
    }

    pub fn observe(&mut self, input: DrainInput, now: Timestamp) -> Option<Report> {
        let (at, input) = match input {
            DrainInput::Of(name, input) => (self.views.iter().position(|view| view.node.name == name)?, *input),
            input => (0, input),
        };
        match input {
            DrainInput::Fenced(Ok(version)) => self.views.iter_mut().for_each(|view| view.fenced(version)),
            // A list will have to do instead.
            DrainInput::Fenced(Err(_)) => {}
            DrainInput::DaemonSetFound(pod, exists) => self.filter.found(&pod, &exists),
            DrainInput::Held(hold, pending) => self.holds.answered(&self.views.get(at)?.node.name, hold, pending),
            DrainInput::Evicted(pod, answer) => {
                self.finished.entry(pod.uid.clone()).and_modify(|answered| *answered = true);
                let is_news = match self.departures.get_mut(&pod.uid) {
                    Some(departure) => departure.answered(answer, self.scope.lane, now),
                    None => answer == Eviction::Accepted,
                };
                return is_news.then_some(Report::Evicted(pod));
            }
            DrainInput::Stopped(pod, answer) => {
                let report = (answer == Eviction::Accepted).then(|| Report::Stopped(Arc::clone(&pod)));
                self.departures.entry(pod.uid.clone()).and_modify(|departure| departure.stopped(answer, now));
                return report;
            }
            DrainInput::Surge(pod, answer) => return self.departures.get_mut(&pod.uid)?.surge.answered(pod, answer),
            input => {
                match &input {
                    DrainInput::Applied(pod) if pod.deletion.is_some() => self.count_round(pod),
                    DrainInput::Deleted(pod) => self.count_round(pod),
                    _ => {}
                }
                self.views.get_mut(at)?.observe(input);
            }
        }
        None
    }

    fn count_round(&mut self, leaving: &Pod) {
        if let Some((owner, departure)) = leaving.owner.as_ref().zip(self.departures.get(&leaving.uid)) {
            let round = self.rounds.entry(owner.uid.clone()).or_default();
            *round = departure.round.max(*round);
        }
    }

    fn last_round(&self, pod: &Pod) -> Option<u8> {
        self.rounds.get(&pod.owner.as_ref()?.uid).copied()
    }

    pub fn advance(&mut self, conditions: &Conditions<'_>, turn: &mut Turn) -> Survey {
        let mut survey = Survey::new(conditions.off);
        if let Some(pods) = self.pods()
            && (self.scope.cordoned || turn.due(self.first_seen.get_or_insert(turn.now).plus(CORDON_LEAD)))
        {
            if !mem::replace(&mut self.surveyed, true) {
                turn.report(Report::Surveyed(pods.clone()));
            }
            if conditions.config.dry_run {
                let goes = |pod: &Arc<Pod>| self.filter.would_evict(pod, conditions);
                turn.report(Report::WouldEvict(pods.into_iter().filter(goes).collect()));
                survey.proven = true;
                return survey;
            }
            self.run_stages(&pods, conditions, &mut survey, turn);
            if survey.has_no_pods_to_wait_for() {
                self.views.iter_mut().for_each(|view| view.prove(conditions.priority, turn));
            }
            survey.proven = self.is_fresh();
        }
        if let Some(error) = self.views.iter().find_map(|view| view.blind.as_ref()).filter(|_| !survey.is_drained()) {
            survey.block(format!("a view of the node's pods: {error}"), false);
        }
        survey
    }

    /// Whether a pod runs on the drained node that a new drain would evict.
    pub fn has_new_pod(&mut self, conditions: &Conditions<'_>, turn: &mut Turn) -> bool {
        let Some(pods) = self.pods() else { return false };
        if !mem::replace(&mut self.idle, true) {
            turn.emit(Effect::Drained(self.views.iter().map(|view| view.node.name.clone()).collect()));
        }
        pods.into_iter().any(|pod| {
            let abandoned = self.scope.cordoned && self.last_round(&pod) >= Some(MAX_ROUNDS);
            pod.deletion.is_none()
                && !abandoned
                && matches!(self.filter.treat(&pod, conditions, turn), Treatment::Go(_))
        })
    }

    /// Gives detached pods back to their `ReplicaSets`, since the node stays after all. Returns whether that is done.
    pub fn call_off(&mut self, priority: Priority, turn: &mut Turn) -> bool {
        let Some(mut pods) = self.pods() else { return false };
        pods.retain(|pod| pod.detached.is_some() && pod.deletion.is_none());
        for pod in &pods {
            self.departures.entry(pod.uid.clone()).or_default().surge.reattach(pod, priority, turn);
        }
        if pods.is_empty() {
            self.views.iter_mut().for_each(|view| view.prove(priority, turn));
        }
        pods.is_empty() && self.is_fresh()
    }

    /// The pods of all Nodes, once each has been listed.
    fn pods(&mut self) -> Option<Vec<Arc<Pod>>> {
        let exists = |uid: &String| self.views.iter().any(|view| view.contains(uid));
        self.departures.retain(|uid, _| exists(uid));
        self.finished.retain(|uid, _| exists(uid));
        self.given_up.retain(exists);
        let mut pods = Vec::new();
        for view in &self.views {
            pods.extend(view.pods()?.cloned());
        }
        Some(pods)
    }

    fn is_fresh(&self) -> bool {
        self.views.iter().all(View::is_fresh)
    }
}
