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
    /// Someone asked for the node to be drained, and to stay so until it is restored.
    DrainRequest,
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
    /// What the metadata service says of it, in a sentence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

impl Maintenance {
    /// Starts the ARN of the maintenance that `vacate drill` announces.
    pub const DRILL_ARN: &str = "arn:aws:health:::event/EC2/VACATE_DRILL/";

    /// The id of the drill that it is, if it is one.
    pub fn drill(&self) -> Option<&str> {
        self.health_arn.as_ref().filter(|_| self.ec2_event_id.is_none())?.strip_prefix(Self::DRILL_ARN)
    }

    /// The end to go by if nobody announces one. EC2 says when its own events are over, and AWS Health gives a
    /// retirement, which has no known end, one that equals its start.
    pub(crate) fn presumed_end(&self, start: Option<Timestamp>) -> Option<Timestamp> {
        self.end.filter(|end| self.ec2_event_id.is_none() && Some(*end) > start)
    }
}

/// What an event says about the loss of its instance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loss {
    /// Nothing can prevent or postpone it.
    Final,
    /// The same, but the instance may come back under its id.
    MayReturn,
    /// It has become likelier.
    Likely,
    /// It is set for a later time, and a restart does not avert it.
    Scheduled,
    /// It is vacate's own doing.
    Planned,
    /// There is none.
    None,
}

/// What each kind of event has to state.
pub(crate) struct Properties {
    kind: &'static str,
    pub loss: Loss,
    /// How aws-node-termination-handler begins the event's id.
    pub nth_id_prefix: &'static str,
    /// The name of its taint for the event.
    pub nth_taint: Option<&'static str>,
}

impl Cause {
    pub(crate) fn properties(&self) -> Properties {
        const SPOT: (&str, Option<&str>) = ("spot-itn-event-", Some("spot-itn"));
        const REBALANCE: (&str, Option<&str>) = ("rebalance-recommendation-event-", Some("rebalance-recommendation"));
        const SCALE_IN: (&str, Option<&str>) = ("asg-lifecycle-term-", Some("asg-lifecycle-termination"));
        const MAINTENANCE: (&str, Option<&str>) = ("aws-health-scheduled-change-event-", Some("scheduled-maintenance"));
        let certain = |is_final| if is_final { Loss::Final } else { Loss::MayReturn };
        let (kind, loss, (nth_id_prefix, nth_taint)) = match self {
            Self::SpotInterruption { action } => ("spot-interruption", certain(*action == SpotAction::Terminate), SPOT),
            Self::Rebalance => ("rebalance", Loss::Likely, REBALANCE),
            Self::StateChange { state } => {
                ("state-change", certain(state.is_final()), ("ec2-state-change-event-", None))
            }
            Self::CapacityReservationInterruption => ("capacity-reservation-interruption", Loss::Final, SPOT),
            // After any scale-in an instance may return: from a warm pool, or with a new root volume.
            Self::TerminateHook(_) => ("terminate-hook", Loss::MayReturn, SCALE_IN),
            Self::ScaleIn => ("scale-in", Loss::MayReturn, SCALE_IN),
            Self::LaunchHook(_) => ("launch-hook", Loss::None, ("asg-lifecycle-term-", None)),
            Self::ScheduledChange(_) => ("scheduled-change", Loss::Scheduled, MAINTENANCE),
            Self::Retirement(_) => ("retirement", Loss::Planned, ("planned-disruption-", None)),
            Self::Replacement => ("replacement", Loss::Planned, ("planned-disruption-", None)),
            Self::DrainRequest => ("drain-request", Loss::Planned, ("planned-disruption-", None)),
        };
        Properties { kind, loss, nth_id_prefix, nth_taint }
    }

    /// The name used in records, logs, metrics and `vacate decode`.
    pub fn kind(&self) -> &'static str {
        self.properties().kind
    }

    /// What people call it: its kind, unless it is a drill.
    pub fn name(&self) -> &'static str {
        match self {
            Self::ScheduledChange(maintenance) if maintenance.drill().is_some() => "drill",
            _ => self.kind(),
        }
    }

    /// Whether EC2 is reclaiming the instance's capacity.
    pub fn is_interruption(&self) -> bool {
        matches!(self, Self::SpotInterruption { .. } | Self::CapacityReservationInterruption)
    }

    /// Whether nothing can prevent or postpone the instance's loss any more.
    pub fn is_unavoidable(&self) -> bool {
        matches!(self.properties().loss, Loss::Final | Loss::MayReturn)
    }

    pub(crate) fn is_planned(&self) -> bool {
        self.properties().loss == Loss::Planned
    }

    /// Whether Auto Scaling is removing the instance.
    pub(crate) fn is_scale_in(&self) -> bool {
        matches!(self, Self::TerminateHook(_) | Self::ScaleIn)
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
}
