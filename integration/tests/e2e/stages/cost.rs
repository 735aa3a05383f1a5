//! Nodes that need none of the stages pay nothing for them.

use vacate_sandbox::{Controller, Result, Sandbox};

use super::{
    storage::add_node_with_volume,
    support::{calls, controller, events},
};

/// The Kubernetes calls that only the stages make.
const CALLS: [&str; 6] = [
    "delete pods",
    "get deployments",
    "get persistentvolumeclaims",
    "get replicasets",
    "list volumeattachments",
    "patch pods",
];

async fn calls_made(vacate: &Controller) -> Result<Vec<(&'static str, i64)>> {
    let mut made = Vec::new();
    for action in CALLS {
        made.push((action, calls(vacate, action).await?));
    }
    made.retain(|(_, count)| *count > 0);
    Ok(made)
}

#[tokio::test]
async fn a_plain_node_costs_one_look_at_each_replica_set() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("bare", &node).await?;
    sandbox.add_deployment("web", 3).await?;
    let flags = ["--stop-pods-before-deadline", "--stop-daemon-sets-last", "--honor-do-not-disrupt"];
    let vacate = controller(&sandbox, &flags).start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    assert_eq!(calls_made(&vacate).await?, [("get replicasets", 1)]);
    vacate.terminate().await?;
    assert_eq!(events(&sandbox, &node, "DrainBlocked").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn stages_that_are_off_make_no_call_and_wait_for_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_node_with_volume(&sandbox, "db").await?;
    sandbox.add_deployment("web", 1).annotation("vacate.dev/surge", "true").await?;
    sandbox.add_pod("job", &node).annotation("vacate.dev/do-not-disrupt", "true").await?;
    sandbox.add_daemon_pod("logs", &node).await?;
    sandbox.aws.edit_target_group("web", |group| group.register(&node.instance));
    let flags = ["--wait-for-volumes=false", "--enable-surge=false", "--heartbeat-interval=30"];
    let vacate = controller(&sandbox, &flags).start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    assert_eq!(calls_made(&vacate).await?, []);
    assert_eq!(sandbox.aws.calls("elasticloadbalancing"), 0);
    assert!(!sandbox.journal.evicted().contains(&"logs".to_owned()));
    Ok(())
}
