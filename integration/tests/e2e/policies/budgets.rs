//! How many nodes may go at once.

use serde_json::{Value, json};
use vacate_sandbox::{
    Health, Result,
    aws::{GROUP, Image},
    messages,
};

use super::{gatekeeper::Gatekeeper, support::*};

#[tokio::test]
async fn the_smallest_budget_for_the_reason_and_the_time_holds() -> Result<()> {
    let (sandbox, _) = start(5).await?;
    release(&sandbox, Image::default());
    let _vacate = sandbox.policy_controller().start().await?;
    let always = json!({"nodes": 0, "schedule": "* * * * *", "duration": "1h", "timeZone": "Europe/Paris"});
    let leap_day = json!({"nodes": 0, "schedule": "0 0 29 2 *", "duration": "1s"});

    for (budgets, expected) in [
        (json!([]), 1),
        (json!([{"nodes": "50%"}]), 3),
        (json!([{"nodes": "50%"}, {"nodes": 2, "reasons": ["Drifted"]}]), 2),
        (json!([{"nodes": 4}, {"nodes": 0, "reasons": ["Expired"]}]), 4),
        (json!([{"nodes": 4}, always]), 0),
        (json!([{"nodes": 2}, leap_day]), 2),
    ] {
        apply(&sandbox, json!({"mode": "Observe", "budgets": budgets, "replacement": {"onDrift": true}})).await?;
        let would = |status: &Value| status["outdated"] == 5 && list(status, "wouldDisrupt").len() == expected;
        wait_status(&sandbox, POLICY, &format!("{budgets} lets {expected} go"), would).await?;
    }
    Ok(())
}

#[tokio::test]
async fn sick_and_interrupted_nodes_use_up_a_budget_that_does_not_limit_interruptions() -> Result<()> {
    let (sandbox, workers) = start(5).await?;
    apply(&sandbox, on_drift(2, json!({}))).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_counts(&sandbox, json!({"allowedDisruptions": 2})).await?;

    sandbox.set_health(&workers[0], Health::NotReady).await?;
    wait_counts(&sandbox, json!({"disrupted": 1, "allowedDisruptions": 1})).await?;
    for worker in &workers[1..3] {
        sandbox.add_pod(&worker.instance, worker).await?;
        sandbox.aws.send(messages::spot(&worker.instance));
        sandbox.expect_vacated(worker).await?;
    }
    wait_counts(&sandbox, json!({"disrupted": 3, "allowedDisruptions": 0})).await?;

    release(&sandbox, Image::default());
    wait_counts(&sandbox, json!({"outdated": 5, "inProgress": []})).await?;
    sandbox.set_health(&workers[0], Health::Ready).await?;
    wait_reason(&sandbox, "Progressing", "Budget").await?;
    assert!(put_in_standby(&sandbox).is_empty() && retired(&sandbox).is_empty());
    Ok(())
}

#[tokio::test]
async fn the_clusters_caps_limit_rolls_and_extra_nodes_across_groups() -> Result<()> {
    let (sandbox, _) = start(2).await?;
    sandbox.add_group("batch", 2, |_| {}).await?;
    let gates = Gatekeeper::start().await?;
    let mut spec = on_drift("100%", json!({"gates": gates.gates(&["beforeDrain"])}));
    spec["groups"] = json!({"names": [GROUP, "batch"]});
    sandbox.apply_policy(POLICY, spec).await?;
    for group in [GROUP, "batch"] {
        sandbox.aws.add_template_version(group, Image::default());
    }

    let vacate = sandbox.policy_controller().env("MAX_PARALLEL_ROLLS", "1").start().await?;
    let begun = wait_phase(&sandbox, 2, "BeforeDrain").await?;
    expect_standstill(&sandbox).await?;
    let [first, second] = [0, 1].map(|at| sandbox.aws.instance(&begun[at].instance).group);
    assert_eq!(first, second);
    vacate.kill();

    let _vacate = sandbox.policy_controller().env("MAX_EXTRA_NODES", "3").start().await?;
    wait_phase(&sandbox, 3, "BeforeDrain").await?;
    expect_standstill(&sandbox).await?;
    assert_eq!(put_in_standby(&sandbox).len(), 3);
    Ok(())
}
