//! One apply, since the provider spends 25 s on every change to a queue, and everything that can be asked of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde::Deserialize;
use serde_json::{Value, json};
use vacate_sandbox::{Result, Sandbox, messages};

use super::{
    moto::{Moto, embedded_json},
    tofu::{Tofu, repository, succeeded},
};

/// The samples in `EventBridge`'s envelope that the rules must keep out. All others must arrive.
const IRRELEVANT: [&str; 7] = [
    "health-backup",
    "health-issue",
    "health-other-service",
    "other-asg-terminate-successful",
    "other-cloudtrail",
    "other-spot-fulfillment",
    "state-running",
];

/// The output of `account.tf`.
#[derive(Deserialize)]
struct Account {
    clusters: Clusters,
    trust: Value,
    key: String,
    group: String,
    template: String,
    instance: String,
}

#[derive(Deserialize)]
struct Clusters {
    plain: Cluster,
    full: Cluster,
    quiet: Cluster,
}

#[derive(Deserialize)]
struct Cluster {
    queue_url: String,
    queue_arn: String,
    dead_letter_queue_url: String,
    dead_letter_queue_arn: String,
    role_arn: Option<String>,
    helm_values: String,
    values: Value,
    policy: Value,
}

#[tokio::test]
async fn one_apply_protects_three_clusters_in_an_account() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let moto = Moto::start(&sandbox).await?;
    let tofu = Tofu::init(&sandbox, &moto, include_str!("account.tf")).await?;
    tofu.run(&["apply", "-auto-approve", "-parallelism=40"]).await?;
    let account: Account = serde_json::from_str(&tofu.run(&["output", "-json", "account"]).await?)?;

    queues_are_private_and_keep_their_messages(&moto, &account).await?;
    policies_grow_only_with_features(&account)?;
    only_the_service_account_may_assume_the_role(&account);
    rules_deliver_what_each_cluster_asked_for(&moto, &account.clusters).await?;
    the_chart_turns_on_what_the_policy_allows(&sandbox, &account.clusters).await?;
    a_spot_warning_on_the_bus_drains_its_node(&sandbox, &moto, &account).await?;

    // Exits with 2 if there are changes. Clusters that shared a resource would each want it their own way.
    tofu.run(&["plan", "-detailed-exitcode"]).await?;
    Ok(())
}

async fn queues_are_private_and_keep_their_messages(moto: &Moto, account: &Account) -> Result<()> {
    let Clusters { plain, full, quiet } = &account.clusters;
    for (cluster, key, rule_count) in [(plain, None, 5), (full, Some(&account.key), 6), (quiet, None, 5)] {
        let queue = moto.attributes(&cluster.queue_url).await?;
        let dead_letters = moto.attributes(&cluster.dead_letter_queue_url).await?;
        assert_eq!(
            embedded_json(&queue["RedrivePolicy"])?,
            json!({"deadLetterTargetArn": cluster.dead_letter_queue_arn, "maxReceiveCount": 100}),
        );
        for attributes in [&queue, &dead_letters] {
            match key {
                Some(key) => assert_eq!(attributes["KmsMasterKeyId"], **key),
                None => assert_eq!(attributes["SqsManagedSseEnabled"], "true"),
            }
            let retention = embedded_json(&attributes["MessageRetentionPeriod"])?;
            assert!(retention.as_u64() > Some(48 * 3600), "{retention} s is shorter than a hook can last");
            let policy = embedded_json(&attributes["Policy"])?;
            let only_tls = json!({
                "Sid": "OnlyTls",
                "Effect": "Deny",
                "Principal": "*",
                "Action": "sqs:*",
                "Resource": attributes["QueueArn"],
                "Condition": {"Bool": {"aws:SecureTransport": "false"}},
            });
            assert_eq!(statements(&policy, "Deny"), [&only_tls]);
        }

        let rules = BTreeSet::from_iter(moto.rules_for(&cluster.queue_arn).await?);
        assert_eq!(rules.len(), rule_count);
        let policy = embedded_json(&queue["Policy"])?;
        let [allow] = statements(&policy, "Allow")[..] else { panic!("not one grant in {policy}") };
        assert_eq!(allow["Principal"], json!({"Service": "events.amazonaws.com"}));
        assert_eq!(allow["Action"], "sqs:SendMessage");
        assert_eq!(BTreeSet::deserialize(&allow["Condition"]["ArnEquals"]["aws:SourceArn"])?, rules);
    }
    Ok(())
}

fn policies_grow_only_with_features(account: &Account) -> Result<()> {
    let Clusters { plain, full, quiet } = &account.clusters;
    let file = fs::read_to_string(repository().join("deploy/terraform/iam-actions.json"))?;
    let by_feature: BTreeMap<&str, Vec<String>> = serde_json::from_str(&file)?;
    let every_feature = by_feature.keys().copied().collect();

    let group =
        |name| format!("arn:aws:autoscaling:us-east-1:123456789012:autoScalingGroup:*:autoScalingGroupName/{name}");
    let tagged = |cluster: &Cluster| {
        let cluster_tag = format!("aws:ResourceTag/{}", cluster.values["managedTag"].as_str().unwrap_or_default());
        format!("{} if {}", group("*"), json!({"StringEquals": {cluster_tag: ["owned", "shared"]}}))
    };
    let named = vec![group(&account.group), tagged(full)];
    let in_ec2 = |resource: &str| format!("arn:aws:ec2:us-east-1:*:{resource}");
    let of_fleets =
        "fleet image instance key-pair network-interface placement-group security-group snapshot subnet volume";
    let of_fleets = of_fleets.split(' ').map(|kind| in_ec2(&format!("{kind}/*"))).chain([account.template.clone()]);
    let only_if = |resource: &str, condition: Value| vec![format!("{resource} if {condition}")];

    for (cluster, features, hooked_groups, own_groups) in [
        (quiet, vec!["base"], vec![group("*")], vec![]),
        (
            plain,
            vec!["base", "maintenance_polling", "policies", "prices", "fallback"],
            vec![group("*")],
            vec![tagged(plain)],
        ),
        (full, every_feature, named.clone(), named),
    ] {
        let mut expected = BTreeSet::new();
        for action in features.iter().flat_map(|feature| &by_feature[feature]) {
            let resources = match action.split_once(':') {
                Some(("sqs", _)) => vec![cluster.queue_arn.clone()],
                Some(("kms", _)) => vec![account.key.clone()],
                Some(("ssm", _)) => vec!["arn:*:ssm:*::parameter/aws/service/*".to_owned()],
                Some((_, "CreateFleet")) => of_fleets.clone().collect(),
                Some((_, "RunInstances")) => {
                    only_if(&in_ec2("*"), json!({"ArnEquals": {"ec2:LaunchTemplate": [account.template]}}))
                }
                Some((_, "CreateTags")) => only_if(
                    &in_ec2("*"),
                    json!({"StringEquals": {"ec2:CreateAction": ["CreateFleet", "RunInstances"]}}),
                ),
                Some((_, "PassRole")) => only_if(
                    "arn:aws:iam::123456789012:role/node",
                    json!({"StringLike": {"iam:PassedToService": "ec2.*"}}),
                ),
                Some((service, verb)) if verb.starts_with("Describe") || service == "pricing" => vec!["*".to_owned()],
                Some((_, verb)) if verb.contains("LifecycleAction") => hooked_groups.clone(),
                _ => own_groups.clone(),
            };
            expected.extend(resources.iter().map(|resource| format!("{action} on {resource}")));
        }

        let mut granted = BTreeSet::new();
        for statement in statements(&cluster.policy, "Allow") {
            let condition = statement.get("Condition").map(|it| format!(" if {it}")).unwrap_or_default();
            for action in Vec::<String>::deserialize(&statement["Action"])? {
                let resources = Vec::<String>::deserialize(&statement["Resource"])?;
                granted.extend(resources.iter().map(|resource| format!("{action} on {resource}{condition}")));
            }
        }
        assert_eq!(granted, expected, "with {features:?}");
    }
    Ok(())
}

fn only_the_service_account_may_assume_the_role(account: &Account) {
    let trust = json!({
        "Effect": "Allow",
        "Principal": {"Federated": "arn:aws:iam::123456789012:oidc-provider/oidc.example.com/id/1"},
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Condition": {"StringEquals": {
            "oidc.example.com/id/1:aud": "sts.amazonaws.com",
            "oidc.example.com/id/1:sub": "system:serviceaccount:kube-system:vacate",
        }},
    });
    assert_eq!(statements(&account.trust, "Allow"), [&trust]);
    assert_eq!(account.clusters.plain.role_arn, None);
}

async fn rules_deliver_what_each_cluster_asked_for(moto: &Moto, clusters: &Clusters) -> Result<()> {
    let mut events = samples()?;
    let own_hook = clusters.full.values["lifecycleHookNames"][0].clone();
    events.insert("own-hook".to_owned(), events["asg-terminate"].clone());
    for (name, event) in &mut events {
        event["detail"]["sample"] = name.as_str().into();
        if name == "own-hook" {
            event["detail"]["LifecycleHookName"] = own_hook.clone();
        }
        moto.put_event(event).await?;
    }

    for (cluster, unwanted) in [
        // The samples' hooks, `drain` and `join`, are someone else's.
        (&clusters.plain, &["asg-", "own-hook"][..]),
        (&clusters.full, &["asg-"]),
        (&clusters.quiet, &["asg-launch", "own-hook", "rebalance"]),
    ] {
        let is_wanted = |name: &&String| !IRRELEVANT.iter().chain(unwanted).any(|prefix| name.starts_with(prefix));
        let bodies = moto.take_messages(&cluster.queue_url).await?;
        let mut arrived: Vec<_> = bodies.iter().filter_map(|body| body["detail"]["sample"].as_str()).collect();
        arrived.sort_unstable();
        assert_eq!(arrived, events.keys().filter(is_wanted).collect::<Vec<_>>(), "in {}", cluster.queue_url);
    }
    Ok(())
}

async fn the_chart_turns_on_what_the_policy_allows(sandbox: &Sandbox, clusters: &Clusters) -> Result<()> {
    let features = [
        "HEARTBEAT_INTERVAL",
        "WAIT_FOR_LOAD_BALANCERS",
        "MAINTENANCE_POLL_INTERVAL",
        "ENABLE_POLICIES",
        "SPOT_POLL_INTERVAL",
    ];
    for (cluster, expected) in
        [(&clusters.full, ["60", "true", "5m", "true", "10s"]), (&clusters.quiet, ["-1", "false", "0", "false", "0"])]
    {
        let environment = environment(sandbox, cluster).await?;
        assert_eq!(features.map(|name| environment[name].as_str()), expected);
    }
    for (cluster, expected) in [(&clusters.plain, [Some("1h"), Some("2h")]), (&clusters.quiet, [None, None])] {
        let environment = environment(sandbox, cluster).await?;
        let waits = ["REBALANCE_RESTORE_AFTER", "MAINTENANCE_LEAD_TIME"];
        assert_eq!(waits.map(|name| environment.get(name).map(String::as_str)), expected);
    }
    assert_eq!([&clusters.full.values["allowScaleDown"], &clusters.plain.values["allowScaleDown"]], [true, false]);
    let capacity = [&clusters.plain, &clusters.quiet].map(|cluster| cluster.values["allowCapacity"].as_bool());
    assert_eq!(capacity, [Some(true), None], "a user's own value for waitForRoom is never overridden");
    let account = render(sandbox, &clusters.full, "serviceaccount").await?["metadata"].take();
    assert_eq!(account["name"], "vacate");
    assert_eq!(account["annotations"], json!({"eks.amazonaws.com/role-arn": clusters.full.role_arn}));
    Ok(())
}

async fn a_spot_warning_on_the_bus_drains_its_node(sandbox: &Sandbox, moto: &Moto, account: &Account) -> Result<()> {
    let cluster = &account.clusters.full;
    let node = sandbox.add_node().instance(|instance| instance.id.clone_from(&account.instance)).await?;
    sandbox.add_pod("web", &node).await?;
    // The ports stay the sandbox's own.
    let settings = environment(sandbox, cluster).await?.into_iter().filter(|(name, _)| !name.ends_with("_PORT"));
    let controller = sandbox.controller().envs(settings).env("AWS_ENDPOINT", &moto.endpoint);
    let _vacate = controller.start().await?;

    moto.put_event(&messages::spot(&node.instance).0).await?;

    sandbox.wait_drained(&node).await?;
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    let is_empty = async || {
        let queue = moto.attributes(&cluster.queue_url).await?;
        Ok(queue["ApproximateNumberOfMessages"] == "0" && queue["ApproximateNumberOfMessagesNotVisible"] == "0")
    };
    sandbox.eventually("the message is deleted", is_empty).await?;
    assert_eq!(moto.take_messages(&account.clusters.plain.queue_url).await?.len(), 1, "each cluster has its own copy");
    Ok(())
}

/// The object that one of the chart's templates makes of a cluster's values.
async fn render(sandbox: &Sandbox, cluster: &Cluster, template: &str) -> Result<Value> {
    let mut helm = sandbox.command("helm")?;
    helm.args(["template", "any"]).arg(repository().join("deploy/helm/vacate"));
    helm.args(["--set=image.repository=vacate", &format!("--show-only=templates/{template}.yaml")]);
    helm.arg("--values").arg(sandbox.write_file("values.yaml", &cluster.helm_values)?);
    let manifest = sandbox.write_file("manifest.yaml", succeeded(sandbox, &mut helm).await?)?;
    let mut kubectl = sandbox.command("kubectl")?;
    kubectl.args(["create", "--dry-run=client", "--validate=false", "--output=json", "--filename"]).arg(manifest);
    Ok(serde_json::from_str(&succeeded(sandbox, &mut kubectl).await?)?)
}

/// The variables that the chart gives the controller, but for those that come from its pod.
async fn environment(sandbox: &Sandbox, cluster: &Cluster) -> Result<BTreeMap<String, String>> {
    let deployment = render(sandbox, cluster, "deployment").await?;
    let variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
    Ok(variables.filter_map(|it| Some((it["name"].as_str()?.to_owned(), it["value"].as_str()?.to_owned()))).collect())
}

/// The decoder's samples that come by way of `EventBridge`, by name.
fn samples() -> Result<BTreeMap<String, Value>> {
    let mut samples = BTreeMap::new();
    for entry in fs::read_dir(repository().join("crates/core/tests/messages"))? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".json") {
            let body: Value = serde_json::from_slice(&fs::read(entry.path())?)?;
            samples.extend(body.get("detail-type").is_some().then(|| (name.to_owned(), body.clone())));
        }
    }
    assert!(IRRELEVANT.iter().all(|name| samples.contains_key(*name)), "samples are missing: {:?}", samples.keys());
    Ok(samples)
}

fn statements<'a>(policy: &'a Value, effect: &str) -> Vec<&'a Value> {
    policy["Statement"].as_array().into_iter().flatten().filter(|statement| statement["Effect"] == effect).collect()
}
