//! Asks the API server, rather than the controller, whether a node is drained.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use parking_lot::Mutex;

use super::{
    Health, Kubelet,
    pods::{display_name, is_finished},
    revision,
};
use crate::wait;

/// How long a drain waits for a pod that does not stop.
const STUCK_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Witness {
    kubelet: Arc<Kubelet>,
    /// The instance behind each Node name. A name that is used again belongs to the newer instance.
    instances: Mutex<HashMap<String, String>>,
    /// The instances whose deadline has come, which ends the wait for pods that no kubelet is stopping.
    out_of_time: Mutex<HashSet<String>>,
}

impl Witness {
    pub fn new(kubelet: Arc<Kubelet>) -> Self {
        Self { kubelet, instances: Mutex::default(), out_of_time: Mutex::default() }
    }

    pub fn register(&self, node: &str, instance: &str) {
        self.instances.lock().insert(node.to_owned(), instance.to_owned());
    }

    pub fn deadline_has_come(&self, instance: &str) {
        self.out_of_time.lock().insert(instance.to_owned());
    }

    /// The pods still to evict from one Node, which need not exist.
    pub async fn pods_on(&self, client: &kube::Client, node: &str) -> Result<Vec<String>> {
        let out_of_time = self.instances.lock().get(node).is_some_and(|id| self.out_of_time.lock().contains(id));
        let patience = if out_of_time { Duration::ZERO } else { STUCK_AFTER };
        Ok(self.kubelet.pods_to_evict(client, node, patience).await?.iter().map(display_name).collect())
    }

    /// The pods still to evict from these instances' Nodes, or `None` if the API server cannot say.
    pub async fn pods_left(&self, instances: &[String]) -> Option<Vec<String>> {
        let nodes: Vec<_> = {
            let known = self.instances.lock();
            known.iter().filter(|(_, id)| instances.contains(id)).map(|(node, _)| node.clone()).collect()
        };
        let mut left = Vec::new();
        for node in nodes {
            left.extend(self.pods_on(&self.kubelet.client, &node).await.ok()?);
        }
        Some(left)
    }
}

impl Kubelet {
    /// Lists a node's evictable pods live, and lets the journal catch up with what the list shows.
    async fn pods_to_evict(&self, client: &kube::Client, node: &str, patience: Duration) -> Result<Vec<Pod>> {
        let mut gone: Vec<_> =
            self.pods.lock().iter().filter(|(_, seen)| seen.node == node).map(|(uid, _)| uid.clone()).collect();
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = Api::<Pod>::all(client.clone()).list(&on_node).await?.items;
        let object = Api::<Node>::all(client.clone()).get_opt(node).await?;
        let node_revision = object.as_ref().and_then(revision);
        gone.retain(|uid| pods.iter().all(|pod| pod.metadata.uid.as_ref() != Some(uid)));

        let caught_up = || async {
            let seen = self.pods.lock();
            let is_current =
                |pod: &Pod| seen.get(&pod.uid().unwrap_or_default()).is_none_or(|seen| seen.revision >= revision(pod));
            Ok(pods.iter().all(is_current)
                && gone.iter().all(|uid| !seen.contains_key(uid))
                && self.nodes.lock().get(node).is_none_or(|seen| seen.revision >= node_revision))
        };
        // A lagging watch costs only the journal's order, so it must not hold up the controller's call for long.
        let _ = wait::until("the watches catch up", Duration::from_secs(2), caught_up).await;

        let unreachable = self.health(node) == Health::Unreachable;
        Ok(pods.into_iter().filter(|pod| is_evictable(pod, unreachable, patience)).collect())
    }
}

fn is_evictable(pod: &Pod, unreachable: bool, patience: Duration) -> bool {
    let mirror = pod.annotations().contains_key("kubernetes.io/config.mirror");
    let daemon = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    let given_up = awaited_until(pod, unreachable, patience).is_some_and(|limit| limit <= Timestamp::now());
    !(mirror || daemon || is_finished(pod) || given_up)
}

fn awaited_until(pod: &Pod, unreachable: bool, patience: Duration) -> Option<Timestamp> {
    let due = pod.metadata.deletion_timestamp.as_ref()?.0;
    let began = due - SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or_default());
    Some(if unreachable { due.min(began + patience) } else { due + patience })
}
