//! Released names that have changed.

#![expect(missing_docs, reason = "each says what it has become")]

use vacate_core::{CallResult, InstanceId, Node, Pod, case::Priority};

#[deprecated = "renamed to `SnapshotCache`"]
pub type LayoutCache = crate::SnapshotCache;
#[deprecated = "renamed to `SnapshotReader`"]
pub type LayoutReader = crate::SnapshotReader;

impl crate::SnapshotReader {
    #[deprecated = "renamed to `snapshot`"]
    pub fn layout(&self) -> vacate_scheduling::Snapshot {
        self.snapshot()
    }
}

impl crate::NodeIndex {
    #[deprecated = "use `assign`, which also overrules a provider id"]
    pub fn adopt(&self, node: &Node, instance: &InstanceId) {
        if matches!(self.named(&node.name), Some((_, None))) {
            self.assign(node, instance);
        }
    }
}

impl crate::Cluster {
    #[deprecated = "use `replicas`, whose answer does for all pods of a `ReplicaSet`"]
    pub async fn is_replaced(&self, pod: &Pod, priority: Priority) -> CallResult<bool> {
        Ok(self.replicas(pod, priority).await?.replace(pod))
    }
}

impl crate::Election {
    #[deprecated = "renamed to `renew`"]
    pub async fn hold(&mut self) {
        self.renew().await;
    }
}
