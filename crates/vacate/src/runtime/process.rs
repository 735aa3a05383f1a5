//! What lasts as long as the process, on a leader and on a standby alike. Each task is handed only what it uses of this.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tracing::warn;
use vacate_aws::Aws;
use vacate_cluster::{Cluster, NodeChange, NodeIndex};
use vacate_core::{Stored, sources::Sweep};
use vacate_webhook::{Delivery, Webhook};

use crate::{
    cases::CurrentCases,
    inventory::Inventory,
    lookups::Lookups,
    settings::{QueueSettings, Settings},
    sinks::Sinks,
    supervisor::Supervisor,
    telemetry::{calls, health::Health, metrics::Metrics},
};

pub struct Process {
    pub settings: Settings,
    pub supervisor: Supervisor,
    pub lookups: Arc<Lookups>,
    pub sinks: Arc<Sinks>,
    pub health: Arc<Health>,
    pub sweep: Mutex<Sweep>,
    pub cases: CurrentCases,
}

impl Process {
    pub async fn connect(settings: Settings) -> Result<Self> {
        let metrics = Arc::new(Metrics::new());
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
        let QueueSettings { profile, region, endpoint, .. } = &settings.queue;
        let aws = Aws::connect_as(profile.clone(), region.clone(), endpoint.clone(), observer).await;
        let instances = aws.instances(settings.managed_tag.clone(), settings.cluster_name.clone());

        let (index, supervisor, cases) = (
            NodeIndex::new(settings.policies.is_some()),
            Supervisor::new(settings.listeners.probes_port.is_some()),
            CurrentCases::default(),
        );
        let (health, told) = (Arc::new(Health::new(index.clone(), supervisor.clone())), cases.clone());
        let inventory = Inventory::new(instances, index, Arc::clone(&metrics), move |change| told.node_changed(change));
        let sinks = Sinks::start(&settings, &cluster, webhook, metrics, &supervisor);
        let lookups = Lookups::start(
            aws,
            cluster,
            Arc::new(inventory),
            settings.cluster_name.clone(),
            Arc::clone(&health),
            &supervisor,
        );
        let sweep = Mutex::new(Sweep::new(settings.sweep_interval.unwrap_or_default(), settings.hook_names.clone()));
        Ok(Self { settings, supervisor, lookups: Arc::new(lookups), sinks: Arc::new(sinks), health, sweep, cases })
    }

    pub fn node_changed(&self, change: &NodeChange) {
        if let Some(node) = &change.after
            && let Stored::Unreadable(unreadable) = &node.stored
            && change.before.as_ref().is_none_or(|before| before.stored != node.stored)
        {
            warn!(node = node.name, error = %unreadable.1, "Ignoring the Node's record");
            self.sinks.metrics.unreadable_records.inc();
        }
        self.lookups.inventory.node_changed(change);
        self.cases.node_changed(change);
    }
}
