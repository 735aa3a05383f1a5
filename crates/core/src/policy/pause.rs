//! A pause that someone has asked for. It is an annotation, which applying the policy again leaves as it is.

use std::fmt;

use jiff::Timestamp;

/// The end of a policy's pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PausedUntil {
    /// It ends by itself.
    Time(Timestamp),
    /// It lasts until the annotation is removed.
    Resumed,
}

impl PausedUntil {
    /// The annotation that holds it.
    pub const ANNOTATION: &str = "vacate.dev/paused-until";

    /// Whoever wrote something other than a time still meant to stop the work.
    pub(super) fn read(value: &str) -> Self {
        value.parse().map_or(Self::Resumed, Self::Time)
    }

    /// What the policy's `Paused` condition begins with.
    pub fn message(self) -> String {
        format!("paused until {self}")
    }
}

/// The annotation's value.
impl fmt::Display for PausedUntil {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => write!(f, "{time:.0}"),
            Self::Resumed => f.write_str("resumed"),
        }
    }
}
