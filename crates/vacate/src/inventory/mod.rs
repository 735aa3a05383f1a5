//! What EC2 says about the instance of every Node, fetched ahead of need so that no drain waits on EC2.
//!
//! A provider id can outlive its instance. So whenever EC2 says that a Node's instance is gone, it is also asked who
//! holds the Node's name now, and the Node is filed under that instance before anyone gets the answer.

pub mod own;
pub mod zones;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tracing::info;
use vacate_aws::{Described, Instances};
use vacate_cluster::{NodeChange, NodeIndex};
use vacate_core::{Cache, CallResult, InstanceId, InstanceInfo, Node, Readiness, Record, Stored};

use crate::telemetry::{metrics::Metrics, registry::set};

/// Tags seldom change, and an answer of "not managed" is checked again before it counts.
const REFRESH: Duration = Duration::from_mins(5);
/// How soon to ask again about an instance that EC2 did not know.
const SECOND_LOOK: Duration = Duration::from_secs(30);
/// Nodes join many at a time, and one call does for all that come within this time.
const GATHER: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);

pub struct Inventory {
    pub instances: Instances,
    pub index: NodeIndex,
    /// Is told of each Node that is filed under another instance.
    reassigned: Box<dyn Fn(&NodeChange) + Send + Sync>,
    metrics: Arc<Metrics>,
    info: Mutex<HashMap<InstanceId, Arc<InstanceInfo>>>,
    /// Instances whose Node has come back to life, perhaps on another machine.
    outdated: Mutex<HashSet<InstanceId>>,
    wanted: Notify,
    filled: watch::Sender<bool>,
}

impl Cache for Inventory {
    fn nodes(&self) -> Vec<Arc<Node>> {
        self.index.all()
    }

    fn node(&self, instance: &InstanceId) -> Option<Arc<Node>> {
        self.index.node(instance)
    }

    fn info(&self, instance: &InstanceId) -> Option<Arc<InstanceInfo>> {
        self.info.lock().get(instance).cloned()
    }

    fn records(&self) -> Vec<Arc<Record>> {
        let confirmed =
            self.index.recorded().into_iter().filter_map(|node| match (&node.stored, self.index.named(&node.name)?) {
                (Stored::Record(record), (_, Some(instance))) if instance == record.instance => {
                    Some(Arc::clone(record))
                }
                _ => None,
            });
        confirmed.collect()
    }

    fn is_current(&self) -> bool {
        self.index.is_current()
    }
}

impl Inventory {
    pub fn new(
        instances: Instances,
        index: NodeIndex,
        metrics: Arc<Metrics>,
        reassigned: impl Fn(&NodeChange) + Send + Sync + 'static,
    ) -> Self {
        let (info, outdated, wanted, filled) = Default::default();
        Self { instances, index, reassigned: Box::new(reassigned), metrics, info, outdated, wanted, filled }
    }

    /// Waits until EC2 has been asked about every Node once, and has answered for some zone.
    pub async fn filled(&self) {
        drop(self.filled.subscribe().wait_for(|filled| *filled).await);
    }

    /// Whether any Node's instance is in this group.
    pub async fn has_group(&self, group: &str) -> bool {
        self.filled().await;
        self.info.lock().values().any(|info| info.group.as_deref() == Some(group))
    }

    /// An instance's zone, or else an empty string.
    pub fn zone(&self, instance: &InstanceId) -> String {
        let of_node = || self.index.node(instance).map(|node| node.zone.clone());
        self.info(instance).map(|info| info.zone.clone()).or_else(of_node).unwrap_or_default()
    }

    /// Asks EC2, with an answer for each instance.
    pub async fn describe(&self, ids: &[InstanceId]) -> Vec<Described> {
        let located: Vec<_> = ids.iter().map(|id| (id.clone(), self.zone(id))).collect();
        let answers = zones::describe(located, |ids| self.describe_batch(ids)).await;
        ids.iter().map(|id| answers[id].clone()).collect()
    }

    async fn describe_batch(&self, ids: Vec<InstanceId>) -> CallResult<Vec<Described>> {
        let answers: Vec<_> = ids.iter().zip(self.instances.describe_each(&ids).await?).collect();
        for (instance, answer) in &answers {
            answer.iter().flatten().for_each(|info| self.learn(instance, info));
        }
        let is_gone =
            |answer: &Described| answer.as_ref().is_ok_and(|it| it.as_ref().is_none_or(|it| it.state.is_final()));
        let left = answers.iter().filter(|(_, answer)| is_gone(answer)).flat_map(|(id, answer)| {
            let former = answer.clone().ok().flatten().or_else(|| self.info(id));
            self.index.nodes(id).into_iter().map(move |node| (node, former.clone()))
        });
        let left: Vec<_> = left.collect();
        // A policy that forbids the question must not stop every drain of a dead instance.
        let failure = self.find_takeovers(&left).await.err().filter(|failure| !failure.is_refusal());
        // Nor must another zone's outage, which fails the question too. Nobody has taken over a Node that is silent.
        let reports = |id| self.index.nodes(id).iter().any(|node| node.readiness != Readiness::Unreachable);
        let answer = |(id, answer)| match &failure {
            Some(failure) if is_gone(&answer) && reports(id) => Err(failure.clone()),
            _ => answer,
        };
        Ok(answers.into_iter().map(answer).collect())
    }

    /// Files these Nodes, each with what was last said of its instance, which is gone, under those that have taken them over.
    pub async fn find_takeovers(&self, nodes: &[(Arc<Node>, Option<Arc<InstanceInfo>>)]) -> CallResult<()> {
        for nodes in nodes.chunks(Instances::BATCH) {
            let holders =
                self.instances.holding(&nodes.iter().map(|(node, _)| node.host()).collect::<Vec<_>>()).await?;
            for (node, former) in nodes {
                // Addresses repeat between VPCs. The tags may tell which instance is meant, and else nothing does.
                let mut takers: Vec<_> =
                    holders.iter().filter(|(_, info)| node.is_taken_over_by(info, former.as_deref())).collect();
                if takers.len() > 1 {
                    takers.retain(|(_, info)| info.managed);
                }
                if let [(instance, info)] = takers[..] {
                    self.assign(node, instance);
                    self.learn(instance, info);
                }
            }
        }
        Ok(())
    }

    pub fn assign(&self, node: &Node, instance: &InstanceId) {
        let Some(change) = self.index.assign(node, instance) else { return };
        if let Some(former) = &change.former_instance {
            info!(node = node.name, %instance, %former, "Another instance has taken over the Node");
        }
        self.node_changed(&change);
        (self.reassigned)(&change);
    }

    /// Keeps what is said of an instance that has a Node.
    fn learn(&self, instance: &InstanceId, info: &InstanceInfo) {
        if self.index.node(instance).is_none() {
            return;
        }
        if info.managed || info.manager.is_none() {
            self.metrics.pools.see(info);
        }
        let mut known = self.info.lock();
        let succeeding = info.succeeding(known.get(instance).map(Arc::as_ref));
        known.insert(instance.clone(), Arc::new(succeeding));
        set(&self.metrics.instances_known, known.len());
        drop(known);
        // It may have another, without a provider id.
        for name in info.dns_name.as_deref().into_iter().chain(info.host()) {
            if let Some((node, None)) = self.index.named(name).filter(|(node, _)| node.belongs_to(instance, info)) {
                self.assign(&node, instance);
            }
        }
    }

    pub fn node_changed(&self, change: &NodeChange) {
        let mut known = self.info.lock();
        for instance in change.instance.iter().chain(&change.former_instance) {
            if self.index.node(instance).is_none() {
                known.remove(instance);
                set(&self.metrics.instances_known, known.len());
            }
        }
        if let (None, None, Some(node)) = (&change.instance, &change.before, &change.after) {
            // A further Node of a known instance, without a provider id.
            let owner = known.iter().find(|(id, info)| info.host() == Some(node.host()) && node.belongs_to(id, info));
            let owner = owner.map(|(id, _)| id.clone());
            drop(known);
            return owner.into_iter().for_each(|owner| self.assign(node, &owner));
        }
        let Some((instance, after)) = change.instance.as_ref().zip(change.after.as_ref()) else { return };
        let before = change.before.as_ref();
        let revived = before.is_some_and(|before| {
            before.boot_id != after.boot_id
                || (before.readiness != after.readiness && after.readiness != Readiness::Unreachable)
        });
        if revived {
            self.outdated.lock().insert(instance.clone());
        }
        if revived || (before.is_none_or(|before| before.instance().is_none()) && !known.contains_key(instance)) {
            self.wanted.notify_one();
        }
    }

    /// Keeps up with the index for ever.
    pub async fn follow(&self) {
        self.index.synced().await;
        let (mut refreshed, mut retry) = (Instant::now(), RETRY);
        loop {
            let all = refreshed.elapsed() >= REFRESH;
            // A failed refresh is not repeated early: what is known will do, and EC2 may be throttling.
            refreshed = if all { Instant::now() } else { refreshed };
            let outdated = std::mem::take(&mut *self.outdated.lock());
            let mut wanted = self.index.instances();
            wanted.retain(|instance| all || outdated.contains(instance) || self.info(instance).is_none());
            let answers = self.describe(&wanted).await;
            let failed: Vec<_> = wanted.iter().zip(answers).filter(|(_, it)| it.is_err()).map(|(id, _)| id).collect();
            if failed.len() < wanted.len().max(1) {
                self.filled.send_replace(true);
            }
            let is_needed =
                |id: &&InstanceId| outdated.contains(*id) || self.info(id).is_none_or(|it| it.state.is_final());
            let again: Vec<_> = failed.into_iter().filter(is_needed).cloned().collect();
            let pause = if again.is_empty() { SECOND_LOOK } else { retry };
            retry = if again.is_empty() || !*self.filled.borrow() { RETRY } else { SECOND_LOOK.min(retry * 2) };
            self.outdated.lock().extend(again);
            if timeout(pause, self.wanted.notified()).await.is_ok() {
                sleep(GATHER).await;
            }
        }
    }
}
