//! Admission webhooks that hang or take their time.

use std::time::Duration;

use vacate_sandbox::{Result, Sandbox, Verdict, Webhook, Worker, messages};

use super::support::add_pods;
use crate::{queue::support::node_with_pod, stages::support::wait_deleted};

/// Adds a Node with 80 pods whose evictions hang, which is more than the controller keeps in flight.
async fn add_hung_node(sandbox: &Sandbox, namespace: &str) -> Result<(Worker, Webhook)> {
    let node = sandbox.add_node().await?;
    add_pods(sandbox, ("hung", 80), &node, |pod| pod.namespace(namespace)).await?;
    let webhook = sandbox.add_webhook("pods/eviction", Verdict::Hang).when(|it| it.name.starts_with("hung-"));
    Ok((node, webhook.timeout_seconds(30).await?))
}

/// Checks that the pod `web` goes before any hung request has timed out.
async fn expect_no_wait(sandbox: &Sandbox, hung: &Worker, webhook: &Webhook) -> Result<()> {
    sandbox.wait_evicted("web").await?;
    // More may come between the two readings.
    assert!(webhook.count() <= webhook.hanging(), "web waited for a hung request to time out");
    webhook.set(Verdict::Allow);
    sandbox.expect_vacated(hung).await
}

#[tokio::test]
async fn hung_evictions_do_not_hold_up_another_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (hung, webhook) = add_hung_node(&sandbox, "default").await?;
    let other = node_with_pod(&sandbox, "web").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&hung.instance).aged(Duration::from_secs(2)));
    webhook.wait_hanging(4).await?;

    sandbox.aws.send(messages::spot(&other.instance));

    sandbox.expect_vacated(&other).await?;
    expect_no_wait(&sandbox, &hung, &webhook).await
}

#[tokio::test]
async fn hung_evictions_do_not_hold_up_another_namespace_on_their_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_namespace("batch").await?;
    let (hung, webhook) = add_hung_node(&sandbox, "batch").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&hung.instance));
    webhook.wait_hanging(4).await?;

    sandbox.add_pod("web", &hung).no_wait().await?;

    expect_no_wait(&sandbox, &hung, &webhook).await
}

/// Two silent webhooks in series make each write to a resource take 18 s, and then succeed.
async fn expect_patience_with(resource: &str) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    // Or else the drain could end before the cordon is written.
    sandbox.add_pod("web", &node).held().await?;
    let silent = || sandbox.add_webhook(resource, Verdict::Hang).only_for_controller().mutating().fails_open();
    let webhooks = [silent().timeout_seconds(9).await?, silent().timeout_seconds(9).await?];
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    let written = async || Ok(sandbox.is_cordoned(&node).await? && !sandbox.journal.evicted().is_empty());
    sandbox.within(Duration::from_secs(50), "the cordon and the eviction get through", written).await?;
    for webhook in webhooks {
        webhook.set(Verdict::Allow);
    }
    sandbox.release("web").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_cordon_outlasts_two_silent_webhooks() -> Result<()> {
    expect_patience_with("nodes").await
}

#[tokio::test]
async fn an_eviction_outlasts_two_silent_webhooks() -> Result<()> {
    expect_patience_with("pods/eviction").await
}

#[tokio::test]
async fn a_replica_leads_although_lease_writes_take_over_three_seconds() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let slow = Verdict::Delay(Duration::from_millis(3200));
    let webhook = sandbox.add_webhook("leases", slow).only_for_controller().await?;
    let settings = [("LEADER_ELECTION", "true"), ("NAMESPACE", "default"), ("POD_NAME", "only")];
    let vacate = sandbox.controller().envs(settings).spawn()?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    // By then the first renew deadline has passed.
    webhook.wait_count(5).await?;
    assert!(!vacate.logs().contains("Lost the Lease"), "{}", vacate.logs());
    Ok(())
}

#[tokio::test]
async fn a_pod_whose_eviction_is_never_answered_is_stopped_before_the_deadline() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let silent = || sandbox.add_webhook("pods/eviction", Verdict::Hang).only_for_controller().mutating().fails_open();
    let _webhooks = [silent().timeout_seconds(30).await?, silent().timeout_seconds(30).await?];
    let _vacate = sandbox.controller().args(["--stop-pods-before-deadline"]).start().await?;

    sandbox.aws.send(messages::spot(&node.instance).aged(Duration::from_secs(85)));

    wait_deleted(&sandbox, "web").await.map(drop)
}
