//! A reason to vacate a node: an event, and how far vacate has got with it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Cause, InstanceEvent, Mode, Phase, TimeExt};

/// EC2 may list maintenance as pending for an hour after it is over.
const LISTING_LAG: Duration = Duration::from_hours(2);
/// Maintenance that is still listed this close to its start is coming, whatever has been done about it.
const IMMINENT: Duration = Duration::from_hours(1);
/// The same lifecycle action is stamped a little differently on each route.
const SAME_ACTION: Duration = Duration::from_secs(30);

/// An event that vacate has accepted for a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    /// The event, with all its notices merged.
    #[serde(flatten)]
    pub event: InstanceEvent,
    /// The mode of the process that accepted it. The other mode leaves it alone.
    #[serde(default, skip_serializing_if = "Mode::is_queue")]
    pub mode: Mode,
    /// How far vacate has got.
    pub stage: Stage,
    /// When it got there. Of two versions of a reason, the later one holds.
    pub since: Timestamp,
    /// The Node's boot id when the reason was opened.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
}

/// The stages of a reason, in their usual order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// The time to drain has not come.
    Scheduled,
    /// The node is being drained, and any hook is still owed.
    Open,
    /// The node was drained, and stays marked.
    Settled,
    /// The node outlived it. It is remembered so that a repeated notice does not bring it back.
    Ended,
}

impl Reason {
    pub(crate) fn new(event: InstanceEvent, mode: Mode, stage: Stage, since: Timestamp) -> Self {
        Self { event, mode, stage, since, boot_id: String::new() }
    }

    /// The id that aws-node-termination-handler gives its event in this mode.
    pub fn nth_id(&self) -> String {
        match self.mode {
            Mode::Queue => self.event.nth_id(),
            Mode::Imds => self.event.id.clone(),
        }
    }

    /// Whether the node is to be kept empty for it.
    pub fn keeps_cordoned(&self) -> bool {
        matches!(self.stage, Stage::Open | Stage::Settled)
    }

    /// Whether it keeps the node cordoned for a loss that nothing can prevent.
    pub(crate) fn dooms_node(&self) -> bool {
        self.keeps_cordoned() && self.event.cause.is_unavoidable()
    }

    /// How far it has got, if it is a retirement.
    pub(crate) fn phase(&self) -> Option<Phase> {
        self.event.cause.retirement().map(|retirement| retirement.phase)
    }

    /// Moves to a stage, unless it is there.
    pub(crate) fn enter(&mut self, stage: Stage, now: Timestamp) {
        if self.stage != stage {
            self.restart(stage, now);
        }
    }

    /// Begins a stage anew. `since` always grows, whatever the clock does.
    pub(crate) fn restart(&mut self, stage: Stage, now: Timestamp) {
        self.stage = stage;
        self.since = now.max(self.since.plus(Duration::from_millis(1)));
    }

    /// When an ended reason can no longer be repeated: `EventBridge` retries for a day, and EC2 lists finished
    /// maintenance for a week. The metadata service may repeat itself for as long as the instance runs.
    pub(crate) fn forgotten_at(&self) -> Timestamp {
        self.since.plus(match &self.event.cause {
            _ if self.mode == Mode::Imds => Duration::from_hours(365 * 24),
            Cause::ScheduledChange(_) => Duration::from_hours(8 * 24),
            cause if cause.is_planned() => Duration::from_mins(1),
            _ => Duration::from_hours(24),
        })
    }

    /// Whether `event`, which is about the same thing, is a new occurrence rather than a repeat.
    pub(crate) fn recurs_in(&self, event: &InstanceEvent) -> bool {
        match (self.stage, &event.cause) {
            (Stage::Ended, Cause::ScheduledChange(_)) => {
                let still_ahead = event.deadline.is_some_and(|start| start > event.sent);
                let moved = event.deadline != self.event.deadline && event.sent > self.event.sent;
                // A reboot does not avert a retirement. If one is still announced long after, it is still coming.
                // IMDS mode promises its node back after a reboot, and so takes it again only when it must.
                let is_due = self.mode == Mode::Queue || event.deadline <= Some(event.sent.plus(IMMINENT));
                still_ahead && (moved || (is_due && event.sent > self.since.plus(LISTING_LAG)))
            }
            // The end may have been noticed late, so it is the earlier occurrence that a new one must be clear of.
            (Stage::Ended, Cause::TerminateHook(_) | Cause::SpotInterruption { .. })
                if event.id != self.event.id && event.sent > self.event.horizon().plus(SAME_ACTION) =>
            {
                true
            }
            (Stage::Ended, _) => event.id != self.event.id && event.sent.as_second() >= self.since.as_second(),
            (Stage::Settled, Cause::TerminateHook(_)) => event.sent > self.since.plus(SAME_ACTION),
            _ => false,
        }
    }

    /// Takes in what a repeated notice adds.
    pub(crate) fn update(&mut self, news: InstanceEvent) {
        let known = &mut self.event;
        match (&mut known.cause, news.cause) {
            (Cause::ScheduledChange(known_as), Cause::ScheduledChange(also)) => {
                known_as.health_arn = known_as.health_arn.take().or(also.health_arn);
                known_as.ec2_event_id = known_as.ec2_event_id.take().or(also.ec2_event_id);
                // Maintenance alone can be put off. The latest word on it holds.
                if news.sent >= known.sent && news.deadline.is_some() && news.deadline != known.deadline {
                    (known.sent, known.deadline, known_as.end) = (news.sent, news.deadline, also.end);
                    known_as.description = also.description;
                }
            }
            (cause, _) if cause.is_planned() => {}
            (cause, other) => {
                match (&*cause, &other) {
                    // The sweep cannot see where an instance is going; a message can.
                    (Cause::TerminateHook(_), Cause::TerminateHook(hook)) if hook.to_warm_pool => *cause = other,
                    (Cause::StateChange { .. }, Cause::StateChange { state }) if state.is_final() => *cause = other,
                    (Cause::ScaleIn, _) if known.id.starts_with(InstanceEvent::SWEPT_EARLY) => {
                        known.id.clone_from(&news.id);
                    }
                    _ => {}
                }
                known.sent = match [&known.id, &news.id].map(|id| id.starts_with(InstanceEvent::SWEPT)) {
                    [true, false] => news.sent,
                    [false, true] => known.sent,
                    _ => known.sent.min(news.sent),
                };
                known.deadline = known.deadline.into_iter().chain(news.deadline).min();
            }
        }
    }
}
