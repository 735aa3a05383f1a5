//! What the command reads, needs and prints.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};
use vacate_sandbox::{Budget, Result, Sandbox, Worker, WorkloadBuilder};

use super::support::{READS, add_budget, add_node, allow_lists, risks};
use crate::commands::{assert_says, conclusion, on_laptop};

async fn ask(sandbox: &Sandbox, args: &[&str], code: i32) -> Result<Value> {
    conclusion(&on_laptop(sandbox, &["risks", "-o", "json"]).args(args).run().await?, code)
}

fn found(answer: &Value) -> Vec<String> {
    let words = |risk: &Value| ["workload", "kind", "severity"].map(|it| risk[it].as_str().unwrap_or("?")).join(" ");
    risks(answer).map(words).collect()
}

fn mount(pod: WorkloadBuilder<'_>, mut volume: Value, read_only: bool) -> Result<WorkloadBuilder<'_>> {
    volume["name"] = "data".into();
    let volume = from_value(volume)?;
    let mount = from_value(json!({"name": "data", "mountPath": "/data", "readOnly": read_only}))?;
    Ok(pod.spec(|spec| (spec.volumes, spec.containers[0].volume_mounts) = (Some(vec![volume]), Some(vec![mount]))))
}

async fn add_local_claim(sandbox: &Sandbox, name: &str, node: &Worker) -> Result<()> {
    let (size, modes) = (json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
    let term =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}]});
    let volume = json!({"metadata": {"name": name}, "spec": {
        "accessModes": modes, "capacity": size, "local": {"path": "/mnt/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }});
    Api::<PersistentVolume>::all(sandbox.client.clone()).create(&PostParams::default(), &from_value(volume)?).await?;
    let claim = json!({
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": name},
    });
    let claims = Api::<PersistentVolumeClaim>::default_namespaced(sandbox.client.clone());
    claims.create(&PostParams::default(), &from_value(claim)?).await?;
    claims.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": {"phase": "Bound"}}))).await?;
    Ok(())
}

/// Every workload is on `node-1`, and `node-2` is a small one in another zone.
async fn troubled_cluster() -> Result<Sandbox> {
    let sandbox = Sandbox::start().await?;
    let node = add_node(&sandbox, "node-1", "us-east-1a", 16, &[]).await?;
    add_local_claim(&sandbox, "index", &node).await?;
    mount(sandbox.add_deployment("search", 1), json!({"persistentVolumeClaim": {"claimName": "index"}}), false)?
        .await?;
    sandbox.add_deployment("web", 2).empty_dir().await?;
    sandbox.add_budget("web", Budget::MinAvailable(2)).await?;
    sandbox.add_deployment("encoder", 1).cpus(4).grace_seconds(600).await?;
    sandbox.add_pod("debug", &node).await?;
    add_node(&sandbox, "node-2", "us-east-1b", 2, &[]).await?;
    Ok(sandbox)
}

#[tokio::test]
async fn it_finds_every_kind_with_nothing_but_the_right_to_list() -> Result<()> {
    let sandbox = troubled_cluster().await?;
    allow_lists(&sandbox, &READS, true).await?;

    let answer = ask(&sandbox, &[], 3).await?;

    let expected = [
        "Deployment/search local-data critical",
        "Deployment/search no-room critical",
        "Deployment/search replicas critical",
        "Deployment/encoder no-room critical",
        "Deployment/encoder replicas critical",
        "Deployment/encoder grace-period warning",
        "Deployment/web budget critical",
        "Deployment/web replicas warning",
        "Deployment/web local-data note",
        "Pod/debug bare-pod critical",
    ];
    assert_eq!(found(&answer), expected);
    let budget = &answer["risks"][6];
    assert_eq!(json!([budget["namespace"], budget["budget"], budget["nodes"]]), json!(["default", "web", ["node-1"]]));
    assert_eq!(budget["pods"].as_array().map(Vec::len), Some(2));
    assert_eq!(json!([answer["unchecked"], answer["unjudged"]]), json!([[], []]));
    assert_eq!(ask(&sandbox, &["node-1"], 3).await?["risks"], answer["risks"]);
    assert_eq!(ask(&sandbox, &["node-2"], 0).await?["risks"], json!([]));
    assert_eq!(sandbox.aws.calls_by_action().len(), 0);

    let text = on_laptop(&sandbox, &["risks"]).run().await?.stdout;
    assert_eq!(text, include_str!("report.txt"));
    assert_says(&on_laptop(&sandbox, &["risks", "--all"]).run().await?.stdout, "emptyDir scratch");
    Ok(())
}

#[tokio::test]
async fn a_denied_list_costs_only_its_own_findings() -> Result<()> {
    let sandbox = troubled_cluster().await?;
    allow_lists(&sandbox, &READS, true).await?;
    // How long a workload is down depends on room, so the severity may change.
    let kinds = |answer: &Value| {
        let mut kinds: Vec<_> = found(answer).iter().filter_map(|it| Some(it.rsplit_once(' ')?.0.to_owned())).collect();
        kinds.sort();
        kinds
    };
    let all = kinds(&ask(&sandbox, &[], 3).await?);
    let of_volumes = ["Deployment/search local-data", "Deployment/search no-room"];

    for (_, denied) in READS {
        let others: Vec<_> = READS.into_iter().filter(|(_, resource)| *resource != denied).collect();
        allow_lists(&sandbox, &others, true).await?;
        let output = on_laptop(&sandbox, &["risks", "-o", "json"]).run().await?;
        let lost: &[&str] = match denied {
            "nodes" | "pods" => {
                assert_eq!((output.status.code(), output.stdout.as_str()), (Some(1), ""));
                assert_says(&output.stderr, &format!("list {denied}"));
                continue;
            }
            "persistentvolumeclaims" | "persistentvolumes" => &of_volumes,
            "poddisruptionbudgets" => &["Deployment/web budget"],
            _ => &[],
        };
        let answer = conclusion(&output, 3)?;
        let mut expected = all.clone();
        expected.retain(|risk| !lost.contains(&risk.as_str()));
        assert_eq!(kinds(&answer), expected, "without {denied}");
        assert_says(&answer["unchecked"].to_string(), &format!("may not list {denied}"));
        assert_eq!(answer["unjudged"][0]["workload"] == "Deployment/search", lost == of_volumes, "without {denied}");
    }
    Ok(())
}

#[tokio::test]
async fn a_zone_goes_at_once_and_an_unknown_one_is_an_error() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    allow_lists(&sandbox, &READS, true).await?;
    for name in ["a-1", "a-2"] {
        add_node(&sandbox, name, "us-east-1a", 3, &[]).await?;
    }
    sandbox.add_deployment("web", 2).cpus(2).await?;
    sandbox.add_stateful_set("db", "us-east-1a").await?;
    add_node(&sandbox, "b-1", "us-east-1b", 16, &[]).await?;

    assert_eq!(found(&ask(&sandbox, &[], 3).await?), ["StatefulSet/db replicas warning"]);
    let answer = ask(&sandbox, &["--zone", "us-east-1a"], 3).await?;
    let expected =
        ["StatefulSet/db no-room critical", "StatefulSet/db replicas critical", "Deployment/web replicas warning"];
    assert_eq!(found(&answer), expected);
    assert_eq!(answer["risks"][2]["nodes"], json!(["a-1", "a-2"]));

    for (args, words) in [(&["--zone", "us-east-1"][..], "no Node in zone us-east-1;"), (&["a-3"], "no Node named a-3")]
    {
        let output = on_laptop(&sandbox, &["risks"]).args(args).run().await?;
        assert_eq!(output.status.code(), Some(1));
        assert_says(&output.stderr, words);
        assert_says(&output.stderr, "us-east-1a, us-east-1b");
    }
    Ok(())
}

#[tokio::test]
async fn a_budget_that_counts_no_replicas_is_not_told_to_be_what_it_is() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    allow_lists(&sandbox, &READS, true).await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("db", &node).await?;
    add_budget(&sandbox, "db", "db", json!({"maxUnavailable": 1})).await?;

    let answer = ask(&sandbox, &[], 3).await?;

    assert_eq!(found(&answer), ["Pod/db budget critical", "Pod/db bare-pod critical"]);
    assert_says(&answer["risks"][0]["fix"].to_string(), "minAvailable");
    assert_says(&answer["risks"][0]["detail"].to_string(), "counts no replicas");
    Ok(())
}

#[tokio::test]
async fn pods_with_nothing_to_lose_need_no_attention() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    allow_lists(&sandbox, &READS, true).await?;
    let node = sandbox.add_node().await?;
    let logs = json!({"hostPath": {"path": "/var/log"}});
    mount(sandbox.add_daemon_pod("agent", &node).grace_seconds(600), logs.clone(), false)?.await?;
    sandbox.add_pod("static", &node).mirror().await?;
    sandbox.add_pod("done", &node).finished().await?;
    sandbox.add_stuck_pod("leaving", &node, std::time::Duration::ZERO).await?;
    sandbox.add_pod("scratch", &node).annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "true").await?;
    mount(sandbox.add_deployment("web", 1).annotation("vacate.dev/surge", "true"), logs, true)?.await?;
    sandbox.add_budget("web", Budget::MinAvailable(1)).await?;
    sandbox.add_node().await?;

    let answer = ask(&sandbox, &[], 0).await?;

    assert_eq!(found(&answer), ["Pod/scratch bare-pod note"]);
    assert_says(&answer["unchecked"].to_string(), "--enable-surge");
    Ok(())
}

#[tokio::test]
async fn many_findings_make_a_short_text_that_cannot_steer_the_terminal() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    allow_lists(&sandbox, &READS, true).await?;
    let node = sandbox.add_node().await?;
    try_join_all((0..40).map(|at| sandbox.add_pod(&format!("pod-{at}"), &node).into_future())).await?;
    mount(sandbox.add_pod("writer", &node), json!({"hostPath": {"path": "/data\u{1b}[2J"}}), false)?.await?;

    let text = on_laptop(&sandbox, &["risks"]).run().await?.stdout;

    assert_eq!(text.matches("bare-pod:").count(), 10, "{text}");
    assert_says(&text, "41 workloads need attention");
    assert_says(&text, "--all shows 31 more findings");
    assert_says(&text, r"hostPath /data\u001b[2J");
    assert_eq!(risks(&ask(&sandbox, &[], 3).await?).count(), 42);
    Ok(())
}
