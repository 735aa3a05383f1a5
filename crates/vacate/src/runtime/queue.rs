//! Queue mode: one process acts for all nodes, and any others stand by.

use std::sync::Arc;

use parking_lot::Mutex;
use vacate_aws::Aws;
use vacate_core::sources::Sweep;

use super::{leadership::Candidate, process::Process};
use crate::{inventory::Inventory, lookups::Lookups, settings::QueueSettings};

/// Runs until the process is told to stop.
pub async fn run(process: &Process, queue: &QueueSettings) {
    let Process { settings, supervisor, observer, cluster, index, pods, sinks, health, cases } = process;
    let QueueSettings { profile, region, endpoint, .. } = queue;
    let aws = Aws::connect_as(profile.clone(), region.clone(), endpoint.clone(), Arc::clone(observer)).await;
    let (cluster_name, told) = (settings.cluster_name.clone(), cases.clone());
    let instances = aws.instances(settings.managed_tag.clone(), cluster_name.clone());
    let inventory =
        Inventory::new(instances, index.clone(), Arc::clone(&sinks.metrics), move |change| told.node_changed(change));
    let lookups =
        Lookups::start(aws, Arc::clone(pods), Arc::new(inventory), cluster_name, Arc::clone(health), supervisor);
    let sweep = Mutex::new(Sweep::new(settings.sweep_interval.unwrap_or_default(), settings.hook_names.clone()));
    let candidate = Candidate { process, queue, lookups: Arc::new(lookups), sweep };

    let inventory = &candidate.lookups.inventory;
    let nodes = index.follow(cluster, |change| {
        inventory.node_changed(&change);
        process.node_changed(&change);
    });
    tokio::select! {
        () = supervisor.run_essential("nodes", nodes) => {}
        () = supervisor.run("inventory", inventory.follow()) => {}
        () = candidate.serve() => {}
    }
}
