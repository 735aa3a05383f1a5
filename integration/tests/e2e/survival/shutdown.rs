//! SIGTERM.

use vacate_sandbox::{
    Result, Sandbox,
    aws::{Fault, QueuedMessage},
    messages,
};

use crate::queue::support::{VISIBILITY, node_with_protected_pod, wait_log};

#[tokio::test]
async fn sigterm_hands_held_messages_back_for_the_next_process() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let controller = sandbox.controller().env(VISIBILITY, "119");
    let first = controller.start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.aws.send(messages::spot(&node.instance));
    wait_log(&sandbox, &first, "kind=terminate-hook").await?;
    wait_log(&sandbox, &first, "kind=spot-interruption").await?;
    sandbox.wait_blocked(&node, "db").await?;

    assert!(first.terminate().await?.success());

    assert_eq!(sandbox.aws.messages().iter().map(QueuedMessage::is_visible).collect::<Vec<_>>(), [true, true]);
    assert!(sandbox.is_cordoned(&node).await?);
    sandbox.remove_budget("db").await?;
    let _second = controller.start().await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn sigterm_ends_the_process_even_if_everything_hangs() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let controller = sandbox.controller().envs([("LEADER_ELECTION", "true"), ("EMIT_KUBERNETES_EVENTS", "true")]);
    let busy = controller.start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "db").await?;
    sandbox.aws.inject("*", Fault::Hang);
    sandbox.proxy.hang();
    let starting = controller.spawn()?;
    sandbox.eventually("the second one runs", async || starting.is_live().await).await?;

    assert!(starting.terminate().await?.success());
    assert!(busy.terminate().await?.success());
    Ok(())
}
