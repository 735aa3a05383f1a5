//! Whether a budget would block an eviction: the forecasts against the API server's answer to a dry run.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    Api,
    api::{EvictParams, Patch, PatchParams, PostParams},
};
use serde_json::{from_value, json};
use vacate_cluster::SnapshotReader;
use vacate_core::{planner::obstacle, policy::DisruptionBudget};
use vacate_sandbox::{Profile, Result, Sandbox, Worker};
use vacate_scheduling::Budgets;

/// Each budget's `app`, `unhealthyPodEvictionPolicy`, and its status's `observedGeneration`, `currentHealthy`,
/// `desiredHealthy` and `disruptionsAllowed`.
const BUDGETS: [(&str, Option<&str>, [i32; 4]); 12] = [
    ("open", None, [1, 2, 1, 1]),
    ("shut", None, [1, 1, 1, 0]),
    ("short", Some("IfHealthyBudget"), [1, 1, 2, 0]),
    ("lone-crashing", None, [1, 0, 0, 0]),
    ("lone-healthy", None, [1, 1, 0, 1]),
    ("always", Some("AlwaysAllow"), [1, 0, 1, 0]),
    ("new", None, [0, 0, 0, 0]),
    ("stale-open", None, [0, 2, 1, 1]),
    ("stale-lone", None, [0, 1, 0, 1]),
    ("stale-always", Some("AlwaysAllow"), [0, 1, 0, 1]),
    ("twice", Some("AlwaysAllow"), [1, 2, 1, 1]),
    ("twice", Some("AlwaysAllow"), [1, 2, 1, 1]),
];

#[tokio::test]
async fn rolls_and_scale_down_forecast_what_the_eviction_api_answers() -> Result<()> {
    // Here no disruption controller overwrites the statuses.
    let sandbox = Sandbox::start_as(Profile::Benchmark).await?;
    sandbox.grant("policy", "poddisruptionbudgets", &["list"]).await?;
    let worker = sandbox.add_node().await?;
    add_budgets(&sandbox).await?;
    let mut apps = BUDGETS.map(|(app, ..)| app).to_vec();
    apps.dedup();
    for app in apps {
        let pod = |state| sandbox.add_pod(&format!("{app}-{state}"), &worker).app(app);
        pod("pending").starts_in(Duration::from_hours(1)).no_wait().await?;
        pod("unready").unready().await?;
        pod("ready").await?;
    }
    let cluster = sandbox.cluster().await?;

    // The forecasts read the server's cache, which may lag.
    let agree = async || {
        let (budgets, pods) = (cluster.disruption_budgets().await?, cluster.cached_pods(&worker.name).await?);
        let mut wrong = Vec::new();
        for pod in &pods {
            let roll = obstacle(pod, &budgets, false, Timestamp::now()).is_some();
            let scale_down = keeps_node(&sandbox, &worker, &pod.name, &budgets).await?;
            let refused = is_refused(&sandbox, &pod.name).await?;
            if [roll, scale_down] != [refused; 2] {
                wrong.push(format!("{pod}: refused {refused}, roll {roll}, scale-down {scale_down}"));
            }
        }
        ensure!(wrong.is_empty(), "{wrong:#?}");
        Ok(pods.len() == 33)
    };
    sandbox.eventually("every forecast is right", agree).await
}

async fn add_budgets(sandbox: &Sandbox) -> Result<()> {
    let budgets = Api::<PodDisruptionBudget>::default_namespaced(sandbox.client.clone());
    for (number, (app, policy, [observed, current, desired, allowed])) in BUDGETS.into_iter().enumerate() {
        let name = format!("{app}-{number}");
        let spec = json!({"selector": {"matchLabels": {"app": app}}, "unhealthyPodEvictionPolicy": policy});
        budgets.create(&PostParams::default(), &from_value(json!({"metadata": {"name": name}, "spec": spec}))?).await?;
        let status = json!({"status": {
            "observedGeneration": observed,
            "currentHealthy": current,
            "desiredHealthy": desired,
            "disruptionsAllowed": allowed,
        }});
        budgets.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    }
    Ok(())
}

/// Whether a budget would keep the node from scale-down, if this were its only pod.
async fn keeps_node(sandbox: &Sandbox, worker: &Worker, pod: &str, budgets: &[DisruptionBudget]) -> Result<bool> {
    let mut reader = SnapshotReader::default();
    reader.read(&json!({"kind": "Node", "metadata": {"name": worker.name}}).to_string())?;
    reader.read(&json!(sandbox.pods().get(pod).await?).to_string())?;
    let load = reader.snapshot().load(&worker.name, &Budgets::new(budgets), Timestamp::now()).context("no Node")?;
    Ok(load.obstacle.is_some_and(|why| why.contains("budget")))
}

async fn is_refused(sandbox: &Sandbox, pod: &str) -> Result<bool> {
    let dry_run = EvictParams { post_options: PostParams { dry_run: true, field_manager: None }, delete_options: None };
    match sandbox.pods().evict(pod, &dry_run).await {
        Ok(_) => Ok(false),
        // Several budgets get a 500.
        Err(kube::Error::Api(status)) if matches!(status.code, 429 | 500) => Ok(true),
        Err(error) => bail!(error),
    }
}
