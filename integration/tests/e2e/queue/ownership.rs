//! Which Node an instance has, and whether it is this cluster's to act on.

use std::time::Duration;

use vacate_sandbox::{
    Result, Sandbox,
    aws::{MANAGED_TAG, Transition},
    messages,
};

use super::support::{VISIBILITY, node_with_pod, wait_instances_known, wait_notices};

#[tokio::test]
async fn an_unmanaged_instance_is_left_alone_until_it_is_tagged() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().unmanaged().await?;
    sandbox.add_pod("web", &node).await?;
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;

    let action = sandbox.aws.scale_in(&node.instance);
    sandbox.aws.send(messages::spot(&node.instance));
    wait_notices(&sandbox, &vacate, "unmanaged", 2).await?;
    sandbox.wait_queue_empty().await?;
    sandbox.expect_untouched(&node).await?;

    sandbox.aws.edit_instance(&node.instance, |it| drop(it.tags.insert(MANAGED_TAG.into(), String::new())));
    sandbox.aws.send(messages::hook(&action));
    sandbox.wait_hook_completed(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    Ok(())
}

#[tokio::test]
async fn a_hook_without_a_node_is_answered_only_if_it_is_provably_this_clusters() -> Result<()> {
    const OURS: &str = "kubernetes.io/cluster/blue";
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    sandbox.aws.edit_group("tagged", |group| drop(group.tags.insert(OURS.into(), "owned".into())));
    let nodeless = || sandbox.add_node().without_node();
    let ours =
        [nodeless().await?, nodeless().group("tagged").await?, nodeless().group("empty").tag(OURS, "owned").await?];
    let foreign = nodeless().group("green").tag("kubernetes.io/cluster/green", "owned").await?;
    let unknown = nodeless().group("unknown").await?;
    let vacate = sandbox.controller().env("CLUSTER_NAME", "blue").env(VISIBILITY, "1").start().await?;

    for worker in ours.iter().chain([&foreign, &unknown]) {
        sandbox.aws.scale_in(&worker.instance);
    }

    for worker in &ours {
        sandbox.wait_hook_completed(worker).await?;
    }
    wait_notices(&sandbox, &vacate, "foreign", 1).await?;
    wait_notices(&sandbox, &vacate, "unclaimed", 2).await?;
    sandbox.eventually("one message is left", async || Ok(sandbox.aws.queue_len() == 1)).await?;
    assert_eq!(sandbox.aws.messages()[0].instances, [unknown.instance.as_str()]);
    sandbox.expect_untouched(&foreign).await?;
    sandbox.expect_untouched(&unknown).await?;

    // Its group turns out to be this cluster's after all.
    sandbox.add_node().group("unknown").await?;
    sandbox.wait_hook_completed(&unknown).await?;
    sandbox.wait_queue_empty().await
}

#[tokio::test]
async fn the_user_can_claim_every_managed_instance_without_a_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let managed = sandbox.add_node().without_node().await?;
    let unmanaged = sandbox.add_node().without_node().unmanaged().await?;
    let _vacate = sandbox.controller().env("DELETE_SQS_MSG_IF_NODE_NOT_FOUND", "true").start().await?;

    sandbox.aws.scale_in(&managed.instance);
    sandbox.aws.scale_in(&unmanaged.instance);

    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.journal.completed_hooks(&managed.instance), ["drain"]);
    sandbox.expect_untouched(&unmanaged).await
}

#[tokio::test]
async fn an_instance_that_no_longer_exists_fails_no_other_in_its_batch() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.set_page_size(1);
    let nodes = [node_with_pod(&sandbox, "a").await?, node_with_pod(&sandbox, "b").await?];
    sandbox.aws.send(messages::spot("i-0dead000000000001"));
    for node in &nodes {
        sandbox.aws.send(messages::spot(&node.instance));
    }

    let vacate = sandbox.controller().start().await?;

    for node in &nodes {
        sandbox.expect_vacated(node).await?;
    }
    wait_notices(&sandbox, &vacate, "gone", 1).await?;
    sandbox.wait_queue_empty().await
}

#[tokio::test]
async fn a_node_is_found_by_its_provider_id_or_else_by_its_name() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let fargate = "aws:///us-east-1a/0123456789-abcdef/fargate-ip-10-9-9-9.ec2.internal";
    let others = [
        sandbox.add_node().name("fargate-ip-10-9-9-9.ec2.internal").provider_id(fargate).await?,
        sandbox.add_node().name("mi-0123456789abcdef0").provider_id("eks-hybrid:///us-east-1/blue/mi-0123").await?,
        sandbox.add_node().name("bare-metal").provider_id("").await?,
        // An on-premises Node can have the same private name as an instance.
        sandbox.add_node().provider_id("eks-hybrid:///us-east-1/blue/mi-4567").await?,
    ];
    let found = [
        sandbox.add_node().name("custom").await?,
        sandbox.add_node().name("no-zone").provider_id("aws:////{id}").await?,
        sandbox.add_node().provider_id("").await?,
    ];
    for (number, node) in found.iter().enumerate() {
        sandbox.add_pod(&format!("web-{number}"), node).await?;
    }
    let _vacate = sandbox.controller().start().await?;

    for node in found.iter().chain(&others) {
        sandbox.aws.send(messages::spot(&node.instance));
    }

    for node in &found {
        sandbox.expect_vacated(node).await?;
    }
    sandbox.wait_queue_empty().await?;
    for node in &others {
        sandbox.expect_untouched(node).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_old_event_does_not_touch_a_new_node_of_the_same_name() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let vacate = sandbox.controller().start().await?;
    sandbox.add_node().await?;
    wait_instances_known(&sandbox, &vacate, 1).await?;

    for provider_id in ["aws:///us-east-1a/{id}", ""] {
        let old = sandbox.add_node().provider_id(provider_id).await?;
        let action = sandbox.aws.start_lifecycle(&old.instance, Transition::Terminate);
        sandbox.remove_node(&old).await?;
        sandbox.aws.edit_instance(&old.instance, |instance| instance.state = "shutting-down");
        let heir = sandbox.add_node().instance(|instance| instance.private_dns_name.clone_from(&old.name));
        let new = heir.provider_id(provider_id).await?;
        assert_eq!(new.name, old.name);

        sandbox.aws.send(messages::hook(&action));
        sandbox.aws.send(messages::spot(&old.instance).aged(Duration::from_mins(5)));
        sandbox.aws.send(messages::state_change(&old.instance, "shutting-down"));

        sandbox.wait_hook_completed(&old).await?;
        sandbox.wait_queue_empty().await?;
        sandbox.expect_untouched(&new).await?;
    }
    Ok(())
}
