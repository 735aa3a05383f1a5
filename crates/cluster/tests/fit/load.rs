//! What it takes to empty a node, and what keeps one.

use jiff::Timestamp;
use serde_json::json;
use vacate_core::policy::DisruptionBudget;
use vacate_scheduling::{Budgets, Load, Simulation};

use crate::{Object, fits, node, pod, snapshot, stays};

const SAFE_TO_EVICT: &str = "metadata annotations cluster-autoscaler.kubernetes.io/safe-to-evict";

fn load(pods: &[Object], budgets: &[DisruptionBudget]) -> Load {
    snapshot(&[&[node("a")], pods].concat()).load("a", &Budgets::new(budgets), Timestamp::UNIX_EPOCH).unwrap()
}

#[test]
fn only_pods_that_a_drain_moves_count() {
    let pods = [
        pod("web", "a"),
        pod("dear", "a").with("spec priority", 1 << 26),
        pod("cheap", "a").with("metadata annotations controller.kubernetes.io/pod-deletion-cost", "-2000000000"),
        pod("agent", "a").owner("DaemonSet"),
        pod("static", "a").owner("Node").with("metadata annotations kubernetes.io/config.mirror", "hash"),
        pod("done", "a").with("status phase", "Failed"),
        pod("going", "a").with("metadata deletionTimestamp", "1970-01-01T00:00:30Z"),
    ];
    assert_eq!(load(&pods, &[]), Load { movable: 3, cost: 5.0, obstacle: None });
    assert_eq!(snapshot(&pods).load("a", &Budgets::default(), Timestamp::UNIX_EPOCH), None);
}

#[test]
fn annotations_and_budgets_keep_a_node() {
    let agent = pod("agent", "a").owner("DaemonSet").with("metadata annotations karpenter.sh/do-not-disrupt", "true");
    assert_eq!(load(&[agent], &[]).obstacle.unwrap(), "pod default/agent is protected by karpenter.sh/do-not-disrupt");
    let budget = |selector, allows| DisruptionBudget {
        namespace: "default".into(),
        name: "guard".into(),
        selector: serde_json::from_value(selector).unwrap(),
        allows,
        allows_unready: true,
    };
    let (web, of) = ([pod("web", "a")], |app| json!({"matchLabels": {"app": app}}));
    assert_eq!(load(&web, &[budget(of("web"), true), budget(of("db"), false)]).obstacle, None);
    for selector in [of("web"), json!({})] {
        let obstacle = load(&web, &[budget(selector, false)]).obstacle;
        assert_eq!(obstacle.unwrap(), "budget guard allows no disruption of pod default/web");
    }
    assert_eq!(load(&[pod("web", "a").with("status", json!({}))], &[budget(of("web"), false)]).obstacle, None);
}

#[test]
fn only_pods_that_kubernetes_own_controllers_replace_are_moved_unless_annotated() {
    for (version, kind) in
        [("apps/v1", "ReplicaSet"), ("v1", "ReplicationController"), ("apps/v1", "StatefulSet"), ("batch/v1", "Job")]
    {
        assert_eq!(load(&[pod("web", "a").owner_from(version, kind)], &[]).obstacle, None, "{kind}");
    }
    let step = |version, kind| pod("step", "a").owner_from(version, kind);
    for (pod, why) in [
        (step("argoproj.io/v1alpha1", "Workflow"), "is controlled by Workflow.argoproj.io, which may not replace it"),
        (step("batch.volcano.sh/v1alpha1", "Job"), "is controlled by Job.batch.volcano.sh, which"),
        (step("v1", "ConfigMap"), "is controlled by ConfigMap, which"),
        (pod("step", "a").with("metadata ownerReferences", json!([])), "has no controller"),
    ] {
        let (plain, annotated) = ([pod.clone()], [pod.with(SAFE_TO_EVICT, "true")]);
        let obstacle = load(&plain, &[]).obstacle.unwrap_or_default();
        assert!(obstacle.starts_with(&format!("pod default/step {why}")), "{why}: {obstacle}");
        stays(why, &plain);
        assert_eq!(load(&annotated, &[]), Load { movable: 1, cost: 2.0, obstacle: None });
        fits(&annotated);
    }
}

#[test]
fn another_controllers_pod_on_a_leaving_node_still_needs_room() {
    let clone = pod("clone", "c").owner_from("apps.kruise.io/v1alpha1", "CloneSet").cpu("3");
    let snapshot = snapshot(&[node("a"), node("b"), node("c"), pod("web", "b").cpu("3"), clone]);
    assert!(Simulation::new(&snapshot, &["c"]).without(&["a"]).is_err());
}

#[test]
fn a_pod_that_stays_is_protected_by_do_not_disrupt_and_not_by_safe_to_evict() {
    for agent in [
        pod("agent", "a").owner("DaemonSet"),
        pod("agent", "a").owner_from("apps.kruise.io/v1alpha1", "DaemonSet"),
        pod("agent", "a").owner_from("v1", "Node").with("metadata annotations kubernetes.io/config.mirror", "hash"),
    ] {
        let agent = agent.with(SAFE_TO_EVICT, "false");
        let protected = agent.clone().with("metadata annotations vacate.dev/do-not-disrupt", "true");
        assert_eq!(load(&[agent], &[]), Load { movable: 0, cost: 1.0, obstacle: None });
        assert!(load(&[protected], &[]).obstacle.unwrap().ends_with("protected by vacate.dev/do-not-disrupt"));
    }
    assert!(load(&[pod("web", "a").with(SAFE_TO_EVICT, "false")], &[]).obstacle.unwrap().ends_with("safe-to-evict"));
}

#[test]
fn a_pod_that_has_been_unable_to_start_for_a_day_protects_nothing() {
    let protects = |since: &str, states: &[&str]| {
        let statuses: Vec<_> = states.iter().map(|state| json!({"state": {*state: {}}})).collect();
        let pod = pod("job", "a")
            .with(SAFE_TO_EVICT, "false")
            .with("status conditions", json!([{"type": "Ready", "status": "False", "lastTransitionTime": since}]))
            .with("status containerStatuses", statuses);
        load(&[pod], &[]).obstacle.is_some()
    };
    assert!(!protects("1969-12-30T23:59:00Z", &["waiting"]));
    assert!(protects("1969-12-31T00:01:00Z", &["waiting"]));
    assert!(protects("1969-12-01T00:00:00Z", &["running", "waiting"]), "a job outlives its crashing sidecar");
}

#[test]
fn what_cannot_be_simulated_keeps_a_node() {
    let pinned = json!([{"fieldsV1": {"f:metadata": {"f:ownerReferences": {}}, "f:spec": {"f:nodeName": {}}}}]);
    for (path, value, why) in [
        ("metadata ownerReferences", json!([]), "has no controller"),
        ("metadata managedFields", pinned, "is given its node by its controller"),
        ("spec schedulerName", json!("volcano"), "has a scheduler of its own"),
        ("spec resourceClaims", json!([{"name": "gpu"}]), "has resource claims"),
        ("spec tolerations", json!([{"operator": "Exists"}]), "tolerates a cordon"),
        ("spec volumes", json!([{"name": "scratch", "ephemeral": {}}]), "has an ephemeral volume"),
        ("spec volumes", json!([{"name": "disk", "rbd": {}}]), "has a disk without a claim"),
        ("spec volumes", json!([{"persistentVolumeClaim": {"claimName": "lost"}}]), "uses claim default/lost"),
    ] {
        let pods = [pod("web", "a").with(path, value)];
        let obstacle = load(&pods, &[]).obstacle.unwrap_or_default();
        assert!(obstacle.starts_with(&format!("pod default/web {why}")), "{why}: {obstacle}");
        stays(why, &pods);
    }
}
