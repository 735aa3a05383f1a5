//! `vacate drill`.

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use vacate_sandbox::{Controller, ControllerBuilder, Output, Result, Sandbox, Worker, messages};

use super::{assert_says, conclusion};
use crate::queue::support::{node_with_pod, node_with_protected_pod, wait_log};

fn drill<'a>(sandbox: &'a Sandbox, node: &Worker) -> ControllerBuilder<'a> {
    sandbox.controller().args(["drill", &node.name, "--yes"])
}

/// Starts a drill, and waits until it shows that the pod `db` holds it up.
async fn blocked_drill(sandbox: &Sandbox, node: &Worker) -> Result<Controller> {
    let drill = drill(sandbox, node).args(["-o", "json"]).spawn()?;
    wait_log(sandbox, &drill, "pods left: 1; waiting for pod default/db").await?;
    Ok(drill)
}

/// The result of a drill that does not pass.
async fn failure(drill: &Controller) -> Result<Value> {
    let output = Output { status: drill.wait_exit().await?, stdout: drill.stdout(), stderr: drill.stderr() };
    Ok(conclusion(&output, 3)?["result"].clone())
}

#[tokio::test]
async fn a_node_is_drained_through_the_queue_and_restored_every_time() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let _vacate = sandbox.controller().env("MAINTENANCE_LEAD_TIME", "1h").start().await?;

    for pod in ["first", "second"] {
        sandbox.add_pod(pod, &node).await?;
        let output = drill(&sandbox, &node).run().await?;
        assert!(output.status.success(), "{output:#?}");
        assert_says(&output.stdout, "Passed: drained in");
        assert_says(&output.stdout, "The node is restored.");
        sandbox.wait_queue_empty().await?;
        assert!(!sandbox.is_cordoned(&node).await?);
    }
    assert_eq!(sandbox.journal.evicted(), ["first", "second"]);
    Ok(())
}

#[tokio::test]
async fn a_budget_holds_and_the_node_is_restored_after_a_timeout_or_ctrl_c() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().env("STOP_PODS_BEFORE_DEADLINE", "true").start().await?;

    let timed = drill(&sandbox, &node).args(["--timeout", "5s", "-o", "json"]).spawn()?;
    assert_eq!(failure(&timed).await?, "timed-out");
    sandbox.wait_queue_empty().await?;
    assert!(!sandbox.is_cordoned(&node).await?);

    // It takes no controller to restore the node.
    let interrupted = blocked_drill(&sandbox, &node).await?;
    vacate.kill();
    kill_process(Pid::from_raw(interrupted.id().try_into()?).context("no process")?, Signal::INT)?;
    assert_eq!(failure(&interrupted).await?, "interrupted");
    assert!(!sandbox.is_cordoned(&node).await?);
    assert_eq!(sandbox.pods_left(&node).await?, ["db"]);
    Ok(())
}

#[tokio::test]
async fn a_real_notice_outlasts_the_drill_and_forbids_another() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let _vacate = sandbox.controller().start().await?;
    let overtaken = blocked_drill(&sandbox, &node).await?;

    sandbox.aws.send(messages::rebalance(&node.instance));

    assert_eq!(failure(&overtaken).await?, "overtaken");
    let second = drill(&sandbox, &node).run().await?;
    assert_eq!(second.status.code(), Some(4));
    assert_says(&second.stdout, "already being vacated (rebalance)");
    sandbox.wait_blocked(&node, "db").await?;
    sandbox.remove_budget("db").await?;
    sandbox.wait_drained(&node).await
}

#[tokio::test]
async fn a_notice_that_nobody_picks_up_is_explained_and_does_not_keep_the_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (node, untagged) = (sandbox.add_node().await?, sandbox.add_node().unmanaged().await?);

    let expect_unanswered = async |node, words| {
        let output = drill(&sandbox, node).args(["--pickup-timeout", "1s", "-o", "json"]).run().await?;
        assert_eq!(conclusion(&output, 3)?["result"], "unanswered");
        assert_says(&output.stdout, words);
        anyhow::Ok(())
    };
    expect_unanswered(&node, "nothing is reading it").await?;

    let _vacate = sandbox.controller().start().await?;
    sandbox.wait_queue_empty().await?;
    assert!(!sandbox.is_cordoned(&node).await?);
    expect_unanswered(&untagged, "lacks the tag").await
}

#[tokio::test]
async fn nothing_is_sent_without_consent_or_permission() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let refusals = [
        (sandbox.controller().args(["drill", &node.name]), "pass --yes"),
        (drill(&sandbox, &node).env("DRY_RUN", "true"), "dry-run is set"),
        (drill(&sandbox, &node).envs([("POD_NAME", "web"), ("NODE_NAME", &node.name)]), "would be evicted"),
    ];
    for (command, words) in refusals {
        let output = command.run().await?;
        assert_eq!(output.status.code(), Some(4), "{output:#?}");
        assert_says(&output.stdout, words);
    }

    sandbox.aws.deny("sqs:SendMessage");
    let denied = drill(&sandbox, &node).run().await?;
    assert_eq!(denied.status.code(), Some(1));
    assert_says(&denied.stderr, "A drill needs sqs:SendMessage");
    assert_eq!(sandbox.aws.queue_len(), 0);
    Ok(())
}
