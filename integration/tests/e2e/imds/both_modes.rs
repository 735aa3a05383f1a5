//! A node's own process beside a Deployment in queue mode whose settings differ.

use std::time::Duration;

use anyhow::ensure;
use kube::ResourceExt;
use serde_json::json;
use vacate_sandbox::{
    Budget, Event, Result, Sandbox, Worker,
    aws::Image,
    messages,
    metadata::{Item, maintenance},
};

use super::support::*;
use crate::{
    policies::{gatekeeper::Gatekeeper, support as policies},
    queue::support::{node_with_pod, node_with_protected_pod},
    stages::surge::{OPT_IN, pods_of},
};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Waits until a whole poll interval passes without a patch.
async fn expect_rest(sandbox: &Sandbox, node: &Worker) -> Result<()> {
    let at_rest = async || {
        let before = patches(sandbox, node)?;
        wait_read(sandbox, node, Item::Spot).await?;
        Ok(patches(sandbox, node)? == before)
    };
    sandbox.eventually(&format!("patches of {} cease", node.name), at_rest).await?;
    // A fight that backs off would have its pauses too.
    let patches = patches(sandbox, node)?;
    ensure!(patches <= 40, "{patches} patches\n{}", sandbox.report());
    Ok(())
}

#[tokio::test]
async fn a_hook_is_completed_after_its_delay_through_a_budget_unequal_taints_and_restarts() -> Result<()> {
    const DELAY: Duration = Duration::from_secs(3);
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let daemon = daemon(&sandbox, &node, &[LIFECYCLE, "--taint-node", "--taint-effect=PreferNoSchedule"]);
    let deployment = sandbox.controller().args(["--taint-node", "--exclude-from-load-balancers"]).envs([
        ("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", &*DELAY.as_secs().to_string()),
        ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "2"),
    ]);
    let (local, central) = tokio::try_join!(daemon.start(), deployment.start())?;

    // The node's process comes first, so the Deployment finds a drain under way.
    sandbox.metadata(&node).set(Item::Lifecycle, "Terminated");
    interrupt(&sandbox, &node);
    sandbox.wait_blocked(&node, "db").await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.aws.send(messages::spot(&node.instance));
    let open = [
        "imds scale-in open",
        "imds spot-interruption open",
        "queue terminate-hook open",
        "queue spot-interruption open",
    ];
    wait_reasons(&sandbox, &node, &open).await?;
    expect_rest(&sandbox, &node).await?;
    let marks = taints(&sandbox, &node).await?;
    assert_eq!(marks.len(), 2, "{marks:?}");

    local.kill();
    central.kill();
    let _both = tokio::try_join!(daemon.start(), deployment.start())?;
    expect_rest(&sandbox, &node).await?;
    sandbox.remove_budget("db").await?;

    sandbox.expect_vacated(&node).await?;
    let (evicted, completed) = (sandbox.wait_evicted("db").await?, sandbox.wait_hook_completed(&node).await?);
    assert!(completed.at + Duration::from_millis(500) >= evicted.at + DELAY, "{}", sandbox.report());
    expect_rest(&sandbox, &node).await?;
    assert_eq!((taints(&sandbox, &node).await?, cordons(&sandbox, &node).await?), (marks, 1));
    assert!(sandbox.node(&node).await?.labels().contains_key(EXCLUDED));
    Ok(())
}

#[tokio::test]
async fn a_rebalance_that_is_only_to_cordon_is_drained_by_the_deployment_for_its_own_notice_alone() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let deployment = sandbox.controller().args(["--taint-node", "--rebalance-restore-after=1h"]);
    let (_local, central) =
        tokio::try_join!(async { daemon(&sandbox, &node, &[MONITORING]).start().await }, deployment.start())?;

    // By the Deployment's setting this one would be over.
    sandbox.metadata(&node).recommend_rebalance(in_hours(-2));
    wait_reasons(&sandbox, &node, &["imds rebalance settled"]).await?;
    central.kill();
    let _central = deployment.start().await?;
    expect_rest(&sandbox, &node).await?;
    assert!(sandbox.is_cordoned(&node).await? && taints(&sandbox, &node).await?.is_empty());
    assert!(sandbox.journal.evicted().is_empty());

    sandbox.aws.send(messages::rebalance(&node.instance));
    sandbox.expect_vacated(&node).await?;
    wait_reasons(&sandbox, &node, &["imds rebalance settled", "queue rebalance settled"]).await?;
    expect_rest(&sandbox, &node).await
}

#[tokio::test]
async fn with_unequal_lead_times_the_marks_stay_until_the_last_reason_ends_whichever_that_is() -> Result<()> {
    let sandbox = &Sandbox::start().await?;
    let flags = ["--maintenance-lead-time=2h", "--maintenance-poll-interval=200ms", "--exclude-from-load-balancers"];
    let _central = sandbox.controller().args(flags).start().await?;
    let case = async |pod: &str, lead_time: &str, hours: i64, stages: [&str; 2], first_to_end: &str| {
        let node = node_with_pod(sandbox, pod).await?;
        let at = async |[imds, queue]: [&str; 2]| {
            let reasons = [format!("imds scheduled-change {imds}"), format!("queue scheduled-change {queue}")];
            wait_reasons(sandbox, &node, &[&reasons[0], &reasons[1]]).await?;
            expect_rest(sandbox, &node).await?;
            assert_eq!(sandbox.is_cordoned(&node).await?, [imds, queue].contains(&"settled"), "{pod}");
            anyhow::Ok(())
        };
        let (metadata, start) = (sandbox.metadata(&node), in_hours(hours));
        sandbox.aws.schedule_event(&node.instance, "system-reboot", start);
        let mut entry = maintenance("system-reboot", start);
        entry["EventId"] = sandbox.aws.instance(&node.instance).events[0].id.clone().into();
        metadata.list_maintenance(&[&entry]);
        let _local = daemon(sandbox, &node, &["--taint-node", "--maintenance-lead-time", lead_time]).start().await?;
        at(stages).await?;

        if first_to_end == "imds" {
            metadata.list_maintenance(&[]);
            at(["ended", stages[1]]).await?;
        } else {
            sandbox.aws.cancel_events(&node.instance);
            at([stages[0], "ended"]).await?;
            assert_eq!(taints(sandbox, &node).await?.len(), usize::from(stages[0] == "settled"), "{pod}");
        }
        metadata.list_maintenance(&[]);
        sandbox.aws.cancel_events(&node.instance);

        at(["ended"; 2]).await?;
        assert_eq!((cordons(sandbox, &node).await?, taints(sandbox, &node).await?), (1, vec![]), "{pod}");
        assert!(!sandbox.node(&node).await?.labels().contains_key(EXCLUDED), "{pod}");
        anyhow::Ok(())
    };

    tokio::try_join!(
        case("both-then-queue", "48h", 1, ["settled", "settled"], "imds"),
        case("both-then-imds", "48h", 1, ["settled", "settled"], "queue"),
        case("only-imds-is-due", "48h", 24, ["settled", "scheduled"], "imds"),
        case("only-queue-is-due", "10m", 1, ["scheduled", "settled"], "queue"),
    )
    .map(drop)
}

#[tokio::test]
async fn a_replica_that_both_surge_is_replaced_once_and_is_never_down() -> Result<()> {
    surge_for_both(&[DRAINING], "imds rebalance open").await
}

#[tokio::test]
async fn a_surge_goes_on_when_the_reason_of_the_process_that_began_it_ends() -> Result<()> {
    surge_for_both(&[DRAINING, "--rebalance-restore-after=8s"], "imds rebalance ended").await
}

#[tokio::test]
async fn a_surge_begins_although_the_record_tells_of_the_other_modes_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_deployment("web", 1).annotation(OPT_IN, "true").await?;
    sandbox.add_budget("web", Budget::MinAvailable(1)).await?;
    let spare = sandbox.add_node().await?;
    let _local = daemon(&sandbox, &node, &[DRAINING, "--enable-surge=false"]).start().await?;
    let _central = sandbox.controller().start().await?;
    sandbox.metadata(&node).recommend_rebalance(in_seconds(0));
    sandbox.wait_blocked(&node, "web").await?;

    sandbox.aws.send(messages::spot(&node.instance));

    wait_reasons(&sandbox, &node, &["imds rebalance settled", "queue spot-interruption settled"]).await?;
    assert_eq!((sandbox.journal.fewest_ready("web", 1), sandbox.pods_left(&spare).await?.len()), (1, 1));
    expect_rest(&sandbox, &node).await?;
    assert_eq!(sandbox.record(&node).await?.get("detachedPods"), None);
    Ok(())
}

/// The node's process begins a surge and the Deployment joins it. The replacement has nowhere to go until the first
/// one's reason is at this stage.
async fn surge_for_both(flags: &[&str], reason: &str) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_deployment("web", 1).annotation(OPT_IN, "true").await?;
    let _local = daemon(&sandbox, &node, flags).start().await?;
    let _central = sandbox.controller().start().await?;

    sandbox.metadata(&node).recommend_rebalance(in_seconds(0));
    sandbox.wait_blocked(&node, "replacement").await?;
    sandbox.aws.send(messages::spot(&node.instance));
    wait_reasons(&sandbox, &node, &[reason, "queue spot-interruption open"]).await?;
    expect_rest(&sandbox, &node).await?;
    assert!(sandbox.journal.evicted().is_empty(), "it went without a replacement");
    assert_eq!(pods_of(&sandbox, "web").await?.len(), 2);
    let spare = sandbox.add_node().await?;

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.fewest_ready("web", 1), 1);
    assert_eq!((sandbox.pods_left(&spare).await?.len(), pods_of(&sandbox, "web").await?.len()), (1, 1));
    assert_eq!(sandbox.api_requests("patch", "pods")?.len(), 1, "it was handed back and forth");
    expect_rest(&sandbox, &node).await
}

#[tokio::test]
async fn a_retirement_proceeds_although_neither_its_node_nor_the_replacement_runs_policies() -> Result<()> {
    let tag = ("k8s.io/cluster-autoscaler/enabled".to_owned(), "true".to_owned());
    let (sandbox, old) = policies::start_with(1, |group| group.tags.extend([tag])).await?;
    let (old, gates) = (&old[0], Gatekeeper::start().await?);
    sandbox.add_pod("web", old).await?;
    let terms = json!({"gates": gates.gates(&["beforeDrain", "afterDrain"])});
    policies::apply(&sandbox, policies::on_drift(1, terms)).await?;
    let old_daemon = daemon(&sandbox, old, &["--taint-node", "--maintenance-lead-time=1h"]);
    let local = old_daemon.start().await?;
    let _central = sandbox.policy_controller().start().await?;
    let version = policies::release(&sandbox, Image::default());
    policies::wait_phase(&sandbox, 1, "BeforeDrain").await?;

    let is_new = |event: &Event| matches!(event, Event::NodeJoined { node, .. } if *node != old.name);
    let Event::NodeJoined { node: name, instance } = sandbox.wait_for("a replacement", is_new).await?.event else {
        unreachable!()
    };
    let new = Worker { name, instance };
    let is_kept = async || Ok(sandbox.node(&new).await?.annotations().keys().any(|it| it.ends_with("down-disabled")));
    sandbox.eventually("the replacement is kept from the autoscaler", is_kept).await?;
    local.kill();
    // Maintenance gives each process a record to write.
    for node in [old, &new] {
        sandbox.metadata(node).list_maintenance(&[&maintenance("system-reboot", in_hours(48))]);
    }
    let new_daemon = daemon(&sandbox, &new, &["--maintenance-lead-time=1h"]);
    let _local = tokio::try_join!(old_daemon.start(), new_daemon.start())?;
    tokio::try_join!(expect_rest(&sandbox, old), expect_rest(&sandbox, &new))?;
    assert!(is_kept().await? && sandbox.journal.evicted().is_empty());

    gates.open("beforeDrain");
    policies::wait_phase(&sandbox, 1, "AfterDrain").await?;
    sandbox.metadata(old).list_maintenance(&[]);
    expect_rest(&sandbox, old).await?;
    assert!(sandbox.is_cordoned(old).await? && cordons(&sandbox, old).await? == 1);
    gates.open("afterDrain");

    policies::wait_rolled(&sandbox, version).await?;
    sandbox.eventually("the replacement is let go", async || Ok(!is_kept().await?)).await?;
    policies::expect_clean_terminations(&sandbox)
}
