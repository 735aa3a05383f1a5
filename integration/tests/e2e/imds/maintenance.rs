//! Scheduled maintenance, and its undoing.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value, json};
use vacate_sandbox::{
    Result, Sandbox,
    metadata::{Fault, Item, maintenance},
};

use super::{receiver::Receiver, support::*};
use crate::{
    queue::support::{RECORD, node_with_pod, node_with_protected_pod},
    stages::support::backdate,
};

const SETTLED: [&str; 1] = ["imds scheduled-change settled"];
const ENDED: [&str; 1] = ["imds scheduled-change ended"];

fn with(entry: &Value, field: &str, value: impl Into<Value>) -> Value {
    let mut entry = entry.clone();
    entry[field] = value.into();
    entry
}

#[tokio::test]
async fn maintenance_that_is_cancelled_completed_or_unlisted_is_undone_once_and_no_further() -> Result<()> {
    let sandbox = &Sandbox::start().await?;
    let case = async |(state, was_cordoned): (Option<&str>, bool)| {
        let (node, receiver) = (sandbox.add_node().await?, Receiver::start().await?);
        let cordon = async |cordoned| sandbox.patch_node(&node, json!({"spec": {"unschedulable": cordoned}})).await;
        cordon(was_cordoned).await?;
        // The day of the month has one digit.
        let start = "2100-01-02T09:00:43Z".parse()?;
        let (metadata, entry) = (sandbox.metadata(&node), maintenance("system-reboot", start));
        metadata.list_maintenance(&[&entry]);
        let _vacate = daemon(sandbox, &node, &["--taint-node"]).envs(receiver.settings()).start().await?;

        let post = receiver.wait_for(sandbox, "drained").await?;
        let id = entry["EventId"].as_str().unwrap_or_default();
        let description = "system-reboot will occur between 2 Jan 2100 09:00:43 GMT and 2 Jan 2100 11:00:43 GMT \
            because scheduled reboot\n";
        assert_eq!(
            ["id", "kind", "monitor", "state", "description"].map(|field| &post[field]),
            [id, "SCHEDULED_EVENT", "SCHEDULED_EVENT_MONITOR", "active", description]
        );
        assert_eq!(post["end"], start.as_second() + 7200);
        assert_eq!(taints(sandbox, &node).await?, [format!("scheduled-maintenance={id}:NoSchedule")]);

        let finished = state.map(|state| with(&entry, "State", state));
        metadata.list_maintenance(&Vec::from_iter(&finished));

        wait_reasons(sandbox, &node, &ENDED).await?;
        assert_eq!((sandbox.is_cordoned(&node).await?, taints(sandbox, &node).await?), (was_cordoned, vec![]));
        receiver.wait_for(sandbox, "restored").await?;
        // NTH lifts any cordon at each poll that finds a finished entry.
        cordon(true).await?;
        wait_read(sandbox, &node, Item::Maintenance).await?;
        assert!(sandbox.is_cordoned(&node).await?);
        assert_eq!(receiver.outcomes(), ["drained", "restored"]);
        anyhow::Ok(())
    };

    let cases = [(Some("canceled"), false), (Some("completed"), false), (None, false), (Some("canceled"), true)];
    try_join_all(cases.map(case)).await.map(drop)
}

#[tokio::test]
async fn a_bad_entry_costs_only_itself_and_no_doubtful_answer_withdraws_maintenance() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let (metadata, entry) = (sandbox.metadata(&node), maintenance("instance-stop", in_hours(48)));
    let undated = with(&maintenance("system-reboot", in_hours(24)), "NotBefore", "soon");
    metadata.list_maintenance(&[&undated, &with(&entry, "NotAfter", Value::Null)]);
    let vacate = daemon(&sandbox, &node, &[]).start().await?;
    wait_reasons(&sandbox, &node, &SETTLED).await?;
    assert!(failed_polls(&vacate, "SCHEDULED_EVENT").await? > 0);

    let polled = async || sandbox.wait_polls(&node, Item::Maintenance, 1).await;
    for doubtful in [with(&entry, "EventId", Value::Null), with(&entry, "NotBefore", "soon")] {
        metadata.list_maintenance(&[&doubtful]);
        polled().await?;
    }
    metadata.remove(Item::Maintenance);
    polled().await?;
    metadata.set(Item::Maintenance, "");
    polled().await?;
    metadata.fail(Item::Maintenance, Fault::Status(503));
    metadata.list_maintenance(&[]);
    wait_read(&sandbox, &node, Item::Maintenance).await?;
    wait_reasons(&sandbox, &node, &SETTLED).await?;
    assert_eq!(cordons(&sandbox, &node).await?, 1);

    metadata.recover();
    sandbox.wait_uncordoned(&node).await
}

#[tokio::test]
async fn a_restart_resumes_and_a_reboot_restores_until_a_listed_event_is_about_to_start() -> Result<()> {
    let sandbox = &Sandbox::start().await?;
    let case = async |pod: &str, starts_in: i64, drains_again: bool| {
        let node = node_with_protected_pod(sandbox, pod).await?;
        sandbox.metadata(&node).list_maintenance(&[&maintenance("instance-reboot", in_seconds(starts_in))]);
        let daemon = daemon(sandbox, &node, &["--taint-node"]);
        let vacate = daemon.start().await?;
        sandbox.wait_blocked(&node, pod).await?;

        vacate.kill();
        sandbox.remove_budget(pod).await?;
        let vacate = daemon.start().await?;
        sandbox.wait_evicted(pod).await?;
        wait_reasons(sandbox, &node, &SETTLED).await?;

        vacate.kill();
        sandbox.reboot(&node).await?;
        let vacate = daemon.start().await?;
        wait_reasons(sandbox, &node, &ENDED).await?;
        assert!(!sandbox.is_cordoned(&node).await? && taints(sandbox, &node).await?.is_empty());

        vacate.kill();
        let vacate = daemon.start().await?;
        wait_read(sandbox, &node, Item::Maintenance).await?;
        assert_eq!(cordons(sandbox, &node).await?, 1);

        // NTH would handle it again after two hours.
        vacate.kill();
        let mut record = sandbox.record(&node).await?;
        for field in ["sent", "since"] {
            backdate(&mut record["reasons"][0][field], Duration::from_hours(3));
        }
        sandbox.patch_node(&node, json!({"metadata": {"annotations": {RECORD: record.to_string()}}})).await?;
        let _vacate = daemon.start().await?;
        if drains_again {
            return sandbox.wait_cordoned(&node).await;
        }
        wait_read(sandbox, &node, Item::Maintenance).await?;
        assert_eq!(cordons(sandbox, &node).await?, 1);
        Ok(())
    };

    tokio::try_join!(case("distant", 48 * 3600, false), case("imminent", 1800, true)).map(drop)
}

#[tokio::test]
async fn maintenance_waits_for_its_lead_time_and_follows_a_change_of_date() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let id = maintenance("system-reboot", in_hours(0))["EventId"].take();
    let schedule = |start| {
        sandbox.metadata(&node).list_maintenance(&[&with(&maintenance("system-reboot", start), "EventId", id.clone())]);
    };
    schedule(in_hours(24));
    let _vacate = daemon(&sandbox, &node, &["--maintenance-lead-time=2h"]).start().await?;
    wait_reasons(&sandbox, &node, &["imds scheduled-change scheduled"]).await?;
    sandbox.expect_untouched(&node).await?;

    let due = in_seconds(5);
    schedule(due + Duration::from_hours(2));
    sandbox.wait_drained(&node).await?;
    assert!(in_seconds(0) >= due);

    schedule(in_hours(72));
    sandbox.wait_uncordoned(&node).await?;
    wait_reasons(&sandbox, &node, &["imds scheduled-change scheduled"]).await
}
