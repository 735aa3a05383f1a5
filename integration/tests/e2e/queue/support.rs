//! Ways to hold a drain still, and to see what the controller makes of it.

use std::time::Duration;

use vacate_sandbox::{Budget, Controller, Event, Result, Sandbox, Worker};

pub const RECORD: &str = "vacate.dev/record";
pub const VISIBILITY: &str = "SQS_MSG_VISIBILITY_TIMEOUT_SEC";
/// Long enough for a wrong step to show, since a right one takes milliseconds.
pub const A_WHILE: Duration = Duration::from_secs(1);

/// Adds a Node with one pod.
pub async fn node_with_pod(sandbox: &Sandbox, pod: &str) -> Result<Worker> {
    let node = sandbox.add_node().await?;
    sandbox.add_pod(pod, &node).await?;
    Ok(node)
}

/// Adds a Node with one pod, which a budget of the same name protects until it is removed.
pub async fn node_with_protected_pod(sandbox: &Sandbox, pod: &str) -> Result<Worker> {
    let node = node_with_pod(sandbox, pod).await?;
    sandbox.add_budget(pod, Budget::MinAvailable(1)).await?;
    Ok(node)
}

/// Waits until a metric is at least `least`.
pub async fn wait_metric(
    sandbox: &Sandbox,
    vacate: &Controller,
    name: &str,
    labels: &[(&str, &str)],
    least: i64,
) -> Result<()> {
    let reached = async || Ok(vacate.metrics().await?.count(name, labels) >= least);
    sandbox.eventually(&format!("{name}{labels:?} reaches {least}"), reached).await
}

/// Waits until so many notices have had this outcome.
pub async fn wait_notices(sandbox: &Sandbox, vacate: &Controller, outcome: &str, least: i64) -> Result<()> {
    wait_metric(sandbox, vacate, "vacate_notices_total", &[("outcome", outcome)], least).await
}

/// Waits until the controller has asked EC2 about so many Nodes.
pub async fn wait_instances_known(sandbox: &Sandbox, vacate: &Controller, least: i64) -> Result<()> {
    wait_metric(sandbox, vacate, "vacate_instances_known", &[], least).await
}

pub async fn wait_log(sandbox: &Sandbox, vacate: &Controller, text: &str) -> Result<()> {
    sandbox.eventually(&format!("the log says `{text}`"), async || Ok(vacate.logs().contains(text))).await
}

/// Waits until a message has been delivered so many times.
pub async fn wait_received(sandbox: &Sandbox, message: &str, times: u32) -> Result<()> {
    let received = Event::MessageReceived { id: message.to_owned(), count: times };
    sandbox.wait_for(&format!("{message} is received {times} times"), |event| *event == received).await.map(drop)
}

/// Checks that the instance's hook goes on waiting.
pub async fn expect_hook_waits(sandbox: &Sandbox, node: &Worker) -> Result<()> {
    sandbox.expect_hook_held(node, A_WHILE).await
}
