//! What a drain reads of a pod.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use serde::{Deserialize, de::IgnoredAny};
use vacate_core::{Pod, VolumeClaim};

use super::{Condition, MIRROR_ANNOTATION, Object, has_condition, resource, version};

/// Where a detached pod keeps its [`Detached`](vacate_core::Detached) note.
pub(crate) const DETACHED_ANNOTATION: &str = "vacate.dev/detached";
/// That of `system-cluster-critical`; `system-node-critical` is higher, and no other class can reach it.
const SYSTEM_CRITICAL_PRIORITY: i64 = 2_000_000_000;

resource!(Pod, v1::Pod, pod);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerState {
    waiting: Option<IgnoredAny>,
    running: Option<IgnoredAny>,
}

/// Whether a pod is waiting to start, with no container at work.
pub(crate) fn is_waiting<'a>(phase: &str, mut states: impl Iterator<Item = &'a ContainerState> + Clone) -> bool {
    phase == "Pending" || (states.clone().any(|it| it.waiting.is_some()) && states.all(|it| it.running.is_none()))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    termination_grace_period_seconds: Option<i64>,
    priority: i64,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Volume {
    pub name: String,
    persistent_volume_claim: Option<v1::PersistentVolumeClaimVolumeSource>,
    pub empty_dir: Option<IgnoredAny>,
    pub host_path: Option<v1::HostPathVolumeSource>,
    pub ephemeral: Option<IgnoredAny>,
    pub aws_elastic_block_store: Option<IgnoredAny>,
    /// The other kinds for which the scheduler has rules.
    #[serde(alias = "rbd", alias = "gcePersistentDisk", alias = "azureDisk", alias = "azureFile", alias = "cinder")]
    #[serde(alias = "portworxVolume", alias = "vsphereVolume")]
    pub iscsi: Option<IgnoredAny>,
}

impl Volume {
    pub fn claim(&self, pod: &str) -> Option<VolumeClaim> {
        match (&self.persistent_volume_claim, self.ephemeral) {
            (Some(source), _) => Some(VolumeClaim { name: source.claim_name.clone(), ephemeral: false }),
            (_, ephemeral) => ephemeral.map(|_| VolumeClaim { name: format!("{pod}-{}", self.name), ephemeral: true }),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    start_time: Option<Timestamp>,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

fn pod(Object { metadata, spec, status }: Object<PodSpec, PodStatus>) -> Pod {
    let grace = metadata.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds).unwrap_or(30);
    let waiting = is_waiting(&status.phase, status.container_statuses.iter().map(|it| &it.state));
    Pod {
        version: version(metadata.resource_version.as_deref()),
        created: metadata.creation_timestamp.unwrap_or_default(),
        deletion: metadata.deletion_timestamp,
        grace: Duration::from_secs(grace.try_into().unwrap_or_default()),
        owner: metadata.controller(),
        claims: spec.volumes.iter().filter_map(|volume| volume.claim(&metadata.name)).collect(),
        priority: spec.priority,
        critical: spec.priority >= SYSTEM_CRITICAL_PRIORITY,
        ready: has_condition(&status.conditions, "Ready", "True"),
        protection: metadata.protection(status.start_time, waiting, &status.conditions),
        detached: metadata.annotations.get(DETACHED_ANNOTATION).and_then(|note| serde_json::from_str(note).ok()),
        mirror: metadata.annotations.contains_key(MIRROR_ANNOTATION),
        pending: status.phase == "Pending",
        finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
        local_data: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
        node: spec.node_name,
        namespace: metadata.namespace,
        name: metadata.name,
        uid: metadata.uid,
        labels: metadata.labels,
    }
}
