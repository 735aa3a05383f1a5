//! Finding an instance's Node, and whether the instance is ours at all.
//!
//! A known Node of a managed instance needs no call. Anything else is checked live before it is believed, and a failed
//! call is never an answer.

use std::{mem, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    instance::CONSISTENCY,
    protocol::{Disposition, Effect, Effects, Ticket},
    question::Question,
    state::NodeState,
};
use crate::{Cause, InstanceState, Membership, Node, Notice, Reason, Stage, TimeExt, model::cause::Loss};

/// A notice this far past its time may be from before the instance was stopped and started.
const LATE: Duration = Duration::from_secs(60);
/// The longest warning that a spot instance gets.
const SPOT_WARNING: Duration = Duration::from_secs(120);

/// A notice that waits to be resolved.
#[derive(Debug)]
pub(super) struct Arrival {
    pub notice: Notice,
    pub ticket: Option<Ticket>,
    at: Timestamp,
}

/// Whether to act on a notice, and if not, why.
pub(super) type Verdict = Result<(), Disposition>;

#[derive(Debug, Default)]
pub(super) struct Resolver {
    /// Notices that are not yet known to be ours.
    inbox: Vec<Arrival>,
    /// Was a Node found?
    search: Question<bool>,
    /// Is the group ours?
    group: Question<bool>,
}

impl Resolver {
    pub fn receive(&mut self, mut notice: Notice, ticket: Option<Ticket>, now: Timestamp) {
        // A sender's fast clock must not put off what counts from the event, such as heartbeats.
        let event = &mut notice.event;
        let ahead = event.sent.elapsed_since(now);
        event.sent = event.sent.min(now);
        if matches!(event.cause, Cause::SpotInterruption { .. }) {
            event.deadline = event.deadline.map(|deadline| deadline.minus(ahead).min(now.plus(SPOT_WARNING)));
        }
        // Polls and the planner repeat themselves, also while a notice cannot be resolved. Their latest word holds.
        let earlier =
            self.inbox.iter_mut().filter(|arrival| ticket.is_none() && arrival.ticket.is_none()).find(|arrival| {
                arrival.notice.withdrawn == notice.withdrawn && arrival.notice.event.is_about(&notice.event)
            });
        match earlier {
            Some(arrival) => arrival.notice = notice,
            None => self.inbox.push(Arrival { notice, ticket, at: now }),
        }
    }

    pub fn searched(&mut self, found: Option<bool>) {
        self.search.answered(found);
    }

    pub fn group_checked(&mut self, is_ours: Option<bool>) {
        self.group.answered(is_ours);
    }

    pub fn is_idle(&self) -> bool {
        self.inbox.is_empty()
    }

    /// Hands each notice that has a verdict to `decided`, whose changes bear on the next.
    pub fn step(
        &mut self,
        state: &mut NodeState,
        out: &mut Effects,
        mut decided: impl FnMut(Arrival, Verdict, &mut NodeState, &mut Effects),
    ) {
        if let Some(since) = state.instance().resuming()
            && ((state.node().is_some() && !state.needs_name()) || self.find_node(since, state, out).is_some())
        {
            state.instance_mut().resumed();
        }
        for arrival in mem::take(&mut self.inbox) {
            match self.verdict(&arrival, state, out) {
                Some(verdict) => decided(arrival, verdict, state, out),
                None => self.inbox.push(arrival),
            }
        }
    }

    /// None while it is being found out.
    fn verdict(&mut self, arrival: &Arrival, state: &mut NodeState, out: &mut Effects) -> Option<Verdict> {
        let Notice { event, withdrawn, .. } = &arrival.notice;
        if *withdrawn {
            return Some(state.node().map(drop).ok_or(Disposition::Over));
        }
        if event.cause.retirement().is_some() && state.retirement().is_some() {
            return Some(Ok(()));
        }
        // Another instance may have taken over the Node, which EC2's answer brings to light. One that is not Ready has
        // nothing to lose, and need not outwait an outage.
        let terminated = event.cause == Cause::StateChange { state: InstanceState::Terminated }
            || state.instance().info().is_some_and(|info| info.state == InstanceState::Terminated);
        let at_stake = |node: &Arc<Node>| node.is_ready() || !state.instance().is_unreachable();
        if terminated && state.node().is_some_and(at_stake) {
            state.instance_mut().exists_since(arrival.at, out)?;
        }
        let known_here = state.node().is_some() || state.nodes().vanished().is_some();
        // People may drain any node, so their request does not show that the instance is ours.
        let shows_ours = |reason: &Reason| reason.keeps_cordoned() && reason.event.cause != Cause::DrainRequest;
        if known_here && (is_managed(state) || state.record().reasons.iter().any(shows_ours)) {
            return still_applies(arrival, state, out);
        }

        // Its zone may be impaired, or it is long gone or another account's. Asking on might never end.
        if !known_here && state.instance().is_omitted_since(arrival.at) {
            return Some(Err(if terminated { Disposition::Gone } else { Disposition::Unclaimed }));
        }
        if !state.instance_mut().exists_since(arrival.at, out)? {
            let may_be_new = state.node().is_some() || matches!(event.cause, Cause::LaunchHook(_));
            if !may_be_new || out.due(arrival.at.plus(CONSISTENCY)) {
                return Some(Err(Disposition::Gone));
            }
            state.instance_mut().ask_again_soon(out);
            return None;
        }
        if !is_managed(state) {
            return Some(Err(Disposition::Unmanaged));
        }
        let info = state.instance().info().cloned()?;
        if info.membership == Membership::Foreign {
            return Some(Err(Disposition::Foreign));
        }
        // A terminated instance has no pods to save, and is not worth a list of all Nodes.
        if info.state != InstanceState::Terminated {
            self.find_node(arrival.at, state, out)?;
        }

        let group = match &event.cause {
            Cause::TerminateHook(hook) | Cause::LaunchHook(hook) => info.group.as_ref().or(Some(&hook.group)),
            _ => info.group.as_ref(),
        };
        let ours = state.config().claim_nodeless
            || state.nodes().all().next().is_some()
            || info.membership == Membership::Ours
            || match group {
                Some(group) => self.group.since(arrival.at, out, || Effect::CheckGroup(group.clone()))?,
                None => false,
            };
        Some(match info.state {
            _ if ours => Ok(()),
            InstanceState::Terminated => Err(Disposition::Gone),
            _ => Err(Disposition::Unclaimed),
        })
    }

    /// Returns once a live search has been made. What it found is among the Nodes.
    fn find_node(&mut self, since: Timestamp, state: &mut NodeState, out: &mut Effects) -> Option<()> {
        if state.instance_mut().exists_since(since, out)? {
            let info = state.instance().info().cloned()?;
            self.search.since(since, out, || Effect::Search(info))?;
        }
        Some(())
    }
}

fn is_managed(state: &NodeState) -> bool {
    state.config().ignore_managed_tag || state.instance().info().is_some_and(|info| info.managed)
}

/// Screens out notices from an earlier life of the instance, or of the Node's name.
fn still_applies(arrival: &Arrival, state: &mut NodeState, out: &mut Effects) -> Option<Verdict> {
    let event = &arrival.notice.event;
    let late = arrival.at > event.horizon().plus(LATE);
    if !late || matches!(event.cause.properties().loss, Loss::Scheduled | Loss::Planned | Loss::None) {
        return Some(Ok(()));
    }
    // It is late already, so one call is affordable. An outage of EC2 is not.
    if !state.instance().is_unreachable() {
        state.instance_mut().exists_since(arrival.at, out)?;
    }
    let reused_name = |node: &Arc<Node>| node.instance().is_none() && node.created > event.horizon().plus(LATE);
    let over = state.instance().restarted_after(event) || state.node().is_some_and(reused_name);
    Some(if over { Err(Disposition::Over) } else { Ok(()) })
}

/// Keeps asking EC2 about an instance for as long as its going off, or coming back, would change anything.
pub(super) fn follow_instance(state: &mut NodeState, launching_since: Option<Timestamp>, out: &mut Effects) {
    let out_of_service = state.config().out_of_service_taint && state.node().is_some_and(|node| !node.is_ready());
    let had_node = state.node().is_some() || state.nodes().vanished().is_some();
    let reasons = state.record().reasons.iter().filter(|reason| {
        let expects_change = reason.event.cause.is_unavoidable() || out_of_service;
        reason.stage == Stage::Open || (had_node && reason.keeps_cordoned() && expects_change)
    });
    if let Some(began) = reasons.map(|reason| reason.since).chain(launching_since).min() {
        state.instance_mut().follow(began, out);
    }
}
