//! Starting a node's process, and reading what it has left on the Node.

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::Value;
use vacate_sandbox::{Controller, ControllerBuilder, Event, Result, Sandbox, Worker, metadata::Item};

pub const LIFECYCLE: &str = "--enable-asg-lifecycle-draining";
pub const MONITORING: &str = "--enable-rebalance-monitoring";
pub const DRAINING: &str = "--enable-rebalance-draining";

/// The process of a node.
pub fn daemon<'a>(sandbox: &'a Sandbox, node: &Worker, flags: &[&str]) -> ControllerBuilder<'a> {
    sandbox.controller().imds(node).args(flags)
}

/// The service tells the time in whole seconds.
pub fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::constant(Timestamp::now().as_second() + seconds, 0)
}

pub fn in_hours(hours: i64) -> Timestamp {
    in_seconds(hours * 3600)
}

/// Gives a node its two minutes' warning.
pub fn interrupt(sandbox: &Sandbox, node: &Worker) {
    sandbox.metadata(node).interrupt(in_seconds(120));
}

/// Waits until what an item says now has been read, and has had a poll's interval to take effect.
pub async fn wait_read(sandbox: &Sandbox, node: &Worker, item: Item) -> Result<()> {
    sandbox.wait_polls(node, item, 2).await
}

/// The taints with NTH's prefix, as `rest of the key=value:effect`, sorted.
pub async fn taints(sandbox: &Sandbox, node: &Worker) -> Result<Vec<String>> {
    let all = sandbox.node(node).await?.spec.and_then(|spec| spec.taints).unwrap_or_default();
    let nths = all.into_iter().filter_map(|taint| {
        let kind = taint.key.strip_prefix("aws-node-termination-handler/")?;
        Some(format!("{kind}={}:{}", taint.value.unwrap_or_default(), taint.effect))
    });
    let mut taints: Vec<_> = nths.collect();
    taints.sort();
    Ok(taints)
}

/// Waits until the Node's reasons are exactly these, in any order. Each is like `imds rebalance open`.
pub async fn wait_reasons(sandbox: &Sandbox, node: &Worker, expected: &[&str]) -> Result<()> {
    let in_words =
        |reason: &Value| ["mode", "kind", "stage"].map(|field| reason[field].as_str().unwrap_or("queue")).join(" ");
    let mut expected = expected.to_vec();
    expected.sort_unstable();
    let reached = async || {
        let record = sandbox.record(node).await?;
        let mut reasons: Vec<_> = record["reasons"].as_array().into_iter().flatten().map(in_words).collect();
        reasons.sort();
        ensure!(reasons == expected, "the record is {record}");
        Ok(true)
    };
    sandbox.eventually(&format!("the reasons of {} are {expected:?}", node.name), reached).await
}

/// How often a Node has been cordoned.
pub async fn cordons(sandbox: &Sandbox, worker: &Worker) -> Result<usize> {
    // This brings the journal up to date.
    sandbox.pods_left(worker).await?;
    Ok(sandbox.journal.count(|event| matches!(event, Event::NodeCordoned { node } if *node == worker.name)))
}

/// How many patches of a Node were asked for, refused ones included.
pub fn patches(sandbox: &Sandbox, node: &Worker) -> Result<usize> {
    Ok(sandbox.api_requests("patch", "nodes")?.iter().filter(|request| request.name == node.name).count())
}

/// Checks that a Node was never so much as patched.
pub async fn expect_unmarked(sandbox: &Sandbox, node: &Worker) -> Result<()> {
    ensure!(patches(sandbox, node)? == 0, "{} was patched\n{}", node.name, sandbox.report());
    sandbox.expect_untouched(node).await
}

/// How many polls a monitor, such as `SPOT_ITN`, has counted as failed.
pub async fn failed_polls(vacate: &Controller, kind: &str) -> Result<i64> {
    Ok(vacate.metrics().await?.count("events_error_total", &[("event_error_where", &format!("{kind}_MONITOR"))]))
}

/// Checks that an id is a prefix and a SHA-256, and returns it.
#[track_caller]
pub fn hashed_id<'a>(id: &'a Value, prefix: &str) -> &'a str {
    let id = id.as_str().unwrap_or_default();
    let hash = id.strip_prefix(prefix).unwrap_or_default();
    assert!(hash.len() == 64 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()), "{id}");
    id
}
