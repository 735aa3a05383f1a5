//! Each kind of notice, by each route, alone and together.

use std::time::Duration;

use jiff::Timestamp;
use vacate_sandbox::{
    Event, Result, Sandbox,
    aws::{GROUP, Hook, Transition},
    messages::{self, Message},
};

use super::support::{A_WHILE, node_with_pod, wait_instances_known, wait_metric, wait_notices};

/// Sends a notice straight and by SNS, each for a Node of its own, and expects both to be vacated.
async fn expect_drains(kind: &str, notice: impl Fn(&Sandbox, &str) -> Message) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let straight = node_with_pod(&sandbox, "straight").await?;
    let wrapped = node_with_pod(&sandbox, "wrapped").await?;
    let bystander = node_with_pod(&sandbox, "bystander").await?;
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.send(notice(&sandbox, &straight.instance));
    sandbox.aws.send(notice(&sandbox, &wrapped.instance).via_sns());

    for (node, pod) in [(&straight, "straight"), (&wrapped, "wrapped")] {
        sandbox.expect_vacated(node).await?;
        let cordoned = Event::NodeCordoned { node: node.name.clone() };
        let cordon = sandbox.wait_for("it is cordoned", |event| *event == cordoned).await?;
        assert!(cordon.precedes(&sandbox.wait_evicted(pod).await?));
    }
    assert_eq!(vacate.metrics().await?.count("vacate_notices_total", &[("kind", kind), ("outcome", "drained")]), 2);
    sandbox.expect_untouched(&bystander).await
}

#[tokio::test]
async fn a_spot_warning_drains_its_node() -> Result<()> {
    expect_drains("spot-interruption", |_, id| messages::spot(id)).await
}

#[tokio::test]
async fn a_rebalance_recommendation_drains_its_node() -> Result<()> {
    expect_drains("rebalance", |_, id| messages::rebalance(id)).await
}

#[tokio::test]
async fn a_capacity_reservation_warning_drains_its_node() -> Result<()> {
    let reclaimed = || Timestamp::now() + Duration::from_mins(2);
    expect_drains("capacity-reservation-interruption", |_, id| messages::capacity_reservation(id, reclaimed())).await
}

#[tokio::test]
async fn scheduled_maintenance_drains_its_node() -> Result<()> {
    let start = Timestamp::now() + Duration::from_hours(48);
    expect_drains("scheduled-change", |_, id| messages::health(&[id], "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", start))
        .await
}

#[tokio::test]
async fn a_state_change_drains_its_node() -> Result<()> {
    expect_drains("state-change", |_, id| messages::state_change(id, "stopping")).await
}

#[tokio::test]
async fn a_terminate_hook_from_eventbridge_drains_its_node() -> Result<()> {
    expect_drains("terminate-hook", |sandbox, id| {
        messages::hook(&sandbox.aws.start_lifecycle(id, Transition::Terminate))
    })
    .await
}

#[tokio::test]
async fn a_terminate_hook_from_auto_scaling_drains_its_node() -> Result<()> {
    expect_drains("terminate-hook", |sandbox, id| {
        messages::hook_direct(&sandbox.aws.start_lifecycle(id, Transition::Terminate))
    })
    .await
}

#[tokio::test]
async fn every_way_of_stopping_drains_the_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let _vacate = sandbox.controller().start().await?;
    let mut nodes = Vec::new();

    for action in ["stop", "hibernate"] {
        let node = node_with_pod(&sandbox, action).await?;
        sandbox.aws.send(messages::spot_action(&node.instance, action));
        nodes.push(node);
    }
    for state in ["stopped", "shutting-down", "terminated"] {
        let node = node_with_pod(&sandbox, state).await?;
        sandbox.aws.edit_instance(&node.instance, |instance| instance.state = state);
        sandbox.aws.send(messages::state_change(&node.instance, state));
        nodes.push(node);
    }

    for node in &nodes {
        sandbox.wait_drained(node).await?;
    }
    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.journal.evicted(), ["hibernate", "shutting-down", "stop", "stopped", "terminated"]);
    Ok(())
}

#[tokio::test]
async fn a_message_about_two_instances_is_deleted_when_both_are_drained() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let quick = node_with_pod(&sandbox, "quick").await?;
    let slow = sandbox.add_node().await?;
    sandbox.add_pod("slow", &slow).held().await?;
    let vacate = sandbox.controller().start().await?;

    let (code, start) = ("AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED", Timestamp::now() + Duration::from_hours(48));
    sandbox.aws.send(messages::health(&[&quick.instance, &slow.instance], code, start));
    wait_notices(&sandbox, &vacate, "drained", 1).await?;
    sandbox.consistently(A_WHILE, "the message stays", async || Ok(sandbox.aws.queue_len() == 1)).await?;
    sandbox.release("slow").await?;

    sandbox.expect_vacated(&quick).await?;
    sandbox.expect_vacated(&slow).await
}

#[tokio::test]
async fn four_notices_shuffled_and_duplicated_give_one_drain_and_one_completed_hook() -> Result<()> {
    const SEEDS: u8 = 8;
    let sandbox = Sandbox::start().await?;
    let vacate = sandbox.controller().start().await?;

    for seed in 0..SEEDS {
        sandbox.journal.note(format!("seed {seed}"));
        let mut random = fastrand::Rng::with_seed(seed.into());
        let (node, pod) = (sandbox.add_node().await?, format!("web-{seed}"));
        sandbox.add_pod(&pod, &node).held().await?;
        let id = &node.instance;
        let action = sandbox.aws.start_lifecycle(id, Transition::Terminate);
        let four = [
            messages::rebalance(id),
            messages::spot(id),
            messages::hook(&action),
            messages::state_change(id, "shutting-down"),
        ];
        let mut notices = [four.clone(), four].concat();
        notices.push(messages::hook_direct(&action));
        random.shuffle(&mut notices);

        // Some come during the drain, and the others after it.
        let (early, late) = notices.split_at(random.usize(1..=notices.len()));
        for notice in early {
            sandbox.aws.send(notice);
        }
        sandbox.wait_evicted(&pod).await?;
        sandbox.release(&pod).await?;
        sandbox.wait_queue_empty().await?;
        for notice in late {
            sandbox.aws.send(notice);
        }

        sandbox.expect_vacated(&node).await?;
        assert_eq!(sandbox.journal.completed_hooks(id), ["drain"]);
    }

    let metrics = vacate.metrics().await?;
    assert_eq!(metrics.count("vacate_node_outcomes_total", &[]), i64::from(SEEDS), "{}", metrics.text);
    assert_eq!(metrics.count("vacate_evictions_total", &[]), i64::from(SEEDS));
    assert_eq!(sandbox.aws.calls("autoscaling:CompleteLifecycleAction"), usize::from(SEEDS));
    assert_eq!(sandbox.aws.queue_len(), 0);
    Ok(())
}

#[tokio::test]
async fn each_announced_hook_is_completed_and_no_other() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let more = [Hook::terminate("second"), Hook::terminate("backup").foreign()];
    sandbox.aws.edit_group(GROUP, |group| group.hooks.extend(more));
    let node = node_with_pod(&sandbox, "web").await?;
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.completed_hooks(&node.instance), ["drain", "second"]);
    let continued = |event: &Event| matches!(event, Event::HookCompleted { result, .. } if result == "CONTINUE");
    assert_eq!(sandbox.journal.count(continued), 2);
    Ok(())
}

#[tokio::test]
async fn a_node_that_joins_after_its_spot_warning_is_drained_too() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let booting = sandbox.add_node().without_node().await?;
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;
    sandbox.aws.send(messages::spot(&booting.instance));
    wait_notices(&sandbox, &vacate, "no-node", 1).await?;

    let node = sandbox.join(&booting.instance).await?;

    sandbox.wait_cordoned(&node).await?;
    wait_metric(&sandbox, &vacate, "vacate_node_outcomes_total", &[("outcome", "drained")], 1).await
}
