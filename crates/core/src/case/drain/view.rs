//! A view of one node's pods, and whether it can be believed.
//!
//! "No pods are left" counts only from a view that is no older than the cordon. A watch starts from a cache of unknown
//! age, and a consistent list can cost the API server a scan of every pod in the cluster. So a drain asks for the pods'
//! current resource version, the *fence*, once the node is cordoned. As soon as the watch shows anything at or past the
//! fence, which the drain's own evictions see to, the view is proven fresh. Only a drain with nothing to evict must list.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    Node, Pod,
    case::{
        DrainInput, DrainRequest, Effect, Priority,
        effects::{Effects, Retry},
    },
};

#[derive(Debug, Default)]
pub(super) struct View {
    pub node: Arc<Node>,
    /// Why the pods cannot be seen.
    pub blind: Option<String>,
    /// The watch is down, so a pod may be long gone.
    pub unwatched: bool,
    list: Retry,
    /// By UID; none until the watch has started.
    pods: Option<BTreeMap<String, Arc<Pod>>>,
    /// The view reflects every change up to this resource version.
    version: u64,
    fence: Option<u64>,
}

impl View {
    pub fn of(node: &Arc<Node>) -> Self {
        Self { node: Arc::clone(node), ..Self::default() }
    }

    /// Takes in news of the watch or of a list.
    pub fn observe(&mut self, input: DrainInput) {
        match input {
            DrainInput::Reset(pods) => {
                (self.blind, self.unwatched) = (None, false);
                self.reset(pods);
            }
            DrainInput::Applied(pod) => self.changed(pod, true),
            DrainInput::Deleted(pod) => self.changed(pod, false),
            DrainInput::Unwatched => self.unwatched = true,
            DrainInput::Interrupted(failure) => (self.blind, self.unwatched) = (Some(failure.message), true),
            DrainInput::Listed(Ok((pods, version))) => {
                self.list.succeeded();
                self.blind = None;
                self.listed(pods, version);
            }
            DrainInput::Listed(Err(failure)) => {
                self.list.failed();
                self.blind = Some(failure.message);
            }
            _ => {}
        }
    }

    /// Asks for a list that is fresh, unless the view is.
    pub fn prove(&mut self, priority: Priority, out: &mut Effects) {
        if self.pods.is_some() && !self.is_fresh() && self.list.start(out) {
            out.emit(Effect::Drain(DrainRequest::List(self.node.name.clone()), priority));
        }
    }

    pub fn pods(&self) -> Option<impl Iterator<Item = &Arc<Pod>>> {
        self.pods.as_ref().map(BTreeMap::values)
    }

    pub fn contains(&self, uid: &str) -> bool {
        self.pods.as_ref().is_some_and(|pods| pods.contains_key(uid))
    }

    pub fn is_fresh(&self) -> bool {
        self.pods.is_some() && self.fence.is_some_and(|fence| self.version >= fence)
    }

    pub fn fenced(&mut self, version: u64) {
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
