//! The ways in which nodes are admitted for retirement.

mod group_size;
mod method;
mod repair;
mod replacement;
pub(super) mod scale_down;

use self::{repair::Repair, replacement::Replacement, scale_down::ScaleDown};
use crate::{DisruptionReason, model::retirement::ReasonClass};

pub(super) use self::method::{Method, Usage};

const EMPTINESS: &ScaleDown = &ScaleDown(DisruptionReason::Empty);
const CONSOLIDATION: &ScaleDown = &ScaleDown(DisruptionReason::Underutilized);

/// What is cheapest comes first: broken nodes, empty ones, outdated ones, and only then those that are merely
/// underused, whose pods a roll would move again.
pub(super) const METHODS: [&dyn Method; 4] = [&Repair, EMPTINESS, &Replacement, CONSOLIDATION];

pub(super) fn method_for(reason: DisruptionReason) -> &'static dyn Method {
    match reason.class() {
        ReasonClass::Broken => &Repair,
        ReasonClass::Outdated | ReasonClass::AtRisk => &Replacement,
        ReasonClass::Unneeded if reason == DisruptionReason::Empty => EMPTINESS,
        ReasonClass::Unneeded => CONSOLIDATION,
    }
}
