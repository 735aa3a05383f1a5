//! `--delete-terminated-nodes`, for clusters without a cloud controller.

use std::time::Duration;

use vacate_sandbox::{Health, Result, Sandbox, Worker};

use crate::queue::support::A_WHILE;

const FLAG: &str = "--delete-terminated-nodes";
/// A little more than the time between two checks.
const ROUND: Duration = Duration::from_secs(18);

async fn exists(sandbox: &Sandbox, node: &Worker) -> Result<bool> {
    Ok(sandbox.nodes().get_opt(&node.name).await?.is_some())
}

#[tokio::test]
async fn only_the_managed_node_of_a_terminated_instance_is_deleted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.grant("", "nodes", &["delete"]).await?;
    let (dead, unmanaged) = (sandbox.add_node().await?, sandbox.add_node().unmanaged().await?);
    let unready = || sandbox.add_node().health(Health::Unreachable);
    let kept = [
        ("unmanaged", unmanaged.clone()),
        ("running", unready().await?),
        ("stopped", unready().instance(|instance| instance.state = "stopped").await?),
        ("Ready", sandbox.add_node().instance(|instance| instance.state = "terminated").await?),
        ("reused", sandbox.reuse_address(&sandbox.add_node().await?).await?),
    ];
    sandbox.terminate_instance(&unmanaged).await?;
    let _vacate = sandbox.controller().args([FLAG]).start().await?;

    sandbox.terminate_instance(&dead).await?;

    sandbox.within(3 * ROUND, "the Node is deleted", async || Ok(!exists(&sandbox, &dead).await?)).await?;
    for (what, node) in &kept {
        sandbox
            .consistently(A_WHILE / 2, &format!("the {what} one stays"), async || exists(&sandbox, node).await)
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn no_node_is_deleted_by_default_or_in_a_dry_run() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.grant("", "nodes", &["delete"]).await?;
    let dead = sandbox.add_node().await?;
    sandbox.terminate_instance(&dead).await?;

    let _default = sandbox.controller().start().await?;
    let _dry = sandbox.controller().args([FLAG, "--dry-run"]).start().await?;

    sandbox.consistently(ROUND, "the Node stays", async || exists(&sandbox, &dead).await).await
}
