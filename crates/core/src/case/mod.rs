//! The state machine for one instance.
//!
//! A [`Case`] is told what was observed ([`Input`]) and asked what to do now ([`Effect`]). It is level-triggered:
//! each [`Case::decide`] works everything out afresh from what is known, so inputs may come late, twice or in any
//! order, and a case that starts from a Node's record behaves like the one that wrote it.
//!
//! A case is a few parts around one state, and [`Case::decide`] runs them in turn. No part sees the case, so the
//! signature of its `step` shows all that it depends on.

mod acks;
mod drain;
mod drainer;
mod handling;
mod hook;
mod hooks;
mod instance;
mod launches;
mod nodes;
mod protocol;
mod question;
mod resolver;
mod retirement_calls;
mod retirer;
mod review;
mod state;
mod urgency;
mod worker;
mod writer;
mod writes;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

pub(crate) use self::drainer::DrainProgress;
pub use self::protocol::*;
use self::{
    acks::{Acks, ack},
    drainer::Drainer,
    hooks::Hooks,
    launches::Launches,
    resolver::{Resolver, follow_instance},
    retirer::Retirer,
    state::NodeState,
    urgency::priority,
    writer::{NodeWriter, is_written},
};
pub use crate::compat::case::*;
use crate::{Cause, Config, InstanceId, InstanceInfo, Node, Notice, Reason, Record, Stage, TimeExt};

/// How long a doomed instance without a Node is watched for one.
const JOIN_WINDOW: Duration = Duration::from_secs(120);

/// Everything that vacate knows about one instance, and owes to it.
#[derive(Debug)]
pub struct Case {
    state: NodeState,
    resolver: Resolver,
    retirer: Retirer,
    drainer: Drainer,
    hooks: Hooks,
    launches: Launches,
    writer: NodeWriter,
    acks: Acks,
    /// What observing has brought to light, for the next decision to pass on.
    reports: Vec<Report>,
}

impl Case {
    /// A case about which nothing is known yet.
    pub fn new(instance: InstanceId, config: Arc<Config>) -> Self {
        let (resolver, retirer, drainer, hooks, launches, writer, acks, reports) = Default::default();
        Self {
            state: NodeState::new(instance, config),
            resolver,
            retirer,
            drainer,
            hooks,
            launches,
            writer,
            acks,
            reports,
        }
    }

    /// Takes note of something.
    pub fn observe(&mut self, input: Input, now: Timestamp) {
        let Self { state, reports, .. } = self;
        match input {
            Input::Notice(notice, ticket) => self.resolver.receive(notice, ticket, now),
            Input::Node(node) => reports.extend(state.see_node(&node, now)),
            Input::NodeDeleted { uid } => state.lose_node(&uid, now),
            Input::NodeReassigned(name) => state.nodes_mut().remove(&name),
            Input::Orphans(answer) => self.drainer.orphans_found(answer, state.nodes_mut()),
            Input::Claimed => state.instance_mut().resume(now),
            Input::Remembered(info) => state.learning_name(|instance| instance.remember(info)),
            Input::Described(answer) => state.learning_name(|instance| instance.described(answer)),
            Input::Searched(answer) => {
                reports.extend(answer.iter().flatten().filter_map(|node| state.see_node(node, now)));
                self.resolver.searched(answer.ok().map(|node| node.is_some()));
            }
            Input::GroupChecked(answer) => self.resolver.group_checked(answer.ok()),
            Input::Patched(answer) => reports.extend(self.writer.answered(answer, state, now)),
            Input::Hook(hook, answer) => reports.extend(self.hooks.answered(hook, answer, state.config(), now)),
            Input::Directive(directive) => state.set_directive(*directive),
            Input::Handling(handling) => state.set_handling(handling),
            Input::Retired(answer) => reports.extend(self.retirer.answered(answer, now)),
            Input::Worker => self.drainer.worker_granted(now),
            Input::Drain(input) => reports.extend(self.drainer.observe(input, now)),
        }
    }

    /// Works out what to do now. Call it after observing, and again at [`Decision::wake`].
    pub fn decide(&mut self, now: Timestamp) -> Decision {
        let mut out = Effects::new(now);
        self.reports.drain(..).for_each(|report| out.emit(report));
        self.resolve(&mut out);
        // A Node that shows a new boot may be another instance's by now, so nothing is done until EC2 has told.
        let in_doubt = self.state.instance_mut().is_in_doubt(&mut out);
        let changed = !in_doubt && self.step(&mut out);
        let closed = !in_doubt && self.is_closed(&mut out);
        let (effects, wake) = out.finish();
        Decision { effects, wake: if changed { Some(now) } else { wake }, closed }
    }

    /// Turns the notices that prove to be ours into reasons and launches.
    fn resolve(&mut self, out: &mut Effects) {
        let Self { state, resolver, hooks, launches, acks, .. } = self;
        resolver.step(state, out, |arrival, verdict, state, out| match verdict {
            // The first Node of a group is nobody's until it joins.
            Ok(()) | Err(Disposition::Unclaimed) if matches!(arrival.notice.event.cause, Cause::LaunchHook(_)) => {
                launches.accept(arrival, verdict.is_ok(), state, hooks, out);
            }
            Ok(()) => {
                let Notice { event, withdrawn, token, .. } = arrival.notice;
                acks.add(arrival.ticket, &event);
                if withdrawn {
                    state.withdraw(event, out.now);
                } else if let Some((is_new, hook)) = state.merge(&event, out).zip(event.cause.terminate_hook()) {
                    hooks.expect(hook, token, is_new);
                }
            }
            Err(disposition) => arrival.ticket.into_iter().for_each(|ticket| ack(ticket, disposition, state, out)),
        });
    }

    /// Runs each part once. Returns whether one has changed what an earlier one went by.
    fn step(&mut self, out: &mut Effects) -> bool {
        let Self { state, retirer, drainer, hooks, launches, writer, acks, .. } = self;
        let acts = !state.config().dry_run;
        state.review(out);
        let mut changed = acts && retirer.step(state, drainer.hosts_controller(), out);
        let drain = drainer.step(state, hooks, retirer.waiting_for(), out);
        changed |= drain.changed;
        changed |= acts && hooks.step(state, drain.finished, out);
        changed |= launches.step(state, hooks, acks, out);
        changed |= drain.finished && state.settle(|reason| !acts || !hooks.owes(reason), out);
        if acts {
            let priority = priority(state, hooks, out);
            writer.step(state, priority, drainer.hosts_controller(), out);
        }
        acks.step(state, out);
        follow_instance(state, launches.since(), out);
        changed
    }

    /// The record as it should be, which the Node's copy may not show yet.
    pub fn record(&self) -> &Record {
        self.state.record()
    }

    /// The instance's Node, or the newest of them.
    pub fn node(&self) -> Option<&Arc<Node>> {
        self.state.node()
    }

    /// What EC2 last said about the instance.
    pub fn info(&self) -> Option<&InstanceInfo> {
        self.state.instance().info().map(Arc::as_ref)
    }

    /// Whether it has no Node, and nothing to do unless one turns up.
    pub fn only_awaits_node(&self) -> bool {
        let busy = !self.resolver.is_idle() || self.record().any_at(Stage::Open) || self.state.retirement().is_some();
        self.node().is_none() && !busy && !self.launches.is_completing()
    }

    /// Whether the instance may be in Standby with no policy to see it through.
    pub fn is_stranded(&self) -> bool {
        self.retirer.is_stranded()
    }

    /// Whether the drain holds pods until they have a place, and waits for nothing else.
    pub fn only_awaits_room(&self) -> bool {
        let obstacles = self.drain_progress().status.blocked.len();
        self.record().awaiting_room.is_some_and(|pods| usize::from(pods) >= obstacles)
    }

    /// Whether the drain waits for room or for pods' replacements, which give way to a deadline, and for nothing else.
    pub fn only_awaits_replacements(&self) -> bool {
        let status = &self.drain_progress().status;
        let giving_way = usize::from(status.found.awaiting_room) + status.found.awaiting_replacement;
        giving_way > 0 && giving_way >= status.blocked.len()
    }

    pub(crate) fn drain_progress(&self) -> &DrainProgress {
        self.drainer.progress()
    }

    /// Whether no pod can be running on the instance any more.
    pub(crate) fn is_lost(&self) -> bool {
        let instance = self.state.instance();
        instance.is_off() || (instance.is_gone() && self.node().is_none())
    }

    fn is_closed(&self, out: &mut Effects) -> bool {
        let Self { state, resolver, retirer, drainer, launches, acks, .. } = self;
        let idle = resolver.is_idle() && retirer.is_idle(state) && drainer.is_idle() && acks.is_idle();
        if !idle || launches.since().is_some() || state.instance().resuming().is_some() {
            return false;
        }
        if state.node().is_some() {
            return state.record().reasons.is_empty() && is_written(state);
        }
        // An instance can be doomed while it still boots, and a deleted Node can register again. One that turns up in
        // time must be marked too.
        let may_join = !state.instance().is_gone();
        let since =
            |reason: &Reason| state.nodes().vanished().map_or(reason.since, |vanished| vanished.max(reason.since));
        let mut awaited =
            state.record().at(Stage::Settled).filter(|reason| may_join && reason.event.deadline.is_some());
        !state.record().any_at(Stage::Open) && awaited.all(|reason| out.due(since(reason).plus(JOIN_WINDOW)))
    }
}
