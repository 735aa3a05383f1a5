//! Several replicas, of which one acts.

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use vacate_sandbox::{Controller, Result, Sandbox, Worker};

use crate::queue::support::{
    A_WHILE, VISIBILITY, node_with_pod, node_with_protected_pod, wait_instances_known, wait_log, wait_metric,
};

async fn candidate(sandbox: &Sandbox, name: &str) -> Result<Controller> {
    let settings = [("LEADER_ELECTION", "true"), ("NAMESPACE", "default"), ("POD_NAME", name), (VISIBILITY, "4")];
    sandbox.controller().envs(settings).start().await
}

/// A leader in the middle of a drain that the budget `db` holds up, and a standby with a warm index.
async fn leader_and_standby(sandbox: &Sandbox) -> Result<(Controller, Controller, Worker)> {
    let node = node_with_protected_pod(sandbox, "db").await?;
    let leader = candidate(sandbox, "first").await?;
    wait_metric(sandbox, &leader, "vacate_leader", &[], 1).await?;
    let standby = candidate(sandbox, "second").await?;
    wait_instances_known(sandbox, &standby, 1).await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;

    let metrics = standby.metrics().await?;
    for action in ["sqs:ReceiveMessage", "patch nodes", "create pods/eviction"] {
        assert_eq!(metrics.count("vacate_api_requests_total", &[("action", action)]), 0, "the standby made {action}");
    }
    assert_eq!(metrics.count("vacate_leader", &[]), 0);
    Ok((leader, standby, node))
}

pub async fn holder(sandbox: &Sandbox) -> Result<Option<String>> {
    let lease = Api::<Lease>::default_namespaced(sandbox.client.clone()).get_opt("vacate").await?;
    Ok(lease.and_then(|lease| lease.spec?.holder_identity))
}

#[tokio::test]
async fn one_replica_needs_no_lease() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    assert_eq!(vacate.metrics().await?.count("vacate_api_requests_total", &[("action", "get leases")]), 0);
    assert_eq!(holder(&sandbox).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_leader_that_stops_gives_up_the_lease_and_the_standby_finishes_its_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (leader, _standby, node) = leader_and_standby(&sandbox).await?;

    assert!(leader.terminate().await?.success());

    assert!(holder(&sandbox).await?.is_none_or(|holder| holder.starts_with("second")));
    sandbox.remove_budget("db").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_standby_finishes_the_drain_of_a_leader_that_crashed() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (leader, _standby, node) = leader_and_standby(&sandbox).await?;

    leader.kill();
    sandbox.aws.expire_messages();
    sandbox.remove_budget("db").await?;

    let lease_holds = async || Ok(sandbox.journal.evicted().is_empty());
    sandbox.consistently(A_WHILE, "the standby respects the Lease", lease_holds).await?;
    sandbox.expect_vacated(&node).await?;
    assert!(holder(&sandbox).await?.is_some_and(|holder| holder.starts_with("second")));
    Ok(())
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_acting_until_it_can() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let draining = node_with_protected_pod(&sandbox, "db").await?;
    let next = node_with_pod(&sandbox, "web").await?;
    let vacate = candidate(&sandbox, "only").await?;
    sandbox.aws.scale_in(&draining.instance);
    sandbox.wait_blocked(&draining, "db").await?;

    sandbox.revoke("leases", "update").await?;
    wait_log(&sandbox, &vacate, "Lost the Lease").await?;
    sandbox.remove_budget("db").await?;
    sandbox.aws.scale_in(&next.instance);

    let idle = async || Ok(sandbox.journal.evicted().is_empty() && !sandbox.is_cordoned(&next).await?);
    sandbox.consistently(2 * A_WHILE, "it does nothing", idle).await?;
    assert!(vacate.is_live().await?);
    sandbox.grant("coordination.k8s.io", "leases", &["update"]).await?;
    sandbox.expect_vacated(&draining).await?;
    sandbox.expect_vacated(&next).await
}
