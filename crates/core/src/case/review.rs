//! The life of reasons: notices merge into them, time opens them, and a node that outlives them ends them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Case, Report, Ticket, effects::Effects};
use crate::{Action, Cause, InstanceEvent, InstanceState, Node, Notice, Outcome, Phase, Reason, Stage, TimeExt};

/// An instance that still runs this long after its deadline is not going away.
const FALSE_ALARM: Duration = Duration::from_mins(10);
/// Maintenance that needs no reboot, and whose closing was never announced, is taken as over this long after its end.
const MAINTENANCE_OVERRUN: Duration = Duration::from_hours(1);
/// With maintenance this near, the node is drained whether or not its replacement has come.
const REPLACE_BY: Duration = Duration::from_mins(10);
/// How long a dry run remembers a notice, so that it is not reported at every redelivery.
const DRY_RUN_MEMORY: Duration = Duration::from_hours(1);

impl Case {
    /// Takes on a notice. `ours` is false only for a launch hook that no Node has claimed yet.
    pub(super) fn accept(&mut self, notice: Notice, ticket: Option<Ticket>, ours: bool, out: &mut Effects) {
        let Notice { event, withdrawn, token, .. } = notice;
        if let Cause::LaunchHook(hook) = &event.cause {
            if !hook.to_warm_pool {
                self.back_in_service(event.sent, |reason| launch_follows(reason, event.sent), out.now);
            }
            return self.await_launch(event, token, ticket, ours, out);
        }
        self.held.extend(ticket.map(|ticket| (ticket, event.clone())));
        match &event.cause {
            Cause::ScheduledChange(_) | Cause::Replacement if withdrawn => self.withdraw(event, out.now),
            _ if withdrawn => self.back_in_service(event.sent, |_| true, out.now),
            _ => self.merge(event, token, out),
        }
    }

    pub(super) fn merge(&mut self, event: InstanceEvent, token: Option<String>, out: &mut Effects) {
        if matches!(event.cause, Cause::StateChange { .. }) {
            self.resolver.outdate(out.now);
        }
        let uncordoned = self.nodes.any_uncordoned();
        let fresh = |event, since| Reason { event, stage: Stage::Scheduled, since, boot_id: String::new() };
        let is_new = match self.record.find_mut(&event) {
            None => {
                self.record.add(fresh(event.clone(), out.now));
                true
            }
            Some(known) if known.recurs_in(&event) => {
                *known = fresh(event.clone(), out.now.max(known.since));
                true
            }
            Some(known) if known.stage == Stage::Ended => return,
            Some(known) => {
                // Someone put the drained node back to work, and now it is doomed anew.
                if known.stage == Stage::Settled
                    && uncordoned
                    && event.cause.is_unavoidable()
                    && event.id != known.event.id
                {
                    known.enter(Stage::Open, out.now);
                }
                known.update(event.clone());
                false
            }
        };
        if let Some(hook) = event.cause.terminate_hook() {
            self.expect_hook(hook, token, is_new);
        }
        // A retirement is announced when its turn comes.
        if is_new && !event.cause.is_planned() {
            out.report(Report::Accepted(event));
        }
    }

    /// Ends maintenance. The queue may deliver its end before its announcement, so one never heard of is noted too.
    fn withdraw(&mut self, event: InstanceEvent, now: Timestamp) {
        if self.record.find(&event).is_none() {
            return self.record.add(Reason { event, stage: Stage::Ended, since: now, boot_id: String::new() });
        }
        for reason in self.record.reasons.iter_mut().filter(|reason| reason.event.is_about(&event)) {
            reason.enter(Stage::Ended, now);
        }
    }

    /// The instance was seen back in service at `seen`, after a scale-in that this `counts` for.
    fn back_in_service(&mut self, seen: Timestamp, counts: impl Fn(&Reason) -> bool, now: Timestamp) {
        let parked = self.record.at(Stage::Settled).any(|reason| {
            matches!(reason.event.cause, Cause::TerminateHook(_) | Cause::ScaleIn)
                && counts(reason)
                && reason.event.sent.as_second() <= seen.as_second()
        });
        if parked {
            self.came_back(seen, now);
        }
    }

    /// Ends what the instance has left behind by coming back: all that was announced before, but for maintenance
    /// and plans, which may still be ahead, and hooks that are still owed.
    fn came_back(&mut self, announced_before: Timestamp, now: Timestamp) {
        self.resolver.forget_state();
        for reason in &mut self.record.reasons {
            let owed = reason.stage == Stage::Open && reason.event.cause.terminate_hook().is_some();
            let ahead = match &reason.event.cause {
                Cause::Retirement(retirement) => retirement.phase < Phase::Terminating,
                cause => matches!(cause, Cause::ScheduledChange(_) | Cause::Replacement),
            };
            if reason.event.sent.as_second() <= announced_before.as_second() && !owed && !ahead {
                reason.enter(Stage::Ended, now);
            }
        }
    }

    /// Deals with a Node that this case has not seen before.
    pub(super) fn meet_node(&mut self, node: &Node, now: Timestamp) {
        let own = self.config.own_pod.as_ref().is_some_and(|own| own.node.as_ref() == Some(&node.name));
        // Either the reasons were settled for want of a Node, or this process is still on a node that it drained.
        if self.own_record(node).is_none() || (own && node.unschedulable) {
            let settled = self.record.reasons.iter_mut().filter(|reason| reason.stage == Stage::Settled);
            settled.filter(|reason| !reason.event.cause.is_planned()).for_each(|reason| reason.enter(Stage::Open, now));
        }
    }

    pub(super) fn review(&mut self, out: &mut Effects) {
        self.opened.get_or_insert(out.now);
        let returned = self.record.reasons.iter().filter(|reason| reason.keeps_cordoned() && self.has_outlived(reason));
        if let Some(horizon) = returned.map(|reason| reason.event.horizon()).max() {
            self.came_back(horizon, out.now);
        }
        for at in 0..self.record.reasons.len() {
            let stage = self.next_stage(&self.record.reasons[at], out);
            let reason = &mut self.record.reasons[at];
            reason.enter(stage, out.now);
            match self.nodes.newest() {
                Some(node) if reason.keeps_cordoned() && reason.boot_id.is_empty() => {
                    reason.boot_id.clone_from(&node.boot_id)
                }
                _ if stage == Stage::Scheduled => reason.boot_id.clear(),
                _ => {}
            }
        }
        self.record.reasons.retain(|reason| match reason.stage {
            Stage::Open => true,
            _ if self.config.dry_run => !out.due(reason.since.plus(DRY_RUN_MEMORY)),
            Stage::Ended => !out.due(reason.forgotten_at()),
            Stage::Scheduled | Stage::Settled => true,
        });
        self.remember_handling();
        // The drain is a new one if someone put the node back to work, or if a cordon is no longer enough.
        let [drained, cordoned] = [Outcome::Drained, Outcome::Cordoned].map(|it| self.record.reported.contains(&it));
        let back_at_work = (drained || cordoned) && self.record.any_at(Stage::Open) && self.nodes.any_uncordoned();
        if back_at_work || (cordoned && self.record.at(Stage::Open).any(|reason| self.evicts_for(reason))) {
            self.record.clear_progress();
        }
        if self.record.keeps_cordoned() {
            self.record.marked.get_or_insert(out.now);
        } else {
            self.record.clear_progress();
        }
    }

    fn next_stage(&self, reason: &Reason, out: &mut Effects) -> Stage {
        let event = &reason.event;
        let handling = self.handling();
        let (opens, ends, action) = match &event.cause {
            // Without a planner, nothing else would end it.
            Cause::Replacement if !self.config.policies => return Stage::Ended,
            Cause::Retirement(_) | Cause::Replacement => return reason.stage,
            Cause::ScheduledChange(maintenance) => {
                let opens = event.deadline.zip(self.lead_time(reason)).map(|(start, lead)| start.minus(lead));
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

    /// Whether a reason calls for the pods to go, and not just for a cordon.
    pub(super) fn evicts_for(&self, reason: &Reason) -> bool {
        let cordon = reason.event.cause == Cause::Rebalance
            && self.handling().is_none_or(|known| known.rebalance == Action::Cordon);
        !self.config.cordon_only && !cordon
    }

    /// Whether nothing can prevent the instance's loss. After a reboot, a settled reason may be from an earlier life.
    pub(super) fn is_doomed(&self) -> bool {
        self.record
            .reasons
            .iter()
            .filter(|reason| reason.event.cause.is_unavoidable())
            .any(|reason| reason.stage == Stage::Open || (reason.stage == Stage::Settled && self.has_boot_of(reason)))
    }

    /// Drains a doomed node again, since a pod has landed on it.
    pub(super) fn reopen(&mut self, out: &mut Effects) {
        let settled = self.record.reasons.iter_mut().filter(|reason| reason.stage == Stage::Settled);
        settled.filter(|it| it.event.cause.is_unavoidable()).for_each(|reason| reason.enter(Stage::Open, out.now));
        self.record.clear_progress();
        self.record.marked = Some(out.now);
        out.again();
    }

    /// Whether the machine has not booted since the reason was opened, as far as the Node tells.
    pub(super) fn has_boot_of(&self, reason: &Reason) -> bool {
        let same = |node: &Arc<Node>| node.boot_id.is_empty() || node.boot_id == reason.boot_id;
        reason.boot_id.is_empty() || self.nodes.newest().is_none_or(same)
    }

    fn has_rebooted(&self, reason: &Reason) -> bool {
        self.nodes.newest().is_some_and(|node| node.is_ready()) && !self.has_boot_of(reason)
    }

    /// Whether the instance is back, or never left, although this reason was to take it away.
    fn has_outlived(&self, reason: &Reason) -> bool {
        let InstanceEvent { cause, deadline, .. } = &reason.event;
        let hook = cause.terminate_hook().is_some();
        if !cause.is_unavoidable() || (hook && reason.stage == Stage::Open) {
            return false;
        }
        let running_at =
            self.resolver.live_state().filter(|(state, _)| *state == InstanceState::Running).map(|(_, at)| at);
        let false_alarm =
            !hook && running_at.zip(*deadline).is_some_and(|(at, deadline)| at > deadline.plus(FALSE_ALARM));
        // Hibernation keeps the boot id.
        let restarted = running_at.is_some() && self.resolver.restarted_after(&reason.event);
        let ready = self.nodes.newest().is_some_and(|node| node.is_ready());
        // A terminated instance boots no more, so the Node is another's, even if EC2 does not show whose.
        ((cause.may_return() || self.resolver.is_gone()) && self.has_rebooted(reason))
            || (ready && (restarted || false_alarm))
    }
}

/// Whether a launch hook is sure to be from after a scale-in, and is not the instance's first one delivered late.
fn launch_follows(scale_in: &Reason, launched: Timestamp) -> bool {
    let InstanceEvent { cause, id, sent, .. } = &scale_in.event;
    // The sweep can only guess when a scale-in began.
    let began = if id.starts_with(InstanceEvent::SWEPT) { scale_in.since } else { *sent };
    cause.terminate_hook().is_some_and(|hook| hook.to_warm_pool) || launched.as_second() > began.as_second()
}
