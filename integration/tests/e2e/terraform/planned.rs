//! What a plan can show: refusals, and the example, whose Pod Identity association moto cannot create.

use std::collections::BTreeSet;

use std::fmt::Write;

use anyhow::Context;
use serde_json::{Value, json};
use vacate_sandbox::{Result, Sandbox};

use super::{
    moto::{Moto, embedded_json},
    tofu::Tofu,
};

const EXAMPLE: &str = r#"
    module "example" {
      source             = "./vacate/examples/complete"
      region             = "us-east-1"
      cluster_name       = "prod"
      autoscaling_groups = ["workers"]
    }
    module "hookless" {
      source       = "./vacate"
      cluster_name = "staging"
    }
    module "tuned" {
      source             = "./vacate"
      cluster_name       = "tuned"
      autoscaling_groups = { web = "web", db = "db" }
      hook_timeouts      = { db = { terminate = 3600, launch = 900 } }
      alarms             = { actions = ["arn:aws:sns:us-east-1:123456789012:pager"] }
    }
"#;

/// Arguments, and the start of the error that each must cause.
const MISTAKES: [(&str, &str); 16] = [
    (r#"name = "notices.fifo""#, "name must be 1 to 48"),
    (r#"managed_tag = """#, "managed_tag must be"),
    (r#"kms_key_arn = "alias/aws/sqs""#, "kms_key_arn must be"),
    (r#"maintenance_lead_time = "2 hours""#, "maintenance_lead_time must be"),
    (r#"rebalance_restore_after = "0s""#, "rebalance_restore_after must be"),
    (r#"spot_poll_interval = "5m""#, "spot_poll_interval must be"),
    ("allow_fallback = { launch_template_arns = [] }", "allow_fallback.launch_template_arns must hold"),
    (
        r#"allow_fallback = {
            launch_template_arns = ["arn:aws:ec2:us-east-1:123456789012:launch-template/lt-1"]
            node_role_arns       = ["*"]
        }"#,
        "allow_fallback.node_role_arns must",
    ),
    ("max_receive_count = 3", "max_receive_count must be"),
    (r#"autoscaling_groups = { a = "arn:aws:autoscaling" }"#, "autoscaling_groups must hold names"),
    (r#"autoscaling_groups = { a = "workers", b = "workers" }"#, "autoscaling_groups names a group twice"),
    ("launch_hook_timeout = 10", "launch_hook_timeout must be"),
    (r#"existing_hooks = { terminate = ["a,b"] }"#, "existing_hooks must hold"),
    ("heartbeat_interval = 5", "heartbeat_interval must be a whole number"),
    (r#"irsa = { oidc_provider_arn = "https://oidc.example.com" }"#, "irsa.oidc_provider_arn must be"),
    (r#"service_account_name = "*""#, "service_account_name must be"),
];

/// These are found in a later phase of a plan, which the others keep it from reaching.
const CONFLICTS: [(&str, &str); 6] = [
    ("hook_timeouts = { a = { terminate = 60 } }", "hook_timeouts has a key that"),
    ("allow_image_drift = {}", "allow_image_drift needs enable_policies"),
    ("allow_scale_down = true", "allow_scale_down needs enable_policies"),
    (
        r#"allow_fallback = { launch_template_arns = ["arn:aws:ec2:us-east-1:123456789012:launch-template/lt-1"] }"#,
        "allow_fallback needs enable_policies",
    ),
    ("heartbeat_interval = 900\nautoscaling_groups = { a = \"workers\" }", "heartbeat_interval must be shorter"),
    (
        "pod_identity = true\nirsa = { oidc_provider_arn = \"arn:aws:iam::123456789012:oidc-provider/a\" }",
        "pod_identity and irsa are alternatives",
    ),
];

#[tokio::test]
async fn the_example_plans_and_mistakes_are_refused_by_name() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let moto = Moto::start(&sandbox).await?;
    the_example_binds_its_role_to_the_service_account(&Tofu::init(&sandbox, &moto, EXAMPLE).await?).await?;
    each_is_refused(&sandbox, &moto, &MISTAKES).await?;
    each_is_refused(&sandbox, &moto, &CONFLICTS).await
}

async fn each_is_refused(sandbox: &Sandbox, moto: &Moto, cases: &[(&str, &str)]) -> Result<()> {
    let mut configuration = String::new();
    for (at, (arguments, _)) in cases.iter().enumerate() {
        writeln!(configuration, "module \"m{at}\" {{\nsource = \"./vacate\"\ncluster_name = \"a\"\n{arguments}\n}}")?;
    }
    let plan = Tofu::init(sandbox, moto, &configuration).await?.attempt(&["plan"]).await?;
    let errors = plan.stderr;
    assert!(!plan.status.success());
    for (arguments, error) in cases {
        assert!(errors.contains(error), "`{arguments}` was not refused:\n{errors}");
    }
    Ok(())
}

async fn the_example_binds_its_role_to_the_service_account(tofu: &Tofu<'_>) -> Result<()> {
    tofu.run(&["plan", "-out=plan"]).await?;
    let plan: Value = serde_json::from_str(&tofu.run(&["show", "-json", "-plan=plan"]).await?)?;
    let planned = |kind: &str| {
        let change = plan["resource_changes"].as_array().into_iter().flatten().find(|change| {
            change["type"] == kind && change["address"].as_str().is_some_and(|it| it.starts_with("module.example."))
        });
        change.map(|change| &change["change"]["after"]).with_context(|| format!("no {kind} is planned"))
    };

    let association = planned("aws_eks_pod_identity_association")?;
    let bound = ["cluster_name", "namespace", "service_account"].map(|key| &association[key]);
    assert_eq!(bound, ["prod", "kube-system", "vacate"]);
    let trust = json!({
        "Effect": "Allow",
        "Principal": {"Service": "pods.eks.amazonaws.com"},
        "Action": ["sts:AssumeRole", "sts:TagSession"],
        "Condition": {"StringEquals": {
            "aws:RequestTag/eks-cluster-name": "prod",
            "aws:RequestTag/kubernetes-namespace": "kube-system",
            "aws:RequestTag/kubernetes-service-account": "vacate",
        }},
    });
    assert_eq!(embedded_json(&planned("aws_iam_role")?["assume_role_policy"])?["Statement"], json!([trust]));

    let hook = planned("aws_autoscaling_lifecycle_hook")?;
    assert_eq!([&hook["autoscaling_group_name"], &hook["default_result"]], ["workers", "CONTINUE"]);

    // With no hook of its own, a cluster must hear of none.
    let addresses = plan["resource_changes"].as_array().into_iter().flatten().filter_map(|it| it["address"].as_str());
    let with_rule = |kind: &str| {
        let rules = addresses.clone().filter(|it| it.ends_with(&format!(r#"event_rule.this["{kind}"]"#)));
        rules.filter_map(|address| address.split('.').nth(1)).collect::<BTreeSet<_>>()
    };
    assert_eq!(with_rule("hooks"), ["example", "tuned"].into());
    assert_eq!(with_rule("rebalance"), ["hookless", "tuned"].into());
    each_group_has_its_timeouts_and_alarms_come_on_request(&plan);
    Ok(())
}

fn each_group_has_its_timeouts_and_alarms_come_on_request(plan: &Value) {
    let planned = |kind: &str, field: &str| {
        let changes = plan["resource_changes"].as_array().into_iter().flatten().filter(|it| it["type"] == kind);
        let name = |it: &Value| it["address"].as_str().unwrap_or_default().replace(&format!("{kind}."), "");
        changes.map(|it| format!("{} {}", name(it), it["change"]["after"][field]).replace('"', "")).collect::<Vec<_>>()
    };
    let timeouts =
        ["module.tuned.launch[db] 900", "module.tuned.terminate[db] 3600", "module.tuned.terminate[web] 600"];
    assert_eq!(planned("aws_autoscaling_lifecycle_hook", "heartbeat_timeout")[..3], timeouts);
    let alarms = planned("aws_cloudwatch_metric_alarm", "metric_name");
    assert_eq!(alarms[0], "module.tuned.this[dead-letters] ApproximateNumberOfMessagesVisible");
    assert!(alarms[1..].len() == 6 && alarms[1..].iter().all(|it| it.ends_with("-undelivered] FailedInvocations")));
}
