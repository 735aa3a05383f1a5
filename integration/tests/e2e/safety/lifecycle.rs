//! Auto Scaling's rarer lifecycle states.

use serde_json::json;
use vacate_sandbox::{
    Result, Sandbox,
    aws::{GROUP, Hook, Image, Transition},
};

use super::{expect_stays_open, wait_new_node};
use crate::{
    policies::support::*,
    queue::support::{node_with_pod, wait_log},
};

#[tokio::test]
async fn a_node_with_a_new_root_volume_is_restored_by_its_launch_hook_or_its_boot() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let [hooked, rebooted] = [node_with_pod(&sandbox, "a").await?, node_with_pod(&sandbox, "b").await?];
    let _vacate = sandbox.controller().env("SWEEP_INTERVAL", "0").start().await?;
    for worker in [&hooked, &rebooted] {
        sandbox.aws.announce_lifecycle(&worker.instance, Transition::ReplaceRootVolume);
        sandbox.expect_vacated(worker).await?;
    }
    let second = jiff::Timestamp::now().as_second();
    sandbox.eventually("the next second begins", async || Ok(jiff::Timestamp::now().as_second() > second)).await?;

    sandbox.aws.announce_lifecycle(&hooked.instance, Transition::LaunchWithNewRootVolume);
    sandbox
        .eventually("it is in service", async || Ok(sandbox.aws.pending_actions(&hooked.instance).is_empty()))
        .await?;
    assert!(!sandbox.is_cordoned(&hooked).await?);

    sandbox.reboot(&rebooted).await?;
    sandbox.wait_uncordoned(&rebooted).await
}

#[tokio::test]
async fn the_sweep_finds_terminate_hooks_in_every_state_and_no_launch_hook() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let mut workers = Vec::new();
    let transitions = [Transition::TerminateToWarmPool, Transition::ReplaceRootVolume, Transition::LaunchToWarmPool];
    for (name, transition) in ["a", "b", "c"].into_iter().zip(transitions) {
        let worker = node_with_pod(&sandbox, name).await?;
        sandbox.aws.start_lifecycle(&worker.instance, transition);
        sandbox.aws.edit_instance(&worker.instance, |it| it.launch_time -= std::time::Duration::from_mins(2));
        workers.push(worker);
    }

    let _vacate = sandbox.controller().env("LIFECYCLE_HOOK_NAMES", "drain,join").start().await?;

    sandbox.expect_vacated(&workers[0]).await?;
    sandbox.expect_vacated(&workers[1]).await?;
    sandbox.wait_drained(&workers[2]).await?;
    crate::queue::support::expect_hook_waits(&sandbox, &workers[2]).await
}

#[tokio::test]
async fn a_retained_instance_is_reported_and_left_to_people() -> Result<()> {
    let (sandbox, old) = start_with(2, |group| {
        let mut hook = Hook::terminate("backup").foreign();
        hook.default_result = "ABANDON";
        (group.hooks, group.retains) = (vec![hook], true);
    })
    .await?;
    apply(&sandbox, on_drift(1, json!({}))).await?;
    release(&sandbox, Image::default());
    let vacate = sandbox.policy_controller().env("SWEEP_INTERVAL", "1s").start().await?;
    sandbox.eventually("one is terminating", async || Ok(!retired(&sandbox).is_empty())).await?;
    let retained = old.iter().find(|worker| worker.instance == retired(&sandbox)[0]).unwrap();

    sandbox.aws.expire_hooks(&retained.instance);

    assert!(wait_reason(&sandbox, "Stranded", "Retained").await?.contains(&retained.name));
    wait_log(&sandbox, &vacate, "The group retains the instance").await?;
    expect_standstill(&sandbox).await?;
    assert_eq!(sandbox.aws.terminate_calls(&retained.instance), 1);
    assert_eq!(put_in_standby(&sandbox).len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_instance_is_neither_drained_nor_released_until_it_is_in_standby() -> Result<()> {
    let (sandbox, old) = start_with(1, |group| group.targets_draining = true).await?;
    apply(&sandbox, on_drift(1, json!({}))).await?;
    release(&sandbox, Image::default());
    let vacate = sandbox.policy_controller().start().await?;
    wait_new_node(&sandbox, GROUP, &old).await?;
    expect_stays_open(&sandbox, &old[0]).await?;

    sandbox.remove_policy(POLICY).await?;
    sandbox.wait_blocked(&old[0], "still changing its state").await?;
    sandbox.aws.edit_group(GROUP, |group| group.targets_draining = false);

    let is_back = async || Ok(sandbox.aws.instance(&old[0].instance).lifecycle_state == "InService");
    sandbox.eventually("it is in service again", is_back).await?;
    assert_eq!(sandbox.aws.calls("autoscaling:ExitStandby"), 1);
    assert!(!vacate.logs().contains("Cannot bring"), "{}", vacate.logs());
    Ok(())
}

#[tokio::test]
async fn a_dead_instance_in_standby_is_reported() -> Result<()> {
    let (sandbox, workers) = start(1).await?;
    sandbox.aws.edit_instance(&workers[0].instance, |instance| instance.lifecycle_state = "Standby");
    apply(&sandbox, json!({"repair": {}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_reason(&sandbox, "Progressing", "InStandby").await?;

    sandbox.aws.reclaim(&workers[0].instance);

    wait_reason(&sandbox, "Stranded", "DeadInStandby").await?;
    assert_eq!(sandbox.controller().args(["status"]).run().await?.status.code(), Some(3));
    Ok(())
}
