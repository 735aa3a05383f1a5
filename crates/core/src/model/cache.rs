//! What a process knows without making a call.

use std::sync::Arc;

use crate::{InstanceId, InstanceInfo, Node, Record};

/// The cluster's Nodes and what EC2 last said of their instances.
pub trait Cache {
    /// Every Node.
    fn nodes(&self) -> Vec<Arc<Node>>;
    /// An instance's newest Node.
    fn node(&self, instance: &InstanceId) -> Option<Arc<Node>>;
    /// What EC2 last said about an instance that has a Node.
    fn info(&self, instance: &InstanceId) -> Option<Arc<InstanceInfo>>;
    /// The records that name their Node's own instance.
    fn records(&self) -> Vec<Arc<Record>>;
    /// Whether the Nodes' watch works.
    fn is_current(&self) -> bool;
}
