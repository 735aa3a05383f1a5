//! What becomes of a node.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// What becomes of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Its pods are gone.
    Drained,
    /// It is cordoned, which is all that was asked.
    Cordoned,
    /// Its drain is taking too long, and goes on.
    Overdue,
    /// Its deadline passed with pods still on it.
    Missed,
    /// It outlived its reasons, and vacate's marks are lifted.
    Restored,
    /// vacate had its instance terminated.
    Terminated,
}

impl Outcome {
    /// The name used in records, logs, metrics and webhooks.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
