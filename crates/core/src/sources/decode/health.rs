//! Scheduled changes from AWS Health.

use std::collections::HashSet;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use serde_json::Value;

use super::{
    DecodeError, Decoded,
    decoded::irrelevant,
    fields::{Envelope, Fields},
};
use crate::{Cause, InstanceEvent, InstanceId, Maintenance, Notice};

pub(super) fn event(message: Fields<'_>, envelope: &Envelope) -> Result<Decoded, DecodeError> {
    let (detail, region) = (message.object("detail")?, message.text("region"));
    let (service, category) = (detail.required("service")?, detail.required("eventTypeCategory")?);
    if service != "EC2" || category != "scheduledChange" {
        return Ok(irrelevant(&format!("AWS Health event of category {category} for {service} asks for no drain")));
    }
    // These announce such things as an end of support, and may name a whole fleet.
    if detail.text("eventTypeCode").is_some_and(|code| code.ends_with("_PLANNED_LIFECYCLE_EVENT")) {
        return Ok(irrelevant("AWS Health planned lifecycle event asks for no drain"));
    }
    let backup = detail.get("backupEvent").is_some_and(|flag| flag == true || flag == "true");
    if backup || detail.text("eventRegion").zip(region).is_some_and(|(affected, ours)| affected != ours) {
        return Ok(irrelevant("AWS Health event is a copy from another region"));
    }

    let maintenance = Maintenance {
        description: None,
        health_arn: detail.name("eventArn")?.map(str::to_owned),
        ec2_event_id: None,
        end: detail.get("endTime").and_then(date),
    };
    let event = InstanceEvent {
        cause: Cause::ScheduledChange(maintenance),
        id: envelope.id.clone(),
        sent: envelope.sent,
        deadline: detail.optional("startTime", "a date", date)?,
    };
    let closed = detail.text("statusCode").is_some_and(|status| status.eq_ignore_ascii_case("closed"));
    let entities = detail.optional("affectedEntities", "a list", Value::as_array)?;

    let mut seen = HashSet::new();
    let mut notice = |name: &str, resolved: bool| {
        let instance = instance(name).filter(|id| seen.insert(id.clone()))?;
        Some(Notice { withdrawn: closed || resolved, ..Notice::new(instance, event.clone()) })
    };
    let mut notices: Vec<_> = (entities.into_iter().flatten().filter_map(Fields::of))
        .filter_map(|entity| {
            let status = entity.text("status").or_else(|| entity.text("statusCode"));
            notice(entity.text("entityValue")?, status.is_some_and(|status| status.eq_ignore_ascii_case("resolved")))
        })
        .collect();
    // Resources come second because they do not say which instances are resolved.
    if notices.is_empty() {
        let resources = message.get("resources").and_then(Value::as_array).into_iter().flatten();
        notices.extend(resources.filter_map(|name| notice(name.as_str()?, false)));
    }
    Ok(if notices.is_empty() { irrelevant("AWS Health event names no instance") } else { Decoded::Notices(notices) })
}

/// The instance that an id or an ARN names.
fn instance(name: &str) -> Option<InstanceId> {
    let arn = name.strip_prefix("arn:").and_then(|arn| arn.rsplit_once(":instance/"));
    InstanceId::parse(arn.map_or(name, |(_, id)| id))
}

/// Health writes `Wed, 31 Jan 2024 02:00:00 GMT`, and has been seen to get the weekday wrong.
fn date(value: &Value) -> Option<Timestamp> {
    let text = value.as_str()?;
    DateTimeParser::new().relaxed_weekday(true).parse_timestamp(text).or_else(|_| text.parse()).ok()
}
