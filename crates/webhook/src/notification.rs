//! What a webhook reports.

use std::collections::BTreeMap;

use jiff::Timestamp;

/// One outcome of one node. Each field's comment starts with its name in templates.
#[derive(Clone, Debug, Default)]
pub struct Notification {
    /// `.EventID`
    pub event_id: String,
    /// `.Kind`, such as `SPOT_ITN`.
    pub kind: String,
    /// `.Monitor`, unless it is `SQS_MONITOR`.
    pub monitor: Option<String>,
    /// `.State`
    pub state: String,
    /// `.Description`
    pub description: String,
    /// `.InstanceID`
    pub instance_id: String,
    /// `.InstanceType`
    pub instance_type: String,
    /// `.ProviderID`
    pub provider_id: String,
    /// `.AutoScalingGroupName`
    pub group: String,
    /// `.NodeName`
    pub node_name: String,
    /// `.NodeLabels`
    pub node_labels: BTreeMap<String, String>,
    /// `.Pods`, by name.
    pub pods: Vec<String>,
    /// `.StartTime`
    pub start_time: Timestamp,
    /// `.EndTime`, which is Go's zero time if there is none.
    pub end_time: Option<Timestamp>,
    /// `.AccountId`
    pub account_id: String,
    /// `.Region`
    pub region: String,
    /// `.AvailabilityZone`
    pub availability_zone: String,
    /// `.InstanceLifeCycle`
    pub instance_life_cycle: String,
    /// `.LocalHostname`
    pub local_hostname: String,
    /// `.LocalIP`
    pub local_ip: String,
    /// `.PublicHostname`
    pub public_hostname: String,
    /// `.PublicIP`
    pub public_ip: String,
    /// `.Outcome`: `drained`, `cordoned`, `overdue`, `missed` or `restored`.
    pub outcome: String,
    /// `.Error`. `.Success` is true when there is none.
    pub error: Option<String>,
}
