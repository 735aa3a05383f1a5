//! A new instance has a terminated one's address and Node, whose provider id goes on naming the old one.

use std::time::Duration;

use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use vacate_sandbox::{
    Result, Sandbox, Worker,
    aws::{Instance, Transition},
    messages,
};

use crate::queue::support::{A_WHILE, node_with_pod, wait_instances_known, wait_log};

async fn expect_in_service(sandbox: &Sandbox, node: &Worker) -> Result<()> {
    let in_service = async || {
        let spec = json!(sandbox.node(node).await?.spec).to_string();
        Ok(!sandbox.is_cordoned(node).await?
            && !spec.contains("out-of-service")
            && sandbox.journal.evicted().is_empty())
    };
    sandbox.consistently(A_WHILE, &format!("{} stays in service", node.name), in_service).await
}

#[tokio::test]
async fn the_new_instances_scale_in_drains_the_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let old = node_with_pod(&sandbox, "web").await?;
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;
    let new = sandbox.take_over(&old).await?;

    sandbox.aws.scale_in(&new.instance);

    sandbox.expect_hook_after_pods(&new).await?;
    assert!(sandbox.is_cordoned(&new).await?);
    Ok(())
}

#[tokio::test]
async fn a_spot_warning_drains_the_node_when_ec2_has_forgotten_the_old_instance() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let old = node_with_pod(&sandbox, "web").await?;
    let new = sandbox.take_over(&old).await?;
    sandbox.aws.remove_instance(&old.instance);
    let _vacate = sandbox.controller().start().await?;

    sandbox.aws.send(messages::spot(&new.instance));

    sandbox.expect_vacated(&new).await
}

async fn expect_late_notices_do_no_harm(restart: bool) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let old = node_with_pod(&sandbox, "web").await?;
    let launcher = sandbox.controller().args(["--enable-out-of-service-taint", "--sweep-interval=0"]);
    let mut vacate = launcher.start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;
    let hook = messages::hook(&sandbox.aws.start_lifecycle(&old.instance, Transition::Terminate));
    let notices = [messages::spot(&old.instance), hook, messages::state_change(&old.instance, "terminated")];
    sandbox.aws.expire_hooks(&old.instance);
    let new = sandbox.take_over(&old).await?;
    if restart {
        vacate.terminate().await?;
        vacate = launcher.start().await?;
    }
    expect_in_service(&sandbox, &new).await?;

    for notice in notices {
        sandbox.aws.send(notice);
    }

    sandbox.wait_queue_empty().await?;
    expect_in_service(&sandbox, &new).await?;
    assert!(vacate.is_live().await?);
    sandbox.expect_untouched(&new).await
}

#[tokio::test]
async fn notices_about_the_old_instance_leave_the_node_alone() -> Result<()> {
    expect_late_notices_do_no_harm(false).await
}

#[tokio::test]
async fn a_new_process_leaves_the_node_alone_too() -> Result<()> {
    expect_late_notices_do_no_harm(true).await
}

#[tokio::test]
async fn the_marks_of_the_old_instances_drain_are_lifted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let old = sandbox.add_node().await?;
    let flags = ["--taint-node", "--exclude-from-load-balancers", "--enable-out-of-service-taint"];
    let _vacate = sandbox.controller().args(flags).start().await?;
    let marks = async || {
        let node = sandbox.node(&old).await?;
        let text = json!([node.spec, node.labels()]).to_string();
        let marks = ["\"unschedulable\":true", "aws-node-termination-handler", "load-balancers", "out-of-service"];
        anyhow::Ok(marks.iter().filter(|mark| text.contains(**mark)).count())
    };
    sandbox.aws.send(messages::spot(&old.instance));
    sandbox.expect_vacated(&old).await?;
    sandbox.terminate_instance(&old).await?;
    sandbox.aws.send(messages::state_change(&old.instance, "terminated"));
    sandbox.eventually("it has every mark", async || Ok(marks().await? == 4)).await?;

    let new = sandbox.take_over(&old).await?;

    sandbox.eventually("it has no mark", async || Ok(marks().await? == 0)).await?;
    sandbox.add_pod("web", &new).await?;
    expect_in_service(&sandbox, &new).await?;
    sandbox.aws.scale_in(&new.instance);
    sandbox.expect_hook_after_pods(&new).await
}

#[tokio::test]
async fn a_name_alone_does_not_make_a_node_an_instances() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    // This Node's last heartbeat was before the launch.
    let booting = sandbox.reuse_address(&node_with_pod(&sandbox, "db").await?).await?;
    let ready = json!({"type": "Ready", "lastHeartbeatTime": Timestamp::now() - Duration::from_mins(10)});
    let status = Patch::Strategic(json!({"status": {"conditions": [ready]}}));
    sandbox.nodes().patch_status(&booting.name, &PatchParams::default(), &status).await?;
    // This one names an instance that still runs.
    let namesake = sandbox.add_node().without_node().await?;
    sandbox.add_pod("web", &sandbox.add_node().name(&namesake.name).await?).await?;
    let _vacate = sandbox.controller().start().await?;

    for worker in [&booting, &namesake] {
        sandbox.aws.send(messages::spot(&worker.instance));
    }

    sandbox.wait_queue_empty().await?;
    sandbox.expect_untouched(&booting).await?;
    sandbox.expect_untouched(&namesake).await
}

/// Adds an instance of another VPC, which has had the same address for a month.
fn add_namesake(sandbox: &Sandbox, of: &Worker) -> String {
    let Instance { private_ip, private_dns_name, .. } = sandbox.aws.instance(&of.instance);
    let (launch_time, group) = (Timestamp::now() - Duration::from_hours(30 * 24), Some("elsewhere".into()));
    sandbox.aws.add_instance(Instance { launch_time, private_dns_name, private_ip, group, ..Instance::default() })
}

#[tokio::test]
async fn an_older_instance_with_the_same_address_has_not_taken_over() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let namesake = add_namesake(&sandbox, &node);
    sandbox.terminate_instance(&node).await?;
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.scale_in(&namesake);
    wait_log(&sandbox, &vacate, "outcome=unclaimed").await?;
    assert!(sandbox.journal.completed_hooks(&namesake).is_empty());

    let new = sandbox.take_over(&node).await?;
    sandbox.aws.scale_in(&new.instance);
    sandbox.wait_hook_completed(&new).await?;
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    Ok(())
}
