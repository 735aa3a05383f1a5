//! The queue processor.

mod drains;
mod launches;
mod messages;
mod notices;
mod ownership;
mod pods;
pub mod support;
mod telemetry;
