//! What vacate reads from and writes to Kubernetes.
//!
//! A [`Cluster`] makes the calls. All but watches and the Lease pass through one gate, which bounds the requests in
//! flight and lets the most pressing go first. The [`NodeIndex`] keeps every Node, slimmed down, by instance id.

mod api;
mod budgets;
mod connect;
mod events;
mod gate;
mod index;
mod inspect;
mod layout;
mod lease;
mod nodes;
mod pods;
mod policies;
mod refusal;
mod surge;
mod turns;
mod volumes;
mod wire;

pub use api::Cluster;
pub use connect::{ConnectError, Connection};
pub use events::{Event, Subject};
pub use gate::RateLimit;
pub use index::{NodeChange, NodeIndex};
pub use inspect::{Access, ServiceAccount};
pub use layout::{LayoutCache, LayoutReader};
pub use lease::Election;
pub use policies::policy_crd;
pub use surge::Replicas;
pub use volumes::{Attachment, Claim};
