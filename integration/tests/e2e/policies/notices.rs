//! What a policy makes of AWS's notices.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use vacate_sandbox::{
    Result,
    aws::{GROUP, Image},
    messages,
};

use super::support::*;

#[tokio::test]
async fn a_rebalance_recommendation_is_ignored_cordoned_drained_or_replaced_as_the_policy_says() -> Result<()> {
    let (sandbox, workers) = start(4).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    for (worker, action) in workers.iter().zip(["Ignore", "Cordon", "Drain", "Replace"]) {
        sandbox.add_pod(&action.to_lowercase(), worker).await?;
        apply(&sandbox, json!({"rebalance": {"action": action}})).await?;
        wait_counts(&sandbox, json!({"nodes": 4})).await?;
        sandbox.aws.send(messages::rebalance(&worker.instance));
        sandbox.wait_queue_empty().await?;
        match action {
            "Ignore" => sandbox.expect_untouched(worker).await?,
            "Cordon" => sandbox.wait_cordoned(worker).await?,
            "Drain" => sandbox.wait_drained(worker).await?,
            _ => wait_terminated(&sandbox, worker).await?,
        }
        if action != "Replace" {
            assert_eq!(sandbox.journal.evicted().contains(&action.to_lowercase()), action == "Drain");
            sandbox.aws.scale_in(&worker.instance);
            wait_terminated(&sandbox, worker).await?;
            sandbox.wait_queue_empty().await?;
        }
    }
    assert_eq!(put_in_standby(&sandbox), [workers[3].instance.as_str()]);
    expect_replaced_first(&sandbox, 4, Duration::ZERO)?;
    expect_clean_terminations(&sandbox)
}

#[tokio::test]
async fn maintenance_within_the_lead_time_has_its_node_replaced_even_with_no_budget() -> Result<()> {
    let (sandbox, workers) = start(2).await?;
    let (later, soon) = (&workers[0], &workers[1]);
    sandbox.add_pod("web", soon).await?;
    apply(&sandbox, json!({"budgets": [{"nodes": 0}], "maintenance": {"action": "Replace", "leadTime": "2h"}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_counts(&sandbox, json!({"nodes": 2})).await?;

    for (worker, hours) in [(later, 3), (soon, 1)] {
        let start = Timestamp::now() + Duration::from_hours(hours);
        sandbox.aws.schedule_event(&worker.instance, "instance-retirement", start);
        sandbox.aws.send(messages::health(&[&worker.instance], "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", start));
    }

    wait_terminated(&sandbox, soon).await?;
    assert_eq!(put_in_standby(&sandbox), [soon.instance.as_str()]);
    expect_replaced_first(&sandbox, 2, Duration::ZERO)?;
    expect_clean_terminations(&sandbox)?;
    sandbox.expect_untouched(later).await
}

#[tokio::test]
async fn an_instance_in_standby_is_drained_on_a_spot_warning_and_removed_when_it_dies() -> Result<()> {
    let (sandbox, workers) = start(2).await?;
    let (warned, dead) = (&workers[0], &workers[1]);
    sandbox.add_pod("web", warned).await?;
    apply(&sandbox, on_drift(2, json!({}))).await?;
    release(&sandbox, Image::never_joins());
    let _vacate = sandbox.policy_controller().start().await?;
    sandbox.eventually("both wait in Standby", async || Ok(put_in_standby(&sandbox).len() == 2)).await?;

    sandbox.aws.send(messages::spot(&warned.instance));
    sandbox.aws.reclaim(&dead.instance);

    sandbox.wait_evicted("web").await?;
    let gone = async || Ok(sandbox.workers(GROUP).iter().all(|worker| !workers.contains(worker)));
    sandbox.eventually("neither is left in Standby", gone).await?;
    assert_eq!(sandbox.aws.capacity(GROUP).desired, 2);
    expect_clean_terminations(&sandbox)
}
