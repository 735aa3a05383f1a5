//! Keeps Nodes alive, or not, and notices cordons.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher,
};
use serde_json::{Value, json};

use super::{Kubelet, revision};
use crate::Event;

/// How a node's kubelet is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// Pods start and stop.
    #[default]
    Ready,
    /// `Ready=False`. Pods stop, but none starts.
    NotReady,
    /// `Ready=Unknown`. Pods neither start nor finish stopping.
    Unreachable,
}

impl Health {
    /// The Node's `Ready` condition.
    pub(crate) fn condition(self) -> Value {
        let (status, reason) = match self {
            Self::Ready => ("True", "KubeletReady"),
            Self::NotReady => ("False", "KubeletNotReady"),
            Self::Unreachable => ("Unknown", "NodeStatusUnknown"),
        };
        let now = Timestamp::now();
        json!({
            "type": "Ready",
            "status": status,
            "reason": reason,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        })
    }
}

#[derive(Default)]
pub(super) struct Seen {
    pub revision: Option<u64>,
    cordoned: bool,
    ready: bool,
}

impl Kubelet {
    pub fn set_health(&self, node: &str, health: Health) {
        self.health.send_if_modified(|all| all.insert(node.to_owned(), health).unwrap_or_default() != health);
    }

    pub(super) fn health(&self, node: &str) -> Health {
        self.health.borrow().get(node).copied().unwrap_or_default()
    }

    /// Whether the Node's condition says Ready, whatever has become of its kubelet.
    pub fn is_shown_ready(&self, node: &str) -> bool {
        self.nodes.lock().get(node).is_some_and(|seen| seen.ready)
    }

    pub(super) async fn watch_nodes(self: Arc<Self>) {
        self.watch(|event: watcher::Event<Node>| match event {
            watcher::Event::Apply(node) | watcher::Event::InitApply(node) => self.see_node(&node),
            watcher::Event::Delete(node) => drop(self.nodes.lock().remove(&node.name_any())),
            watcher::Event::Init | watcher::Event::InitDone => {}
        })
        .await;
    }

    fn see_node(&self, object: &Node) {
        let node = object.name_any();
        let cordoned = object.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or_default();
        let mut conditions = object.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
        let revision = revision(object);
        let mut nodes = self.nodes.lock();
        if nodes.insert(node.clone(), Seen { revision, cordoned, ready }).unwrap_or_default().cordoned != cordoned {
            let event = if cordoned { Event::NodeCordoned { node } } else { Event::NodeUncordoned { node } };
            self.journal.record_at_revision(event, revision);
        }
    }

    pub(super) async fn renew_leases(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(10)).await;
            let nodes: Vec<_> = self.nodes.lock().keys().cloned().collect();
            stream::iter(nodes).for_each_concurrent(8, |node| self.renew_lease(node)).await;
        }
    }

    async fn renew_lease(&self, node: String) {
        if self.health(&node) == Health::Unreachable {
            return;
        }
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": node},
            "spec": {"holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now())},
        });
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        // The next round comes well within the node controller's patience.
        let _ = leases.patch(&node, &PatchParams::apply("kubelet").force(), &Patch::Apply(lease)).await;
    }
}
