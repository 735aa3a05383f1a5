//! What the case knows that the drain must go by.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    Config, Pod, Reason, Stage, TimeExt,
    case::{Lane, Priority, nodes::KnownNode, protocol::Effects, state::NodeState},
};

/// What is left over before a deadline, for calls to be made and signals delivered.
pub(in crate::case) const MARGIN: Duration = Duration::from_secs(5);
/// A pod that has not stopped this long after it should have is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// The time for a hook's deadline to be looked up. The shortest hook's first last call is 10 s after its start.
const HOOK_LOOKUP: Duration = Duration::from_secs(5);

#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(in crate::case) struct DrainOptions<'a> {
    pub state: &'a NodeState,
    pub priority: Priority,
    /// How long the drain waited for the worker that it holds.
    pub queued: Duration,
    /// The earliest deadline of any kind.
    pub deadline: Option<Deadline>,
    /// The earliest deadline that nothing can put off.
    pub loss: Option<Deadline>,
    /// The deadline before which pods are deleted despite their budgets, if that is allowed.
    pub stop_by: Option<Deadline>,
    /// The last moment to be finished, if an owed hook is to be completed in time.
    pub complete_by: Option<Timestamp>,
    /// How long protected pods are waited for, if at all.
    pub protection_limit: Option<Duration>,
    /// The instance is doomed or being retired, whether or not the time of its loss is known.
    pub is_going: bool,
    /// The instance is kept until the drain is finished, by a terminate hook or by vacate itself.
    pub awaits_drain: bool,
    /// A terminate hook's timeout may yet be learnt.
    pub awaits_deadline: bool,
    /// It is time for the controller's own pod to go.
    pub leave_now: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::case) struct Deadline {
    pub at: Timestamp,
    /// The whole of the warning, from the event and not from its receipt.
    warning: Duration,
}

impl Deadline {
    pub fn of(reason: &Reason) -> Option<Self> {
        let event = &reason.event;
        let from = if event.cause.is_planned() { reason.since } else { event.sent };
        event.deadline.map(|at| Self { at, warning: at.elapsed_since(from) })
    }

    /// The last moment to begin something that takes `needed`. It never gets more than half the warning, or a long
    /// grace period would void every budget and wait from the start.
    pub fn less(self, needed: Duration) -> Timestamp {
        self.at.minus(needed.min(self.warning / 2))
    }

    /// How long a pod may still take to stop. A notice without warning marks a shutdown's start, and not its end.
    pub(super) fn time_left(self, now: Timestamp) -> Duration {
        if self.warning.is_zero() { Duration::MAX } else { self.at.elapsed_since(now).saturating_sub(MARGIN / 2) }
    }
}

impl DrainOptions<'_> {
    pub(super) fn config(&self) -> &Config {
        self.state.config()
    }

    /// When the oldest open reason was opened. Limits count from here, so a restart does not renew them.
    pub(super) fn began(&self) -> Timestamp {
        self.priority.since
    }

    /// Whether a pod was created after the node was first to be kept empty.
    pub(super) fn is_latecomer(&self, pod: &Pod, now: Timestamp) -> bool {
        pod.created > self.state.record().marked.unwrap_or(now)
    }

    pub(super) fn is_off(&self) -> bool {
        self.state.instance().is_off()
    }

    /// Whether a new process would look for detached pods, since the Nodes' records say that there may be some.
    pub(super) fn may_detach(&self) -> bool {
        // A pod of a node that is doomed is never given back, so no record is needed to find it.
        let doomed = self.state.record().at(Stage::Open).any(Reason::dooms_node);
        self.state.nodes().registered().all(|known| {
            known.node.stored.record().is_some_and(|it| it.detached_pods) || (doomed && known.writes.error().is_some())
        })
    }

    pub(super) fn grace(&self, pod: &Pod) -> Duration {
        self.config().pod_grace.unwrap_or(pod.grace)
    }

    /// Whether the pod's kubelet has stopped reporting.
    pub(super) fn is_unreachable(&self, pod: &Pod) -> bool {
        self.state.nodes().named(&pod.node).is_some_and(KnownNode::is_unreachable)
    }

    pub(super) fn is_on_ready_node(&self, pod: &Pod) -> bool {
        self.state.nodes().named(&pod.node).is_some_and(|known| !known.deleted && known.node.is_ready())
    }

    /// How long pods may wait for room, if the policy has them do so. None do if the instance may go unannounced.
    pub(super) fn room_limit(&self) -> Option<Duration> {
        let limit = self.state.handling().given?.wait_for_room?;
        let lookup = if self.awaits_deadline { HOOK_LOOKUP } else { Duration::ZERO };
        Some(if self.may_go_any_time() { limit.min(lookup) } else { limit })
    }

    /// When the wait ends for a pod whose grace period lasts until `deletion`.
    pub(super) fn stuck_at(&self, pod: &Pod, deletion: Timestamp) -> Timestamp {
        // With no kubelet known to be stopping it, a long grace period is not being used.
        let (earliest, latest) = if self.is_unreachable(pod) {
            (Timestamp::MIN, deletion.min(deletion.minus(pod.grace).plus(STUCK_AFTER)))
        } else {
            (deletion, deletion.plus(STUCK_AFTER))
        };
        self.complete_by.map_or(latest, |complete_by| complete_by.clamp(earliest, latest))
    }

    /// Whether the instance is about to go, at a time that nothing tells.
    pub(super) fn may_go_any_time(&self) -> bool {
        self.is_going && self.loss.is_none() && self.priority.lane != Lane::Patient
    }

    /// A node that may stay keeps its agents.
    pub(super) fn stops_daemon_sets(&self) -> bool {
        self.config().stop_daemon_sets && self.is_going
    }

    /// Whether the pod must be told to stop now, if it is to have its grace period before `deadline`.
    pub(super) fn is_due_by(&self, deadline: Option<Deadline>, pod: &Pod, out: &mut Effects) -> bool {
        deadline.is_some_and(|deadline| out.due(deadline.less(self.grace(pod)).minus(MARGIN)))
    }

    /// Whether the pod's eviction can wait for nothing any more.
    pub(super) fn is_last_call(&self, pod: &Pod, out: &mut Effects) -> bool {
        self.is_off() || self.is_due_by(self.deadline, pod, out) || self.is_due_by(self.loss, pod, out)
    }
}
