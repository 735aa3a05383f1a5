//! Retirements: why vacate itself takes an instance away, and the steps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
}

impl DisruptionReason {
    /// Those that a roll is made of.
    pub(crate) const BUDGETED: [Self; 3] = [Self::Requested, Self::Drifted, Self::Expired];

    pub(crate) fn is_budgeted(self) -> bool {
        Self::BUDGETED.contains(&self)
    }

    /// Whether the instance goes without a replacement.
    pub(crate) fn is_removal(self) -> bool {
        matches!(self, Self::Empty | Self::Underutilized)
    }

    pub(crate) fn is_repair(self) -> bool {
        matches!(self, Self::Unhealthy | Self::NeverJoined)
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
