//! Removals that have to be worth their disruption.

use serde_json::json;
use vacate_sandbox::{
    Result,
    aws::{GROUP, Image},
};

use super::support::*;

#[tokio::test]
async fn a_score_of_049_keeps_a_node_and_one_of_05_removes_it() -> Result<()> {
    let (sandbox, dear) = start(1, "m5.4xlarge").await?;
    let small = sandbox.add_group_of(CHEAP, 1, Image::of_type("m5.large"), |group| group.zones.truncate(1)).await?;
    protect(&sandbox, &dear[0], true);
    // Each node has one pod, and so half of the disruption.
    sandbox.add_deployment("stays", 1).spec(preferring(&dear[0])).await?;
    sandbox.add_deployment("web", 1).spec(preferring(&small[0])).await?;
    sandbox.aws.deny("pricing");
    let terms = json!({"when": "Balanced", "after": "0s", "settleTime": "0s"});
    sandbox.apply_policy(POLICY, json!({"groups": {"names": [GROUP, CHEAP]}, "scaleDown": terms})).await?;
    let vacate = run(&sandbox).await?;

    wait_kept(&sandbox, &small[0], "the price of m5.large is not known: pricing:GetProducts: AccessDenied").await?;
    wait_metric(&sandbox, &vacate, "vacate_policy_kept_nodes", &[("reason", "UnknownPrice")], 1.0).await?;
    expect_standstill(&sandbox).await?;

    sandbox.patch_policy(POLICY, json!({"prices": {"m5.large": 0.245, "m5.4xlarge": 0.755}})).await?;
    wait_kept(&sandbox, &small[0], "it scores 0.49, and needs 0.5").await?;
    wait_metric(&sandbox, &vacate, "vacate_policy_kept_nodes", &[("reason", "LowScore")], 1.0).await?;
    expect_standstill(&sandbox).await?;
    expect_all_untouched(&sandbox, &small).await?;

    sandbox.patch_policy(POLICY, json!({"prices": {"m5.large": 0.25, "m5.4xlarge": 0.75}})).await?;
    wait_terminated(&sandbox, &small[0]).await?;
    wait_metric(&sandbox, &vacate, "vacate_policy_savings_total", &[("kind", "removal")], 0.25).await?;
    wait_metric(&sandbox, &vacate, "vacate_policy_hourly_cost", &[], 0.75).await?;
    expect_rest(&sandbox, [1, 0]).await?;
    assert_eq!(vacate.logs().matches("pricing:GetProducts is denied").count(), 1);
    Ok(())
}

#[tokio::test]
async fn an_empty_node_goes_without_a_price() -> Result<()> {
    let (sandbox, workers) = start(2, "m5.large").await?;
    sandbox.add_deployment("web", 1).spec(preferring(&workers[1])).await?;
    sandbox.aws.deny("pricing");
    apply(&sandbox, json!({"when": "Balanced"})).await?;
    let _vacate = run(&sandbox).await?;

    wait_terminated(&sandbox, &workers[0]).await?;
    expect_all_untouched(&sandbox, &workers[1..]).await
}
