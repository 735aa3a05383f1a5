//! From the body of a queue message to notices.
//!
//! A body is an `EventBridge` event or a lifecycle notification sent straight from Auto Scaling, either of which SNS
//! may have wrapped.

mod decoded;
mod ec2;
mod fields;
mod health;
mod lifecycle;

use jiff::Timestamp;
use serde_json::Value;

pub use self::decoded::{DecodeError, Decoded};
use self::{
    decoded::irrelevant,
    fields::{Envelope, Fields},
};

/// Decodes a message body. `arrived` stands in for the time of an event that gives no usable one.
pub fn decode(body: &str, arrived: Timestamp) -> Result<Decoded, DecodeError> {
    let json = parse(body)?;
    let fields = Fields::of(&json).ok_or(DecodeError::UnknownShape)?;
    if fields.text("Type") == Some("SubscriptionConfirmation") {
        return Err(DecodeError::UnconfirmedSubscription);
    }
    match fields.text("Message") {
        Some(payload) if fields.text("detail-type").is_none() => parse(payload)
            .and_then(|json| unwrapped(Fields::of(&json).ok_or(DecodeError::UnknownShape)?, arrived))
            .map_err(|error| DecodeError::Wrapped(Box::new(error))),
        _ => unwrapped(fields, arrived),
    }
}

fn parse(text: &str) -> Result<Value, DecodeError> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(DecodeError::Json)
}

fn unwrapped(fields: Fields<'_>, arrived: Timestamp) -> Result<Decoded, DecodeError> {
    let Some(detail_type) = fields.text("detail-type") else {
        return lifecycle::direct(fields, Envelope::read(fields, "RequestId", "Time", arrived));
    };
    let envelope = Envelope::read(fields, "id", "time", arrived);
    let detail = || fields.object("detail");
    match (fields.required("source")?, detail_type) {
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => ec2::spot(detail()?, envelope),
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => ec2::rebalance(detail()?, envelope),
        ("aws.ec2", "EC2 Instance State-change Notification") => ec2::state_change(detail()?, envelope),
        ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning") => ec2::reservation(detail()?, envelope),
        ("aws.autoscaling", _) if detail_type.ends_with("Lifecycle Action") || lifecycle::is_action(detail().ok()) => {
            lifecycle::action(detail()?, envelope)
        }
        ("aws.health", "AWS Health Event") => health::event(fields, &envelope),
        (source, _) => Ok(irrelevant(&format!("`{detail_type}` from {source} asks for no drain"))),
    }
}
