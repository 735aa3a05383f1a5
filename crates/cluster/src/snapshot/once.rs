//! One reading of the whole cluster, by lists alone.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::ListParams;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use vacate_core::{
    CallResult, FailureKind,
    case::Lane,
    risks::{ClusterState, PodDetails, Unread},
};
use vacate_scheduling::{AttachLimits, Claim, Labels, NodeInfo, Snapshot, Volume};

use super::{
    objects::Named,
    pod::UNFINISHED,
    pod_details::detailed,
    store::{Part, Store},
};
use crate::{Cluster, client::Call, wire::Slim};

/// As in kubectl. Pages follow one another, so each costs a round trip.
const POD_PAGE: u32 = 500;
/// Most of the time goes on the server's encoding of pods, for which one list uses one core. Namespaces divide the pods
/// without a second pass over them.
const NAMESPACES_AT_ONCE: usize = 8;
/// With more, the round trips would cost more than that saves.
const MOST_NAMESPACES: usize = 256;

impl Cluster {
    /// All that the rules about risks read. Only Nodes and pods must be readable; any other denial is noted in it.
    pub async fn state(&self) -> CallResult<ClusterState> {
        let (store, unread) = (Mutex::new(Store::default()), Mutex::new(BTreeSet::new()));
        let pods = async {
            optional(&unread, Unread::Namespaces, self.fill::<Labels>("list namespaces", "/api/v1", &store)).await?;
            self.fill_pods(&store).await
        };
        let claims = self.fill::<Claim>("list persistentvolumeclaims", "/api/v1", &store);
        let volumes = self.fill::<Volume>("list persistentvolumes", "/api/v1", &store);
        let limits = self.fill::<AttachLimits>("list csinodes", "/apis/storage.k8s.io/v1", &store);
        let ((), pods, budgets, surging, (), (), ()) = tokio::try_join!(
            self.fill::<NodeInfo>("list nodes", "/api/v1", &store),
            pods,
            optional(&unread, Unread::Budgets, self.budgets_with_status()),
            optional(&unread, Unread::Deployments, self.surging_deployments()),
            optional(&unread, Unread::Claims, claims),
            optional(&unread, Unread::Volumes, volumes),
            optional(&unread, Unread::AttachLimits, limits),
        )?;
        let mut snapshot = store.into_inner().snapshot;
        lift_unknown_limits(&mut snapshot);
        Ok(ClusterState {
            snapshot,
            pods,
            budget_statuses: budgets
                .iter()
                .map(|(it, status)| (format!("{}/{}", it.namespace, it.name), *status))
                .collect(),
            budgets: budgets.into_iter().map(|(budget, _)| budget).collect(),
            surging: surging.into_iter().filter_map(|(name, can_overlap)| can_overlap.then_some(name)).collect(),
            unread: unread.into_inner(),
        })
    }

    async fn fill<T>(&self, action: &'static str, api: &str, store: &Mutex<Store>) -> CallResult<()>
    where
        Named<T>: Part,
        Slim<Named<T>>: DeserializeOwned,
    {
        let put = |item: Slim<Named<T>>| {
            item.object.put(&mut store.lock());
            None::<()>
        };
        self.list_all(action, &format!("{api}/{}", action.trim_start_matches("list ")), put).await.map(drop)
    }

    async fn fill_pods(&self, store: &Mutex<Store>) -> CallResult<HashMap<String, PodDetails>> {
        let namespaces = Arc::clone(&store.lock().snapshot.namespaces);
        let collections = if (1..=MOST_NAMESPACES).contains(&namespaces.len()) {
            namespaces.keys().map(|namespace| format!("/api/v1/namespaces/{namespace}/pods")).collect()
        } else {
            vec!["/api/v1/pods".to_owned()]
        };
        let all = Mutex::new(HashMap::new());
        let list = async |collection: String| {
            let params = ListParams::default().limit(POD_PAGE).fields(UNFINISHED);
            let put = |item| {
                let (pod, details) = detailed(item);
                all.lock().insert(pod.name.clone(), details);
                pod.put(&mut store.lock());
            };
            self.visit_all(Lane::Urgent.into(), Call::get("list pods", &collection), params, put).await
        };
        stream::iter(collections).map(list).buffer_unordered(NAMESPACES_AT_ONCE).try_collect::<()>().await?;
        Ok(all.into_inner())
    }
}

async fn optional<T: Default>(
    unread: &Mutex<BTreeSet<Unread>>,
    resource: Unread,
    read: impl Future<Output = CallResult<T>>,
) -> CallResult<T> {
    match read.await {
        Err(failure) if failure.kind == FailureKind::Denied => {
            unread.lock().insert(resource);
            Ok(T::default())
        }
        answer => answer,
    }
}

/// The simulation attaches nothing to a node without a `CSINode`. That is no ground for saying that it has no room.
fn lift_unknown_limits(snapshot: &mut Snapshot) {
    let drivers: BTreeSet<_> = snapshot.volumes.values().filter_map(|volume| volume.driver.clone()).collect();
    let unlimited = Arc::new(drivers.into_iter().map(|driver| (driver, None)).collect());
    for node in snapshot.nodes.keys() {
        Arc::make_mut(&mut snapshot.attach_limits).entry(Arc::clone(node)).or_insert_with(|| Arc::clone(&unlimited));
    }
}
