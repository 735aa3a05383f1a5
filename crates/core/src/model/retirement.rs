//! Retirements: why vacate itself takes an instance away, and the steps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// An instance's retirement, and how far it has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retirement {
    /// The policy's name.
    pub policy: String,
    /// The grounds.
    #[serde(rename = "reason")]
    pub why: DisruptionReason,
    /// The step that it is at.
    pub phase: Phase,
    /// It enters Standby, so that its replacement is launched first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub launch_first: bool,
}

/// The grounds for retiring an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, VariantArray)]
#[expect(missing_docs, reason = "comments on variants would not make a structural schema")]
pub enum DisruptionReason {
    Unhealthy,
    NeverJoined,
    Drifted,
    Expired,
    Requested,
    Rebalance,
    Maintenance,
    Empty,
    Underutilized,
    Interrupted,
    FailedLaunch,
}

/// What is wrong with a node, which decides how its retirement is limited and carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReasonClass {
    /// It is terminated within the repair limit, and its group replaces it.
    Broken,
    /// It is replaced in a roll, within the budgets.
    Outdated,
    /// It is replaced ahead of AWS's taking it, whatever the budgets.
    AtRisk,
    /// It is removed within the budgets, and not replaced.
    Unneeded,
    /// AWS is taking it. Its replacement is launched at once, and nothing waits for that.
    Doomed,
    /// vacate launched it, and it never served. It is removed whatever the budgets.
    Unusable,
}

impl DisruptionReason {
    pub(crate) fn class(self) -> ReasonClass {
        match self {
            Self::Unhealthy | Self::NeverJoined => ReasonClass::Broken,
            Self::Drifted | Self::Expired | Self::Requested => ReasonClass::Outdated,
            Self::Rebalance | Self::Maintenance => ReasonClass::AtRisk,
            Self::Empty | Self::Underutilized => ReasonClass::Unneeded,
            Self::Interrupted => ReasonClass::Doomed,
            Self::FailedLaunch => ReasonClass::Unusable,
        }
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    pub(crate) fn is_repair(self) -> bool {
        self.class() == ReasonClass::Broken
    }

    pub(crate) fn is_roll(self) -> bool {
        self.class() == ReasonClass::Outdated
    }

    /// Whether its node goes on working until vacate replaces it, at a pace and through gates.
    pub(crate) fn is_replacement(self) -> bool {
        matches!(self.class(), ReasonClass::Outdated | ReasonClass::AtRisk)
    }

    pub(crate) fn is_removal(self) -> bool {
        matches!(self.class(), ReasonClass::Unneeded | ReasonClass::Unusable)
    }
}

/// The steps of a retirement, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "comments on variants would not make a structural schema")]
pub enum Phase {
    Queued,
    Admitted,
    Settling,
    Launching,
    BeforeDrain,
    Draining,
    AfterDrain,
    Terminating,
    AfterTermination,
}
