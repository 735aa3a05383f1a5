//! The election, and the services that run while this process leads.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::{OptionFuture, join};
use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::{info, warn};
use vacate_cluster::Election;
use vacate_core::{CallResult, sources::Sweep};

use super::{
    history::HistoryWriter,
    process::{FAREWELL, Process},
    status, terminated,
};
use crate::{
    cases::{Calls, Cases, Instances, drive_all},
    inventory::Inventory,
    lookups::Lookups,
    messages::InFlightMessages,
    planner,
    settings::{QueueSettings, Settings},
    sources::{self, Intake},
    telemetry::{metrics::Metrics, registry::set},
};

/// What lasts from one term of office to the next.
pub struct Candidate<'a> {
    pub process: &'a Process,
    pub queue: &'a QueueSettings,
    pub lookups: Arc<Lookups>,
    pub sweep: Mutex<Sweep>,
}

impl Candidate<'_> {
    /// Acts whenever this process leads, until it is told to stop.
    pub async fn serve(&self) {
        let (process, stop) = (self.process, &self.process.supervisor.stop);
        if stop.run_until_cancelled(process.index.synced()).await.is_none() {
            return;
        }
        let Some(mut election) = election(process) else { return Box::pin(self.lead(stop.cancelled())).await };
        info!("Standing by");
        while stop.run_until_cancelled(election.acquire(|works| process.health.lease_works(works))).await.is_some() {
            info!("Leading");
            Box::pin(self.lead(async { _ = stop.run_until_cancelled(election.renew()).await })).await;
            if !stop.is_cancelled() {
                warn!("Lost the Lease, and standing by");
            }
        }
        drop(timeout(FAREWELL, election.release()).await);
    }

    /// One term of office. Whatever is unfinished at its end is on the Nodes and on the queue, for the next leader.
    async fn lead(&self, until: impl Future<Output = ()>) {
        let Self { process, queue: QueueSettings { url, visibility, .. }, lookups, sweep } = self;
        let Process { settings, supervisor, sinks, health, .. } = process;
        let (config, inventory, metrics) = (&settings.case, &*lookups.inventory, &sinks.metrics);
        let queue = &lookups.aws.queue(url.clone());
        let in_flight = &InFlightMessages::new(queue.clone(), *visibility, config.dry_run, Arc::clone(metrics));
        let (ref cases, mut opened) = Cases::resume(inventory.index.clone(), settings.workers, config.dry_run);
        process.cases.set(Some(Arc::clone(cases)));
        metrics.leader.set(1);

        let calls = Calls::new(Arc::clone(&lookups.pods), Instances::Aws(Arc::clone(lookups)));
        let drivers = drive_all(Arc::clone(cases), &mut opened, config.clone(), calls, Arc::clone(sinks));
        let intake = Intake { settings, queue, visibility: *visibility, in_flight, cases, sweep, sinks, health };
        let deleting = (settings.delete_terminated_nodes && !config.dry_run).then_some(terminated::INTERVAL);
        let counting = settings.listeners.metrics_port.map(|_| Duration::from_secs(30));
        let history = HistoryWriter::of(process);
        tokio::select! {
            () = until => {}
            () = supervisor.run_essential("cases", drivers) => {}
            () = supervisor.run_essential("intake", intake.run()) => {}
            () = supervisor.run_essential("messages", in_flight.keep()) => {}
            () = supervisor.run_essential("planner", planner::run(settings, lookups, cases, sinks, health)) => {}
            () = sources::poll(settings, lookups, cases, sweep, sinks, supervisor) => {}
            () = supervisor.run("status", status::report(process, &lookups.aws, url)) => {}
            () = supervisor.run("history", HistoryWriter::run(history.as_ref(), cases)) => {}
            () = supervisor.every("node-deletion", deleting, || terminated::delete_nodes(lookups, config)) => {}
            () = supervisor.every("gauges", counting, || count_tagged(inventory, metrics)) => {}
        }
        // Before the cases' tasks get to end, which would make their messages look abandoned.
        let handing_back = in_flight.hand_back();
        process.cases.set(None);
        metrics.leader.set(0);
        // A standby knows nothing about policies.
        metrics.policies.show(&BTreeMap::new());
        metrics.backlog(None);
        health.intake_stopped();
        let flushing = OptionFuture::from(history.as_ref().map(HistoryWriter::flush));
        drop(timeout(FAREWELL, join(handing_back, flushing)).await);
    }
}

fn election(Process { settings, cluster, .. }: &Process) -> Option<Election> {
    let Settings { lease, namespace, case, .. } = settings;
    let namespace = namespace.as_deref().unwrap_or_else(|| cluster.default_namespace());
    // A restarted container is a new candidate, although its pod's name is the same.
    let identity = format!("{}_{:08x}", case.own_pod.as_ref().map_or("vacate", |pod| &pod.name), fastrand::u32(..));
    Some(Election::new(cluster.clone(), namespace.to_owned(), lease.clone()?, identity))
}

/// NTH's two gauges.
async fn count_tagged(inventory: &Inventory, metrics: &Metrics) -> CallResult<()> {
    let tagged = inventory.instances.managed().await?;
    let with_node = tagged.iter().filter(|instance| inventory.index.node(instance).is_some());
    set(&metrics.nth_tagged_nodes, with_node.count());
    set(&metrics.nth_tagged_instances, tagged.len());
    Ok(())
}
