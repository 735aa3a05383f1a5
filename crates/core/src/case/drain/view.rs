//! A view of one node's pods, and whether it can be believed.
//!
//! "No pods are left" counts only from a view that is no older than the cordon. A watch starts from a cache of unknown
//! age, and a consistent list can cost the API server a scan of every pod in the cluster. So a drain asks for the pods'
//! current resource version, the *fence*, once the node is cordoned. As soon as the watch shows anything at or past the
//! fence, which the drain's own evictions see to, the view is proven fresh. Only a drain with nothing to evict must list.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    Node, Pod,
    case::{DrainInput, DrainRequest, Effect, Priority, protocol::Effects},
    effects::Retry,
};

/// One for each Node, newest first.
#[derive(Debug)]
pub(super) struct Views(Vec<View>);

impl Views {
    pub fn of(nodes: &[&Arc<Node>]) -> Self {
        Self(nodes.iter().map(|node| View { node: Arc::clone(node), ..View::default() }).collect())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.0.iter().map(|view| &view.node)
    }

    /// Takes in news of a node's watch or list, or of the fence, which is one for all. Without that, a list has to do.
    pub fn observe(&mut self, at: usize, input: DrainInput) {
        if let DrainInput::Fenced(Ok(version)) = input {
            self.0.iter_mut().for_each(|view| view.fenced(version));
        } else if let Some(view) = self.0.get_mut(at) {
            view.observe(input);
        }
    }

    /// Asks for fresh lists of the nodes whose views are not fresh.
    pub fn prove(&mut self, priority: Priority, out: &mut Effects) {
        for view in &mut self.0 {
            if view.pods.is_some() && !view.is_fresh() && view.list.start(out) {
                out.emit(Effect::Drain(DrainRequest::List(view.node.name.clone()), priority));
            }
        }
    }

    pub fn are_fresh(&self) -> bool {
        self.0.iter().all(View::is_fresh)
    }

    /// The pods of all Nodes, once each has been listed.
    pub fn pods(&self) -> Option<Vec<Arc<Pod>>> {
        let listed: Vec<_> = self.0.iter().map(|view| view.pods.as_ref()).collect::<Option<_>>()?;
        Some(listed.into_iter().flat_map(BTreeMap::values).cloned().collect())
    }

    pub fn contain(&self, uid: &str) -> bool {
        self.0.iter().any(|view| view.contains(uid))
    }

    pub fn is_unwatched(&self, pod: &Pod) -> bool {
        self.0.iter().any(|view| view.unwatched && view.contains(&pod.uid))
    }

    pub fn error(&self) -> Option<&str> {
        self.0.iter().find_map(|view| view.error.as_deref())
    }
}

#[derive(Debug, Default)]
struct View {
    node: Arc<Node>,
    /// Why the pods cannot be seen.
    error: Option<String>,
    /// The watch is down, so a pod may be long gone.
    unwatched: bool,
    list: Retry,
    /// By UID; none until the watch has started.
    pods: Option<BTreeMap<String, Arc<Pod>>>,
    /// The view reflects every change up to this resource version.
    version: u64,
    fence: Option<u64>,
}

impl View {
    fn observe(&mut self, input: DrainInput) {
        match input {
            DrainInput::Reset(pods) => {
                (self.error, self.unwatched) = (None, false);
                self.reset(pods);
            }
            DrainInput::Applied(pod) => self.changed(pod, true),
            DrainInput::Deleted(pod) => self.changed(pod, false),
            DrainInput::Unwatched => self.unwatched = true,
            DrainInput::Interrupted(failure) => (self.error, self.unwatched) = (Some(failure.message), true),
            DrainInput::Listed(Ok((pods, version))) => {
                self.list.succeeded();
                self.error = None;
                self.listed(pods, version);
            }
            DrainInput::Listed(Err(failure)) => {
                self.list.failed();
                self.error = Some(failure.message);
            }
            _ => {}
        }
    }

    fn contains(&self, uid: &str) -> bool {
        self.pods.as_ref().is_some_and(|pods| pods.contains_key(uid))
    }

    fn is_fresh(&self) -> bool {
        self.pods.is_some() && self.fence.is_some_and(|fence| self.version >= fence)
    }

    fn fenced(&mut self, version: u64) {
        self.fence = Some(self.fence.map_or(version, |fence| fence.min(version)));
    }

    /// Starts over from a list of unknown age, which is at least as new as its newest pod.
    fn reset(&mut self, pods: Vec<Pod>) {
        self.version = pods.iter().map(|pod| pod.version).max().unwrap_or_default();
        self.pods = Some(pods.into_iter().map(|pod| (pod.uid.clone(), Arc::new(pod))).collect());
    }

    /// Takes in a list that is no older than its request, and so is its own fence.
    fn listed(&mut self, pods: Vec<Pod>, version: u64) {
        self.fenced(version);
        if version > self.version {
            self.reset(pods);
            self.version = version;
        }
    }

    /// Takes in a watch event, unless a list has overtaken it.
    fn changed(&mut self, pod: Pod, exists: bool) {
        let Some(pods) = self.pods.as_mut().filter(|_| pod.version > self.version) else { return };
        self.version = pod.version;
        if exists {
            pods.insert(pod.uid.clone(), Arc::new(pod));
        } else {
            pods.remove(&pod.uid);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(uid: &str, version: u64) -> Pod {
        Pod { uid: uid.into(), version, ..Pod::default() }
    }

    #[test]
    fn a_view_is_fresh_once_the_watch_has_passed_the_fence() {
        let mut view = View::default();
        view.reset(vec![pod("a", 5)]);
        view.fenced(10);
        view.changed(pod("a", 9), false);
        assert!(!view.is_fresh());
        view.changed(pod("b", 10), true);
        assert!(view.is_fresh());
        view.reset(vec![]);
        assert!(!view.is_fresh(), "a restarted watch may come from an older cache");
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_list() {
        let mut view = View::default();
        view.reset(vec![]);
        view.listed(vec![pod("late", 8)], 10);
        view.changed(pod("gone", 7), true);
        assert!(view.is_fresh() && view.contains("late") && !view.contains("gone"));
    }
}
