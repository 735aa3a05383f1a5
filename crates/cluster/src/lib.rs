//! What vacate reads from and writes to Kubernetes.
//!
//! A [`Cluster`] makes the calls. All but watches and the Lease pass through one queue, which bounds the requests in
//! flight and lets the most pressing go first. The [`NodeIndex`] keeps every Node, slimmed down, by instance id.

mod budget_watches;
mod budgets;
mod client;
mod compat;
mod discovery;
mod drain_reports;
mod events;
mod index;
mod inspect;
mod lease;
mod nodes;
mod pods;
mod policies;
mod snapshot;
mod status_lease;
mod surge;
mod volumes;
mod watch;
mod wire;

pub use client::{Cluster, ConnectError, Connection, RateLimit};
pub use compat::*;
pub use drain_reports::StoredReport;
pub use events::{Event, Subject};
pub use index::{NodeChange, NodeIndex};
pub use inspect::{Access, ServiceAccount};
pub use lease::Election;
pub use policies::policy_crd;
pub use snapshot::{SnapshotCache, SnapshotReader};
pub use status_lease::ControllerStatus;
pub use surge::Replicas;
pub use volumes::{Attachment, Claim};
