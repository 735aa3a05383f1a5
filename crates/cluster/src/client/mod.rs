//! The one path by which every request is made.

mod connect;
mod eviction_queue;
mod reply;
mod request_queue;
mod watch_quota;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Method, Request, header};
use kube::{Client, Config, api::ListParams, client::Body};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::task::TaskTracker;
use vacate_core::{
    CallObserver, CallResult, Failure, FailureKind,
    case::{Lane, Priority},
};

use self::{
    connect::{Clients, cluster_name},
    eviction_queue::EvictionQueues,
    request_queue::RequestQueue,
    watch_quota::WatchQuota,
};
pub use self::{
    connect::{ConnectError, Connection},
    request_queue::RateLimit,
};
pub(crate) use self::{
    eviction_queue::{BudgetWatch, EvictionPermit},
    reply::{Reply, kind_of},
    request_queue::Flows,
};
use crate::wire::List;

/// A real Node is about 10 KiB of JSON, and a page is held whole while it is parsed.
pub(crate) const PAGE: u32 = 200;
/// Pings catch a dead connection; this catches a request that the server sits on.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
/// The server gives a write 34 s, which slow admission webhooks can use up.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(35);

const JSON: &str = "application/json";

/// A Kubernetes cluster.
#[derive(Clone)]
pub struct Cluster(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    name: String,
    default_namespace: String,
    call_clients: Clients,
    watch_clients: Clients,
    pub requests: RequestQueue,
    pub eviction_queues: EvictionQueues,
    /// When the server's cache of pods was last found behind.
    pub cache_lagged: Mutex<Option<Instant>>,
    pub evictions: TaskTracker,
    pub budget_watches: WatchQuota,
    observer: CallObserver,
}

/// One request.
#[derive(Clone)]
pub(crate) struct Call<'a> {
    /// The RBAC verb and resource that it takes.
    pub action: &'static str,
    pub method: Method,
    pub path: &'a str,
    pub body: Option<Value>,
    content_type: &'static str,
    is_optional: bool,
}

impl<'a> Call<'a> {
    pub fn get(action: &'static str, path: &'a str) -> Self {
        Self { action, method: Method::GET, path, body: None, content_type: JSON, is_optional: false }
    }

    pub fn write(action: &'static str, method: Method, path: &'a str, body: Value) -> Self {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        Self { action, method, path, body: Some(body), content_type, is_optional: false }
    }

    /// A patch that can change one item of a list.
    pub fn strategic_patch(action: &'static str, path: &'a str, body: Value) -> Self {
        Self {
            content_type: "application/strategic-merge-patch+json",
            ..Self::write(action, Method::PATCH, path, body)
        }
    }

    /// A server-side apply, which creates the object if need be.
    pub fn apply(action: &'static str, path: &'a str, body: Value) -> Self {
        Self { content_type: "application/apply-patch+yaml", ..Self::write(action, Method::PATCH, path, body) }
    }

    /// Marks a call that nobody has asked for. Its failure is neither logged nor counted, so a role from before an
    /// upgrade sets off no alert.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

impl Cluster {
    /// Sets up the clients. The server is not contacted yet, so that its outage cannot end the process.
    pub async fn connect(connection: &Connection, observer: CallObserver) -> Result<Self, ConnectError> {
        let (config, context) = connection.config().await?;
        Self::in_context(context.as_deref(), config, connection.rate_limit, observer)
    }

    /// Like [`connect`](Self::connect), with a configuration that does not come from the environment.
    pub fn new(config: Config, rate_limit: Option<RateLimit>, observer: CallObserver) -> Result<Self, ConnectError> {
        Self::in_context(None, config, rate_limit, observer)
    }

    fn in_context(
        context: Option<&str>,
        config: Config,
        rate_limit: Option<RateLimit>,
        observer: CallObserver,
    ) -> Result<Self, ConnectError> {
        Ok(Self(Arc::new(Inner {
            name: cluster_name(context, &config.cluster_url),
            default_namespace: config.default_namespace.clone(),
            call_clients: Clients::new(config.clone())?,
            watch_clients: Clients::new(config)?,
            requests: RequestQueue::new(rate_limit),
            eviction_queues: EvictionQueues::default(),
            cache_lagged: Mutex::default(),
            evictions: TaskTracker::new(),
            budget_watches: WatchQuota::default(),
            observer,
        })))
    }

    /// What a person would know the cluster by: the kubeconfig's context, if any, and the server.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The namespace of the pod, or of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        &self.0.default_namespace
    }

    /// Makes a call when the queue lets it through.
    pub(crate) async fn call<T: DeserializeOwned>(&self, priority: Priority, call: Call<'_>) -> CallResult<Reply<T>> {
        // A webhook that hangs on one kind of write must not hold up the others.
        let (limit, flows) = if call.method == Method::GET {
            (TIMEOUT, Flows::default())
        } else {
            (WRITE_TIMEOUT, Flows::of([call.action, call.path.rsplit_once('/').unwrap_or_default().0]))
        };
        let _permit = self.0.requests.enter_with(priority, flows).await;
        // Boxed only now, so that thousands of waiting calls take little memory.
        Box::pin(self.call_now(call, limit)).await
    }

    /// The object of this name, if there is one. The name may be text from another object, and so unsafe in a path.
    pub(crate) async fn get_named<T: DeserializeOwned>(
        &self,
        priority: Priority,
        action: &'static str,
        collection: &str,
        name: &str,
    ) -> CallResult<Option<T>> {
        let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        if !is_name {
            return Ok(None);
        }
        Ok(self.call(priority, Call::get(action, &format!("{collection}/{name}"))).await?.found())
    }

    /// Goes through a collection as it is now, a page at a time, and returns what `keep` makes of its items.
    pub(crate) async fn list_all<T: DeserializeOwned, U>(
        &self,
        action: &'static str,
        collection: &str,
        mut keep: impl FnMut(T) -> Option<U>,
    ) -> CallResult<Vec<U>> {
        let (mut found, all) = (Vec::new(), ListParams::default().limit(PAGE));
        self.visit_all(Lane::Urgent.into(), Call::get(action, collection), all, |item| found.extend(keep(item)))
            .await?;
        Ok(found)
    }

    /// Makes a list's call for each of its pages, and shows their items to `visit`.
    pub(crate) async fn visit_all<T: DeserializeOwned>(
        &self,
        priority: Priority,
        list: Call<'_>,
        mut params: ListParams,
        mut visit: impl FnMut(T),
    ) -> CallResult<()> {
        loop {
            let path = list_path(list.path, &params)?;
            let page: List<T> = self.call(priority, Call { path: &path, ..list.clone() }).await?.required()?;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Makes a call past the queue.
    pub(crate) async fn call_now<T: DeserializeOwned>(&self, call: Call<'_>, limit: Duration) -> CallResult<Reply<T>> {
        let Call { action, is_optional, .. } = call;
        let answer = tokio::time::timeout(limit, self.exchange(call)).await.unwrap_or_else(|_elapsed| {
            Err(Failure::new(FailureKind::Unavailable, &format!("no answer in {} s", limit.as_secs())))
        });
        match answer {
            Err(failure) if is_optional => Err(Failure::new(failure.kind, &format!("{action}: {failure}"))),
            answer => self.observe(action, answer),
        }
    }

    pub(crate) fn observe<T>(&self, action: &'static str, answer: CallResult<T>) -> CallResult<T> {
        let answer = answer.map_err(|failure| Failure::new(failure.kind, &format!("{action}: {failure}")));
        (self.0.observer)(action, answer.as_ref().err());
        answer
    }

    async fn exchange<T: DeserializeOwned>(&self, call: Call<'_>) -> CallResult<Reply<T>> {
        let request = (Request::builder().method(&call.method).uri(call.path))
            .header(header::CONTENT_TYPE, call.content_type)
            .header(header::USER_AGENT, concat!("vacate/", env!("CARGO_PKG_VERSION")))
            .body(call.body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into()))
            .map_err(|error| Failure::unavailable(&error))?;
        let client = self.0.call_clients.with_room();
        let (head, body) = client.send(request).await.map_err(|error| Failure::unavailable(&error))?.into_parts();
        let body = body.collect_bytes().await.map_err(|error| Failure::unavailable(&error))?;
        if head.status.is_success() {
            return serde_json::from_slice(&body).map(Reply::Ok).map_err(|error| Failure::unavailable(&error));
        }
        let reply = reply::read(&call.method, call.path, head.status, &body);
        if reply.as_ref().is_err_and(|failure| failure.kind == FailureKind::Throttled) {
            let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            self.0.requests.pause(Duration::from_secs(seconds.unwrap_or_default()));
        }
        reply
    }

    /// A client with room for one more watch.
    pub(crate) fn watch_client(&self) -> Arc<Client> {
        self.0.watch_clients.with_room()
    }
}

pub(crate) fn list_path(collection: &str, params: &ListParams) -> CallResult<String> {
    let request = kube::core::Request::new(collection).list(params).map_err(|error| Failure::unavailable(&error))?;
    Ok(request.uri().to_string())
}
