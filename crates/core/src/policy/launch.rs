//! The ledger of launches in a policy's status.

#![expect(clippy::doc_markdown, reason = "the comments are read in `kubectl explain`")]

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::unknown::Item;
use crate::InstanceId;

/// One instance to launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LaunchRequest {
    /// The group to launch it in.
    pub group: String,
    /// Its zone.
    pub zone: String,
    /// Fallback, for a group that cannot launch; or Return, to take the pods of a fallback node.
    pub purpose: LaunchPurpose,
    /// The group that was short of capacity.
    pub for_group: String,
}

/// What an instance is launched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "comments on variants would not make a structural schema")]
pub enum LaunchPurpose {
    Fallback,
    Return,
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
    /// The same, until it gets its instance or fails; then the time of that.
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// The instance, or the one that its group has put in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub instance: Option<InstanceId>,
    /// When its Node was first seen Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub ready: Option<Timestamp>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl LaunchStatus {
    /// Whether it is a fallback node, or may become one.
    pub fn is_fallback_node(&self) -> bool {
        self.request.purpose == LaunchPurpose::Fallback && self.failure.is_none()
    }

    pub(crate) fn is_unanswered(&self) -> bool {
        self.instance.is_none() && self.failure.is_none()
    }
}

impl Item for LaunchStatus {
    const KEY: &[&str] = &["token"];
}

impl Item for LaunchRequest {
    const KEY: &[&str] = &["group", "zone", "purpose"];
}
