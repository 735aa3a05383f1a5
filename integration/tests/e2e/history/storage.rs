//! How reports are kept, and what happens where they cannot be.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use vacate_sandbox::{Result, Sandbox, Verdict, messages};

use super::{results, start, wait_report, wait_result};
use crate::{
    commands::{assert_says, conclusion, on_laptop},
    queue::support::{node_with_pod, node_with_protected_pod, wait_log, wait_metric},
};

async fn store(sandbox: &Sandbox, name: &str, report: Value) -> Result<()> {
    let object = json!({"apiVersion": "vacate.dev/v1alpha1", "kind": "DrainReport", "metadata": {"name": name}, "report": report});
    sandbox.drain_reports().create(&PostParams::default(), &serde_json::from_value(object)?).await?;
    Ok(())
}

fn aged(node: &str, hours: u64) -> Value {
    let time = Timestamp::now() - Duration::from_hours(hours);
    json!({"instance": "i-0abc1234", "node": node, "started": time, "ended": time, "updated": time, "result": "drained"})
}

#[tokio::test]
async fn the_command_looks_back_a_day_and_the_controller_keeps_a_week() -> Result<()> {
    let sandbox = start().await?;
    for (node, hours) in [("new", 23), ("old", 167), ("expired", 169)] {
        store(&sandbox, node, aged(node, hours)).await?;
    }
    let shown = async |args: &[&str]| -> Result<Value> {
        let history = conclusion(&on_laptop(&sandbox, &["history", "-o", "json"]).args(args).run().await?, 0)?;
        Ok(history["drains"].as_array().into_iter().flatten().map(|it| it["node"].clone()).collect())
    };
    assert_eq!(shown(&[]).await?, json!(["new"]));
    assert_eq!(shown(&["old"]).await?, json!(["old"]));
    assert_eq!(shown(&["--since", "30d"]).await?, json!(["expired", "old", "new"]));

    let _vacate = sandbox.controller().start().await?;
    sandbox.eventually("one has expired", async || Ok(shown(&["--since", "30d"]).await? == json!(["old", "new"]))).await
}

#[tokio::test]
async fn strange_reports_hide_no_other_and_cannot_steer_the_terminal() -> Result<()> {
    let sandbox = start().await?;
    store(&sandbox, "damaged", json!({"instance": 7})).await?;
    let mut later = aged("a\u{1b}[2J", 1);
    later["result"] = "migrated".into();
    store(&sandbox, "later", later).await?;

    let output = on_laptop(&sandbox, &["history"]).run().await?;

    for words in [r"a\u001b[2J", "migrated", "Reports that cannot be read: 1"] {
        assert_says(&output.stdout, words);
    }
    Ok(())
}

#[tokio::test]
async fn what_a_later_release_wrote_is_kept() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let first = sandbox.controller().start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    let report = wait_report(&sandbox, &node, |report| results(report)["db"] == "running").await?;
    first.kill();
    let started: Timestamp = serde_json::from_value(report["started"].clone())?;
    let moved = json!({"namespace": "default", "name": "vm", "result": "migrated", "to": "elsewhere"});
    let patch = Patch::Merge(json!({"report": {"cost": 3, "pods": [report["pods"][0], moved]}}));
    let name = format!("{}-{}", node.instance, started.as_millisecond());
    sandbox.drain_reports().patch(&name, &PatchParams::default(), &patch).await?;

    sandbox.remove_budget("db").await?;
    let _second = sandbox.controller().start().await?;

    let report = wait_result(&sandbox, &node, "drained").await?;
    assert_eq!((&report["cost"], &report["pods"][1]), (&json!(3), &moved));
    Ok(())
}

#[tokio::test]
async fn a_role_from_before_the_history_costs_one_warning_each_and_no_alert() -> Result<()> {
    let sandbox = start().await?;
    let is_new = |resource: &String| resource == "drainreports" || resource == "leases";
    sandbox.edit_role(|rules| rules.retain(|rule| !rule.resources.iter().flatten().any(is_new))).await?;
    sandbox.aws.deny("sqs:GetQueueAttributes");
    let node = node_with_pod(&sandbox, "web").await?;
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.expect_vacated(&node).await?;
    wait_metric(&sandbox, &vacate, "vacate_notifications_total", &[("channel", "report"), ("outcome", "failed")], 2)
        .await?;
    let warnings = ["The history is incomplete", "cannot tell that this controller is alive", "WRN"];
    assert_eq!(warnings.map(|words| vacate.logs().matches(words).count()), [1, 1, 2], "{}", vacate.logs());
    assert_eq!(vacate.metrics().await?.count("vacate_api_errors_total", &[]), 0);
    Ok(())
}

#[tokio::test]
async fn the_history_begins_when_its_crd_is_installed() -> Result<()> {
    // A control plane that is used again goes on serving the last test's CRDs for a moment.
    let sandbox = Sandbox::start_as(vacate_sandbox::Profile::Standalone).await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let vacate = sandbox.controller().start().await?;
    wait_log(&sandbox, &vacate, "No history is kept").await?;
    let output = on_laptop(&sandbox, &["history"]).run().await?;
    assert_eq!(output.status.code(), Some(1));
    assert_says(&output.stderr, "drainreports.vacate.dev is not installed");

    sandbox.install_history().await?;
    sandbox.aws.send(messages::spot(&node.instance));

    wait_result(&sandbox, &node, "drained").await.map(drop)
}

#[tokio::test]
async fn no_report_is_written_without_a_retention_or_in_a_dry_run() -> Result<()> {
    let sandbox = start().await?;
    for (name, value, outcome) in [("HISTORY_RETENTION", "0", "drained"), ("DRY_RUN", "true", "dry-run")] {
        let node = node_with_pod(&sandbox, outcome).await?;
        let vacate = sandbox.controller().env(name, value).start().await?;
        sandbox.aws.send(messages::spot(&node.instance));
        wait_metric(&sandbox, &vacate, "vacate_notices_total", &[("outcome", outcome)], 1).await?;
        assert_eq!(vacate.metrics().await?.count("vacate_pods_killed_total", &[]), 0);
        // A shutdown writes whatever is waiting.
        vacate.terminate().await?;
    }
    assert_eq!(sandbox.reports().await?, [Value::Null; 0]);
    Ok(())
}

#[tokio::test]
async fn a_report_that_a_webhook_refuses_holds_up_no_other_and_is_written_later() -> Result<()> {
    let sandbox = start().await?;
    let (refused, other) = (node_with_pod(&sandbox, "db").await?, node_with_pod(&sandbox, "web").await?);
    let instance = refused.instance.clone();
    let webhook =
        sandbox.add_webhook("drainreports", Verdict::Deny(500)).when(move |it| it.name.starts_with(&instance)).await?;
    let _vacate = sandbox.controller().start().await?;

    for node in [&refused, &other] {
        sandbox.aws.send(messages::spot(&node.instance));
        sandbox.expect_vacated(node).await?;
    }

    wait_result(&sandbox, &other, "drained").await?;
    webhook.wait_count(1).await?;
    webhook.set(Verdict::Allow);
    wait_result(&sandbox, &refused, "drained").await.map(drop)
}

#[tokio::test]
async fn reports_expire_although_a_webhook_refuses_to_have_one_ended() -> Result<()> {
    let sandbox = start().await?;
    store(&sandbox, "expired", aged("expired", 169)).await?;
    let started = Timestamp::now();
    let unfinished = json!({"instance": "i-0abc5678", "node": "gone", "started": started, "updated": started});
    store(&sandbox, &format!("i-0abc5678-{}", started.as_millisecond()), unfinished).await?;
    sandbox.add_webhook("drainreports", Verdict::Deny(403)).await?;

    let _vacate = sandbox.controller().start().await?;

    sandbox.eventually("one has expired", async || Ok(sandbox.reports().await?.len() == 1)).await
}

#[tokio::test]
async fn the_totals_say_that_pods_are_left_out() -> Result<()> {
    let sandbox = start().await?;
    let mut huge = aged("huge", 1);
    huge["podsOmitted"] = 50.into();
    store(&sandbox, "huge", huge).await?;

    assert_says(&on_laptop(&sandbox, &["history"]).run().await?.stdout, "neither listed nor counted: 50");
    Ok(())
}

#[tokio::test]
async fn a_report_outlasts_a_short_denial() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    sandbox.revoke("drainreports", "create").await?;
    let vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&node.instance));
    sandbox.expect_vacated(&node).await?;
    wait_metric(&sandbox, &vacate, "vacate_notifications_total", &[("channel", "report"), ("outcome", "failed")], 1)
        .await?;

    sandbox.grant("vacate.dev", "drainreports", &["create"]).await?;

    wait_result(&sandbox, &node, "drained").await.map(drop)
}
