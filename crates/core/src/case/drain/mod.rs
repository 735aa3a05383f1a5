//! The drain: getting every pod off the Nodes of one instance.
//!
//! A drain keeps a `view` of each Node's pods. On every decision its `filter` sorts them, and its `stages` run over
//! them. No stage keeps state that a new process could not find on the Node or on the pods.

mod evictions;
mod filter;
mod options;
mod pod_eviction;
mod post_drain;
mod room;
mod stages;
mod status;
mod surge;
mod view;

use std::{mem, sync::Arc, time::Duration};

use jiff::Timestamp;

pub(super) use self::options::{Deadline, DrainOptions, MARGIN};
pub(crate) use self::status::DrainStatus;
use self::{
    evictions::Evictions,
    filter::{Filter, Treatment},
    room::RoomWait,
    stages::Stages,
    view::Views,
};
use super::protocol::Effects;
use crate::{
    Node, Pod, TimeExt,
    case::{DrainInput, DrainRequest, Effect, Lane, Priority, Report},
};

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
    views: Views,
    filter: Filter,
    stages: Stages,
    first_seen: Option<Timestamp>,
    surveyed: bool,
    idle: bool,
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
        let earlier = earlier.filter(|it| it.scope.purpose == Purpose::KeepEmpty).map(|it| it.stages.evictions);
        let (views, stages) =
            (Views::of(nodes), Stages::new(Evictions::new(scope.cordoned, RoomWait::new(nodes), earlier)));
        Self { scope, views, filter: Filter::default(), stages, first_seen: None, surveyed: false, idle: false }
    }

    /// Whether this drain will do for those Nodes and that scope. If so, it takes on the purpose.
    pub fn goes_on(&mut self, nodes: &[&Arc<Node>], scope: Scope) -> bool {
        let purposes = (self.scope.purpose, scope.purpose);
        let goes_on = (purposes.0 == purposes.1 || purposes == (Purpose::Empty, Purpose::KeepEmpty))
            && self.scope.cordoned == scope.cordoned
            && self.scope.lane <= scope.lane
            && self.views.nodes().map(|it| (&it.name, &it.uid)).eq(nodes.iter().map(|it| (&it.name, &it.uid)));
        if goes_on {
            self.scope.purpose = scope.purpose;
        }
        goes_on
    }

    pub fn purpose(&self) -> Purpose {
        self.scope.purpose
    }

    pub fn hosts_controller(&self) -> bool {
        self.stages.hosts_controller
    }

    pub fn evicts_finished_pods(&self) -> bool {
        self.stages.evictions.any_of_finished_pods()
    }

    pub fn observe(&mut self, input: DrainInput, now: Timestamp) -> Option<Report> {
        let (at, input) = match input {
            DrainInput::Of(name, input) => (self.views.nodes().position(|node| node.name == name)?, *input),
            input => (0, input),
        };
        let report = self.stages.evictions.observe(&input, self.scope.lane, now);
        match input {
            DrainInput::DaemonSetFound(pod, exists) => self.filter.found(&pod, &exists),
            DrainInput::Room(answer) => self.stages.evictions.room.answered(answer, now),
            DrainInput::Held(kind, pending) => {
                self.stages.waits.answered(&self.views.nodes().nth(at)?.name, kind, pending);
            }
            input => self.views.observe(at, input),
        }
        report
    }

    pub fn advance(&mut self, options: &DrainOptions<'_>, out: &mut Effects) -> DrainStatus {
        let mut status = DrainStatus::new(options.is_off());
        if let Some(pods) = self.pods()
            && (self.scope.cordoned || out.due(self.first_seen.get_or_insert(out.now).plus(CORDON_LEAD)))
        {
            if !mem::replace(&mut self.surveyed, true) {
                out.emit(Report::Surveyed(pods.clone()));
            }
            if options.config().dry_run {
                let going = pods.into_iter().filter(|pod| self.filter.would_evict(pod, options, out.now)).collect();
                out.emit(Report::WouldEvict(going));
                status.proven = true;
                return status;
            }
            status = self.stages.run(&self.filter.sort(&pods, options, out), &self.views, options, out);
            if status.has_no_pods_to_wait_for() {
                self.views.prove(options.priority, out);
            }
            status.proven = self.views.are_fresh();
        }
        if let Some(error) = self.views.error().filter(|_| !status.is_drained()) {
            status.block(None, format!("a view of the node's pods: {error}"), false);
        }
        status
    }

    /// Whether a pod runs on the drained node that a new drain would evict.
    pub fn has_new_pod(&mut self, options: &DrainOptions<'_>, out: &mut Effects) -> bool {
        let Some(pods) = self.pods() else { return false };
        if !mem::replace(&mut self.idle, true) {
            out.emit(Effect::Drained(self.views.nodes().map(|node| node.name.clone()).collect()));
        }
        let mut running = pods.iter().filter(|pod| pod.deletion.is_none() && !self.stages.evictions.is_abandoned(pod));
        running.any(|pod| matches!(self.filter.treat(pod, options, out), Treatment::Go(_)))
    }

    /// Gives detached pods back to their `ReplicaSets`, since the node stays after all. Returns whether that is done.
    pub fn call_off(&mut self, priority: Priority, out: &mut Effects) -> bool {
        let Some(mut pods) = self.pods() else { return false };
        pods.retain(|pod| pod.detached.is_some() && pod.deletion.is_none());
        for pod in &pods {
            self.stages.evictions.of(pod).surge.reattach(pod, priority, out);
        }
        if pods.is_empty() {
            self.views.prove(priority, out);
        }
        pods.is_empty() && self.views.are_fresh()
    }

    fn pods(&mut self) -> Option<Vec<Arc<Pod>>> {
        self.stages.evictions.retain(|uid| self.views.contain(uid));
        self.views.pods()
    }
}
