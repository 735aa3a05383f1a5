//! A storm in a cluster like a real one: large pods of many Deployments, whose budgets open only as the replacements
//! become Ready.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{TryStreamExt, future::try_join_all};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{
    Api, ResourceExt,
    api::{EvictParams, ListParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{from_value, json};
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};

use super::{
    lifelike,
    rig::{FLOOR_REQUESTS, LIMIT, Rig, SETUP_LIMIT, in_parallel},
    table::{Figure, Table},
};
use crate::{Sandbox, Worker, aws::Instance, wait};

const DEPLOYMENTS_PER_NODE: usize = 2;
const REPLICAS: usize = 15;
const MAX_UNAVAILABLE: i64 = 3;
const NAMESPACES: usize = 20;
/// A node has room for 30 such pods.
const CPU: &str = "65m";
const VARIABLES: usize = 60;
const POD_BYTES: usize = 10_000;

/// The bare client moves the pods to a second set of nodes, and the controller moves them back.
pub async fn run(rig: &Rig, table: &Table, nodes: usize) -> Result<()> {
    let (sandbox, deployments) = (&rig.sandbox, nodes * DEPLOYMENTS_PER_NODE);
    let add_nodes = || rig.add_lifelike_nodes((0..nodes).map(|_| Instance::default()));
    let controller = rig.warm_up(&rig.controller()).await?;
    let _managers = rig.run_deployments()?;
    let first = add_nodes().await?;
    in_parallel(0..NAMESPACES, async |at| sandbox.add_namespace(&namespace(at)).await).await?;
    in_parallel(0..deployments, |at| add_deployment(sandbox, at)).await?;
    settle(sandbox, deployments).await?;

    let second = add_nodes().await?;
    cordon(sandbox, &first, true).await?;
    let floor = floor(rig).await?;
    rig.ensure_drained(&first).await?;
    cordon(sandbox, &first, false).await?;
    settle(sandbox, deployments).await?;

    let refused = rig.refused_evictions().await?;
    let time = rig.drain(&controller, &second, deployments * REPLICAS, LIMIT.max(floor * 3)).await?;
    let (memory, refused) = (controller.peak_rss()?, rig.refused_evictions().await? - refused);
    rig.ensure_drained(&second).await?;

    let measure = format!("{nodes} nodes × 30 pods of 10 KB, {deployments} Deployments with budgets");
    table.against_floor(&measure, time, floor, 1.15);
    table.note("Refused evictions in that storm", refused);
    table.at_most("Peak memory in that storm", Figure::Bytes(memory), Figure::mebibytes(64));
    Ok(())
}

fn namespace(deployment: usize) -> String {
    format!("team-{}", deployment % NAMESPACES)
}

async fn add_deployment(sandbox: &Sandbox, at: usize) -> Result<()> {
    let (name, namespace) = (format!("app-{at}"), namespace(at));
    let mut spec = lifelike::pod_spec(&name, 3, VARIABLES);
    spec["containers"][0]["resources"] = json!({"requests": {"cpu": CPU}});
    let template = from_value(spec)?;
    let deployment = sandbox.add_deployment(&name, REPLICAS.try_into()?).namespace(&namespace);
    deployment.spec(|spec| *spec = template).no_wait().await?;
    let spec = json!({"maxUnavailable": MAX_UNAVAILABLE, "selector": {"matchLabels": {"app": name}}});
    let budget: PodDisruptionBudget = from_value(json!({"metadata": {"name": name}, "spec": spec}))?;
    Api::namespaced(sandbox.client.clone(), &namespace).create(&PostParams::default(), &budget).await?;
    Ok(())
}

async fn cordon(sandbox: &Sandbox, workers: &[Worker], cordoned: bool) -> Result<()> {
    in_parallel(workers, |it| sandbox.patch_node(it, json!({"spec": {"unschedulable": cordoned}}))).await.map(drop)
}

fn allowed(budget: &PodDisruptionBudget) -> i64 {
    json!(budget.status)["disruptionsAllowed"].as_i64().unwrap_or_default()
}

/// Waits until every Deployment is whole, and the controllers have written their last statuses.
async fn settle(sandbox: &Sandbox, deployments: usize) -> Result<()> {
    let budgets = Api::<PodDisruptionBudget>::all(sandbox.client.clone());
    wait::until("every Deployment is whole", SETUP_LIMIT, || async {
        let revision = sandbox.plane.etcd.revision().await?;
        sleep(Duration::from_secs(2)).await;
        let is_quiet = sandbox.plane.etcd.revision().await? == revision;
        let all = budgets.list(&ListParams::default()).await?;
        Ok(is_quiet && all.iter().filter(|it| allowed(it) == MAX_UNAVAILABLE).count() == deployments)
    })
    .await
}

/// The time for a bare client that watches the budgets to evict every pod and see them gone. It evicts a Deployment's
/// pods one at a time, and only while their budget allows it, so its evictions neither conflict nor are refused.
async fn floor(rig: &Rig) -> Result<Duration> {
    let admin = &rig.sandbox.client;
    let pods = Api::<Pod>::all(admin.clone()).list(&ListParams::default()).await?.items;
    let bytes = json!(pods.first()).to_string().len();
    ensure!((POD_BYTES..POD_BYTES * 11 / 10).contains(&bytes), "a pod has {bytes} bytes");
    let mut apps = HashMap::<_, (watch::Sender<i64>, Vec<&Pod>)>::new();
    for pod in &pods {
        let app = pod.labels().get("app").context("a pod has no app")?.clone();
        apps.entry(app).or_insert_with(|| (watch::Sender::new(MAX_UNAVAILABLE), Vec::new())).1.push(pod);
    }

    let (client, in_flight) = (rig.bare_client().await?, Semaphore::new(FLOOR_REQUESTS));
    let evict = async |(allowance, pods): &(watch::Sender<i64>, Vec<&Pod>)| {
        let mut left = pods.as_slice();
        while let [pod, others @ ..] = left {
            allowance.subscribe().wait_for(|allowed| *allowed > 0).await?;
            let _permit = in_flight.acquire().await?;
            allowance.send_modify(|allowed| *allowed -= 1);
            let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
            match api.evict(&pod.name_any(), &EvictParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 429 => {}
                answer => left = answer.map(|_| others)?,
            }
        }
        anyhow::Ok(())
    };
    let budgets = watcher(Api::<PodDisruptionBudget>::all(admin.clone()), watcher::Config::default());
    let following = budgets.applied_objects().try_for_each(async |budget| {
        apps[&budget.name_any()].0.send_replace(allowed(&budget));
        Ok(())
    });
    tokio::select! {
        floor = rig.floor(pods.len(), async { try_join_all(apps.values().map(evict)).await.map(drop) }) => floor,
        ended = following => anyhow::bail!("the watch of the budgets has ended: {ended:?}"),
    }
}
