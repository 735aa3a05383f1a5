//! What the controller costs with every feature on, in a full cluster where nothing needs doing.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::{Instant, interval, sleep};

use super::{
    lifelike,
    rig::{Rig, SETUP_LIMIT, in_parallel},
    table::{Figure, Table},
};
use crate::{
    Controller, Event, Sandbox, Worker,
    aws::{Capacity, Hook, Image, Instance, Launch, REGION},
    uuid, wait,
};

const GROUPS: usize = 20;
const POLICY: &str = "workers";
/// With these requests, a node is full.
const PODS_PER_NODE: usize = 30;
const CPU: &str = "65m";
const REPLICAS: usize = 50;
/// How often a kubelet reports a status that has not changed.
const STATUS_REPORTS: Duration = Duration::from_mins(5);
const SCRAPES: Duration = Duration::from_secs(30);
const WATCHED_FOR: Duration = Duration::from_mins(2);
/// Beside those that are on by default.
const FEATURES: [&str; 10] = [
    "DELETE_TERMINATED_NODES",
    "EMIT_KUBERNETES_EVENTS",
    "ENABLE_OUT_OF_SERVICE_TAINT",
    "ENABLE_POLICIES",
    "ENABLE_PROBES_SERVER",
    "ENABLE_PROMETHEUS_SERVER",
    "LEADER_ELECTION",
    "STOP_DAEMON_SETS_LAST",
    "STOP_PODS_BEFORE_DEADLINE",
    "WAIT_FOR_LOAD_BALANCERS",
];

pub async fn run(table: &Table, nodes: usize) -> Result<()> {
    let (small, large) = (measure(nodes.div_ceil(10)).await?, measure(nodes).await?);
    let sizes = format!("{} → {nodes} nodes of {PODS_PER_NODE} pods", nodes.div_ceil(10));
    let measures =
        [&format!("Idle with every feature, {sizes}: memory"), "Peak memory", "CPU", "API requests", "AWS calls"];
    for (measure, (small, large)) in measures.into_iter().zip(small.into_iter().zip(large)) {
        table.linear(measure, small, large);
    }
    Ok(())
}

async fn measure(nodes: usize) -> Result<[Figure; 5]> {
    let rig = Rig::start().await?;
    let Sandbox { aws, .. } = &rig.sandbox;
    let workers = build(&rig, nodes).await?;
    let settings = [("NAMESPACE", "default"), ("POD_NAME", "vacate"), ("SPOT_POLL_INTERVAL", "10s")];
    let controller = rig.controller().envs(FEATURES.map(|it| (it, "true"))).envs(settings).start().await?;
    wait::until("it has made a scale-down pass", SETUP_LIMIT, || async { Ok(passes(&controller).await? > 0) }).await?;
    // Prices and the first sweep are read once.
    sleep(SCRAPES).await;

    let before = (rig.api_requests().await?, aws.calls("*"), passes(&controller).await?);
    let (start, cpu) = (Instant::now(), cpu_time(&controller)?);
    tokio::select! {
        () = sleep(WATCHED_FOR) => {}
        failed = report_statuses(&rig.sandbox, &workers) => failed?,
        failed = scrape(&controller) => failed?,
    }
    let cpu = cpu_time(&controller)?.saturating_sub(cpu).div_duration_f64(start.elapsed());
    let (calls, minutes) = (Figure::Count(aws.calls("*") - before.1).value(), start.elapsed().as_secs_f64() / 60.0);
    let requests = rig.api_requests().await? - before.0;

    let status = rig.sandbox.policy_status(POLICY).await?;
    ensure!(status["nodes"] == nodes && status["disrupted"] == 0, "it is not idle: {status}");
    ensure!(passes(&controller).await? > before.2, "it made no scale-down pass");
    let errors = controller.metrics().await?.count("vacate_api_errors_total", &[]);
    ensure!(errors == 0, "{errors} calls failed\n{}", rig.sandbox.report());
    Ok([
        Figure::Bytes(controller.rss()?),
        Figure::Bytes(controller.peak_rss()?),
        Figure::Share(cpu),
        Figure::PerMinute(requests / minutes),
        Figure::PerMinute(calls / minutes),
    ])
}

async fn passes(controller: &Controller) -> Result<i64> {
    Ok(controller.metrics().await?.count("vacate_policy_evaluation_duration_seconds_count", &[("kind", "scale-down")]))
}

/// That of the whole process, since the threads that plan come and go.
fn cpu_time(controller: &Controller) -> Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let statistics = fs::read_to_string(format!("/proc/{}/stat", controller.id()))?;
    let user_and_system = statistics.rsplit(") ").take(1).flat_map(|fields| fields.split(' ').skip(11).take(2));
    Ok(TICK * user_and_system.map(str::parse::<u32>).sum::<Result<_, _>>()?)
}

/// Half the groups are spot, and fall back to the others.
async fn build(rig: &Rig, nodes: usize) -> Result<Vec<Worker>> {
    let (sandbox, zones) = (&rig.sandbox, ["a", "b", "c"].map(|zone| format!("{REGION}{zone}")));
    let names: Vec<_> = (0..GROUPS).map(|at| format!("workers-{at}")).collect();
    let is_spot = |at| at % GROUPS < GROUPS / 2;
    let instances = (0..nodes).map(|at| Instance {
        group: Some(names[at % GROUPS].clone()),
        launch: Some(Launch::template(&names[at % GROUPS], "1")),
        zone: zones[at % zones.len()].clone(),
        spot: is_spot(at),
        ..Instance::default()
    });
    let workers = rig.add_lifelike_nodes(instances).await?;
    for (at, name) in names.iter().enumerate() {
        let capacity = Capacity { min: 0, desired: sandbox.aws.members(name).len(), max: nodes };
        sandbox.aws.add_template_version(name, Image::of_type("m5.large"));
        sandbox.aws.edit_group(name, |group| {
            (group.capacity, group.zones, group.spot) = (Some(capacity), zones.to_vec(), is_spot(at));
            (group.launch, group.hooks) = (Some(Launch::template(name, "$Latest")), vec![Hook::terminate("drain")]);
        });
    }
    add_pods(sandbox, &workers).await?;
    sandbox.install_policies().await?;
    sandbox.grant_pod_cache().await?;
    let policy = json!({
        "groups": {"names": names},
        "repair": {},
        "replacement": {"onDrift": true, "onImageDrift": true},
        "scaleDown": {"when": "Balanced", "replaceWithCheaper": true},
        "capacity": {"launchOnWarning": true, "waitForRoom": "5m", "fallback": {"groups": names[GROUPS / 2..]}},
    });
    sandbox.apply_policy(POLICY, policy).await?;
    Ok(workers)
}

/// Stores them as the controllers and the kubelet would leave them, which through the API would take half an hour.
async fn add_pods(sandbox: &Sandbox, workers: &[Worker]) -> Result<()> {
    let put = async |at| {
        let pod = pod(at, &workers[at % workers.len()]);
        sandbox.plane.etcd.put(&format!("pods/default/pod-{at}"), &pod).await
    };
    let ready = || sandbox.journal.count(|it| matches!(it, Event::PodReady { .. }));
    // A watch that falls far behind is cut off, and has to list everything again.
    for end in (1..=PODS_PER_NODE).map(|round| round * workers.len()) {
        in_parallel(end - workers.len()..end, put).await?;
        wait::until("the pods are Ready", SETUP_LIMIT, || async { Ok(ready() >= end) }).await?;
    }
    Ok(())
}

fn pod(at: usize, worker: &Worker) -> Value {
    let (number, now) = (at / REPLICAS, Timestamp::now() - Duration::from_hours(1));
    let (app, uid) = (format!("app-{number}"), format!("{number:036}"));
    let mut spec = lifelike::pod_spec(&app, number, 0);
    spec["containers"][0]["resources"] = json!({"requests": {"cpu": CPU, "memory": "128Mi"}});
    spec["nodeName"] = worker.name.clone().into();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("pod-{at}"), "namespace": "default", "uid": uuid(), "creationTimestamp": now,
            "labels": {"app": app, "app.kubernetes.io/version": "1.42.0", "pod-template-hash": "7d9c5b6f84"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": uid, "controller": true}],
        },
        "spec": spec,
        "status": {"phase": "Running", "startTime": now, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

async fn report_statuses(sandbox: &Sandbox, workers: &[Worker]) -> Result<()> {
    let mut due = interval(STATUS_REPORTS / workers.len().try_into()?);
    for worker in workers.iter().cycle() {
        due.tick().await;
        let status = json!({"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": Timestamp::now()}]}});
        sandbox.nodes().patch_status(&worker.name, &PatchParams::default(), &Patch::Strategic(status)).await?;
    }
    Ok(())
}

async fn scrape(controller: &Controller) -> Result<()> {
    loop {
        controller.metrics().await?;
        sleep(SCRAPES).await;
    }
}
