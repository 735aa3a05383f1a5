//! What keeps a node, and how the status says so.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, from_value, json};
use vacate_sandbox::{
    Budget, Result,
    aws::{Capacity, GROUP},
};

use super::support::*;

const IQN: &str = "iqn.2001-04.com.example:disk";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

#[tokio::test]
async fn protection_zone_balance_and_the_minimum_each_keep_a_node() -> Result<()> {
    let (sandbox, workers) = start(3, 2).await?;
    // The second is alone in its zone.
    let lone = &workers[1];
    for worker in &workers {
        protect(&sandbox, worker, true);
    }
    apply(&sandbox, json!({})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_kept(&sandbox, lone, "protected from scale-in").await?;

    protect(&sandbox, lone, false);
    wait_kept(&sandbox, lone, "more instances in another zone").await?;

    let with_minimum = |min| Some(Capacity { min, desired: 3, max: 3 });
    sandbox.aws.edit_group(GROUP, |group| (group.capacity, group.rebalance_suspended) = (with_minimum(3), true));
    wait_kept(&sandbox, lone, "below its minimum size").await?;
    expect_all_untouched(&sandbox, &workers).await?;

    sandbox.aws.edit_group(GROUP, |group| group.capacity = with_minimum(2));
    wait_terminated(&sandbox, lone).await?;
    assert_eq!(retired(&sandbox).len(), 1);
    expect_clean_removals(&sandbox, 3)
}

#[tokio::test]
async fn another_scaler_is_left_its_group_unless_the_policy_overrides_that() -> Result<()> {
    let (sandbox, workers) = start(1, 1).await?;
    let wait_standing_down = async |why: &str| {
        let says = |it: &Value| it["reason"] == "OtherScaler" && it["message"].as_str().unwrap().ends_with(why);
        wait_status(&sandbox, POLICY, why, |status| list(status, "conditions").iter().any(says)).await
    };
    sandbox.aws.edit_group(GROUP, |group| group.has_scaling_policy = true);
    apply(&sandbox, json!({})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    wait_standing_down("it has a scaling policy").await?;

    sandbox.aws.deny("autoscaling:DescribePolicies");
    wait_standing_down("its scaling policies cannot be read").await?;

    let tag = ("k8s.io/cluster-autoscaler/enabled".to_owned(), "true".to_owned());
    sandbox.aws.edit_group(GROUP, |group| group.tags.extend([tag]));
    wait_standing_down("cluster-autoscaler manages it").await?;
    expect_standstill(&sandbox).await?;
    expect_all_untouched(&sandbox, &workers).await?;

    apply(&sandbox, json!({"ignoreOtherScalers": true})).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    expect_clean_removals(&sandbox, 1)
}

#[tokio::test]
async fn a_bare_pod_a_budget_and_an_unmodelled_constraint_each_keep_a_node() -> Result<()> {
    let (sandbox, workers) = start(3, 1).await?;
    sandbox.add_pod("bare", &workers[0]).await?;
    sandbox.add_deployment("guarded", 1).spec(preferring(&workers[1])).await?;
    sandbox.add_budget("guarded", Budget::MinAvailable(1)).await?;
    let disk = from_value(json!([{"name": "disk", "iscsi": {"targetPortal": "127.0.0.1", "iqn": IQN, "lun": 0}}]))?;
    sandbox.add_deployment("legacy", 1).spec(preferring(&workers[2])).spec(|spec| spec.volumes = disk).await?;
    apply(&sandbox, json!({"when": "Underutilized"})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    wait_kept(&sandbox, &workers[0], "pod default/bare has no controller").await?;
    wait_kept(&sandbox, &workers[1], "budget guarded allows no disruption").await?;
    wait_kept(&sandbox, &workers[2], "has a disk without a claim, which is not simulated").await?;
    wait_reason(&sandbox, "Progressing", "NodesKept").await?;
    expect_all_untouched(&sandbox, &workers).await?;

    sandbox.remove_budget("guarded").await?;
    wait_terminated(&sandbox, &workers[1]).await?;
    expect_clean_removals(&sandbox, 3)
}

#[tokio::test]
async fn a_workflows_pod_keeps_its_node_until_it_is_annotated_safe_to_evict() -> Result<()> {
    let (sandbox, workers) = start(2, 1).await?;
    protect(&sandbox, &workers[1], true);
    sandbox.add_pod("step", &workers[0]).await?;
    // Were the manager that wrote the node to write the owner too, that alone would keep the node.
    let as_argo = PatchParams { field_manager: Some("argo".into()), ..PatchParams::default() };
    let set_metadata = async |metadata: Value| {
        sandbox.pods().patch("step", &as_argo, &Patch::Merge(json!({"metadata": metadata}))).await
    };
    let owner =
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": "ci", "uid": "1", "controller": true});
    set_metadata(json!({"ownerReferences": [owner]})).await?;
    apply(&sandbox, json!({"when": "Underutilized"})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    wait_kept(&sandbox, &workers[0], "pod default/step is controlled by Workflow.argoproj.io").await?;
    expect_all_untouched(&sandbox, &workers).await?;

    set_metadata(json!({"annotations": {SAFE_TO_EVICT: "true"}})).await?;
    wait_terminated(&sandbox, &workers[0]).await?;
    expect_clean_removals(&sandbox, 2)
}

#[tokio::test]
async fn a_daemon_that_is_not_safe_to_evict_keeps_no_node() -> Result<()> {
    let (sandbox, workers) = start(1, 1).await?;
    sandbox.add_daemon_pod("agent", &workers[0]).annotation(SAFE_TO_EVICT, "false").await?;
    sandbox.add_pod("static", &workers[0]).mirror().annotation(SAFE_TO_EVICT, "false").await?;
    apply(&sandbox, json!({})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    wait_terminated(&sandbox, &workers[0]).await?;
    expect_clean_removals(&sandbox, 1)
}
