//! What a pod stands to lose with its node, which the scheduler does not read.

use std::time::Duration;

use vacate_core::{
    Detached, TEMPLATE_HASH_LABEL,
    risks::{PodDetails, Workload},
};
use vacate_scheduling::Role;

use super::pod::{Listed, Spec, Status, listed};
use crate::wire::{
    Metadata, Object,
    pod::{DETACHED_ANNOTATION, Volume},
};

pub(super) fn detailed(pod: Object<Spec, Status>) -> (Listed, PodDetails) {
    let Object { metadata, spec, .. } = &pod;
    let grace = spec.termination_grace_period_seconds.unwrap_or(30);
    let claims = spec.volumes.iter().filter_map(|volume| volume.claim(&metadata.name)).filter(|it| !it.ephemeral);
    let mut details = PodDetails {
        workload: workload(metadata),
        grace: Duration::from_secs(grace.try_into().unwrap_or_default()),
        empty_dirs: spec.volumes.iter().filter(|it| it.empty_dir.is_some()).map(|it| it.name.clone()).collect(),
        host_paths: spec.volumes.iter().filter_map(|volume| written_path(volume, spec)).collect(),
        lasting_claims: claims.map(|claim| format!("{}/{}", metadata.namespace, claim.name)).collect(),
        is_expendable: false,
    };
    let has_controller = metadata.controller().is_some();
    let mut listed = listed(pod);
    // Scale-down takes a pod that is safe to evict for a replica. Here it matters that nothing replaces it.
    if let Some(info) = listed.info.as_mut().filter(|info| !has_controller && info.role == Role::Replica) {
        (info.role, details.is_expendable) = (Role::Bare, true);
    }
    (listed, details)
}

fn workload(metadata: &Metadata) -> Workload {
    let deployment =
        |replica_set: &str, hash: &str| Some(replica_set.strip_suffix(hash)?.strip_suffix('-')?.to_owned());
    let (kind, name) = if let Some(owner) = metadata.controller() {
        let hash = metadata.labels.get(TEMPLATE_HASH_LABEL).filter(|_| owner.kind == "ReplicaSet");
        let name = hash.and_then(|hash| deployment(&owner.name, hash));
        name.map_or((owner.kind, owner.name), |name| ("Deployment".to_owned(), name))
    } else {
        let note = metadata.annotations.get(DETACHED_ANNOTATION).and_then(|note| serde_json::from_str(note).ok());
        let name = note.and_then(|note: Detached| deployment(&note.replica_set, &note.hash));
        name.map_or_else(|| ("Pod".to_owned(), metadata.name.clone()), |name| ("Deployment".to_owned(), name))
    };
    Workload { namespace: metadata.namespace.clone(), kind, name }
}

/// The path of a `hostPath` volume, if the pod can keep data there.
fn written_path(volume: &Volume, spec: &Spec) -> Option<String> {
    let source = volume.host_path.as_ref()?;
    let mounts = spec.containers.iter().chain(&spec.init_containers).flat_map(|container| &container.volume_mounts);
    let is_read_only = mounts.filter(|it| it.name == volume.name).map(|it| it.read_only).reduce(|a, b| a && b);
    let is_storage = !matches!(source.type_.as_deref(), Some("Socket" | "CharDevice"));
    (is_storage && is_read_only != Some(true)).then(|| source.path.clone())
}
