//! The questions that cases ask, answered with as few calls as are safe.

mod batch;
mod memo;
mod pods;
mod room;
mod search;
mod targets;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use vacate_aws::{Aws, Described, GroupHook, Instances};
use vacate_cluster::{Cluster, SnapshotCache};
use vacate_core::{CallResult, FailureKind, Hook, InstanceId, InstanceInfo, Node, case::HookTimeouts};

pub use self::pods::PodLookups;
use self::{
    batch::{Batcher, Pace},
    memo::Memo,
    room::Room,
    search::Search,
    targets::Targets,
};
use crate::{
    inventory::{Inventory, zones::MAX_ZONES},
    supervisor::Supervisor,
    telemetry::health::Health,
};

/// Each case retries in its own time, so a zone that fails would otherwise be asked without a break.
const FAILURE_PAUSE: Duration = Duration::from_millis(250);

pub struct Lookups {
    pub aws: Aws,
    pub cluster: Cluster,
    pub inventory: Arc<Inventory>,
    pub searcher: Search,
    /// The groups that policies cover, which are this cluster's even without Nodes.
    pub policy_groups: Mutex<BTreeSet<String>>,
    cluster_name: Option<String>,
    supervisor: Supervisor,
    /// By zone, so that an impaired one holds up no other.
    describe: Mutex<HashMap<String, Batcher<InstanceId, Described>>>,
    pub search: Batcher<(InstanceId, Arc<InstanceInfo>), Option<Arc<Node>>>,
    pub pods: Arc<PodLookups>,
    /// Every pod, while a policy needs them.
    pub snapshot: SnapshotCache,
    pub room: Room,
    /// Each instance comes with its group. The answer is whether the call put it in Standby.
    pub standby: Batcher<(InstanceId, String), CallResult<bool>>,
    pub targets: Batcher<(InstanceId, Timestamp), CallResult<Option<String>>>,
    group_tags: Memo<bool>,
    hooks: Memo<Vec<GroupHook>>,
}

impl Lookups {
    pub fn start(
        aws: Aws,
        pods: Arc<PodLookups>,
        inventory: Arc<Inventory>,
        cluster_name: Option<String>,
        health: Arc<Health>,
        supervisor: &Supervisor,
    ) -> Self {
        let searcher =
            Search { cluster: pods.cluster.clone(), index: inventory.index.clone(), inventory: Arc::clone(&inventory) };
        let searching = searcher.clone();
        // No selector finds a Node by provider id, so this lists them all. Other clusters' events must not make that
        // a steady load.
        let search = Batcher::start(supervisor, "search", Pace { size: 1000, rest: 9 }, move |wanted| {
            searching.clone().run(wanted)
        });
        let known = Arc::new(tokio::sync::Mutex::new(Targets::new(aws.clone())));
        let targets = Batcher::start(supervisor, "targets", Pace { size: usize::MAX, rest: 1 }, move |asked| {
            let known = Arc::clone(&known);
            async move { Ok(known.lock().await.round(asked).await) }
        });
        let background = aws.background();
        let standby = Batcher::start(supervisor, "standby", Pace { size: 50, rest: 0 }, move |wanted| {
            enter_standby(background.clone(), wanted)
        });
        let snapshot = SnapshotCache::default();
        let room = Room::start(snapshot.clone(), inventory.index.clone(), health, supervisor);
        Self {
            aws,
            cluster: pods.cluster.clone(),
            pods,
            inventory,
            searcher,
            policy_groups: Mutex::default(),
            cluster_name,
            supervisor: supervisor.clone(),
            describe: Mutex::default(),
            search,
            snapshot,
            room,
            standby,
            targets,
            group_tags: Memo::default(),
            hooks: Memo::default(),
        }
    }

    pub async fn describe(&self, instance: InstanceId) -> Described {
        let start = || {
            let inventory = Arc::clone(&self.inventory);
            Batcher::start(
                &self.supervisor,
                "describe",
                Pace { size: Instances::BATCH, rest: 0 },
                move |ids: Vec<InstanceId>| {
                    let inventory = Arc::clone(&inventory);
                    async move {
                        let answers = inventory.describe(&ids).await;
                        if answers
                            .iter()
                            .all(|it| it.as_ref().is_err_and(|failure| failure.kind != FailureKind::Omitted))
                        {
                            tokio::time::sleep(FAILURE_PAUSE).await;
                        }
                        Ok(answers)
                    }
                },
            )
        };
        let batcher = {
            let (mut zones, zone) = (self.describe.lock(), self.inventory.zone(&instance));
            let zone = if zones.len() < MAX_ZONES || zones.contains_key(&zone) { zone } else { String::new() };
            zones.entry(zone).or_insert_with(start).clone()
        };
        batcher.ask(instance).await.flatten()
    }

    /// Whether a group is covered by a policy, has Nodes here, or carries this cluster's tag.
    pub async fn owns_group(&self, group: &str) -> CallResult<bool> {
        let covered = self.policy_groups.lock().contains(group);
        if covered || self.inventory.has_group(group).await {
            return Ok(true);
        }
        let Some(cluster_name) = self.cluster_name.clone() else { return Ok(false) };
        let (aws, name) = (self.aws.clone(), group.to_owned());
        let tagged = self.group_tags.get(group, async move { aws.group_is_tagged_for(&name, &cluster_name).await });
        // What may not be read proves nothing.
        tagged.await.or_else(|failure| if failure.is_refusal() { Ok(false) } else { Err(failure) })
    }

    pub async fn hooks(&self, group: &str) -> CallResult<Vec<GroupHook>> {
        let (aws, name) = (self.aws.clone(), group.to_owned());
        self.hooks.get(group, async move { aws.hooks(&name).await }).await
    }

    pub async fn hook_timeouts(&self, hook: &Hook) -> CallResult<Option<HookTimeouts>> {
        Ok(self.hooks(&hook.group).await?.into_iter().find(|it| it.name == hook.name).map(|it| it.timeouts))
    }
}

/// Calls for all groups at once, so that a slow one holds up no other.
async fn enter_standby(aws: Aws, wanted: Vec<(InstanceId, String)>) -> CallResult<Vec<CallResult<bool>>> {
    let mut by_group = HashMap::<_, Vec<_>>::new();
    for (instance, group) in &wanted {
        by_group.entry(group).or_default().push(instance.clone());
    }
    let mut answers = HashMap::new();
    let calls = by_group.iter().map(|(group, instances)| aws.enter_standby_each(instances, group));
    for (instances, each) in by_group.values().zip(join_all(calls).await) {
        answers.extend(instances.iter().zip(each.unwrap_or_else(|failure| vec![Err(failure); instances.len()])));
    }
    Ok(wanted.iter().map(|(instance, _)| answers[instance].clone()).collect())
}
