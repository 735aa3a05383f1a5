//! A sandbox to try things in.

use anyhow::Result;
use vacate_sandbox::{messages, tools};

use crate::stage::Stage;

pub async fn run() -> Result<()> {
    let stage = Stage::set().await?;
    let (sandbox, worker) = (&stage.sandbox, &stage.workers[0]);

    println!("To point kubectl and the AWS CLI at it, in another terminal:\n");
    println!("  export KUBECONFIG='{}'", sandbox.kubeconfig().display());
    for (name, value) in sandbox.aws.environment() {
        println!("  export {name}={value}");
    }
    println!("  export QUEUE_URL={}", sandbox.aws.queue_url());
    println!("  '{}' get pods -o wide", tools::find("kubectl")?.display());

    // The shell fills in the time, so that the warning is fresh whenever it is pasted.
    let warning = messages::spot(&worker.instance).with("/time", "NOW").to_string();
    let warning = warning.replace("NOW", r#"'"$(date -u +%Y-%m-%dT%H:%M:%SZ)"'"#);
    println!("\nTo send a spot warning for {}:\n", worker.name);
    println!("  aws sqs send-message --queue-url \"$QUEUE_URL\" --message-body '{warning}'");
    println!("\nvacate's metrics are at {}. What happens shows below; Ctrl-C stops everything.\n", stage.metrics_url());

    stage.narrate(std::future::pending()).await
}
