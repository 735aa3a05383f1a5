//! The ledger of launches in a policy's status.

#![expect(clippy::doc_markdown, reason = "the comments are read in `kubectl explain`")]

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::unknown::Item;
use crate::{InstanceId, Price, TimeExt};

/// One instance to launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LaunchRequest {
    /// The group to launch it in.
    pub group: String,
    /// Its zone.
    pub zone: String,
    /// Fallback, for a group that cannot launch; Return, to take the pods of a fallback node; or Consolidation, to take
    /// the place of dearer nodes.
    pub purpose: LaunchPurpose,
    /// The group that was short of capacity, or that has the first of the dearer nodes.
    pub for_group: String,
}

/// What an instance is launched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "comments on variants would not make a structural schema")]
pub enum LaunchPurpose {
    Fallback,
    Return,
    Consolidation,
}

/// A launch. It is stored before the call is made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LaunchStatus {
    /// The ClientToken, with which the call can be repeated.
    pub token: String,
    /// What is launched.
    #[serde(flatten)]
    pub request: LaunchRequest,
    /// For a Return, the fallback instance whose pods it is to take.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub replaces: Option<InstanceId>,
    /// When it was decided.
    #[schemars(with = "String")]
    pub requested: Timestamp,
    /// When it got its instance, or one in place of a Ready one, or failed. Until then, when it was decided.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// The instance, or the one that its group has put in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub instance: Option<InstanceId>,
    /// The group's desired capacity when it last listed the instance. If that has fallen, the instance is not replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired: Option<usize>,
    /// When its Node was first seen Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub ready: Option<Timestamp>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// For a Consolidation, how far the move has got.
    #[serde(flatten)]
    pub progress: MoveProgress,
}

/// The nodes whose place a launch takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MoveProgress {
    /// For a Consolidation, the nodes that it replaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// What they cost for an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hourly_cost: Option<Price>,
    /// Those of their instances that have yet to be removed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub remaining: Vec<InstanceId>,
    /// When the last of them went, or the rest were left.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub ended: Option<Timestamp>,
}

impl LaunchStatus {
    /// Whether it is a fallback node, or may become one.
    pub fn is_fallback_node(&self) -> bool {
        self.request.purpose == LaunchPurpose::Fallback && self.failure.is_none()
    }

    /// Whether its node is to take the place of others, and has neither done so nor failed.
    pub(crate) fn is_moving(&self) -> bool {
        self.request.purpose == LaunchPurpose::Consolidation && self.failure.is_none() && self.progress.ended.is_none()
    }

    /// Whether vacate answers for the instance that it names. That of a failed move has yet to be removed.
    pub(crate) fn is_followed(&self) -> bool {
        self.instance.is_some() && (self.failure.is_none() || self.request.purpose == LaunchPurpose::Consolidation)
    }

    /// Whether its group has to stay the policy's, because its instance may have to be removed.
    pub(crate) fn holds_group(&self) -> bool {
        self.is_fallback_node() || !self.progress.remaining.is_empty()
    }

    pub(crate) fn state(&self) -> LaunchState {
        match self {
            Self { failure: Some(_), .. } => LaunchState::Failed,
            Self { instance: None, .. } => LaunchState::Requested,
            Self { ready: Some(_), .. } => LaunchState::Ready,
            Self { desired: None, .. } => LaunchState::Launched,
            Self { .. } => LaunchState::Starting,
        }
    }

    pub(crate) fn is_unanswered(&self) -> bool {
        self.state() == LaunchState::Requested
    }

    /// Whether it has had this long to bring a Ready node, and has not.
    pub(crate) fn is_late(&self, patience: Duration, now: Timestamp) -> bool {
        self.state() < LaunchState::Ready && self.since.plus(patience) <= now
    }
}

/// How far a launch has got, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LaunchState {
    /// The call has had no final answer.
    Requested,
    /// Its group has yet to list the instance.
    Launched,
    Starting,
    Ready,
    Failed,
}

impl Item for LaunchStatus {
    const KEY: &[&str] = &["token"];
}

impl Item for LaunchRequest {
    const KEY: &[&str] = &["group", "zone", "purpose"];
}
