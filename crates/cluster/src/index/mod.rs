//! Every Node, by name and by instance, kept up to date by one watch.

mod state;

use std::{collections::HashSet, sync::Arc, time::Instant};

use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use tokio::sync::watch;
use vacate_core::{InstanceId, Node};

pub use self::state::NodeChange;
use self::state::State;
use crate::{
    Cluster,
    client::PAGE,
    watch::{RECOVERED_AFTER, Watch},
    wire::Slim,
};

/// The cluster's Nodes.
#[derive(Clone)]
pub struct NodeIndex {
    state: Arc<Mutex<State>>,
    synced: watch::Sender<bool>,
}

impl NodeIndex {
    /// An empty index. Unless it `keeps_details`, only Nodes with a record have their labels and conditions.
    pub fn new(keeps_details: bool) -> Self {
        Self {
            state: Arc::new(Mutex::new(State { keeps_details, ..State::default() })),
            synced: watch::Sender::default(),
        }
    }

    /// Follows the cluster's Nodes for ever, calling `tell` with each change once the index has it.
    pub async fn follow(&self, cluster: &Cluster, tell: impl FnMut(NodeChange)) {
        self.follow_with(cluster, watcher::Config::default().page_size(PAGE), tell).await;
    }

    /// The same for the Node of this name only.
    pub async fn follow_one(&self, cluster: &Cluster, name: &str, tell: impl FnMut(NodeChange)) {
        self.follow_with(cluster, watcher::Config::default().fields(&format!("metadata.name={name}")), tell).await;
    }

    async fn follow_with(&self, cluster: &Cluster, config: watcher::Config, mut tell: impl FnMut(NodeChange)) {
        let mut watch = Watch::<Slim<Node>>::new(cluster, "watch nodes", &(), config);
        let mut listed = HashSet::new();
        loop {
            let Some(event) = watch.next(|| self.state.lock().failed = Some(Instant::now())).await else { continue };
            let changes = match event {
                Event::Init => {
                    listed.clear();
                    continue;
                }
                Event::InitApply(node) => {
                    listed.insert(node.object.uid.clone());
                    self.state.lock().apply(node.object)
                }
                Event::InitDone => {
                    let deleted = self.state.lock().retain(&std::mem::take(&mut listed));
                    self.state.lock().failed = None;
                    self.synced.send_replace(true);
                    deleted
                }
                Event::Apply(node) => self.state.lock().apply(node.object),
                Event::Delete(node) => self.state.lock().remove(&node.object.name).into_iter().collect(),
            };
            changes.into_iter().for_each(&mut tell);
        }
    }

    /// Waits until all Nodes have been listed once.
    pub async fn synced(&self) {
        drop(self.synced.subscribe().wait_for(|synced| *synced).await);
    }

    /// Whether the index is complete and its watch is working.
    pub fn is_current(&self) -> bool {
        *self.synced.borrow() && self.state.lock().failed.is_none_or(|failed| failed.elapsed() > RECOVERED_AFTER)
    }

    /// The Node of an instance, or the newest of them.
    pub fn node(&self, instance: &InstanceId) -> Option<Arc<Node>> {
        self.state.lock().nodes_of(instance).next().cloned()
    }

    /// All Nodes of an instance, newest first.
    pub fn nodes(&self, instance: &InstanceId) -> Vec<Arc<Node>> {
        self.state.lock().nodes_of(instance).cloned().collect()
    }

    /// The Node of this name, and the instance that it is filed under.
    pub fn named(&self, name: &str) -> Option<(Arc<Node>, Option<InstanceId>)> {
        self.state.lock().by_name.get(name).map(|entry| (Arc::clone(&entry.node), entry.instance.clone()))
    }

    /// The names of an instance's Nodes that were deleted lately.
    pub fn deleted(&self, instance: &InstanceId) -> Vec<String> {
        self.state.lock().deleted.iter().filter(|(_, of)| of == instance).map(|(name, _)| name.clone()).collect()
    }

    /// Every instance that has a Node.
    pub fn instances(&self) -> Vec<InstanceId> {
        self.state.lock().by_instance.keys().cloned().collect()
    }

    /// Every Node.
    pub fn all(&self) -> Vec<Arc<Node>> {
        self.state.lock().by_name.values().map(|entry| Arc::clone(&entry.node)).collect()
    }

    /// Every Node that has a record.
    pub fn recorded(&self) -> Vec<Arc<Node>> {
        let state = self.state.lock();
        state.by_name.values().map(|entry| &entry.node).filter(|node| node.stored.record().is_some()).cloned().collect()
    }

    /// Files a Node under the instance that EC2 shows to be its own, whatever its provider id says.
    pub fn assign(&self, node: &Node, instance: &InstanceId) -> Option<NodeChange> {
        self.state.lock().assign(node, instance)
    }
}
