//! A sandbox to try things in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use vacate_sandbox::{Sandbox, aws::Image, messages, tools};

use crate::stage::Stage;

const CRDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/vacate/crds");
const GROUP: &str = "workers";
/// An empty group, for a policy's fallback.
const ON_DEMAND: &str = "on-demand";
/// The Node annotation by which a person has AWS do something, so that the manual needs only kubectl.
const REQUEST: &str = "sandbox/aws";
const POLICY: &str = "\
apiVersion: vacate.dev/v1alpha1
kind: DisruptionPolicy
metadata:
  name: workers
spec:
  groups: {names: [workers]}
  budgets: [{nodes: 1}]
  replacement: {onDrift: true}
";

pub async fn run() -> Result<()> {
    let sandbox = Stage::start_sandbox().await?;
    install(&sandbox).await?;
    let workers = sandbox.add_group_of(GROUP, 3, image(), |group| group.spot = true).await?;
    sandbox.add_group_of(ON_DEMAND, 0, image(), |_| {}).await?;
    // Or the first node to lose its start-up taint would get all the pods.
    let untainted = async || {
        let nodes = sandbox.nodes().list(&ListParams::default()).await?;
        Ok(nodes.iter().filter_map(|node| node.spec.as_ref()).all(|spec| spec.taints.is_none()))
    };
    sandbox.eventually("all nodes take pods", untainted).await?;
    let stage = Stage::set_on(sandbox, workers).await?;
    print_commands(&stage)?;
    println!("\nvacate's metrics are at {}. What happens shows below; Ctrl-C stops everything.\n", stage.metrics_url());
    stage.narrate(serve_requests(&stage.sandbox)).await
}

fn image() -> Image {
    Image { boots_in: Duration::from_secs(3), ..Image::of_type("m5.xlarge") }
}

/// Does what each [`REQUEST`] asks, and removes it so that it can be made again.
async fn serve_requests(sandbox: &Sandbox) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        // An API server that is slow for a moment must not end the sandbox.
        let Ok(nodes) = sandbox.nodes().list_metadata(&ListParams::default()).await else { continue };
        for node in nodes {
            let Some(request) = node.annotations().get(REQUEST) else { continue };
            let Some(worker) = sandbox.workers(GROUP).into_iter().find(|it| it.name == node.name_any()) else {
                continue;
            };
            if sandbox.patch_node(&worker, json!({"metadata": {"annotations": {REQUEST: null}}})).await.is_err() {
                continue;
            }
            match request.as_str() {
                "interrupt" => drop(sandbox.aws.interrupt(&worker.instance)),
                "new-ami" => {
                    let id = format!("ami-{:08x}", fastrand::u32(..));
                    sandbox.aws.add_template_version(GROUP, Image { id, ..image() });
                }
                other => sandbox.journal.note(format!("{REQUEST} must be interrupt or new-ami, not {other:?}")),
            }
        }
    }
}

/// All of the chart's CRDs, and the permissions for any feature that someone may try.
async fn install(sandbox: &Sandbox) -> Result<()> {
    for verb in [&["apply", "--server-side"][..], &["wait", "--for=condition=Established"]] {
        let mut kubectl = sandbox.command("kubectl")?;
        let output = sandbox.run(Duration::from_mins(1), kubectl.args(verb).args(["--filename", CRDS])).await?;
        ensure!(output.status.success(), "cannot install the CRDs: {}", output.stderr);
    }
    sandbox.grant_pod_cache().await
}

fn print_commands(Stage { sandbox, workers, .. }: &Stage) -> Result<()> {
    let (vacate, kubectl) = (tools::vacate()?, tools::find("kubectl")?);
    let folders = [vacate.parent(), kubectl.parent()].into_iter().flatten();
    // Older versions of the CLI ignore AWS_ENDPOINT_URL, and would call the real AWS.
    let aws = format!("aws --endpoint-url {}", sandbox.aws.endpoint());
    let (first, last) = workers.first().zip(workers.last()).context("the group is empty")?;

    println!(
        "Here are some things to try. Those that begin with aws need the AWS CLI, which is not installed for you.\n"
    );
    println!("  kubectl get pods -o wide");
    println!("  {aws} autoscaling describe-auto-scaling-groups");

    println!("\nTo have EC2 reclaim a node of the group {GROUP}, or to give that group a new AMI:\n");
    println!("  kubectl annotate node {} {REQUEST}=interrupt", first.name);
    println!("  kubectl annotate node {} {REQUEST}=new-ami", first.name);

    // The shell fills in the time, so that the warning is fresh whenever it is pasted.
    let warning = messages::spot(&first.instance).with("/time", "NOW").to_string();
    let warning = warning.replace("NOW", r#"'"$(date -u +%Y-%m-%dT%H:%M:%SZ)"'"#);
    println!("\nTo send a spot warning for {}, whose instance goes on running:\n", first.name);
    println!("  {aws} sqs send-message --queue-url \"$QUEUE_URL\" --message-body '{warning}'");
    println!("  vacate status");
    println!("  vacate restore {} --force", first.name);

    println!("\nTo terminate {}, which the group {GROUP} then replaces:\n", last.name);
    let terminate = "autoscaling terminate-instance-in-auto-scaling-group --no-should-decrement-desired-capacity";
    println!("  {aws} {terminate} --instance-id {}", last.instance);

    println!("\nTo replace all nodes, one at a time, under this policy:\n");
    POLICY.lines().for_each(|line| println!("    {line}"));
    println!("\n  kubectl apply -f '{}'", sandbox.write_file("policy.yaml", POLICY)?.display());
    println!("  vacate roll {GROUP}");

    // Last, so that they are still on the screen.
    println!("\nFirst paste these lines into another terminal. docs/tutorial.md goes on from there.\n");
    println!("  export PATH='{}':\"$PATH\"", std::env::join_paths(folders)?.display());
    println!("  export KUBECONFIG='{}'", sandbox.kubeconfig().display());
    for (name, value) in sandbox.aws.environment() {
        println!("  export {name}={value}");
    }
    println!("  export AWS_ENDPOINT={}", sandbox.aws.endpoint());
    println!("  export QUEUE_URL={}", sandbox.aws.queue_url());
    println!("  export ENABLE_POLICIES=true");
    Ok(())
}
