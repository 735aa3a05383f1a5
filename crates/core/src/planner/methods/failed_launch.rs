//! Admitting for removal the instances that vacate launched and that never came up, or broke before they were of use.

use std::time::Duration;

use jiff::Timestamp;

use super::{Method, Usage};
use crate::{
    DisruptionReason, TimeExt,
    planner::{
        Plan,
        assess::{MemberView, PolicyView},
        draft::Draft,
        spare::protection,
    },
    policy::PolicySpec,
};

pub struct FailedLaunch;

impl Method for FailedLaunch {
    fn is_enabled(&self, _: &PolicySpec, _: &MemberView<'_>, _: DisruptionReason) -> bool {
        true
    }

    fn has_grounds(&self, member: &MemberView<'_>, _: DisruptionReason, _: Timestamp) -> bool {
        member.is_unproven()
    }

    fn force_after(&self, _: &PolicyView<'_>) -> Option<Duration> {
        None
    }

    fn admit(&self, draft: &mut Draft<'_>, _: &mut Usage, _: &mut Plan) {
        let view = draft.view;
        for member in view.members().filter(|it| it.is_unproven() && it.covered && it.lifecycle.is_capacity()) {
            let patience = view.terms.ready_timeout.0;
            let is_late = member.ledger_entry.is_some_and(|launch| match launch.ready {
                None => launch.since.plus(patience) <= view.now,
                // It may have pods by now.
                Some(_) => !member.may_come_up(patience, view.now) && protection(member).is_none(),
            });
            if is_late && !member.doomed && view.planned_standstill().is_none() && !draft.is_retiring(member) {
                draft.disruptions.push(member.disruption(DisruptionReason::FailedLaunch, false, view.now));
            }
        }
    }
}
