//! The questions that cases ask, answered with as few calls as are safe.

use std::sync::Arc;

use vacate_aws::Instances;
use vacate_cluster::{Cluster, NodeIndex};
use vacate_core::{Answer, Facts, Hook, InstanceId, Node, Pod, case::HookTimeouts};

use super::{
    Context,
    batch::{Batcher, Pace},
    inventory::Inventory,
    memo::Memo,
};

pub struct Lookups {
    pub describe: Batcher<InstanceId, Option<Arc<Facts>>>,
    pub search: Batcher<(InstanceId, Arc<Facts>), Option<Arc<Node>>>,
    pub fence: Batcher<(), u64>,
    group_tags: Memo<bool>,
    hooks: Memo<Vec<(String, HookTimeouts)>>,
    daemon_sets: Memo<bool>,
}

impl Lookups {
    pub fn start(instances: &Instances, cluster: &Cluster, index: &NodeIndex, inventory: &Arc<Inventory>) -> Self {
        let (instances, inventory) = (instances.clone(), Arc::clone(inventory));
        let describe = Batcher::start(Pace { size: Instances::BATCH, rest: 0 }, move |ids: Vec<InstanceId>| {
            let (instances, inventory) = (instances.clone(), Arc::clone(&inventory));
            async move {
                let found = instances.describe(&ids).await?;
                inventory.learn(&found);
                Ok(ids.iter().map(|id| found.get(id).cloned()).collect())
            }
        });
        // No selector finds a Node by provider id, so this lists them all. Other clusters' events must not make that
        // a steady load.
        let (searched, index) = (cluster.clone(), index.clone());
        let search =
            Batcher::start(Pace { size: 1000, rest: 9 }, move |wanted| search(searched.clone(), index.clone(), wanted));
        let cluster = cluster.clone();
        let fence = Batcher::start(Pace { size: usize::MAX, rest: 0 }, move |askers: Vec<()>| {
            let cluster = cluster.clone();
            async move { Ok(vec![cluster.pods_version().await?; askers.len()]) }
        });
        Self {
            describe,
            search,
            fence,
            group_tags: Memo::default(),
            hooks: Memo::default(),
            daemon_sets: Memo::default(),
        }
    }
}

async fn search(
    cluster: Cluster,
    index: NodeIndex,
    wanted: Vec<(InstanceId, Arc<Facts>)>,
) -> Answer<Vec<Option<Arc<Node>>>> {
    let found = cluster.find_nodes(|node| wanted.iter().any(|(id, facts)| node.belongs_to(id, facts))).await?;
    let node_of = |(id, facts): &(InstanceId, Arc<Facts>)| {
        let candidates = found.iter().filter(|node| node.belongs_to(id, facts));
        candidates
            .max_by_key(|node| (node.instance().is_some(), node.created))
            .inspect(|node| index.adopt(node, id))
            .cloned()
    };
    Ok(wanted.iter().map(node_of).collect())
}

impl Context {
    /// Whether a group has Nodes here, or carries this cluster's tag.
    pub(super) async fn owns_group(&self, group: &str) -> Answer<bool> {
        if self.inventory.has_group(group).await {
            return Ok(true);
        }
        let Some(cluster_name) = self.settings.cluster_name.clone() else { return Ok(false) };
        let (aws, name) = (self.aws.clone(), group.to_owned());
        let tagged =
            self.lookups.group_tags.get(group, async move { aws.group_is_tagged_for(&name, &cluster_name).await });
        // What may not be read proves nothing.
        tagged.await.or_else(|failure| if failure.is_refusal() { Ok(false) } else { Err(failure) })
    }

    pub(super) async fn hook_timeouts(&self, hook: &Hook) -> Answer<Option<HookTimeouts>> {
        let (aws, group) = (self.aws.clone(), hook.group.clone());
        let hooks = self.lookups.hooks.get(&hook.group, async move { aws.terminate_hooks(&group).await }).await?;
        Ok(hooks.into_iter().find(|(name, _)| *name == hook.name).map(|(_, timeouts)| timeouts))
    }

    pub(super) async fn daemon_set_exists(&self, pod: &Pod) -> Answer<bool> {
        let Some(owner) = pod.daemon_set() else { return Ok(false) };
        let (cluster, namespace, name) = (self.cluster.clone(), pod.namespace.clone(), owner.name.clone());
        self.lookups
            .daemon_sets
            .get(&owner.uid, async move { cluster.daemon_set_exists(&namespace, &name).await })
            .await
    }
}
