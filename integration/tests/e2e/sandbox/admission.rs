use kube::api::EvictParams;
use serde_json::json;
use vacate_sandbox::{Result, Sandbox, Verdict};

/// The code with which an eviction is refused.
async fn refusal(sandbox: &Sandbox, pod: &str) -> Result<Option<u16>> {
    match sandbox.pods().evict(pod, &EvictParams::default()).await {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status)) => Ok(Some(status.code)),
        Err(error) => Err(error.into()),
    }
}

#[tokio::test]
async fn a_webhook_denies_what_it_is_for_until_it_is_removed() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("db", &node).await?;
    sandbox.add_pod("web", &node).await?;
    let webhook = sandbox.add_webhook("pods/eviction", Verdict::Deny(403)).when(|it| it.name == "db").await?;
    sandbox.add_webhook("pods/eviction", Verdict::Deny(400)).namespace("kube-system").await?;
    sandbox.add_webhook("pods/eviction", Verdict::Deny(400)).only_for_controller().await?;

    assert_eq!(refusal(&sandbox, "web").await?, None);
    assert_eq!(refusal(&sandbox, "db").await?, Some(403));
    webhook.remove().await?;
    let down = sandbox.add_webhook("pods/eviction", Verdict::Allow).refuses_connections().await?;
    assert_eq!(refusal(&sandbox, "db").await?, Some(500));
    down.remove().await?;
    sandbox.add_webhook("pods/eviction", Verdict::Deny(400)).refuses_connections().fails_open().await?;
    assert_eq!(refusal(&sandbox, "db").await?, None);
    assert_eq!(webhook.count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_request_hangs_until_the_verdict_changes_or_the_api_server_gives_up() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().label("guarded", "true").await?;
    sandbox.add_pod("db", &node).await?;
    let patient = sandbox.add_webhook("pods/eviction", Verdict::Hang).timeout_seconds(30).await?;
    let hasty = sandbox.add_webhook("nodes", Verdict::Hang).label("guarded", "true").mutating();
    let hasty = hasty.fails_open().timeout_seconds(1).await?;

    let deny = async { patient.wait_hanging(1).await.map(|()| patient.set(Verdict::Deny(418))) };
    assert_eq!(tokio::try_join!(refusal(&sandbox, "db"), deny)?.0, Some(418));

    sandbox.patch_node(&node, json!({"metadata": {"annotations": {"a": "b"}}})).await?;
    assert_eq!(hasty.requests()[0].object["metadata"]["annotations"]["a"], "b");
    sandbox.eventually("nothing hangs", async || Ok(hasty.hanging() == 0)).await
}

#[tokio::test]
async fn a_test_meets_no_webhook_of_the_one_before() -> Result<()> {
    let before = Sandbox::start().await?;
    before.add_webhook("nodes", Verdict::Deny(400)).await?;
    before.add_webhook("serviceaccounts", Verdict::Deny(400)).mutating().await?;
    assert!(before.add_node().await.is_err());
    drop(before);

    Sandbox::start().await?.add_node().await.map(drop)
}
