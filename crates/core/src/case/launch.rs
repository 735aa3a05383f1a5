//! Launch hooks, which wait until the new node takes pods.

use std::{mem, time::Duration};

use jiff::Timestamp;

use super::{Case, Disposition, Effect, Report, Ticket, effects::Effects, hooks::key};
use crate::{Cause, Hook, InstanceEvent, Stage, TimeExt};

/// No launch hook waits longer without heartbeats.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(2);
/// What a hook is taken to allow while it cannot be read.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long before its timeout a hook that is held is completed. At the timeout, most abandon their instance.
const MARGIN: Duration = Duration::from_secs(10);

/// A launch hook that waits for its Node. It is not recorded on the Node: its message stays on the queue.
#[derive(Debug)]
pub(super) struct Launch {
    event: InstanceEvent,
    pub received: Timestamp,
    tickets: Vec<Ticket>,
    ours: bool,
    /// Since when it could have been completed.
    ready: Option<Timestamp>,
    /// The start-up taint that it waits for.
    taint: Option<String>,
}

impl Case {
    pub(super) fn await_launch(
        &mut self,
        event: InstanceEvent,
        token: Option<String>,
        ticket: Option<Ticket>,
        ours: bool,
        out: &mut Effects,
    ) {
        let Cause::LaunchHook(hook) = &event.cause else { return };
        if let Some(ticket) = ticket.filter(|_| !ours) {
            out.emit(Effect::Unhide(ticket));
        }
        let known = self.launches.iter().position(|launch| launch.event.is_about(&event));
        self.expect_hook(hook, token, known.is_none());
        if let Some(launch) = known.and_then(|at| self.launches.get_mut(at)) {
            launch.tickets.extend(ticket);
            launch.ours |= ours;
            if event.sent > launch.event.sent {
                launch.event = event;
            }
        } else {
            out.report(Report::Accepted(event.clone()));
            let tickets = ticket.into_iter().collect();
            self.launches.push(Launch { event, received: out.now, tickets, ours, ready: None, taint: None });
        }
    }

    pub(super) fn is_completing_launch(&self) -> bool {
        self.launches.iter().any(|launch| launch.ready.is_some())
    }

    pub(super) fn answer_launches(&mut self, out: &mut Effects) {
        for mut launch in mem::take(&mut self.launches) {
            let Cause::LaunchHook(hook) = launch.event.cause.clone() else { continue };
            let held = hook.to_warm_pool && self.is_held(&hook, launch.event.sent, out);
            // After a restart, the message comes again for a drain that may have outlasted the delay.
            let is_draining = self.record.at(Stage::Open).any(|it| it.event.cause.terminate_hook() == Some(&hook));
            if (held || is_draining) && self.nodes.newest().is_some() {
                self.drain_before_pool(launch, hook, out);
            } else if let Some(disposition) = self.answer_launch(&mut launch, &hook, held, out) {
                launch.tickets.into_iter().for_each(|ticket| self.settle(Some(ticket), disposition, out));
            } else {
                self.launches.push(launch);
            }
        }
    }

    /// Returns how the launch has ended, if it has.
    fn answer_launch(
        &mut self,
        launch: &mut Launch,
        hook: &Hook,
        held: bool,
        out: &mut Effects,
    ) -> Option<Disposition> {
        if self.config.dry_run {
            return Some(Disposition::DryRun);
        }
        let ready = self.nodes.newest().filter(|node| node.is_ready());
        let taint = ready.filter(|_| !hook.to_warm_pool).and_then(|node| self.config.startup_taints.on(node));
        if launch.taint.as_deref() != taint {
            launch.taint = taint.map(str::to_owned);
            out.report(Report::Waiting(taint.map(|key| format!("the start-up taint {key} to be lifted"))));
        }
        // A Node that is back from the warm pool is of no use until its marks are lifted.
        let joined = ready.is_some() && taint.is_none() && self.is_written();
        let lapsed = self.resolver.is_gone() || out.due(launch.event.sent.plus(LONGEST_TIMEOUT));
        launch.ready = launch.ready.or(Some(out.now)).filter(|_| joined || (hook.to_warm_pool && launch.ours && !held));
        let call = self.hooks.entry(key(hook)).or_default();
        call.complete(hook, launch.ready, self.config.completion_delay, out);
        match () {
            () if call.answered => Some(Disposition::Launched),
            () if lapsed && (launch.ready.is_none() || call.answer_refused) => Some(Disposition::Over),
            () => (hook.to_warm_pool && !launch.ours && !joined).then_some(Disposition::Unclaimed),
        }
    }

    /// Whether an instance is still given time for its user data, which the pool does not wait for.
    fn is_held(&mut self, hook: &Hook, sent: Timestamp, out: &mut Effects) -> bool {
        let delay = self.config.warm_pool_delay;
        if delay.is_zero() || self.config.dry_run {
            return false;
        }
        let timeouts = self.hooks.entry(key(hook)).or_default().timeouts(hook, out);
        let timeout = timeouts.map_or(SHORTEST_TIMEOUT, |it| it.heartbeat);
        !out.due(sent.plus(delay.min(timeout.saturating_sub(MARGIN + self.config.completion_delay))))
    }

    /// An instance that has registered on its way into the pool may have been given pods. From here on its hook
    /// stands between a node and the pool, just as a terminate hook does.
    fn drain_before_pool(&mut self, launch: Launch, hook: Hook, out: &mut Effects) {
        let token = self.hooks.remove(&key(&hook)).and_then(|call| call.token);
        let event = InstanceEvent { cause: Cause::TerminateHook(hook), ..launch.event };
        self.held.extend(launch.tickets.into_iter().map(|ticket| (ticket, event.clone())));
        self.merge(event, token, out);
        out.again();
    }
}
