//! The steps around the drain when vacate itself retires an instance.
//!
//! ```text
//! Queued ─ Admitted ─ Launching or Settling ─ BeforeDrain ─┬─ Draining ─┬─ AfterDrain ─ Terminating
//!                 the reason is scheduled                  │    open    │         settled
//! ```
//!
//! Each step is on the Node before its call is made, and each call first reads whether it is still needed.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Case, Effect, GroupRequest, Report, Step,
    effects::{Effects, Retry},
};
use crate::{
    CallResult, Cause, DisruptionReason, Failure, FailureKind, Outcome, Phase, Reason, Stage, TimeExt,
    policy::{Directive, Gate, GateCall, GateStage, RetirementSpec},
};

/// The pause after a gate's refusal, or Auto Scaling's.
const PAUSE: Duration = Duration::from_secs(2);
/// How long an instance that waits for its replacement is trusted to be in Standby.
const STANDBY_TRUST: Duration = Duration::from_secs(30);

/// How long Auto Scaling is given to show a call's effect. Going by an older state could shrink a group twice, or
/// leave an instance in Standby.
const CONSISTENCY: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Retiring {
    /// None until the planner has spoken. A drain under way goes on meanwhile, but nothing else does.
    pub directive: Option<Directive>,
    /// The call that the current step takes. Only one is ever in flight.
    call: Option<Call>,
    attempt: Retry,
    /// The last call that succeeded, and what it said.
    done: Option<(Call, bool)>,
    /// When the last call began.
    called: Timestamp,
    error: Option<Failure>,
    /// When a call last failed in a way that does not tell whether it took effect.
    unanswered: Option<Timestamp>,
    pub waiting_for: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    Standby,
    Gate(GateStage),
    Terminate,
    Release,
}

impl Retiring {
    /// The answer to a call, once there is one. Until then, makes the call.
    fn outcome(&mut self, call: Call, out: &mut Effects, effect: impl FnOnce() -> Effect) -> Option<bool> {
        if let Some((_, answer)) = self.done.filter(|(done, _)| *done == call) {
            return Some(answer);
        }
        if self.call != Some(call) && !self.attempt.is_in_flight() {
            (self.call, self.attempt, self.error) = (Some(call), Retry::default(), None);
        }
        if self.attempt.start(out) {
            self.called = out.now;
            out.emit(effect());
        }
        None
    }

    /// Has the call for Standby made again now and then. The instance may have been in no state to enter it, or have
    /// been taken out since.
    fn doubt_standby(&mut self, out: &mut Effects) {
        self.done.take_if(|(call, _)| *call == Call::Standby && out.due(self.called.plus(STANDBY_TRUST)));
    }

    fn wait(&mut self, what: &str) {
        self.waiting_for =
            Some(self.error.as_ref().map_or_else(|| what.to_owned(), |error| format!("{what}: {error}")));
    }

    fn mandate(&self) -> Option<&RetirementSpec> {
        match &self.directive {
            Some(Directive::Proceed(mandate)) => Some(mandate),
            _ => None,
        }
    }

    /// Whether the policy has the drain end by force at its deadline.
    pub fn is_forced(&self) -> bool {
        self.mandate().is_some_and(|mandate| mandate.force_after.is_some())
    }

    /// Whether the instance is known to be on its way out.
    pub fn is_done(&self) -> bool {
        matches!(self.done, Some((Call::Terminate, _) | (Call::Release, false)))
    }
}

impl Case {
    pub(super) fn retirement_answered(&mut self, answer: CallResult<bool>, now: Timestamp) {
        let retiring = &mut self.retiring;
        let Some(call) = retiring.call.filter(|_| retiring.attempt.is_in_flight()) else { return };
        match answer {
            Ok(answer) => {
                (retiring.done, retiring.call, retiring.error) = (Some((call, answer)), None, None);
                retiring.attempt.succeeded();
                self.reports.extend(match call {
                    Call::Standby if answer => Some(Report::InStandby),
                    Call::Terminate if answer => Some(Report::Outcome(Outcome::Terminated, None)),
                    _ => None,
                });
            }
            Err(failure) => {
                let step = if call == Call::Release { Step::Release } else { Step::Retire };
                // A whole batch that is throttled or denied must leave the account's rate limit to hooks.
                let backs_off = !matches!(call, Call::Gate(_)) && failure.kind != FailureKind::Unavailable;
                let doublings = if backs_off { retiring.attempt.failures().min(3) } else { 0 };
                retiring.attempt.failed_for(PAUSE * (1 << doublings));
                let is_fault = |failure: &Failure| failure.kind != FailureKind::Busy;
                if is_fault(&failure)
                    && !retiring.error.as_ref().is_some_and(is_fault)
                    && !matches!(call, Call::Gate(_))
                {
                    self.reports.push(Report::Failed(step, failure.message.clone()));
                }
                retiring.unanswered = Some(now).filter(|_| failure.kind == FailureKind::Unavailable);
                retiring.error = Some(failure);
            }
        }
    }

    /// Where the retirement is among the reasons, unless it has ended.
    pub(super) fn retirement(&self) -> Option<usize> {
        self.record
            .reasons
            .iter()
            .position(|reason| reason.stage != Stage::Ended && reason.event.cause.retirement().is_some())
    }

    /// Whether the node is to be cordoned ahead of its drain; none until the planner has spoken.
    pub(super) fn wants_early_cordon(&self) -> Option<bool> {
        if self.retirement().is_none() || !self.config.policies {
            return Some(false);
        }
        let directive = self.retiring.directive.as_ref()?;
        Some(*directive == Directive::Queue || self.retiring.mandate().is_some_and(|mandate| mandate.early_cordon))
    }

    /// Whether the instance may be in Standby with no policy to see it through.
    pub fn is_stranded(&self) -> bool {
        self.retiring.call == Some(Call::Release)
            && self.retiring.error.as_ref().is_some_and(|failure| failure.kind != FailureKind::Busy)
    }

    /// Takes the next step of the retirement, if there is one.
    pub(super) fn retire(&mut self, out: &mut Effects) {
        self.retiring.waiting_for = None;
        let Some(at) = self.retirement() else {
            self.retiring.done = None;
            return;
        };
        let mut reason = self.record.reasons[at].clone();
        match self.retiring.directive.clone() {
            _ if !self.config.policies => self.withdraw_retirement(&mut reason, out),
            None => {}
            Some(Directive::Queue) if phase(&reason) == Phase::Queued => {}
            // One that is sent back to the queue starts over.
            Some(Directive::Queue | Directive::Withdraw) => self.withdraw_retirement(&mut reason, out),
            Some(Directive::Suspend(until)) => {
                if matches!(phase(&reason), Phase::Draining | Phase::AfterDrain) {
                    enter(&mut reason, Phase::BeforeDrain, out.now);
                }
                self.retiring.waiting_for = Some(until);
            }
            Some(Directive::Proceed(mandate)) => self.proceed(&mut reason, &mandate, out),
        }
        if reason != self.record.reasons[at] {
            self.record.reasons[at] = reason;
            out.again();
        }
    }

    fn proceed(&mut self, reason: &mut Reason, mandate: &RetirementSpec, out: &mut Effects) {
        let recorded = self.is_recorded(reason);
        let group = |request: fn(String) -> GroupRequest| move || Effect::Group(request(mandate.group.clone()));
        let uncordoned = self.nodes.registered().any(|entry| !entry.node.unschedulable);
        let next = match phase(reason) {
            Phase::Queued => {
                if let Cause::Retirement(retirement) = &mut reason.event.cause {
                    (retirement.why, retirement.launch_first) = (mandate.why, mandate.launch_first);
                }
                out.report(Report::Accepted(reason.event.clone()));
                Phase::Admitted
            }
            // The planner has yet to see that it has joined after all.
            _ if mandate.why == DisruptionReason::NeverJoined && self.nodes.newest().is_some() => return,
            Phase::Admitted if mandate.why.is_removal() => Phase::Settling,
            Phase::Settling if mandate.confirmed => Phase::BeforeDrain,
            Phase::Settling => return self.retiring.wait("a second look at the tainted node"),
            Phase::Admitted if mandate.launch_first => Phase::Launching,
            Phase::Launching if mandate.launch_first && !self.is_lost() => {
                let lacks = mandate.replacement_lacks.as_deref();
                if lacks.is_some() {
                    self.retiring.doubt_standby(out);
                }
                let entered =
                    recorded && self.retiring.outcome(Call::Standby, out, group(GroupRequest::EnterStandby)).is_some();
                if !entered || lacks.is_some() {
                    return self.retiring.wait(lacks.unwrap_or("the instance to enter Standby"));
                }
                Phase::BeforeDrain
            }
            Phase::Admitted | Phase::Launching => Phase::BeforeDrain,
            Phase::BeforeDrain
                if self.passes(GateStage::BeforeDrain, mandate.before_drain.as_ref(), reason, mandate, out) =>
            {
                Phase::Draining
            }
            Phase::Draining if reason.stage == Stage::Settled => Phase::AfterDrain,
            Phase::Draining => {
                reason.event.deadline = mandate.force_after.map(|limit| reason.since.plus(limit));
                if !reason.event.deadline.is_some_and(|deadline| out.due(deadline)) {
                    return;
                }
                out.report(Report::StoppedWaiting("the drain".to_owned()));
                Phase::AfterDrain
            }
            // Pods may have landed since.
            Phase::AfterDrain | Phase::Terminating if uncordoned && !self.retiring.is_done() => Phase::Draining,
            Phase::AfterDrain
                if self.passes(GateStage::AfterDrain, mandate.after_drain.as_ref(), reason, mandate, out) =>
            {
                Phase::Terminating
            }
            // The controller's own pod goes first, and its successor terminates the instance.
            Phase::Terminating if recorded && self.drain.as_ref().is_none_or(|drain| !drain.hosts_controller()) => {
                let request = if mandate.why.is_removal() { GroupRequest::Remove } else { GroupRequest::Terminate };
                if (!mandate.why.is_removal() || self.can_trust_reads(reason, out))
                    && self.retiring.outcome(Call::Terminate, out, group(request)).is_none()
                    && self.retiring.error.is_some()
                {
                    self.retiring.wait("the instance's termination");
                }
                return;
            }
            _ => return,
        };
        enter(reason, next, out.now);
    }

    fn passes(
        &mut self,
        stage: GateStage,
        gate: Option<&Gate>,
        reason: &Reason,
        mandate: &RetirementSpec,
        out: &mut Effects,
    ) -> bool {
        let (Some(gate), Some(retirement)) = (gate, reason.event.cause.retirement()) else { return true };
        let name = if stage == GateStage::BeforeDrain { "the beforeDrain gate" } else { "the afterDrain gate" };
        if gate.patience().is_some_and(|patience| out.due(reason.since.plus(patience))) {
            out.report(Report::StoppedWaiting(name.to_owned()));
            return true;
        }
        let ask = || {
            Effect::Gate(Box::new(GateCall {
                gate: gate.clone(),
                stage,
                policy: retirement.policy.clone(),
                group: mandate.group.clone(),
                instance_id: self.record.instance.clone(),
                node: self.nodes.newest().map(|node| node.name.clone()),
                reason: mandate.why,
            }))
        };
        let passed = self.retiring.outcome(Call::Gate(stage), out, ask).is_some();
        if !passed {
            self.retiring.wait(name);
        }
        passed
    }

    /// Ends the retirement, once the instance is known to be back in service. One that is leaving stays marked.
    fn withdraw_retirement(&mut self, reason: &mut Reason, out: &mut Effects) {
        let Some(retirement) = reason.event.cause.retirement() else { return };
        let standby = retirement.launch_first && retirement.phase >= Phase::Launching;
        if self.retiring.is_done() {
            return;
        }
        if standby || retirement.phase == Phase::Terminating {
            if self.retiring.call != Some(Call::Release) && !self.can_trust_reads(reason, out) {
                return;
            }
            match self
                .retiring
                .outcome(Call::Release, out, || Effect::Group(GroupRequest::Release { from_standby: standby }))
            {
                Some(true) => {}
                Some(false) => return,
                None => {
                    // Meanwhile the node can at least work.
                    let is_refused = self.retiring.error.as_ref().is_some_and(|it| it.kind == FailureKind::Rejected);
                    let stays = standby && is_refused && retirement.phase == Phase::Terminating;
                    if stays || matches!(retirement.phase, Phase::Draining | Phase::AfterDrain) {
                        enter(reason, Phase::Launching, out.now);
                    }
                    return self.retiring.wait("the instance to return to service");
                }
            }
        }
        reason.enter(Stage::Ended, out.now);
    }

    /// Whether the policy has had the instance terminated with its drain unfinished. The hooks that this fires must
    /// not wait for the same pods all over again.
    pub(super) fn is_forced_out(&self) -> bool {
        self.retiring.is_forced()
            && self.record.at(Stage::Settled).any(|reason| phase(reason) == Phase::Terminating)
            && !self.record.reported.contains(&Outcome::Drained)
    }

    /// Whether the instance has died and its Node is gone, with the record from which the planner would learn that.
    /// Waiting then serves nobody, and no health check takes an instance out of Standby.
    fn is_lost(&self) -> bool {
        let doomed =
            || self.record.reasons.iter().any(|reason| reason.keeps_cordoned() && reason.event.cause.is_unavoidable());
        self.nodes.newest().is_none() && (self.resolver.is_off() || doomed())
    }

    /// Whether Auto Scaling has had time to show a call that an earlier process made, or whose answer was lost.
    fn can_trust_reads(&self, reason: &Reason, out: &mut Effects) -> bool {
        let inherited = self.opened.filter(|opened| reason.since < *opened);
        inherited.max(self.retiring.unanswered).is_none_or(|since| out.due(since.plus(CONSISTENCY)))
    }

    fn is_recorded(&self, reason: &Reason) -> bool {
        self.nodes.newest().is_none_or(|node| {
            node.stored
                .record()
                .and_then(|stored| stored.find(&reason.event))
                .is_some_and(|stored| stored.since == reason.since)
        })
    }
}

fn phase(reason: &Reason) -> Phase {
    reason.event.cause.retirement().map_or(Phase::Queued, |retirement| retirement.phase)
}

fn enter(reason: &mut Reason, phase: Phase, now: Timestamp) {
    if let Cause::Retirement(retirement) = &mut reason.event.cause {
        retirement.phase = phase;
    }
    let stage = match phase {
        Phase::Draining => Stage::Open,
        _ if phase < Phase::Draining => Stage::Scheduled,
        _ => Stage::Settled,
    };
    reason.event.deadline = None;
    reason.restart(stage, now);
}
