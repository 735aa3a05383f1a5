//! Several nodes give way to one, and the controller is killed at each step.

use std::time::Duration;

use serde_json::{Value, json};
use vacate_sandbox::{
    Budget, Controller, Event, Health, Result, Sandbox,
    aws::{Fault, GROUP, Image},
};

use super::support::*;

const TERMINATE: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";
const REPLICAS: usize = 6;

/// Kills the controller once something is so, and starts another.
async fn kill_when(
    sandbox: &Sandbox,
    vacate: &mut Controller,
    what: &str,
    is_so: impl AsyncFn() -> Result<bool>,
) -> Result<()> {
    // If a kill cuts an eviction short, the API server has charged the budget for a pod that it then does not delete.
    // Kubernetes gives that back after two minutes.
    sandbox.within(Duration::from_mins(3), what, is_so).await?;
    vacate.kill();
    vacate.wait_exit().await?;
    *vacate = run(sandbox).await?;
    Ok(())
}

#[tokio::test]
async fn three_nodes_give_way_to_one_within_their_apps_budget() -> Result<()> {
    // Each node has room for two pods, and a c5.2xlarge for all six.
    let (sandbox, old) = start(3, "r5.xlarge").await?;
    let requests = json!({"requests": {"cpu": "1310m"}});
    let web = sandbox.add_deployment("web", REPLICAS.try_into()?).starts_in(Duration::from_millis(500));
    web.spec(|spec| spec.containers[0].resources = serde_json::from_value(requests).unwrap()).await?;
    sandbox.add_budget("web", Budget::MaxUnavailable(1)).await?;
    add_cheap(&sandbox, Image { health: Some(Health::NotReady), ..Image::of_type("c5.2xlarge") }, |_| {}).await?;
    let mut spec = replacing();
    spec["budgets"] = json!([{"nodes": 3}]);
    sandbox.apply_policy(POLICY, spec).await?;
    // So that the process dies while calls that take effect are unanswered.
    sandbox.aws.inject(LAUNCH, Fault::Latency(Duration::from_secs(2)));
    sandbox.aws.inject(TERMINATE, Fault::Latency(Duration::from_secs(1)));
    let (sandbox, vacate) = (&sandbox, &mut run(&sandbox).await?);
    let status = |holds: fn(&Value) -> bool| async move || Ok(holds(&sandbox.policy_status(POLICY).await?));

    kill_when(sandbox, vacate, "the launch is stored", status(|it| it["launches"][0].is_object())).await?;
    kill_when(sandbox, vacate, "the instance is launched", async || Ok(launches(sandbox) == 1)).await?;
    kill_when(sandbox, vacate, "its id is stored", status(|it| it["launches"][0]["instance"].is_string())).await?;
    assert_eq!(list(&sandbox.policy_status(POLICY).await?["launches"][0], "nodes").len(), 3);
    expect_all_untouched(sandbox, &old).await?;
    sandbox.set_health(&sandbox.workers(CHEAP)[0], Health::Ready).await?;
    kill_when(sandbox, vacate, "it is Ready", status(|it| it["launches"][0]["ready"].is_string())).await?;
    kill_when(sandbox, vacate, "a node is admitted", status(|it| it["inProgress"][0].is_object())).await?;
    kill_when(
        sandbox,
        vacate,
        "it is tainted",
        status(|it| it["inProgress"][0]["phase"].as_str().is_some_and(|it| it != "Admitted")),
    )
    .await?;
    kill_when(sandbox, vacate, "a pod is evicted", async || Ok(!sandbox.journal.evicted().is_empty())).await?;
    for count in 1..=3 {
        let terminated = async || Ok(retired(sandbox).len() >= count);
        kill_when(sandbox, vacate, &format!("{count} instances are terminated"), terminated).await?;
    }

    let status =
        wait_status(sandbox, POLICY, "the move has ended", |it| it["launches"][0]["ended"].is_string()).await?;
    assert_eq!(status["launches"][0]["remaining"], Value::Null);
    wait_ready(sandbox, REPLICAS).await?;
    expect_rest(sandbox, [0, 1]).await?;
    assert_eq!(sandbox.journal.fewest_ready("web", REPLICAS), REPLICAS - 1);
    assert_eq!((launches(sandbox), sandbox.journal.deleted().len()), (1, 0));
    assert_eq!(sandbox.journal.count(|event| matches!(event, Event::InstanceLaunched { .. })), 4);
    assert!(old.iter().all(|it| sandbox.aws.terminate_calls(&it.instance) == 1), "{GROUP}\n{}", sandbox.report());
    assert_eq!(sandbox.journal.evicted().len(), REPLICAS, "no pod moves twice\n{}", sandbox.report());
    Ok(())
}
