//! Heartbeats and the completion delay.

use std::time::Duration;

use vacate_sandbox::{
    Event, Result, Sandbox, Worker,
    aws::{GROUP, Transition},
    messages,
};

use crate::queue::support::wait_log;

/// The shortest that may be set.
const INTERVAL: Duration = Duration::from_secs(30);

fn heartbeats(sandbox: &Sandbox, node: &Worker) -> usize {
    sandbox.journal.count(|event| matches!(event, Event::HookHeartbeat { instance, .. } if *instance == node.instance))
}

async fn wait_heartbeats(sandbox: &Sandbox, node: &Worker, count: usize) -> Result<()> {
    sandbox.eventually(&format!("{count} heartbeats were sent"), async || Ok(heartbeats(sandbox, node) >= count)).await
}

/// Adds a Node whose pod does not stop until it is released, and scales it in as of `age` ago.
async fn scale_in_slowly(sandbox: &Sandbox, pod: &str, age: Duration) -> Result<Worker> {
    let node = sandbox.add_node().await?;
    sandbox.add_pod(pod, &node).held().await?;
    sandbox.aws.send(messages::hook(&sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate)).aged(age));
    Ok(node)
}

#[tokio::test]
async fn heartbeats_go_on_while_waiting_for_a_worker_past_the_drain_timeout_and_across_a_restart() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let flags = ["--heartbeat-interval=30", "--workers=1", "--sweep-interval=0"];
    let vacate = sandbox.controller().args(flags).start().await?;
    let draining = scale_in_slowly(&sandbox, "first", INTERVAL).await?;
    sandbox.wait_evicted("first").await?;
    let waiting = scale_in_slowly(&sandbox, "second", INTERVAL).await?;

    wait_heartbeats(&sandbox, &draining, 1).await?;
    wait_heartbeats(&sandbox, &waiting, 1).await?;
    sandbox.wait_blocked(&waiting, "a free worker").await?;
    assert_eq!(sandbox.journal.evicted(), ["first"]);

    vacate.terminate().await?;
    sandbox.aws.expire_messages();
    let before = [&draining, &waiting].map(|node| (node, heartbeats(&sandbox, node)));
    let vacate = sandbox.controller().args(flags).args(["--node-termination-grace-period=1"]).start().await?;
    for (node, count) in before {
        wait_heartbeats(&sandbox, node, count + 1).await?;
    }
    wait_log(&sandbox, &vacate, "the drain is overdue").await?;

    sandbox.release("first").await?;
    sandbox.release("second").await?;
    sandbox.expect_vacated(&draining).await?;
    sandbox.expect_vacated(&waiting).await
}

#[tokio::test]
async fn heartbeats_come_sooner_than_the_interval_if_the_hook_would_expire() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.edit_group(GROUP, |group| group.hooks[0].heartbeat_timeout = Duration::from_secs(40));
    let _vacate = sandbox.controller().env("HEARTBEAT_INTERVAL", "3600").start().await?;

    let node = scale_in_slowly(&sandbox, "web", Duration::from_secs(18)).await?;

    wait_heartbeats(&sandbox, &node, 1).await?;
    sandbox.release("web").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn heartbeat_until_counts_from_the_hooks_start_whoever_receives_it() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let flags = ["--heartbeat-interval=30", "--heartbeat-until=600", "--sweep-interval=0"];
    let _vacate = sandbox.controller().args(flags).start().await?;

    let too_old = scale_in_slowly(&sandbox, "old", Duration::from_secs(601)).await?;
    sandbox.wait_evicted("old").await?;
    let in_time = scale_in_slowly(&sandbox, "young", INTERVAL).await?;

    wait_heartbeats(&sandbox, &in_time, 1).await?;
    assert_eq!(heartbeats(&sandbox, &too_old), 0);
    Ok(())
}

#[tokio::test]
async fn the_completion_delay_follows_the_drain_and_holds_no_worker() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (first, second) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.add_pod("a", &first).await?;
    sandbox.add_pod("b", &second).await?;
    let delayed = |seconds| {
        let flags = ["--workers=1", "--heartbeat-interval=30", "--complete-lifecycle-action-delay-seconds", seconds];
        sandbox.controller().args(flags)
    };
    let vacate = delayed("3600").start().await?;

    for node in [&first, &second] {
        sandbox.aws.scale_in(&node.instance);
        sandbox.wait_drained(node).await?;
    }
    vacate.terminate().await?;
    assert_eq!(sandbox.aws.calls("autoscaling:CompleteLifecycleAction"), 0);

    let _vacate = delayed("2").start().await?;
    let evicted = sandbox.wait_evicted("a").await?.at;
    assert!(sandbox.wait_hook_completed(&first).await?.at >= evicted + Duration::from_secs(2));
    sandbox.expect_vacated(&second).await
}
