//! Tasks that panic. A debug build does so on finding a file with the task's name in `VACATE_PANIC_DIR`.

use std::{fs, time::Duration};

use tempfile::{TempDir, tempdir};
use vacate_sandbox::{Controller, Result, Sandbox, messages};

use super::election::holder;
use crate::queue::support::{node_with_pod, node_with_protected_pod, wait_log};

const PANIC_DIR: &str = "VACATE_PANIC_DIR";

fn panic_in(task: &str, directory: &TempDir) -> Result<()> {
    Ok(fs::write(directory.path().join(task), "")?)
}

async fn wait_not_live(sandbox: &Sandbox, vacate: &Controller) -> Result<()> {
    sandbox.eventually("the liveness probe fails", async || Ok(!vacate.is_live().await?)).await
}

#[tokio::test]
async fn a_case_that_panics_resumes_its_drain_from_the_record() -> Result<()> {
    let (sandbox, panics) = (Sandbox::start().await?, tempdir()?);
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().env(PANIC_DIR, panics.path()).env("SWEEP_INTERVAL", "0").start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "disruption budget").await?;
    // With no message, no sweep and no change to the Node, nothing else would open the case again.
    sandbox.aws.expire_messages();

    for times in 1..=2 {
        panic_in("case", &panics)?;
        let reopened = async || Ok(vacate.logs().matches("is reopened from its record").count() == times);
        sandbox.eventually("the case panics", reopened).await?;
    }
    sandbox.remove_budget("db").await?;

    sandbox.expect_hook_after_pods(&node).await?;
    assert!(vacate.is_live().await?);
    Ok(())
}

#[tokio::test]
async fn a_service_that_dies_fails_the_liveness_probe_and_the_others_work_on() -> Result<()> {
    let (sandbox, panics) = (Sandbox::start().await?, tempdir()?);
    // A batcher, the sender of Events, and a poll.
    for service in ["fence", "events", "sweep"] {
        let node = node_with_pod(&sandbox, service).await?;
        let controller = sandbox.controller().env(PANIC_DIR, panics.path()).env("EMIT_KUBERNETES_EVENTS", "true");
        let vacate = controller.start().await?;
        assert!(vacate.is_live().await?);

        panic_in(service, &panics)?;
        sandbox.aws.send(messages::rebalance(&node.instance));

        wait_not_live(&sandbox, &vacate).await?;
        wait_log(&sandbox, &vacate, &format!("service={service}")).await?;
        sandbox.wait_drained(&node).await?;
        assert_eq!(vacate.terminate().await?.code(), Some(1));
    }
    Ok(())
}

#[tokio::test]
async fn without_a_probe_a_dead_service_ends_the_process() -> Result<()> {
    let (sandbox, panics) = (Sandbox::start().await?, tempdir()?);
    let vacate = sandbox.controller().env(PANIC_DIR, panics.path()).env("ENABLE_PROBES_SERVER", "false").spawn()?;
    wait_log(&sandbox, &vacate, "Started monitoring").await?;

    panic_in("maintenance", &panics)?;

    assert_eq!(vacate.wait_exit().await?.code(), Some(1));
    assert!(vacate.logs().contains("the service maintenance has died"), "{}", vacate.logs());
    Ok(())
}

#[tokio::test]
async fn a_leader_that_loses_an_essential_service_hands_over_at_once() -> Result<()> {
    let (sandbox, panics) = (Sandbox::start().await?, tempdir()?);
    for service in ["nodes", "cases", "intake", "messages", "planner"] {
        let leader = sandbox.controller().env("LEADER_ELECTION", "true").env(PANIC_DIR, panics.path()).start().await?;
        wait_log(&sandbox, &leader, "Leading").await?;

        panic_in(service, &panics)?;

        sandbox.within(Duration::from_secs(20), "it stops", async || Ok(leader.exit_status().is_some())).await?;
        assert!(leader.logs().contains(&format!("the service {service} has died")), "{}", leader.logs());
        assert_eq!(holder(&sandbox).await?.unwrap_or_default(), "");
    }
    Ok(())
}
