//! The queue of Kubernetes Events on their way to the API server.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use vacate_cluster::{Cluster, Event, Subject};
use vacate_core::{Pod, policy::Policy};

use crate::{supervisor::Supervisor, telemetry::metrics::Metrics};

const CAPACITY: usize = 8192;
/// In a storm, pods' Events give way to Nodes' when this little room is left.
const RESERVED_FOR_NODES: usize = CAPACITY / 2;
const IN_FLIGHT: usize = 4;

/// Emits Events, or does nothing if they are off.
pub struct Events(Option<Outbox>);

struct Outbox {
    sender: mpsc::Sender<(Box<Event>, TaskTrackerToken)>,
    unsent: TaskTracker,
    extra_annotations: BTreeMap<String, String>,
    metrics: Arc<Metrics>,
}

impl Events {
    /// Events are on if there are `extra_annotations`, however few. `host` is the controller's node.
    pub fn start(
        extra_annotations: Option<BTreeMap<String, String>>,
        cluster: Cluster,
        host: String,
        metrics: Arc<Metrics>,
        supervisor: &Supervisor,
    ) -> Self {
        let Some(extra_annotations) = extra_annotations else { return Self(None) };
        let (sender, mut receiver) = mpsc::channel(CAPACITY);
        let outbox = Outbox { sender, unsent: TaskTracker::new(), extra_annotations, metrics: Arc::clone(&metrics) };
        supervisor.spawn("events", async move {
            let queued = stream::poll_fn(|context| receiver.poll_recv(context));
            let (cluster, host, metrics) = (&cluster, &host, &metrics);
            queued
                .for_each_concurrent(IN_FLIGHT, |(event, _unsent)| async move {
                    metrics.notification(
                        "event",
                        if cluster.emit(&event, host).await.is_ok() { "sent" } else { "failed" },
                    );
                })
                .await;
        });
        Self(Some(outbox))
    }

    pub fn about_node(
        &self,
        name: &str,
        warning: bool,
        reason: &'static str,
        message: String,
        annotations: impl FnOnce() -> BTreeMap<String, String>,
    ) {
        let Some(outbox) = &self.0 else { return };
        let mut annotations = annotations();
        for (key, value) in &outbox.extra_annotations {
            // As in NTH, those that identify the node cannot be overridden.
            if !annotations.contains_key(key)
                || ["account-id", "local-ipv4", "public-ipv4", "public-hostname"].contains(&key.as_str())
            {
                annotations.insert(key.clone(), value.clone());
            }
        }
        let subject = Subject { kind: ("v1", "Node"), namespace: None, name: name.to_owned(), uid: name.to_owned() };
        outbox.send(0, Event { subject, time: Timestamp::now(), warning, reason, message, annotations });
    }

    pub fn about_pod(&self, pod: &Pod, node: &str) {
        let Some(outbox) = &self.0 else { return };
        let mut annotations = pod.labels.clone();
        annotations.insert("node".to_owned(), node.to_owned());
        let subject = Subject {
            kind: ("v1", "Pod"),
            namespace: Some(pod.namespace.clone()),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
        };
        let message = format!("Pod evicted due to node drain (node {node})");
        outbox.send(
            RESERVED_FOR_NODES,
            Event { subject, time: Timestamp::now(), warning: false, reason: "PodEviction", message, annotations },
        );
    }

    pub fn about_policy(&self, policy: &Policy, warning: bool, reason: &'static str, message: String) {
        let Some(outbox) = &self.0 else { return };
        let (name, uid) = (policy.name.clone(), policy.uid.clone());
        let subject = Subject { kind: ("vacate.dev/v1alpha1", "DisruptionPolicy"), namespace: None, name, uid };
        outbox
            .send(0, Event { subject, time: Timestamp::now(), warning, reason, message, annotations: BTreeMap::new() });
    }

    /// Waits until all that is queued has been sent.
    pub async fn flush(&self) {
        if let Some(outbox) = &self.0 {
            outbox.unsent.close();
            outbox.unsent.wait().await;
        }
    }
}

impl Outbox {
    fn send(&self, leaving_room: usize, event: Event) {
        if self.sender.capacity() <= leaving_room
            || self.sender.try_send((Box::new(event), self.unsent.token())).is_err()
        {
            self.metrics.notification("event", "dropped");
        }
    }
}
