//! Spot warnings whose message never came.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use vacate_sandbox::{
    Controller, ControllerBuilder, Event, Result, Sandbox, Worker,
    aws::{Interruption, NTH_ACTIONS},
};

use crate::queue::support::wait_instances_known;

const POLL: &str = "ec2:DescribeSpotInstanceRequests";

fn polling(sandbox: &Sandbox) -> ControllerBuilder<'_> {
    sandbox.controller().env("SPOT_POLL_INTERVAL", "200ms")
}

/// Waits until what EC2 lists now has been read and dealt with.
async fn wait_polled(sandbox: &Sandbox) -> Result<()> {
    let calls = sandbox.aws.calls(POLL);
    sandbox.eventually("EC2 has been polled again", async || Ok(sandbox.aws.calls(POLL) >= calls + 3)).await
}

/// Adds the Node of a spot instance that has run for an hour, with one pod.
async fn spot_node(sandbox: &Sandbox, pod: &str) -> Result<Worker> {
    let launched = Timestamp::now() - Duration::from_hours(1);
    let node = sandbox.add_node().instance(|it| (it.spot, it.launch_time) = (true, launched)).await?;
    sandbox.add_pod(pod, &node).await?;
    Ok(node)
}

fn lost(code: &'static str) -> Interruption {
    Interruption { code, ..Interruption::default().lost() }
}

fn announcements(vacate: &Controller) -> usize {
    vacate.logs().matches("Adding new event to the event store").count()
}

/// Checks that the node was cordoned once, for one reason with this deadline.
async fn expect_one_drain(sandbox: &Sandbox, worker: &Worker, deadline: Timestamp) -> Result<()> {
    let reasons = sandbox.record(worker).await?["reasons"].take();
    assert_eq!(reasons.as_array().map(Vec::len), Some(1), "{reasons}");
    assert_eq!([&reasons[0]["kind"], &reasons[0]["stage"]], ["spot-interruption", "settled"]);
    assert_eq!(reasons[0]["deadline"], json!(Timestamp::from_second(deadline.as_second())?));
    assert_eq!(sandbox.journal.count(|event| matches!(event, Event::NodeCordoned { node } if *node == worker.name)), 1);
    Ok(())
}

#[tokio::test]
async fn a_lost_warning_drains_by_its_original_deadline_and_the_late_message_adds_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (warned, other) = (spot_node(&sandbox, "web").await?, spot_node(&sandbox, "other").await?);
    // Each request gets a page of its own, and another cluster's is among them.
    let foreign = sandbox.add_node().without_node().group("green").instance(|it| it.spot = true).await?;
    sandbox.aws.interrupt_as(&foreign.instance, Interruption::default().lost());
    let last = spot_node(&sandbox, "last").await?;
    sandbox.aws.set_page_size(1);
    let vacate = polling(&sandbox).start().await?;

    let warning = sandbox.aws.interrupt_as(&warned.instance, Interruption::due_in(Duration::from_secs(90)).lost());
    sandbox.aws.interrupt_as(&last.instance, lost("marked-for-termination"));
    sandbox.wait_settled(&warned).await?;
    sandbox.wait_settled(&last).await?;
    expect_one_drain(&sandbox, &warned, warning.deadline).await?;

    sandbox.aws.send(&warning.message);
    sandbox.wait_queue_empty().await?;
    wait_polled(&sandbox).await?;
    expect_one_drain(&sandbox, &warned, warning.deadline).await?;
    assert_eq!((sandbox.journal.evicted().len(), announcements(&vacate)), (2, 2));
    sandbox.expect_untouched(&other).await
}

#[tokio::test]
async fn polls_add_nothing_to_a_warning_that_came_by_the_queue() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = spot_node(&sandbox, "web").await?;
    let first = sandbox.controller().start().await?;
    let warning = sandbox.aws.interrupt(&node.instance);
    sandbox.expect_vacated(&node).await?;
    first.kill();
    assert_eq!(sandbox.aws.calls(POLL), 0, "polling is off by default");

    let second = polling(&sandbox).start().await?;
    wait_polled(&sandbox).await?;

    expect_one_drain(&sandbox, &node, warning.deadline).await?;
    assert_eq!([&first, &second].map(announcements), [1, 0]);
    Ok(())
}

#[tokio::test]
async fn a_users_stop_and_requests_from_before_a_restart_drain_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (stopped, restarted) = (spot_node(&sandbox, "stopped").await?, spot_node(&sandbox, "restarted").await?);
    let warned = spot_node(&sandbox, "warned").await?;
    let vacate = polling(&sandbox).start().await?;
    // What it remembers of the instances is out of date from here on.
    wait_instances_known(&sandbox, &vacate, 3).await?;

    sandbox.aws.edit_instance(&stopped.instance, |it| it.state = "stopping");
    sandbox.aws.interrupt_as(&stopped.instance, lost("marked-for-stop"));
    sandbox.aws.edit_instance(&restarted.instance, |it| it.launch_time = Timestamp::now());
    sandbox
        .aws
        .interrupt_as(&restarted.instance, Interruption { age: Duration::from_secs(30), ..lost("marked-for-stop") });
    sandbox.aws.interrupt_as(&warned.instance, lost("marked-for-stop"));

    sandbox.wait_settled(&warned).await?;
    wait_polled(&sandbox).await?;
    assert_eq!(sandbox.record(&warned).await?["reasons"][0]["action"], "stop");
    sandbox.expect_untouched(&stopped).await?;
    sandbox.expect_untouched(&restarted).await
}

#[tokio::test]
async fn a_node_that_is_back_from_a_stop_stays_at_work_while_its_request_is_listed() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = spot_node(&sandbox, "web").await?;
    let vacate = polling(&sandbox).start().await?;
    sandbox.aws.interrupt_as(&node.instance, lost("marked-for-stop"));
    sandbox.wait_settled(&node).await?;

    sandbox.reboot(&node).await?;
    sandbox.wait_uncordoned(&node).await?;

    wait_polled(&sandbox).await?;
    assert!(!sandbox.is_cordoned(&node).await?);
    assert_eq!(announcements(&vacate), 1);
    Ok(())
}

#[tokio::test]
async fn a_denied_poll_costs_one_warning_and_no_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.allow_only(NTH_ACTIONS);
    let node = spot_node(&sandbox, "web").await?;
    let vacate = polling(&sandbox).start().await?;
    wait_polled(&sandbox).await?;

    sandbox.aws.interrupt(&node.instance);

    sandbox.expect_vacated(&node).await?;
    assert!(vacate.is_ready().await? && vacate.is_live().await?);
    assert_eq!(vacate.logs().lines().filter(|line| line.contains(POLL)).count(), 1, "{}", vacate.logs());
    Ok(())
}
