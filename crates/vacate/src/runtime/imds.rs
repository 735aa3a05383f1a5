//! IMDS mode: the process acts for the node that it runs on, so there is nobody to elect.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use tokio::time::timeout;
use tracing::warn;
use vacate_aws::Metadata;

use super::{
    history::HistoryWriter,
    process::{FAREWELL, Process},
};
use crate::{
    cases::{Calls, Cases, Instances, drive_all},
    inventory::own::OwnInstance,
    lookups::PodLookups,
    settings::ImdsSettings,
    sources::MetadataPoller,
};

/// Runs until the process is told to stop.
pub async fn run(process: &Process, imds: &ImdsSettings) -> Result<()> {
    let Process { settings, supervisor, cluster, index, sinks, health, .. } = process;
    let own = Arc::new(OwnInstance::new(Metadata::new(&imds.url, imds.tries).context("cannot use metadata-url")?));
    let (poller, history) =
        (MetadataPoller { settings, imds, own: &own, index, sinks, health }, HistoryWriter::of(process));
    let acting = async {
        index.synced().await;
        let instance = poller.find_instance().await;
        let (cases, mut opened) = Cases::resume(index.clone(), settings.workers, settings.case.dry_run);
        process.cases.set(Some(Arc::clone(&cases)));
        sinks.metrics.leader.set(1);
        let pods = Arc::new(PodLookups::start(cluster.clone(), supervisor));
        let calls = Calls::new(pods, Instances::Own(instance.clone(), Arc::clone(&own)));
        let drivers = drive_all(Arc::clone(&cases), &mut opened, settings.case.clone(), calls, Arc::clone(sinks));
        tokio::select! {
            () = drivers => {}
            () = supervisor.run_essential("intake", poller.run(&instance, &cases)) => {}
            () = supervisor.run("history", HistoryWriter::run(history.as_ref(), &cases)) => {}
        }
    };
    let node = index.follow_one(cluster, &imds.node, |change| process.node_changed(&change));
    let token = own.metadata.keep_token(|error| warn!(%error, "Asking the metadata service without a token"));
    tokio::select! {
        () = supervisor.stop.cancelled() => {}
        () = supervisor.run_essential("nodes", node) => {}
        () = supervisor.run_essential("token", token) => {}
        () = supervisor.run_essential("cases", acting) => {}
    }
    drop(timeout(FAREWELL, OptionFuture::from(history.as_ref().map(HistoryWriter::flush))).await);
    Ok(())
}
