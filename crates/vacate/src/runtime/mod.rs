//! The controller's process: its start, its leadership and its end.

mod history;
mod leadership;
mod process;
mod status;
mod terminated;

use std::{future::pending, sync::Arc};

use anyhow::{Context, Result, bail};
use futures::future::{OptionFuture, join3};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tracing::{info, warn};
use vacate_webhook::Webhook;

use self::{
    leadership::{FAREWELL, serve},
    process::Process,
};
use crate::{
    settings::Flags,
    telemetry::{logging, server},
};

/// Runs until SIGTERM or SIGINT. Only bad configuration and a dead service are errors.
pub async fn run(flags: &Flags) -> Result<()> {
    logging::init(flags.log_level()?, flags.monitoring.json_logging);
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let settings = flags.settings()?;
    settings.warnings.iter().for_each(|warning| warn!("{warning}"));
    let process = Process::connect(settings).await?;
    let Process { settings, supervisor, lookups, sinks, health, .. } = &process;
    server::start(&settings.listeners, Arc::clone(&sinks.metrics), Arc::clone(health), supervisor).await?;
    info!(
        version = env!("CARGO_PKG_VERSION"),
        cluster = lookups.cluster.name(),
        queue = settings.queue.url,
        dry_run = settings.case.dry_run,
        "Started"
    );

    let stopping = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        supervisor.stop.cancel();
        pending::<()>().await;
    };
    let nodes = lookups.inventory.index.follow(&lookups.cluster, |change| process.node_changed(&change));
    tokio::select! {
        () = stopping => {}
        () = supervisor.run_essential("nodes", nodes) => {}
        () = supervisor.run("inventory", lookups.inventory.follow()) => {}
        () = serve(&process) => {}
    }
    let webhook = OptionFuture::from(sinks.webhook.as_ref().map(Webhook::flush));
    drop(timeout(FAREWELL, join3(lookups.cluster.finish_evictions(), sinks.events.flush(), webhook)).await);
    if let Some(service) = supervisor.dead() {
        bail!("the service {service} has died");
    }
    info!("Stopped");
    Ok(())
}
