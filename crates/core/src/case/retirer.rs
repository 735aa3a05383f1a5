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
    protocol::{Effect, Effects, GroupRequest, Report, Step},
    retirement_calls::{Call, RetirementCalls},
    state::NodeState,
};
use crate::{
    CallResult, Cause, DisruptionReason, FailureKind, Phase, Reason, Stage, TimeExt,
    policy::{Directive, GateCall, GateStage, RetirementSpec},
};

/// The least time that a new process has to stop the pods, before it forces the end of a drain that it has resumed.
const RESUMED_DRAIN: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Retirer {
    calls: RetirementCalls,
    /// When this process was first told to proceed. It evicted nothing before.
    directed: Option<Timestamp>,
    waiting_for: Option<String>,
}

impl Retirer {
    pub fn answered(&mut self, answer: CallResult<bool>, now: Timestamp) -> Option<Report> {
        self.calls.answered(answer, now)
    }

    pub fn is_idle(&self, state: &NodeState) -> bool {
        state.retirement().is_none() || self.calls.is_done()
    }

    /// Whether the instance may be in Standby with no policy to see it through.
    pub fn is_stranded(&self) -> bool {
        self.calls.is_making(Call::Release) && self.calls.error().is_some_and(|it| it.kind != FailureKind::Busy)
    }

    pub fn waiting_for(&self) -> Option<&str> {
        self.waiting_for.as_deref()
    }

    /// Takes the next step of the retirement, if there is one. Returns whether its reason has changed.
    pub fn step(&mut self, state: &mut NodeState, hosts_controller: bool, out: &mut Effects) -> bool {
        self.waiting_for = None;
        let Some(mut reason) = state.retirement().cloned() else {
            self.calls.forget_answer();
            return false;
        };
        match state.directive() {
            _ if !state.config().policies => self.withdraw(&mut reason, state, out),
            // Until the planner has spoken, everything stays as it is.
            None => {}
            Some(Directive::Queue) if reason.phase() == Some(Phase::Queued) => {}
            // One that is sent back to the queue starts over.
            Some(Directive::Queue | Directive::Withdraw) => self.withdraw(&mut reason, state, out),
            Some(Directive::Suspend(until)) => {
                step_back(&mut reason, out.now);
                self.calls.forget_consent();
                self.waiting_for = Some(until.clone());
            }
            Some(Directive::Proceed(spec)) => self.proceed(&mut reason, spec, state, hosts_controller, out),
        }
        state.update(reason)
    }

    fn proceed(
        &mut self,
        reason: &mut Reason,
        spec: &RetirementSpec,
        state: &NodeState,
        hosts_controller: bool,
        out: &mut Effects,
    ) {
        let (recorded, directed) = (is_recorded(reason, state), *self.directed.get_or_insert(out.now));
        let group = |request: fn(String) -> GroupRequest| move || Effect::Group(request(spec.group.clone()));
        let uncordoned = state.nodes().registered().any(|known| !known.node.unschedulable);
        let next = match reason.phase().unwrap_or(Phase::Queued) {
            Phase::Queued => {
                if let Cause::Retirement(retirement) = &mut reason.event.cause {
                    (retirement.why, retirement.launch_first) = (spec.why, spec.launch_first);
                }
                out.emit(Report::Accepted(reason.event.clone()));
                Phase::Admitted
            }
            // It was called off and admitted for another reason in one pass, and must not go on by the old one's steps.
            Phase::Admitted | Phase::Settling
                if reason.event.cause.retirement().is_some_and(|it| it.why != spec.why) =>
            {
                Phase::Queued
            }
            // The planner has yet to see that it has joined after all.
            _ if spec.why == DisruptionReason::NeverJoined && state.node().is_some() => return,
            // The planner goes by the newest Node's record, which another instance's kubelet may have made up.
            Phase::Admitted if spec.why == DisruptionReason::Interrupted && is_at_work(state) => return,
            Phase::Admitted if spec.why.is_removal() => Phase::Settling,
            Phase::Settling if spec.confirmed => Phase::BeforeDrain,
            Phase::Settling => return self.wait("a second look at the tainted node"),
            Phase::Admitted if spec.launch_first => Phase::Launching,
            Phase::Launching if spec.launch_first && !is_lost(state) => {
                let lacks = spec.replacement_lacks.as_deref();
                if lacks.is_some() {
                    self.calls.doubt_standby(out);
                }
                let entered =
                    recorded && self.calls.outcome(Call::Standby, out, group(GroupRequest::EnterStandby)).is_some();
                if let Some(refusal) = self.calls.error().filter(|it| it.is_refusal() && state.is_doomed()) {
                    // Pods must not be held for a launch that nobody has asked for.
                    out.emit(Report::NotInStandby(refusal.message.clone()));
                    if let Cause::Retirement(retirement) = &mut reason.event.cause {
                        retirement.launch_first = false;
                    }
                } else if !entered || lacks.is_some() {
                    return self.wait(lacks.unwrap_or("the instance to enter Standby"));
                }
                Phase::BeforeDrain
            }
            Phase::Admitted | Phase::Launching => Phase::BeforeDrain,
            Phase::BeforeDrain if self.passes(GateStage::BeforeDrain, reason, spec, state, out) => Phase::Draining,
            Phase::Draining if reason.stage == Stage::Settled => Phase::AfterDrain,
            Phase::Draining => {
                let end = |limit: Duration| reason.since.plus(limit).max(directed.plus(limit.min(RESUMED_DRAIN)));
                reason.event.deadline = spec.force_after.map(end);
                if !reason.event.deadline.is_some_and(|deadline| out.due(deadline)) {
                    return;
                }
                out.emit(Report::StoppedWaiting("the drain".to_owned()));
                Phase::AfterDrain
            }
            // Pods may have landed since.
            Phase::AfterDrain | Phase::Terminating if uncordoned && !self.calls.is_done() => Phase::Draining,
            Phase::AfterDrain if self.passes(GateStage::AfterDrain, reason, spec, state, out) => Phase::Terminating,
            // The controller's own pod goes first, and its successor terminates the instance.
            Phase::Terminating if recorded && !hosts_controller => {
                let request = if spec.why.is_removal() { GroupRequest::Remove } else { GroupRequest::Terminate };
                if (!spec.why.is_removal() || self.can_trust_reads(reason, state, out))
                    && self.calls.outcome(Call::Terminate, out, group(request)).is_none()
                    && self.calls.error().is_some()
                {
                    self.wait("the instance's termination");
                }
                return;
            }
            _ => return,
        };
        enter(reason, next, out.now);
    }

    fn passes(
        &mut self,
        place: GateStage,
        reason: &Reason,
        spec: &RetirementSpec,
        state: &NodeState,
        out: &mut Effects,
    ) -> bool {
        let (gate, name) = match place {
            GateStage::BeforeDrain => (&spec.before_drain, "the beforeDrain gate"),
            GateStage::AfterDrain | GateStage::AfterTermination => (&spec.after_drain, "the afterDrain gate"),
        };
        let (Some(gate), Some(retirement)) = (gate, reason.event.cause.retirement()) else { return true };
        let since = reason.since.max(spec.resumed.unwrap_or(reason.since));
        if gate.patience().is_some_and(|patience| out.due(since.plus(patience))) {
            out.emit(Report::StoppedWaiting(name.to_owned()));
            return true;
        }
        let ask = || {
            Effect::Gate(Box::new(GateCall {
                gate: gate.clone(),
                stage: place,
                policy: retirement.policy.clone(),
                group: spec.group.clone(),
                instance_id: state.record().instance.clone(),
                node: state.node().map(|node| node.name.clone()),
                reason: spec.why,
            }))
        };
        let passed = self.calls.outcome(Call::Gate(place), out, ask).is_some();
        if !passed {
            self.wait(name);
        }
        passed
    }

    /// Ends the retirement, once the instance is known to be back in service. One that is leaving stays marked.
    fn withdraw(&mut self, reason: &mut Reason, state: &NodeState, out: &mut Effects) {
        let Some(retirement) = reason.event.cause.retirement() else { return };
        let standby = retirement.launch_first && retirement.phase >= Phase::Launching;
        if self.calls.is_done() {
            return;
        }
        if standby || retirement.phase == Phase::Terminating {
            if !self.calls.is_making(Call::Release) && !self.can_trust_reads(reason, state, out) {
                return;
            }
            // Leaving Standby would raise the desired capacity for good, for an instance that is about to be lost.
            let from_standby = standby && retirement.why != DisruptionReason::Interrupted;
            match self.calls.outcome(Call::Release, out, || Effect::Group(GroupRequest::Release { from_standby })) {
                Some(true) if standby && !from_standby => {
                    let why = "EC2 is reclaiming it, and no policy is left to terminate it".to_owned();
                    out.emit(Report::Failed(Step::Release, why));
                }
                Some(true) => {}
                Some(false) => return,
                None => {
                    // Meanwhile the node can at least work.
                    let is_refused = self.calls.error().is_some_and(|it| it.kind == FailureKind::Rejected);
                    let stays = standby && is_refused && retirement.phase == Phase::Terminating;
                    if stays || matches!(retirement.phase, Phase::Draining | Phase::AfterDrain) {
                        enter(reason, Phase::Launching, out.now);
                    }
                    return self.wait("the instance to return to service");
                }
            }
        }
        reason.enter(Stage::Ended, out.now);
    }

    fn wait(&mut self, what: &str) {
        self.waiting_for = Some(self.calls.error().map_or_else(|| what.to_owned(), |error| format!("{what}: {error}")));
    }

    fn can_trust_reads(&self, reason: &Reason, state: &NodeState, out: &mut Effects) -> bool {
        self.calls.can_trust_reads(state.opened().filter(|opened| reason.since < *opened), out)
    }
}

/// Whether the instance has died and its Node is gone, with the record from which the planner would learn that.
/// Waiting then serves nobody, and no health check takes an instance out of Standby.
fn is_lost(state: &NodeState) -> bool {
    let doomed = || state.record().reasons.iter().any(Reason::dooms_node);
    state.node().is_none() && (state.instance().is_off() || doomed())
}

fn is_at_work(state: &NodeState) -> bool {
    !state.is_doomed() && state.nodes().registered().any(|known| known.node.is_ready())
}

fn is_recorded(reason: &Reason, state: &NodeState) -> bool {
    state.node().is_none_or(|node| {
        node.stored
            .record()
            .and_then(|stored| stored.find(&reason.event))
            .is_some_and(|stored| stored.since == reason.since)
    })
}

/// Puts a suspended retirement's node back to work. A removal starts over, as its pods may not fit elsewhere later.
fn step_back(reason: &mut Reason, now: Timestamp) {
    let Some(retirement) = reason.event.cause.retirement() else { return };
    let start = if retirement.why.is_removal() { Phase::Admitted } else { Phase::BeforeDrain };
    if start < retirement.phase && retirement.phase < Phase::Terminating {
        enter(reason, start, now);
    }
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
