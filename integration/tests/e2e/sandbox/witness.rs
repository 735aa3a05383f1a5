use std::time::Duration;

use kube::api::DeleteParams;
use vacate_sandbox::{Event, Health, Result, Sandbox};

#[tokio::test]
async fn a_terminating_pod_counts_for_a_minute_after_its_grace_period_and_for_less_on_an_unreachable_node() -> Result<()>
{
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    for (pod, grace, deleted_ago) in [("fresh", 3600, 0), ("late", 1, 2), ("long", 3600, 61), ("stuck", 1, 62)] {
        sandbox.add_pod(pod, &node).grace_seconds(grace).held().await?;
        sandbox.pods().delete(pod, &DeleteParams::default()).await?;
        sandbox.backdate_deletion(pod, Duration::from_secs(deleted_ago)).await?;
    }
    assert_eq!(sandbox.pods_left(&node).await?, ["fresh", "late", "long"]);

    let deleted = sandbox.delete_node(&node).await?;
    assert_eq!(sandbox.pods_left(&node).await?, ["fresh", "late", "long"]);
    deleted.register_again().await?;
    sandbox.set_health(&node, Health::Unreachable).await?;
    assert_eq!(sandbox.pods_left(&node).await?, ["fresh"]);
    Ok(())
}

#[tokio::test]
async fn an_answer_is_early_while_any_node_of_the_instance_has_a_pod() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let first = sandbox.take_over(&sandbox.add_node().await?).await?;
    let second = sandbox.add_second_node(&first).await?;
    sandbox.add_pod("db", &first).await?;
    sandbox.add_pod("web", &second).await?;
    sandbox.delete_node(&first).await?;
    let _vacate = sandbox.controller().args(["--cordon-only"]).start().await?;

    sandbox.aws.scale_in(&first.instance);

    let Event::HookCompleted { pods_left: Some(mut pods), .. } = sandbox.wait_hook_completed(&first).await?.event
    else {
        panic!("nobody looked for pods");
    };
    pods.sort();
    assert_eq!(pods, ["db", "web"]);
    Ok(())
}
