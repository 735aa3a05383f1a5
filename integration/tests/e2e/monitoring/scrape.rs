//! The rules, the dashboard and the docs, against what a real Prometheus gets from the binary.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use serde_json::json;
use vacate_sandbox::{Budget, Controller, Sandbox, messages};

use super::{alerts::rules, prometheus::Prometheus};
use crate::{
    helm::chart::{chart_file, items, strings},
    manual::expect_generated,
};

#[tokio::test]
async fn prometheus_finds_what_the_rules_the_dashboard_and_the_docs_name() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_policies().await?;
    let vacate = sandbox.policy_controller().env("EMIT_KUBERNETES_EVENTS", "true").start().await?;
    have_a_bad_day(&sandbox, &vacate).await?;
    // Only now, so that no counter is seen to rise.
    let prometheus = Prometheus::start(&sandbox, &[vacate.metrics_port]).await?;

    let expected = [
        "VacateCallsDenied",
        "VacateDeadlineMissed",
        "VacateDrainAtRisk",
        "VacateMalformedMessages",
        "VacateNoticesLate",
        "VacatePolicyInvalid",
        "VacateSpotDrainBlocked",
    ];
    let raised = async || {
        let alerts = prometheus.query("ALERTS").await?;
        let names: BTreeSet<_> = alerts.iter().filter_map(|alert| alert["alertname"].as_str()).collect();
        anyhow::ensure!(names == expected.into(), "these are raised: {names:?}");
        Ok(true)
    };
    sandbox.within(Duration::from_mins(1), "exactly the day's alerts are raised", raised).await?;

    let (rules, dashboard) = (rules()?, chart_file("monitoring/dashboard.json")?);
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let scraped = prometheus.get("label/__name__/values", &[]).await?;
    for source in rules.iter().chain(targets) {
        let expression = source["expr"].as_str().context("no expression")?;
        let metrics: Vec<_> =
            words(expression).filter(|word| word.starts_with("vacate") || word.starts_with("nth_")).collect();
        assert!(!metrics.is_empty(), "{expression} names none of vacate's metrics");
        for metric in metrics {
            assert!(strings(&scraped).any(|name| name == metric), "{metric} does not exist");
        }
    }

    expect_generated("docs/monitoring.md", &table(&vacate.metrics().await?.text))
}

/// One node is drained, one misses its deadline and one is about to. A message is malformed, a call is denied,
/// and one policy of two is invalid.
async fn have_a_bad_day(sandbox: &Sandbox, vacate: &Controller) -> Result<()> {
    let (drained, missed, at_risk) = (sandbox.add_node().await?, sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.add_pod("web", &drained).await?;
    sandbox.add_pod("database-0", &missed).app("database").await?;
    sandbox.add_pod("database-1", &at_risk).app("database").await?;
    sandbox.add_budget("database", Budget::MinAvailable(2)).await?;
    sandbox.apply_policy("idle", json!({})).await?;
    sandbox.apply_policy("hasty", json!({"replacement": {"maxAge": "1m"}})).await?;
    sandbox.aws.deny("autoscaling:DescribeLifecycleHooks");

    sandbox.aws.scale_in(&drained.instance);
    sandbox.aws.send(messages::spot(&missed.instance).aged(Duration::from_secs(118)));
    sandbox
        .aws
        .send(messages::capacity_reservation(&at_risk.instance, jiff::Timestamp::now() + Duration::from_mins(9)));
    sandbox.aws.send("not a notice");

    sandbox.expect_vacated(&drained).await?;
    let missed = async || Ok(vacate.metrics().await?.count("vacate_missed_deadlines_total", &[]) == 1);
    sandbox.eventually("a deadline is missed", missed).await
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_alphanumeric() && !matches!(character, '_' | ':'))
}

/// Each metric in a scrape, with its labels, type and help text.
fn table(scrape: &str) -> String {
    let comments = |start| scrape.lines().filter_map(move |line| line.strip_prefix(start)?.split_once(' '));
    let row = |((name, help), (_, kind)): ((&str, &str), (&str, &str))| {
        let name = format!("{name}{}", if kind == "counter" { "_total" } else { "" });
        let series = format!("{name}{}{{", if kind == "histogram" { "_count" } else { "" });
        let pairs = scrape.lines().filter_map(|line| line.strip_prefix(&series)).flat_map(|rest| rest.split("\","));
        let labels = pairs.filter_map(|pair| Some(pair.split_once('=')?.0)).filter(|it| !it.starts_with("otel_"));
        let labels = Vec::from_iter(labels.collect::<BTreeSet<_>>()).join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        format!("| `{name}{labels}` | {kind} | {help} |\n")
    };
    let rows: BTreeSet<_> = comments("# HELP ").zip(comments("# TYPE ")).map(row).collect();
    format!("| Metric | Type | Meaning |\n|---|---|---|\n{}", String::from_iter(rows))
}
