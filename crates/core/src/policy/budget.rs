//! How many nodes may be disrupted at once.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    amount::Amount,
    schedule::{Schedule, time_zone},
};
use crate::{
    DisruptionReason,
    model::{retirement::ReasonClass, span::Span},
};

const DEFAULT: Amount = Amount::Percent(10);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.schedule) == has(self.duration)", "message": "schedule and duration go together"},
]))]
pub struct Budget {
    /// A count, or a percentage of the policy's nodes, rounded up.
    nodes: Amount,
    /// The reasons that it limits, from Drifted, Expired, Requested, Empty and Underutilized. The default is all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("items" = {"type": "string", "enum": budgeted_reasons()}))]
    reasons: Vec<DisruptionReason>,
    /// When it starts to apply, as five cron fields or a name such as `@daily`. Without one it always applies.
    schedule: Option<String>,
    /// How long it applies each time.
    duration: Option<Span>,
    /// The schedule's IANA time zone. The default is UTC.
    time_zone: Option<String>,
}

pub(super) fn budgeted_reasons() -> Vec<DisruptionReason> {
    DisruptionReason::all()
        .filter(|reason| matches!(reason.class(), ReasonClass::Outdated | ReasonClass::Unneeded))
        .collect()
}

impl Budget {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.schedule.is_some() != self.duration.is_some() {
            return Err("schedule and duration go together".into());
        }
        self.schedule().map(drop)
    }

    fn schedule(&self) -> Result<Option<Schedule>, String> {
        let zone = time_zone(self.time_zone.as_deref())?;
        self.schedule.as_deref().map(|text| Schedule::parse(text, zone)).transpose()
    }

    fn applies(&self, why: DisruptionReason, now: Timestamp) -> bool {
        let in_window = |(schedule, Span(duration)): (Schedule, Span)| schedule.came_within(duration, now);
        (self.reasons.is_empty() || self.reasons.contains(&why))
            && self.schedule().ok().flatten().zip(self.duration).is_none_or(in_window)
    }
}

/// The most nodes, of `total`, that may be disrupted if one more is to go for this reason.
pub(crate) fn limit(budgets: &[Budget], why: DisruptionReason, total: usize, now: Timestamp) -> usize {
    let smallest = budgets.iter().filter(|budget| budget.applies(why, now)).map(|budget| budget.nodes.of(total)).min();
    // A policy with only a freeze window must not be unlimited outside it.
    smallest.unwrap_or_else(|| DEFAULT.of(total))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn limit_at(budgets: serde_json::Value, why: DisruptionReason, time: &str) -> usize {
        limit(&serde_json::from_value::<Vec<Budget>>(budgets).unwrap(), why, 25, time.parse().unwrap())
    }

    #[test]
    fn the_smallest_budget_that_applies_holds() {
        let freeze = json!({"nodes": 0, "reasons": ["Drifted"], "schedule": "0 9 * * mon-fri", "duration": "8h", "timeZone": "Europe/Paris"});
        let budgets = json!([{"nodes": "50%"}, freeze]);
        // 15 January 2030 is a Tuesday, and Paris is an hour ahead.
        for (why, time, expected) in [
            (DisruptionReason::Drifted, "2030-01-15T07:59:59Z", 13),
            (DisruptionReason::Drifted, "2030-01-15T08:00:00Z", 0),
            (DisruptionReason::Drifted, "2030-01-15T15:59:59Z", 0),
            (DisruptionReason::Drifted, "2030-01-15T16:00:00Z", 13),
            (DisruptionReason::Drifted, "2030-01-19T12:00:00Z", 13),
            (DisruptionReason::Expired, "2030-01-15T12:00:00Z", 13),
        ] {
            assert_eq!(limit_at(budgets.clone(), why, time), expected, "{why:?} at {time}");
        }
    }

    #[test]
    fn a_tenth_may_go_where_no_budget_applies() {
        let freeze = json!([{"nodes": 0, "schedule": "@daily", "duration": "1h"}]);
        assert_eq!(limit_at(json!([]), DisruptionReason::Drifted, "2030-01-15T00:30:00Z"), 3);
        assert_eq!(limit_at(freeze.clone(), DisruptionReason::Drifted, "2030-01-15T00:30:00Z"), 0);
        assert_eq!(limit_at(freeze, DisruptionReason::Drifted, "2030-01-15T01:30:00Z"), 3);
    }
}
