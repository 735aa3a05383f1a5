//! Persistent volumes. No controller for them runs, so tests bind, attach and detach them.

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim, PodSpec},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api,
    api::{DeleteParams, PostParams},
};
use serde_json::{from_value, json};
use vacate_sandbox::{Result, Sandbox, Worker};

const DRIVER: &str = "ebs.csi.aws.com";

/// Adds a claim, bound to the volume `pv-NAME`.
pub async fn add_claim(sandbox: &Sandbox, name: &str, access_mode: &str) -> Result<()> {
    let (size, volume_name) = (json!({"storage": "1Gi"}), format!("pv-{name}"));
    let volume = from_value(json!({
        "metadata": {"name": volume_name},
        "spec": {"accessModes": [access_mode], "capacity": size, "csi": {"driver": DRIVER, "volumeHandle": name}},
    }))?;
    let claim = from_value(json!({
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": [access_mode], "resources": {"requests": size}, "volumeName": volume_name},
    }))?;
    let create = PostParams::default();
    Api::<PersistentVolume>::all(sandbox.client.clone()).create(&create, &volume).await?;
    Api::<PersistentVolumeClaim>::default_namespaced(sandbox.client.clone()).create(&create, &claim).await?;
    Ok(())
}

/// An edit that gives a pod a claim's volume.
pub fn mount(claim: &str) -> impl FnOnce(&mut PodSpec) {
    let volume = from_value(json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
    |spec| spec.volumes.get_or_insert_default().push(volume.expect("this is a volume"))
}

/// Adds a claim whose volume is attached to a Node.
pub async fn attach(sandbox: &Sandbox, claim: &str, node: &Worker) -> Result<()> {
    add_claim(sandbox, claim, "ReadWriteOnce").await?;
    let attachment = from_value(json!({
        "metadata": {"name": claim},
        "spec": {"attacher": DRIVER, "nodeName": node.name, "source": {"persistentVolumeName": format!("pv-{claim}")}},
    }))?;
    Api::<VolumeAttachment>::all(sandbox.client.clone()).create(&PostParams::default(), &attachment).await?;
    Ok(())
}

pub async fn detach(sandbox: &Sandbox, claim: &str) -> Result<()> {
    sandbox.journal.note(format!("pv-{claim} is detached"));
    Api::<VolumeAttachment>::all(sandbox.client.clone()).delete(claim, &DeleteParams::default()).await?;
    Ok(())
}

/// Adds a Node with one pod, which has an attached claim of its own name.
pub async fn add_node_with_volume(sandbox: &Sandbox, pod: &str) -> Result<Worker> {
    let node = sandbox.add_node().await?;
    attach(sandbox, pod, &node).await?;
    sandbox.add_pod(pod, &node).spec(mount(pod)).await?;
    Ok(node)
}
