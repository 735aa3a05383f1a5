//! The one path by which every request is made.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Method, Request, header};
use kube::{Client, Config, client::Body, runtime::watcher};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::task::TaskTracker;
use vacate_core::{CallObserver, CallResult, Failure, FailureKind, case::Priority};

use crate::{
    ConnectError, Connection, RateLimit,
    connect::Clients,
    gate::{Gate, Neighbours},
    refusal::{self, kind_of},
    turns::Turns,
};

/// Pings catch a dead connection; this catches a request that the server sits on.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
/// The server gives a write 34 s, which slow admission webhooks can use up.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(35);

const JSON: &str = "application/json";

/// A Kubernetes cluster.
#[derive(Clone)]
pub struct Cluster(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    default_namespace: String,
    call_clients: Clients,
    watch_clients: Clients,
    pub gate: Gate,
    pub turns: Turns,
    /// When the server's cache of pods was last found behind.
    pub cache_lagged: Mutex<Option<Instant>>,
    pub evictions: TaskTracker,
    observer: CallObserver,
}

/// One request.
pub(crate) struct Call<'a> {
    /// The RBAC verb and resource that it takes.
    pub action: &'static str,
    pub method: Method,
    pub path: &'a str,
    pub body: Option<Value>,
    content_type: &'static str,
}

impl<'a> Call<'a> {
    pub fn get(action: &'static str, path: &'a str) -> Self {
        Self { action, method: Method::GET, path, body: None, content_type: JSON }
    }

    pub fn write(action: &'static str, method: Method, path: &'a str, body: Value) -> Self {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        Self { action, method, path, body: Some(body), content_type }
    }

    /// A patch that can change one item of a list.
    pub fn strategic_patch(action: &'static str, path: &'a str, body: Value) -> Self {
        Self {
            content_type: "application/strategic-merge-patch+json",
            ..Self::write(action, Method::PATCH, path, body)
        }
    }
}

/// The answers that say something about the object, as opposed to the server.
pub(crate) enum Reply<T> {
    Ok(T),
    NotFound,
    /// A precondition failed.
    Conflict,
    /// A `PodDisruptionBudget` or an admission webhook forbids an eviction.
    Budget(String),
}

impl<T> Reply<T> {
    pub fn found(self) -> Option<T> {
        match self {
            Self::Ok(object) => Some(object),
            _ => None,
        }
    }

    /// For calls that have no other answer.
    pub fn required(self) -> CallResult<T> {
        self.found().ok_or_else(|| Failure::new(FailureKind::Rejected, "the API server did not find what it must have"))
    }
}

impl Cluster {
    /// Sets up the clients. The server is not contacted yet, so that its outage cannot end the process.
    pub async fn connect(connection: &Connection, observer: CallObserver) -> Result<Self, ConnectError> {
        Self::new(connection.config().await?, connection.rate_limit, observer)
    }

    /// Like [`connect`](Self::connect), with a configuration that does not come from the environment.
    pub fn new(config: Config, rate_limit: Option<RateLimit>, observer: CallObserver) -> Result<Self, ConnectError> {
        Ok(Self(Arc::new(Inner {
            default_namespace: config.default_namespace.clone(),
            call_clients: Clients::new(config.clone())?,
            watch_clients: Clients::new(config)?,
            gate: Gate::new(rate_limit),
            turns: Turns::default(),
            cache_lagged: Mutex::default(),
            evictions: TaskTracker::new(),
            observer,
        })))
    }

    /// The namespace of the pod, or of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        &self.0.default_namespace
    }

    /// Makes a call when it is its turn.
    pub(crate) async fn call<T: DeserializeOwned>(&self, priority: Priority, call: Call<'_>) -> CallResult<Reply<T>> {
        // A webhook that hangs on one kind of write must not hold up the others.
        let (limit, neighbours) = if call.method == Method::GET {
            (TIMEOUT, Neighbours::default())
        } else {
            (WRITE_TIMEOUT, Neighbours::of([call.action, call.path.rsplit_once('/').unwrap_or_default().0]))
        };
        let _permit = self.0.gate.enter_among(priority, neighbours).await;
        // Boxed only now, so that thousands of waiting calls take little memory.
        Box::pin(self.call_now(call, limit)).await
    }

    /// Makes a call past the gate.
    pub(crate) async fn call_now<T: DeserializeOwned>(&self, call: Call<'_>, limit: Duration) -> CallResult<Reply<T>> {
        let action = call.action;
        let answer = tokio::time::timeout(limit, self.exchange(call)).await.unwrap_or_else(|_elapsed| {
            Err(Failure::new(FailureKind::Unavailable, &format!("no answer in {} s", limit.as_secs())))
        });
        self.observe(action, answer)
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
        let reply = refusal::read(&call.method, call.path, head.status, &body);
        if reply.as_ref().is_err_and(|failure| failure.kind == FailureKind::Throttled) {
            let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            self.0.gate.pause(Duration::from_secs(seconds.unwrap_or_default()));
        }
        reply
    }

    /// A client with room for one more watch.
    pub(crate) fn watch_client(&self) -> Arc<Client> {
        self.0.watch_clients.with_room()
    }
}

/// Whether text from an object can be another object's name, and so is safe in a path.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// What a watch's error comes to; none if the watch merely expired, after which it lists again.
pub(crate) fn watch_failure(error: &watcher::Error) -> Option<Failure> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => {
            (status.code != 410).then(|| Failure::new(kind_of(status.code), status.message.trim()))
        }
        other => Some(Failure::unavailable(other)),
    }
}

/// How long a watch that failed waits before it starts again.
pub(crate) fn watch_pause(failure: &Failure) -> Duration {
    // kube hides a watch's `Retry-After`, and the list that starts one is the dearest request there is.
    Duration::from_millis(if failure.kind == FailureKind::Unavailable { 500 } else { 3000 })
}
