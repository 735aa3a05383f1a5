//! What a policy's status says of money.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::unknown::Item;
use crate::Price;

/// What a policy's nodes cost, and what could be saved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cost {
    /// For an hour, as far as their prices are known.
    pub hourly: Price,
    /// Those whose price is not.
    pub unpriced_nodes: usize,
    /// What the listed moves would save in an hour.
    pub open_savings: Price,
}

/// Nodes that could go, and the cheaper one that would take their place if they need one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    /// Their names.
    pub nodes: Vec<String>,
    /// The new node's group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Its zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// What that saves in 730 hours, if the prices are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monthly_saving: Option<Price>,
    /// How many pods it restarts.
    pub restarts: usize,
    /// The first ten of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
}

impl Item for Move {
    const KEY: &[&str] = &["nodes"];
}
