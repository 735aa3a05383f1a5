//! What drains ask about pods. It takes only the API server.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use vacate_cluster::{Attachment, Claim, Cluster, Replicas};
use vacate_core::{
    CallResult, FailureKind, Pod,
    case::{Priority, SurgeVerdict},
};

use super::{
    batch::{Batcher, Pace},
    memo::Memo,
};
use crate::supervisor::Supervisor;

/// How long a namespace whose workloads may not be read is left alone.
const DENIAL_LIFE: Duration = Duration::from_mins(10);
/// A little less than the time between two looks for a replacement.
const REPLICAS_LIFE: Duration = Duration::from_millis(450);

pub struct PodLookups {
    pub cluster: Cluster,
    pub fence: Batcher<(), u64>,
    attachments: Batcher<String, Vec<String>>,
    claims: Memo<Option<Claim>>,
    surge_verdicts: Memo<SurgeVerdict>,
    /// By namespace, since a `RoleBinding` may allow it in some only.
    surge_denied: Mutex<HashMap<String, Instant>>,
    daemon_sets: Memo<bool>,
    replicas: Memo<Replicas>,
}

impl PodLookups {
    pub fn start(cluster: Cluster, supervisor: &Supervisor) -> Self {
        let (listed, fenced) = (cluster.clone(), cluster.clone());
        let all = |rest| Pace { size: usize::MAX, rest };
        let attachments =
            Batcher::start(supervisor, "attachments", all(9), move |nodes| volumes_on(listed.clone(), nodes));
        let fence = Batcher::start(supervisor, "fence", all(0), move |askers: Vec<()>| {
            let cluster = fenced.clone();
            async move { Ok(vec![cluster.pods_version().await?; askers.len()]) }
        });
        let (claims, surge_verdicts, surge_denied, daemon_sets) = Default::default();
        let replicas = Memo::lasting(REPLICAS_LIFE);
        Self { cluster, fence, attachments, claims, surge_verdicts, surge_denied, daemon_sets, replicas }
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
