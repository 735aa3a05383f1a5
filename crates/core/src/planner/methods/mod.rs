//! The ways in which nodes are admitted for retirement.

mod failed_launch;
pub(super) mod interruption;
mod method;
mod repair;
mod replacement;
mod rolls;
pub(super) mod scale_down;
mod standby;

use self::{
    failed_launch::FailedLaunch, interruption::Interruption, repair::Repair, replacement::Replacement,
    scale_down::ScaleDown,
};
use crate::{DisruptionReason, model::retirement::ReasonClass};

pub(super) use self::method::{Method, Usage};

const EMPTINESS: &ScaleDown = &ScaleDown(DisruptionReason::Empty);
const CONSOLIDATION: &ScaleDown = &ScaleDown(DisruptionReason::Underutilized);

/// What cannot wait comes first, and then what is cheapest: broken nodes, empty ones, outdated ones, and only then those
/// that are merely underused, whose pods a roll would move again.
pub(super) const METHODS: [&dyn Method; 6] =
    [&Interruption, &FailedLaunch, &Repair, EMPTINESS, &Replacement, CONSOLIDATION];

pub(super) fn method_for(reason: DisruptionReason) -> &'static dyn Method {
    match reason.class() {
        ReasonClass::Doomed => &Interruption,
        ReasonClass::Unusable => &FailedLaunch,
        ReasonClass::Broken => &Repair,
        ReasonClass::Outdated | ReasonClass::AtRisk => &Replacement,
        ReasonClass::Unneeded if reason == DisruptionReason::Empty => EMPTINESS,
        ReasonClass::Unneeded => CONSOLIDATION,
    }
}
