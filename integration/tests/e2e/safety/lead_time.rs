//! Losing sight of a policy starts no drain.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use vacate_sandbox::{
    Controller, Result, Sandbox, Worker,
    aws::{Fault, GROUP},
    messages,
};

use super::expect_stays_open;
use crate::policies::support::*;

const TWO_WEEKS: Duration = Duration::from_hours(14 * 24);

/// A policy with a lead time of two hours, and three nodes. The first waits for its maintenance.
async fn waiting() -> Result<(Sandbox, Vec<Worker>, Controller)> {
    let (sandbox, workers) = start(3).await?;
    apply(&sandbox, json!({"maintenance": {"leadTime": "2h"}})).await?;
    let vacate = sandbox.policy_controller().start().await?;
    wait_counts(&sandbox, json!({"nodes": 3})).await?;
    announce(&sandbox, &workers[0], TWO_WEEKS).await?;
    Ok((sandbox, workers, vacate))
}

async fn announce(sandbox: &Sandbox, worker: &Worker, ahead: Duration) -> Result<()> {
    let code = "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED";
    sandbox.aws.send(messages::health(&[&worker.instance], code, Timestamp::now() + ahead));
    sandbox.eventually("it is recorded", async || Ok(!sandbox.record(worker).await?.is_null())).await
}

/// Checks that far maintenance waits, whenever it was announced, and that near maintenance does not.
async fn expect_lead_time_holds(sandbox: &Sandbox, workers: &[Worker]) -> Result<()> {
    announce(sandbox, &workers[1], TWO_WEEKS).await?;
    announce(sandbox, &workers[2], Duration::from_hours(1)).await?;
    sandbox.wait_drained(&workers[2]).await?;
    expect_standstill(sandbox).await?;
    expect_all_untouched(sandbox, &workers[..2]).await
}

#[tokio::test]
async fn through_a_typo() -> Result<()> {
    let (sandbox, workers, vacate) = waiting().await?;
    sandbox.patch_policy(POLICY, json!({"budgets": [{"nodes": 1, "timeZone": "Europe/Pariss"}]})).await?;
    wait_reason(&sandbox, "Valid", "Invalid").await?;
    vacate.kill();
    let _vacate = sandbox.policy_controller().start().await?;
    expect_lead_time_holds(&sandbox, &workers).await
}

#[tokio::test]
async fn while_the_policy_observes() -> Result<()> {
    let (sandbox, workers, _vacate) = waiting().await?;
    sandbox.patch_policy(POLICY, json!({"mode": "Observe"})).await?;
    wait_counts(&sandbox, json!({})).await?;
    expect_lead_time_holds(&sandbox, &workers).await?;

    sandbox.patch_policy(POLICY, json!({"maintenance": {"leadTime": "30d"}})).await?;
    wait_counts(&sandbox, json!({})).await?;
    expect_stays_open(&sandbox, &workers[0]).await
}

#[tokio::test]
async fn through_a_restart_while_auto_scaling_throttles() -> Result<()> {
    let (sandbox, workers, vacate) = waiting().await?;
    vacate.kill();
    sandbox.aws.inject("autoscaling", Fault::Throttle);
    let _vacate = sandbox.policy_controller().start().await?;

    expect_lead_time_holds(&sandbox, &workers).await?;
    assert!(wait_reason(&sandbox, "Progressing", "GroupsUnreadable").await?.contains("Throttling"));
    Ok(())
}

#[tokio::test]
async fn when_the_policy_loses_its_group_or_is_deleted() -> Result<()> {
    let (sandbox, workers, vacate) = waiting().await?;
    sandbox.patch_policy(POLICY, json!({"groups": {"names": ["wrokers"]}})).await?;
    wait_reason(&sandbox, "Progressing", "NoGroups").await?;
    expect_stays_open(&sandbox, &workers[0]).await?;

    sandbox.remove_policy(POLICY).await?;
    vacate.kill();
    let _vacate = sandbox.policy_controller().start().await?;
    // A new notice goes by the settings again.
    announce(&sandbox, &workers[1], TWO_WEEKS).await?;
    sandbox.wait_drained(&workers[1]).await?;
    expect_stays_open(&sandbox, &workers[0]).await
}

#[tokio::test]
async fn when_its_group_falls_to_a_policy_that_is_silent_on_maintenance() -> Result<()> {
    let (sandbox, workers, _vacate) = waiting().await?;
    sandbox.apply_policy("repairs", json!({"groups": {"names": [GROUP]}, "repair": {}})).await?;
    sandbox.patch_policy(POLICY, json!({"groups": {"names": ["wrokers"]}})).await?;
    wait_status(&sandbox, "repairs", "it has the group", |status| status["nodes"] == 3).await?;
    expect_stays_open(&sandbox, &workers[0]).await
}

#[tokio::test]
async fn a_missing_resource_delays_no_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let _vacate = sandbox.policy_controller().start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    sandbox.expect_vacated(&node).await
}
