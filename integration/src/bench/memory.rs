//! What the controller holds on to: for Nodes, for pods that it does not drain, and for instances that are long gone.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, PostParams};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    rig::{LIMIT, PODS_PER_NODE, Rig, in_parallel},
    table::{Figure, Table},
};
use crate::{
    Controller, Health, Worker,
    aws::{Instance, REGION},
    uuid,
};

const WAVES: usize = 40;
/// The waves after which the allocator has found its size.
const FIRST_WAVES: usize = 8;
/// In a wave, one Node in this many has a pod and is scaled in as well.
const ONE_IN: usize = 20;

/// Returns the Nodes, still with their pods.
pub async fn idle_pods(rig: &Rig, table: &Table, nodes: usize) -> Result<Vec<Worker>> {
    let workers = rig.add_nodes(nodes).await?;
    let without = footprint(rig).await?;
    rig.stock(&workers, PODS_PER_NODE).await?;
    let measure = format!("Peak memory beside 0 → {} pods that are not drained", nodes * PODS_PER_NODE);
    table.flat(&measure, without, footprint(rig).await?);
    Ok(workers)
}

pub async fn idle_nodes(rig: &Rig, table: &Table, nodes: usize) -> Result<()> {
    add_lifelike_nodes(rig, nodes).await?;
    table.at_most(&format!("Peak memory beside {nodes} Nodes"), footprint(rig).await?, Figure::mebibytes(40));
    Ok(())
}

pub async fn add_lifelike_nodes(rig: &Rig, nodes: usize) -> Result<()> {
    let sandbox = &rig.sandbox;
    in_parallel(0..nodes, |_| async {
        let instance = Instance::default();
        let node = lifelike_node(&instance)?;
        sandbox.aws.add_instance(instance);
        sandbox.nodes().create(&PostParams::default(), &node).await?;
        anyhow::Ok(())
    })
    .await?;
    Ok(())
}

/// The peak memory of a new controller that has drained one node.
async fn footprint(rig: &Rig) -> Result<Figure> {
    Ok(Figure::Bytes(rig.warm_up(&rig.controller()).await?.peak_rss()?))
}

pub async fn churn(rig: &Rig, table: &Table, wave_size: usize) -> Result<()> {
    let controller = rig.warm_up(&rig.controller().env("ENABLE_PROMETHEUS_SERVER", "true")).await?;
    let after = async |waves| {
        come_and_go(rig, &controller, waves, wave_size).await?;
        // The last deletions have yet to reach the controller.
        sleep(Duration::from_secs(2)).await;
        anyhow::Ok((Figure::Count(controller.metrics().await?.series()), Figure::Bytes(controller.rss()?)))
    };
    let (early_series, early_memory) = after(FIRST_WAVES).await?;
    let (series, memory) = after(WAVES - FIRST_WAVES).await?;
    let span = format!("{} → {} instances have come and gone", FIRST_WAVES * wave_size, WAVES * wave_size);
    table.flat(&format!("Memory after {span}"), early_memory, memory);
    table.flat(&format!("Metric series after {span}"), early_series, series);
    Ok(())
}

/// Each wave joins while the one before it leaves.
async fn come_and_go(rig: &Rig, controller: &Controller, waves: usize, size: usize) -> Result<()> {
    let mut wave = rig.add_nodes(size).await?;
    for _ in 1..waves {
        (wave, ()) = try_join(rig.add_nodes(size), leave(rig, controller, &wave)).await?;
    }
    leave(rig, controller, &wave).await
}

async fn leave(rig: &Rig, controller: &Controller, wave: &[Worker]) -> Result<()> {
    let (aws, nodes, params) = (&rig.sandbox.aws, rig.sandbox.nodes(), DeleteParams::default());
    let busy = &wave[..wave.len().div_ceil(ONE_IN)];
    rig.stock(busy, 1).await?;
    for worker in busy {
        aws.scale_in(&worker.instance);
    }
    rig.drain(controller, wave, busy.len(), LIMIT).await?;
    rig.ensure_drained(wave).await?;
    in_parallel(wave, |worker| nodes.delete(&worker.name, &params)).await?;
    for worker in wave {
        aws.remove_instance(&worker.instance);
    }
    Ok(())
}

/// A Node as a kubelet on EC2 reports it, about 10 KiB of JSON.
fn lifelike_node(instance: &Instance) -> Result<Node> {
    let Instance { id, zone, kind, private_ip, private_dns_name: name, .. } = instance;
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|kind| {
        let mut condition = Health::NotReady.condition();
        condition["type"] = kind.into();
        condition["reason"] = format!("KubeletHasNo{kind}").into();
        condition["message"] = format!("the kubelet sees no sign of {kind}").into();
        condition
    });
    let images = (0..30).map(|at| {
        let repository = format!("registry.example.invalid/platform/services/workload-{at}");
        json!({"names": [format!("{repository}@sha256:{at:064x}"), format!("{repository}:v1.{at}.0")], "sizeBytes": 1 << 27})
    });
    let resources = json!({"cpu": "2", "memory": "7934440Ki", "ephemeral-storage": "83873772Ki", "pods": "29"});
    Ok(serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "labels": {
                "beta.kubernetes.io/arch": "amd64",
                "beta.kubernetes.io/instance-type": kind,
                "beta.kubernetes.io/os": "linux",
                "eks.amazonaws.com/capacityType": "SPOT",
                "eks.amazonaws.com/nodegroup": "workers",
                "eks.amazonaws.com/nodegroup-image": "ami-0123456789abcdef0",
                "failure-domain.beta.kubernetes.io/region": REGION,
                "failure-domain.beta.kubernetes.io/zone": zone,
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": kind,
                "topology.ebs.csi.aws.com/zone": zone,
                "topology.kubernetes.io/region": REGION,
                "topology.kubernetes.io/zone": zone,
            },
            "annotations": {
                "alpha.kubernetes.io/provided-node-ip": private_ip,
                "csi.volume.kubernetes.io/nodeid": json!({"ebs.csi.aws.com": id}).to_string(),
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"providerID": format!("aws:///{zone}/{id}")},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": conditions.into_iter().chain([Health::Ready.condition()]).collect::<Value>(),
            "addresses": [
                {"type": "InternalIP", "address": private_ip},
                {"type": "InternalDNS", "address": name},
                {"type": "Hostname", "address": name},
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": images.collect::<Value>(),
            "nodeInfo": {
                "architecture": "amd64",
                "bootID": uuid(),
                "containerRuntimeVersion": "containerd://2.1.4",
                "kernelVersion": "6.12.53-69.119.amzn2023.x86_64",
                "kubeletVersion": "v1.34.1",
                "machineID": uuid(),
                "operatingSystem": "linux",
                "osImage": "Amazon Linux 2023",
                "systemUUID": uuid(),
            },
        },
    }))?)
}
