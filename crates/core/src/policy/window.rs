//! When planned work may start.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    budget::budgeted_reasons,
    schedule::{Schedule, time_zone},
};
use crate::{DisruptionReason, model::span::Span};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// When it opens, as five cron fields or a name such as `@daily`.
    schedule: String,
    /// How long it stays open each time.
    duration: Span,
    /// The schedule's IANA time zone. The default is UTC.
    time_zone: Option<String>,
    /// The reasons that it is for, as in a budget. The default is all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("items" = {"type": "string", "enum": budgeted_reasons()}))]
    reasons: Vec<DisruptionReason>,
}

impl Window {
    pub(super) fn check(&self) -> Result<(), String> {
        if let Some(reason) = self.reasons.iter().find(|reason| !budgeted_reasons().contains(reason)) {
            return Err(format!("reasons has {reason:?}, which never waits for a window"));
        }
        if self.duration.0.is_zero() {
            return Err("duration must be longer than 0s".into());
        }
        let first = self.schedule()?.next_after(Timestamp::UNIX_EPOCH);
        first.map(drop).ok_or_else(|| format!("schedule `{}` never comes", self.schedule))
    }

    fn schedule(&self) -> Result<Schedule, String> {
        Schedule::parse(&self.schedule, time_zone(self.time_zone.as_deref())?)
    }

    fn covers(&self, why: DisruptionReason) -> bool {
        if self.reasons.is_empty() { budgeted_reasons().contains(&why) } else { self.reasons.contains(&why) }
    }

    /// When it opens; none if it is open.
    fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        match self.schedule() {
            Ok(schedule) if schedule.came_within(self.duration.0, now) => None,
            schedule => Some(schedule.ok().and_then(|it| it.next_after(now)).unwrap_or(Timestamp::MAX)),
        }
    }
}

pub(super) fn closed_until(windows: &[Window], why: DisruptionReason, now: Timestamp) -> Option<Timestamp> {
    // An open one is the least.
    windows.iter().filter(|window| window.covers(why)).map(|window| window.closed_until(now)).min()?
}
