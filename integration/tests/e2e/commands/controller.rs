//! What `status` and `check` say of the controller itself.

use std::time::Duration;

use serde_json::{Value, json};
use vacate_sandbox::{Result, Sandbox, Verdict, aws::Fault};

use super::{assert_says, conclusion, on_laptop};

async fn wait_state(sandbox: &Sandbox, wanted: impl Fn(&Value) -> bool) -> Result<()> {
    let shown = async || {
        let output = on_laptop(sandbox, &["status", "-o", "json"]).run().await?;
        anyhow::ensure!(wanted(&serde_json::from_str::<Value>(&output.stdout)?["controllers"]), "{}", output.stdout);
        Ok(true)
    };
    sandbox.within(Duration::from_mins(1), "status shows the controller as wanted", shown).await
}

/// The first two findings.
async fn check(sandbox: &Sandbox, code: i32) -> Result<Value> {
    let findings =
        conclusion(&sandbox.controller().args(["check", "-o", "json"]).run().await?, code)?["findings"].take();
    Ok((0..2).map(|at| json!([findings[at]["check"], findings[at]["result"]])).collect())
}

#[tokio::test]
async fn one_replica_without_an_election_is_seen_to_live_and_to_die() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    assert_eq!(check(&sandbox, 0).await?, json!([["controller", "unknown"], ["queue-backlog", "ok"]]));
    let vacate = sandbox.controller().env("POD_NAME", "vacate-a").start().await?;

    wait_state(&sandbox, |it| it[0]["lastPoll"].is_string() && it[0]["backlog"] == 0).await?;
    let output = on_laptop(&sandbox, &["status"]).run().await?;
    assert!(output.status.success() && output.stdout.starts_with("Controller: default/vacate-a ("), "{output:?}");
    assert_eq!(check(&sandbox, 0).await?[0], json!(["controller", "ok"]));

    vacate.kill();
    wait_state(&sandbox, |it| it[0]["state"] == "down").await?;
    sandbox.aws.send("{}");
    assert_eq!(on_laptop(&sandbox, &["status"]).run().await?.status.code(), Some(3));
    assert_eq!(check(&sandbox, 3).await?[0], json!(["controller", "fail"]));
    assert_says(&sandbox.controller().args(["check"]).run().await?.stdout, "messages waiting: 1");
    Ok(())
}

#[tokio::test]
async fn a_controller_that_cannot_poll_needs_attention_and_shows_its_backlog() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.inject("sqs:ReceiveMessage", Fault::Throttle);
    sandbox.aws.send("{}");
    let _vacate = sandbox.controller().spawn()?;

    wait_state(&sandbox, |it| it[0]["state"] == "not-reading" && it[0]["backlog"] == 1).await?;
    assert_eq!(on_laptop(&sandbox, &["status"]).run().await?.status.code(), Some(3));

    sandbox.aws.recover("*");
    wait_state(&sandbox, |it| it[0]["state"] == "leading").await
}

#[tokio::test]
async fn of_two_replicas_the_leader_is_named_and_a_dry_run_is_not() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let replica = |name| sandbox.controller().env("LEADER_ELECTION", "true").env("POD_NAME", name);
    let is = |name| move |all: &Value| all[0]["pod"] == name && all[0]["state"] == "leading" && all[1].is_null();
    let first = replica("first").start().await?;
    wait_state(&sandbox, is("first")).await?;
    let _second = replica("second").start().await?;
    let _trial = replica("trial").env("DRY_RUN", "true").env("LEADER_ELECTION_LEASE", "trial").start().await?;

    first.terminate().await?;

    wait_state(&sandbox, is("second")).await
}

#[tokio::test]
async fn someone_who_may_not_list_leases_is_told_so() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.revoke("leases", "list").await?;

    let output = on_laptop(&sandbox, &["status"]).run().await?;

    assert!(output.status.success(), "{output:?}");
    assert_says(&output.stdout, "Controller UNKNOWN: telling takes RBAC to list leases");
    Ok(())
}

#[tokio::test]
async fn a_controller_reports_again_soon_after_a_webhook_has_refused_its_lease() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let webhook = sandbox.add_webhook("leases", Verdict::Deny(500)).only_for_controller().await?;
    let _vacate = sandbox.controller().start().await?;
    webhook.wait_count(1).await?;

    webhook.set(Verdict::Allow);

    wait_state(&sandbox, |it| it[0]["state"] == "leading").await
}
