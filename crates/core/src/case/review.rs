//! When a reason opens and ends, by the time and by what has become of the instance.

use std::time::Duration;

use jiff::Timestamp;

use super::{handling::KnownHandling, instance::InstanceView, nodes::Nodes, protocol::Effects};
use crate::{Action, Cause, Config, InstanceEvent, InstanceState, Reason, Stage, TimeExt, model::cause::Loss};

/// An instance that still runs this long after its deadline is not going away.
const FALSE_ALARM: Duration = Duration::from_mins(10);
/// Maintenance that needs no reboot, and whose closing was never announced, is taken as over this long after its end.
const MAINTENANCE_OVERRUN: Duration = Duration::from_hours(1);
/// With maintenance this near, the node is drained whether or not its replacement has come.
const REPLACE_BY: Duration = Duration::from_mins(10);

pub(super) struct Review<'a> {
    pub config: &'a Config,
    pub nodes: &'a Nodes,
    pub instance: &'a InstanceView,
    pub handling: KnownHandling,
}

impl Review<'_> {
    pub fn next_stage(&self, reason: &Reason, out: &mut Effects) -> Stage {
        let event = &reason.event;
        let handling = self.handling.current();
        let (opens, ends, action) = match &event.cause {
            // Without a planner, nothing else would end it.
            Cause::Replacement if !self.config.policies => return Stage::Ended,
            Cause::Retirement(_) | Cause::Replacement => return reason.stage,
            Cause::ScheduledChange(maintenance) => {
                let opens = event
                    .deadline
                    .zip(self.handling.lead_time(reason, self.config))
                    .map(|(start, lead)| start.minus(lead));
                let is_near = event.deadline.is_none_or(|start| out.due(start.minus(REPLACE_BY)));
                let action = if is_near { Some(Action::Drain) } else { handling.map(|known| known.maintenance) };
                (opens, maintenance.presumed_end(event.deadline).map(|end| end.plus(MAINTENANCE_OVERRUN)), action)
            }
            Cause::Rebalance => {
                let ends = self.config.rebalance_restore_after.map(|after| event.sent.plus(after));
                (None, ends, handling.map(|known| known.rebalance))
            }
            _ => (None, None, Some(Action::Drain)),
        };
        let maintained =
            matches!(event.cause, Cause::ScheduledChange(_)) && reason.keeps_cordoned() && self.has_rebooted(reason);
        match (reason.stage, action) {
            (Stage::Ended, _) | (Stage::Scheduled, Some(Action::Ignore)) => Stage::Ended,
            _ if maintained || ends.is_some_and(|ends| out.due(ends)) => Stage::Ended,
            // The planner finds a reason to replace the node in its record.
            (stage, None | Some(Action::Replace)) => stage,
            _ if opens.is_some_and(|opens| !out.due(opens)) => Stage::Scheduled,
            (Stage::Scheduled, _) => Stage::Open,
            (stage, _) => stage,
        }
    }

    /// Whether the instance is back, or never left, although this reason was to take it away.
    pub fn has_outlived(&self, reason: &Reason) -> bool {
        let InstanceEvent { cause, deadline, .. } = &reason.event;
        let hook = cause.terminate_hook().is_some();
        if !cause.is_unavoidable() || (hook && reason.stage == Stage::Open) {
            return false;
        }
        let running_at =
            self.instance.live_state().filter(|(state, _)| *state == InstanceState::Running).map(|(_, at)| at);
        let false_alarm =
            !hook && running_at.zip(*deadline).is_some_and(|(at, deadline)| at > deadline.plus(FALSE_ALARM));
        // Hibernation keeps the boot id.
        let restarted = running_at.is_some() && self.instance.restarted_after(&reason.event);
        let ready = self.nodes.newest().is_some_and(|node| node.is_ready());
        // A terminated instance boots no more, so the Node is another's, even if EC2 does not show whose.
        ((cause.properties().loss == Loss::MayReturn || self.instance.is_gone()) && self.has_rebooted(reason))
            || (ready && (restarted || false_alarm))
    }

    fn has_rebooted(&self, reason: &Reason) -> bool {
        self.nodes.newest().is_some_and(|node| node.is_ready()) && !self.nodes.has_boot_of(reason)
    }
}

/// Whether a launch hook is sure to be from after a scale-in, and is not the instance's first one delivered late.
pub(super) fn launch_follows(scale_in: &Reason, launched: Timestamp) -> bool {
    let InstanceEvent { cause, id, sent, .. } = &scale_in.event;
    // The sweep can only guess when a scale-in began.
    let began = if id.starts_with(InstanceEvent::SWEPT) { scale_in.since } else { *sent };
    cause.terminate_hook().is_some_and(|hook| hook.to_warm_pool) || launched.as_second() > began.as_second()
}
