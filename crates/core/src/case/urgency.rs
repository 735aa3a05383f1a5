//! What the open reasons ask of a drain: how pressing it is, and which deadlines and limits hold.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    drain::{Deadline, DrainOptions, MARGIN},
    hooks::Hooks,
    protocol::{Effects, Lane, Priority},
    state::NodeState,
    writer::is_written,
};
use crate::{Cause, Heartbeats, InstanceEvent, Reason, Stage, TimeExt};

/// With less time than this left, no drain can wait.
pub(super) const LAST_CALL: Duration = Duration::from_secs(120);
/// The time that a new controller pod is given to start before a deadline.
const HANDOVER: Duration = Duration::from_secs(60);

pub(super) fn priority(state: &NodeState, hooks: &Hooks, out: &mut Effects) -> Priority {
    let open = || state.record().at(Stage::Open);
    Priority {
        lane: if open().all(|reason| can_wait(state, hooks, reason, out)) { Lane::Patient } else { Lane::Urgent },
        deadline: open().filter_map(|reason| reason.event.deadline).min().unwrap_or(Timestamp::MAX),
        since: open().map(|reason| reason.since).min().unwrap_or(out.now),
    }
}

fn can_wait(state: &NodeState, hooks: &Hooks, reason: &Reason, out: &mut Effects) -> bool {
    let patient = match &reason.event.cause {
        Cause::TerminateHook(hook) => {
            let goes_on = |schedule: Heartbeats| !out.due(reason.event.sent.plus(schedule.until));
            hooks.allows_heartbeats(hook) && state.config().heartbeats.is_some_and(goes_on)
        }
        // Its hook is still to begin, and will be kept alive.
        Cause::ScaleIn => {
            reason.event.id.starts_with(InstanceEvent::SWEPT_EARLY) && state.config().heartbeats.is_some()
        }
        cause => !cause.is_unavoidable(),
    };
    let needed = state.config().overdue_after.unwrap_or_default().max(LAST_CALL);
    patient && reason.event.deadline.is_none_or(|deadline| !out.due(deadline.minus(needed)))
}

/// The last moment for the drain to finish, if an owed hook is to be completed in time.
pub(super) fn complete_by(state: &NodeState, hooks: &Hooks) -> Option<Timestamp> {
    let doomed = || state.record().at(Stage::Open).filter(|reason| reason.event.cause.is_unavoidable());
    let loss = doomed().filter_map(Deadline::of).min().filter(|_| doomed().any(|reason| hooks.owes(reason)))?;
    Some(loss.less(MARGIN + state.config().completion_delay))
}

pub(super) fn options<'a>(
    state: &'a NodeState,
    hooks: &Hooks,
    hosts_controller: bool,
    priority: Priority,
    queued: Duration,
    out: &mut Effects,
) -> DrainOptions<'a> {
    let open = || state.record().at(Stage::Open);
    let doomed = || open().filter(|reason| reason.event.cause.is_unavoidable());
    let retiring = open().find(|reason| reason.event.cause.retirement().is_some());
    let forced = retiring.filter(|_| state.is_forced()).and_then(Deadline::of);
    let loss = doomed().filter_map(Deadline::of).chain(forced).min();
    // Nobody needs such a node gone: its policy halts or backs out instead, or its roll's drain turns urgent in time.
    let is_roll = retiring.and_then(|reason| reason.event.cause.retirement()).is_some_and(|it| it.why.is_roll());
    let is_alone = open().filter(|reason| state.evicts_for(reason)).count() == 1;
    let voluntary = retiring.is_some() && is_alone && (is_roll || !state.is_forced());
    // The controller's own pod goes after all else, or while a successor still has time to start.
    let leave_now = hosts_controller
        && (open().next().is_none() || loss.is_some_and(|loss| out.due(loss.less(HANDOVER))))
        && is_written(state);
    DrainOptions {
        state,
        priority,
        queued,
        deadline: open().filter_map(Deadline::of).min(),
        loss,
        stop_by: if state.config().stop_before_deadline { loss } else { forced },
        complete_by: complete_by(state, hooks),
        protection_limit: if voluntary { Some(Duration::MAX) } else { state.config().do_not_disrupt_timeout },
        is_going: doomed().next().is_some() || retiring.is_some(),
        awaits_drain: retiring.is_some() || open().any(|reason| hooks.owes(reason)),
        awaits_deadline: open().any(|reason| hooks.may_tell_deadline(reason)),
        leave_now,
    }
}
