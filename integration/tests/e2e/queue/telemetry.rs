//! Metrics, probes and logs.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use vacate_sandbox::{Controller, Result, Sandbox, Worker, aws::Fault, messages};

use super::support::{node_with_pod, node_with_protected_pod, wait_metric};

#[tokio::test]
async fn metrics_follow_a_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let started = Timestamp::now().as_second();
    let vacate = sandbox.controller().start().await?;
    let drains = ["vacate_drains_in_progress", "vacate_drains_blocked"];

    sandbox.aws.send(messages::spot(&node.instance).aged(Duration::from_secs(30)));
    sandbox.wait_blocked(&node, "db").await?;
    let during = vacate.metrics().await?;
    sandbox.aws.fail_next("sqs:DeleteMessage", 1, Fault::Throttle);
    sandbox.remove_budget("db").await?;
    sandbox.expect_vacated(&node).await?;
    let after = vacate.metrics().await?;

    assert_eq!(drains.map(|name| during.count(name, &[])), [1, 1]);
    assert_eq!(drains.map(|name| after.count(name, &[])), [0, 0]);
    for histogram in ["notice_age", "time_to_first_eviction", "drain_duration"] {
        assert_eq!(after.count(&format!("vacate_{histogram}_seconds_count"), &[]), 1, "{histogram}");
    }
    assert!(after.count("vacate_notice_age_seconds_sum", &[]) >= 30);
    assert!(after.count("vacate_last_successful_poll_timestamp_seconds", &[]) >= started);
    assert_eq!(after.count("vacate_api_errors_total", &[("action", "sqs:DeleteMessage"), ("kind", "throttled")]), 1);
    assert_eq!(after.value("vacate_missed_deadlines_total", &[]), Some(0.0));
    assert!(!after.text.contains(&node.instance) && !after.text.contains(&node.name), "labels must be bounded");
    Ok(())
}

#[tokio::test]
async fn readiness_follows_the_node_index_and_the_queue_but_liveness_does_not() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.proxy.outage();
    sandbox.aws.inject("sqs", Fault::Outage);
    let vacate = sandbox.controller().spawn()?;
    let expect_unready = async |why: &str| {
        let says_why = async || vacate.get("/readyz").await.map(|(status, body)| status == 503 && body.contains(why));
        sandbox.eventually(&format!("it is not ready for want of {why}"), says_why).await?;
        assert!(vacate.is_live().await?);
        anyhow::Ok(())
    };

    expect_unready("the Node index").await?;
    sandbox.proxy.recover();
    expect_unready("the queue").await?;
    sandbox.aws.recover("sqs");
    vacate.wait_ready().await?;

    sandbox.aws.inject("sqs", Fault::Outage);
    expect_unready("the queue").await?;
    sandbox.proxy.outage();
    expect_unready("the Node index").await
}

/// Drains two Nodes at once.
async fn drain_two(sandbox: &Sandbox, json: &str) -> Result<(Controller, [Worker; 2])> {
    let nodes = [node_with_pod(sandbox, "web-0").await?, node_with_pod(sandbox, "web-1").await?];
    let vacate = sandbox.controller().env("JSON_LOGGING", json).env("LOG_LEVEL", "debug").start().await?;
    for node in &nodes {
        sandbox.aws.scale_in(&node.instance);
    }
    wait_metric(sandbox, &vacate, "vacate_notices_total", &[("outcome", "drained")], 2).await?;
    sandbox.wait_queue_empty().await?;
    Ok((vacate, nodes))
}

const STEPS: [&str; 5] = [
    "Adding new event to the event store",
    "Requesting instance drain",
    "Node successfully cordoned and drained",
    "Completed ASG Lifecycle Hook",
    "Done with a message",
];

#[tokio::test]
async fn each_step_in_the_text_log_names_its_instance_and_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (vacate, nodes) = drain_two(&sandbox, "false").await?;

    let logs = vacate.logs();
    for Worker { name, instance } in &nodes {
        let span = format!(" instance={instance} node={name}");
        let lines = logs.lines().filter(|line| line.contains(&span));
        let steps: Vec<_> = lines.filter_map(|line| STEPS.into_iter().find(|step| line.contains(step))).collect();
        assert_eq!(steps, STEPS);
    }
    Ok(())
}

#[tokio::test]
async fn each_step_in_the_json_log_names_its_instance_and_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (vacate, nodes) = drain_two(&sandbox, "true").await?;

    let lines: Vec<Value> = vacate.logs().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert!(lines.iter().all(|line| line["level"].is_string() && line["time"].is_string()));
    for Worker { name, instance } in &nodes {
        let span = lines.iter().filter(|line| line["instance"] == *instance && line["node"] == *name);
        let steps: Vec<_> = span.filter_map(|line| STEPS.into_iter().find(|step| line["message"] == *step)).collect();
        assert_eq!(steps, STEPS);
    }
    Ok(())
}
