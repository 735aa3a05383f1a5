//! SIGKILL in each phase of a drain.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use vacate_sandbox::{
    Budget, Controller, Result, Sandbox,
    aws::{Fault, Transition},
    messages,
};

use crate::queue::support::{
    VISIBILITY, expect_hook_waits, node_with_pod, node_with_protected_pod, wait_log, wait_received,
};

const COMPLETE: &str = "autoscaling:CompleteLifecycleAction";

/// Without the sweep, so that only the record or the message can explain what happens.
async fn start(sandbox: &Sandbox) -> Result<Controller> {
    sandbox.journal.note("a controller starts");
    sandbox.controller().env("SWEEP_INTERVAL", "0").env(VISIBILITY, "2").start().await
}

fn crash_and_lose_messages(sandbox: &Sandbox, vacate: &Controller) {
    vacate.kill();
    sandbox.aws.expire_messages();
}

#[tokio::test]
async fn killed_before_the_mark_it_starts_again_from_the_message() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let first = start(&sandbox).await?;
    sandbox.proxy.hang();
    let action = sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate);
    wait_received(&sandbox, &sandbox.aws.send(messages::hook(&action)), 1).await?;

    first.kill();
    sandbox.expect_untouched(&node).await?;
    sandbox.proxy.recover();
    let _second = start(&sandbox).await?;

    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn killed_before_the_evictions_it_resumes_every_drain_from_the_records() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let scaled_in = node_with_protected_pod(&sandbox, "db").await?;
    let at_risk = node_with_protected_pod(&sandbox, "cache").await?;
    let nameless = sandbox.add_node().provider_id("").await?;
    sandbox.add_pod("index", &nameless).await?;
    sandbox.add_budget("index", Budget::MinAvailable(1)).await?;
    let first = start(&sandbox).await?;
    sandbox.aws.scale_in(&scaled_in.instance);
    sandbox.aws.scale_in(&nameless.instance);
    sandbox.aws.send(messages::rebalance(&at_risk.instance));
    for node in [&scaled_in, &at_risk, &nameless] {
        sandbox.wait_blocked(node, "disruption budget").await?;
    }

    crash_and_lose_messages(&sandbox, &first);
    for budget in ["db", "cache", "index"] {
        sandbox.remove_budget(budget).await?;
    }
    let _second = start(&sandbox).await?;

    for node in [&scaled_in, &at_risk, &nameless] {
        sandbox.expect_vacated(node).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_resumed_drain_keeps_its_original_deadline() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let first = start(&sandbox).await?;
    let sent = Timestamp::from_second(Timestamp::now().as_second() - 114)?;
    sandbox.aws.send(messages::spot(&node.instance).with("/time", sent.to_string()));
    sandbox.wait_cordoned(&node).await?;

    crash_and_lose_messages(&sandbox, &first);
    let second = start(&sandbox).await?;

    let missed = async || Ok(sandbox.record(&node).await?["reported"] == json!(["missed"]));
    sandbox.eventually("the deadline is missed", missed).await?;
    wait_log(&sandbox, &second, "default/db").await?;
    assert_eq!(sandbox.record(&node).await?["reasons"][0]["deadline"], json!(sent + Duration::from_mins(2)));
    Ok(())
}

#[tokio::test]
async fn killed_while_pods_stop_it_goes_on_waiting_for_them() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).held().await?;
    let first = start(&sandbox).await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_evicted("web").await?;

    crash_and_lose_messages(&sandbox, &first);
    // A record needs no word from EC2.
    sandbox.aws.inject("ec2", Fault::Outage);
    let _second = start(&sandbox).await?;

    expect_hook_waits(&sandbox, &node).await?;
    sandbox.release("web").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn killed_before_the_hook_is_completed_it_looks_at_the_pods_again() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let first = start(&sandbox).await?;
    sandbox.aws.inject(COMPLETE, Fault::Hang);
    sandbox.aws.scale_in(&node.instance);
    sandbox.eventually("it calls Auto Scaling", async || Ok(sandbox.aws.calls(COMPLETE) > 0)).await?;

    crash_and_lose_messages(&sandbox, &first);
    sandbox.aws.recover(COMPLETE);
    sandbox.add_pod("late", &node).await?;
    let _second = start(&sandbox).await?;

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["late", "web"]);
    Ok(())
}

#[tokio::test]
async fn killed_before_it_has_recorded_the_hooks_completion_it_finds_the_hook_gone() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let first = start(&sandbox).await?;
    sandbox.aws.inject(COMPLETE, Fault::Outage);
    sandbox.aws.scale_in(&node.instance);
    sandbox.eventually("it calls Auto Scaling", async || Ok(sandbox.aws.calls(COMPLETE) > 0)).await?;
    sandbox.revoke("nodes", "patch").await?;
    sandbox.aws.recover(COMPLETE);
    sandbox.wait_hook_completed(&node).await?;

    crash_and_lose_messages(&sandbox, &first);
    assert_eq!(sandbox.record(&node).await?["reasons"][0]["stage"], "open");
    sandbox.grant("", "nodes", &["patch"]).await?;
    let _second = start(&sandbox).await?;

    sandbox.wait_settled(&node).await
}

#[tokio::test]
async fn killed_before_the_message_is_deleted_it_deletes_it_and_drains_no_more() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let first = start(&sandbox).await?;
    sandbox.aws.inject("sqs:DeleteMessage", Fault::Outage);
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_settled(&node).await?;

    first.kill();
    sandbox.aws.recover("*");
    let second = start(&sandbox).await?;

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.aws.calls(COMPLETE), 1);
    assert_eq!(second.metrics().await?.count("vacate_node_outcomes_total", &[]), 0);
    Ok(())
}

#[tokio::test]
async fn killed_during_a_launch_it_completes_the_hook_from_its_message() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().without_node().await?;
    let first = start(&sandbox).await?;
    sandbox.aws.announce_lifecycle(&node.instance, Transition::Launch);
    wait_log(&sandbox, &first, "kind=launch-hook").await?;

    first.kill();
    sandbox.join(&node.instance).await?;
    let _second = start(&sandbox).await?;

    sandbox.wait_hook_completed(&node).await?;
    sandbox.wait_queue_empty().await
}
