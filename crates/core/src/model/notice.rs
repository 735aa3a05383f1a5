//! The one event model: whatever the source, it says that something is happening to an instance.

use std::fmt::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Cause, InstanceId};

/// Where a process gets its notices. Processes of both modes may work on one Node, each for its own reasons.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// From the queue and from AWS's APIs, for all nodes.
    #[default]
    Queue,
    /// From the instance metadata service, for the node that it runs on.
    Imds,
}

impl Mode {
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde calls it so")]
    pub(crate) fn is_queue(&self) -> bool {
        *self == Self::Queue
    }
}

/// News of an event for one instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// The instance concerned.
    pub instance: InstanceId,
    /// What is happening to it.
    pub event: InstanceEvent,
    /// The event is over or was called off.
    pub withdrawn: bool,
    /// Names one lifecycle action. It is kept out of [`InstanceEvent`] so that it is never stored on the Node, or read from it.
    pub token: Option<String>,
}

impl Notice {
    /// A notice that `event` is coming or under way.
    pub fn new(instance: InstanceId, event: InstanceEvent) -> Self {
        Self { instance, event, withdrawn: false, token: None }
    }

    /// A notice that `event` is over or called off.
    pub(crate) fn withdrawal(instance: &InstanceId, event: &InstanceEvent) -> Self {
        Self { withdrawn: true, ..Self::new(instance.clone(), event.clone()) }
    }
}

/// Something that happens to an instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceEvent {
    /// What it is.
    #[serde(flatten)]
    pub cause: Cause,
    /// The sender's id for it.
    pub id: String,
    /// When the sender announced it.
    pub sent: Timestamp,
    /// When the pods must be gone, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
}

impl InstanceEvent {
    /// Starts the id of an event that the sweep found, whose time is only an estimate.
    pub const SWEPT: &str = "sweep-";
    /// Starts the id of a scale-in that the sweep found before its hooks began.
    pub const SWEPT_EARLY: &str = "sweep-early-";

    /// The id that aws-node-termination-handler gives this event in taints, logs and webhooks.
    pub fn nth_id(&self) -> String {
        let prefix = self.cause.properties().nth_id_prefix;
        self.id.bytes().fold(prefix.to_owned(), |mut id, byte| {
            let _ = write!(id, "{byte:02x}");
            id
        })
    }

    /// Whether both speak of the same thing, even if by different routes or at different times.
    pub(crate) fn is_about(&self, other: &Self) -> bool {
        let minute = |event: &Self| event.deadline.map(|start| start.as_second() / 60);
        match (&self.cause, &other.cause) {
            (Cause::TerminateHook(a), Cause::TerminateHook(b)) | (Cause::LaunchHook(a), Cause::LaunchHook(b)) => {
                a.group == b.group && a.name == b.name
            }
            (Cause::ScheduledChange(a), Cause::ScheduledChange(b)) => match (&a.health_arn, &b.health_arn) {
                (Some(a), Some(b)) => a == b,
                _ if a.ec2_event_id.is_some() && b.ec2_event_id.is_some() => a.ec2_event_id == b.ec2_event_id,
                // The start is all that the two services' accounts have in common.
                _ => minute(self) == minute(other),
            },
            (a, b) => a.kind() == b.kind(),
        }
    }

    /// The last moment at which the event can have left the instance running, as far as the notice tells.
    pub(crate) fn horizon(&self) -> Timestamp {
        match self.cause {
            Cause::TerminateHook(_) => self.sent,
            _ => self.deadline.unwrap_or(self.sent).max(self.sent),
        }
    }
}
