//! The drain's features that need no AWS.

use std::time::Duration;

use vacate_sandbox::{Budget, Controller, Result, Sandbox, metadata::Item};

use super::{receiver::Receiver, support::*};
use crate::{
    queue::support::{node_with_pod, node_with_protected_pod, wait_log},
    stages::{
        support::{expect_running, wait_deleted},
        surge::OPT_IN,
    },
};

#[tokio::test]
async fn pods_go_in_tiers_and_a_budget_holds_one_until_its_last_call() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("db", &node).grace_seconds(20).held().await?;
    sandbox.add_budget("db", Budget::MinAvailable(1)).await?;
    let critical = Some("system-cluster-critical".to_owned());
    sandbox.add_pod("dns", &node).grace_seconds(1).spec(|spec| spec.priority_class_name = critical).held().await?;
    sandbox.add_daemon_pod("logs", &node).grace_seconds(1).await?;
    let flags = ["--stop-pods-before-deadline", "--stop-daemon-sets-last", "--pod-name=vacate"];
    let _vacate = daemon(&sandbox, &node, &flags).env("NAMESPACE", "default").start().await?;

    // With the margin of 5 s, the last call is 25 s before the deadline, which is cut to whole seconds.
    let last_call = sandbox.journal.now() + Duration::from_secs(6);
    sandbox.metadata(&node).interrupt(in_seconds(32));

    let (deleted, grace_seconds) = wait_deleted(&sandbox, "db").await?;
    assert!(deleted >= last_call && grace_seconds <= 20, "{}", sandbox.report());
    assert!(!sandbox.api_requests("create", "pods/eviction")?.is_empty(), "the budget was never asked");
    expect_running(&sandbox, &["dns", "logs"]).await?;
    sandbox.release("db").await?;
    sandbox.wait_evicted("dns").await?;
    expect_running(&sandbox, &["logs"]).await?;
    sandbox.release("dns").await?;
    sandbox.wait_evicted("logs").await.map(drop)
}

#[tokio::test]
async fn a_single_replica_surges_to_a_node_that_the_process_does_not_watch() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_deployment("web", 1).annotation(OPT_IN, "true").starts_in(Duration::from_secs(1)).await?;
    let spare = sandbox.add_node().await?;
    let _vacate = daemon(&sandbox, &node, &[]).start().await?;

    interrupt(&sandbox, &node);

    sandbox.wait_drained(&node).await?;
    assert_eq!(sandbox.journal.fewest_ready("web", 1), 1);
    assert_eq!((sandbox.journal.evicted().len(), sandbox.pods_left(&spare).await?.len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_cordon_only_evicts_nothing() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::start().await?, Receiver::start().await?);
    let (dry, cordoned) = (node_with_pod(&sandbox, "web").await?, node_with_pod(&sandbox, "db").await?);
    interrupt(&sandbox, &dry);
    interrupt(&sandbox, &cordoned);

    let vacate = daemon(&sandbox, &dry, &["--dry-run", "--taint-node"]).envs(receiver.settings()).start().await?;
    let _vacate = daemon(&sandbox, &cordoned, &["--cordon-only"]).envs(receiver.settings()).start().await?;

    wait_log(&sandbox, &vacate, "pods=default/web").await?;
    receiver.wait_for(&sandbox, "cordoned").await?;
    wait_read(&sandbox, &dry, Item::Spot).await?;
    expect_unmarked(&sandbox, &dry).await?;
    assert_eq!(vacate.logs().matches("Dry run: would cordon").count(), 1, "{}", vacate.logs());
    assert!(sandbox.is_cordoned(&cordoned).await? && sandbox.journal.evicted().is_empty());
    assert_eq!(receiver.outcomes(), ["cordoned"]);
    Ok(())
}

#[tokio::test]
async fn sigterm_ends_it_cleanly_when_idle_in_a_drain_and_after_one() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let daemon = daemon(&sandbox, &node, &[]);
    let stop = async |vacate: Controller| {
        let status = vacate.terminate().await?;
        assert!(status.success() && !vacate.logs().contains(" ERR "), "{status}:\n{}", vacate.logs());
        anyhow::Ok(())
    };
    stop(daemon.start().await?).await?;

    interrupt(&sandbox, &node);
    let vacate = daemon.start().await?;
    sandbox.wait_blocked(&node, "db").await?;
    stop(vacate).await?;

    sandbox.remove_budget("db").await?;
    let vacate = daemon.start().await?;
    sandbox.wait_settled(&node).await?;
    stop(vacate).await
}
