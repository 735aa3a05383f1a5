//! A status that a later release has written.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use vacate_sandbox::{
    Result, Sandbox,
    aws::{GROUP, Image},
};

use super::support::*;

async fn store(sandbox: &Sandbox, status: Value) -> Result<()> {
    sandbox.policies().patch_status(POLICY, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
    Ok(())
}

#[tokio::test]
async fn what_is_unknown_in_a_status_is_kept_and_the_rest_is_followed() -> Result<()> {
    let (sandbox, _) = start(1).await?;
    apply(&sandbox, on_drift(1, json!({"pause": "1h"}))).await?;
    release(&sandbox, Image::default());
    let now = Timestamp::now();
    let entry = json!({"instance": "i-0abc0001", "group": GROUP, "reason": "Overpriced", "phase": "Bidding"});
    let priced = json!({"type": "Priced", "status": "True", "reason": "Ok", "message": "", "lastTransitionTime": now});
    let status = json!({
        "nodes": 7,
        "savings": {"hourly": "0.25"},
        "conditions": [priced],
        "inProgress": [entry],
        "groups": [{"name": GROUP, "lastReplacement": now, "lastFallback": now}],
    });
    store(&sandbox, status).await?;

    let shown = sandbox.controller().args(["status", "-o", "json"]).run().await?;
    assert_eq!(serde_json::from_str::<Value>(&shown.stdout)?["policies"][0]["nodes"], 7, "{shown:#?}");
    let _vacate = sandbox.policy_controller().start().await?;
    wait_reason(&sandbox, "Progressing", "BetweenNodes").await?;
    assert!(put_in_standby(&sandbox).is_empty());

    apply(&sandbox, on_drift(1, json!({}))).await?;
    let status = wait_counts(&sandbox, json!({"outdated": 0, "disrupted": 0, "inProgress": [entry]})).await?;
    assert_eq!(retired(&sandbox).len(), 1);
    assert_eq!(status["savings"], json!({"hourly": "0.25"}));
    assert_eq!(*condition(&status, "Priced"), priced);
    assert_eq!(status["groups"][0]["lastFallback"], json!(now));
    Ok(())
}

#[tokio::test]
async fn what_is_added_to_a_status_while_this_release_leads_is_kept() -> Result<()> {
    let (sandbox, _) = start(1).await?;
    apply(&sandbox, json!({})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_reason(&sandbox, "Progressing", "NothingToDo").await?;
    // Prices come last. A write that is under way does not know of what is stored after its pass.
    wait_status(&sandbox, POLICY, "the cost is known", |status| status["cost"].is_object()).await?;

    store(&sandbox, json!({"groups": [{"name": GROUP, "fallbackNodes": 2}]})).await?;
    apply(&sandbox, json!({"repair": {}})).await?;

    let status = wait_counts(&sandbox, json!({"observedGeneration": 2})).await?;
    assert_eq!(status["groups"][0]["fallbackNodes"], 2);
    Ok(())
}
