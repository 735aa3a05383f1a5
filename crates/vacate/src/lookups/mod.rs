//! The questions that cases ask, answered with as few calls as are safe.

mod batch;
mod memo;
mod room;
mod search;
mod targets;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use vacate_aws::{Aws, Described, GroupHook, Instances};
use vacate_cluster::{Attachment, Claim, Cluster, Replicas, SnapshotCache};
use vacate_core::{
    CallResult, FailureKind, Hook, InstanceId, InstanceInfo, Node, Pod,
    case::{HookTimeouts, Priority, SurgeVerdict},
};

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

/// How long a namespace whose workloads may not be read is left alone.
const DENIAL_LIFE: Duration = Duration::from_mins(10);
/// A little less than the time between two looks for a replacement.
const REPLICAS_LIFE: Duration = Duration::from_millis(450);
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
    pub fence: Batcher<(), u64>,
    /// Every pod, while a policy needs them.
    pub snapshot: SnapshotCache,
    pub room: Room,
    /// Each instance comes with its group. The answer is whether the call put it in Standby.
    pub standby: Batcher<(InstanceId, String), CallResult<bool>>,
    pub targets: Batcher<(InstanceId, Timestamp), CallResult<Option<String>>>,
    attachments: Batcher<String, Vec<String>>,
    claims: Memo<Option<Claim>>,
    surge_verdicts: Memo<SurgeVerdict>,
    /// By namespace, since a `RoleBinding` may allow it in some only.
    surge_denied: Mutex<HashMap<String, Instant>>,
    group_tags: Memo<bool>,
    hooks: Memo<Vec<GroupHook>>,
    daemon_sets: Memo<bool>,
    replicas: Memo<Replicas>,
}

impl Lookups {
    pub fn start(
        aws: Aws,
        cluster: Cluster,
        inventory: Arc<Inventory>,
        cluster_name: Option<String>,
        health: Arc<Health>,
        supervisor: &Supervisor,
    ) -> Self {
        let searcher =
            Search { cluster: cluster.clone(), index: inventory.index.clone(), inventory: Arc::clone(&inventory) };
        let (searching, listed, fenced) = (searcher.clone(), cluster.clone(), cluster.clone());
        let all = |rest| Pace { size: usize::MAX, rest };
        // No selector finds a Node by provider id, so this lists them all. Other clusters' events must not make that
        // a steady load.
        let search = Batcher::start(supervisor, "search", Pace { size: 1000, rest: 9 }, move |wanted| {
            searching.clone().run(wanted)
        });
        let known = Arc::new(tokio::sync::Mutex::new(Targets::new(aws.clone())));
        let targets = Batcher::start(supervisor, "targets", all(1), move |asked| {
            let known = Arc::clone(&known);
            async move { Ok(known.lock().await.round(asked).await) }
        });
        let attachments =
            Batcher::start(supervisor, "attachments", all(9), move |nodes| volumes_on(listed.clone(), nodes));
        let fence = Batcher::start(supervisor, "fence", all(0), move |askers: Vec<()>| {
            let cluster = fenced.clone();
            async move { Ok(vec![cluster.pods_version().await?; askers.len()]) }
        });
        let background = aws.background();
        let standby = Batcher::start(supervisor, "standby", Pace { size: 50, rest: 0 }, move |wanted| {
            enter_standby(background.clone(), wanted)
        });
        let snapshot = SnapshotCache::default();
        let room = Room::start(snapshot.clone(), inventory.index.clone(), health, supervisor);
        Self {
            aws,
            cluster,
            inventory,
            searcher,
            policy_groups: Mutex::default(),
            cluster_name,
            supervisor: supervisor.clone(),
            describe: Mutex::default(),
            search,
            fence,
            snapshot,
            room,
            standby,
            targets,
            attachments,
            claims: Memo::default(),
            surge_verdicts: Memo::default(),
            surge_denied: Mutex::default(),
            group_tags: Memo::default(),
            hooks: Memo::default(),
            daemon_sets: Memo::default(),
            replicas: Memo::lasting(REPLICAS_LIFE),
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

    /// A volume that is attached to the node, other than for the pods that stay.
    pub async fn lingering_volume(&self, node: String, staying: &[Arc<Pod>]) -> CallResult<Option<String>> {
        let mut volumes = self.attachments.ask(node).await?;
        for pod in staying {
            for claim in &pod.claims {
                let bound = self.claim(pod, &claim.name).await?.unwrap_or_default();
                volumes.retain(|volume| *volume != bound.volume_name);
            }
        }
        Ok(volumes.into_iter().min())
    }

    pub async fn surge_verdict(&self, pod: &Pod) -> CallResult<SurgeVerdict> {
        let Some((owner, _)) = pod.replica_set() else { return Ok(SurgeVerdict::NotAsked) };
        let denied = &self.surge_denied;
        denied.lock().retain(|_, since| since.elapsed() < DENIAL_LIFE);
        if denied.lock().contains_key(&pod.namespace) {
            return Ok(SurgeVerdict::NotAsked);
        }
        let (cluster, namespace, name) = (self.cluster.clone(), pod.namespace.clone(), owner.name.clone());
        let verdict =
            self.surge_verdicts.get(&owner.uid, async move { cluster.surge_verdict(&namespace, &name).await });
        let verdict = verdict.await.inspect_err(|failure| {
            if failure.kind == FailureKind::Denied {
                denied.lock().insert(pod.namespace.clone(), Instant::now());
            }
        })?;
        if verdict != SurgeVerdict::Wanted {
            return Ok(verdict);
        }
        for claim in &pod.claims {
            if !claim.ephemeral && !self.claim(pod, &claim.name).await?.is_some_and(|claim| claim.is_shareable()) {
                return Ok(SurgeVerdict::Impossible(format!("its claim {} can be used on one node only", claim.name)));
            }
        }
        Ok(verdict)
    }

    pub async fn is_replaced(&self, pod: &Arc<Pod>, priority: Priority) -> CallResult<bool> {
        let Some(detached) = &pod.detached else { return Ok(true) };
        let (cluster, asker) = (self.cluster.clone(), Arc::clone(pod));
        let key = format!("{}/{}/{}", pod.namespace, detached.replica_set, detached.hash);
        let replicas = self.replicas.get(&key, async move { cluster.replicas(&asker, priority).await });
        Ok(replicas.await?.replace(pod))
    }

    /// A node's pods, as they are now or later.
    pub async fn fresh_pods(&self, node: &str, priority: Priority) -> CallResult<(Vec<Pod>, u64)> {
        match self.fence.ask(()).await {
            Ok(fence) => self.cluster.list_pods_since(node, fence, priority).await,
            Err(_) => self.cluster.list_pods(node, priority).await,
        }
    }

    async fn claim(&self, pod: &Pod, name: &str) -> CallResult<Option<Claim>> {
        let (cluster, namespace, name) = (self.cluster.clone(), pod.namespace.clone(), name.to_owned());
        self.claims.get(&format!("{namespace}/{name}"), async move { cluster.claim(&namespace, &name).await }).await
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

    pub async fn daemon_set_exists(&self, pod: &Pod) -> CallResult<bool> {
        let Some(owner) = pod.daemon_set() else { return Ok(false) };
        let (cluster, namespace, name) = (self.cluster.clone(), pod.namespace.clone(), owner.name.clone());
        self.daemon_sets.get(&owner.uid, async move { cluster.daemon_set_exists(&namespace, &name).await }).await
    }
}

async fn volumes_on(cluster: Cluster, nodes: Vec<String>) -> CallResult<Vec<Vec<String>>> {
    let attachments = cluster.attachments().await?;
    let volumes = |node: &String| {
        let attached = attachments.iter().filter(|attachment| attachment.node == *node);
        attached.map(|Attachment { volume, .. }| volume.clone()).collect()
    };
    Ok(nodes.iter().map(volumes).collect())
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
