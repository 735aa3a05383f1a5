//! One night on call, from the evening before to the morning after, with the chart's alerts in a real Prometheus.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_sandbox::{
    Budget, Controller, Sandbox, Worker,
    aws::{Fault, Image},
    free_port, messages,
};

use super::prometheus::Prometheus;
use crate::{
    commands::{assert_says, conclusion, on_laptop},
    helm::chart::{chart_file, items},
    history::wait_report,
    queue::support::wait_metric,
    scale_down::support::{preferring, protect},
};

#[tokio::test]
async fn a_blocked_drain_is_predicted_alerted_on_and_explained() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_history().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_deployment("ledger", 1).await?;
    sandbox.add_budget("ledger", Budget::MinAvailable(1)).await?;
    let pod = format!("default/{}", sandbox.pods_left(&node).await?[0]);
    let spot_node = add_fleet(&sandbox).await?;
    let command = async |args: &[&str], code| {
        let line = on_laptop(&sandbox, args).env("KUBECONFIG", sandbox.kubeconfig());
        let text = line.run().await?.stdout;
        anyhow::Ok((conclusion(&line.args(["-o", "json"]).run().await?, code)?, text))
    };

    // The evening before, with no controller running.
    let (risks, _) = command(&["risks", &node.name], 3).await?;
    let budget = items(&risks["risks"]).find(|risk| risk["kind"] == "budget").context("no budget is at fault")?;
    assert_eq!((&budget["workload"], &budget["budget"]), (&json!("Deployment/ledger"), &json!("ledger")));

    let launcher = sandbox.policy_controller().env("EMIT_KUBERNETES_EVENTS", "true");
    let vacate = launcher.start().await?;
    wait_metric(&sandbox, &vacate, "vacate_instances_known", &[], 4).await?;
    // A new pod is a new target.
    let next_port = free_port()?;
    let prometheus = Prometheus::start(&sandbox, &[vacate.metrics_port, next_port]).await?;
    let (status, _) = command(&["status"], 0).await?;
    assert_eq!(status["controllers"][0]["state"], "leading");

    // The night. One interruption goes well, and the other does not.
    let deadline = Timestamp::now() + Duration::from_mins(2);
    sandbox.aws.send(messages::spot(&node.instance));
    have_routine_work(&sandbox, &vacate, &spot_node).await?;
    let firing = async || {
        Ok(!prometheus.query(r#"ALERTS{alertname="VacateSpotDrainBlocked", alertstate="firing"}"#).await?.is_empty())
    };
    sandbox.within(Duration::from_mins(2), "the alert fires", firing).await?;
    assert!(Timestamp::now() < deadline);
    let (status, text) = command(&["status"], 0).await?;
    assert_eq!((&status["nodes"][0]["node"], &status["nodes"][0]["phase"]), (&json!(node.name), &json!("waiting")));
    assert_says(&text, "The disruption budget ledger");

    vacate.kill();
    let is_down = async || Ok(on_laptop(&sandbox, &["status"]).run().await?.stdout.starts_with("Controller DOWN"));
    sandbox.eventually("status leads with the dead controller", is_down).await?;
    assert_eq!(command(&["status"], 3).await?.0["controllers"][0]["state"], "down");
    sandbox.terminate_instance(&node).await?;
    sandbox.remove_node(&node).await?;

    // The morning after, with the Node gone and still no controller.
    let (history, text) = command(&["history"], 3).await?;
    let line = text.lines().find(|line| line.starts_with(&pod)).context("the pod is not named")?;
    for words in ["killed", &node.name, "The disruption budget ledger"] {
        assert_says(line, words);
    }
    let results: Vec<_> = items(&history["drains"]).map(|it| (it["node"].clone(), it["result"].clone())).collect();
    assert_eq!(results, [(json!(node.name), json!("lost")), (json!(spot_node.name), json!("drained"))]);
    let total = |field| items(&history["interruptions"]).filter_map(|row| row[field].as_u64()).sum::<u64>();
    assert_eq!((total("instances"), total("podsKilled")), (2, 1));

    // The next controller stores the same, and counts it.
    let _vacate = launcher.env("PROMETHEUS_SERVER_PORT", next_port.to_string()).start().await?;
    let stored = wait_report(&sandbox, &node, |report| report["result"] == "lost").await?;
    assert_eq!(stored["pods"], history["drains"][0]["pods"]);
    let dashboard = chart_file("monitoring/dashboard.json")?;
    for panel in items(&dashboard["panels"]) {
        expect_data(&sandbox, &prometheus, panel).await?;
    }
    let first = &dashboard["panels"][0];
    assert_eq!(first["title"], "Pods killed");
    let shows_one = format!("round({}) == 1", expression(&first["targets"][0])?);
    sandbox
        .eventually("the first panel shows the pod", async || Ok(prometheus.query(&shows_one).await?.len() == 1))
        .await
}

/// Groups with something for each panel to show, under budgets that allow no planned work. Returns a spot node.
async fn add_fleet(sandbox: &Sandbox) -> Result<Worker> {
    sandbox.install_policies().await?;
    sandbox.grant_pod_cache().await?;
    let spot = sandbox.add_group("spot", 1, |group| group.spot = true).await?.remove(0);
    sandbox.add_deployment("web", 1).spec(preferring(&spot)).await?;
    let capacity = json!({"launchOnWarning": true});
    sandbox.apply_policy("spot", json!({"groups": {"names": ["spot"]}, "capacity": capacity})).await?;

    let steady = sandbox.add_group_of("steady", 2, Image::of_type("m5.large"), |group| group.zones.truncate(1)).await?;
    protect(sandbox, &steady[0], true);
    sandbox.add_deployment("api", 1).spec(preferring(&steady[1])).await?;
    let terms = json!({"when": "Balanced", "after": "0s"});
    let spec = json!({"groups": {"names": ["steady"]}, "budgets": [{"nodes": 0}], "scaleDown": terms});
    sandbox.apply_policy("steady", spec).await?;
    Ok(spot)
}

async fn have_routine_work(sandbox: &Sandbox, vacate: &Controller, spot_node: &Worker) -> Result<()> {
    sandbox.aws.fail_next("sqs:ReceiveMessage", 1, Fault::Throttle);
    sandbox.aws.interrupt(&spot_node.instance);
    sandbox.wait_drained(spot_node).await?;
    wait_metric(sandbox, vacate, "vacate_launches_total", &[("outcome", "launched")], 1).await?;
    wait_report(sandbox, spot_node, |report| report["result"] == "drained").await.map(drop)
}

/// Each of a panel's queries must give a number as it stands, with the labels that its legend shows.
async fn expect_data(sandbox: &Sandbox, prometheus: &Prometheus, panel: &Value) -> Result<()> {
    for target in items(&panel["targets"]) {
        let expression = expression(target)?;
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        let labels: Vec<_> = legend.split("{{").skip(1).filter_map(|rest| rest.split("}}").next()).collect();
        let is_labelled = |series: &Value| labels.iter().all(|label| series[label].is_string());
        let has_data = async || Ok(prometheus.query(&expression).await?.iter().any(is_labelled));
        sandbox.eventually(&format!("{expression} has data for `{legend}`"), has_data).await?;
    }
    Ok(())
}

/// As Grafana would send it.
fn expression(target: &Value) -> Result<String> {
    let variables = [
        ("$cluster", ".*"),
        ("$job", "vacate"),
        ("$__range", "10m"),
        ("$__interval", "10m"),
        ("$__rate_interval", "10m"),
    ];
    let text = target["expr"].as_str().context("no expression")?.to_owned();
    Ok(variables.iter().fold(text, |text, (from, to)| text.replace(from, to)))
}
