//! Telling people what cases and the planner report: in the log, in metrics, in Kubernetes Events, by webhook
//! and in the history.
//!
//! None of it waits for anything, so none of it can slow a drain.

mod announcer;
mod events;
mod handles;
mod history;
mod nth;
mod nth_imds;

pub use self::{announcer::Announcer, handles::Sinks, history::UnwrittenReports, nth::SQS_MONITOR};
