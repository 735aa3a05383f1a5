//! What the open reasons ask of a drain: how pressing it is, and which deadlines and limits hold.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Case, Lane, Priority,
    drain::{Deadline, DrainOptions, MARGIN},
    effects::Effects,
    worker::Worker,
};
use crate::{Cause, Heartbeats, InstanceEvent, Node, Reason, Stage, TimeExt};

/// With less time than this left, no drain can wait.
pub(super) const LAST_CALL: Duration = Duration::from_secs(120);
/// The time that a new controller pod is given to start before a deadline.
const HANDOVER: Duration = Duration::from_secs(60);

impl Case {
    pub(super) fn priority(&self, out: &mut Effects) -> Priority {
        let open = || self.record.at(Stage::Open);
        Priority {
            lane: if open().all(|reason| self.can_wait(reason, out)) { Lane::Patient } else { Lane::Urgent },
            deadline: open().filter_map(|reason| reason.event.deadline).min().unwrap_or(Timestamp::MAX),
            since: open().map(|reason| reason.since).min().unwrap_or(out.now),
        }
    }

    fn can_wait(&self, reason: &Reason, out: &mut Effects) -> bool {
        let patient = match &reason.event.cause {
            Cause::TerminateHook(hook) => {
                let goes_on = |schedule: Heartbeats| !out.due(reason.event.sent.plus(schedule.until));
                self.is_kept_alive(hook) && self.config.heartbeats.is_some_and(goes_on)
            }
            // Its hook is still to begin, and will be kept alive.
            Cause::ScaleIn => {
                reason.event.id.starts_with(InstanceEvent::SWEPT_EARLY) && self.config.heartbeats.is_some()
            }
            cause => !cause.is_unavoidable(),
        };
        let needed = self.config.overdue_after.unwrap_or_default().max(LAST_CALL);
        patient && reason.event.deadline.is_none_or(|deadline| !out.due(deadline.minus(needed)))
    }

    /// The last moment for the drain to finish, if an owed hook is to be completed in time.
    pub(super) fn complete_by(&self) -> Option<Timestamp> {
        let doomed = || self.record.at(Stage::Open).filter(|reason| reason.event.cause.is_unavoidable());
        let loss = doomed().filter_map(Deadline::of).min().filter(|_| doomed().any(|reason| self.owes_hook(reason)))?;
        Some(loss.less(MARGIN + self.config.completion_delay))
    }

    pub(super) fn options(&self, hosts_controller: bool, priority: Priority, out: &mut Effects) -> DrainOptions<'_> {
        let open = || self.record.at(Stage::Open);
        let doomed = || open().filter(|reason| reason.event.cause.is_unavoidable());
        let retiring = open().find(|reason| reason.event.cause.retirement().is_some());
        let forced = retiring.filter(|_| self.retiring.is_forced()).and_then(Deadline::of);
        let loss = doomed().filter_map(Deadline::of).chain(forced).min();
        // Nobody needs such a node gone: its policy halts or backs out instead.
        let voluntary = retiring.is_some() && open().count() == 1 && !self.retiring.is_forced();
        // The controller's own pod goes after all else, or while a successor still has time to start.
        let leave_now = hosts_controller
            && (open().next().is_none() || loss.is_some_and(|loss| out.due(loss.less(HANDOVER))))
            && self.is_written();
        let notes_detached = |node: &Node| node.stored.record().is_some_and(|stored| stored.detached_pods);
        DrainOptions {
            config: &self.config,
            nodes: &self.nodes,
            priority,
            marked: self.record.marked.unwrap_or(out.now),
            began: priority.since,
            queued: if let Worker::Held { waited, .. } = self.worker { waited } else { Duration::ZERO },
            emptied: self.record.emptied,
            deadline: open().filter_map(Deadline::of).min(),
            loss,
            stop_by: if self.config.stop_before_deadline { loss } else { forced },
            complete_by: self.complete_by(),
            protection_limit: if voluntary { Some(Duration::MAX) } else { self.config.do_not_disrupt_timeout },
            doomed: doomed().next().is_some() || retiring.is_some(),
            hook_owed: retiring.is_some() || open().any(|reason| self.owes_hook(reason)),
            off: self.resolver.is_off(),
            had_volumes: self.record.volumes,
            // A pod of a node that is doomed is never given back, so no record is needed to find it.
            may_detach: self.nodes.registered().all(|entry| {
                notes_detached(&entry.node) || (entry.writer.error.is_some() && doomed().next().is_some())
            }),
            leave_now,
        }
    }
}
