//! How policies have the notices that can wait handled.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How an instance's policy wants the notices that can wait to be handled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Handling {
    /// For a rebalance recommendation.
    pub rebalance: Action,
    /// For scheduled maintenance.
    pub maintenance: Action,
    /// Overrides `--maintenance-lead-time`.
    #[serde(skip_serializing_if = "Option::is_none", with = "super::span::optional_span")]
    pub lead_time: Option<Duration>,
    /// How long a drain holds a pod that has no place. With zero, it only says which pods those are.
    #[serde(skip)]
    pub wait_for_room: Option<Duration>,
    /// A policy that acts on the instance has just decided this. Otherwise what its Node's record remembers comes first.
    #[serde(skip)]
    pub binding: bool,
}

/// What is done with a node that is at risk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "comments on variants would not make a structural schema")]
pub enum Action {
    #[default]
    Drain,
    Cordon,
    Ignore,
    Replace,
}
