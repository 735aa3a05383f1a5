//! What a process does in IMDS mode while nothing happens to its instance.

use anyhow::{Result, ensure};
use serde_json::json;
use vacate_sandbox::{Sandbox, metadata::Item};

pub async fn run() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let metadata = sandbox.metadata(&node);
    let switches = ["ENABLE_ASG_LIFECYCLE_DRAINING", "EMIT_KUBERNETES_EVENTS"].map(|name| (name, "true"));
    let vacate = sandbox.controller().imds(&node).envs(switches).start().await?;

    sandbox.patch_node(&node, json!({"metadata": {"labels": {"changed": "yes"}}})).await?;
    vacate.metrics().await?;
    vacate.is_live().await?;
    metadata.revoke_tokens();
    let polls = metadata.count(Item::Spot) + 5;
    sandbox.eventually("more polls", async || Ok(metadata.count(Item::Spot) >= polls)).await?;

    ensure!(vacate.terminate().await?.success(), "{}", vacate.logs());
    Ok(())
}
