//! The calls that a retirement makes to Auto Scaling and to gates, one at a time.

use std::time::Duration;

use jiff::Timestamp;

use super::protocol::{Effect, Effects, Report, Step};
use crate::{CallResult, Failure, FailureKind, Outcome, TimeExt, effects::Retry, policy::GateStage};

/// The pause after a gate's refusal, or Auto Scaling's.
const PAUSE: Duration = Duration::from_secs(2);
/// How long an instance that waits for its replacement is trusted to be in Standby.
const STANDBY_TRUST: Duration = Duration::from_secs(30);

/// How long Auto Scaling is given to show a call's effect. Going by an older state could shrink a group twice, or
/// leave an instance in Standby.
const CONSISTENCY: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct RetirementCalls {
    /// The call that the current step takes. Only one is ever in flight.
    call: Option<Call>,
    retry: Retry,
    /// The last call that succeeded, and what it said.
    done: Option<(Call, bool)>,
    /// When the last call began.
    called: Timestamp,
    error: Option<Failure>,
    /// When a call last failed in a way that does not tell whether it took effect.
    unanswered: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Standby,
    Gate(GateStage),
    Terminate,
    Release,
}

impl RetirementCalls {
    /// The answer to a call, once there is one. Until then, makes the call.
    pub fn outcome(&mut self, call: Call, out: &mut Effects, effect: impl FnOnce() -> Effect) -> Option<bool> {
        if let Some((_, answer)) = self.done.filter(|(done, _)| *done == call) {
            return Some(answer);
        }
        if self.call != Some(call) && !self.retry.is_in_flight() {
            (self.call, self.retry, self.error) = (Some(call), Retry::default(), None);
        }
        if self.retry.start(out) {
            self.called = out.now;
            out.emit(effect());
        }
        None
    }

    /// Has the call for Standby made again now and then. The instance may have been in no state to enter it, or have
    /// been taken out since.
    pub fn doubt_standby(&mut self, out: &mut Effects) {
        self.done.take_if(|(call, _)| *call == Call::Standby && out.due(self.called.plus(STANDBY_TRUST)));
    }

    /// Whether the instance is known to be on its way out.
    pub fn is_done(&self) -> bool {
        matches!(self.done, Some((Call::Terminate, _) | (Call::Release, false)))
    }

    pub fn forget_answer(&mut self) {
        self.done = None;
    }

    /// Has a gate that has agreed asked again, since the node has been at work meanwhile.
    pub fn forget_consent(&mut self) {
        self.done.take_if(|(call, _)| matches!(call, Call::Gate(_)));
    }

    pub fn is_making(&self, call: Call) -> bool {
        self.call == Some(call)
    }

    /// Why the call that is being made last failed.
    pub fn error(&self) -> Option<&Failure> {
        self.error.as_ref()
    }

    /// Whether Auto Scaling has had time to show a call whose answer was lost, or that an earlier process made before
    /// the time at which this one `inherited` the step.
    pub fn can_trust_reads(&self, inherited: Option<Timestamp>, out: &mut Effects) -> bool {
        inherited.max(self.unanswered).is_none_or(|since| out.due(since.plus(CONSISTENCY)))
    }

    pub fn answered(&mut self, answer: CallResult<bool>, now: Timestamp) -> Option<Report> {
        let call = self.call.filter(|_| self.retry.is_in_flight())?;
        match answer {
            Ok(answer) => {
                (self.done, self.call, self.error) = (Some((call, answer)), None, None);
                self.retry.succeeded();
                match call {
                    Call::Standby if answer => Some(Report::InStandby),
                    Call::Terminate if answer => Some(Report::Outcome(Outcome::Terminated, None)),
                    _ => None,
                }
            }
            Err(failure) => {
                let step = if call == Call::Release { Step::Release } else { Step::Retire };
                // A whole batch that is throttled or denied must leave the account's rate limit to hooks.
                let backs_off = !matches!(call, Call::Gate(_)) && failure.kind != FailureKind::Unavailable;
                let doublings = if backs_off { self.retry.failures().min(3) } else { 0 };
                self.retry.failed_for(PAUSE * (1 << doublings));
                let is_fault = |failure: &Failure| failure.kind != FailureKind::Busy;
                let is_news = is_fault(&failure) && !self.error.as_ref().is_some_and(is_fault);
                let report =
                    (is_news && !matches!(call, Call::Gate(_))).then(|| Report::Failed(step, failure.message.clone()));
                self.unanswered = Some(now).filter(|_| failure.kind == FailureKind::Unavailable);
                self.error = Some(failure);
                report
            }
        }
    }
}
