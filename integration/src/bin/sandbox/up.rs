//! A sandbox to try things in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use vacate_sandbox::{Sandbox, aws::Image, messages, tools};

use crate::stage::Stage;

const CRDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/vacate/crds");
const GROUP: &str = "workers";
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
    let image = Image { boots_in: Duration::from_secs(2), ..Image::default() };
    let workers = sandbox.add_group_of(GROUP, 3, image, |_| {}).await?;
    let stage = Stage::set_on(sandbox, workers).await?;
    print_commands(&stage)?;
    println!("\nvacate's metrics are at {}. What happens shows below; Ctrl-C stops everything.\n", stage.metrics_url());
    stage.narrate(std::future::pending()).await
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

    println!("To point kubectl, vacate and the AWS CLI at it, in another terminal:\n");
    println!("  export PATH='{}':\"$PATH\"", std::env::join_paths(folders)?.display());
    println!("  export KUBECONFIG='{}'", sandbox.kubeconfig().display());
    for (name, value) in sandbox.aws.environment() {
        println!("  export {name}={value}");
    }
    println!("  export AWS_ENDPOINT={}", sandbox.aws.endpoint());
    println!("  export QUEUE_URL={}", sandbox.aws.queue_url());
    println!("  export ENABLE_POLICIES=true");
    println!("  kubectl get pods -o wide");
    println!("  {aws} autoscaling describe-auto-scaling-groups");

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
    Ok(())
}
