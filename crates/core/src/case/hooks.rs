//! Lifecycle hooks: keeping them alive while a drain lasts, and completing them when it is time.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    hook::{Completion, HookCalls, key},
    protocol::{Effects, HookAnswer, Report},
    state::NodeState,
};
use crate::{Config, Hook, InstanceEvent, Reason, Stage};

#[derive(Debug, Default)]
pub(super) struct Hooks {
    calls: BTreeMap<Hook, HookCalls>,
}

impl Hooks {
    pub fn calls(&mut self, hook: &Hook) -> &mut HookCalls {
        self.calls.entry(key(hook)).or_default()
    }

    /// Notes a lifecycle action. One that `is_new` starts afresh.
    pub fn expect(&mut self, hook: &Hook, token: Option<String>, is_new: bool) {
        if is_new {
            self.forget(hook);
        }
        self.calls(hook).add_token(token);
    }

    /// Returns its token.
    pub fn forget(&mut self, hook: &Hook) -> Option<String> {
        self.calls.remove(&key(hook))?.into_token()
    }

    pub fn answered(&mut self, hook: Hook, answer: HookAnswer, config: &Config, now: Timestamp) -> Option<Report> {
        self.calls.get_mut(&hook)?.answered(hook, answer, config.heartbeats, now)
    }

    pub fn allows_heartbeats(&self, hook: &Hook) -> bool {
        self.calls.get(&key(hook)).is_none_or(|calls| !calls.are_heartbeats_denied())
    }

    /// Whether a reason has a hook that is still to be completed.
    pub fn owes(&self, reason: &Reason) -> bool {
        let is_owed = |hook| self.calls.get(&key(hook)).is_none_or(|calls| calls.completion() != Completion::Done);
        reason.event.cause.terminate_hook().is_some_and(is_owed)
    }

    /// Whether a reason has a hook whose deadline may yet be learnt.
    pub fn may_tell_deadline(&self, reason: &Reason) -> bool {
        let may_tell = |hook| !self.calls.get(&key(hook)).is_some_and(HookCalls::are_timeouts_withheld);
        reason.event.cause.terminate_hook().is_some_and(may_tell)
    }

    /// Tends the terminate hooks. Returns whether a deadline has moved.
    pub fn step(&mut self, state: &mut NodeState, is_finished: bool, out: &mut Effects) -> bool {
        let Config { completion_delay, heartbeats, .. } = *state.config();
        // On the record, so that neither a drain that starts over nor a new process serves the delay again.
        let delayed = !completion_delay.is_zero() && state.record().at(Stage::Open).any(|it| self.owes(it));
        let recorded = state.progress_mut().finished;
        *recorded = recorded.or(is_finished.then_some(out.now)).filter(|_| delayed);
        let finished = is_finished.then(|| recorded.unwrap_or(out.now));
        let mut moved = Vec::new();
        for reason in state.record().at(Stage::Open) {
            let Some(hook) = reason.event.cause.terminate_hook() else { continue };
            let (calls, started) = (self.calls(hook), reason.event.sent);
            if state.node().is_some() {
                calls.timeouts(hook, out);
            }
            if let Some(schedule) = heartbeats {
                calls.keep_alive(hook, started, schedule, out);
            }
            // A record may be forged, and its made-up hooks must not use up the account's rate limit.
            let own_group = state.instance().info().and_then(|info| info.group.as_ref());
            let is_foreign = own_group.is_some_and(|group| *group != hook.group);
            calls.give_up_if_refused(is_foreign || state.instance().is_gone(), started, out);
            let ready = finished.map(|finished| finished.max(reason.since).min(out.now));
            calls.complete(hook, ready, completion_delay, out);
            let deadline = calls.expiry(started, heartbeats, out).or(reason.event.deadline);
            if deadline != reason.event.deadline {
                moved.push(Reason { event: InstanceEvent { deadline, ..reason.event.clone() }, ..reason.clone() });
            }
        }
        moved.into_iter().fold(false, |changed, reason| state.update(reason) | changed)
    }
}
