//! What is written on Nodes: taints, the load-balancer label and the cordon.

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::{from_value, json};
use vacate_sandbox::{Health, Result, Sandbox, Worker, aws::Transition, messages};

use super::with_known_id;
use crate::queue::support::wait_log;

const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// The taints whose key starts with `prefix`, as `rest of the key=value:effect`.
async fn taints(sandbox: &Sandbox, node: &Worker, prefix: &str) -> Result<Vec<String>> {
    let taints = sandbox.node(node).await?.spec.and_then(|spec| spec.taints).unwrap_or_default();
    let matching = taints.into_iter().filter_map(|taint| {
        Some(format!("{}={}:{}", taint.key.strip_prefix(prefix)?, taint.value.unwrap_or_default(), taint.effect))
    });
    Ok(matching.collect())
}

async fn nth_taints(sandbox: &Sandbox, node: &Worker) -> Result<Vec<String>> {
    taints(sandbox, node, "aws-node-termination-handler/").await
}

async fn load_balancer_label(sandbox: &Sandbox, node: &Worker) -> Result<Option<String>> {
    Ok(sandbox.node(node).await?.labels().get(LOAD_BALANCER_LABEL).cloned())
}

#[tokio::test]
async fn each_kind_of_event_has_nths_taint_with_the_chosen_effect() -> Result<()> {
    type Announce<'a> = &'a dyn Fn(&str) -> messages::Message;
    let sandbox = Sandbox::start().await?;
    let _vacate = sandbox.controller().args(["--taint-node", "--taint-effect=PreferNoSchedule"]).start().await?;
    let hook = |id: &str| messages::hook(&sandbox.aws.start_lifecycle(id, Transition::Terminate));
    let health = |id: &str| messages::health(&[id], "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", Timestamp::now());
    let long_id = |id: &str| messages::spot(id).with("/id", "1".repeat(36));
    let cut_short = format!("spot-itn=spot-itn-event-{}", "31".repeat(24));
    let kinds: [(Announce, Option<&str>); 5] = [
        (&long_id, Some(&cut_short)),
        (
            &|id| with_known_id(messages::rebalance(id)),
            Some("rebalance-recommendation=rebalance-recommendation-event-31653535"),
        ),
        (&|id| with_known_id(health(id)), Some("scheduled-maintenance=aws-health-scheduled-change-event-31653535")),
        (&|id| with_known_id(hook(id)), Some("asg-lifecycle-termination=asg-lifecycle-term-31653535")),
        (&|id| messages::state_change(id, "stopping"), None),
    ];

    for (message, taint) in kinds {
        let node = sandbox.add_node().await?;
        sandbox.aws.send(message(&node.instance));
        sandbox.expect_vacated(&node).await?;

        let expected = Vec::from_iter(taint.map(|taint| format!("{taint}:PreferNoSchedule")));
        assert_eq!(nth_taints(&sandbox, &node).await?, expected);
        assert_eq!(load_balancer_label(&sandbox, &node).await?, None);
    }
    Ok(())
}

#[tokio::test]
async fn the_load_balancer_label_comes_with_the_cordon_and_never_replaces_another() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (plain, labelled) = (sandbox.add_node().await?, sandbox.add_node().label(LOAD_BALANCER_LABEL, "ours").await?);
    let _vacate = sandbox.controller().env("EXCLUDE_FROM_LOAD_BALANCERS", "T").start().await?;

    for (node, value) in [(&plain, "aws-node-termination-handler"), (&labelled, "ours")] {
        sandbox.aws.send(messages::spot(&node.instance));
        sandbox.wait_cordoned(node).await?;
        assert_eq!(load_balancer_label(&sandbox, node).await?.as_deref(), Some(value));
        assert!(nth_taints(&sandbox, node).await?.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn cordon_only_taints_and_answers_the_hook_but_neither_evicts_nor_labels() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).await?;
    let flags = ["--cordon-only", "--taint-node", "--exclude-from-load-balancers"];
    let vacate = sandbox.controller().args(flags).start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.wait_hook_completed(&node).await?;
    sandbox.wait_queue_empty().await?;
    assert!(sandbox.is_cordoned(&node).await?);
    assert_eq!(sandbox.pods_left(&node).await?, ["web"]);
    assert!(sandbox.journal.evicted().is_empty());
    assert!(matches!(&*nth_taints(&sandbox, &node).await?, [taint] if taint.ends_with(":NoSchedule")));
    assert_eq!(load_balancer_label(&sandbox, &node).await?, None);
    let cordons = [("node_action", "cordon"), ("node_status", "success")];
    assert_eq!(vacate.metrics().await?.count("actions_total", &cordons), 1);
    assert!(vacate.logs().contains("Node successfully cordoned") && !vacate.logs().contains("and drained"));
    Ok(())
}

#[tokio::test]
async fn a_taint_that_is_refused_does_not_stop_the_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).await?;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]});
    let expression = "!has(object.spec.taints) || !object.spec.taints.exists(taint, taint.key.endsWith('/spot-itn'))";
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
    let policy = from_value(json!({"metadata": {"name": "taints"}, "spec": spec}))?;
    let spec = json!({"policyName": "taints", "validationActions": ["Deny"]});
    let binding = from_value(json!({"metadata": {"name": "taints"}, "spec": spec}))?;
    let (policies, bindings) = (Api::all(sandbox.client.clone()), Api::all(sandbox.client.clone()));
    let _: ValidatingAdmissionPolicy = policies.create(&PostParams::default(), &policy).await?;
    let _: ValidatingAdmissionPolicyBinding = bindings.create(&PostParams::default(), &binding).await?;
    let taint = json!({"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"});
    let (trial, patch) = (PatchParams::default().dry_run(), Patch::Merge(json!({"spec": {"taints": [taint]}})));
    let is_refused = async || sandbox.nodes().patch(&node.name, &trial, &patch).await.is_err();
    sandbox.eventually("the policy is in force", async || Ok(is_refused().await)).await?;
    let _vacate = sandbox.controller().args(["--taint-node"]).start().await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.expect_vacated(&node).await?;
    assert!(nth_taints(&sandbox, &node).await?.is_empty());

    // The API server would go on refusing for a moment, into the next test.
    bindings.delete("taints", &DeleteParams::default()).await?;
    sandbox.eventually("the policy is lifted", async || Ok(!is_refused().await)).await
}

#[tokio::test]
async fn the_out_of_service_taint_is_only_for_as_long_as_the_instance_is_off() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (running, stopped) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.add_pod("db", &stopped).empty_dir().await?;
    let flags = ["--enable-out-of-service-taint", "--delete-local-data=false"];
    let vacate = sandbox.controller().args(flags).start().await?;
    let out_of_service = async |node| taints(&sandbox, node, OUT_OF_SERVICE).await;

    // A message is not enough: EC2 has to say so.
    sandbox.aws.send(messages::rebalance(&running.instance));
    sandbox.aws.send(messages::state_change(&running.instance, "stopped"));
    sandbox.aws.send(messages::spot_action(&stopped.instance, "stop"));
    sandbox.expect_vacated(&running).await?;
    wait_log(&sandbox, &vacate, "The drain is held up").await?;
    assert!(out_of_service(&stopped).await?.is_empty());

    // Its drain has failed, which is when the taint matters most.
    sandbox.aws.edit_instance(&stopped.instance, |instance| instance.state = "stopped");
    sandbox.set_health(&stopped, Health::Unreachable).await?;
    sandbox.aws.send(messages::state_change(&stopped.instance, "stopped"));
    sandbox
        .eventually("it is tainted", async || Ok(out_of_service(&stopped).await? == ["=nodeshutdown:NoExecute"]))
        .await?;

    sandbox.aws.edit_instance(&stopped.instance, |instance| instance.state = "running");
    sandbox.reboot(&stopped).await?;
    sandbox.wait_uncordoned(&stopped).await?;
    assert!(out_of_service(&stopped).await?.is_empty());
    assert!(out_of_service(&running).await?.is_empty());
    Ok(())
}
