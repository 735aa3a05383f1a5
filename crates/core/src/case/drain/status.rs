//! What is left to do on a node.

use std::sync::Arc;

use crate::{Pod, model::text::summary};

#[derive(Debug, Default)]
pub(crate) struct DrainStatus {
    /// The view is no older than the cordon.
    pub(super) proven: bool,
    /// Pods that are on their way out, or next in line.
    pub(super) leaving: Vec<Arc<Pod>>,
    /// Every pod that is to go and is still there, but for those of `DaemonSets`; none until they have been seen.
    pub pods: Option<Vec<Arc<Pod>>>,
    /// The obstacles, each with the pod that it keeps from going, if it is about one.
    pub blocked: Vec<(Option<Arc<Pod>>, String)>,
    /// The pods whose eviction, or else deletion, has been asked for and not answered.
    pub evicting: Vec<Arc<Pod>>,
    pub stopping: Vec<Arc<Pod>>,
    /// There is no point in waiting for those, since their instance is off.
    given_up: bool,
    /// What is waited for once the pods are gone; none for a first look that may find nothing.
    afterwards: Vec<Option<String>>,
    pub found: Found,
}

/// What the record notes of a drain's pods.
#[derive(Debug, Default)]
pub(crate) struct Found {
    /// Pods are known to be left, and not just in doubt.
    pub(super) pod: bool,
    /// A pod that is to go has a volume that may need detaching.
    pub volume: bool,
    /// A pod is to be detached from its `ReplicaSet`.
    pub pod_to_detach: bool,
    /// The pods that are held until they have a place.
    pub awaiting_room: u16,
    /// Those that are held until their replacements are Ready.
    pub awaiting_replacement: usize,
}

impl DrainStatus {
    pub(super) fn new(instance_is_off: bool) -> Self {
        Self { given_up: instance_is_off, ..Self::default() }
    }

    /// Notes an obstacle. One that is not `lasting`, such as an outage, is no grounds for giving up.
    pub(super) fn block(&mut self, pod: Option<&Arc<Pod>>, what: String, lasting: bool) {
        self.blocked.push((pod.cloned(), what));
        self.given_up &= lasting;
    }

    /// Keeps the drain from finishing, and so holds up `DaemonSet` pods, hooks and messages.
    pub(super) fn wait_for(&mut self, what: String) {
        self.afterwards.push(Some(what));
    }

    /// The same, without a word to anyone.
    pub(super) fn wait_for_first_look(&mut self) {
        self.afterwards.push(None);
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.afterwards.is_empty()
    }

    pub(super) fn has_no_pods_to_wait_for(&self) -> bool {
        self.leaving.is_empty() && (self.blocked.is_empty() || self.given_up)
    }

    pub fn is_empty(&self) -> bool {
        self.leaving.is_empty() && self.blocked.is_empty()
    }

    pub fn is_drained(&self) -> bool {
        self.proven && self.has_no_pods_to_wait_for()
    }

    /// Whether the instance can go.
    pub fn is_finished(&self) -> bool {
        self.is_drained() && !self.is_waiting()
    }

    /// Whether there is something to wait for, other than a drain's first looks.
    pub fn has_found_work(&self) -> bool {
        self.found.pod || self.afterwards.iter().any(Option::is_some)
    }

    /// What holds the drain up. Pods that are merely stopping do not.
    pub fn obstacle(&self) -> Option<String> {
        let obstacles: Vec<_> = if self.is_drained() {
            self.afterwards.iter().flatten().cloned().collect()
        } else {
            self.obstacles().collect()
        };
        (!obstacles.is_empty()).then(|| summary(&obstacles))
    }

    /// The pods that are left.
    pub fn remainder(&self) -> Option<String> {
        let leaving = self.leaving.iter().map(|pod| format!("pod {pod}, which has not stopped yet"));
        (!self.is_empty()).then(|| summary(&self.obstacles().chain(leaving).collect::<Vec<_>>()))
    }

    fn obstacles(&self) -> impl Iterator<Item = String> {
        self.blocked.iter().map(|(_, what)| what.clone())
    }
}
