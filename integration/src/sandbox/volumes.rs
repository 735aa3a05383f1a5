//! Zonal volumes of the EBS CSI driver. Nothing attaches them, so they limit only where a pod can run.

use anyhow::Result;
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::CSINode,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};

use crate::aws::Instance;

const DRIVER: &str = "ebs.csi.aws.com";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

pub(super) fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

/// Creates a claim and its volume, bound as the controller that does not run here would leave them.
pub(super) async fn add_bound_claim(client: &Client, namespace: &str, name: &str, zone: &str) -> Result<()> {
    let volume_name = format!("{namespace}-{name}");
    let in_zone = json!({"key": ZONE_LABEL, "operator": "In", "values": [zone]});
    let volume = json!({
        "metadata": {"name": volume_name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "claimRef": {"namespace": namespace, "name": name},
            "csi": {"driver": DRIVER, "volumeHandle": format!("vol-0{:016x}", fastrand::u64(..))},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
        },
    });
    let mut claim = json!({
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": claim_spec(),
    });
    claim["spec"]["volumeName"] = volume_name.clone().into();

    let bound = Patch::Merge(json!({"status": {"phase": "Bound"}}));
    let volumes = Api::<PersistentVolume>::all(client.clone());
    volumes.create(&PostParams::default(), &from_value(volume)?).await?;
    volumes.patch_status(&volume_name, &PatchParams::default(), &bound).await?;
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    claims.create(&PostParams::default(), &from_value(claim)?).await?;
    claims.patch_status(name, &PatchParams::default(), &bound).await?;
    Ok(())
}

/// What a kubelet writes once the driver has registered with it.
pub(super) fn csi_node(instance: &Instance) -> Result<CSINode> {
    let driver =
        json!({"name": DRIVER, "nodeID": instance.id, "topologyKeys": [ZONE_LABEL], "allocatable": {"count": 25}});
    Ok(from_value(json!({"metadata": {"name": instance.private_dns_name}, "spec": {"drivers": [driver]}}))?)
}
