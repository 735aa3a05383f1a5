//! What a report says of each way in which a drain can go.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_sandbox::{Result, aws::GROUP, messages};

use super::{results, start, wait_report, wait_result};
use crate::{
    commands::{assert_says, conclusion, on_laptop},
    queue::support::{node_with_pod, node_with_protected_pod, wait_instances_known, wait_metric},
};

fn is_held(report: &Value) -> bool {
    report["pods"][0]["heldBy"].as_str().is_some_and(|why| why.starts_with("The disruption budget db "))
}

#[tokio::test]
async fn a_report_has_the_instance_the_stages_the_waits_and_the_pods() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.add_pod("web", &node).await?;
    sandbox.add_pod("job", &node).finished().await?;
    sandbox.add_daemon_pod("logs", &node).await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);
    wait_report(&sandbox, &node, |report| report["result"] == "draining" && is_held(report)).await?;
    sandbox.remove_budget("db").await?;
    let report = wait_result(&sandbox, &node, "drained").await?;

    let instance = sandbox.aws.instance(&node.instance);
    let facts =
        ["node", "group", "zone", "instanceType", "reason", "missedDeadline", "hookTimedOut"].map(|it| &report[it]);
    let expected = json!([node.name, instance.group, instance.zone, instance.kind, "terminate-hook", false, false]);
    assert_eq!(json!(facts), expected);
    assert_eq!(results(&report), json!({"db": "evicted", "web": "evicted"}));
    let stages: Vec<_> = report["stages"].as_array().into_iter().flatten().map(|stage| &stage["name"]).collect();
    assert_eq!(stages, ["cordon", "evictions", "hooks"]);
    assert!(report["waits"][0]["from"].as_str() < report["waits"][0]["until"].as_str(), "{report}");

    sandbox.remove_node(&node).await?;
    for name in [&node.name, &node.instance] {
        let output = on_laptop(&sandbox, &["history", name]).run().await?;
        assert!(output.status.success(), "{output:?}");
        for words in
            ["terminate-hook", "drained after ", " for pod default/db: The disruption budget db", "default/web"]
        {
            assert_says(&output.stdout, words);
        }
    }
    let other = conclusion(&on_laptop(&sandbox, &["history", "other", "-o", "json"]).run().await?, 0)?;
    assert_eq!(other["drains"], json!([]));
    Ok(())
}

#[tokio::test]
async fn pods_that_are_held_or_still_stopping_are_killed_with_the_instance() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.add_pod("slow", &node).grace_seconds(600).held().await?;
    sandbox.add_pod("web", &node).await?;
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;
    let zone = sandbox.aws.instance(&node.instance).zone;
    assert_eq!(vacate.metrics().await?.value("vacate_pods_killed_total", &[("zone", &zone)]), Some(0.0));

    sandbox.aws.send(messages::spot(&node.instance).aged(Duration::from_secs(117)));
    wait_report(&sandbox, &node, |report| report["missedDeadline"] == true).await?;
    sandbox.terminate_instance(&node).await?;
    sandbox.remove_node(&node).await?;

    let report = wait_result(&sandbox, &node, "lost").await?;
    assert_eq!(results(&report), json!({"db": "killed", "slow": "killed", "web": "evicted"}));
    assert!(is_held(&report) && report["presumed"] == false, "{report}");
    let metrics = vacate.metrics().await?;
    let counts = ["pods_killed", "interruptions", "drains"]
        .map(|it| metrics.count(&format!("vacate_{it}_total"), &[("zone", &zone)]));
    assert_eq!(counts, [2, 1, 1]);
    let output = on_laptop(&sandbox, &["history"]).run().await?;
    assert_eq!(output.status.code(), Some(3));
    assert_says(&output.stdout, "lost, deadline missed");
    assert_says(&output.stdout, "still stopping");
    Ok(())
}

#[tokio::test]
async fn a_report_keeps_the_deadline_that_was_missed() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&node.instance).aged(Duration::from_secs(117)));
    let missed = wait_report(&sandbox, &node, |report| report["missedDeadline"] == true).await?;

    sandbox.aws.scale_in(&node.instance);
    wait_report(&sandbox, &node, |report| report.to_string().contains("terminate-hook")).await?;
    sandbox.terminate_instance(&node).await?;
    sandbox.remove_node(&node).await?;

    let report = wait_result(&sandbox, &node, "lost").await?;
    assert!(missed["deadline"].is_string() && report["deadline"] == missed["deadline"], "{missed}\n{report}");
    Ok(())
}

#[tokio::test]
async fn an_instance_that_goes_without_warning_kills_its_pods_although_they_are_evicted_afterwards() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;

    sandbox.terminate_instance(&node).await?;
    sandbox.aws.send(messages::state_change(&node.instance, "terminated"));

    let report = wait_result(&sandbox, &node, "lost").await?;
    assert_eq!((&report["reason"], results(&report)), (&json!("state-change"), json!({"web": "killed"})));
    Ok(())
}

#[tokio::test]
async fn a_pod_that_is_stopped_before_the_deadline_is_not_killed() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let _vacate = sandbox.controller().env("STOP_PODS_BEFORE_DEADLINE", "true").start().await?;

    sandbox.aws.send(messages::spot(&node.instance).aged(Duration::from_secs(100)));

    let report = wait_result(&sandbox, &node, "drained").await?;
    assert_eq!(results(&report), json!({"db": "stopped"}));
    assert!(is_held(&report), "{report}");
    Ok(())
}

#[tokio::test]
async fn a_hook_that_times_out_is_counted() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;

    sandbox.aws.expire_hooks(&node.instance);
    sandbox.terminate_instance(&node).await?;
    sandbox.aws.send(messages::state_change(&node.instance, "terminated"));

    let report = wait_result(&sandbox, &node, "lost").await?;
    assert_eq!((&report["hookTimedOut"], &report["reasons"]), (&json!(true), &json!(["terminate-hook"])));
    assert_eq!(vacate.metrics().await?.count("vacate_hooks_timed_out_total", &[]), 1);
    Ok(())
}

#[tokio::test]
async fn a_drain_that_is_called_off_kills_nothing_and_the_next_has_a_report_of_its_own() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    sandbox.wait_blocked(&node, "db").await?;

    assert!(on_laptop(&sandbox, &["restore", &node.name]).run().await?.status.success());
    assert_eq!(results(&wait_result(&sandbox, &node, "restored").await?), json!({"db": "running"}));

    sandbox.remove_budget("db").await?;
    sandbox.aws.send(messages::spot(&node.instance));
    assert_eq!(wait_result(&sandbox, &node, "drained").await?["reasons"], json!(["spot-interruption"]));
    assert_eq!(sandbox.reports().await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn one_report_runs_through_restarts_and_later_notices() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.add_pod("web", &node).await?;
    let first = sandbox.controller().start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    wait_report(&sandbox, &node, |report| results(report)["web"] == "evicted" && is_held(report)).await?;

    first.kill();
    sandbox.remove_budget("db").await?;
    let second = sandbox.controller().start().await?;
    let drained = wait_result(&sandbox, &node, "drained").await?;
    assert_eq!(results(&drained), json!({"db": "evicted", "web": "evicted"}));
    assert!(is_held(&drained), "{drained}");

    sandbox.wait_settled(&node).await?;
    second.kill();
    let _third = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&node.instance));
    let is_later = |report: &Value| report["reason"] == "spot-interruption" && report["result"] == "drained";
    let later = wait_report(&sandbox, &node, is_later).await?;
    assert_eq!(later["reasons"], json!(["rebalance", "spot-interruption"]));
    assert_eq!((&later["pods"], &later["ended"]), (&drained["pods"], &drained["ended"]));
    assert_eq!(sandbox.reports().await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_new_process_counts_the_pods_that_only_the_last_one_saw() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let first = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&node.instance));
    let group = wait_report(&sandbox, &node, is_held).await?["group"].take();

    first.kill();
    sandbox.terminate_instance(&node).await?;
    sandbox.aws.edit_instance(&node.instance, |it| it.group = None);
    sandbox.pods().delete("db", &kube::api::DeleteParams::default().grace_period(0)).await?;
    let second = sandbox.controller().start().await?;

    let report = wait_result(&sandbox, &node, "lost").await?;
    assert_eq!((results(&report), &report["group"]), (json!({"db": "killed"}), &group));
    wait_metric(&sandbox, &second, "vacate_pods_killed_total", &[("group", GROUP)], 1).await
}

#[tokio::test]
async fn a_late_notice_for_a_lost_instance_does_not_kill_its_pods_again() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let first = sandbox.controller().start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    wait_report(&sandbox, &node, is_held).await?;
    sandbox.terminate_instance(&node).await?;
    sandbox.aws.send(messages::state_change(&node.instance, "terminated"));
    let lost = wait_result(&sandbox, &node, "lost").await?;
    sandbox.wait_settled(&node).await?;
    sandbox.wait_queue_empty().await?;
    first.kill();
    let second = sandbox.controller().start().await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.wait_queue_empty().await?;
    let is_later = |report: &Value| report["reason"] == "spot-interruption" && report["result"] == "lost";
    let later = wait_report(&sandbox, &node, is_later).await?;
    assert_eq!(second.metrics().await?.count("vacate_pods_killed_total", &[]), 0);
    assert_eq!((&later["pods"], &later["ended"]), (&lost["pods"], &lost["ended"]));
    Ok(())
}

#[tokio::test]
async fn a_stage_that_a_new_process_goes_through_again_does_not_take_in_the_time_between() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let first = sandbox.controller().start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    wait_report(&sandbox, &node, is_held).await?;

    first.kill();
    let second = sandbox.controller().start().await?;
    wait_report(&sandbox, &node, |report| report["stages"].to_string().contains("worker")).await?;

    second.kill();
    let restart = Timestamp::now();
    sandbox.remove_budget("db").await?;
    let _third = sandbox.controller().start().await?;

    let report = wait_result(&sandbox, &node, "drained").await?;
    let time = |time: &Value| time.as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let stages = report["stages"].as_array().into_iter().flatten();
    let spanning = stages.filter(|it| (time(&it["from"])..time(&it["until"])).contains(&Some(restart)));
    assert_eq!(spanning.map(|it| &it["name"]).collect::<Vec<_>>(), ["evictions"], "{report}");
    Ok(())
}

#[tokio::test]
async fn a_drain_goes_on_while_the_instance_has_any_node() -> Result<()> {
    let sandbox = start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let second = sandbox.add_second_node(&node).await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    let report = wait_report(&sandbox, &node, is_held).await?;

    sandbox.delete_node(if report["node"] == node.name { &node } else { &second }).await?;

    let history = conclusion(&on_laptop(&sandbox, &["history", "-o", "json"]).run().await?, 0)?;
    assert_eq!(history["drains"][0]["result"], "draining");
    Ok(())
}
