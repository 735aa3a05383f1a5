//! Every Node, by name and by instance, kept up to date by one watch.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{
    Api, Client,
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::Mutex;
use tokio::sync::watch;
use vacate_core::{InstanceId, Node};

use crate::{
    Cluster,
    api::{watch_failure, watch_pause},
    nodes::PAGE,
    wire::Slim,
};

/// A watch that recovers says nothing. While it is broken, its errors come more often than this.
pub(crate) const RECOVERED_AFTER: Duration = Duration::from_secs(5);

/// The cluster's Nodes.
#[derive(Clone)]
pub struct NodeIndex {
    state: Arc<Mutex<State>>,
    synced: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    by_name: HashMap<String, Entry>,
    by_instance: HashMap<InstanceId, Arc<Node>>,
    keeps_details: bool,
    failed: Option<Instant>,
}

struct Entry {
    node: Arc<Node>,
    /// From the provider id, or else from [`NodeIndex::adopt`].
    instance: Option<InstanceId>,
}

/// A change to one Node.
pub struct NodeChange {
    /// Its instance, if it is the Node that stands for one.
    pub instance: Option<InstanceId>,
    /// What it was; none if it is new.
    pub before: Option<Arc<Node>>,
    /// What it is; none if it was deleted.
    pub after: Option<Arc<Node>>,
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
    pub async fn follow(&self, cluster: &Cluster, mut tell: impl FnMut(NodeChange)) {
        let client = cluster.watch_client();
        let config = watcher::Config::default().page_size(PAGE);
        let mut events = watcher(Api::<Slim<Node>>::all(Client::clone(&client)), config).boxed();
        let mut listed = HashSet::new();
        while let Some(event) = events.next().await {
            let changes = match event {
                Ok(Event::Init) => {
                    listed.clear();
                    continue;
                }
                Ok(Event::InitApply(node)) => {
                    listed.insert(node.object.uid.clone());
                    self.state.lock().apply(node.object)
                }
                Ok(Event::InitDone) => {
                    let deleted = self.state.lock().retain(&std::mem::take(&mut listed));
                    drop(cluster.observe("watch nodes", Ok(())));
                    self.state.lock().failed = None;
                    self.synced.send_replace(true);
                    deleted
                }
                Ok(Event::Apply(node)) => self.state.lock().apply(node.object),
                Ok(Event::Delete(node)) => self.state.lock().remove(&node.object.name),
                Err(error) => {
                    if let Some(failure) = watch_failure(&error) {
                        let pause = watch_pause(&failure);
                        drop(cluster.observe::<()>("watch nodes", Err(failure)));
                        self.state.lock().failed = Some(Instant::now());
                        tokio::time::sleep(pause).await;
                    }
                    continue;
                }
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

    /// The Node of an instance.
    pub fn node(&self, instance: &InstanceId) -> Option<Arc<Node>> {
        self.state.lock().by_instance.get(instance).cloned()
    }

    /// Every instance that has a Node.
    pub fn instances(&self) -> Vec<InstanceId> {
        self.state.lock().by_instance.keys().cloned().collect()
    }

    /// Every Node that has a record.
    pub fn recorded(&self) -> Vec<Arc<Node>> {
        let state = self.state.lock();
        state.by_name.values().map(|entry| &entry.node).filter(|node| node.stored.record().is_some()).cloned().collect()
    }

    /// Files a Node whose provider id names no instance under the one that it was matched to by name.
    pub fn adopt(&self, node: &Node, instance: &InstanceId) {
        let mut state = self.state.lock();
        let Some(entry) = state.by_name.get_mut(&node.name) else { return };
        if entry.node.uid == node.uid && entry.instance.is_none() {
            entry.instance = Some(instance.clone());
            let node = Arc::clone(&entry.node);
            state.by_instance.entry(instance.clone()).or_insert(node);
        }
    }
}

impl State {
    fn apply(&mut self, mut node: Node) -> Vec<NodeChange> {
        node.details = node.details.filter(|_| self.keeps_details || node.stored.record().is_some());
        let node = Arc::new(node);
        let known = self.by_name.get(&node.name);
        if known.is_some_and(|known| known.node.uid == node.uid && known.node.version == node.version) {
            return Vec::new();
        }
        // A list after a gap can show a new Node under an old name, and a provider id can overrule a match by name.
        let replaced = known.is_some_and(|known| {
            known.node.uid != node.uid
                || known.instance.as_ref().zip(node.instance()).is_some_and(|(was, is)| *was != is)
        });
        let mut changes = if replaced { self.remove(&node.name) } else { Vec::new() };
        let before = self.by_name.remove(&node.name);
        let instance = node.instance().or_else(|| before.as_ref()?.instance.clone());
        self.by_name.insert(node.name.clone(), Entry { node: Arc::clone(&node), instance: instance.clone() });
        // An instance that registered under two names is the one that it registered last.
        let instance = instance.filter(|instance| {
            self.by_instance.get(instance).is_none_or(|other| other.uid == node.uid || other.created < node.created)
        });
        if let Some(instance) = &instance {
            self.by_instance.insert(instance.clone(), Arc::clone(&node));
        }
        changes.push(NodeChange { instance, before: before.map(|entry| entry.node), after: Some(node) });
        changes
    }

    fn remove(&mut self, name: &str) -> Vec<NodeChange> {
        let Some(Entry { node, instance }) = self.by_name.remove(name) else { return Vec::new() };
        let instance =
            instance.filter(|instance| self.by_instance.get(instance).is_some_and(|held| held.uid == node.uid));
        let mut changes = vec![NodeChange { instance: instance.clone(), before: Some(node), after: None }];
        if let Some(instance) = instance {
            self.by_instance.remove(&instance);
            let others = self.by_name.values().filter(|entry| entry.instance.as_ref() == Some(&instance));
            if let Some(heir) = others.map(|entry| &entry.node).max_by_key(|node| node.created).cloned() {
                self.by_instance.insert(instance.clone(), Arc::clone(&heir));
                changes.push(NodeChange {
                    instance: Some(instance),
                    before: Some(Arc::clone(&heir)),
                    after: Some(heir),
                });
            }
        }
        changes
    }

    /// Removes the Nodes that a new list lacks: their deletion fell into a gap in the watch.
    fn retain(&mut self, listed: &HashSet<String>) -> Vec<NodeChange> {
        let missing = self.by_name.iter().filter(|(_, entry)| !listed.contains(&entry.node.uid));
        let names: Vec<_> = missing.map(|(name, _)| name.clone()).collect();
        names.iter().flat_map(|name| self.remove(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn node(name: &str, instance: &str, created: i64) -> Node {
        let (uid, provider_id) = (format!("{name}-{created}"), format!("aws:///us-east-1a/{instance}"));
        Node {
            name: name.into(),
            uid,
            provider_id,
            created: Timestamp::from_second(created).unwrap(),
            ..Node::default()
        }
    }

    fn name_of(state: &State, instance: &str) -> Option<String> {
        state.by_instance.get(&InstanceId::parse(instance).unwrap()).map(|node| node.name.clone())
    }

    #[test]
    fn a_reused_name_does_not_stay_with_the_old_instance() {
        let mut state = State::default();
        state.apply(node("a", "i-00000001", 1));
        let changes = state.apply(node("a", "i-00000002", 2));
        assert_eq!(changes.iter().map(|change| change.after.is_some()).collect::<Vec<_>>(), [false, true]);
        assert_eq!((name_of(&state, "i-00000001"), name_of(&state, "i-00000002")), (None, Some("a".into())));
    }

    #[test]
    fn of_two_nodes_for_one_instance_the_newer_stands_for_it() {
        let mut state = State::default();
        state.apply(node("new", "i-00000001", 2));
        assert!(state.apply(node("old", "i-00000001", 1))[0].instance.is_none());
        assert_eq!(name_of(&state, "i-00000001").unwrap(), "new");
        state.retain(&HashSet::from(["old-1".to_owned()]));
        assert_eq!(name_of(&state, "i-00000001").unwrap(), "old");
    }
}
