//! What is left to do on a node.

use std::sync::Arc;

use crate::{Pod, model::text::summary};

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent findings")]
pub(in crate::case) struct DrainStatus {
    /// The view is no older than the cordon.
    pub(super) proven: bool,
    /// Pods that are on their way out, or next in line.
    pub(super) leaving: Vec<Arc<Pod>>,
    /// Pods that cannot go now, each with why.
    blocked: Vec<String>,
    /// There is no point in waiting for those, since their instance is off.
    given_up: bool,
    /// What a hook waits for once the pods are gone.
    pub(super) afterwards: Vec<String>,
    /// Whether there is more of that is not known yet.
    pub(super) looking: bool,
    /// Pods are known to be left, and not just in doubt.
    pub(super) has_pods: bool,
    /// A pod that is to go has a volume that may need detaching.
    pub uses_volumes: bool,
    /// A pod is to be detached from its `ReplicaSet`.
    pub wants_to_detach: bool,
}

impl DrainStatus {
    pub(super) fn new(instance_is_off: bool) -> Self {
        Self { given_up: instance_is_off, ..Self::default() }
    }

    /// Notes an obstacle. One that is not `lasting`, such as an outage, is no grounds for giving up.
    pub(super) fn block(&mut self, what: String, lasting: bool) {
        self.blocked.push(what);
        self.given_up &= lasting;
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
        self.is_drained() && !self.is_held()
    }

    /// Whether there is something to wait for, other than a drain's first looks.
    pub fn has_found_work(&self) -> bool {
        self.has_pods || !self.afterwards.is_empty()
    }

    pub(super) fn is_held(&self) -> bool {
        self.looking || !self.afterwards.is_empty()
    }

    /// What holds the drain up. Pods that are merely stopping do not.
    pub fn obstacle(&self) -> Option<String> {
        let obstacles = if self.is_drained() { &self.afterwards } else { &self.blocked };
        (!obstacles.is_empty()).then(|| summary(obstacles))
    }

    /// The pods that are left.
    pub fn remainder(&self) -> Option<String> {
        let leaving = self.leaving.iter().map(|pod| format!("pod {pod}, which has not stopped yet"));
        (!self.is_empty()).then(|| summary(&self.blocked.iter().cloned().chain(leaving).collect::<Vec<_>>()))
    }
}
