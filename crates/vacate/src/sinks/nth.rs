//! NTH's words for things, on which its users' templates, alerts and log queries depend.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_core::{Cause, InstanceEvent, InstanceId, InstanceInfo, Node, Retirement};
use vacate_webhook::Notification;

pub const SQS_MONITOR: &str = "SQS_MONITOR";

pub fn kind(cause: &Cause) -> &'static str {
    match cause {
        Cause::SpotInterruption { .. } | Cause::CapacityReservationInterruption => "SPOT_ITN",
        Cause::Rebalance => "REBALANCE_RECOMMENDATION",
        Cause::StateChange { .. } => "STATE_CHANGE",
        Cause::TerminateHook(_) | Cause::ScaleIn => "ASG_LIFECYCLE",
        Cause::LaunchHook(_) => "ASG_LAUNCH_LIFECYCLE",
        Cause::ScheduledChange(_) => "SCHEDULED_EVENT",
        Cause::Retirement(_) | Cause::Replacement | Cause::DrainRequest => "PLANNED_DISRUPTION",
    }
}

pub fn event_reason(cause: &Cause) -> &'static str {
    match cause {
        Cause::SpotInterruption { .. } | Cause::CapacityReservationInterruption => "SpotInterruption",
        Cause::Rebalance => "RebalanceRecommendation",
        Cause::StateChange { .. } => "StateChange",
        Cause::TerminateHook(_) | Cause::ScaleIn => "ASGLifecycle",
        Cause::LaunchHook(_) => "UnknownInterruption",
        Cause::ScheduledChange(_) => "ScheduledEvent",
        Cause::Retirement(_) | Cause::Replacement | Cause::DrainRequest => "PlannedDisruption",
    }
}

/// When the event starts, which for all but maintenance is when it was sent.
fn start(event: &InstanceEvent) -> Timestamp {
    event.deadline.filter(|_| matches!(event.cause, Cause::ScheduledChange(_))).unwrap_or(event.sent)
}

pub fn description(event: &InstanceEvent, id: &InstanceId) -> String {
    let what = match &event.cause {
        Cause::SpotInterruption { .. } => format!("Spot Interruption notice for instance {id} was sent"),
        Cause::CapacityReservationInterruption => {
            format!("Capacity Reservation Interruption notice for instance {id} was sent")
        }
        Cause::Rebalance => format!("Rebalance recommendation event received. Instance {id} will be cordoned"),
        Cause::StateChange { state } => {
            format!("EC2 State Change event received. Instance {id} went into {}", state.name())
        }
        Cause::TerminateHook(_) | Cause::ScaleIn => {
            "ASG Lifecycle Termination event received. Instance will be interrupted".into()
        }
        Cause::Retirement(Retirement { policy, why, .. }) => {
            format!("Policy {policy} retires instance {id} ({why:?}), as decided")
        }
        Cause::Replacement => format!("Instance {id} was launched as a replacement"),
        Cause::DrainRequest => format!("A drain of instance {id} was requested"),
        Cause::LaunchHook(_) => "ASG Lifecycle Launch event received. Instance was started".into(),
        Cause::ScheduledChange(_) => {
            format!("AWS Health scheduled change event received. Instance {id} will be interrupted")
        }
    };
    format!("{what} at {} \n", start(event).strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC"))
}

fn address(node: Option<&Node>, kind: &str) -> Option<String> {
    node?.details.as_ref()?.addresses.get(kind).cloned()
}

/// The annotations of a Node's Events.
pub fn annotations(instance: &InstanceId, node: &Node, info: Option<&InstanceInfo>) -> BTreeMap<String, String> {
    let label = |key: &str| node.details.as_ref().and_then(|details| details.labels.get(key).cloned());
    let fact = |read: fn(&InstanceInfo) -> &String| info.map(read).cloned().unwrap_or_default();
    let annotations = [
        ("account-id", Some(fact(|info| &info.account))),
        ("availability-zone", Some(label("topology.kubernetes.io/zone").unwrap_or_else(|| fact(|info| &info.zone)))),
        ("region", Some(label("topology.kubernetes.io/region").unwrap_or_default())),
        (
            "instance-type",
            Some(label("node.kubernetes.io/instance-type").unwrap_or_else(|| fact(|info| &info.instance_type))),
        ),
        ("instance-id", Some(instance.to_string())),
        ("local-hostname", Some(node.name.clone())),
        ("local-ipv4", address(Some(node), "InternalIP")),
        ("public-ipv4", address(Some(node), "ExternalIP")),
        ("public-hostname", address(Some(node), "ExternalDNS")),
    ];
    annotations.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

/// All that a webhook template can know of an event, but for its outcome, pods and region.
pub fn notification(
    event: &InstanceEvent,
    instance: &InstanceId,
    node: Option<&Node>,
    info: Option<&InstanceInfo>,
) -> Notification {
    let info = info.cloned().unwrap_or_default();
    let node_name = info.dns_name.or_else(|| node.map(|node| node.name.clone())).unwrap_or_default();
    let provider_id = node.map(|node| node.provider_id.clone()).filter(|id| !id.is_empty());
    let (hook_group, end_time) = match &event.cause {
        Cause::TerminateHook(hook) | Cause::LaunchHook(hook) => (Some(hook.group.clone()), None),
        Cause::ScheduledChange(maintenance) => (None, maintenance.end),
        _ => (None, None),
    };
    Notification {
        event_id: event.nth_id(),
        kind: kind(&event.cause).to_owned(),
        description: description(event, instance),
        instance_id: instance.to_string(),
        instance_type: info.instance_type,
        provider_id: provider_id.unwrap_or_else(|| format!("aws:///{}/{instance}", info.zone)),
        group: hook_group.or(info.group).unwrap_or_default(),
        local_hostname: node_name.clone(),
        node_name,
        node_labels: node
            .and_then(|node| node.details.as_ref())
            .map(|details| details.labels.clone())
            .unwrap_or_default(),
        start_time: start(event),
        end_time,
        account_id: info.account,
        availability_zone: info.zone,
        instance_life_cycle: info.lifecycle,
        local_ip: address(node, "InternalIP").unwrap_or_default(),
        public_hostname: address(node, "ExternalDNS").unwrap_or_default(),
        public_ip: address(node, "ExternalIP").unwrap_or_default(),
        ..Notification::default()
    }
}

/// The `event` field of the log line for a new event.
pub fn log_object(event: &Notification) -> Value {
    json!({
        "EventID": event.event_id,
        "Kind": event.kind,
        "Monitor": event.monitor.as_deref().unwrap_or(SQS_MONITOR),
        "Description": event.description,
        "AutoScalingGroupName": event.group,
        "NodeName": event.node_name,
        "InstanceID": event.instance_id,
        "InstanceType": event.instance_type,
        "ProviderID": event.provider_id,
        "NodeLabels": event.node_labels,
        "Pods": event.pods,
        "StartTime": event.start_time,
        "EndTime": event.end_time.map_or("0001-01-01T00:00:00Z".into(), |end| end.to_string()),
        "State": event.state,
        "IsManaged": true,
        "InProgress": false,
        "NodeProcessed": false,
    })
}
