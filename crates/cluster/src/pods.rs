//! Watching and evicting the pods of one node.

use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, stream};
use http::Method;
use kube::{
    Api, Client,
    api::{ListParams, VersionMatch},
    runtime::watcher::{self, Event, watcher},
};
use serde::de::IgnoredAny;
use serde_json::json;
use vacate_core::{
    CallResult, Failure, FailureKind, Pod,
    case::{DrainInput, Eviction, Lane, Priority},
};

use crate::{
    Cluster,
    client::{Call, EvictionPermit, Flows, Reply, TIMEOUT, WRITE_TIMEOUT, list_path},
    watch::watch_failure,
    wire::{List, Slim, version},
};

const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// How long the server's cache is given to catch up, and how long it is not asked again if it does not.
const CACHE_WAIT: Duration = Duration::from_millis(300);
const CACHE_DISTRUST: Duration = Duration::from_secs(10);

impl Cluster {
    /// The node's pods, and then every change to them, for as long as the stream is kept.
    pub fn watch_pods(&self, node: String, priority: Priority) -> impl Stream<Item = DrainInput> + Send + use<> {
        let cluster = self.clone();
        let pauses = stream::iter([Duration::ZERO]).chain(stream::repeat(RESTART_PAUSE));
        pauses.flat_map(move |pause| {
            let (cluster, node) = (cluster.clone(), node.clone());
            stream::once(async move {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                // Waiting in the queue here is what opens a storm's watches one by one, as they are needed.
                let _permit = cluster.0.requests.enter(priority).await;
                Box::pin(cluster.open_watch(&node)).await
            })
            .flatten()
        })
    }

    /// One list and the watch that follows it, up to their first error.
    async fn open_watch(&self, node: &str) -> stream::BoxStream<'static, DrainInput> {
        let client = self.watch_client();
        // The server's cache has an index by node, whereas etcd would scan every pod.
        // With a page size, kube leaves out the resource version that asks for that cache.
        let config = watcher::Config { page_size: None, ..watcher::Config::default() };
        let config = config.fields(&on_node(node)).any_semantic().disable_bookmarks().timeout(60);
        let mut events = watcher(Api::<Slim<Pod>>::all(Client::clone(&client)), config).boxed();
        let listed = tokio::time::timeout(TIMEOUT, async {
            let mut pods = Vec::new();
            loop {
                match events.next().await {
                    Some(Ok(Event::InitApply(pod))) => pods.push(pod.object),
                    Some(Ok(Event::Init)) => {}
                    Some(Ok(_)) => return Ok(pods),
                    Some(Err(error)) => {
                        return Err(watch_failure(&error).unwrap_or_else(|| Failure::unavailable(&error)));
                    }
                    None => return Err(Failure::new(FailureKind::Unavailable, "the list ended early")),
                }
            }
        });
        let listed = listed.await.unwrap_or_else(|elapsed| Err(Failure::unavailable(&elapsed)));
        let pods = match self.observe("list pods", listed) {
            Ok(pods) => pods,
            Err(failure) => return stream::iter([DrainInput::Interrupted(failure)]).boxed(),
        };
        let cluster = self.clone();
        let changes = events.map(move |event| {
            let _connection = &client;
            match event {
                Ok(Event::Apply(pod)) => Some(DrainInput::Applied(pod.object)),
                Ok(Event::Delete(pod)) => Some(DrainInput::Deleted(pod.object)),
                Ok(_) => None,
                Err(error) => {
                    drop(cluster.observe("watch pods", watch_failure(&error).map_or(Ok(()), Err)));
                    None
                }
            }
        });
        let changes = changes.take_while(|input| std::future::ready(input.is_some())).filter_map(std::future::ready);
        stream::iter([DrainInput::Reset(pods)]).chain(changes).chain(stream::iter([DrainInput::Unwatched])).boxed()
    }

    /// The node's pods as they are now, and the resource version of that moment.
    pub async fn list_pods(&self, node: &str, priority: Priority) -> CallResult<(Vec<Pod>, u64)> {
        let path = list_path("/api/v1/pods", &ListParams::default().fields(&on_node(node)))?;
        self.call(priority, Call::get("list pods", &path)).await?.required().map(pods_and_version)
    }

    /// Like [`Self::list_pods`], from the server's cache if that has reached `fence`.
    ///
    /// Before Kubernetes 1.31, or with an old etcd, a consistent list scans every pod in the cluster. On just those
    /// servers the cache advances only when some pod changes, and a list waits 3 s for that before it fails.
    pub async fn list_pods_since(&self, node: &str, fence: u64, priority: Priority) -> CallResult<(Vec<Pod>, u64)> {
        if self.0.cache_lagged.lock().is_none_or(|lagged| lagged.elapsed() > CACHE_DISTRUST) {
            let params = ListParams::default().fields(&on_node(node)).at(&fence.to_string());
            let path = list_path("/api/v1/pods", &params.matching(VersionMatch::NotOlderThan))?;
            let _permit = self.0.requests.enter(priority).await;
            let listed =
                tokio::time::timeout(CACHE_WAIT, Box::pin(self.call_now(Call::get("list pods", &path), TIMEOUT)));
            if let Ok(Ok(Reply::Ok(list))) = listed.await {
                return Ok(pods_and_version(list));
            }
            *self.0.cache_lagged.lock() = Some(Instant::now());
        }
        self.list_pods(node, priority).await
    }

    /// The current resource version of pods, from a consistent list that reads a single key.
    pub async fn pods_version(&self) -> CallResult<u64> {
        let call = Call::get("list pods", "/api/v1/namespaces/default/pods?fieldSelector=metadata.name%3Dvacate-fence");
        let list: List<IgnoredAny> = self.call(Lane::Mark.into(), call).await?.required()?;
        let version = Some(version(list.metadata.resource_version.as_deref())).filter(|version| *version > 0);
        version.ok_or_else(|| Failure::new(FailureKind::Rejected, "resource versions are not numbers"))
    }

    /// Evicts this very pod, and not a later one of the same name.
    pub async fn evict(&self, pod: &Pod, grace: Option<Duration>, priority: Priority) -> Eviction {
        match self.0.eviction_queues.acquire(pod, priority).await {
            Ok(permit) => self.evict_with(permit, pod, grace, priority).await,
            Err(refusal) => Eviction::Budget(refusal),
        }
    }

    /// Like [`Self::evict`], for a pod that may be gone. Its budget would be charged for a later one of the same name.
    pub async fn read_and_evict(&self, pod: &Pod, grace: Option<Duration>, priority: Priority) -> Eviction {
        let permit = match self.0.eviction_queues.acquire(pod, priority).await {
            Ok(permit) => permit,
            Err(refusal) => return Eviction::Budget(refusal),
        };
        let path = format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name);
        let runs = |found: Slim<Pod>| found.object.uid == pod.uid && found.object.deletion.is_none();
        match self.call(priority, Call::get("get pods", &path)).await.map(|reply| reply.found().is_some_and(runs)) {
            Ok(false) => Eviction::Gone,
            // The pod matters more than its budget's count, so a read that fails holds nothing up.
            Ok(true) | Err(_) => self.evict_with(permit, pod, grace, priority).await,
        }
    }

    async fn evict_with(
        &self,
        permit: EvictionPermit,
        pod: &Pod,
        grace: Option<Duration>,
        priority: Priority,
    ) -> Eviction {
        let workload = pod.owner.as_ref().map(|owner| owner.uid.as_str()).unwrap_or_default();
        let request = self.0.requests.enter_with(priority, Flows::of([&pod.namespace, &pod.node, workload])).await;
        let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", pod.namespace, pod.name);
        let body = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace.map(|grace| grace.as_secs())},
        });
        // The server charges the budget first and deletes the pod second. If the client leaves in between, the charge
        // stays for two minutes, so an eviction that has begun is seen through whether or not its answer is wanted.
        let cluster = self.clone();
        let eviction = self.0.evictions.spawn(async move {
            let _request = request;
            cluster.call_now(Call::write("create pods/eviction", Method::POST, &path, body), WRITE_TIMEOUT).await
        });
        let answer = removal(eviction.await.unwrap_or_else(|error| Err(Failure::unavailable(&error))));
        if let Some(watch) = permit.end(pod, &answer) {
            self.watch_budget(watch, priority);
        }
        answer
    }

    /// Waits for the evictions in flight, before the process ends.
    pub async fn finish_evictions(&self) {
        self.0.evictions.close();
        self.0.evictions.wait().await;
    }

    /// Deletes this very pod, whatever its budget says.
    pub async fn delete_pod(&self, pod: &Pod, grace: Duration, priority: Priority) -> Eviction {
        let path = format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name);
        let body = json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace.as_secs()});
        removal(self.call(priority, Call::write("delete pods", Method::DELETE, &path, body)).await)
    }

    /// Whether a `DaemonSet` exists.
    pub async fn daemon_set_exists(&self, namespace: &str, name: &str) -> CallResult<bool> {
        let daemon_sets = format!("/apis/apps/v1/namespaces/{namespace}/daemonsets");
        Ok(self.get_named::<IgnoredAny>(Lane::Urgent.into(), "get daemonsets", &daemon_sets, name).await?.is_some())
    }
}

fn pods_and_version(list: List<Slim<Pod>>) -> (Vec<Pod>, u64) {
    (list.items.into_iter().map(|pod| pod.object).collect(), version(list.metadata.resource_version.as_deref()))
}

fn removal(reply: CallResult<Reply<IgnoredAny>>) -> Eviction {
    match reply {
        Ok(Reply::Ok(_)) => Eviction::Accepted,
        Ok(Reply::NotFound) => Eviction::Gone,
        Ok(Reply::Budget(why)) => Eviction::Budget(why),
        // If the pod was replaced, the watch is about to say so. Any other conflict passes.
        Ok(Reply::Conflict) => Eviction::Failed(Failure::new(FailureKind::Unavailable, "the pod keeps changing")),
        Err(failure) => Eviction::Failed(failure),
    }
}

pub(crate) fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}
