//! Which Nodes there are, and whose each is.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use vacate_core::{InstanceId, Node};

/// Kubernetes removes a deleted Node's pods within minutes, and no cluster loses more Nodes than this in that time.
const DELETED_KEPT: usize = 2048;

/// A change to one Node.
pub struct NodeChange {
    /// Its instance.
    pub instance: Option<InstanceId>,
    /// The instance that its name stood for until now, if that is not the same.
    pub former_instance: Option<InstanceId>,
    /// What it was; none if it is new.
    pub before: Option<Arc<Node>>,
    /// What it is; none if it was deleted.
    pub after: Option<Arc<Node>>,
}

#[derive(Default)]
pub(super) struct State {
    pub by_name: HashMap<String, Entry>,
    /// Newest first.
    pub by_instance: HashMap<InstanceId, Vec<Arc<Node>>>,
    /// The names of deleted Nodes, until a Node of that name is filed again.
    pub deleted: VecDeque<(String, InstanceId)>,
    pub keeps_details: bool,
    pub failed: Option<Instant>,
}

pub(super) struct Entry {
    pub node: Arc<Node>,
    /// From the provider id, unless it was assigned.
    pub instance: Option<InstanceId>,
}

impl State {
    pub fn nodes_of(&self, instance: &InstanceId) -> impl Iterator<Item = &Arc<Node>> {
        self.by_instance.get(instance).into_iter().flatten()
    }

    pub fn apply(&mut self, mut node: Node) -> Vec<NodeChange> {
        node.details = node.details.filter(|_| self.keeps_details || node.stored.record().is_some());
        let known = self.by_name.get(&node.name);
        if known.is_some_and(|known| known.node.uid == node.uid && known.node.version == node.version) {
            return Vec::new();
        }
        // A list after a gap can show a new Node under an old name.
        let replaced = known.is_some_and(|known| known.node.uid != node.uid);
        let deletion = replaced.then(|| self.remove(&node.name)).flatten();
        let known = self.by_name.get(&node.name);
        // A provider id that is set late overrules a match by name.
        let named = node.instance().filter(|_| known.is_none_or(|known| known.node.provider_id != node.provider_id));
        let instance = named.or_else(|| known?.instance.clone());
        deletion.into_iter().chain([self.file(Arc::new(node), instance)]).collect()
    }

    pub fn assign(&mut self, node: &Node, instance: &InstanceId) -> Option<NodeChange> {
        let known = self.by_name.get(&node.name).filter(|known| known.node.uid == node.uid)?;
        let node = (known.instance.as_ref() != Some(instance)).then(|| Arc::clone(&known.node))?;
        Some(self.file(node, Some(instance.clone())))
    }

    pub fn remove(&mut self, name: &str) -> Option<NodeChange> {
        let Entry { node, instance } = self.unfile(name)?;
        self.deleted.extend(instance.clone().map(|instance| (name.to_owned(), instance)));
        if self.deleted.len() > DELETED_KEPT {
            self.deleted.pop_front();
        }
        Some(NodeChange { instance, former_instance: None, before: Some(node), after: None })
    }

    /// Removes the Nodes that a new list lacks: their deletion fell into a gap in the watch.
    pub fn retain(&mut self, listed: &HashSet<String>) -> Vec<NodeChange> {
        let missing = self.by_name.iter().filter(|(_, entry)| !listed.contains(&entry.node.uid));
        let names: Vec<_> = missing.map(|(name, _)| name.clone()).collect();
        names.iter().filter_map(|name| self.remove(name)).collect()
    }

    fn file(&mut self, node: Arc<Node>, instance: Option<InstanceId>) -> NodeChange {
        let (before, mut former) = self.unfile(&node.name).map(|it| (Some(it.node), it.instance)).unwrap_or_default();
        if former.is_none() && (before.is_none() || instance.is_some()) {
            let at = self.deleted.iter().position(|(name, _)| *name == node.name);
            let deleted =
                at.and_then(
                    |at| if instance.is_some() { self.deleted.remove(at) } else { self.deleted.get(at).cloned() },
                );
            former = deleted.map(|(_, instance)| instance);
        }
        if let Some(instance) = &instance {
            let nodes = self.by_instance.entry(instance.clone()).or_insert_with(|| Vec::with_capacity(1));
            nodes.push(Arc::clone(&node));
            nodes.sort_by(|a, b| (Reverse(a.created), &a.name).cmp(&(Reverse(b.created), &b.name)));
        }
        self.by_name.insert(node.name.clone(), Entry { node: Arc::clone(&node), instance: instance.clone() });
        let former_instance = former.filter(|former| Some(former) != instance.as_ref());
        NodeChange { instance, former_instance, before, after: Some(node) }
    }

    fn unfile(&mut self, name: &str) -> Option<Entry> {
        let entry = self.by_name.remove(name)?;
        if let Some((instance, mut nodes)) = entry.instance.as_ref().and_then(|it| self.by_instance.remove_entry(it)) {
            nodes.retain(|node| node.name != name);
            self.by_instance.extend((!nodes.is_empty()).then_some((instance, nodes)));
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn id(number: u8) -> InstanceId {
        InstanceId::parse(&format!("i-{number:08}")).unwrap()
    }

    fn node(name: &str, instance: u8, created: i64) -> Node {
        let (uid, provider_id) = (format!("{name}-{created}"), format!("aws:///us-east-1a/{}", id(instance)));
        let created = Timestamp::from_second(created).unwrap();
        Node { name: name.into(), uid, provider_id, created, ..Node::default() }
    }

    fn names(state: &State, instance: u8) -> Vec<&str> {
        state.nodes_of(&id(instance)).map(|node| node.name.as_str()).collect()
    }

    #[test]
    fn a_reused_name_does_not_stay_with_the_old_instance() {
        let mut state = State::default();
        state.apply(node("a", 1, 1));
        let changes = state.apply(node("a", 2, 2));
        assert_eq!(changes.iter().map(|change| change.after.is_some()).collect::<Vec<_>>(), [false, true]);
        assert_eq!(changes[1].former_instance, Some(id(1)));
        assert!(names(&state, 1).is_empty() && state.deleted.is_empty());
        assert_eq!(names(&state, 2), ["a"]);
    }

    #[test]
    fn an_instance_has_all_its_nodes_and_the_names_of_those_deleted() {
        let mut state = State::default();
        state.apply(node("old", 1, 1));
        state.apply(node("new", 1, 2));
        assert_eq!(names(&state, 1), ["new", "old"]);
        state.retain(&HashSet::from(["old-1".to_owned()]));
        assert_eq!(names(&state, 1), ["old"]);
        assert_eq!(state.deleted, [("new".to_owned(), id(1))]);
    }

    #[test]
    fn a_node_that_was_taken_over_stays_with_its_new_instance() {
        let mut state = State::default();
        state.apply(node("a", 1, 1));
        assert_eq!(state.assign(&node("a", 1, 1), &id(2)).unwrap().former_instance, Some(id(1)));
        let changes = state.apply(Node { version: 2, ..node("a", 1, 1) });
        assert_eq!((changes[0].instance.clone(), changes[0].former_instance.clone()), (Some(id(2)), None));
        assert!(names(&state, 1).is_empty());
    }
}
