//! Whole rolls, through crashes and bad images.

use std::{collections::HashSet, time::Duration};

use futures::future::try_join_all;
use serde_json::json;
use vacate_sandbox::{
    Budget, Controller, ControllerBuilder, Event, Result, Sandbox, Worker,
    aws::{Capacity, Fault, GROUP, Image},
    messages,
};

use super::{
    gatekeeper::{Gatekeeper, STAGES},
    support::*,
};
use crate::queue::support::VISIBILITY;

const ENTER_STANDBY: &str = "autoscaling:EnterStandby";
const TERMINATE: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";
const COMPLETE: &str = "autoscaling:CompleteLifecycleAction";

/// Kills the controller, lets `meanwhile` take away what held it, and starts another.
async fn crash(
    vacate: &mut Controller,
    again: &ControllerBuilder<'_>,
    meanwhile: impl AsyncFnOnce() -> Result<()>,
) -> Result<()> {
    vacate.kill();
    meanwhile().await?;
    *vacate = again.start().await?;
    Ok(())
}

/// [`crash`] once a call that hangs has been made.
async fn crash_in(sandbox: &Sandbox, vacate: &mut Controller, again: &ControllerBuilder<'_>, call: &str) -> Result<()> {
    sandbox.eventually(&format!("{call} is called"), async || Ok(sandbox.aws.calls(call) > 0)).await?;
    vacate.kill();
    sandbox.aws.recover(call);
    *vacate = again.start().await?;
    Ok(())
}

/// Kills the controller at a gate, which the next one finds open.
async fn crash_at(
    gates: &Gatekeeper,
    vacate: &mut Controller,
    again: &ControllerBuilder<'_>,
    stage: &str,
) -> Result<()> {
    vacate.kill();
    gates.open(stage);
    *vacate = again.start().await?;
    Ok(())
}

/// Loses a spot instance, and then another to a lower desired capacity.
async fn lose_two(sandbox: &Sandbox, spot: &Worker) -> Result<()> {
    sandbox.aws.send(messages::spot(&spot.instance));
    sandbox.expect_vacated(spot).await?;
    sandbox.aws.reclaim(&spot.instance);
    let count = |is_it: fn(&Event) -> bool| sandbox.journal.count(is_it);
    sandbox.eventually("it is replaced", async || Ok(count(|it| matches!(it, Event::NodeJoined { .. })) == 16)).await?;
    sandbox.aws.set_desired(GROUP, 11);
    sandbox
        .eventually("one more ends", async || Ok(count(|it| matches!(it, Event::InstanceTerminated { .. })) == 2))
        .await?;
    sandbox.wait_queue_empty().await
}

#[tokio::test]
async fn twelve_nodes_roll_through_a_crash_in_each_phase_a_spot_interruption_and_a_scale_in() -> Result<()> {
    let (sandbox, old) = start(12).await?;
    sandbox.add_deployment("web", 12).await?;
    sandbox.add_budget("web", Budget::MaxUnavailable(2)).await?;
    let gates = Gatekeeper::start().await?;
    apply(&sandbox, on_drift("25%", json!({"gates": gates.gates(&STAGES)}))).await?;
    let again = &sandbox.policy_controller().env(VISIBILITY, "2").env("MAX_PARALLEL_ROLLS", "1");
    let vacate = &mut again.start().await?;
    wait_counts(&sandbox, json!({"nodes": 12, "outdated": 0, "allowedDisruptions": 3})).await?;
    sandbox.revoke("nodes", "patch").await?;
    sandbox.aws.inject(ENTER_STANDBY, Fault::Hang);
    sandbox.aws.inject(TERMINATE, Fault::Hang);

    let version = release(&sandbox, Image { boots_in: Duration::from_millis(500), ..Image::default() });

    wait_phase(&sandbox, 3, "Admitted").await?;
    crash(vacate, again, async || sandbox.grant("", "nodes", &["patch"]).await).await?;
    crash_in(&sandbox, vacate, again, ENTER_STANDBY).await?;
    sandbox.wait_for("one is in Standby", |event| matches!(event, Event::StandbyEntered { .. })).await?;
    crash(vacate, again, async || Ok(())).await?;

    let batch = wait_phase(&sandbox, 3, "BeforeDrain").await?;
    let zones: HashSet<_> = batch.iter().map(|worker| sandbox.aws.instance(&worker.instance).zone).collect();
    assert_eq!(zones.len(), 3);
    sandbox.add_pod("slow", &batch[0]).held().await?;
    crash_at(&gates, vacate, again, "beforeDrain").await?;
    // An eviction that is cut off half way can hold its place in the app's budget for two minutes.
    let only_slow = async || Ok(try_join_all(batch.iter().map(|it| sandbox.pods_left(it))).await?.concat() == ["slow"]);
    sandbox.eventually("only one pod is left", only_slow).await?;
    sandbox.wait_evicted("slow").await?;
    crash(vacate, again, async || sandbox.release("slow").await).await?;

    wait_phase(&sandbox, 3, "AfterDrain").await?;
    expect_replaced_first(&sandbox, 12, Duration::ZERO)?;
    lose_two(&sandbox, old.iter().find(|worker| !batch.contains(worker)).expect("nine are left")).await?;
    let (scaled_in, hooks) = (sandbox.journal.now(), sandbox.aws.calls(COMPLETE));
    sandbox.aws.inject(COMPLETE, Fault::Hang);
    crash_at(&gates, vacate, again, "afterDrain").await?;
    crash_in(&sandbox, vacate, again, TERMINATE).await?;
    sandbox.eventually("its own hook is due", async || Ok(sandbox.aws.calls(COMPLETE) > hooks)).await?;
    crash_in(&sandbox, vacate, again, COMPLETE).await?;
    wait_phase(&sandbox, 3, "AfterTermination").await?;
    assert_eq!(put_in_standby(&sandbox).len(), 3);
    crash_at(&gates, vacate, again, "afterTermination").await?;

    wait_rolled(&sandbox, version).await?;
    assert_eq!(sandbox.aws.capacity(GROUP).desired, 11);
    assert_eq!((most_at_once(&sandbox), retired(&sandbox).len()), (3, 10), "{}", sandbox.report());
    assert!(sandbox.journal.fewest_ready("web", 12) >= 10 && sandbox.journal.deleted().is_empty());
    expect_replaced_first(&sandbox, 11, scaled_in)?;
    expect_clean_terminations(&sandbox)?;
    sandbox.wait_queue_empty().await
}

#[tokio::test]
async fn an_image_that_never_joins_halts_a_roll_with_nothing_drained_until_it_is_mended() -> Result<()> {
    let fixed = Some(Capacity { min: 4, desired: 4, max: 4 });
    let (sandbox, old) = start_with(4, |group| group.capacity = fixed).await?;
    sandbox.add_deployment("web", 4).await?;
    apply(&sandbox, on_drift(2, json!({"readyTimeout": "2s"}))).await?;
    release(&sandbox, Image::never_joins());
    let _vacate = sandbox.policy_controller().start().await?;

    assert!(wait_reason(&sandbox, "Halted", "ReplacementNotReady").await?.contains("Standby"));
    expect_standstill(&sandbox).await?;
    assert_eq!(put_in_standby(&sandbox).len(), 2);
    expect_all_untouched(&sandbox, &old).await?;

    wait_rolled(&sandbox, release(&sandbox, Image::default())).await?;
    assert_eq!(Some(sandbox.aws.capacity(GROUP)), fixed);
    expect_replaced_first(&sandbox, 4, Duration::ZERO)?;
    expect_clean_terminations(&sandbox)
}

#[tokio::test]
async fn an_image_that_is_never_ready_costs_terminate_first_one_batch_until_it_is_mended() -> Result<()> {
    let (sandbox, _) = start_with(4, |group| group.hooks.clear()).await?;
    apply(&sandbox, on_drift(2, json!({"order": "TerminateFirst", "readyTimeout": "2s"}))).await?;
    release(&sandbox, Image::not_ready());
    let _vacate = sandbox.policy_controller().start().await?;

    wait_reason(&sandbox, "Halted", "ReplacementNotReady").await?;
    expect_standstill(&sandbox).await?;
    assert_eq!(retired(&sandbox).len(), 2);
    assert_eq!(sandbox.journal.count(|event| matches!(event, Event::NodeCordoned { .. })), 2);

    wait_rolled(&sandbox, release(&sandbox, Image::default())).await?;
    assert_eq!((put_in_standby(&sandbox).len(), retired(&sandbox).len()), (0, 6));
    expect_clean_terminations(&sandbox)
}
