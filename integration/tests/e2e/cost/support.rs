//! Groups of different instance types under one policy.

use serde_json::{Value, json};
use vacate_sandbox::{
    Controller, Event, Result, Sandbox, Worker,
    aws::{GROUP, Group, Image},
};

pub use crate::{
    capacity::support::{events, wait_ready},
    queue::support::A_WHILE,
    scale_down::support::*,
};

pub const CHEAP: &str = "cheap";
pub const LAUNCH: &str = "autoscaling:LaunchInstances";

/// A sandbox in which [`GROUP`] has nodes of one type, in one zone.
pub async fn start(size: usize, kind: &'static str) -> Result<(Sandbox, Vec<Worker>)> {
    let sandbox = Sandbox::start().await?;
    let workers = sandbox.add_group_of(GROUP, size, Image::of_type(kind), |group| group.zones.truncate(1)).await?;
    sandbox.install_policies().await?;
    sandbox.grant_pod_cache().await?;
    Ok((sandbox, workers))
}

/// Adds [`CHEAP`], which is empty.
pub async fn add_cheap(sandbox: &Sandbox, image: Image, edit: impl FnOnce(&mut Group)) -> Result<()> {
    let edit = |group: &mut Group| {
        group.zones.truncate(1);
        edit(group);
    };
    sandbox.add_group_of(CHEAP, 0, image, edit).await.map(drop)
}

/// A spec for both groups that replaces nodes, with no wait and the default budget.
pub fn replacing() -> Value {
    let terms = json!({"when": "Balanced", "replaceWithCheaper": true, "after": "0s", "settleTime": "1s"});
    json!({"groups": {"names": [GROUP, CHEAP]}, "scaleDown": terms})
}

pub async fn run(sandbox: &Sandbox) -> Result<Controller> {
    sandbox.policy_controller().env("EMIT_KUBERNETES_EVENTS", "true").start().await
}

pub async fn wait_metric(
    sandbox: &Sandbox,
    vacate: &Controller,
    name: &str,
    labels: &[(&str, &str)],
    value: f64,
) -> Result<()> {
    let has = async || Ok(vacate.metrics().await?.value(name, labels).is_some_and(|it| (it - value).abs() < 1e-9));
    sandbox.eventually(&format!("{name}{labels:?} is {value}"), has).await
}

pub async fn wait_event(sandbox: &Sandbox, reason: &str, words: &str) -> Result<()> {
    let told = async || {
        Ok(events(sandbox, reason).await?.iter().filter_map(|it| it.message.as_ref()).any(|it| it.contains(words)))
    };
    sandbox.eventually(&format!("a {reason} Event says `{words}`"), told).await
}

pub async fn wait_passed_over(sandbox: &Sandbox, words: &str) -> Result<()> {
    let says =
        |group: &Value| group["name"] == CHEAP && group["passedOver"].as_str().is_some_and(|it| it.contains(words));
    let what = format!("{CHEAP} is passed over: {words}");
    wait_status(sandbox, POLICY, &what, |status| list(status, "groups").iter().any(says)).await.map(drop)
}

/// How many instances `LaunchInstances` has launched, or tried to.
pub fn launches(sandbox: &Sandbox) -> usize {
    sandbox.journal.count(|event| matches!(event, Event::LaunchRequested { .. }))
}

/// Checks that for a while nothing is launched or disrupted, and that the groups are then of these sizes.
pub async fn expect_rest(sandbox: &Sandbox, sizes: [usize; 2]) -> Result<()> {
    wait_counts(sandbox, json!({"inProgress": [], "moves": null})).await?;
    let before = launches(sandbox);
    expect_standstill(sandbox).await?;
    assert_eq!(launches(sandbox), before);
    assert_eq!([GROUP, CHEAP].map(|group| sandbox.aws.capacity(group).desired), sizes);
    assert_eq!([GROUP, CHEAP].map(|group| sandbox.workers(group).len()), sizes);
    Ok(())
}
