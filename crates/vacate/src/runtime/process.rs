//! What lasts as long as the process, in either mode. Each task is handed only what it uses of this.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use strum::VariantArray;
use tracing::warn;
use vacate_cluster::{Cluster, NodeChange, NodeIndex};
use vacate_core::{CallObserver, Mode, Stored, sources::MetadataItem};
use vacate_webhook::{Delivery, Webhook};

use crate::{
    cases::CurrentCases,
    lookups::PodLookups,
    settings::Settings,
    sinks::{SQS_MONITOR, Sinks},
    supervisor::Supervisor,
    telemetry::{calls, health::Health, metrics::Metrics},
};

/// The time for each step of a shutdown: handing messages back, and sending what is still to be announced.
pub const FAREWELL: Duration = Duration::from_secs(2);

pub struct Process {
    pub settings: Settings,
    pub supervisor: Supervisor,
    pub observer: CallObserver,
    pub cluster: Cluster,
    pub index: NodeIndex,
    pub pods: Arc<PodLookups>,
    pub sinks: Arc<Sinks>,
    pub health: Arc<Health>,
    pub cases: CurrentCases,
}

impl Process {
    pub async fn connect(settings: Settings) -> Result<Self> {
        let metrics = Arc::new(Metrics::new());
        match settings.case.mode {
            Mode::Queue => drop(metrics.nth_poll_errors(SQS_MONITOR)),
            Mode::Imds => MetadataItem::VARIANTS.iter().for_each(|it| drop(metrics.nth_poll_errors(it.nth_monitor()))),
        }
        let observer = calls::observer(Arc::clone(&metrics));
        let counted = Arc::clone(&metrics);
        let count = move |delivery| {
            let result = match delivery {
                Delivery::Sent => "sent",
                Delivery::Failed => "failed",
                Delivery::Dropped => "dropped",
            };
            counted.notification("webhook", result);
        };
        let webhook = settings.webhook.clone().map(|config| Webhook::start(config, count)).transpose()?;
        let cluster = Cluster::connect(&settings.connection, Arc::clone(&observer)).await?;
        let index = NodeIndex::new(settings.policies.is_some());
        let supervisor = Supervisor::new(settings.listeners.probes_port.is_some());
        let health = Arc::new(Health::new(settings.case.mode, index.clone(), supervisor.clone()));
        let sinks = Arc::new(Sinks::start(&settings, &cluster, webhook, metrics, &supervisor));
        let pods = Arc::new(PodLookups::start(cluster.clone(), &supervisor));
        Ok(Self { settings, supervisor, observer, cluster, index, pods, sinks, health, cases: CurrentCases::default() })
    }

    pub fn node_changed(&self, change: &NodeChange) {
        if let Some(node) = &change.after
            && let Stored::Unreadable(unreadable) = &node.stored
            && change.before.as_ref().is_none_or(|before| before.stored != node.stored)
        {
            warn!(node = node.name, error = %unreadable.1, "Ignoring the Node's record");
            self.sinks.metrics.unreadable_records.inc();
        }
        self.cases.node_changed(change);
    }
}
