//! What policies tell cases.
//!
//! A Node's record says how far a retirement has got, but grants nothing, since a kubelet can write it. Leave to
//! terminate, to override a budget or to call a URL comes only from here.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::Gate;
use crate::{DisruptionReason, InstanceId};

/// What is to become of an instance's retirement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Directive {
    /// Its turn is still to come; cordon it.
    Queue,
    /// Go on.
    Proceed(RetirementSpec),
    /// Put the node back to work and do nothing more for now, because of this.
    Suspend(String),
    /// Undo it.
    Withdraw,
}

/// Leave to retire an instance, and the terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetirementSpec {
    /// The group that it must still be in.
    pub group: String,
    /// Why it goes.
    pub why: DisruptionReason,
    /// Its replacement is launched first.
    pub launch_first: bool,
    /// What is lacking before the replacement counts as there.
    pub replacement_lacks: Option<String>,
    /// A second look has confirmed that the tainted node can be removed.
    pub confirmed: bool,
    /// It stays cordoned while it waits.
    pub early_cordon: bool,
    /// After this long the drain is forced to its end.
    pub force_after: Option<Duration>,
    /// When its last pause ended. No gate was asked until then, so none has had its time.
    pub resumed: Option<Timestamp>,
    /// Must agree before the drain.
    pub before_drain: Option<Gate>,
    /// Must agree after it.
    pub after_drain: Option<Gate>,
}

/// A question to a gate. All but the gate is the request's body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GateCall {
    /// Whom to ask.
    #[serde(skip)]
    pub gate: Gate,
    /// Which of the gates it is.
    pub stage: GateStage,
    /// The policy's name.
    pub policy: String,
    /// The instance's group.
    pub group: String,
    /// The instance.
    pub instance_id: InstanceId,
    /// Its Node's name.
    pub node: Option<String>,
    /// Why it goes.
    pub reason: DisruptionReason,
}

/// The places for gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the policy's own names")]
pub enum GateStage {
    BeforeDrain,
    AfterDrain,
    AfterTermination,
}
