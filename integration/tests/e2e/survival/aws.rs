//! AWS fails, hangs, throttles or says no.

use vacate_sandbox::{
    Result, Sandbox,
    aws::{Fault, NTH_ACTIONS, Transition},
    messages,
};

use crate::queue::support::{
    A_WHILE, VISIBILITY, node_with_pod, node_with_protected_pod, wait_instances_known, wait_log, wait_received,
};

/// Scales a new Node in during each kind of fault, and expects it to be vacated afterwards.
async fn expect_faults_are_ridden_out(scope: &str) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let vacate = sandbox.controller().env("SWEEP_INTERVAL", "0").start().await?;

    for (pod, fault) in [("outage", Fault::Outage), ("throttle", Fault::Throttle), ("hang", Fault::Hang)] {
        sandbox.aws.inject(scope, fault);
        let calls = sandbox.aws.calls(scope);
        let node = node_with_pod(&sandbox, pod).await?;
        sandbox.aws.scale_in(&node.instance);
        sandbox.eventually("a call meets the fault", async || Ok(sandbox.aws.calls(scope) > calls)).await?;
        sandbox.consistently(A_WHILE, "the message stays", async || Ok(sandbox.aws.queue_len() == 1)).await?;
        assert!(vacate.is_live().await?);

        sandbox.aws.recover(scope);
        sandbox.expect_vacated(&node).await?;
    }
    Ok(())
}

#[tokio::test]
async fn faults_of_sqs_are_ridden_out() -> Result<()> {
    expect_faults_are_ridden_out("sqs").await
}

#[tokio::test]
async fn faults_in_deleting_messages_are_ridden_out() -> Result<()> {
    expect_faults_are_ridden_out("sqs:DeleteMessage").await
}

#[tokio::test]
async fn faults_of_ec2_are_ridden_out() -> Result<()> {
    expect_faults_are_ridden_out("ec2").await
}

#[tokio::test]
async fn faults_of_auto_scaling_are_ridden_out() -> Result<()> {
    expect_faults_are_ridden_out("autoscaling").await
}

#[tokio::test]
async fn with_ec2_down_a_known_node_is_still_drained() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let nodes = [node_with_pod(&sandbox, "a").await?, node_with_pod(&sandbox, "b").await?];
    let vacate = sandbox.controller().start().await?;
    wait_instances_known(&sandbox, &vacate, 2).await?;

    for (node, fault) in nodes.iter().zip([Fault::Outage, Fault::Hang]) {
        sandbox.aws.inject("ec2", fault);
        sandbox.aws.send(messages::spot(&node.instance));
        sandbox.aws.scale_in(&node.instance);
        sandbox.expect_vacated(node).await?;
        sandbox.aws.recover("ec2");
    }
    Ok(())
}

#[tokio::test]
async fn a_rotated_credentials_file_is_read_again() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let profile = |key| format!("[default]\naws_access_key_id = {key}\naws_secret_access_key = secret-of-{key}\n");
    let file = sandbox.write_file("credentials", profile("old"))?;
    let controller = sandbox.controller().without_env("AWS_ACCESS_KEY_ID").without_env("AWS_SECRET_ACCESS_KEY");
    let vacate = controller.env("AWS_SHARED_CREDENTIALS_FILE", &file).env("LOG_LEVEL", "debug").start().await?;

    sandbox.aws.expire_access_key("old");
    sandbox.aws.scale_in(&node.instance);
    wait_log(&sandbox, &vacate, "AWS does not accept the credentials").await?;
    std::fs::write(&file, profile("new"))?;
    sandbox.journal.note("the credentials are rotated");

    sandbox.expect_vacated(&node).await?;
    assert!(!vacate.logs().contains("secret-of-"));
    Ok(())
}

#[tokio::test]
async fn nths_iam_policy_is_enough_to_drain_once_and_delete_every_message() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.allow_only(NTH_ACTIONS);
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().env(VISIBILITY, "1").start().await?;

    let hook = sandbox.aws.send(messages::hook(&sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate)));
    sandbox.aws.send(messages::spot(&node.instance));
    wait_received(&sandbox, &hook, 3).await?;
    sandbox.remove_budget("db").await?;

    sandbox.expect_vacated(&node).await?;
    assert_eq!(vacate.metrics().await?.count("vacate_node_outcomes_total", &[]), 1);
    assert_eq!(sandbox.aws.calls("autoscaling:CompleteLifecycleAction"), 1);
    let warnings = vacate.stderr();
    for action in ["sqs:ChangeMessageVisibility", "autoscaling:DescribeLifecycleHooks", "ec2:DescribeInstanceStatus"] {
        assert_eq!(warnings.lines().filter(|line| line.contains(action)).count(), 1, "{action}");
    }
    Ok(())
}
