//! Which work a policy's pause and windows allow now.

use jiff::Timestamp;

use super::MemberView;
use crate::{
    DisruptionReason,
    model::retirement::ReasonClass,
    planner::note::{Note, StatusReason},
    policy::{PausedUntil, Policy, PolicySpec},
};

pub struct Timing {
    pub pause: Option<PausedUntil>,
    /// When the last pause ended. During one, now.
    pub resumed: Option<Timestamp>,
    /// The reasons whose windows are all closed, each with when the next opens.
    closed: Vec<(DisruptionReason, Timestamp)>,
}

/// Whether a pause stops work for this reason. It does not stop what answers a notice from AWS.
pub fn is_pausable(why: DisruptionReason) -> bool {
    !matches!(why.class(), ReasonClass::Doomed | ReasonClass::AtRisk)
}

impl Timing {
    pub fn new(policy: &Policy, spec: &PolicySpec, now: Timestamp) -> Self {
        let pause = policy.pause(now);
        let reported = policy.status.condition("Paused");
        let ended = reported.map(|paused| if paused.is_true() { now } else { paused.last_transition_time.min(now) });
        let closed = DisruptionReason::all().filter_map(|why| Some((why, spec.next_window(why, now)?)));
        Self { pause, resumed: pause.map(|_| now).or(ended), closed: closed.collect() }
    }

    pub fn paused(&self) -> Option<Note> {
        self.pause.map(|until| (StatusReason::Paused, until.message()))
    }

    /// Whether the pause stops a retirement that is under way. One whose instance AWS is taking goes on: its notice
    /// may be waiting for the retirement, and nothing else takes an instance out of Standby.
    pub fn stops(&self, why: DisruptionReason, member: &MemberView<'_>) -> bool {
        let is_going = member.doomed || member.at_risk.is_some() || member.lifecycle.is_leaving();
        self.pause.is_some() && is_pausable(why) && !is_going
    }

    /// When a time limit counts from, for a step that began at `since`. It starts afresh after a pause.
    pub fn counted_from(&self, why: DisruptionReason, since: Timestamp) -> Timestamp {
        self.resumed.filter(|_| is_pausable(why)).map_or(since, |resumed| resumed.max(since))
    }

    /// Why work for any of these reasons must wait for a window, if it must for all of them.
    pub fn outside_window(&self, reasons: &[DisruptionReason]) -> Option<Note> {
        let closed = reasons.iter().map(|why| self.closed.iter().find(|(closed, _)| closed == why));
        let (why, opens) = closed.min_by_key(|closed| closed.map(|(_, opens)| *opens))??;
        Some((StatusReason::OutsideWindow, format!("the next window for {why:?} opens at {opens:.0}")))
    }

    pub fn is_open(&self, why: DisruptionReason) -> bool {
        self.closed.iter().all(|(closed, _)| *closed != why)
    }
}
