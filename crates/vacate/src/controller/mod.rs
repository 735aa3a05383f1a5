//! The controller: wiring, leadership and shutdown.
//!
//! ```text
//! intake ───────┐                ┌─ lookups (EC2, Auto Scaling, Nodes), shared between cases
//! sweep ────────┼─ cases ─ task ─┼─ the cluster (marks, evictions)
//! maintenance ──┤                ├─ held (messages: hide, delete)
//! planner ──────┤                └─ announce (log, metrics, Events, webhook)
//! Node index ───┘
//! ```

mod backlog;
mod batch;
mod cases;
mod held;
mod intake;
mod inventory;
mod lookups;
mod maintenance;
mod memo;
mod planner;
mod search;
mod sweep;
mod targets;
mod task;
mod terminated;
mod zones;

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Semaphore,
    time::{MissedTickBehavior, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use vacate_aws::{Aws, Instances, Queue};
use vacate_cluster::{Cluster, Election, NodeChange, NodeIndex};
use vacate_core::{Config, Node, Record, Stored};
use vacate_webhook::{Delivery, Webhook};

use self::{
    cases::{Cases, CurrentCases},
    held::Held,
    inventory::Inventory,
    lookups::Lookups,
    sweep::KnownHooks,
};
use crate::{
    announce::{Audience, Events},
    settings::{Flags, Settings},
    telemetry::{calls, health::Health, log_limit::LogLimit, logging, metrics::Metrics, server},
};

/// The time for each step of a shutdown: handing messages back, and sending what is still to be announced.
const FAREWELL: Duration = Duration::from_secs(2);

/// What lasts as long as the process, on a leader and on a standby alike.
struct Context {
    settings: Settings,
    config: Arc<Config>,
    aws: Aws,
    queue: Queue,
    instances: Instances,
    cluster: Cluster,
    index: NodeIndex,
    inventory: Arc<Inventory>,
    lookups: Lookups,
    known_hooks: KnownHooks,
    /// The groups that policies cover, which are this cluster's even without Nodes.
    policy_groups: Mutex<BTreeSet<String>>,
    /// Keeps a batch of retirements from crowding out the reads of their groups.
    planned_calls: Semaphore,
    metrics: Arc<Metrics>,
    health: Arc<Health>,
    audience: Arc<Audience>,
    cases: CurrentCases,
}

/// Runs until SIGTERM or SIGINT. Only bad configuration is an error.
pub async fn run(flags: &Flags) -> Result<()> {
    logging::init(flags.log_level()?, flags.monitoring.json_logging);
    let stop = stop_on_signal()?;
    let settings = flags.settings()?;
    settings.warnings.iter().for_each(|warning| warn!("{warning}"));
    let context = Arc::new(Context::connect(settings).await?);
    server::start(&context.settings.listeners, Arc::clone(&context.metrics), Arc::clone(&context.health)).await?;
    info!(
        version = env!("CARGO_PKG_VERSION"),
        queue = context.settings.queue.url,
        dry_run = context.config.dry_run,
        "Started"
    );

    tokio::select! {
        () = context.index.follow(&context.cluster, |change| context.node_changed(&change)) => bail!("the Node watch ended"),
        () = context.inventory.follow() => {}
        () = serve(&context, &stop) => {}
    }
    let Audience { events, webhook, .. } = &*context.audience;
    let webhook = futures::future::OptionFuture::from(webhook.as_ref().map(Webhook::flush));
    drop(timeout(FAREWELL, futures::future::join3(context.cluster.finish_evictions(), events.flush(), webhook)).await);
    info!("Stopped");
    Ok(())
}

fn stop_on_signal() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let stopper = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        drop(stopper);
    });
    Ok(stop)
}

/// Acts whenever this process leads, until it is told to stop.
async fn serve(context: &Arc<Context>, stop: &CancellationToken) {
    if stop.run_until_cancelled(context.index.synced()).await.is_none() {
        return;
    }
    let Some(mut election) = context.election() else { return lead(context, stop.cancelled()).await };
    info!("Standing by");
    while stop.run_until_cancelled(election.acquire(|works| context.health.lease_works(works))).await.is_some() {
        info!("Leading");
        lead(context, async { _ = stop.run_until_cancelled(election.hold()).await }).await;
        if !stop.is_cancelled() {
            warn!("Lost the Lease, and standing by");
        }
    }
    drop(timeout(FAREWELL, election.release()).await);
}

/// One term of office. Whatever is unfinished at its end is on the Nodes and on the queue, for the next leader.
async fn lead(context: &Arc<Context>, until: impl Future<Output = ()>) {
    let held = Held::new(context);
    let cases = Cases::resume(Arc::clone(context));
    context.cases.set(Some(Arc::clone(&cases)));
    context.metrics.leader.set(1);
    let Settings { sweep_interval, maintenance_poll_interval, .. } = context.settings;
    let retained = Mutex::default();
    let deletes_nodes = context.settings.delete_terminated_nodes && !context.config.dry_run;
    tokio::select! {
        () = until => {}
        () = intake::run(context, &cases, &held) => {}
        () = held.keep() => {}
        () = Box::pin(planner::run(context, &cases)) => {}
        () = every(sweep_interval, || sweep::run(context, &cases, &retained)) => {}
        () = every(maintenance_poll_interval, || maintenance::poll(context, &cases)) => {}
        () = every(deletes_nodes.then_some(terminated::INTERVAL), || terminated::delete_nodes(context)) => {}
        () = every(context.settings.listeners.metrics_port.map(|_| Duration::from_secs(30)), || context.count_tagged()) => {}
    }
    // In this order, so that the cases' end does not make the messages look abandoned.
    let handing_back = held.hand_back();
    context.cases.set(None);
    cases.abandon();
    context.metrics.leader.set(0);
    context.health.intake_stopped();
    drop(timeout(FAREWELL, handing_back).await);
}

/// Does a job now and then at every `interval`, if there is one. A job that fails is tried again sooner.
async fn every<F: Future<Output = vacate_core::CallResult<()>>>(
    interval: Option<Duration>,
    mut job: impl FnMut() -> F,
) {
    const RETRY: Duration = Duration::from_secs(4);
    let Some(interval) = interval else { return pending().await };
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        // A throttled account is not helped by asking sooner.
        if job().await.is_err_and(|failure| failure.kind == vacate_core::FailureKind::Unavailable) {
            ticks.reset_after(interval.min(RETRY));
        }
    }
}

impl Context {
    async fn connect(settings: Settings) -> Result<Self> {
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
        let aws = Aws::connect(settings.queue.region.clone(), settings.queue.endpoint.clone(), observer).await;
        let instances = aws.instances(settings.managed_tag.clone(), settings.cluster_name.clone());
        let index = NodeIndex::new(settings.policies.is_some());
        let cases = CurrentCases::default();
        let inventory = Arc::new(Inventory::new(instances.clone(), index.clone(), cases.clone(), Arc::clone(&metrics)));
        let host = settings.node_name.clone().unwrap_or_default();
        let audience = Audience {
            events: Events::start(settings.events.clone(), cluster.clone(), host, Arc::clone(&metrics)),
            metrics: Arc::clone(&metrics),
            webhook,
            region: settings.queue.region.clone(),
            log_fields_v2: settings.log_fields_v2,
            cordon_only: settings.case.cordon_only,
            nodeless_log: LogLimit::default(),
        };
        Ok(Self {
            config: Arc::new(settings.case.clone()),
            queue: aws.queue(settings.queue.url.clone()),
            lookups: Lookups::start(&aws, &cluster, &index, &inventory),
            known_hooks: KnownHooks::default(),
            policy_groups: Mutex::default(),
            planned_calls: Semaphore::new(2),
            health: Arc::new(Health::new(index.clone())),
            audience: Arc::new(audience),
            cases,
            settings,
            aws,
            instances,
            cluster,
            index,
            inventory,
            metrics,
        })
    }

    fn election(&self) -> Option<Election> {
        let Settings { lease, namespace, case, .. } = &self.settings;
        let namespace = namespace.as_deref().unwrap_or_else(|| self.cluster.default_namespace());
        // A restarted container is a new candidate, although its pod's name is the same.
        let identity = format!("{}_{:08x}", case.own_pod.as_ref().map_or("vacate", |pod| &pod.name), fastrand::u32(..));
        Some(Election::new(self.cluster.clone(), namespace.to_owned(), lease.clone()?, identity))
    }

    fn node_changed(&self, change: &NodeChange) {
        if let Some(node) = &change.after
            && let Stored::Unreadable(unreadable) = &node.stored
            && change.before.as_ref().is_none_or(|before| before.stored != node.stored)
        {
            warn!(node = node.name, error = %unreadable.1, "Ignoring the Node's record");
            self.metrics.unreadable_records.inc();
        }
        self.inventory.node_changed(change);
        self.cases.node_changed(change);
    }

    /// The Node's record, if the instance that it names is the Node's own.
    fn confirmed_record<'a>(&self, node: &'a Node) -> Option<&'a Record> {
        let (_, instance) = self.index.named(&node.name)?;
        node.stored.record().filter(|record| instance.as_ref() == Some(&record.instance))
    }

    /// NTH's two gauges.
    async fn count_tagged(&self) -> vacate_core::CallResult<()> {
        let tagged = self.instances.managed().await?;
        let with_node = tagged.iter().filter(|instance| self.index.node(instance).is_some());
        crate::telemetry::metrics::set(&self.metrics.nth_tagged_nodes, with_node.count());
        crate::telemetry::metrics::set(&self.metrics.nth_tagged_instances, tagged.len());
        Ok(())
    }
}
