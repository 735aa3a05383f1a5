//! The kinds of event that befall an instance.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{InstanceState, Retirement};

/// The kinds of event, each with its own particulars.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Cause {
    /// EC2 is reclaiming a spot instance.
    SpotInterruption {
        /// What EC2 will do with it.
        action: SpotAction,
    },
    /// A spot instance is at raised risk of interruption.
    Rebalance,
    /// The instance is already stopping or shutting down.
    StateChange {
        /// The state that it entered.
        state: InstanceState,
    },
    /// The owner of a capacity reservation is taking it back.
    CapacityReservationInterruption,
    /// Auto Scaling waits for an answer before it removes the instance.
    TerminateHook(Hook),
    /// Auto Scaling is removing the instance, and its hooks have not begun or are not known to be vacate's.
    ScaleIn,
    /// Auto Scaling waits for an answer before it puts the instance to use.
    LaunchHook(Hook),
    /// AWS has scheduled maintenance, which starts at the event's deadline.
    ScheduledChange(Maintenance),
    /// A policy has vacate retire the instance.
    Retirement(Retirement),
    /// The instance stands ready for the pods of one that is being retired, and must not be taken for unneeded.
    Replacement,
}

/// What EC2 does with an interrupted spot instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "EC2's own names")]
pub enum SpotAction {
    Terminate,
    Stop,
    Hibernate,
}

/// A lifecycle hook that waits for an answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    /// The Auto Scaling group.
    pub group: String,
    /// The hook's name in that group.
    #[serde(rename = "hook")]
    pub name: String,
    /// The instance is on its way into the group's warm pool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub to_warm_pool: bool,
}

/// Scheduled maintenance. AWS Health and EC2 each have a name for it, and neither gives the other's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Maintenance {
    /// Its name in AWS Health.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health_arn: Option<String>,
    /// Its name in EC2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ec2_event_id: Option<String>,
    /// When it will be over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
}

impl Maintenance {
    /// The end to go by if nobody announces one. EC2 says when its own events are over, and AWS Health gives a
    /// retirement, which has no known end, one that equals its start.
    pub(crate) fn presumed_end(&self, start: Option<Timestamp>) -> Option<Timestamp> {
        self.end.filter(|end| self.ec2_event_id.is_none() && Some(*end) > start)
    }
}

impl Cause {
    /// The name used in records, logs, metrics and `vacate decode`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::SpotInterruption { .. } => "spot-interruption",
            Self::Rebalance => "rebalance",
            Self::StateChange { .. } => "state-change",
            Self::CapacityReservationInterruption => "capacity-reservation-interruption",
            Self::TerminateHook(_) => "terminate-hook",
            Self::ScaleIn => "scale-in",
            Self::LaunchHook(_) => "launch-hook",
            Self::ScheduledChange(_) => "scheduled-change",
            Self::Retirement(_) => "retirement",
            Self::Replacement => "replacement",
        }
    }

    /// The hook to answer once the node is drained.
    pub fn terminate_hook(&self) -> Option<&Hook> {
        match self {
            Self::TerminateHook(hook) => Some(hook),
            _ => None,
        }
    }

    /// The retirement, if it is one.
    pub fn retirement(&self) -> Option<&Retirement> {
        match self {
            Self::Retirement(retirement) => Some(retirement),
            _ => None,
        }
    }

    /// Whether it is vacate's own doing.
    pub(crate) fn is_planned(&self) -> bool {
        matches!(self, Self::Retirement(_) | Self::Replacement)
    }

    /// Whether nothing can prevent or postpone the instance's loss any more.
    pub fn is_unavoidable(&self) -> bool {
        !matches!(self, Self::Rebalance | Self::ScheduledChange(_) | Self::LaunchHook(_)) && !self.is_planned()
    }

    /// Whether the instance may come back under the same id. It may after any scale-in: from a warm pool, or with a
    /// new root volume.
    pub(crate) fn may_return(&self) -> bool {
        match self {
            Self::SpotInterruption { action } => *action != SpotAction::Terminate,
            Self::StateChange { state } => !state.is_final(),
            Self::TerminateHook(_) | Self::ScaleIn => true,
            _ => false,
        }
    }
}
