//! Durations, and time arithmetic that cannot fail. Timestamps come from messages and Node records, so any value is possible.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

/// Reads a duration as flags, policies and annotations write it: `90s`, `1h30m`, `30d`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// Saturating arithmetic on timestamps.
pub trait TimeExt {
    /// That much later.
    #[must_use]
    fn plus(self, duration: Duration) -> Self;
    /// That much earlier.
    #[must_use]
    fn minus(self, duration: Duration) -> Self;
    /// The time since `earlier`, or zero if that is still to come.
    fn elapsed_since(self, earlier: Self) -> Duration;
}

impl TimeExt for Timestamp {
    fn plus(self, duration: Duration) -> Self {
        self.checked_add(duration).unwrap_or(Self::MAX)
    }

    fn minus(self, duration: Duration) -> Self {
        self.checked_sub(duration).unwrap_or(Self::MIN)
    }

    fn elapsed_since(self, earlier: Self) -> Duration {
        self.duration_since(earlier).try_into().unwrap_or_default()
    }
}
