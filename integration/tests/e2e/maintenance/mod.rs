//! Scheduled maintenance, and restoring nodes.

mod announcements;
mod lead_time;
mod restoring;
mod returning;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use vacate_sandbox::{
    ControllerBuilder, Event, Result, Sandbox, Worker,
    messages::{self, Message},
};

const HOUR: Duration = Duration::from_hours(1);

/// A start that is so many hours away. AWS schedules in whole seconds.
fn in_hours(hours: u32) -> Timestamp {
    Timestamp::from_second((Timestamp::now() + HOUR * hours).as_second()).unwrap()
}

/// AWS Health's announcement of a reboot.
fn announcement(nodes: &[&Worker], start: Timestamp) -> Message {
    let ids: Vec<_> = nodes.iter().map(|node| node.instance.as_str()).collect();
    messages::health(&ids, "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED", start)
}

/// A controller that asks EC2 for maintenance all the time.
fn polling(sandbox: &Sandbox) -> ControllerBuilder<'_> {
    sandbox.controller().env("MAINTENANCE_POLL_INTERVAL", "200ms")
}

/// Waits until what EC2 lists now has been read and dealt with.
async fn wait_polled(sandbox: &Sandbox) -> Result<()> {
    let polls = || sandbox.aws.calls("ec2:DescribeInstanceStatus");
    let before = polls();
    sandbox.eventually("EC2 has been polled again", async || Ok(polls() >= before + 3)).await
}

/// The reasons in a Node's record.
async fn reasons(sandbox: &Sandbox, node: &Worker) -> Result<Vec<Value>> {
    Ok(sandbox.record(node).await?["reasons"].as_array().cloned().unwrap_or_default())
}

/// Waits until a Node's reasons, oldest first, are at these stages.
async fn wait_stages(sandbox: &Sandbox, node: &Worker, stages: &[&str]) -> Result<()> {
    let reached = async || Ok(reasons(sandbox, node).await?.iter().map(|reason| &reason["stage"]).eq(stages));
    sandbox.eventually(&format!("the reasons of {} are {stages:?}", node.name), reached).await
}

/// How often a Node has been cordoned.
async fn cordons(sandbox: &Sandbox, worker: &Worker) -> Result<usize> {
    // This brings the journal up to date.
    sandbox.pods_left(worker).await?;
    Ok(sandbox.journal.count(|event| matches!(event, Event::NodeCordoned { node } if *node == worker.name)))
}
