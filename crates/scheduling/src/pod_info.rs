//! A pod, as the scheduler sees it.

use std::{fmt::Display, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{Evictee, Identity, Placement, Protection, Spread, Term, TimeExt};

/// The time that a kubelet needs to clear a pod away once its grace period is over.
const CLEAN_UP: Duration = Duration::from_secs(10);
/// A pod that will be gone within this time is as good as gone.
const SHORT_GRACE: Duration = Duration::from_secs(60);

/// Resources by name: CPU in thousandths, and all others in their own units.
pub type Amounts = Vec<(String, u64)>;

/// A pod that has not finished. Replicas share its larger parts.
#[derive(Clone, Debug)]
pub struct PodInfo {
    /// What selectors see of it.
    pub identity: Arc<Identity>,
    /// What it needs, and so what its replacement will.
    pub needs: Arc<Needs>,
    /// Its `PersistentVolumeClaims`, as `namespace/name`.
    pub claims: Box<[String]>,
    /// What becomes of it in a drain.
    pub role: Role,
    /// How far it has come.
    pub progress: Progress,
    /// When its grace period ends, if it is being deleted.
    pub deletion: Option<Box<Timestamp>>,
    /// It asks not to be disrupted.
    pub protection: Option<Box<Protection>>,
    /// Its priority.
    pub priority: i32,
    /// Its `controller.kubernetes.io/pod-deletion-cost`.
    pub deletion_cost: i32,
}

/// What a pod needs of a node and of other pods.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Needs {
    /// Its requests in all, with one of `pods`.
    pub requests: Amounts,
    /// The nodes that suit it.
    pub placement: Placement,
    /// Its host ports, with their protocols. Two uses of one are taken to clash even on different addresses.
    pub ports: Vec<(u16, String)>,
    /// Its required pod affinity.
    pub affinity: Vec<Term>,
    /// Its required pod anti-affinity.
    pub anti_affinity: Vec<Term>,
    /// Its hard topology spread constraints.
    pub spreads: Vec<Spread>,
    /// The CSI driver of each disk that it attaches without a claim.
    pub inline_disks: Vec<&'static str>,
    /// Why nobody can tell where its replacement would go; it follows the pod's name in a sentence.
    pub unmodelled: Option<&'static str>,
    /// Its controller's kind, as `Kind.group`, if it needs to stay because an eviction might fail its work.
    pub untrusted_controller: Option<String>,
}

/// What becomes of a pod in a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A replacement may need room as soon as it is evicted.
    Replica,
    /// Its `StatefulSet` replaces it once it is gone.
    Stateful,
    /// Nothing replaces it, and it is not annotated as safe to evict.
    Bare,
    /// It belongs to its node, as those of a `DaemonSet` and mirror pods do.
    Fixture,
}

/// How far a pod has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The scheduler has yet to look at it.
    New,
    /// The scheduler found no node for it.
    Refused,
    /// A scheduling gate holds it back.
    Gated,
    /// Other pods are being preempted for it.
    Nominated,
    /// It has a node, and its phase is still Pending.
    Starting,
    /// It has started, and is not Ready.
    Unready,
    /// It is Ready.
    Ready,
    /// It is being deleted.
    Terminating,
}

impl PodInfo {
    /// What decides whether it may be evicted.
    pub fn evictee<'a>(&'a self, name: &'a dyn Display) -> Evictee<'a> {
        Evictee {
            name,
            namespace: &self.identity.namespace,
            labels: &self.identity.labels,
            protection: self.protection.as_deref(),
            stays: !self.is_movable(),
            pending: self.progress == Progress::Starting,
            ready: self.progress == Progress::Ready,
            is_replaced_first: false,
        }
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.progress == Progress::Terminating
    }

    /// Why a drain would wait long for it, although it is being deleted.
    pub(super) fn slow_termination(&self, name: &str, now: Timestamp) -> Option<String> {
        let end = **self.deletion.as_ref().filter(|_| self.role != Role::Fixture)?;
        if end.plus(CLEAN_UP) < now {
            Some(format!("pod {name} is stuck Terminating"))
        } else {
            (end > now.plus(SHORT_GRACE)).then(|| format!("pod {name} may be Terminating until {end:.0}"))
        }
    }

    /// Whether a drain would evict it.
    pub(super) fn is_movable(&self) -> bool {
        self.role != Role::Fixture && !self.is_terminating()
    }

    /// Whether a replacement that does not exist yet will need a node, if its own goes.
    pub(super) fn gets_replaced(&self) -> bool {
        self.role == Role::Stateful || (self.role == Role::Replica && !self.is_terminating())
    }

    /// The cost of evicting it, as Karpenter reckons it.
    pub(super) fn cost(&self) -> f64 {
        let scaled = |value: i32, bits: u8| f64::from(value) / f64::from(1 << bits);
        (1.0 + scaled(self.deletion_cost, 27) + scaled(self.priority, 25)).clamp(0.0, 10.0)
    }
}
