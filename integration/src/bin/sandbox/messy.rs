//! A spot wave and a scale-in among several faults, checked as they are shown.

use anyhow::Result;
use vacate_sandbox::messy::{APP, Cluster, NAMESPACE, STUCK};

use crate::stage::Stage;

pub async fn run(stage: &mut Stage) -> Result<()> {
    let cluster = Cluster::add(&stage.sandbox, 3).await?;
    let [older, newer] = &cluster.twice_registered;
    stage.workers = cluster.wave.iter().chain([older, newer, &cluster.spare]).cloned().collect();

    println!("7. Three spot warnings and a scale-in at once, in a messy cluster:");
    println!("   - an admission webhook hangs on evictions in the namespace {NAMESPACE};");
    println!("   - the pod {STUCK} has been Terminating since yesterday;");
    println!("   - the drains share the budget of {APP}, which lets one pod be missing;");
    println!("   - the instance that is scaled in has two Nodes, {} and {}.\n", older.name, newer.name);
    stage.print_nodes().await?;
    stage.narrate(cluster.vacate(&stage.sandbox)).await?;

    println!("\nThe webhook held up only its own pods until it allowed them, and the budget was kept.");
    println!("The hook waited for both Nodes, but not for the pod {STUCK}.\n");
    stage.print_nodes().await
}
