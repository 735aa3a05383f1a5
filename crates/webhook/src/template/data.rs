//! A notification in the shape of NTH's template data: a struct that embeds two others.

use std::rc::Rc;

use jiff::{Timestamp, tz::TimeZone};

use super::{
    layout::ZERO_TIME,
    value::{Field, Struct, Value},
};
use crate::Notification;

pub fn of(it: &Notification) -> Value {
    let metadata = vec![
        tagged("AccountId", "accountId", &it.account_id),
        tagged("InstanceID", "instanceId", &it.instance_id),
        tagged("InstanceLifeCycle", "instanceLifeCycle", &it.instance_life_cycle),
        tagged("InstanceType", "instanceType", &it.instance_type),
        tagged("PublicHostname", "publicHostname", &it.public_hostname),
        tagged("PublicIP", "publicIp", &it.public_ip),
        tagged("LocalHostname", "localHostname", &it.local_hostname),
        tagged("LocalIP", "privateIp", &it.local_ip),
        tagged("AvailabilityZone", "availabilityZone", &it.availability_zone),
        tagged("Region", "region", &it.region),
    ];
    let labels = it.node_labels.iter().map(|(key, value)| (key.as_str().into(), value.into())).collect();
    let event = vec![
        field("EventID", &it.event_id),
        field("Kind", &it.kind),
        field("Monitor", it.monitor.as_deref().unwrap_or("SQS_MONITOR")),
        field("Description", &it.description),
        field("State", &it.state),
        field("AutoScalingGroupName", &it.group),
        field("NodeName", &it.node_name),
        field("NodeLabels", Value::TextMap(Rc::new(labels))),
        field("Pods", Value::list(&it.pods)),
        field("InstanceID", &it.instance_id),
        field("ProviderID", &it.provider_id),
        field("InstanceType", &it.instance_type),
        field("IsManaged", true),
        field("StartTime", utc(it.start_time)),
        field("EndTime", utc(it.end_time.unwrap_or(ZERO_TIME))),
        field("NodeProcessed", false),
        field("InProgress", true),
        // Methods in NTH. They take no arguments, so templates can't tell.
        hidden("TimeUntilEvent", Value::duration(it.start_time.duration_since(Timestamp::now()))),
        hidden("IsRebalanceRecommendation", it.kind == "REBALANCE_RECOMMENDATION"),
    ];
    let mut all = [metadata.as_slice(), &event].concat();
    all.extend([
        field("Outcome", &it.outcome),
        field("Success", it.error.is_none()),
        field("Error", it.error.as_deref().unwrap_or_default()),
        hidden("NodeMetadata", structure("NodeMetadata", metadata)),
        hidden("InterruptionEvent", structure("InterruptionEvent", event)),
    ]);
    structure("the notification", all)
}

/// Go's zero value for every field. NTH tries a template on this, so its templates guard against just this.
pub fn empty() -> Value {
    without_constants(&of(&Notification { start_time: ZERO_TIME, ..Notification::default() }))
}

fn without_constants(value: &Value) -> Value {
    match value {
        Value::Struct(it) => {
            let clear = |field: &Field| Field { value: without_constants(&field.value), ..*field };
            structure(it.name, it.fields.iter().map(clear).collect())
        }
        Value::Bool(_) => false.into(),
        Value::Text(_) => "".into(),
        other => other.clone(),
    }
}

fn structure(name: &'static str, fields: Vec<Field>) -> Value {
    Value::Struct(Rc::new(Struct { name, fields }))
}

fn tagged(name: &'static str, json: &'static str, value: impl Into<Value>) -> Field {
    Field { name, json: Some(json), value: value.into() }
}

fn field(name: &'static str, value: impl Into<Value>) -> Field {
    tagged(name, name, value)
}

fn hidden(name: &'static str, value: impl Into<Value>) -> Field {
    Field { name, json: None, value: value.into() }
}

fn utc(time: Timestamp) -> Value {
    time.to_zoned(TimeZone::UTC).into()
}
