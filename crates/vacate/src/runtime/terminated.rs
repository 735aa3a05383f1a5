//! Deleting the Nodes of terminated instances, in clusters where no cloud controller does.

use std::time::Duration;

use tracing::info;
use vacate_aws::Instances;
use vacate_core::{Cache, CallResult, Config, InstanceState, Readiness};

use crate::lookups::Lookups;

pub const INTERVAL: Duration = Duration::from_secs(15);

pub async fn delete_nodes(lookups: &Lookups, config: &Config) -> CallResult<()> {
    let (inventory, index) = (&lookups.inventory, &lookups.inventory.index);
    let mut suspects = index.instances();
    suspects.retain(|instance| index.nodes(instance).iter().any(|node| node.readiness != Readiness::Ready));
    // One Node that may not be deleted must not keep the others.
    let mut result = Ok(());
    for batch in suspects.chunks(Instances::BATCH) {
        let answers = inventory.describe(batch).await;
        // That EC2 does not know an instance proves nothing: it may be new, or in another account.
        let terminated = batch.iter().zip(answers).filter(|(instance, answer)| {
            let managed = config.ignore_managed_tag || inventory.info(instance).is_some_and(|info| info.managed);
            managed && matches!(answer, Ok(Some(info)) if info.state == InstanceState::Terminated)
        });
        let mut nodes = Vec::new();
        for (instance, answer) in terminated {
            let launched = answer.ok().flatten().and_then(|info| info.launched);
            let dead = index.nodes(instance).into_iter().filter(|node| node.readiness != Readiness::Ready);
            nodes.extend(dead.map(|node| (node, launched)));
        }
        for nodes in nodes.chunks(Instances::BATCH) {
            let holders =
                inventory.instances.holding(&nodes.iter().map(|(node, _)| node.host()).collect::<Vec<_>>()).await?;
            for (node, launched) in nodes {
                // A later instance may be about to take it over. An earlier one has the same address in another VPC.
                if holders.iter().any(|(_, info)| info.host() == Some(node.host()) && info.launched >= *launched) {
                    continue;
                }
                match lookups.cluster.delete_node(node).await {
                    Ok(true) => info!(node = node.name, "Deleted the Node of a terminated instance"),
                    answer => result = result.and(answer.map(drop)),
                }
            }
        }
    }
    result
}
