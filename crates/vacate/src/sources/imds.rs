//! Polling the instance metadata service. Each item has a loop of its own, so none waits for another.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{sleep, sleep_until};
use vacate_core::{InstanceId, Node, sources::MetadataItem};

use crate::{
    cases::Cases, inventory::own::OwnInstance, settings::ImdsSettings, sinks::Sinks, telemetry::health::Health,
};

/// As in NTH. The service throttles by instance, and shares its packets with DNS.
const INTERVAL: Duration = Duration::from_secs(2);
/// The least time between two reports of an item's problems, as throttling comes and goes.
const REPORT_PAUSE: Duration = Duration::from_mins(1);

pub struct MetadataPoller<'a> {
    pub imds: &'a ImdsSettings,
    pub own: &'a OwnInstance,
    pub cases: &'a Cases,
    pub sinks: &'a Sinks,
    pub health: &'a Health,
}

impl MetadataPoller<'_> {
    /// Files the Node under its instance, as it may have no provider id.
    fn own_node(&self) -> Result<(InstanceId, Arc<Node>), String> {
        let (name, index) = (&self.imds.node, &self.cases.index);
        let (node, _) = index.named(name).ok_or_else(|| format!("there is no Node named {name}"))?;
        let instance = self.own.id_as(&node)?;
        index.assign(&node, &instance).inspect(|change| self.cases.node_changed(change));
        Ok((instance, node))
    }

    pub async fn run(&self) {
        let completing_identity = async {
            loop {
                sleep(INTERVAL).await;
                self.own.identify().await;
            }
        };
        let polled = Cell::new(None);
        tokio::join!(completing_identity, join_all(self.imds.items.iter().map(|item| self.follow(*item, &polled))));
    }

    async fn follow(&self, item: MetadataItem, polled: &Cell<Option<Instant>>) {
        let (monitor, mut reported, mut quiet_until) = (item.nth_monitor(), None, Instant::now());
        self.sinks.report_monitor_start(monitor);
        self.health.intake_turned(None);
        loop {
            let began = Instant::now();
            if let Err(problem) = self.poll(item, polled.get().is_none()).await {
                self.sinks.metrics.nth_poll_errors(monitor).inc();
                if reported.as_ref() != Some(&problem) && quiet_until <= began {
                    self.sinks.report_monitor_problem(monitor, &problem);
                    (reported, quiet_until) = (Some(problem), began + REPORT_PAUSE);
                }
            } else {
                reported = None;
                polled.set(Some(Instant::now()));
                self.sinks.metrics.last_poll.set(Timestamp::now().as_second());
            }
            self.health.intake_turned(polled.get());
            sleep_until((began + INTERVAL).into()).await;
        }
    }

    async fn poll(&self, item: MetadataItem, is_first: bool) -> Result<(), String> {
        let body = self.own.metadata.get(item.path()).await.map_err(|failure| failure.message)?;
        if (is_first || body.is_some()) && self.own.id().is_none() {
            // The service answers, and may tell that the Node is another instance's.
            self.own.identify().await;
        }
        let (instance, node) = self.own_node()?;
        let read = body.map(|body| item.notices(&body, &instance, &node, Timestamp::now())).unwrap_or_default();
        self.cases.notify_all(read.iter().flatten().cloned().collect());
        read.into_iter().find_map(Result::err).map_or(Ok(()), |failure| Err(failure.message))
    }
}
