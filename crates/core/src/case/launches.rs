//! Launch hooks, which wait until the new node takes pods.

use std::{mem, time::Duration};

use jiff::Timestamp;

use super::{
    acks::{Acks, ack},
    hook::{Completion, HookCalls},
    hooks::Hooks,
    protocol::{Disposition, Effect, Effects, Report, Ticket},
    resolver::Arrival,
    review::launch_follows,
    state::NodeState,
    writer::is_written,
};
use crate::{Cause, Config, Hook, InstanceEvent, Notice, Stage, TimeExt};

/// No launch hook waits longer without heartbeats.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(2);
/// What a hook is taken to allow while it cannot be read.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long before its timeout a hook that is held is completed. At the timeout, most abandon their instance.
const MARGIN: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Launches(Vec<Launch>);

/// A launch hook that waits for its Node. It is not recorded on the Node: its message stays on the queue.
#[derive(Debug)]
struct Launch {
    event: InstanceEvent,
    received: Timestamp,
    tickets: Vec<Ticket>,
    ours: bool,
    /// Since when it could have been completed.
    ready: Option<Timestamp>,
    /// The start-up taint that it waits for.
    taint: Option<String>,
}

impl Launches {
    /// `ours` is false while no Node has shown the instance to be this cluster's.
    pub fn accept(
        &mut self,
        arrival: Arrival,
        ours: bool,
        state: &mut NodeState,
        hooks: &mut Hooks,
        out: &mut Effects,
    ) {
        let Arrival { notice: Notice { event, token, .. }, ticket, .. } = arrival;
        let Cause::LaunchHook(hook) = &event.cause else { return };
        if !hook.to_warm_pool {
            state.back_in_service(event.sent, |reason| launch_follows(reason, event.sent), out.now);
        }
        if let Some(ticket) = ticket.filter(|_| !ours) {
            out.emit(Effect::Unhide(ticket));
        }
        let known = self.0.iter().position(|launch| launch.event.is_about(&event));
        hooks.expect(hook, token, known.is_none());
        if let Some(launch) = known.and_then(|at| self.0.get_mut(at)) {
            launch.tickets.extend(ticket);
            launch.ours |= ours;
            if event.sent > launch.event.sent {
                launch.event = event;
            }
        } else {
            out.emit(Report::Accepted(event.clone()));
            let tickets = ticket.into_iter().collect();
            self.0.push(Launch { event, received: out.now, tickets, ours, ready: None, taint: None });
        }
    }

    /// When the first of them was received.
    pub fn since(&self) -> Option<Timestamp> {
        self.0.iter().map(|launch| launch.received).min()
    }

    pub fn is_completing(&self) -> bool {
        self.0.iter().any(|launch| launch.ready.is_some())
    }

    /// Returns whether one has become a reason to drain.
    pub fn step(&mut self, state: &mut NodeState, hooks: &mut Hooks, acks: &mut Acks, out: &mut Effects) -> bool {
        let mut changed = false;
        for mut launch in mem::take(&mut self.0) {
            let Cause::LaunchHook(hook) = launch.event.cause.clone() else { continue };
            let delayed = hook.to_warm_pool && launch.is_delayed(&hook, state.config(), hooks.calls(&hook), out);
            // After a restart, the message comes again for a drain that may have outlasted the delay.
            let is_draining = state.record().at(Stage::Open).any(|it| it.event.cause.terminate_hook() == Some(&hook));
            if (delayed || is_draining) && state.node().is_some() {
                // An instance that has registered on its way into the pool may have been given pods. From here on its
                // hook stands between a node and the pool, just as a terminate hook does.
                let token = hooks.forget(&hook);
                let event = InstanceEvent { cause: Cause::TerminateHook(hook.clone()), ..launch.event };
                acks.add(launch.tickets, &event);
                state.merge(&event, out).inspect(|is_new| hooks.expect(&hook, token, *is_new));
                changed = true;
            } else if let Some(disposition) = launch.step(&hook, delayed, state, hooks.calls(&hook), out) {
                launch.tickets.into_iter().for_each(|ticket| ack(ticket, disposition, state, out));
            } else {
                self.0.push(launch);
            }
        }
        changed
    }
}

impl Launch {
    /// Returns how the launch has ended, if it has.
    fn step(
        &mut self,
        hook: &Hook,
        delayed: bool,
        state: &NodeState,
        calls: &mut HookCalls,
        out: &mut Effects,
    ) -> Option<Disposition> {
        if state.config().dry_run {
            return Some(Disposition::DryRun);
        }
        let ready = state.node().filter(|node| node.is_ready());
        let taint = ready.filter(|_| !hook.to_warm_pool).and_then(|node| state.config().startup_taints.on(node));
        if self.taint.as_deref() != taint {
            self.taint = taint.map(str::to_owned);
            out.emit(Report::Waiting(taint.map(|key| format!("the start-up taint {key} to be lifted"))));
        }
        // A Node that is back from the warm pool is of no use until its marks are lifted.
        let joined = ready.is_some() && taint.is_none() && is_written(state);
        let lapsed = state.instance().is_gone() || out.due(self.event.sent.plus(LONGEST_TIMEOUT));
        self.ready = self.ready.or(Some(out.now)).filter(|_| joined || (hook.to_warm_pool && self.ours && !delayed));
        calls.complete(hook, self.ready, state.config().completion_delay, out);
        match calls.completion() {
            Completion::Done => Some(Disposition::Launched),
            completion if lapsed && (self.ready.is_none() || completion == Completion::Refused) => {
                Some(Disposition::Over)
            }
            _ => (hook.to_warm_pool && !self.ours && !joined).then_some(Disposition::Unclaimed),
        }
    }

    /// Whether an instance is still given time for its user data, which the pool does not wait for.
    fn is_delayed(&self, hook: &Hook, config: &Config, calls: &mut HookCalls, out: &mut Effects) -> bool {
        let delay = config.warm_pool_delay;
        if delay.is_zero() || config.dry_run {
            return false;
        }
        let timeout = calls.timeouts(hook, out).map_or(SHORTEST_TIMEOUT, |it| it.heartbeat);
        !out.due(self.event.sent.plus(delay.min(timeout.saturating_sub(MARGIN + config.completion_delay))))
    }
}
