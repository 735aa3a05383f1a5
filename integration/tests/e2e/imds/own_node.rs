//! Which Node is the process's own, and that it keeps to it.

use futures::future::try_join_all;
use vacate_sandbox::{
    Result, Sandbox,
    aws::ACCOUNT,
    metadata::{Fault, Item},
};

use super::{receiver::Receiver, support::*};
use crate::queue::support::{node_with_pod, node_with_protected_pod, wait_log};

#[tokio::test]
async fn it_watches_only_its_node_and_needs_no_aws_lease_or_proxy() -> Result<()> {
    let (sandbox, proxy) = (Sandbox::start().await?, Receiver::start().await?);
    let (node, other) = (sandbox.add_node().unmanaged().await?, node_with_pod(&sandbox, "elsewhere").await?);
    sandbox.add_pod("web", &node).await?;
    let daemon = daemon(&sandbox, &node, &[LIFECYCLE, DRAINING]).env("NAMESPACE", "default").env("POD_NAME", "vacate");
    let daemon = daemon.without_env("AWS_REGION").without_env("AWS_DEFAULT_REGION");
    let vacate = daemon.envs([("HTTP_PROXY", &proxy.url), ("http_proxy", &proxy.url)]).start().await?;

    interrupt(&sandbox, &node);

    sandbox.wait_drained(&node).await?;
    sandbox.wait_settled(&node).await?;
    vacate.kill();
    for (resource, field) in [("nodes", "metadata.name"), ("pods", "spec.nodeName")] {
        // A watch is logged when it ends.
        let ended = async || Ok(!sandbox.api_requests("watch", resource)?.is_empty());
        sandbox.eventually(&format!("the watch of {resource} has ended"), ended).await?;
        for request in [sandbox.api_requests("list", resource)?, sandbox.api_requests("watch", resource)?].concat() {
            // That name is asked for only to learn the current resource version.
            let selectors = [format!("{field}%3D{}", node.name), "metadata.name%3Dvacate-fence".to_owned()];
            assert!(selectors.iter().any(|selector| request.uri.contains(selector)), "{request:?}");
        }
    }
    for verb in ["get", "list", "watch", "create", "update", "patch"] {
        assert!(sandbox.api_requests(verb, "leases")?.is_empty(), "{verb}");
    }
    assert!(sandbox.aws.calls_by_action().is_empty() && proxy.posts().is_empty());
    expect_unmarked(&sandbox, &other).await
}

#[tokio::test]
async fn a_provider_id_of_another_instance_stops_all_action_and_none_at_all_does_not() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (here, elsewhere) = (sandbox.add_node().await?, node_with_pod(&sandbox, "db").await?);
    let nameless = sandbox.add_node().name("custom").provider_id("").await?;
    sandbox.add_pod("web", &nameless).await?;
    interrupt(&sandbox, &here);
    interrupt(&sandbox, &nameless);

    let misplaced = daemon(&sandbox, &here, &[]).env("NODE_NAME", &elsewhere.name).spawn()?;
    let _vacate = daemon(&sandbox, &nameless, &[]).start().await?;

    sandbox.wait_drained(&nameless).await?;
    wait_reasons(&sandbox, &nameless, &["imds spot-interruption settled"]).await?;
    wait_log(&sandbox, &misplaced, &elsewhere.instance).await?;
    wait_read(&sandbox, &nameless, Item::Spot).await?;
    let names_both = |line: &str| line.contains(&here.instance) && line.contains(&elsewhere.instance);
    assert!(misplaced.logs().lines().any(names_both), "{}", misplaced.logs());
    assert!(misplaced.is_live().await? && !misplaced.is_ready().await?);
    expect_unmarked(&sandbox, &here).await?;
    expect_unmarked(&sandbox, &elsewhere).await
}

#[tokio::test]
async fn a_node_that_replaces_an_earlier_instances_is_drained_even_if_that_one_was_believed() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().name("reused").await?;
    let own = sandbox.delete_node(&node).await?;
    let earlier = sandbox.add_node().name("reused").await?;
    let metadata = sandbox.metadata(&node);
    metadata.fail(Item::Identity, Fault::Status(503));
    let vacate = daemon(&sandbox, &node, &[]).start().await?;
    metadata.recover();
    wait_log(&sandbox, &vacate, "names another").await?;

    sandbox.delete_node(&earlier).await?;
    own.register_again().await?;
    sandbox.add_pod("web", &node).await?;
    interrupt(&sandbox, &node);

    sandbox.wait_drained(&node).await
}

#[tokio::test]
async fn a_node_that_is_deleted_in_a_drain_and_registers_again_is_marked_again() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = daemon(&sandbox, &node, &[]).start().await?;
    interrupt(&sandbox, &node);
    sandbox.wait_blocked(&node, "db").await?;

    let deleted = sandbox.delete_node(&node).await?;
    wait_log(&sandbox, &vacate, "there is no Node named").await?;
    deleted.register_again().await?;

    wait_reasons(&sandbox, &node, &["imds spot-interruption open"]).await?;
    sandbox.remove_budget("db").await?;
    sandbox.wait_drained(&node).await
}

#[tokio::test]
async fn without_the_identity_document_it_drains_and_fills_the_fields_in_later() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::start().await?, Receiver::start().await?);
    let node = node_with_pod(&sandbox, "web").await?;
    let metadata = sandbox.metadata(&node);
    metadata.fail(Item::Identity, Fault::Status(503));
    metadata.recommend_rebalance(in_seconds(0));
    let _vacate = daemon(&sandbox, &node, &[MONITORING]).envs(receiver.settings()).start().await?;
    let early = receiver.wait_for(&sandbox, "cordoned").await?;
    assert_eq!([&early["instance"], &early["identity"][0]], [&node.instance, ""]);

    metadata.recover();
    sandbox.wait_polls(&node, Item::Identity, 1).await?;
    sandbox.wait_polls(&node, Item::Spot, 1).await?;
    interrupt(&sandbox, &node);

    assert_eq!(receiver.wait_for(&sandbox, "drained").await?["identity"][0], ACCOUNT);
    Ok(())
}

#[tokio::test]
async fn its_own_pod_stays_and_blocks_nothing_also_after_a_restart() -> Result<()> {
    let sandbox = &Sandbox::start().await?;
    let case = async |(name, flag, is_daemon): (&str, &str, bool)| {
        let (node, own) = (node_with_pod(sandbox, name).await?, format!("vacate-{name}"));
        if is_daemon { sandbox.add_daemon_pod(&own, &node) } else { sandbox.add_pod(&own, &node) }.await?;
        let receiver = Receiver::start().await?;
        let daemon = daemon(sandbox, &node, &[flag]).envs([("POD_NAME", &*own), ("NAMESPACE", "default")]);
        let daemon = daemon.envs(receiver.settings());
        let vacate = daemon.start().await?;

        // This close to the deadline, a process in queue mode leaves at once.
        sandbox.metadata(&node).interrupt(in_seconds(50));
        wait_reasons(sandbox, &node, &["imds spot-interruption settled"]).await?;
        receiver.wait_for(sandbox, "drained").await?;
        vacate.terminate().await?;
        let before = patches(sandbox, &node)?;
        let _vacate = daemon.start().await?;

        wait_read(sandbox, &node, Item::Spot).await?;
        assert_eq!((patches(sandbox, &node)?, receiver.posts().len()), (before, 1), "{name}");
        anyhow::Ok(())
    };

    let cases = [
        ("bare", "--stop-pods-before-deadline", false),
        ("default", "--ignore-daemon-sets", true),
        ("last", "--stop-daemon-sets-last", true),
        ("strict", "--ignore-daemon-sets=false", true),
    ];
    try_join_all(cases.map(case)).await?;
    assert_eq!(sandbox.journal.evicted(), cases.map(|(name, ..)| name));
    assert!(sandbox.journal.deleted().is_empty());
    Ok(())
}
