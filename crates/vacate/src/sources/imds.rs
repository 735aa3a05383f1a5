//! Polling the instance metadata service. Each item has a loop of its own, so none waits for another.

use std::{
    cell::Cell,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tracing::{debug, warn};
use vacate_cluster::NodeIndex;
use vacate_core::{InstanceId, Node, sources::MetadataItem};

use super::monitor::Monitor;
use crate::{
    cases::Cases,
    inventory::own::OwnInstance,
    settings::{ImdsSettings, Settings},
    sinks::Sinks,
    telemetry::health::Health,
};

/// As in NTH. The service throttles by instance, and shares its packets with DNS.
const INTERVAL: Duration = Duration::from_secs(2);
/// With all of its tries, so that the liveness probe can tell a hung service from a stuck loop.
const LONGEST_POLL: Duration = Duration::from_secs(20);
/// The least time between two reports of an item's problems, as throttling comes and goes.
const REPORT_PAUSE: Duration = Duration::from_mins(1);

pub struct MetadataPoller<'a> {
    pub settings: &'a Settings,
    pub imds: &'a ImdsSettings,
    pub own: &'a OwnInstance,
    pub index: &'a NodeIndex,
    pub sinks: &'a Sinks,
    pub health: &'a Health,
}

impl MetadataPoller<'_> {
    /// Waits until the Node is there, and is known to be this instance's.
    pub async fn find_instance(&self) -> InstanceId {
        let mut reported = String::new();
        loop {
            self.health.intake_turned(None);
            let failure = if self.own.is_identified() { None } else { self.own.identify().await.err() };
            match self.own_node() {
                Ok((instance, node)) => {
                    // It may have no provider id.
                    self.index.assign(&node, &instance);
                    return instance;
                }
                Err(why) if why == reported => {}
                Err(why) => {
                    warn!(why, error = failure.map(|it| it.message), "The node is not protected");
                    reported = why;
                }
            }
            sleep(INTERVAL).await;
        }
    }

    fn own_node(&self) -> Result<(InstanceId, Arc<Node>), String> {
        let name = &self.imds.node;
        let (node, _) = self.index.named(name).ok_or_else(|| format!("no Node named {name} is to be seen"))?;
        Ok((self.own.id(&node)?, node))
    }

    pub async fn run(&self, instance: &InstanceId, cases: &Cases) {
        let (items, polled) = (&self.imds.items, Cell::new(None));
        if items.is_empty() {
            self.health.intake_stopped();
        }
        let identifying = async {
            while self.own.identify().await != Ok(true) {
                sleep(INTERVAL).await;
            }
            pending::<()>().await;
        };
        tokio::join!(identifying, join_all(items.iter().map(|item| self.follow(*item, instance, cases, &polled))));
    }

    async fn follow(&self, item: MetadataItem, instance: &InstanceId, cases: &Cases, polled: &Cell<Option<Instant>>) {
        let monitor = Monitor { name: item.nth_monitor(), settings: self.settings, sinks: self.sinks };
        monitor.report_start();
        let (mut ticks, mut reported, mut quiet_until) = (interval(INTERVAL), None, Instant::now());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let answer = timeout(LONGEST_POLL, self.poll(item, instance, cases)).await;
            if let Err(problem) = answer.unwrap_or_else(|_| Err("the metadata service does not answer".to_owned())) {
                monitor.count_error();
                if reported.as_ref() != Some(&problem) && quiet_until <= Instant::now() {
                    monitor.report_problem(&problem);
                    (reported, quiet_until) = (Some(problem), Instant::now() + REPORT_PAUSE);
                } else {
                    debug!(monitor = monitor.name, problem, "A poll failed");
                }
            } else {
                reported = None;
                polled.set(Some(Instant::now()));
                self.sinks.metrics.last_poll.set(Timestamp::now().as_second());
            }
            self.health.intake_turned(polled.get());
        }
    }

    async fn poll(&self, item: MetadataItem, instance: &InstanceId, cases: &Cases) -> Result<(), String> {
        let body = self.own.metadata.get(item.path()).await.map_err(|failure| failure.message)?;
        let (_, node) = self.own_node()?;
        let read = body.map(|body| item.notices(&body, instance, &node, Timestamp::now())).unwrap_or_default();
        if read.iter().any(Result::is_ok) && !self.own.is_identified() {
            // The service answers again, and may now tell that the Node is another instance's.
            drop(self.own.identify().await);
        }
        let (found, node) = self.own_node()?;
        if found != *instance {
            return Err(format!("the Node {} has become that of another instance, {found}", node.name));
        }
        self.index.assign(&node, instance).inspect(|change| cases.node_changed(change));
        cases.notify_all(read.iter().flatten().cloned().collect());
        read.into_iter().find_map(Result::err).map_or(Ok(()), |error| Err(error.to_string()))
    }
}
