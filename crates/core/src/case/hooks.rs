//! Lifecycle hooks: keeping them alive while a drain lasts, and completing them when it is time.

use std::{mem, time::Duration};

use jiff::Timestamp;

use super::{
    Case, Effect, HookAnswer, HookRequest, HookTimeouts, Report, Step,
    effects::{Effects, Retry},
};
use crate::{Cause, Heartbeats, Hook, Reason, Stage, TimeExt};

/// No hook waits longer in all.
const LONGEST_LIFE: Duration = Duration::from_hours(48);
/// The pause after a heartbeat's first failure, which doubles with each further one.
const HEARTBEAT_PAUSE: Duration = Duration::from_secs(2);
/// The pause after a completion that was refused.
const DENIED_PAUSE: Duration = Duration::from_secs(4);

/// The calls about one hook.
#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(super) struct HookCall {
    pub token: Option<String>,
    /// Made once: it stays in flight after its answer.
    describe: Retry,
    timeouts: Option<HookTimeouts>,
    heartbeat: Retry,
    last_heartbeat: Option<Timestamp>,
    /// When this process first sent one. An earlier process will have sent its last within an interval of that.
    first_attempt: Option<Timestamp>,
    /// Heartbeats are denied, so the hook will expire as if there were none.
    heartbeats_denied: bool,
    /// Auto Scaling has stopped waiting.
    lapsed: bool,
    complete: Retry,
    pub answered: bool,
    /// Auto Scaling will not take the answer, as opposed to being out of reach.
    pub answer_refused: bool,
}

/// Hooks are told apart by group and name alone.
pub(super) fn key(hook: &Hook) -> Hook {
    Hook { to_warm_pool: false, ..hook.clone() }
}

impl HookCall {
    /// Its timeouts, once they are known. Until then, asks for them.
    pub fn timeouts(&mut self, hook: &Hook, out: &mut Effects) -> Option<HookTimeouts> {
        if self.describe.start(out) {
            out.emit(Effect::Hook(key(hook), HookRequest::Describe));
        }
        self.timeouts
    }

    pub fn complete(&mut self, hook: &Hook, ready: Option<Timestamp>, delay: Duration, out: &mut Effects) {
        if !self.answered && ready.is_some_and(|ready| out.due(ready.plus(delay))) && self.complete.start(out) {
            out.emit(Effect::Hook(key(hook), HookRequest::Complete(self.token.clone())));
        }
    }

    /// An interval that is too long for the hook would let it expire between two heartbeats.
    fn interval(&self, schedule: Heartbeats) -> Duration {
        self.timeouts.map_or(schedule.interval, |timeouts| schedule.interval.min(timeouts.heartbeat / 2))
    }

    fn keep_alive(&mut self, hook: &Hook, started: Timestamp, schedule: Heartbeats, out: &mut Effects) {
        let next = self.last_heartbeat.unwrap_or(started).plus(self.interval(schedule));
        let wanted = !self.lapsed && !self.answered && !out.due(started.plus(schedule.until));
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
    fn expiry(&self, started: Timestamp, schedule: Option<Heartbeats>, out: &mut Effects) -> Option<Timestamp> {
        let timeouts = self.timeouts?;
        let last_heartbeat = match schedule {
            Some(schedule) if !self.heartbeats_denied => {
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
}

impl Case {
    pub(super) fn expect_hook(&mut self, hook: &Hook, token: Option<String>, is_new: bool) {
        let call = self.hooks.entry(key(hook)).or_default();
        if is_new {
            *call = HookCall::default();
        }
        // Two tokens for one hook are from two trips to the warm pool. Without either, the current one is answered.
        call.token = if call.token.is_some() && token.is_some() && call.token != token {
            None
        } else {
            token.or(call.token.take())
        };
    }

    /// Whether heartbeats keep this hook from expiring.
    pub(super) fn is_kept_alive(&self, hook: &Hook) -> bool {
        self.config.heartbeats.is_some() && self.hooks.get(&key(hook)).is_none_or(|call| !call.heartbeats_denied)
    }

    /// Whether a reason has a hook that is still to be completed.
    pub(super) fn owes_hook(&self, reason: &Reason) -> bool {
        reason
            .event
            .cause
            .terminate_hook()
            .is_some_and(|hook| self.hooks.get(&key(hook)).is_none_or(|call| !call.answered))
    }

    pub(super) fn answer_hooks(&mut self, drained: bool, out: &mut Effects) {
        // On the record, so that neither a drain that starts over nor a new process serves the delay again.
        let delayed =
            !self.config.completion_delay.is_zero() && self.record.at(Stage::Open).any(|it| self.owes_hook(it));
        self.record.finished = self.record.finished.or(drained.then_some(out.now)).filter(|_| delayed);
        let finished = drained.then(|| self.record.finished.unwrap_or(out.now));
        for reason in self.record.reasons.iter_mut().filter(|reason| reason.stage == Stage::Open) {
            let Cause::TerminateHook(hook) = &reason.event.cause else { continue };
            let (call, started) = (self.hooks.entry(key(hook)).or_default(), reason.event.sent);
            if self.nodes.newest().is_some() {
                call.timeouts(hook, out);
            }
            if let Some(schedule) = self.config.heartbeats {
                call.keep_alive(hook, started, schedule, out);
            }
            // A record may be forged, and its made-up hooks must not use up the account's rate limit.
            let own_group = self.resolver.facts().and_then(|facts| facts.group.as_ref());
            call.answered |= call.answer_refused && own_group.is_some_and(|group| *group != hook.group);
            // A refusal may be put right, but is not worth waiting on for longer than the instance.
            call.answered |= call.answer_refused && (self.resolver.is_gone() || out.due(started.plus(LONGEST_LIFE)));
            let ready = finished.map(|finished| finished.max(reason.since).min(out.now));
            call.complete(hook, ready, self.config.completion_delay, out);
            let expiry = call.expiry(started, self.config.heartbeats, out).or(reason.event.deadline);
            if mem::replace(&mut reason.event.deadline, expiry) != expiry {
                out.again();
            }
        }
    }

    pub(super) fn hook_answered(&mut self, hook: &Hook, answer: HookAnswer, now: Timestamp) {
        let Some(call) = self.hooks.get_mut(hook) else { return };
        let (first, step, failure) = match answer {
            HookAnswer::Described(Err(failure)) if !failure.is_refusal() => {
                call.describe.failed();
                return;
            }
            HookAnswer::Described(timeouts) => {
                call.timeouts = timeouts.ok().flatten();
                return;
            }
            HookAnswer::Heartbeat(Ok(waiting)) => {
                call.heartbeat.succeeded();
                (call.last_heartbeat, call.lapsed, call.heartbeats_denied) = (Some(now), !waiting, false);
                return;
            }
            HookAnswer::Completed(Ok(in_time)) => {
                call.answered = true;
                return self.reports.push(Report::HookAnswered { hook: hook.clone(), in_time });
            }
            HookAnswer::Heartbeat(Err(failure)) => {
                call.heartbeats_denied = failure.is_refusal();
                let pause = self.config.heartbeats.map(|schedule| call.heartbeat_pause(schedule, now));
                (call.heartbeat.failed_for(pause.unwrap_or_default()), Step::Heartbeat, failure)
            }
            HookAnswer::Completed(Err(failure)) => {
                call.answer_refused = failure.is_refusal();
                let first =
                    if call.answer_refused { call.complete.failed_for(DENIED_PAUSE) } else { call.complete.failed() };
                (first, Step::CompleteHook, failure)
            }
        };
        if first {
            self.reports.push(Report::Failed(step, failure.message));
        }
    }
}
