//! Messages that NTH takes too lightly.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use serde_json::json;
use vacate_sandbox::{Health, Result, Sandbox, aws::Transition, messages};

use crate::queue::support::wait_log;

#[tokio::test]
async fn an_empty_or_partial_state_drains_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (node, stopping) = (sandbox.add_node().await?, sandbox.add_node().await?);
    let vacate = sandbox.controller().env("LOG_LEVEL", "DEBUG").start().await?;

    sandbox.aws.send(messages::state_change(&node.instance, ""));
    sandbox.aws.send(messages::state_change(&node.instance, "stop"));
    sandbox.aws.send(messages::state_change(&stopping.instance, "STOPPING"));

    sandbox.wait_cordoned(&stopping).await?;
    wait_log(&sandbox, &vacate, "instance state `stop` asks for no drain").await?;
    wait_log(&sandbox, &vacate, "Leaving a malformed message").await?;
    sandbox.expect_untouched(&node).await
}

#[tokio::test]
async fn raw_hooks_without_a_request_id_are_each_answered() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let nodes = [sandbox.add_node().await?, sandbox.add_node().await?];
    let _vacate = sandbox.controller().env("SWEEP_INTERVAL", "0").start().await?;

    for node in &nodes {
        let action = sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate);
        sandbox.aws.send(messages::hook_direct(&action).without("/RequestId"));
    }

    sandbox.expect_vacated(&nodes[0]).await?;
    sandbox.expect_vacated(&nodes[1]).await
}

#[tokio::test]
async fn a_node_without_a_ready_condition_does_not_complete_its_launch_hook() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let no_conditions = Patch::Merge(json!({"status": {"conditions": null}}));
    sandbox.nodes().patch_status(&node.name, &PatchParams::default(), &no_conditions).await?;
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.announce_lifecycle(&node.instance, Transition::Launch);

    wait_log(&sandbox, &vacate, "Adding new event to the event store").await?;
    let waits = async || Ok(sandbox.journal.completed_hooks(&node.instance).is_empty());
    sandbox.consistently(Duration::from_secs(1), "the hook waits", waits).await?;
    sandbox.set_health(&node, Health::Ready).await?;
    sandbox.wait_hook_completed(&node).await?;
    Ok(())
}
