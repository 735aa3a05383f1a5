//! The alert rules, on made-up series.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;
use vacate_sandbox::tools;

use crate::helm::chart::{CHART, chart_file, items, offline, path, read, run};

const CASES: &str = "integration/tests/e2e/monitoring/alert-cases.yaml";

/// The alerting and recording rules.
pub fn rules() -> Result<Vec<Value>> {
    Ok(items(&chart_file("monitoring/alerts.yaml")?["groups"])
        .flat_map(|group| items(&group["rules"]))
        .cloned()
        .collect())
}

#[test]
fn each_alert_fires_when_it_should_and_not_otherwise() -> Result<()> {
    let promtool = tools::find("promtool")?;
    run(offline(&promtool).args(["check", "rules"]).arg(path(CHART).join("monitoring/alerts.yaml")))?;
    run(offline(&promtool).args(["test", "rules"]).arg(path(CASES))).map(drop)
}

#[test]
fn each_alert_has_a_case_and_a_runbook_entry() -> Result<()> {
    let (rules, cases, page) = (rules()?, read(CASES)?, read("docs/monitoring.md")?);
    let alerts: BTreeSet<_> = rules.iter().filter_map(|rule| rule["alert"].as_str()).collect();
    assert_eq!(page.lines().filter_map(|line| line.strip_prefix("### ")).collect::<BTreeSet<_>>(), alerts);
    for alert in alerts {
        assert!(cases.contains(&format!("alertname=\"{alert}\"")), "{alert} never fires in {CASES}");
        let entry = page.split(&format!("### {alert}\n")).nth(1).unwrap_or_default();
        assert!(entry.starts_with("\n```sh\n"), "the runbook for {alert} does not start with a command");
    }
    for rule in &rules {
        let url = rule["alert"].as_str().map(|alert| format!("docs/monitoring.md#{}", alert.to_lowercase()));
        assert_eq!(rule["annotations"]["runbook_url"].as_str(), url.as_deref());
    }
    Ok(())
}
