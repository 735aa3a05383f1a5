//! What EC2 says about the instance, and when it must be asked again.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    protocol::{Effect, Effects},
    question::Question,
};
use crate::{
    CallResult, FailureKind, InstanceEvent, InstanceInfo, InstanceState, TimeExt, model::instance::CLOCK_SLACK,
};

/// How long EC2, which is eventually consistent, may deny that a new instance exists.
pub(super) const CONSISTENCY: Duration = Duration::from_secs(60);
const CONSISTENCY_RETRY: Duration = Duration::from_secs(2);
/// How often EC2 is asked about an instance that is expected to change state.
const FOLLOW_SECONDS: i64 = 15;

#[derive(Debug, Default)]
pub(super) struct InstanceView {
    info: Option<Arc<InstanceInfo>>,
    /// Does EC2 know the instance?
    exists: Question<bool>,
    /// When EC2 was last asked, if its answer left the instance out.
    omitted: Option<Timestamp>,
    /// Something happened at this time that EC2 should be asked about.
    outdated: Option<Timestamp>,
    /// A Node has shown a new boot at this time, which may be that of another instance.
    doubted: Option<Timestamp>,
    /// A Node seems to be this instance's, although its provider id does not say so. Only EC2 can confirm that.
    resuming: Option<Timestamp>,
}

impl InstanceView {
    pub fn info(&self) -> Option<&Arc<InstanceInfo>> {
        self.info.as_ref()
    }

    pub fn remember(&mut self, info: Arc<InstanceInfo>) {
        if self.exists.answer().is_none() {
            self.info = Some(info);
        }
    }

    pub fn described(&mut self, answer: CallResult<Option<Arc<InstanceInfo>>>) {
        self.omitted = answer.as_ref().is_err_and(|it| it.kind == FailureKind::Omitted).then_some(self.exists.asked());
        // A terminated instance stays listed for about an hour, so a new one that goes missing is only EC2 lagging.
        let is_new = |info: &InstanceInfo| {
            info.launched.is_some_and(|launched| self.exists.asked() < launched.plus(CONSISTENCY * 5))
        };
        if matches!(answer, Ok(None)) && self.info().is_some_and(|info| is_new(info) && !info.state.is_final()) {
            return self.exists.answered(None);
        }
        if let Ok(Some(info)) = &answer {
            self.info = Some(Arc::new(info.succeeding(self.info.as_deref())));
        }
        self.exists.answered(answer.ok().map(|info| info.is_some()));
    }

    pub fn resume(&mut self, now: Timestamp) {
        self.resuming.get_or_insert(now);
    }

    pub fn resuming(&self) -> Option<Timestamp> {
        self.resuming
    }

    pub fn resumed(&mut self) {
        self.resuming = None;
    }

    pub fn outdate(&mut self, now: Timestamp) {
        self.outdated = Some(now);
    }

    pub fn doubt(&mut self, now: Timestamp) {
        self.doubted = Some(now);
    }

    /// Whether EC2 is being asked if the Node is still this instance's. An outage of EC2 must not stop a drain.
    pub fn is_in_doubt(&mut self, out: &mut Effects) -> bool {
        let doubted = self.doubted.filter(|_| !self.is_unreachable());
        self.doubted = doubted.filter(|since| self.exists_since(*since, out).is_none());
        self.doubted.is_some()
    }

    /// Forgets the instance's state, which a Node that is back has shown to be old.
    pub fn forget_state(&mut self) {
        self.exists.forget();
    }

    /// The state that EC2 gave this case, not a cache, and when it was asked.
    pub fn live_state(&self) -> Option<(InstanceState, Timestamp)> {
        let (asked, exists) = self.exists.answer()?;
        self.info().map(|info| (if exists { info.state } else { InstanceState::Terminated }, asked))
    }

    pub fn is_off(&self) -> bool {
        self.live_state().is_some_and(|(state, _)| state.is_off())
    }

    pub fn is_gone(&self) -> bool {
        self.live_state().is_some_and(|(state, _)| state.is_final())
    }

    /// Whether the instance is running again after `event` stopped it.
    pub fn restarted_after(&self, event: &InstanceEvent) -> bool {
        let launched = self.info().filter(|info| info.state == InstanceState::Running).and_then(|info| info.launched);
        launched.is_some_and(|launched| launched > event.horizon().plus(CLOCK_SLACK))
    }

    /// Whether EC2 knows the instance, by an answer that is no older than `since`. Without one, asks.
    pub fn exists_since(&mut self, since: Timestamp, out: &mut Effects) -> Option<bool> {
        self.exists.since(since, out, || Effect::Describe)
    }

    pub fn ask_again_soon(&mut self, out: &mut Effects) {
        self.exists_since(self.exists.asked().plus(CONSISTENCY_RETRY), out);
    }

    /// Whether the last call to EC2 failed.
    pub fn is_unreachable(&self) -> bool {
        self.exists.is_failing()
    }

    pub fn is_omitted_since(&self, since: Timestamp) -> bool {
        self.omitted.is_some_and(|asked| asked >= since)
    }

    /// Keeps asking, from `began` until the instance is terminated.
    pub fn follow(&mut self, began: Timestamp, out: &mut Effects) {
        if matches!(self.live_state(), Some((InstanceState::Terminated, _))) {
            return;
        }
        let asked = self.exists.answer().map(|(asked, _)| asked);
        let next = self.outdated.filter(|outdated| asked.is_none_or(|asked| asked < *outdated));
        // All cases ask at the same ticks of the clock, so that one call answers them all.
        let tick = (asked.unwrap_or(began).as_second() + 5) / FOLLOW_SECONDS * FOLLOW_SECONDS + FOLLOW_SECONDS;
        self.exists_since(next.unwrap_or(Timestamp::from_second(tick).unwrap_or(Timestamp::MAX)), out);
    }
}
