//! Forgiving access to a JSON object: keys match in any case, and null or empty counts as absent.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::DecodeError;
use crate::{InstanceId, excerpt};

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(&'a Map<String, Value>);

impl<'a> Fields<'a> {
    pub fn of(value: &'a Value) -> Option<Self> {
        value.as_object().map(Self)
    }

    pub fn get(self, key: &str) -> Option<&'a Value> {
        let in_any_case = || self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value);
        self.0.get(key).or_else(in_any_case).filter(|value| !value.is_null() && value.as_str() != Some(""))
    }

    pub fn text(self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    /// Reads a field that may be absent, but must make sense if it is there.
    pub fn optional<T>(
        self,
        field: &'static str,
        expected: &'static str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, DecodeError> {
        let invalid = |value: &Value| DecodeError::Invalid { field, expected, found: excerpt(&value.to_string(), 60) };
        self.get(field).map(|value| read(value).ok_or_else(|| invalid(value))).transpose()
    }

    /// A name or an ARN. The length limit keeps a Node's record small, and is above AWS's own.
    pub fn name(self, field: &'static str) -> Result<Option<&'a str>, DecodeError> {
        self.optional(field, "a short string", |value| value.as_str().filter(|text| text.len() <= 1024))
    }

    pub fn required(self, field: &'static str) -> Result<&'a str, DecodeError> {
        self.name(field)?.ok_or(DecodeError::Missing(field))
    }

    pub fn object(self, field: &'static str) -> Result<Self, DecodeError> {
        self.optional(field, "an object", Self::of)?.ok_or(DecodeError::Missing(field))
    }

    pub fn instance(self, field: &'static str) -> Result<InstanceId, DecodeError> {
        self.optional(field, "an EC2 instance id", |value| InstanceId::parse(value.as_str()?))?
            .ok_or(DecodeError::Missing(field))
    }
}

/// What every route says about an event, under its own field names.
pub(super) struct Envelope {
    pub id: String,
    pub sent: Timestamp,
}

impl Envelope {
    pub fn read(fields: Fields<'_>, id: &str, time: &str, arrived: Timestamp) -> Self {
        // Better to drain by a late clock than not at all.
        let sent = fields.text(time).and_then(|time| time.parse().ok()).unwrap_or(arrived);
        Self { id: fields.text(id).map_or_else(|| sent.to_string(), |id| excerpt(id, 64)), sent }
    }
}
