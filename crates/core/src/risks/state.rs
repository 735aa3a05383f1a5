//! What the rules read.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    time::Duration,
};

use vacate_scheduling::{DisruptionBudget, Snapshot};

/// A cluster at one moment. Keys are `namespace/name`.
#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    /// What the scheduler knows.
    pub snapshot: Snapshot,
    /// What else is known of each of its pods.
    pub pods: HashMap<String, PodDetails>,
    /// The `PodDisruptionBudgets`.
    pub budgets: Vec<DisruptionBudget>,
    /// The status of each.
    pub budget_statuses: HashMap<String, BudgetStatus>,
    /// The Deployments that ask for replacements first, and whose strategy allows them.
    pub surging: BTreeSet<String>,
    /// What the user may not list.
    pub unread: BTreeSet<Unread>,
}

/// What a pod stands to lose with its node.
#[derive(Clone, Debug, Default)]
pub struct PodDetails {
    /// What it is part of.
    pub workload: Workload,
    /// Its grace period.
    pub grace: Duration,
    /// The names of its `emptyDir` volumes.
    pub empty_dirs: Vec<String>,
    /// The paths on its node that it may write to.
    pub host_paths: Vec<String>,
    /// The claims that outlive it, as `namespace/name`.
    pub lasting_claims: Vec<String>,
    /// It has no controller, and is annotated as safe to evict.
    pub is_expendable: bool,
}

/// A pod's Deployment, or else its controller, or else the pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "the API's own names")]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

/// As `Kind/name`.
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// The status of a `PodDisruptionBudget`.
#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetStatus {
    /// How many pods may go now.
    pub allowed: usize,
    /// How many are Ready.
    pub healthy: usize,
    /// How many must be.
    pub desired: usize,
    /// How many there should be.
    pub expected: usize,
    /// It is about an earlier spec.
    pub is_stale: bool,
}

/// A resource without which the other rules still work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unread {
    /// `PodDisruptionBudgets`.
    Budgets,
    /// Deployments.
    Deployments,
    /// `PersistentVolumeClaims`.
    Claims,
    /// `PersistentVolumes`.
    Volumes,
    /// `CSINodes`.
    AttachLimits,
    /// Namespaces.
    Namespaces,
}

impl Unread {
    /// What was not checked for want of it.
    pub(super) fn consequence(self) -> String {
        let volumes = "local volumes, and room for pods with claims";
        let (what, resource) = match self {
            Self::Budgets => ("budgets", "poddisruptionbudgets"),
            Self::Deployments => ("which Deployments have vacate.dev/surge", "deployments"),
            Self::Claims => (volumes, "persistentvolumeclaims"),
            Self::Volumes => (volumes, "persistentvolumes"),
            Self::AttachLimits => ("whether nodes can attach more volumes", "csinodes"),
            Self::Namespaces => ("affinity that selects namespaces by label", "namespaces"),
        };
        format!("{what}, as you may not list {resource}")
    }
}
