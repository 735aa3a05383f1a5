//! The drain: getting every pod off the Nodes of one instance.
//!
//! Its stages are the tiers of pods that the `filter` sorts them into, the `holds` for volumes and load balancers,
//! `DaemonSet` pods if they are to be stopped, and the controller's own pod. Within a stage each pod has its own
//! `pod_eviction`, so none holds up another. No stage keeps state that a new process could not find on the Node or on
//! the pods.

mod filter;
mod holds;
mod options;
mod pod_eviction;
mod stages;
mod status;
mod surge;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use self::{
    filter::{Filter, Treatment},
    holds::Holds,
    pod_eviction::{MAX_ROUNDS, PodEviction},
    view::View,
};
pub(super) use self::{
    options::{Deadline, DrainOptions, MARGIN},
    status::DrainStatus,
};
use super::{DrainInput, DrainRequest, Effect, Eviction, Lane, Priority, Report, effects::Effects};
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
    evictions: BTreeMap<String, PodEviction>,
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
        out: &mut Effects,
    ) -> Self {
        if scope.purpose != Purpose::KeepEmpty {
            out.emit(Effect::Drain(DrainRequest::Fence, priority));
        }
        for node in nodes {
            out.emit(Effect::StartDrain(node.name.clone(), priority));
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
            evictions: BTreeMap::new(),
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
                let is_news = match self.evictions.get_mut(&pod.uid) {
                    Some(pod_eviction) => pod_eviction.answered(answer, self.scope.lane, now),
                    None => answer == Eviction::Accepted,
                };
                return is_news.then_some(Report::Evicted(pod));
            }
            DrainInput::Stopped(pod, answer) => {
                let report = (answer == Eviction::Accepted).then(|| Report::Stopped(Arc::clone(&pod)));
                self.evictions.entry(pod.uid.clone()).and_modify(|pod_eviction| pod_eviction.stopped(answer, now));
                return report;
            }
            DrainInput::Surge(pod, answer) => return self.evictions.get_mut(&pod.uid)?.surge.answered(pod, answer),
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
        if let Some((owner, pod_eviction)) = leaving.owner.as_ref().zip(self.evictions.get(&leaving.uid)) {
            let round = self.rounds.entry(owner.uid.clone()).or_default();
            *round = pod_eviction.round.max(*round);
        }
    }

    fn last_round(&self, pod: &Pod) -> Option<u8> {
        self.rounds.get(&pod.owner.as_ref()?.uid).copied()
    }

    pub fn advance(&mut self, options: &DrainOptions<'_>, out: &mut Effects) -> DrainStatus {
        let mut status = DrainStatus::new(options.off);
        if let Some(pods) = self.pods()
            && (self.scope.cordoned || out.due(self.first_seen.get_or_insert(out.now).plus(CORDON_LEAD)))
        {
            if !mem::replace(&mut self.surveyed, true) {
                out.report(Report::Surveyed(pods.clone()));
            }
            if options.config.dry_run {
                let goes = |pod: &Arc<Pod>| self.filter.would_evict(pod, options);
                out.report(Report::WouldEvict(pods.into_iter().filter(goes).collect()));
                status.proven = true;
                return status;
            }
            self.run_stages(&pods, options, &mut status, out);
            if status.has_no_pods_to_wait_for() {
                self.views.iter_mut().for_each(|view| view.prove(options.priority, out));
            }
            status.proven = self.is_fresh();
        }
        if let Some(error) = self.views.iter().find_map(|view| view.blind.as_ref()).filter(|_| !status.is_drained()) {
            status.block(format!("a view of the node's pods: {error}"), false);
        }
        status
    }

    /// Whether a pod runs on the drained node that a new drain would evict.
    pub fn has_new_pod(&mut self, options: &DrainOptions<'_>, out: &mut Effects) -> bool {
        let Some(pods) = self.pods() else { return false };
        if !mem::replace(&mut self.idle, true) {
            out.emit(Effect::Drained(self.views.iter().map(|view| view.node.name.clone()).collect()));
        }
        pods.into_iter().any(|pod| {
            let abandoned = self.scope.cordoned && self.last_round(&pod) >= Some(MAX_ROUNDS);
            pod.deletion.is_none() && !abandoned && matches!(self.filter.treat(&pod, options, out), Treatment::Go(_))
        })
    }

    /// Gives detached pods back to their `ReplicaSets`, since the node stays after all. Returns whether that is done.
    pub fn call_off(&mut self, priority: Priority, out: &mut Effects) -> bool {
        let Some(mut pods) = self.pods() else { return false };
        pods.retain(|pod| pod.detached.is_some() && pod.deletion.is_none());
        for pod in &pods {
            self.evictions.entry(pod.uid.clone()).or_default().surge.reattach(pod, priority, out);
        }
        if pods.is_empty() {
            self.views.iter_mut().for_each(|view| view.prove(priority, out));
        }
        pods.is_empty() && self.is_fresh()
    }

    /// The pods of all Nodes, once each has been listed.
    fn pods(&mut self) -> Option<Vec<Arc<Pod>>> {
        let exists = |uid: &String| self.views.iter().any(|view| view.contains(uid));
        self.evictions.retain(|uid, _| exists(uid));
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
