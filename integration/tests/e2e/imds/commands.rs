//! The commands, where only IMDS mode runs.

use serde_json::{Value, json};
use vacate_sandbox::{
    ControllerBuilder, Result, Sandbox,
    metadata::{Item, maintenance},
};

use super::support::*;
use crate::{
    commands::{assert_says, conclusion, on_laptop},
    history::wait_report,
    queue::support::{node_with_pod, node_with_protected_pod},
};

#[tokio::test]
async fn status_shows_a_drain_and_the_notices_that_restore_has_ended_stay_ended() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let metadata = sandbox.metadata(&node);
    metadata.recommend_rebalance(in_seconds(0));
    let daemon = daemon(&sandbox, &node, &[DRAINING, LIFECYCLE, "--taint-node"]);
    let vacate = daemon.start().await?;
    sandbox.wait_blocked(&node, "db").await?;

    let row = &conclusion(&on_laptop(&sandbox, &["status", "-o", "json"]).run().await?, 0)?["nodes"][0];
    let shown = json!([row["node"], row["reason"], row["phase"], row["podsLeft"]]);
    assert_eq!(shown, json!([node.name, "rebalance", "waiting", 1]));

    metadata.list_maintenance(&[&maintenance("instance-stop", in_hours(48))]);
    metadata.set(Item::Lifecycle, "Terminated");
    interrupt(&sandbox, &node);
    let all_at = async |stage: &str| {
        let kinds = ["rebalance", "scheduled-change", "scale-in", "spot-interruption"];
        let reasons = kinds.map(|kind| format!("imds {kind} {stage}"));
        wait_reasons(&sandbox, &node, &reasons.each_ref().map(String::as_str)).await
    };
    all_at("open").await?;
    let restore = on_laptop(&sandbox, &["restore", &node.name, "-o", "json"]);
    conclusion(&restore.run().await?, 4)?;
    conclusion(&restore.args(["--force"]).run().await?, 0)?;

    wait_read(&sandbox, &node, Item::Spot).await?;
    sandbox.remove_budget("db").await?;
    vacate.kill();
    let _vacate = daemon.start().await?;
    wait_read(&sandbox, &node, Item::Spot).await?;
    all_at("ended").await?;
    assert_eq!((cordons(&sandbox, &node).await?, sandbox.is_cordoned(&node).await?), (1, false));
    assert!(taints(&sandbox, &node).await?.is_empty() && sandbox.journal.evicted().is_empty());
    Ok(())
}

#[tokio::test]
async fn history_shows_drains_and_another_nodes_process_expires_them_but_presumes_no_end() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_history().await?;
    let (drained, blocked) = (node_with_pod(&sandbox, "web").await?, node_with_protected_pod(&sandbox, "db").await?);
    for (node, result) in [(&drained, "drained"), (&blocked, "draining")] {
        interrupt(&sandbox, node);
        let _vacate = daemon(&sandbox, node, &[]).start().await?;
        wait_report(&sandbox, node, |report| report["result"] == result).await?;
    }

    let output = on_laptop(&sandbox, &["history", &drained.name]).run().await?;
    for words in ["spot-interruption", "drained after ", "default/web"] {
        assert_says(&output.stdout, words);
    }

    // The process that wrote a report usually goes with its instance, and this one sees no Node but its own.
    let writes = sandbox.api_requests("patch", "drainreports")?.len();
    let _vacate = daemon(&sandbox, &sandbox.add_node().await?, &["--history-retention=2s"]).start().await?;
    sandbox.eventually("the reports have expired", async || Ok(sandbox.reports().await?.is_empty())).await?;
    assert_eq!(sandbox.api_requests("patch", "drainreports")?.len(), writes);
    Ok(())
}

/// The details and fixes of the findings that failed.
async fn failures(check: ControllerBuilder<'_>, code: i32) -> Result<String> {
    let report = conclusion(&check.args(["check", "-o", "json"]).run().await?, code)?;
    let failed = report["findings"].as_array().into_iter().flatten().filter(|it| it["result"] == "fail");
    Ok(failed.map(Value::to_string).collect())
}

#[tokio::test]
async fn check_passes_without_aws_and_names_a_low_hop_limit_or_a_wrong_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (node, other) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.edit_role(|rules| rules.retain(|rule| rule.resources != Some(vec!["leases".into()]))).await?;
    interrupt(&sandbox, &node);
    let check = || daemon(&sandbox, &node, &[]);

    assert_eq!(failures(check(), 0).await?, "");
    assert_says(&failures(check().env("NODE_NAME", &other.name), 3).await?, &other.instance);
    assert_says(&failures(check().env("NODE_NAME", "absent"), 3).await?, "absent");
    sandbox.metadata(&node).limit_hops();
    assert_says(&failures(check(), 3).await?, "hop limit");

    assert!(sandbox.aws.calls_by_action().is_empty());
    sandbox.expect_untouched(&node).await
}
