//! The calls about one lifecycle hook.

use std::time::Duration;

use jiff::Timestamp;

use super::protocol::{Effect, Effects, HookAnswer, HookRequest, HookTimeouts, Report, Step};
use crate::{Heartbeats, Hook, TimeExt, effects::Retry};

/// No hook waits longer in all.
const LONGEST_LIFE: Duration = Duration::from_hours(48);
/// The pause after a heartbeat's first failure, which doubles with each further one.
const HEARTBEAT_PAUSE: Duration = Duration::from_secs(2);
/// The pause after a completion that was refused.
const DENIED_PAUSE: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
pub(super) struct HookCalls {
    token: Option<String>,
    /// Made once: it stays in flight after its answer.
    describe: Retry,
    is_described: bool,
    timeouts: Option<HookTimeouts>,
    heartbeat: Retry,
    heartbeats: HeartbeatState,
    last_heartbeat: Option<Timestamp>,
    /// When this process first sent one. An earlier process will have sent its last within an interval of that.
    first_attempt: Option<Timestamp>,
    complete: Retry,
    completion: Completion,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum HeartbeatState {
    #[default]
    Allowed,
    /// The hook will expire as if there were none.
    Denied,
    /// Auto Scaling has stopped waiting.
    Lapsed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Completion {
    #[default]
    Pending,
    /// Auto Scaling will not take it, as opposed to being out of reach.
    Refused,
    Done,
}

/// Hooks are told apart by group and name alone.
pub fn key(hook: &Hook) -> Hook {
    Hook { to_warm_pool: false, ..hook.clone() }
}

impl HookCalls {
    pub fn add_token(&mut self, token: Option<String>) {
        // Two tokens for one hook are from two trips to the warm pool. Without either, the current one is answered.
        let differ = self.token.is_some() && token.is_some() && self.token != token;
        self.token = token.or(self.token.take()).filter(|_| !differ);
    }

    pub fn into_token(self) -> Option<String> {
        self.token
    }

    pub fn completion(&self) -> Completion {
        self.completion
    }

    /// Whether Auto Scaling has said that it will not tell the timeouts.
    pub fn are_timeouts_withheld(&self) -> bool {
        self.is_described && self.timeouts.is_none()
    }

    pub fn are_heartbeats_denied(&self) -> bool {
        self.heartbeats == HeartbeatState::Denied
    }

    /// A refusal may be put right, but is not worth waiting on for longer than the instance or the hook lasts.
    pub fn give_up_if_refused(&mut self, is_pointless: bool, started: Timestamp, out: &mut Effects) {
        if self.completion == Completion::Refused && (is_pointless || out.due(started.plus(LONGEST_LIFE))) {
            self.completion = Completion::Done;
        }
    }

    /// Its timeouts, once they are known. Until then, asks for them.
    pub fn timeouts(&mut self, hook: &Hook, out: &mut Effects) -> Option<HookTimeouts> {
        if self.describe.start(out) {
            out.emit(Effect::Hook(key(hook), HookRequest::Describe));
        }
        self.timeouts
    }

    pub fn complete(&mut self, hook: &Hook, ready: Option<Timestamp>, delay: Duration, out: &mut Effects) {
        if self.completion != Completion::Done
            && ready.is_some_and(|ready| out.due(ready.plus(delay)))
            && self.complete.start(out)
        {
            out.emit(Effect::Hook(key(hook), HookRequest::Complete(self.token.clone())));
        }
    }

    /// An interval that is too long for the hook would let it expire between two heartbeats.
    fn interval(&self, schedule: Heartbeats) -> Duration {
        self.timeouts.map_or(schedule.interval, |timeouts| schedule.interval.min(timeouts.heartbeat / 2))
    }

    pub fn keep_alive(&mut self, hook: &Hook, started: Timestamp, schedule: Heartbeats, out: &mut Effects) {
        let next = self.last_heartbeat.unwrap_or(started).plus(self.interval(schedule));
        let wanted = self.heartbeats != HeartbeatState::Lapsed
            && self.completion != Completion::Done
            && !out.due(started.plus(schedule.until));
        if wanted && out.due(next) && self.heartbeat.start(out) {
            self.first_attempt.get_or_insert(out.now);
            out.emit(Effect::Hook(key(hook), HookRequest::Heartbeat(self.token.clone())));
        }
    }

    /// Backs off to the interval, but leaves room for more tries before the hook expires.
    fn heartbeat_pause(&self, schedule: Heartbeats, now: Timestamp) -> Duration {
        let interval = self.interval(schedule);
        let last = self.last_heartbeat.or(self.first_attempt.map(|first| first.minus(interval)));
        let expiry = last.zip(self.timeouts).map(|(last, timeouts)| last.plus(timeouts.heartbeat));
        let spare = expiry.filter(|expiry| *expiry > now).map_or(interval, |expiry| expiry.elapsed_since(now) / 2);
        let pause = HEARTBEAT_PAUSE.saturating_mul(2_u32.saturating_pow(self.heartbeat.failures()));
        pause.min(interval).min(spare.max(HEARTBEAT_PAUSE))
    }

    /// When the hook will expire, allowing for the heartbeats that can be expected to work.
    pub fn expiry(&self, started: Timestamp, schedule: Option<Heartbeats>, out: &mut Effects) -> Option<Timestamp> {
        let timeouts = self.timeouts?;
        let last_heartbeat = match schedule {
            Some(schedule) if !self.are_heartbeats_denied() => {
                let interval = self.interval(schedule);
                let inherited = self.first_attempt.map(|first| first.minus(interval).max(started));
                let last = self.last_heartbeat.or(inherited).unwrap_or(started);
                // One throttled heartbeat must not void a budget, so retries get half of the time to spare.
                let patience = interval + timeouts.heartbeat.saturating_sub(interval) / 2;
                let failing = self.heartbeat.failures() > 0 && out.due(last.plus(patience));
                if failing { last } else { started.plus(schedule.until.saturating_sub(interval)) }
            }
            _ => self.last_heartbeat.unwrap_or(started),
        };
        Some(last_heartbeat.plus(timeouts.heartbeat).min(started.plus(timeouts.global)))
    }

    pub fn answered(
        &mut self,
        hook: Hook,
        answer: HookAnswer,
        schedule: Option<Heartbeats>,
        now: Timestamp,
    ) -> Option<Report> {
        match answer {
            HookAnswer::Described(Err(failure)) if !failure.is_refusal() => drop(self.describe.failed()),
            HookAnswer::Described(timeouts) => (self.is_described, self.timeouts) = (true, timeouts.ok().flatten()),
            HookAnswer::Heartbeat(Ok(waiting)) => {
                self.heartbeat.succeeded();
                self.last_heartbeat = Some(now);
                self.heartbeats = if waiting { HeartbeatState::Allowed } else { HeartbeatState::Lapsed };
            }
            HookAnswer::Heartbeat(Err(failure)) => {
                self.heartbeats = if failure.is_refusal() { HeartbeatState::Denied } else { HeartbeatState::Allowed };
                let pause = schedule.map(|schedule| self.heartbeat_pause(schedule, now)).unwrap_or_default();
                return self.heartbeat.failed_for(pause).then_some(Report::Failed(Step::Heartbeat, failure.message));
            }
            HookAnswer::Completed(Ok(in_time)) => {
                self.completion = Completion::Done;
                return Some(Report::HookAnswered { hook, in_time });
            }
            HookAnswer::Completed(Err(failure)) => {
                let refused = failure.is_refusal();
                if self.completion != Completion::Done {
                    self.completion = if refused { Completion::Refused } else { Completion::Pending };
                }
                let is_first = if refused { self.complete.failed_for(DENIED_PAUSE) } else { self.complete.failed() };
                return is_first.then_some(Report::Failed(Step::CompleteHook, failure.message));
            }
        }
        None
    }
}
