//! A full cluster loses a spot node twice: with eviction alone, and with a launch and a wait for room.

use std::time::Duration;

use anyhow::{Result, ensure};
use vacate_sandbox::{
    Event,
    bench::availability::{Case, Cluster, Handler, Outcome, Timing, Trial, WORKLOADS},
};

use crate::timeline;

const TIMING: Timing = Timing::SHORT;
const LIMIT: Duration = Duration::from_mins(2);

pub async fn run() -> Result<()> {
    println!("Starting two Kubernetes control planes, each with a stand-in for AWS. That takes about 15 seconds.");
    let prepare = |handler| Box::pin(Trial::prepare(Case { cluster: Cluster::Full, handler }, TIMING));
    let (before, after) = tokio::try_join!(prepare(Handler::Evict), prepare(Handler::Wait))?;

    let Timing { warning, notice, launch, boot, .. } = TIMING;
    println!(
        "\n1. EC2 takes back a spot node in a full cluster. The node has a pod of each of {} apps.",
        WORKLOADS.len()
    );
    println!("   To keep this short, the warning leaves {warning:?} instead of two minutes, the group notices a loss");
    println!("   in {notice:?}, and a node boots in {boot:?}. `make bench ONLY=availability` takes the real time.");

    println!("\n   Before: evict at once. The pods have nowhere to go until the group has replaced the dead instance,");
    println!("   which takes {:?}.\n", warning + notice + launch + boot);
    let before = watch(before).await?;
    println!("\n   After: a policy with capacity: {{launchOnWarning: true, waitForRoom: 5m}}.");
    println!("   The pods keep running while the new node boots, which takes {:?}.\n", launch + boot);
    let after = watch(after).await?;

    println!("\n   {:40}{:>8}{:>8}", "Seconds without a ready endpoint", "Before", "After");
    for ((workload, before), (_, after)) in before.losses.iter().zip(&after.losses) {
        let (before, after) = (before.down.as_secs_f64(), after.down.as_secs_f64());
        println!("   {:7}{:33}{before:8.1}{after:8.1}", workload.name, workload.title);
    }
    println!();
    ensure!(after.total().killed == 0, "a pod was killed without a SIGTERM");
    ensure!(after.total().down < before.total().down / 2, "the policy did not shorten the outage");
    Ok(())
}

async fn watch(trial: Trial) -> Result<Outcome> {
    let sandbox = trial.sandbox();
    let story = async {
        let warned = trial.interrupt()?;
        sandbox.within(LIMIT, "the apps are whole again", async || Ok(trial.has_recovered())).await?;
        trial.outcome(warned..sandbox.journal.now())
    };
    timeline::print(&sandbox.journal, is_told, story).await
}

/// Endpoints stand for the pods' comings and goings.
fn is_told(event: &Event) -> bool {
    match event {
        Event::MessageSent { kind, .. } => kind.contains("Spot"),
        Event::NodeCordoned { .. }
        | Event::StandbyEntered { .. }
        | Event::InstanceLaunched { .. }
        | Event::NodeJoined { .. }
        | Event::PodEvicted { .. }
        | Event::EndpointsReady { .. }
        | Event::InstanceTerminated { .. } => true,
        _ => false,
    }
}
