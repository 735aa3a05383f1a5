//! The controller's process: its start, its leadership and its end.

mod history;
mod imds;
mod leadership;
mod process;
mod queue;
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

use self::process::{FAREWELL, Process};
use crate::{
    settings::{Flags, ModeSettings},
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
    let Process { settings, supervisor, cluster, sinks, health, .. } = &process;
    server::start(&settings.listeners, Arc::clone(&sinks.metrics), Arc::clone(health), supervisor).await?;
    let (queue, node) = match &settings.mode {
        ModeSettings::Queue(queue) => (Some(&queue.url), None),
        ModeSettings::Imds(imds) => (None, Some(&imds.node)),
    };
    let (version, dry_run) = (env!("CARGO_PKG_VERSION"), settings.case.dry_run);
    info!(version, cluster = cluster.name(), queue, node, dry_run, "Started");

    let stopping = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        supervisor.stop.cancel();
        pending::<()>().await;
    };
    let serving = async {
        match &settings.mode {
            ModeSettings::Queue(queue) => Box::pin(queue::run(&process, queue)).await,
            ModeSettings::Imds(imds) => Box::pin(imds::run(&process, imds)).await?,
        }
        anyhow::Ok(())
    };
    tokio::select! {
        () = stopping => {}
        served = serving => served?,
    }
    let webhook = OptionFuture::from(sinks.webhook.as_ref().map(Webhook::flush));
    drop(timeout(FAREWELL, join3(cluster.finish_evictions(), sinks.events.flush(), webhook)).await);
    if let Some(service) = supervisor.dead() {
        bail!("the service {service} has died");
    }
    info!("Stopped");
    Ok(())
}
