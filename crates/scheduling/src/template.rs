//! What a node that does not exist yet will be like.

use std::{collections::BTreeMap, sync::Arc};

use crate::{Amounts, Labels, NodeInfo, Role, Snapshot, Taint};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";
const ZONE_ID: &str = "topology.k8s.aws/zone-id";
/// The beginnings of the labels that are the same on all of a cluster's nodes, or differ only by zone.
const COMMON_LABELS: [&str; 4] = ["kubernetes.io/os", "beta.kubernetes.io/os", "topology.", "failure-domain."];
/// The resources that every instance type has.
const COMMON_RESOURCES: [&str; 4] = ["cpu", "memory", "pods", "ephemeral-storage"];
/// The beginnings of the taints that tell of a node's state, and not of its kind.
const TRANSIENT_TAINTS: [&str; 6] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "vacate.dev/",
    "aws-node-termination-handler/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
];

/// What a new node will be like.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeTemplate {
    /// A node with its size, labels, taints and `DaemonSet` pods. Without one, it is good for one pending pod.
    pub like: Option<String>,
    /// That node is of an unrelated group, so its taints and its own labels say nothing.
    pub is_unrelated: bool,
    /// That node is of another instance type.
    pub resize: Option<Resize>,
    /// Its zone.
    pub zone: String,
    /// Labels that it has on top.
    pub labels: Labels,
    /// Taints that it has on top.
    pub taints: Vec<Taint>,
    /// What it is said to offer. That counts where nothing else is known, or more would be assumed.
    pub resources: Amounts,
}

/// The capacities of two instance types. A node of the new one is taken to reserve as much as one of the old.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "plain")]
pub struct Resize {
    pub old: Amounts,
    pub new: Amounts,
}

impl NodeTemplate {
    /// Adds its node to a snapshot, going by the `real` one. It offers only what its `DaemonSet` pods leave.
    pub fn add_to(&self, snapshot: &mut Snapshot, real: &Snapshot) -> Arc<str> {
        // No real name is like this. It sorts first, so that a search for room soon comes to it.
        let name = Arc::<str>::from(format!("(template {:09})", snapshot.nodes.len()));
        let like = self.like.as_deref().unwrap_or_default();
        let mut node = real.nodes.get(like).map(|node| NodeInfo::clone(node)).unwrap_or_default();
        if self.is_unrelated {
            node.taints.clear();
            node.labels.retain(|(key, _)| COMMON_LABELS.iter().any(|start| key.starts_with(start)));
        }
        node.taints.retain(|taint| !TRANSIENT_TAINTS.iter().any(|start| taint.key.starts_with(start)));
        node.taints.extend_from_slice(&self.taints);
        node.labels = self.labels_for(&name, &node);
        node.allocatable = self.allocatable(node.allocatable);
        let fixtures = real.pods_on(like).filter(|(_, pod)| pod.role == Role::Fixture && !pod.is_terminating());
        for (resource, request) in fixtures.flat_map(|(_, pod)| &pod.needs.requests) {
            let offered = node.allocatable.iter_mut().filter(|(it, _)| it == resource);
            offered.for_each(|(_, amount)| *amount = amount.saturating_sub(*request));
        }
        let node = NodeInfo { takes_pods: false, is_template: true, ..node };
        Arc::make_mut(&mut snapshot.nodes).insert(Arc::clone(&name), Arc::new(node));
        if let Some(limits) = real.attach_limits.get(like) {
            Arc::make_mut(&mut snapshot.attach_limits).insert(Arc::clone(&name), Arc::clone(limits));
        }
        name
    }

    fn labels_for(&self, name: &Arc<str>, like: &NodeInfo) -> Vec<(Arc<str>, Arc<str>)> {
        let (old_zone, zone) = (label(like, ZONE), Arc::<str>::from(self.zone.as_str()));
        let mut labels: BTreeMap<_, _> = like.labels.iter().cloned().collect();
        if old_zone != Some(&self.zone) {
            labels.remove(ZONE_ID);
            // Every storage driver has a key of its own for it.
            labels.values_mut().filter(|value| old_zone == Some(value)).for_each(|value| value.clone_from(&zone));
        }
        labels.extend(self.labels.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())));
        labels.extend([(HOSTNAME.into(), Arc::clone(name)), (ZONE.into(), Arc::clone(&zone)), (EBS_ZONE.into(), zone)]);
        labels.into_iter().collect()
    }

    fn allocatable(&self, like: Amounts) -> Amounts {
        let mut offered: BTreeMap<_, _> = like.into_iter().collect();
        if self.is_unrelated || self.resize.is_some() {
            offered.retain(|resource, _| COMMON_RESOURCES.contains(&resource.as_str()));
        }
        let resized = self.resize.iter().flat_map(|resize| resize.old.iter().zip(&resize.new));
        for ((resource, old), (_, new)) in resized {
            offered.entry(resource.clone()).and_modify(|amount| {
                *amount = match resource.as_str() {
                    // The capacity is the VPC CNI's limit. A node that has another has it whatever its type.
                    "pods" if amount != old => *amount,
                    _ => new.saturating_sub(old.saturating_sub(*amount)),
                };
            });
        }
        for (resource, said) in &self.resources {
            offered.entry(resource.clone()).and_modify(|amount| *amount = *said.min(amount)).or_insert(*said);
        }
        offered.into_iter().collect()
    }
}

pub fn label<'a>(node: &'a NodeInfo, key: &str) -> Option<&'a str> {
    node.labels.iter().find(|(it, _)| **it == *key).map(|(_, value)| &**value)
}
