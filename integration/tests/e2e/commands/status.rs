//! `vacate status`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_sandbox::{Result, Sandbox, messages};

use super::{assert_says, conclusion, on_laptop};
use crate::queue::support::{RECORD, node_with_pod, node_with_protected_pod};

#[tokio::test]
async fn each_node_is_shown_with_its_reason_phase_and_obstacle() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let blocked = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.add_daemon_pod("logs", &blocked).await?;
    sandbox.add_pod("static", &blocked).mirror().await?;
    let drained = node_with_pod(&sandbox, "web").await?;
    let (later, _idle) = (sandbox.add_node().await?, sandbox.add_node().await?);
    let empty = on_laptop(&sandbox, &["status"]).run().await?.stdout;
    assert!(
        empty.starts_with("Controller UNKNOWN: none has reported") && empty.ends_with("\nNo node is being vacated.\n")
    );

    let _vacate = sandbox.controller().env("MAINTENANCE_LEAD_TIME", "1h").start().await?;
    let start = Timestamp::now() + Duration::from_hours(50);
    sandbox.aws.send(messages::health(&[&later.instance], "AWS_EC2_INSTANCE_STOP_SCHEDULED", start));
    sandbox.aws.send(messages::rebalance(&drained.instance));
    sandbox.wait_queue_empty().await?;
    sandbox.aws.send(messages::spot(&blocked.instance));
    sandbox.wait_blocked(&blocked, "db").await?;
    let settled = async || Ok(sandbox.record(&drained).await?["reasons"][0]["stage"] == "settled");
    sandbox.eventually("the drain is recorded", settled).await?;

    let status = conclusion(&on_laptop(&sandbox, &["status", "-o", "json"]).run().await?, 0)?;
    let nodes = status["nodes"].as_array().into_iter().flatten();
    let rows: Value = nodes.map(|it| json!([it["node"], it["reason"], it["phase"], it["podsLeft"]])).collect();
    let expected = json!([
        [blocked.name, "spot-interruption", "waiting", 1],
        [later.name, "scheduled-change", "scheduled", null],
        [drained.name, "rebalance", "drained", 0],
    ]);
    assert_eq!(rows, expected);
    let table = on_laptop(&sandbox, &["status"]).run().await?.stdout;
    assert_says(&table, "pod default/db: ");
    assert_says(&table, " 2d1h ");
    Ok(())
}

#[tokio::test]
async fn bad_records_are_shown_and_cannot_steer_the_terminal() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (damaged, forged) = (sandbox.add_node().await?, sandbox.add_node().await?);
    let now = Timestamp::now();
    let forgery = json!({
        "version": 1,
        "instance": forged.instance,
        "reasons": [{"kind": "rebalance", "id": "1", "sent": now, "stage": "open", "since": now}],
        "waitingFor": "\u{1b}[2J\u{9b}0m\nall is well",
        "reported": ["overdue"],
    });
    for (node, text) in [(&damaged, "{".to_owned()), (&forged, forgery.to_string())] {
        sandbox.patch_node(node, json!({"metadata": {"annotations": {RECORD: text}}})).await?;
    }

    for (format, lines) in [("table", 5), ("json", 1)] {
        let output = on_laptop(&sandbox, &["status", "-output", format]).run().await?;
        assert_eq!((output.status.code(), output.stdout.lines().count()), (Some(3), lines), "{output:#?}");
        assert!(!output.stdout.replace('\n', "").contains(char::is_control), "{output:#?}");
        for words in ["unreadable", "the record is damaged", "overdue", r"\u001b[2J\u009b0m"] {
            assert_says(&output.stdout, words);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_follows_a_drain_to_its_end() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let _vacate = sandbox.controller().start().await?;
    let watch = on_laptop(&sandbox, &["status", "--watch", "-o", "json"]).spawn()?;
    let shows = async |words: &str| {
        sandbox.eventually(words, async || Ok(watch.stdout().lines().last().is_some_and(|it| it.contains(words)))).await
    };

    shows(r#""nodes":[]"#).await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    shows(r#""phase":"waiting""#).await?;
    sandbox.remove_budget("db").await?;
    shows(r#""phase":"drained""#).await?;
    sandbox.remove_node(&node).await?;
    shows(r#""nodes":[]"#).await
}
