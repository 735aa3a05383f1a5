//! Requests to replace one node. Each is an annotation of its own on the policy, where no kubelet can write and no
//! request overwrites another. The controller answers in the status.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::unknown::Item;
use crate::{InstanceId, TimeExt};

const PREFIX: &str = "vacate.dev/replace.";
/// One that is forgotten must not take a node weeks later.
const LIFE: Duration = Duration::from_hours(24);

/// A request to replace one instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplaceRequest {
    /// The Node that was meant, which must prove to be the instance's.
    pub node: String,
    /// When it was made.
    pub requested: Timestamp,
}

impl ReplaceRequest {
    /// The annotation that holds, as JSON, the request for an instance.
    pub fn annotation(instance: &InstanceId) -> String {
        format!("{PREFIX}{instance}")
    }

    /// Whether it is too old to be begun.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.requested.plus(LIFE) <= now
    }

    pub(super) fn read((key, value): (&String, &Value)) -> Option<(InstanceId, Self)> {
        Some((InstanceId::parse(key.strip_prefix(PREFIX)?)?, serde_json::from_str(value.as_str()?).ok()?))
    }
}

/// The answer to a request to replace one instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RequestStatus {
    /// The instance.
    #[schemars(with = "String")]
    pub instance: InstanceId,
    /// The Node that the request names.
    pub node: String,
    /// When the request was made.
    #[schemars(with = "String")]
    pub requested: Timestamp,
    /// The instance's group, if that is one of the policy's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Accepted, Refused, Done, or Withdrawn while what was begun is undone.
    pub state: RequestState,
    /// Why it is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What has become of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "comments on variants would not make a structural schema")]
pub enum RequestState {
    Accepted,
    Refused,
    Done,
    Withdrawn,
}

impl Item for RequestStatus {
    const KEY: &[&str] = &["instance"];
}
