//! Where prices come from.

use serde_json::json;
use vacate_sandbox::{
    Result,
    aws::{Fault, GROUP, Image},
};

use super::support::*;

#[tokio::test]
async fn each_node_costs_its_own_markets_price_and_a_new_type_gets_one_after_an_outage() -> Result<()> {
    let (sandbox, _) = start(2, "m5.xlarge").await?;
    sandbox.aws.set_page_size(1);
    sandbox.aws.set_spot_price("m5.large", "us-east-1a", 0.031);
    sandbox.aws.set_spot_price("m5.large", "us-east-1b", 0.0425);
    sandbox.add_group_of(CHEAP, 2, Image::of_type("m5.large"), |group| group.spot = true).await?;
    // The list's price is for on-demand instances alone.
    sandbox
        .apply_policy(POLICY, json!({"groups": {"names": [GROUP, CHEAP, "new"]}, "prices": {"m5.large": 9}}))
        .await?;
    let vacate = run(&sandbox).await?;
    let cost =
        |hourly: f64, unpriced: usize| json!({"cost": {"hourly": hourly, "unpricedNodes": unpriced, "openSavings": 0}});
    wait_counts(&sandbox, cost(0.4575, 0)).await?;
    wait_metric(&sandbox, &vacate, "vacate_policy_hourly_cost", &[("policy", POLICY)], 0.4575).await?;

    sandbox.aws.inject("pricing", Fault::Outage);
    sandbox.add_group_of("new", 1, Image::of_type("c5.large"), |_| {}).await?;
    wait_counts(&sandbox, cost(0.4575, 1)).await?;
    sandbox.aws.recover("pricing");
    wait_counts(&sandbox, cost(0.5425, 0)).await.map(drop)
}

#[tokio::test]
async fn a_policy_that_does_not_go_by_prices_raises_no_alert_without_them() -> Result<()> {
    let (sandbox, _) = start(1, "m5.large").await?;
    sandbox.add_deployment("web", 1).await?;
    sandbox.aws.deny("pricing");
    apply(&sandbox, json!({"when": "Underutilized"})).await?;
    let vacate = run(&sandbox).await?;

    sandbox.eventually("the price is asked for", async || Ok(sandbox.aws.calls("pricing") > 0)).await?;
    sandbox.consistently(A_WHILE, "it is asked for once", async || Ok(sandbox.aws.calls("pricing") == 1)).await?;
    let metrics = vacate.metrics().await?;
    assert_eq!(metrics.count("vacate_api_errors_total", &[]), 0);
    assert_eq!(metrics.count("vacate_policy_unpriced_nodes", &[]), 1);
    assert_eq!(metrics.value("vacate_policy_hourly_cost", &[]), None);
    assert!(!vacate.logs().contains("pricing"));

    apply(&sandbox, json!({"when": "Balanced"})).await?;
    sandbox.eventually("now it is told", async || Ok(vacate.logs().contains("pricing:GetProducts is denied"))).await
}

#[tokio::test]
async fn a_price_that_is_none_is_refused_by_name() -> Result<()> {
    let (sandbox, _) = start(1, "m5.large").await?;
    for price in [json!("0.096"), json!(-1)] {
        let refusal = sandbox.apply_policy(POLICY, json!({"prices": {"m5.large": price}})).await.unwrap_err();
        assert!(refusal.to_string().contains("m5.large"), "{refusal}");
    }
    let _vacate = run(&sandbox).await?;
    for price in [0.0, 1e30] {
        sandbox.apply_policy(POLICY, json!({"prices": {"m5.large": price}})).await?;
        assert!(wait_reason(&sandbox, "Valid", "Invalid").await?.contains("m5.large"));
    }
    Ok(())
}
