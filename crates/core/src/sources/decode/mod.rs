//! From the body of a queue message to notices.
//!
//! A body is an `EventBridge` event or a lifecycle notification sent straight from Auto Scaling, either of which SNS
//! may have wrapped.

mod ec2;
mod fields;
mod health;
mod lifecycle;

use jiff::Timestamp;
use serde_json::Value;

use self::fields::Fields;
use crate::{Notice, excerpt};

/// What a well-formed message asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoded {
    /// One notice for each instance that it concerns; never none.
    Notices(Vec<Notice>),
    /// Nothing, and why not.
    Irrelevant(String),
}

/// Why a body cannot be understood.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The body is not JSON.
    #[error("not JSON: {0}")]
    Json(serde_json::Error),
    /// The body is JSON of some other shape.
    #[error("neither an EventBridge event, a lifecycle notification nor an SNS notification")]
    UnknownShape,
    /// A field that the event cannot do without is absent or empty.
    #[error("field `{0}` is missing")]
    Missing(&'static str),
    /// A field holds something unusable.
    #[error("field `{field}` is not {expected}: {found}")]
    Invalid {
        /// The field's name.
        field: &'static str,
        /// What it should hold.
        expected: &'static str,
        /// The start of what it holds.
        found: String,
    },
    /// SNS asks for its subscription to be confirmed. Deleting the message would lose the link that does it.
    #[error("an SNS subscription waits to be confirmed")]
    UnconfirmedSubscription,
    /// The payload of an SNS notification is at fault.
    #[error("in the SNS notification's `Message`: {0}")]
    Wrapped(Box<DecodeError>),
}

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

/// What every route says about an event, under its own field names.
struct Envelope {
    id: String,
    sent: Timestamp,
}

impl Envelope {
    fn read(fields: Fields<'_>, id: &str, time: &str, arrived: Timestamp) -> Self {
        // Better to drain by a late clock than not at all.
        let sent = fields.text(time).and_then(|time| time.parse().ok()).unwrap_or(arrived);
        Self { id: fields.text(id).map_or_else(|| sent.to_string(), |id| excerpt(id, 64)), sent }
    }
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

fn irrelevant(why: &str) -> Decoded {
    Decoded::Irrelevant(excerpt(why, 200))
}
