//! What decoding comes to.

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

pub(super) fn irrelevant(why: &str) -> Decoded {
    Decoded::Irrelevant(excerpt(why, 200))
}
