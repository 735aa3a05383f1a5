//! `vacate check`.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use vacate_sandbox::{
    ControllerBuilder, Result, Sandbox,
    aws::{ACCESS_KEY_ID, Fault, GROUP, NTH_ACTIONS, Pool},
    messages,
};

use super::{assert_says, conclusion, on_laptop};
use crate::policies::support::{apply, wait_reason};

struct Report(Vec<Value>);

impl Report {
    async fn of(command: ControllerBuilder<'_>, code: i32) -> Result<Self> {
        let report = conclusion(&command.args(["-o", "json"]).run().await?, code)?;
        assert_eq!(report["passed"], code == 0);
        Ok(Self(serde_json::from_value(report["findings"].clone())?))
    }

    /// Expects a finding that mentions `words`, and that says how to fix it if it is a problem.
    #[track_caller]
    fn expect(&self, result: &str, check: &str, words: &str) {
        let mentions = |it: &&Value| it["detail"].as_str().is_some_and(|detail| detail.contains(words));
        let found = self.0.iter().filter(mentions).find(|it| it["result"] == result && it["check"] == check);
        let found = found.unwrap_or_else(|| panic!("no {result} of {check} says `{words}`: {:#?}", self.0));
        assert_eq!(found["fix"].is_string(), matches!(result, "fail" | "warn"), "{found}");
    }

    fn checks_with(&self, result: &str) -> Vec<&str> {
        self.0.iter().filter(|it| it["result"] == result).filter_map(|it| it["check"].as_str()).collect()
    }
}

fn check(sandbox: &Sandbox) -> ControllerBuilder<'_> {
    sandbox.controller().args(["check"])
}

#[tokio::test]
async fn policies_are_checked_from_their_resource_to_their_groups() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_group(GROUP, 1, |_| {}).await?;
    let with_policies = || check(&sandbox).args(["--enable-policies"]);
    let report = Report::of(with_policies(), 3).await?;
    report.expect("fail", "policies", "is not installed");
    report.expect("fail", "rbac", "patch disruptionpolicies.vacate.dev/status");

    sandbox.install_policies().await?;
    sandbox.grant("", "pods", &["delete"]).await?;
    sandbox.apply_policy("first", json!({"groups": {"names": [GROUP]}})).await?;
    let report = Report::of(with_policies(), 0).await?;
    report.expect("ok", "policy-groups", "first covers workers");
    let untold = "autoscaling:EnterStandby, autoscaling:ExitStandby, autoscaling:TerminateInstanceInAutoScalingGroup";
    report.expect("unknown", "iam", untold);
    assert_eq!(sandbox.aws.calls("autoscaling:TerminateInstanceInAutoScalingGroup"), 0);
    Report::of(check(&sandbox), 0).await?.expect("warn", "policies", "nothing follows first");

    sandbox.apply_policy("second", json!({"groups": {"names": [GROUP]}, "scaleDown": {}})).await?;
    sandbox.apply_policy("misspelt", json!({"groups": {"names": ["wrokers"]}})).await?;
    sandbox.apply_policy("untagged", json!({"groups": {"tags": {"team": "none"}}})).await?;
    sandbox.apply_policy("hasty", json!({"replacement": {"maxAge": "1m"}})).await?;
    sandbox.aws.deny("autoscaling:EnterStandby");
    sandbox.aws.deny("autoscaling:DescribePolicies");
    let report = Report::of(with_policies(), 3).await?;
    report.expect("warn", "policy-groups", "second: group workers belongs to the older policy first");
    report.expect("warn", "policy-groups", "no group named wrokers");
    report.expect("warn", "policy-groups", "untagged matches no group");
    report.expect("fail", "policies", "hasty is invalid: spec.replacement.maxAge");
    report.expect("fail", "iam", "autoscaling:EnterStandby is denied on workers");
    report.expect("fail", "iam", "autoscaling:DescribePolicies is denied");
    report.expect("fail", "rbac", "watch csinodes.storage.k8s.io, needed for a policy's scaleDown");
    Ok(())
}

#[tokio::test]
async fn a_healthy_setup_passes_and_nothing_changes() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_history().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).await?;
    sandbox.aws.edit_queue(|queue| queue.max_receive_count = Some(10));
    sandbox.aws.send(messages::spot(&node.instance));
    sandbox.aws.scale_in(&node.instance);
    let features = ["--leader-election", "-emit-kubernetes-events", "-heartbeat-interval", "60", "--cluster-name=prod"];

    let report = Report::of(check(&sandbox).args(features).env("MAINTENANCE_LEAD_TIME", "2h"), 0).await?;
    let table = check(&sandbox).run().await?;

    assert_eq!(report.checks_with("warn"), [""; 0]);
    assert_eq!(report.checks_with("unknown"), ["controller", "surge", "event-rules", "iam"]);
    report.expect("ok", "iam", "7 of 10");
    // AWS may find fault with these probes before it looks at the policy.
    report.expect("unknown", "iam", "sqs:ReceiveMessage, autoscaling:CompleteLifecycleAction, autoscaling:RecordLife");
    assert_says(&table.stdout, "Failures: 0. Warnings: 1. Not verified: 4.");
    let receives: Vec<_> = sandbox.aws.messages().iter().map(|message| message.receive_count).collect();
    assert_eq!(receives, [0, 0]);
    assert_eq!(sandbox.aws.pending_actions(&node.instance).len(), 1);
    assert!(sandbox.node(&node).await?.annotations().keys().all(|key| !key.starts_with("vacate.dev/")));
    sandbox.expect_untouched(&node).await
}

#[tokio::test]
async fn each_misconfiguration_is_named_with_its_fix() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.edit_group("hookless", |group| group.hooks.clear());
    sandbox.aws.edit_group(GROUP, |group| group.hooks[0].heartbeat_timeout = Duration::from_secs(30));
    sandbox.add_node().name("elsewhere").tag("kubernetes.io/cluster/staging", "owned").await?;
    sandbox.add_node().group("hookless").await?;
    sandbox.add_node().name("untagged").unmanaged().await?;
    sandbox.add_node().name("anonymous").provider_id("").await?;
    sandbox.add_node().name("ghost").provider_id("aws:///us-east-1a/i-0123456789abcdef0").await?;
    sandbox.aws.edit_queue(|queue| {
        (queue.delay, queue.retention) = (Duration::from_secs(90), Duration::from_secs(300));
        queue.max_receive_count = Some(1);
    });
    sandbox.aws.deny("sqs:DeleteMessage");
    sandbox.aws.deny("autoscaling:RecordLifecycleActionHeartbeat");
    for (resource, verb) in [("pods/eviction", "create"), ("pods", "delete"), ("volumeattachments", "list")] {
        sandbox.revoke(resource, verb).await?;
    }
    let settings = [
        ("HEARTBEAT_INTERVAL", "60"),
        ("CLUSTER_NAME", "prod"),
        ("STOP_PODS_BEFORE_DEADLINE", "true"),
        ("DELETE_TERMINATED_NODES", "true"),
        ("LIFECYCLE_HOOK_NAMES", "drian"),
        ("DRY_RUN", "true"),
    ];

    let report = Report::of(check(&sandbox).envs(settings), 3).await?;

    report.expect("warn", "settings", "dry-run");
    report.expect("fail", "rbac", "create pods/eviction");
    report.expect("fail", "rbac", "delete pods, needed for --stop-pods-before-deadline");
    report.expect("fail", "rbac", "delete nodes, needed for --delete-terminated-nodes");
    report.expect("warn", "rbac", "list volumeattachments");
    report.expect("fail", "queue-delay", "1m30s");
    report.expect("warn", "queue-retention", "5m");
    report.expect("warn", "queue-redrive", "maxReceiveCount is 1");
    report.expect("fail", "iam", "sqs:DeleteMessage is denied");
    report.expect("fail", "iam", "RecordLifecycleActionHeartbeat is denied on hookless, workers");
    report.expect("warn", "provider-ids", "anonymous");
    report.expect("warn", "instances", "ghost");
    report.expect("warn", "managed-tag", "untagged");
    report.expect("fail", "cluster-name", "elsewhere");
    report.expect("fail", "hooks", "no terminate hook on hookless");
    report.expect("warn", "hooks", "drian");
    report.expect("warn", "hooks", "no hook on workers is in lifecycle-hook-names");
    report.expect("warn", "hook-timeouts", "heartbeat-interval of 1m");

    // A feature that is off needs no permission.
    let report = Report::of(check(&sandbox).args(["--cordon-only"]), 3).await?;
    report.expect("ok", "rbac", "has all");
    report.expect("warn", "hook-timeouts", "drain of workers expires after 30s");
    Ok(())
}

#[tokio::test]
async fn settings_that_miss_their_mark_are_named() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let with = |name, value: &str| Report::of(check(&sandbox).env(name, value), 3);

    with("WORKERS", "0").await?.expect("fail", "settings", "workers is 0");
    with("WEBHOOK_URL", "not a URL").await?.expect("fail", "settings", "webhook");
    with("MANAGED_TAG", "typo").await?.expect("fail", "managed-tag", "typo");
    with("QUEUE_URL", &format!("{}.fifo", sandbox.aws.queue_url())).await?.expect("fail", "queue", "FIFO");

    let template = sandbox.write_file("body", "{\"text\": \"Node: {{ .NodeName }}\nKind: {{ .Kind }}\"}")?;
    let webhook = check(&sandbox).env("WEBHOOK_URL", "http://127.0.0.1:1/").env("WEBHOOK_TEMPLATE_FILE", template);
    Report::of(webhook, 0).await?.expect("warn", "settings", "webhook-template-file gives no valid JSON");
    let conflict = check(&sandbox).env("MANAGED_TAG", "new").args(["--managed-asg-tag=old"]);
    Report::of(conflict, 3).await?.expect("fail", "settings", "managed-tag=new conflicts");

    let malformed = check(&sandbox).env("DRY_RUN", "maybe").run().await?;
    assert_eq!(malformed.status.code(), Some(1));
    assert_says(&malformed.stderr, "environment variable DRY_RUN is invalid");
    Ok(())
}

#[tokio::test]
async fn nths_policy_passes_and_what_it_hides_is_shown_as_unknown() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    sandbox.aws.allow_only(NTH_ACTIONS);

    let report = Report::of(check(&sandbox), 0).await?;
    report.expect("ok", "queue", "standard queue");
    report.expect("unknown", "queue-delay", "sqs:GetQueueAttributes");
    report.expect("unknown", "hooks", "autoscaling:DescribeLifecycleHooks");
    report.expect("warn", "iam", "sqs:ChangeMessageVisibility");
    report.expect("ok", "managed-tag", "every instance");

    let misspelt = check(&sandbox).env("QUEUE_URL", format!("{}x", sandbox.aws.queue_url()));
    Report::of(misspelt, 3).await?.expect("fail", "queue", "does not exist");
    Ok(())
}

#[tokio::test]
async fn one_outage_hides_only_what_depends_on_it() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;

    sandbox.aws.inject("ec2", Fault::Outage);
    let report = Report::of(check(&sandbox), 3).await?;
    assert_eq!(report.checks_with("fail"), ["aws"]);
    report.expect("fail", "aws", "ec2 does not answer");
    report.expect("unknown", "managed-tag", "ec2:DescribeInstances");
    report.expect("ok", "queue-delay", "none");

    sandbox.aws.recover("ec2");
    let report = Report::of(check(&sandbox).env("KUBECONFIG", sandbox.write_file("empty", "")?), 3).await?;
    assert_eq!(report.checks_with("fail"), ["kubernetes"]);
    report.expect("unknown", "iam", "autoscaling:CompleteLifecycleAction");
    report.expect("ok", "credentials", "accepts");

    sandbox.aws.expire_access_key(ACCESS_KEY_ID);
    for command in [check(&sandbox), check(&sandbox).without_env("AWS_ACCESS_KEY_ID")] {
        let report = Report::of(command, 3).await?;
        assert_eq!(report.checks_with("fail"), ["credentials"]);
        report.expect("ok", "rbac", "has all");
    }
    Ok(())
}

#[tokio::test]
async fn an_administrators_rights_do_not_pass_for_the_controllers() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let administrator = check(&sandbox).env("KUBECONFIG", sandbox.kubeconfig());

    Report::of(administrator.clone(), 0).await?.expect("unknown", "rbac", "--service-account");

    let named = |account: &str| administrator.clone().args(["--service-account", account, "--leader-election"]);
    let report = Report::of(named("default/nobody"), 3).await?;
    report.expect("fail", "rbac", "patch nodes");
    report.expect("fail", "rbac", "update leases");

    let own = check(&sandbox).run().await?.stdout;
    let user = own.split_whitespace().find_map(|word| word.strip_prefix("system:serviceaccount:"));
    Report::of(named(&user.unwrap_or_default().replace(':', "/")), 0).await?.expect("ok", "rbac", "has all");
    Ok(())
}

#[tokio::test]
async fn deployments_that_ask_for_surge_in_vain_are_named() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    sandbox.grant("apps", "deployments", &["list"]).await?;
    for name in ["plain", "web"] {
        sandbox.add_deployment(name, 1).await?;
    }
    let deployments = Api::<Deployment>::default_namespaced(sandbox.client.clone());
    let edit = async |patch: Value| deployments.patch("web", &PatchParams::default(), &Patch::Merge(patch)).await;

    edit(json!({"metadata": {"annotations": {"vacate.dev/surge": "true"}}})).await?;
    Report::of(check(&sandbox), 0).await?.expect("ok", "surge", "by default/web");
    let off = Report::of(check(&sandbox).env("ENABLE_SURGE", "false"), 0).await?;
    off.expect("warn", "surge", "enable-surge is off, so no replacement starts first for default/web");

    edit(json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}})).await?;
    Report::of(check(&sandbox), 0).await?.expect("warn", "surge", "Recreate");
    Ok(())
}

#[tokio::test]
async fn the_nodes_of_other_controllers_are_named() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let member = |name| sandbox.add_node().name(name).unmanaged().tag("kubernetes.io/cluster/prod", "owned");
    member("own").await?;
    member("pooled").tag("karpenter.sh/nodepool", "default").label("karpenter.sh/nodepool", "default").await?;
    member("shared").tag("eks:nodegroup-name", "system").tag("vacate.dev/managed", "true").await?;
    let command = check(&sandbox).env("MANAGED_TAG", "kubernetes.io/cluster/prod");

    let report = Report::of(command.clone(), 0).await?;
    report.expect("ok", "other-managers", "left to Karpenter: pooled");
    report.expect("ok", "other-managers", "beside an EKS managed node group on shared");
    report.expect("ok", "managed-tag", "every instance");
    let unchecked = Report::of(command.env("CHECK_TAG_BEFORE_DRAINING", "false"), 0).await?;
    unchecked.expect("warn", "other-managers", "beside Karpenter on pooled");

    assert_says(&on_laptop(&sandbox, &["status"]).run().await?.stdout, "Nodes left to Karpenter");
    let status = conclusion(&on_laptop(&sandbox, &["status", "-o", "json"]).run().await?, 0)?;
    assert_eq!(status["otherManagers"], json!({"Karpenter": 1}));
    Ok(())
}

#[tokio::test]
async fn defaults_that_empty_nodes_for_nothing_get_a_warning() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    for group in ["plain", "rebalancing"] {
        sandbox.add_node().group(group).instance(|instance| instance.spot = true).await?;
    }
    sandbox.aws.edit_group("rebalancing", |group| group.capacity_rebalance = true);

    let report = Report::of(check(&sandbox), 0).await?;
    report.expect("warn", "maintenance", "two weeks ahead");
    report.expect("warn", "rebalance", "spot nodes in plain, and nothing");

    let safer = check(&sandbox).args(["--maintenance-lead-time=2h", "--rebalance-restore-after=1h"]);
    let report = Report::of(safer, 0).await?;
    report.expect("ok", "maintenance", "2h");
    report.expect("ok", "rebalance", "restored after 1h");
    Ok(())
}

#[tokio::test]
async fn groups_that_a_policy_cannot_keep_up_to_date_are_named() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_group(GROUP, 1, |_| {}).await?;
    sandbox
        .add_group("system", 1, |group| drop(group.tags.insert("eks:nodegroup-name".into(), "system".into())))
        .await?;
    sandbox.aws.set_image_parameter(GROUP, "ami-00000002");
    sandbox.install_policies().await?;
    let spec = json!({"groups": {"names": [GROUP, "system"]}, "replacement": {"onDrift": true}});
    sandbox.apply_policy("all", spec).await?;

    let report = Report::of(check(&sandbox).args(["--enable-policies"]), 0).await?;
    report.expect("warn", "policy-images", "group workers gets new AMIs from SSM");
    report.expect("warn", "policy-groups", "group system is left to an EKS managed node group");
    Ok(())
}

#[tokio::test]
async fn target_health_is_allowed_only_if_a_real_target_group_shows_it() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let command = check(&sandbox).args(["--wait-for-load-balancers"]);
    Report::of(command.clone(), 0).await?.expect("unknown", "iam", "DescribeTargetHealth");
    sandbox.aws.edit_target_group("web", |_| {});
    assert!(!Report::of(command, 0).await?.0.iter().any(|it| it["detail"].to_string().contains("TargetHealth")));
    Ok(())
}

#[tokio::test]
async fn a_laptops_profiles_are_read_or_get_advice() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    // With no token in the cache, the SDK gives up before it calls anyone.
    let sso = "sso_start_url = http://127.0.0.1:1/\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = a";
    let login = "login_session = arn:aws:iam::123456789012:user/a";
    for (profile, words) in [(sso, ".aws/sso/cache"), (login, "aws configure export-credentials")] {
        let config = sandbox.write_file("config", format!("[default]\n{profile}\n"))?;
        let command = check(&sandbox).without_env("AWS_ACCESS_KEY_ID").env("AWS_CONFIG_FILE", config);
        Report::of(command, 3).await?.expect("fail", "credentials", words);
    }
    Ok(())
}

#[tokio::test]
async fn spot_polling_takes_its_permission_and_instances_with_requests() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_node().await?;
    let command = check(&sandbox).args(["--spot-poll-interval=10s"]);
    Report::of(command.clone(), 0).await?.expect("unknown", "spot-requests", "no Node is known to be a spot instance");

    sandbox.add_node().instance(|instance| instance.spot = true).await?;
    sandbox.aws.deny("ec2:DescribeSpotInstanceRequests");
    let report = Report::of(command, 3).await?;
    report.expect("ok", "spot-requests", "every spot instance");
    report.expect("fail", "iam", "ec2:DescribeSpotInstanceRequests is denied, needed for --spot-poll-interval");
    Report::of(check(&sandbox), 0).await.map(drop)
}

#[tokio::test]
async fn a_capacity_section_is_checked_without_a_launch() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_group(GROUP, 1, |group| group.spot = true).await?;
    sandbox.add_group("on-demand", 1, |_| {}).await?;
    sandbox.install_policies().await?;
    let command = check(&sandbox).args(["--enable-policies"]);
    let spec = json!({"groups": {"names": [GROUP, "on-demand"]}, "capacity": {"launchOnWarning": true}});
    sandbox.apply_policy("spot", spec).await?;
    let report = Report::of(command.clone(), 0).await?;
    report.expect("warn", "policy-capacity", "drains spot nodes in workers before anything is launched");
    report.expect("unknown", "policy-capacity", "no controller has answered");

    let capacity = json!({"waitForRoom": "5m", "fallback": {"groups": ["on-demand"]}});
    sandbox.patch_policy("spot", json!({"rebalance": {"action": "Replace"}, "capacity": capacity})).await?;
    sandbox.aws.deny("autoscaling:DescribePolicies");
    sandbox.aws.deny("autoscaling:DescribeScalingActivities");
    let report = Report::of(command.clone(), 3).await?;
    assert!(!report.checks_with("warn").contains(&"policy-capacity"));
    report.expect("fail", "rbac", "watch csinodes.storage.k8s.io, needed for a policy's waitForRoom");
    report.expect("fail", "iam", "autoscaling:DescribePolicies is denied, needed for a policy's fallback");
    report.expect("warn", "iam", "autoscaling:DescribeScalingActivities is denied");
    report.expect("unknown", "iam", "autoscaling:LaunchInstances, ec2:CreateFleet");

    sandbox.patch_policy("spot", json!({"capacity": {"fallback": {"after": "90s"}}})).await?;
    Report::of(command, 3).await?.expect("warn", "policy-capacity", "fallback begins after 1m30s");
    assert_eq!(sandbox.aws.calls("autoscaling:LaunchInstances"), 0);
    Ok(())
}

#[tokio::test]
async fn what_the_controller_reports_of_capacity_is_shown() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_group(GROUP, 1, |_| {}).await?;
    sandbox.install_policies().await?;
    sandbox.grant("", "pods", &["delete"]).await?;
    sandbox.grant_pod_cache().await?;
    apply(&sandbox, json!({"capacity": {"fallback": {"groups": ["spare"], "after": "1s"}}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;
    let command = check(&sandbox).args(["--enable-policies"]);
    wait_reason(&sandbox, "FallbackReady", "GroupUnusable").await?;
    Report::of(command.clone(), 3).await?.expect("fail", "policy-capacity", "group spare is not found");

    sandbox.add_group("spare", 0, |_| {}).await?;
    wait_reason(&sandbox, "FallbackReady", "Available").await?;
    Report::of(command.clone(), 0).await?.expect("ok", "policy-capacity", "no trouble");

    sandbox.aws.exhaust(Pool::of_group(GROUP));
    sandbox.aws.set_desired(GROUP, 2);
    wait_reason(&sandbox, "CapacityShort", "LaunchOverdue").await?;
    Report::of(command, 0).await?.expect("warn", "policy-capacity", "group workers lacks 1");
    Ok(())
}

#[tokio::test]
async fn prices_are_needed_only_by_a_policy_that_goes_by_them() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.add_group(GROUP, 1, |_| {}).await?;
    sandbox.install_policies().await?;
    sandbox.grant("", "pods", &["delete"]).await?;
    sandbox.grant_pod_cache().await?;
    for action in ["pricing:GetProducts", "ec2:DescribeSpotPriceHistory", "ec2:DescribeInstanceTypes"] {
        sandbox.aws.deny(action);
    }
    let command = check(&sandbox).args(["--enable-policies"]);
    apply(&sandbox, json!({"scaleDown": {"when": "Underutilized"}})).await?;
    Report::of(command.clone(), 0).await?;

    apply(&sandbox, json!({"scaleDown": {"when": "Balanced", "replaceWithCheaper": true}})).await?;
    let report = Report::of(command.clone(), 3).await?;
    report.expect("fail", "iam", "pricing:GetProducts is denied");
    report.expect("fail", "iam", "ec2:DescribeInstanceTypes is denied, needed for a policy's replaceWithCheaper");

    apply(&sandbox, json!({"scaleDown": {"when": "Balanced"}, "prices": {"m5.large": 0.096}})).await?;
    Report::of(command, 0).await?.expect("warn", "iam", "ec2:DescribeSpotPriceHistory is denied");
    Ok(())
}
