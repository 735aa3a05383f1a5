//! `vacate risks` on a large cluster, from its start to its exit.
//!
//! No controllers run, so pods are bound and owned, and budgets computed, as they would leave them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};
use tokio::time::sleep;

use super::{
    lifelike,
    rig::{LIMIT, Rig, in_parallel},
    table::{Figure, Table},
};
use crate::{Event, Sandbox, Worker, aws::REGION, uuid, wait};

const DAEMON_SETS: usize = 3;
const REPLICAS_PER_NODE: usize = 27;
/// The first of every ten Deployments has two replicas, and the others share the rest.
const DEPLOYMENTS: usize = 400;
const NAMESPACES: usize = 20;
/// One node in this many has a `StatefulSet`'s pod as well.
const ONE_IN: usize = 10;
const VARIABLES: usize = 8;
const HASH: &str = "7d9c5b6f84";
const TARGET: Duration = Duration::from_secs(5);
const SETUP_LIMIT: Duration = Duration::from_mins(20);

pub async fn run(rig: &Rig, table: &Table, nodes: usize) -> Result<()> {
    let (workers, pods) = build(&rig.sandbox, nodes).await?;
    let zone = zone(0);
    for (form, args) in [("", &[][..]), (" NODE", &[&*workers[0].name]), (" --zone", &["--zone", &zone])] {
        let (time, memory) = measure(rig, args).await?;
        let measure = format!("`risks{form}` on {nodes} nodes and {pods} pods");
        table.at_most(&measure, Figure::Seconds(time), Figure::Seconds(TARGET));
        table.note("Its peak memory", Figure::Bytes(memory));
    }
    Ok(())
}

async fn measure(rig: &Rig, args: &[&str]) -> Result<(Duration, u64)> {
    let (start, mut peak) = (Instant::now(), 0);
    let command = rig.sandbox.controller().args(["risks", "-o", "json"]).args(args).spawn()?;
    // The figure goes with the process, so the last one that was seen must do.
    while command.exit_status().is_none() {
        ensure!(start.elapsed() < LIMIT, "no answer within {LIMIT:.0?}");
        peak = command.peak_rss().unwrap_or(peak);
        sleep(Duration::from_millis(5)).await;
    }
    let time = start.elapsed();
    let answer: Value = serde_json::from_str(&command.stdout()).with_context(|| command.stderr())?;
    ensure!(answer["unchecked"] == json!([]), "it left out {}", answer["unchecked"]);
    ensure!(answer["risks"][0].is_object(), "it found nothing");
    Ok((time, peak))
}

fn zone(node: usize) -> String {
    format!("{REGION}{}", ["a", "b", "c"][node % 3])
}

fn namespace(deployment: usize) -> String {
    format!("team-{}", deployment % NAMESPACES)
}

/// Returns the nodes and the number of pods, once all are Ready.
async fn build(sandbox: &Sandbox, nodes: usize) -> Result<(Vec<Worker>, usize)> {
    sandbox.grant_pod_cache().await?;
    sandbox.grant("policy", "poddisruptionbudgets", &["list"]).await?;
    sandbox.grant("apps", "deployments", &["list"]).await?;
    in_parallel(0..NAMESPACES, async |at| sandbox.add_namespace(&namespace(at)).await).await?;
    let mut workers = in_parallel(0..nodes, async |at| anyhow::Ok((at, add_node(sandbox, at).await?))).await?;
    workers.sort_by_key(|(at, _)| *at);
    let workers: Vec<_> = workers.into_iter().map(|(_, worker)| worker).collect();

    let small = (0..DEPLOYMENTS).step_by(10).flat_map(|deployment| [deployment; 2]);
    let large = (0..DEPLOYMENTS).filter(|deployment| deployment % 10 > 0).cycle();
    let mut replicas: Vec<_> = small.chain(large).take(nodes * REPLICAS_PER_NODE).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut replicas);
    let count = |deployment| replicas.iter().filter(|it| **it == deployment).count();
    in_parallel(0..DEPLOYMENTS, |at| add_deployment(sandbox, at, count(at))).await?;
    let stateful = (0..nodes).step_by(ONE_IN);
    let add_set = |at| sandbox.add_stateful_set(&format!("db-{at}"), &zone(at)).no_wait().into_future();
    in_parallel(stateful.clone(), add_set).await?;

    // Each is a node, a kind of owner and that owner's number.
    let pods: Vec<_> = (replicas.iter().enumerate().map(|(at, deployment)| (at % nodes, "ReplicaSet", *deployment)))
        .chain((0..nodes * DAEMON_SETS).map(|at| (at % nodes, "DaemonSet", at / nodes)))
        .chain(stateful.map(|at| (at, "StatefulSet", at)))
        .collect();
    in_parallel(pods.iter().enumerate(), |(at, &(node, kind, number))| {
        add_pod(sandbox, at, &workers[node], kind, number)
    })
    .await?;
    let ready = || async { Ok(sandbox.journal.count(|it| matches!(it, Event::PodReady { .. })) >= pods.len()) };
    wait::until("the pods are Ready", SETUP_LIMIT, ready).await?;
    Ok((workers, pods.len()))
}

async fn add_node(sandbox: &Sandbox, at: usize) -> Result<Worker> {
    let worker = sandbox.add_node().instance(|instance| instance.zone = zone(at)).await?;
    let image =
        |at| json!({"names": [format!("registry.example.invalid/app-{at}@sha256:{at:064x}")], "sizeBytes": 1 << 27});
    let images = Patch::Merge(json!({"status": {"images": (0..50).map(image).collect::<Value>()}}));
    sandbox.nodes().patch_status(&worker.name, &PatchParams::default(), &images).await?;
    Ok(worker)
}

/// With its budget, which allows nothing for one in seven.
async fn add_deployment(sandbox: &Sandbox, at: usize, replicas: usize) -> Result<()> {
    let (name, namespace, allowed) = (format!("app-{at}"), namespace(at), usize::from(!at.is_multiple_of(7)));
    let template = from_value(lifelike::pod_spec(&name, at, VARIABLES))?;
    let deployment = sandbox.add_deployment(&name, replicas.try_into()?).namespace(&namespace);
    deployment.spec(|spec| *spec = template).no_wait().await?;
    let budgets = Api::<PodDisruptionBudget>::namespaced(sandbox.client.clone(), &namespace);
    let spec = json!({"maxUnavailable": allowed, "selector": {"matchLabels": {"app": name}}});
    budgets.create(&PostParams::default(), &from_value(json!({"metadata": {"name": name}, "spec": spec}))?).await?;
    let status = json!({"status": {
        "observedGeneration": 1, "disruptionsAllowed": allowed, "expectedPods": replicas,
        "currentHealthy": replicas, "desiredHealthy": replicas.saturating_sub(allowed),
    }});
    budgets.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    Ok(())
}

async fn add_pod(sandbox: &Sandbox, at: usize, worker: &Worker, kind: &str, number: usize) -> Result<()> {
    let (app, namespace) = match kind {
        "ReplicaSet" => (format!("app-{number}"), namespace(number)),
        "DaemonSet" => (format!("agent-{number}"), "kube-system".to_owned()),
        _ => (format!("db-{number}"), "default".to_owned()),
    };
    let owner = if kind == "ReplicaSet" { format!("{app}-{HASH}") } else { app.clone() };
    let mut pod = json!({
        "metadata": {
            "name": format!("{owner}-{at}"),
            "labels": {"app": app, "app.kubernetes.io/version": "1.42.0", "team": namespace, "pod-template-hash": HASH},
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": format!("{number:064x}")},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": uuid(), "controller": true}],
        },
        "spec": lifelike::pod_spec(&app, number, VARIABLES),
    });
    pod["spec"]["nodeName"] = worker.name.clone().into();
    if kind == "StatefulSet" {
        pod["spec"]["volumes"][0] =
            json!({"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{app}-0")}});
    }
    // Whoever sets both the owner and the node is taken to choose the node, and then nothing is simulated.
    let owners = json!({"metadata": {"ownerReferences": pod["metadata"]["ownerReferences"].take()}});
    let pods = Api::<Pod>::namespaced(sandbox.client.clone(), &namespace);
    pods.create(&PostParams::default(), &from_value(pod)?).await?;
    let adoption = PatchParams { field_manager: Some("kube-controller-manager".to_owned()), ..PatchParams::default() };
    pods.patch(&format!("{owner}-{at}"), &adoption, &Patch::Merge(owners)).await?;
    Ok(())
}
