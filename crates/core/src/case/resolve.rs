//! Finding an instance's Node, and whether the instance is ours at all.
//!
//! A known Node of a managed instance needs no call. Anything else is checked live before it is believed, and a failed
//! call is never an answer.

use std::{mem, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Case, Disposition, Effect, Ticket,
    effects::{Effects, Retry},
};
use crate::{
    CallResult, Cause, FailureKind, InstanceEvent, InstanceInfo, InstanceState, Membership, Node, Notice, Reason,
    Stage, TimeExt, model::instance::CLOCK_SLACK,
};

/// How long EC2, which is eventually consistent, may deny that a new instance exists.
const CONSISTENCY: Duration = Duration::from_secs(60);
const CONSISTENCY_RETRY: Duration = Duration::from_secs(2);
/// A notice this far past its time may be from before the instance was stopped and started.
const LATE: Duration = Duration::from_secs(60);
/// The longest warning that a spot instance gets.
const SPOT_WARNING: Duration = Duration::from_secs(120);
/// How often EC2 is asked about an instance that is expected to change state.
const FOLLOW_SECONDS: i64 = 15;

/// A notice that waits to be resolved.
#[derive(Debug)]
pub(super) struct Arrival {
    pub notice: Notice,
    pub ticket: Option<Ticket>,
    at: Timestamp,
}

/// A question whose answer is only as good as the time at which it was asked.
#[derive(Debug, Default)]
struct Question<T> {
    attempt: Retry,
    asked: Timestamp,
    answer: Option<(Timestamp, T)>,
}

impl<T: Copy> Question<T> {
    /// The answer to a question asked no earlier than `since`. Without one, asks.
    fn since(&mut self, since: Timestamp, out: &mut Effects, ask: impl FnOnce() -> Effect) -> Option<T> {
        let answer = self.answer.filter(|(asked, _)| *asked >= since).map(|(_, answer)| answer);
        if answer.is_none() && out.due(since) && self.attempt.start(out) {
            self.asked = out.now;
            out.emit(ask());
        }
        answer
    }

    fn answered(&mut self, answer: Option<T>) {
        if let Some(answer) = answer {
            self.attempt.succeeded();
            self.answer = Some((self.asked, answer));
        } else {
            self.attempt.failed();
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Resolver {
    facts: Option<Arc<InstanceInfo>>,
    /// Does EC2 know the instance?
    exists: Question<bool>,
    /// When EC2 was last asked, if its answer left the instance out.
    omitted: Option<Timestamp>,
    /// Was a Node found?
    search: Question<bool>,
    /// Were pods looked for that are bound to a deleted Node?
    orphans: Question<()>,
    /// Is the group ours?
    group: Question<bool>,
    /// Something happened at this time that EC2 should be asked about.
    outdated: Option<Timestamp>,
    /// A Node has shown a new boot at this time, which may be that of another instance.
    doubted: Option<Timestamp>,
    /// A Node seems to be this instance's, although its provider id does not say so. Only EC2 can confirm that.
    resuming: Option<Timestamp>,
}

impl Resolver {
    pub fn facts(&self) -> Option<&InstanceInfo> {
        self.facts.as_deref()
    }

    pub fn remember(&mut self, facts: Arc<InstanceInfo>) {
        if self.exists.answer.is_none() {
            self.facts = Some(facts);
        }
    }

    pub fn described(&mut self, answer: CallResult<Option<Arc<InstanceInfo>>>) {
        self.omitted = answer.as_ref().is_err_and(|it| it.kind == FailureKind::Omitted).then_some(self.exists.asked);
        // A terminated instance stays listed for about an hour, so a new one that goes missing is only EC2 lagging.
        let is_new = |facts: &InstanceInfo| {
            facts.launched.is_some_and(|launched| self.exists.asked < launched.plus(CONSISTENCY * 5))
        };
        if matches!(answer, Ok(None)) && self.facts().is_some_and(|facts| is_new(facts) && !facts.state.is_final()) {
            return self.exists.answered(None);
        }
        if let Ok(Some(facts)) = &answer {
            self.facts = Some(Arc::new(facts.succeeding(self.facts())));
        }
        self.exists.answered(answer.ok().map(|facts| facts.is_some()));
    }

    pub fn group_checked(&mut self, answer: CallResult<bool>) {
        self.group.answered(answer.ok());
    }

    pub fn resume(&mut self, now: Timestamp) {
        self.resuming.get_or_insert(now);
    }

    pub fn is_resuming(&self) -> bool {
        self.resuming.is_some()
    }

    pub fn outdate(&mut self, now: Timestamp) {
        self.outdated = Some(now);
    }

    pub fn doubt(&mut self, now: Timestamp) {
        self.doubted = Some(now);
    }

    /// Whether EC2 is being asked if the Node is still this instance's. An outage of EC2 must not stop a drain.
    pub fn is_in_doubt(&mut self, out: &mut Effects) -> bool {
        let doubted = self.doubted.filter(|_| self.exists.attempt.failures() == 0);
        self.doubted = doubted.filter(|since| self.exists_since(*since, out).is_none());
        self.doubted.is_some()
    }

    /// Forgets the instance's state, which a Node that is back has shown to be old.
    pub fn forget_state(&mut self) {
        self.exists.answer = None;
    }

    /// The state that EC2 gave this case, not a cache, and when it was asked.
    pub fn live_state(&self) -> Option<(InstanceState, Timestamp)> {
        let (asked, exists) = self.exists.answer?;
        self.facts().map(|facts| (if exists { facts.state } else { InstanceState::Terminated }, asked))
    }

    pub fn is_off(&self) -> bool {
        self.live_state().is_some_and(|(state, _)| state.is_off())
    }

    pub fn is_gone(&self) -> bool {
        self.live_state().is_some_and(|(state, _)| state.is_final())
    }

    /// Whether the instance is running again after `event` stopped it.
    pub fn restarted_after(&self, event: &InstanceEvent) -> bool {
        let launched =
            self.facts().filter(|facts| facts.state == InstanceState::Running).and_then(|facts| facts.launched);
        launched.is_some_and(|launched| launched > event.horizon().plus(CLOCK_SLACK))
    }

    fn exists_since(&mut self, since: Timestamp, out: &mut Effects) -> Option<bool> {
        self.exists.since(since, out, || Effect::Describe)
    }
}

impl Case {
    pub(super) fn receive(&mut self, mut notice: Notice, ticket: Option<Ticket>, now: Timestamp) {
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

    pub(super) fn searched(&mut self, answer: CallResult<Option<Arc<Node>>>, now: Timestamp) {
        if let Ok(Some(node)) = &answer {
            self.see_node(node, now);
        }
        self.resolver.search.answered(answer.ok().map(|node| node.is_some()));
    }

    pub(super) fn orphans_found(&mut self, answer: CallResult<Vec<String>>) {
        self.resolver.orphans.answered(answer.is_ok().then_some(()));
        answer.into_iter().flatten().for_each(|name| self.nodes.add_deleted(name));
    }

    /// Whether it is still unknown if the instance had a Node, deleted before this process could see it.
    pub(super) fn seeks_orphans(&mut self, out: &mut Effects) -> bool {
        // Where every instance counts as ours, other clusters' notices must not become load on this one's server.
        let worth_it =
            |reason: &Reason| self.evicts_for(reason) && (self.owes_hook(reason) || !self.config.claim_nodeless);
        let since = self.opened.filter(|_| self.record.at(Stage::Open).any(worth_it));
        let facts =
            self.resolver.facts.clone().filter(|_| self.nodes.all().next().is_none() && !self.resolver.is_gone());
        let Some((since, facts)) = since.zip(facts) else { return false };
        self.resolver.orphans.since(since, out, || Effect::FindOrphans(facts)).is_none()
    }

    pub(super) fn resolve(&mut self, out: &mut Effects) {
        if let Some(since) = self.resolver.resuming
            && ((self.nodes.newest().is_some() && !self.needs_name()) || self.find_node(since, out).is_some())
        {
            self.resolver.resuming = None;
        }
        for arrival in mem::take(&mut self.inbox) {
            let launch = matches!(arrival.notice.event.cause, Cause::LaunchHook(_));
            match self.verdict(&arrival, out) {
                None => self.inbox.push(arrival),
                Some(Ok(())) => self.accept(arrival.notice, arrival.ticket, true, out),
                // The first Node of a group is nobody's until it joins.
                Some(Err(Disposition::Unclaimed)) if launch => self.accept(arrival.notice, arrival.ticket, false, out),
                Some(Err(disposition)) => self.settle(arrival.ticket, disposition, out),
            }
        }
    }

    /// Whether to act on a notice, and if not, why; none while that is being found out.
    fn verdict(&mut self, arrival: &Arrival, out: &mut Effects) -> Option<Result<(), Disposition>> {
        let Notice { event, withdrawn, .. } = &arrival.notice;
        if *withdrawn {
            return Some(self.nodes.newest().map(drop).ok_or(Disposition::Over));
        }
        if event.cause.retirement().is_some() && self.retirement().is_some() {
            return Some(Ok(()));
        }
        // Another instance may have taken over the Node, which EC2's answer brings to light. One that is not Ready has
        // nothing to lose, and need not outwait an outage.
        let terminated = event.cause == Cause::StateChange { state: InstanceState::Terminated }
            || self.facts().is_some_and(|facts| facts.state == InstanceState::Terminated);
        let at_stake = |node: &Arc<Node>| node.is_ready() || self.resolver.exists.attempt.failures() == 0;
        if terminated && self.nodes.newest().is_some_and(at_stake) {
            self.resolver.exists_since(arrival.at, out)?;
        }
        let known_here = self.nodes.newest().is_some() || self.node_vanished.is_some();
        if known_here && (self.is_managed() || self.record.keeps_cordoned()) {
            return self.still_applies(arrival, out);
        }

        // Its zone may be impaired, or it is long gone or another account's. Asking on might never end.
        if !known_here && self.resolver.omitted.is_some_and(|asked| asked >= arrival.at) {
            return Some(Err(if terminated { Disposition::Gone } else { Disposition::Unclaimed }));
        }
        if !self.resolver.exists_since(arrival.at, out)? {
            let may_be_new = self.nodes.newest().is_some() || matches!(event.cause, Cause::LaunchHook(_));
            if !may_be_new || out.due(arrival.at.plus(CONSISTENCY)) {
                return Some(Err(Disposition::Gone));
            }
            self.resolver.exists_since(self.resolver.exists.asked.plus(CONSISTENCY_RETRY), out);
            return None;
        }
        if !self.is_managed() {
            return Some(Err(Disposition::Unmanaged));
        }
        let facts = self.resolver.facts.clone()?;
        if facts.membership == Membership::Foreign {
            return Some(Err(Disposition::Foreign));
        }
        // A terminated instance has no pods to save, and is not worth a list of all Nodes.
        if facts.state != InstanceState::Terminated {
            self.find_node(arrival.at, out)?;
        }

        let group = match &event.cause {
            Cause::TerminateHook(hook) | Cause::LaunchHook(hook) => facts.group.as_ref().or(Some(&hook.group)),
            _ => facts.group.as_ref(),
        };
        let ours = self.config.claim_nodeless
            || self.nodes.all().next().is_some()
            || facts.membership == Membership::Ours
            || match group {
                Some(group) => self.resolver.group.since(arrival.at, out, || Effect::CheckGroup(group.clone()))?,
                None => false,
            };
        Some(match facts.state {
            _ if ours => Ok(()),
            InstanceState::Terminated => Err(Disposition::Gone),
            _ => Err(Disposition::Unclaimed),
        })
    }

    fn is_managed(&self) -> bool {
        self.config.ignore_managed_tag || self.facts().is_some_and(|facts| facts.managed)
    }

    /// Returns once a live search has been made. What it found is in `self.nodes`.
    fn find_node(&mut self, since: Timestamp, out: &mut Effects) -> Option<()> {
        if self.resolver.exists_since(since, out)? {
            let facts = self.resolver.facts.clone()?;
            self.resolver.search.since(since, out, || Effect::Search(facts))?;
        }
        Some(())
    }

    /// Screens out notices from an earlier life of the instance, or of the Node's name.
    fn still_applies(&mut self, arrival: &Arrival, out: &mut Effects) -> Option<Result<(), Disposition>> {
        let event = &arrival.notice.event;
        let late = arrival.at > event.horizon().plus(LATE);
        if !late || event.cause.is_planned() || matches!(event.cause, Cause::ScheduledChange(_) | Cause::LaunchHook(_))
        {
            return Some(Ok(()));
        }
        // It is late already, so one call is affordable. An outage of EC2 is not.
        if self.resolver.exists.attempt.failures() == 0 {
            self.resolver.exists_since(arrival.at, out)?;
        }
        let reused_name = |node: &Arc<Node>| node.instance().is_none() && node.created > event.horizon().plus(LATE);
        let over = self.resolver.restarted_after(event) || self.nodes.newest().is_some_and(reused_name);
        Some(if over { Err(Disposition::Over) } else { Ok(()) })
    }

    /// Keeps asking EC2 about an instance for as long as its going off, or coming back, would change anything.
    pub(super) fn follow_instance(&mut self, out: &mut Effects) {
        let out_of_service =
            self.config.out_of_service_taint && self.nodes.newest().is_some_and(|node| !node.is_ready());
        let reasons = self.record.reasons.iter().filter(|reason| {
            let expects_change = reason.event.cause.is_unavoidable() || out_of_service;
            let had_node = self.nodes.newest().is_some() || self.node_vanished.is_some();
            reason.stage == Stage::Open || (had_node && reason.keeps_cordoned() && expects_change)
        });
        let began = reasons.map(|reason| reason.since).chain(self.launches.iter().map(|launch| launch.received)).min();
        let state = self.resolver.live_state();
        let Some(began) = began.filter(|_| !matches!(state, Some((InstanceState::Terminated, _)))) else { return };

        let asked = self.resolver.exists.answer.map(|(asked, _)| asked);
        let next = self.resolver.outdated.filter(|outdated| asked.is_none_or(|asked| asked < *outdated));
        // All cases ask at the same ticks of the clock, so that one call answers them all.
        let tick = (asked.unwrap_or(began).as_second() + 5) / FOLLOW_SECONDS * FOLLOW_SECONDS + FOLLOW_SECONDS;
        self.resolver.exists_since(next.unwrap_or(Timestamp::from_second(tick).unwrap_or(Timestamp::MAX)), out);
    }
}
