//! Thin, typed adapters over SQS, EC2, Auto Scaling, Elastic Load Balancing, the price list and instance metadata.
//!
//! Every call is made once, within a time limit. Retrying is the caller's business, since only it knows whether the
//! answer is still needed.

mod catalog;
mod error;
mod fleet;
mod groups;
mod images;
mod instances;
mod launches;
mod metadata;
mod probes;
mod queue;
mod retirement;
mod session;
mod spot;
mod targets;

pub use groups::GroupHook;
pub use instances::{Described, Instances};
pub use metadata::Metadata;
pub use probes::QueueAttributes;
pub use queue::{BATCH, Message, Queue};
pub use session::Aws;
pub use targets::TargetGroup;
pub use vacate_core::sources::{GroupMember, ScheduledEvent};
