//! Finding the Nodes of instances that the index has none for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use vacate_aws::Instances;
use vacate_cluster::{Cluster, NodeIndex};
use vacate_core::{CallResult, InstanceId, InstanceInfo, Node, case::Lane};

use crate::inventory::Inventory;

#[derive(Clone)]
pub struct Search {
    pub cluster: Cluster,
    pub index: NodeIndex,
    pub inventory: Arc<Inventory>,
}

impl Search {
    /// Files every Node of each instance in the index, and returns the newest.
    pub async fn run(self, wanted: Vec<(InstanceId, Arc<InstanceInfo>)>) -> CallResult<Vec<Option<Arc<Node>>>> {
        let ids: HashSet<_> = wanted.iter().map(|(id, _)| id).collect();
        let hosts: HashSet<_> = wanted.iter().filter_map(|(_, info)| info.host()).collect();
        let found = self.cluster.find_nodes(|node| {
            let hostname = node.hostname.as_deref().and_then(|name| name.split('.').next());
            node.instance().is_some_and(|id| ids.contains(&id))
                || hostname.into_iter().chain([node.host()]).any(|host| hosts.contains(host))
        });
        let found = found.await?;
        self.find_takeovers(&found, &wanted).await?;
        Ok(wanted.iter().map(|(id, info)| self.file(&found, id, info)).collect())
    }

    /// Has EC2 say whether the instances are gone whose Nodes have the names of those wanted.
    async fn find_takeovers(&self, found: &[Arc<Node>], wanted: &[(InstanceId, Arc<InstanceInfo>)]) -> CallResult<()> {
        let mut suspects = HashMap::<_, Vec<_>>::new();
        for node in found {
            let Some(owner) = self.owner(node) else { continue };
            if wanted.iter().any(|(id, info)| *id != owner && info.host() == Some(node.host())) {
                suspects.entry(owner).or_default().push(Arc::clone(node));
            }
        }
        for owners in suspects.keys().cloned().collect::<Vec<_>>().chunks(Instances::BATCH) {
            for (owner, answer) in owners.iter().zip(self.inventory.describe(owners).await) {
                let mut nodes = suspects.remove(owner).unwrap_or_default();
                // The index's copy may be from before the new kubelet's first report.
                nodes.retain(|node| self.owner(node).as_ref() == Some(owner));
                let former = answer?;
                if former.as_ref().is_none_or(|info| info.state.is_final()) {
                    let nodes: Vec<_> = nodes.into_iter().map(|node| (node, former.clone())).collect();
                    self.inventory.find_takeovers(&nodes).await?;
                }
            }
        }
        Ok(())
    }

    fn owner(&self, node: &Node) -> Option<InstanceId> {
        let filed = self.index.named(&node.name).filter(|(known, _)| known.uid == node.uid);
        filed.and_then(|(_, instance)| instance).or_else(|| node.instance())
    }

    fn file(&self, found: &[Arc<Node>], id: &InstanceId, info: &InstanceInfo) -> Option<Arc<Node>> {
        let is_its = |node: &&Arc<Node>| match self.owner(node) {
            Some(owner) if owner == *id => true,
            // If this instance runs after all, it was never taken over.
            Some(_) => node.instance().as_ref() == Some(id) && !info.state.is_final(),
            None => node.belongs_to(id, info),
        };
        let mut nodes: Vec<_> = found.iter().filter(is_its).collect();
        // Any kubelet can give its Node a label, so one counts only for want of anything better.
        let is_sure = |node: &&Arc<Node>| self.owner(node).is_some() || info.host() == Some(node.host());
        if nodes.iter().any(is_sure) {
            nodes.retain(is_sure);
        }
        for node in &nodes {
            self.inventory.assign(node, id);
        }
        nodes.into_iter().max_by_key(|node| node.created).cloned()
    }

    /// The names that an instance would register under, to which pods are bound although no Node has them.
    pub async fn orphans(&self, instance: &InstanceId, info: &InstanceInfo) -> CallResult<Vec<String>> {
        let mut found = Vec::new();
        for name in info.dns_name.as_deref().into_iter().chain(info.host()).chain([instance.as_str()]) {
            if self.index.named(name).is_some() {
                continue;
            }
            // They were bound before this process started, so any version will do.
            let (pods, _) = self.cluster.list_pods_since(name, 1, Lane::Retry.into()).await?;
            if pods.iter().any(|pod| !pod.stays()) {
                found.push(name.to_owned());
            }
        }
        Ok(found)
    }
}
