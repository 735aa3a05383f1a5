//! The completion delay and heartbeats, when a drain's circumstances change.

use std::time::Duration;

use vacate_sandbox::{Result, Sandbox, aws::Fault, messages};

use crate::{
    queue::support::{node_with_pod, node_with_protected_pod},
    stages::support::{A_WHILE, scale_in_late},
};

const HEARTBEAT: &str = "autoscaling:RecordLifecycleActionHeartbeat";

#[tokio::test]
async fn the_completion_delay_is_served_once_although_the_drain_turns_urgent() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (lapsing, warned) = (node_with_pod(&sandbox, "a").await?, node_with_pod(&sandbox, "b").await?);
    let later = node_with_pod(&sandbox, "c").await?;
    let flags = ["--heartbeat-interval=30", "--heartbeat-until=60", "--complete-lifecycle-action-delay-seconds=10"];
    let _vacate = sandbox.controller().args(flags).start().await?;

    // During their delays, the first one's heartbeats end and the second gets a spot warning.
    scale_in_late(&sandbox, &lapsing, 53);
    sandbox.aws.scale_in(&warned.instance);
    sandbox.wait_drained(&lapsing).await?;
    sandbox.wait_drained(&warned).await?;
    sandbox.expect_hook_held(&lapsing, A_WHILE).await?;
    sandbox.aws.scale_in(&later.instance);
    sandbox.wait_drained(&later).await?;
    sandbox.expect_hook_held(&warned, A_WHILE).await?;
    sandbox.aws.send(messages::spot(&warned.instance));

    let last = sandbox.wait_hook_completed(&later).await?;
    for node in [&lapsing, &warned] {
        assert!(sandbox.wait_hook_completed(node).await?.precedes(&last), "the delay of {} began again", node.name);
    }
    Ok(())
}

#[tokio::test]
async fn a_failing_heartbeat_backs_off() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let _vacate = sandbox.controller().args(["--heartbeat-interval=30"]).start().await?;
    sandbox.aws.inject(HEARTBEAT, Fault::Outage);

    let start = sandbox.journal.now();
    scale_in_late(&sandbox, &node, 30);

    sandbox.eventually("it has tried three times", async || Ok(sandbox.aws.calls(HEARTBEAT) >= 3)).await?;
    let took = sandbox.journal.now().saturating_sub(start);
    assert!(took >= Duration::from_secs(2 + 4), "three tries took only {took:?}");
    Ok(())
}
