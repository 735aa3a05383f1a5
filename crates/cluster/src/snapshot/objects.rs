//! What the scheduler reads of Nodes, claims, volumes and namespaces.

use k8s_openapi::api::{core::v1, storage};
use serde::{Deserialize, de::IgnoredAny};
use vacate_scheduling::{AttachLimits, Claim, Labels, NodeInfo, NodeSelector, Volume, parse_quantity};

use crate::wire::{
    Object, has_condition,
    node::{NodeSpec, NodeStatus},
    resource,
};

/// The driver that has taken over the volumes of the `awsElasticBlockStore` kind.
pub(super) const EBS_DRIVER: &str = "ebs.csi.aws.com";

/// An object under its name, or `namespace/name`.
#[derive(Clone, Debug)]
pub(super) struct Named<T> {
    pub name: String,
    pub value: T,
}

resource!(Named<NodeInfo>, v1::Node, node_info);
resource!(Named<Claim>, v1::PersistentVolumeClaim, claim);
resource!(Named<Volume>, v1::PersistentVolume, volume);
resource!(Named<AttachLimits>, storage::v1::CSINode, attach_limits);
resource!(Named<Labels>, v1::Namespace, namespace);

fn node_info(Object { metadata, spec, status }: Object<NodeSpec, NodeStatus>) -> Named<NodeInfo> {
    let is_ready = has_condition(&status.conditions, "Ready", "True");
    let allocatable =
        status.allocatable.into_iter().filter_map(|(name, text)| parse_quantity(&name, &text).map(|it| (name, it)));
    let value = NodeInfo {
        labels: metadata.labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        taints: spec.taints,
        allocatable: allocatable.collect(),
        takes_pods: is_ready && !spec.unschedulable && metadata.deletion_timestamp.is_none(),
        is_template: false,
    };
    Named { name: metadata.name, value }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimStatus {
    phase: String,
}

fn claim(Object { metadata, spec, status }: Object<crate::Claim, ClaimStatus>) -> Named<Claim> {
    let is_usable = status.phase == "Bound" && metadata.deletion_timestamp.is_none();
    let value = Claim { is_shareable: spec.is_shareable(), volume: is_usable.then_some(spec.volume_name) };
    Named { name: metadata.key(), value }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    node_affinity: VolumeAffinity,
    csi: Option<v1::CSIPersistentVolumeSource>,
    aws_elastic_block_store: Option<IgnoredAny>,
    /// This kind and the next are mounted without being attached.
    nfs: Option<IgnoredAny>,
    #[serde(alias = "hostPath")]
    local: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

fn volume(Object { metadata, spec, .. }: Object<VolumeSpec>) -> Named<Volume> {
    // Older volumes name their zones in labels, some under keys that Nodes no longer have.
    let zones = metadata.labels.iter().filter_map(|(key, values)| {
        let level =
            key.strip_prefix("topology.kubernetes.io/").or(key.strip_prefix("failure-domain.beta.kubernetes.io/"));
        let key = format!("topology.kubernetes.io/{}", level.filter(|level| ["zone", "region"].contains(level))?);
        Some(NodeSelector::label(key, values.split("__").map(Into::into).collect()))
    });
    let driver = spec.csi.map(|csi| csi.driver).or(spec.aws_elastic_block_store.map(|_| EBS_DRIVER.into()));
    let value = Volume {
        is_local: spec.local.is_some() || spec.node_affinity.required.as_ref().is_some_and(NodeSelector::names_node),
        selectors: zones.chain(spec.node_affinity.required).collect(),
        is_unmodelled: driver.is_none() && spec.nfs.or(spec.local).is_none(),
        driver,
    };
    Named { name: metadata.name, value }
}

fn attach_limits(Object { metadata, spec, .. }: Object<storage::v1::CSINodeSpec>) -> Named<AttachLimits> {
    let limits = spec.drivers.into_iter().map(|it| (it.name, it.allocatable.and_then(|it| it.count?.try_into().ok())));
    Named { name: metadata.name, value: limits.collect() }
}

fn namespace(Object { metadata, .. }: Object) -> Named<Labels> {
    Named { name: metadata.name, value: metadata.labels }
}
