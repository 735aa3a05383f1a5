//! What the tests of all stages need.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{Api, api::ListParams};
use serde_json::{Value, json};
use vacate_sandbox::{Controller, ControllerBuilder, Entry, Event, Result, Sandbox, Worker, aws::Transition, messages};

use crate::queue::support::RECORD;

/// Long enough for a controller that is not going to wait to show it.
pub const A_WHILE: Duration = Duration::from_millis(1500);

/// A controller that emits Events, and whose messages soon come back if it dies.
pub fn controller<'a>(sandbox: &'a Sandbox, flags: &[&str]) -> ControllerBuilder<'a> {
    sandbox.controller().env("EMIT_KUBERNETES_EVENTS", "true").env("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "3").args(flags)
}

/// Sends a spot warning that has used up some of its 120 s. Returns when it was sent, on the journal's scale.
pub fn warn_late(sandbox: &Sandbox, node: &Worker, seconds: u64) -> Duration {
    let sent = sandbox.journal.now();
    sandbox.aws.send(messages::spot(&node.instance).aged(Duration::from_secs(seconds)));
    sent
}

/// Starts a scale-in, and announces its hook as if that had been some of its 300 s ago.
pub fn scale_in_late(sandbox: &Sandbox, node: &Worker, seconds: u64) {
    let action = sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate);
    sandbox.aws.send(messages::hook(&action).aged(Duration::from_secs(seconds)));
}

/// Makes it look as if the Node's record had been written that much earlier. No controller may be running.
pub async fn backdate_record(sandbox: &Sandbox, node: &Worker, by: Duration) -> Result<()> {
    let mut record = sandbox.record(node).await?;
    backdate(&mut record, by);
    sandbox.patch_node(node, json!({"metadata": {"annotations": {RECORD: record.to_string()}}})).await
}

/// Moves back every timestamp in a document.
pub fn backdate(value: &mut Value, by: Duration) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| backdate(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| backdate(field, by)),
        Value::String(text) => {
            if let Ok(time) = text.parse::<Timestamp>() {
                *text = (time - by).to_string();
            }
        }
        _ => {}
    }
}

/// Waits until the record, the log and an Event all name what a drain waits for.
pub async fn expect_named(sandbox: &Sandbox, vacate: &Controller, node: &Worker, words: &str) -> Result<()> {
    sandbox.wait_blocked(node, words).await?;
    wait_event(sandbox, node, "DrainBlocked", words).await?;
    let logged = async || Ok(vacate.logs().lines().any(|line| line.contains("held up") && line.contains(words)));
    sandbox.eventually(&format!("the log names {words}"), logged).await
}

/// The messages of a Node's Events with one reason.
pub async fn events(sandbox: &Sandbox, node: &Worker, reason: &str) -> Result<Vec<String>> {
    let wanted = ListParams::default().fields(&format!("involvedObject.name={},reason={reason}", node.name));
    let events = Api::<v1::Event>::default_namespaced(sandbox.client.clone()).list(&wanted).await?;
    Ok(events.into_iter().filter_map(|event| event.message).collect())
}

pub async fn wait_event(sandbox: &Sandbox, node: &Worker, reason: &str, words: &str) -> Result<()> {
    let emitted = async || Ok(events(sandbox, node, reason).await?.iter().any(|message| message.contains(words)));
    sandbox.eventually(&format!("{} has an Event {reason} with {words}", node.name), emitted).await
}

/// Checks that none of these pods is told to stop for [a while](A_WHILE).
pub async fn expect_running(sandbox: &Sandbox, pods: &[&str]) -> Result<()> {
    let running = async || Ok(pods.iter().all(|pod| departure(sandbox, pod).is_none()));
    sandbox.consistently(A_WHILE, &format!("{pods:?} keep running"), running).await
}

fn departure(sandbox: &Sandbox, name: &str) -> Option<Entry> {
    sandbox
        .journal
        .find(|it| matches!(it, Event::PodEvicted { pod, .. } | Event::PodDeleted { pod, .. } if pod == name))
}

/// Waits until a pod is deleted without an eviction. Returns when that was, and its grace period.
pub async fn wait_deleted(sandbox: &Sandbox, name: &str) -> Result<(Duration, i64)> {
    sandbox.eventually(&format!("{name} is told to stop"), async || Ok(departure(sandbox, name).is_some())).await?;
    match departure(sandbox, name).context("the journal lost an entry")? {
        Entry { at, event: Event::PodDeleted { grace_seconds, .. }, .. } => Ok((at, grace_seconds)),
        _ => anyhow::bail!("{name} was evicted\n{}", sandbox.report()),
    }
}

/// How often the controller has made a call, such as `get replicasets`.
pub async fn calls(vacate: &Controller, action: &str) -> Result<i64> {
    Ok(vacate.metrics().await?.count("vacate_api_requests_total", &[("action", action)]))
}

/// Checks that the log has one warning that the action is denied, however often it was tried.
pub fn assert_warned_once(vacate: &Controller, action: &str) {
    let logs = vacate.logs();
    assert_eq!(logs.matches(&format!("{action} is denied")).count(), 1, "{logs}");
}
