//! A stand-in for every node's kubelet. Its two watches also feed the journal.

mod nodes;
mod pods;
mod witness;

use std::{collections::HashMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Api, Client, Resource, ResourceExt, runtime::watcher};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};

pub use self::nodes::Health;
pub(crate) use self::{pods::annotation, witness::Witness};
use crate::Journal;

/// The pause after a failed request. There is no back-off, so that a restart of the API server costs a test little.
const RETRY: Duration = Duration::from_millis(200);

pub(crate) struct Kubelet {
    pub client: Client,
    journal: Journal,
    /// By UID.
    pods: Mutex<HashMap<String, pods::Seen>>,
    /// By name.
    nodes: Mutex<HashMap<String, nodes::Seen>>,
    /// By name. A node that is absent is Ready.
    health: watch::Sender<HashMap<String, Health>>,
    requests: Semaphore,
}

impl Kubelet {
    /// Starts on the current runtime, and runs until that ends.
    pub fn start(client: Client, journal: Journal, renew_leases: bool) -> Arc<Self> {
        let kubelet = Arc::new(Self {
            client,
            journal,
            pods: Mutex::default(),
            nodes: Mutex::default(),
            health: watch::Sender::default(),
            requests: Semaphore::new(32),
        });
        tokio::spawn(kubelet.clone().watch_pods());
        tokio::spawn(kubelet.clone().watch_nodes());
        if renew_leases {
            tokio::spawn(kubelet.clone().renew_leases());
        }
        kubelet
    }

    async fn watch<K>(&self, mut handle: impl FnMut(watcher::Event<K>))
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let mut events = pin!(watcher(Api::<K>::all(self.client.clone()), watcher::Config::default()));
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => handle(event),
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }
}

/// The etcd revision at which an object last changed.
fn revision(object: &impl ResourceExt) -> Option<u64> {
    object.resource_version()?.parse().ok()
}
