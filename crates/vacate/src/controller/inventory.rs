//! What EC2 says about the instance of every Node, fetched ahead of need so that no drain waits on EC2.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use vacate_aws::Instances;
use vacate_cluster::{NodeChange, NodeIndex};
use vacate_core::{Answer, Facts, InstanceId};

use crate::telemetry::metrics::{Metrics, set};

/// Tags seldom change, and an answer of "not managed" is checked again before it counts.
const REFRESH: Duration = Duration::from_mins(5);
/// How soon to ask again about an instance that EC2 did not know.
const SECOND_LOOK: Duration = Duration::from_secs(30);
/// Nodes join in crowds, and one call does for all that come within this time.
const GATHER: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);

pub struct Inventory {
    instances: Instances,
    index: NodeIndex,
    metrics: Arc<Metrics>,
    facts: Mutex<HashMap<InstanceId, Arc<Facts>>>,
    node_added: Notify,
    filled: watch::Sender<bool>,
}

impl Inventory {
    pub fn new(instances: Instances, index: NodeIndex, metrics: Arc<Metrics>) -> Self {
        Self {
            instances,
            index,
            metrics,
            facts: Mutex::default(),
            node_added: Notify::new(),
            filled: watch::Sender::new(false),
        }
    }

    pub fn get(&self, instance: &InstanceId) -> Option<Arc<Facts>> {
        self.facts.lock().get(instance).cloned()
    }

    /// Waits until EC2 has been asked about every Node once.
    pub async fn filled(&self) {
        drop(self.filled.subscribe().wait_for(|filled| *filled).await);
    }

    /// Whether any Node's instance is in this group.
    pub async fn has_group(&self, group: &str) -> bool {
        self.filled().await;
        self.facts.lock().values().any(|facts| facts.group.as_deref() == Some(group))
    }

    /// Keeps what is said of instances that have a Node.
    pub fn learn(&self, described: &HashMap<InstanceId, Arc<Facts>>) {
        let mut known = self.facts.lock();
        for (instance, facts) in described.iter().filter(|(instance, _)| self.index.node(instance).is_some()) {
            let facts = facts.succeeding(known.get(instance).map(Arc::as_ref));
            known.insert(instance.clone(), Arc::new(facts));
        }
        set(&self.metrics.instances_known, known.len());
    }

    pub fn node_changed(&self, change: &NodeChange) {
        let Some(instance) = &change.instance else { return };
        let mut known = self.facts.lock();
        if change.after.is_none() {
            known.remove(instance);
            set(&self.metrics.instances_known, known.len());
        } else if change.before.as_ref().is_none_or(|before| before.instance().is_none())
            && !known.contains_key(instance)
        {
            self.node_added.notify_one();
        }
    }

    /// Keeps up with the index for ever.
    pub async fn follow(&self) {
        self.index.synced().await;
        let mut refreshed = Instant::now();
        loop {
            let all = refreshed.elapsed() >= REFRESH;
            // A failed refresh is not repeated early: the old facts will do, and EC2 may be throttling.
            refreshed = if all { Instant::now() } else { refreshed };
            if self.fetch(all).await.is_err() {
                sleep(RETRY).await;
                continue;
            }
            self.filled.send_replace(true);
            if timeout(SECOND_LOOK, self.node_added.notified()).await.is_ok() {
                sleep(GATHER).await;
            }
        }
    }

    async fn fetch(&self, all: bool) -> Answer<()> {
        let mut wanted = self.index.instances();
        wanted.retain(|instance| all || self.get(instance).is_none());
        for batch in wanted.chunks(Instances::BATCH) {
            self.learn(&self.instances.describe(batch).await?);
        }
        Ok(())
    }
}
