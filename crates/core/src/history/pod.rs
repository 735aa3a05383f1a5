//! A pod in a drain's report.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What became of one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodReport {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// How it went.
    pub result: PodResult,
    /// The last thing that kept it from being evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_by: Option<String>,
    /// The end of its grace period, if it was still stopping when last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopping_until: Option<Timestamp>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// How a pod went.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PodResult {
    /// It did not.
    #[default]
    Running,
    /// It was evicted.
    Evicted,
    /// It was deleted despite its budget, before a deadline.
    Stopped,
    /// Something else deleted it, or it ended by itself.
    Deleted,
    /// It went with the instance, before it had been told to stop or had had its grace period.
    Killed,
    /// A later release's word.
    #[serde(untagged)]
    Unknown(String),
}

impl PodReport {
    pub(super) fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }

    /// It is no longer on the node.
    pub(super) fn leave(&mut self) {
        if self.result == PodResult::Running {
            self.result = PodResult::Deleted;
        }
        self.stopping_until.take_if(|_| self.result != PodResult::Killed);
    }

    /// The instance went at `time`. A stopped pod's grace period was cut to fit, on purpose.
    pub(super) fn lose(&mut self, time: Timestamp) {
        let is_cut_short = self.result != PodResult::Stopped && self.stopping_until.is_some_and(|end| end > time);
        if self.result == PodResult::Running || is_cut_short {
            self.result = PodResult::Killed;
        }
    }

    /// Takes in what an earlier process stored.
    pub(super) fn absorb(&mut self, stored: Self) {
        // This process found it stopping, and cannot know who had told it to.
        let is_told = matches!(
            (&self.result, &stored.result),
            (PodResult::Deleted, PodResult::Evicted | PodResult::Stopped) | (PodResult::Killed, PodResult::Stopped)
        );
        if is_told {
            self.result = stored.result;
        }
        (self.held_by, self.unknown) = (self.held_by.take().or(stored.held_by), stored.unknown);
    }
}

impl fmt::Display for PodResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
