//! All that the scheduler knows of a cluster, and what it would take to empty one node.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{Amounts, Budgets, Labels, NodeSelector, PodInfo, Role, Taint, memo::Memo};

/// Objects by name, or by `namespace/name`. A table is copied only if it changes while a snapshot shares it.
pub type Table<T> = Arc<BTreeMap<Arc<str>, Arc<T>>>;
/// The pods of one node, by `namespace/name`.
pub type NodePods = BTreeMap<Box<str>, PodInfo>;
/// The CSI drivers of one node, and how many volumes each can attach, if it has a limit.
pub type AttachLimits = Vec<(String, Option<u64>)>;

/// A cluster at one moment. A clone is a snapshot, and costs next to nothing.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The Nodes.
    pub nodes: Table<NodeInfo>,
    /// The pods, by node. Those that have none yet are under [`Snapshot::PENDING`].
    pub pods: Table<NodePods>,
    /// The `PersistentVolumeClaims`.
    pub claims: Table<Claim>,
    /// The `PersistentVolumes`.
    pub volumes: Table<Volume>,
    /// The attach limits, by node.
    pub attach_limits: Table<AttachLimits>,
    /// The labels of each namespace.
    pub namespaces: Table<Labels>,
}

/// A Node, as the scheduler sees it.
#[derive(Clone, Debug, Default)]
pub struct NodeInfo {
    /// Its labels.
    pub labels: Vec<(Arc<str>, Arc<str>)>,
    /// Its taints.
    pub taints: Vec<Taint>,
    /// What it offers to pods.
    pub allocatable: Amounts,
    /// It is Ready, and neither cordoned nor being deleted.
    pub takes_pods: bool,
    /// It does not exist, and counts only in [`Simulation::replacing`](crate::Simulation::replacing).
    pub is_template: bool,
}

/// A `PersistentVolumeClaim`.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// Its volume, if it is bound and not being deleted.
    pub volume: Option<String>,
    /// Pods on two nodes can use it at once.
    pub is_shareable: bool,
}

/// A `PersistentVolume`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Volume {
    /// The nodes that can reach it. All must match.
    pub selectors: Vec<NodeSelector>,
    /// The CSI driver that attaches it.
    pub driver: Option<String>,
    /// It is of a kind whose limits are not known.
    pub is_unmodelled: bool,
    /// Its data is on the disks of one node.
    pub is_local: bool,
}

/// What it would take to empty a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    /// The pods that a drain would move: not those of a `DaemonSet`, nor mirror, finished or terminating ones.
    pub movable: usize,
    /// One, plus about one for each of them, as Karpenter reckons it.
    pub cost: f64,
    /// The bare or slowly terminating pod, controller, budget, annotation or unmodelled constraint that keeps the node.
    pub obstacle: Option<String>,
}

impl Snapshot {
    /// The node name of pods that have none.
    pub const PENDING: &str = "";

    /// What it would take to empty a node; none if there is no such node.
    pub fn load(&self, node: &str, budgets: &Budgets<'_>, now: Timestamp) -> Option<Load> {
        self.loads(budgets, now)(node)
    }

    /// [`Self::load`] for many nodes. It looks for the budgets of replicas only once.
    pub fn loads(&self, budgets: &Budgets<'_>, now: Timestamp) -> impl Fn(&str) -> Option<Load> {
        let by_identity = Memo::default();
        move |node| {
            self.nodes.get(node)?;
            let obstacle = self.pods_on(node).find_map(|(name, pod)| {
                if pod.is_terminating() {
                    return pod.slow_termination(name, now);
                }
                let covering = by_identity.get(&Arc::as_ptr(&pod.identity).addr(), || budgets.covering(&pod.identity));
                (pod.evictee(&name).obstacle(covering.iter().copied(), now))
                    .or_else(|| self.why_unmovable(node, name, pod))
            });
            Some(Load { movable: self.movable(node).count(), cost: self.disruption_cost(node), obstacle })
        }
    }

    /// The pods that a drain would move, by `namespace/name`.
    pub fn movable(&self, node: &str) -> impl Iterator<Item = (&str, &PodInfo)> + use<'_> {
        self.pods_on(node).filter(|(_, pod)| pod.is_movable())
    }

    /// See [`Load::cost`].
    pub fn disruption_cost(&self, node: &str) -> f64 {
        1.0 + self.movable(node).map(|(_, pod)| pod.cost()).sum::<f64>()
    }

    pub(super) fn pods_on(&self, node: &str) -> impl Iterator<Item = (&str, &PodInfo)> + use<'_> {
        self.pods.get(node).into_iter().flat_map(|pods| pods.iter()).map(|(name, pod)| (&**name, pod))
    }

    /// The volume of a claim, which is named as `namespace/name`.
    pub fn volume(&self, claim: &str) -> Option<&Volume> {
        self.volumes.get(self.claims.get(claim)?.volume.as_deref()?).map(Arc::as_ref)
    }

    /// Why a pod keeps its node, however much room the others have.
    pub(super) fn why_unmovable(&self, node: &str, name: &str, pod: &PodInfo) -> Option<String> {
        if !pod.is_movable() {
            return None;
        }
        if let Some(kind) = &pod.needs.untrusted_controller {
            return Some(format!("pod {name} is controlled by {kind}, which may not replace it"));
        }
        // The scheduler would part two pods that share a disk, and then only one of them could start.
        let shared = pod.claims.iter().find(|claim| {
            self.pods_on(node).any(|(other, it)| it.claims.contains(claim) && it.is_movable() && other != name)
                && self.claims.get(claim.as_str()).is_some_and(|claim| !claim.is_shareable)
        });
        match shared {
            _ if pod.role == Role::Bare => Some(format!("pod {name} has no controller to replace it")),
            _ if pod.needs.placement.tolerates_cordon() => {
                Some(format!("pod {name} tolerates a cordon, so its replacement could return to the node"))
            }
            Some(claim) => Some(format!("pod {name} shares claim {claim}, which only one node can use at a time")),
            None => self.unmodelled(name, pod),
        }
    }

    /// Why nobody can tell where a pod like this one would go.
    pub(super) fn unmodelled(&self, name: &str, pod: &PodInfo) -> Option<String> {
        pod.needs.unmodelled.map(|why| format!("pod {name} {why}")).or_else(|| {
            pod.claims.iter().find_map(|claim| match self.volume(claim) {
                None => Some(format!("pod {name} uses claim {claim}, which has no volume")),
                Some(volume) if volume.is_unmodelled => {
                    Some(format!("pod {name} uses claim {claim}, whose kind of volume is not simulated"))
                }
                Some(_) => None,
            })
        })
    }
}
