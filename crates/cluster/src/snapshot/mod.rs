//! The cluster-wide cache that the scheduling simulation reads. It exists only while a policy needs it.

mod objects;
mod once;
mod pod;
mod pod_details;
mod store;

use std::{fmt::Debug, sync::Arc, time::Instant};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Resource,
    api::ListParams,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use vacate_core::{CallResult, case::Lane};
use vacate_scheduling::{AttachLimits, Claim, Labels, NodeInfo, Snapshot, Volume};

pub use self::store::SnapshotReader;
use self::{
    objects::Named,
    pod::{Listed, UNFINISHED},
    store::{Part, Store},
};
use crate::{
    Cluster,
    client::{Call, PAGE, list_path},
    pods::on_node,
    watch::{RECOVERED_AFTER, Watch},
    wire::{List, Slim},
};

const WATCHES: usize = 6;
const FRESH_READS_AT_ONCE: usize = 8;

/// Every Node, pod, claim, volume, attach limit and namespace, slimmed down to what the scheduler looks at.
#[derive(Clone, Default)]
pub struct SnapshotCache(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    store: Store,
    /// The watches whose list is complete.
    synced: Vec<&'static str>,
    failed: Option<Instant>,
}

impl SnapshotCache {
    /// Follows the cluster for ever. Dropping the future stops its watches and frees the memory.
    pub async fn follow(&self, cluster: &Cluster) {
        let _following = scopeguard::guard(&self.0, |state| *state.lock() = State::default());
        tokio::join!(
            self.watch::<Named<NodeInfo>>(cluster, "watch nodes", None),
            self.watch::<Listed>(cluster, "watch pods", Some(UNFINISHED)),
            self.watch::<Named<Claim>>(cluster, "watch persistentvolumeclaims", None),
            self.watch::<Named<Volume>>(cluster, "watch persistentvolumes", None),
            self.watch::<Named<AttachLimits>>(cluster, "watch csinodes", None),
            self.watch::<Named<Labels>>(cluster, "watch namespaces", None),
        );
    }

    async fn watch<T: Part>(&self, cluster: &Cluster, action: &'static str, fields: Option<&str>)
    where
        Slim<T>: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let config = watcher::Config { field_selector: fields.map(Into::into), ..watcher::Config::default() };
        let mut watch = Watch::<Slim<T>>::new(cluster, action, &(), config.page_size(PAGE));
        let mut listed = 0;
        loop {
            match watch.next(|| self.0.lock().failed = Some(Instant::now())).await {
                Some(Event::Init) => {
                    let mut state = self.0.lock();
                    state.synced.retain(|synced| *synced != action);
                    T::clear(&mut state.store);
                    listed = 0;
                }
                Some(Event::InitApply(item)) => {
                    item.object.put(&mut self.0.lock().store);
                    listed += 1;
                    if listed % PAGE == 0 {
                        // The next page waits until no other request does.
                        drop(cluster.0.requests.enter(Lane::Background.into()).await);
                    }
                }
                Some(Event::InitDone) => self.0.lock().synced.push(action),
                Some(Event::Apply(item)) => item.object.put(&mut self.0.lock().store),
                Some(Event::Delete(item)) => item.object.remove(&mut self.0.lock().store),
                None => {}
            }
            // A backlog of events is ready at once, and would otherwise keep the thread to itself.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// The cluster as it is now; none until all of it has been listed, and while a watch is broken.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let state = self.0.lock();
        let is_current = state.synced.len() == WATCHES && state.failed.is_none_or(|at| at.elapsed() > RECOVERED_AFTER);
        is_current.then(|| state.store.snapshot.clone())
    }

    /// A snapshot in which these nodes and their pods are from a consistent read made now.
    pub async fn fresh(&self, cluster: &Cluster, nodes: &[String]) -> CallResult<Option<Snapshot>> {
        let reads: Vec<_> = nodes.iter().map(|node| read(cluster, node)).collect();
        let reads: Vec<_> = stream::iter(reads).buffered(FRESH_READS_AT_ONCE).try_collect().await?;
        Ok(self.snapshot().map(|snapshot| {
            let mut store = Store::default();
            store.snapshot = snapshot;
            for (name, (node, pods)) in nodes.iter().zip(reads) {
                store.forget_node(name);
                if let Some(node) = node {
                    node.object.put(&mut store);
                }
                for pod in pods {
                    pod.object.put(&mut store);
                }
            }
            store.snapshot
        }))
    }
}

async fn read(cluster: &Cluster, node: &str) -> CallResult<(Option<Slim<Named<NodeInfo>>>, Vec<Slim<Listed>>)> {
    let (priority, path) = (Lane::Patient.into(), format!("/api/v1/nodes/{node}"));
    let info = cluster.call(priority, Call::get("get nodes", &path)).await?.found();
    let path = list_path("/api/v1/pods", &ListParams::default().fields(&on_node(node)))?;
    let pods: List<_> = cluster.call(priority, Call::get("list pods", &path)).await?.required()?;
    Ok((info, pods.items))
}
