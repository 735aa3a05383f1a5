//! Going back to spot.

use serde_json::{Value, json};
use vacate_sandbox::{
    Controller, Event, Result, Sandbox, Worker,
    aws::{GROUP, Pool},
};

use super::{fallback::start_exhausted, support::*};

/// Has fallback nodes take the place of so many spot nodes.
async fn fall_back(lost: usize) -> Result<(Sandbox, Controller, Vec<Worker>)> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    sandbox.aws.add_template_version(GROUP, image());
    let mut spec = with_fallback(json!({"returnAfter": "1h"}));
    spec["budgets"] = json!([{"nodes": 1}]);
    let vacate = run(&sandbox, spec).await?;
    for worker in &workers[..lost] {
        sandbox.aws.interrupt(&worker.instance);
    }
    let spare = wait_launched(&sandbox, SPARE, &[], lost).await?;
    wait_in_service(&sandbox, GROUP, 2 - lost).await?;
    wait_ready(&sandbox, 2 * SLOTS).await?;
    Ok((sandbox, vacate, spare))
}

async fn return_soon(sandbox: &Sandbox) -> Result<()> {
    sandbox.patch_policy(POLICY, json!({"capacity": {"fallback": {"returnAfter": "2s"}}})).await
}

async fn wait_returned(sandbox: &Sandbox) -> Result<()> {
    wait_spare(sandbox, 0).await?;
    wait_status(sandbox, POLICY, "the ledger is empty", |it| list(it, "launches").is_empty()).await?;
    assert_eq!((sandbox.aws.capacity(SPARE).desired, sandbox.aws.capacity(GROUP).desired), (0, 2));
    wait_ready(sandbox, 2 * SLOTS).await
}

async fn wait_restored(sandbox: &Sandbox, is_restored: bool) -> Result<Value> {
    let since =
        |status: &Value| list(status, "groups").iter().find(|it| it["name"] == GROUP).unwrap()["restoredSince"].clone();
    Ok(since(
        &wait_status(sandbox, POLICY, "the group's state is noted", |it| since(it).is_string() == is_restored).await?,
    ))
}

#[tokio::test]
async fn fallback_nodes_go_within_the_budget_once_spot_has_been_back_and_a_relapse_restarts_the_wait() -> Result<()> {
    let (sandbox, _vacate, spare) = fall_back(2).await?;
    sandbox.aws.restore(&Pool::spot());
    let first = wait_restored(&sandbox, true).await?;
    wait_reason(&sandbox, "CapacityShort", "AwaitingReturn").await?;

    sandbox.aws.exhaust(Pool::spot());
    sandbox.aws.interrupt(&sandbox.workers(GROUP)[0].instance);
    wait_restored(&sandbox, false).await?;
    return_soon(&sandbox).await?;
    sandbox.consistently(A_WHILE * 3, "the nodes stay", async || Ok(sandbox.workers(SPARE) == spare)).await?;
    let (before, seen) = (pods(&sandbox).await?, sandbox.journal.since(0).len());
    sandbox.aws.restore(&Pool::spot());

    assert_ne!(wait_restored(&sandbox, true).await?, first);
    wait_returned(&sandbox).await?;
    let steps = sandbox.journal.since(seen).into_iter().filter_map(|entry| match entry.event {
        Event::NodeCordoned { node } if spare.iter().any(|it| it.name == node) => Some("cordon"),
        Event::TerminationRequested { decrement: true, .. } => Some("removal"),
        _ => None,
    });
    assert_eq!(steps.collect::<Vec<_>>(), ["cordon", "removal", "cordon", "removal"]);
    expect_none_refused(&sandbox, &before).await
}

#[tokio::test]
async fn capacity_that_the_autoscaler_has_cancelled_is_launched_again() -> Result<()> {
    let (sandbox, _vacate, _) = fall_back(1).await?;
    sandbox.aws.edit_group(GROUP, |it| drop(it.tags.insert("k8s.io/cluster-autoscaler/enabled".into(), "true".into())));
    sandbox.aws.set_desired(GROUP, 1);
    sandbox.aws.restore(&Pool::spot());

    return_soon(&sandbox).await?;

    wait_returned(&sandbox).await?;
    assert_eq!(sandbox.journal.count(|it| matches!(it, Event::LaunchRequested { group, .. } if group == GROUP)), 1);
    Ok(())
}

#[tokio::test]
async fn the_instance_that_replaces_a_fallback_node_goes_in_its_place_even_without_the_section() -> Result<()> {
    let (sandbox, _vacate, spare) = fall_back(1).await?;
    sandbox.aws.reclaim(&spare[0].instance);
    let successor = json!(wait_launched(&sandbox, SPARE, &spare, 1).await?[0].instance);
    let is_adopted = |it: &Value| it["launches"][0]["instance"] == successor && it["launches"][0]["ready"].is_string();
    wait_status(&sandbox, POLICY, "the ledger follows", is_adopted).await?;

    sandbox.patch_policy(POLICY, json!({"capacity": null})).await?;
    sandbox.aws.restore(&Pool::spot());

    wait_reason(&sandbox, "CapacityShort", "AwaitingReturn").await?;
    let terms = json!({"groups": [SPARE], "returnAfter": "2s"});
    sandbox.patch_policy(POLICY, json!({"capacity": {"fallback": terms}})).await?;
    wait_returned(&sandbox).await
}

#[tokio::test]
async fn scale_down_leaves_the_spot_node_that_a_fallback_node_is_to_return_to() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    sandbox.aws.add_template_version(GROUP, image());
    let mut spec = with_fallback(json!({"returnAfter": "15s"}));
    spec["scaleDown"] = json!({"when": "Empty", "after": "2s", "settleTime": "1s"});
    let _vacate = run(&sandbox, spec).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    wait_launched(&sandbox, SPARE, &[], 1).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    wait_ready(&sandbox, 2 * SLOTS).await?;

    sandbox.aws.restore(&Pool::spot());

    wait_spare(&sandbox, 0).await?;
    assert_eq!(sandbox.aws.capacity(GROUP).desired, 2);
    Ok(())
}

#[tokio::test]
async fn an_instance_that_somebody_else_added_is_not_taken_for_a_fallback_node() -> Result<()> {
    let (sandbox, workers) = start_exhausted(image()).await?;
    let _vacate = run(&sandbox, with_fallback(json!({}))).await?;
    sandbox.aws.interrupt(&workers[0].instance);
    let ours = wait_launched(&sandbox, SPARE, &[], 1).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    sandbox.aws.set_desired(SPARE, 2);
    let theirs = wait_launched(&sandbox, SPARE, &ours, 1).await?;

    // The group removes its oldest.
    sandbox.aws.set_desired(SPARE, 1);

    wait_terminated(&sandbox, &ours[0]).await?;
    let has_let_go = |status: &Value| !status["launches"].to_string().contains(&ours[0].instance);
    let status = wait_status(&sandbox, POLICY, "the entry is gone", has_let_go).await?;
    assert!(!status["launches"].to_string().contains(&theirs[0].instance), "{status}");
    Ok(())
}
