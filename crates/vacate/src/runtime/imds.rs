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
    settings::ImdsSettings,
    sources::MetadataPoller,
};

/// Runs until the process is told to stop.
pub async fn run(process: &Process, imds: &ImdsSettings) -> Result<()> {
    let Process { settings, supervisor, cluster, index, sinks, health, .. } = process;
    let own = Arc::new(OwnInstance::new(Metadata::new(&imds.url, imds.tries).context("cannot use metadata-url")?));
    let history = HistoryWriter::of(process);
    let acting = async {
        index.synced().await;
        let (ref cases, mut opened) = Cases::resume(index.clone(), settings.workers, settings.case.dry_run);
        process.cases.set(Some(Arc::clone(cases)));
        sinks.metrics.leader.set(1);
        let poller = MetadataPoller { imds, own: &own, cases, sinks, health };
        let drivers = async {
            // Or the record of another instance's Node would be resumed.
            own.identify().await;
            let calls = Calls::new(Arc::clone(&process.pods), Instances::Own(Arc::clone(&own)));
            drive_all(Arc::clone(cases), &mut opened, settings.case.clone(), calls, Arc::clone(sinks)).await;
        };
        tokio::select! {
            () = supervisor.run_essential("cases", drivers) => {}
            () = supervisor.run_essential("intake", poller.run()) => {}
            () = supervisor.run("history", HistoryWriter::run(history.as_ref(), cases)) => {}
        }
    };
    let node = index.follow_one(cluster, &imds.node, |change| process.node_changed(&change));
    let token = own.metadata.keep_token(|error| warn!(%error, "Asking the metadata service without a token"));
    tokio::select! {
        () = supervisor.stop.cancelled() => {}
        () = supervisor.run_essential("nodes", node) => {}
        () = supervisor.run_essential("token", token) => {}
        () = acting => {}
    }
    drop(timeout(FAREWELL, OptionFuture::from(history.as_ref().map(HistoryWriter::flush))).await);
    Ok(())
}
