//! A service that fails, or that says the same for a long time.

use std::time::Duration;

use futures::future::try_join_all;
use vacate_sandbox::{
    Controller, Result, Sandbox, Worker,
    metadata::{Fault, Item},
};

use super::{receiver::Receiver, support::*};
use crate::{
    queue::support::{node_with_pod, wait_log},
    stages::support::wait_event,
};

const MINUTE: Duration = Duration::from_mins(1);
const PROBLEM: &str = "There was a problem monitoring for events";

/// One test, so that the suite spends the minute once.
#[tokio::test]
async fn a_minute_of_outage_marks_nothing_and_a_minute_of_terminated_is_one_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    tokio::try_join!(outage_at_start(&sandbox), outage_later(&sandbox), terminated(&sandbox)).map(drop)
}

async fn outage_at_start(sandbox: &Sandbox) -> Result<()> {
    let node = node_with_pod(sandbox, "at-start").await?;
    sandbox.metadata(&node).fail_all(Fault::Hang);
    let vacate = daemon(sandbox, &node, &[]).spawn()?;
    sandbox.eventually("it serves its probes", async || vacate.is_live().await).await?;
    assert!(!vacate.is_ready().await?);
    sit_out(sandbox, &node, &vacate).await
}

async fn outage_later(sandbox: &Sandbox) -> Result<()> {
    let node = node_with_pod(sandbox, "later").await?;
    let vacate = daemon(sandbox, &node, &["--emit-kubernetes-events"]).start().await?;
    sandbox.metadata(&node).fail_all(Fault::Reset);
    sit_out(sandbox, &node, &vacate).await?;
    assert_eq!(vacate.logs().matches(PROBLEM).count(), 2, "once for each path:\n{}", vacate.logs());
    wait_event(sandbox, &node, "MonitorError", "SPOT_ITN_MONITOR").await
}

async fn sit_out(sandbox: &Sandbox, node: &Worker, vacate: &Controller) -> Result<()> {
    sandbox.consistently(MINUTE, "it is live", async || vacate.is_live().await).await?;
    assert!(!vacate.is_ready().await?);
    expect_unmarked(sandbox, node).await?;

    interrupt(sandbox, node);
    sandbox.metadata(node).recover();
    sandbox.wait_drained(node).await?;
    vacate.wait_ready().await
}

async fn terminated(sandbox: &Sandbox) -> Result<()> {
    let (node, receiver) = (node_with_pod(sandbox, "scaled-in").await?, Receiver::start().await?);
    let vacate = daemon(sandbox, &node, &[LIFECYCLE, "--taint-node"]).envs(receiver.settings()).start().await?;
    sandbox.metadata(&node).set(Item::Lifecycle, "Terminated");
    let post = receiver.wait_for(sandbox, "drained").await?;
    wait_reasons(sandbox, &node, &["imds scale-in settled"]).await?;
    wait_read(sandbox, &node, Item::Lifecycle).await?;
    let before = patches(sandbox, &node)?;

    sandbox.consistently(MINUTE, "there is one post", async || Ok(receiver.posts().len() == 1)).await?;

    assert_eq!(patches(sandbox, &node)?, before);
    assert_eq!(vacate.metrics().await?.count("actions_total", &[("node_action", "cordon-and-drain")]), 1);
    assert_eq!([&post["kind"], &post["monitor"]], ["ASG_LIFECYCLE", "ASG_LIFECYCLE_MONITOR"]);
    let id = hashed_id(&post["id"], "target-lifecycle-state-terminated-");
    assert_eq!(taints(sandbox, &node).await?, [format!("asg-lifecycle-termination={id:.63}:NoSchedule")]);
    sandbox.wait_drained(&node).await
}

#[tokio::test]
async fn no_kind_of_bad_answer_ends_the_process_or_marks_the_node_however_often_it_comes() -> Result<()> {
    let sandbox = &Sandbox::start().await?;
    let case = async |fault: Fault| {
        let node = sandbox.add_node().await?;
        let vacate = daemon(sandbox, &node, &[LIFECYCLE, DRAINING, "--metadata-tries=1"]).start().await?;
        let (metadata, memory) = (sandbox.metadata(&node), vacate.peak_rss()?);

        metadata.fail_all(fault);

        // NTH panics at the fourth like error.
        sandbox.wait_polls(&node, Item::Maintenance, 5).await?;
        if fault == Fault::Status(404) {
            assert_eq!(failed_polls(&vacate, "SPOT_ITN").await?, 0, "that is its quiet answer");
        } else {
            for kind in ["SPOT_ITN", "REBALANCE_RECOMMENDATION", "SCHEDULED_EVENT"] {
                assert!(failed_polls(&vacate, kind).await? >= 3, "{kind} with {fault:?}");
            }
            wait_log(sandbox, &vacate, PROBLEM).await?;
        }
        assert!(vacate.peak_rss()? < memory + (32 << 20), "{fault:?}");
        assert!(!vacate.logs().contains("\u{1b}[2J"), "a body can steer the terminal");
        expect_unmarked(sandbox, &node).await?;

        interrupt(sandbox, &node);
        metadata.recover();
        sandbox.wait_drained(&node).await
    };

    let faults = [403, 404, 503].map(Fault::Status).into_iter().chain([Fault::Garbage, Fault::Huge, Fault::Stall]);
    try_join_all(faults.map(case)).await.map(drop)
}

#[tokio::test]
async fn paths_that_hang_hold_up_no_other() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    for item in [Item::Maintenance, Item::Rebalance, Item::Lifecycle] {
        sandbox.metadata(&node).fail(item, Fault::Hang);
    }
    // So many tries outlast the test, so a poll that waited for another's end would never come.
    let _vacate = daemon(&sandbox, &node, &[LIFECYCLE, DRAINING, "--metadata-tries=100"]).start().await?;
    sandbox.wait_polls(&node, Item::Maintenance, 1).await?;

    interrupt(&sandbox, &node);

    sandbox.wait_drained(&node).await
}
