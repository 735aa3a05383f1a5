//! The one path by which every request is made.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, StatusCode, header};
use kube::{Client, Config, client::Body, core::Status, runtime::watcher};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::task::TaskTracker;
use vacate_core::{Answer, CallObserver, Failure, FailureKind, case::Priority};

use crate::{ConnectError, Connection, RateLimit, connect, gate::Gate};

/// Pings catch a dead connection; this catches a request that the server sits on.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
/// The least number of streams that HTTP/2 servers allow on a connection is 100. More would wait without a word.
const WATCHES_PER_CONNECTION: usize = 90;

/// A Kubernetes cluster.
#[derive(Clone)]
pub struct Cluster(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    config: Config,
    pub client: Client,
    /// Each watch holds a reference to the client that it uses.
    watch_clients: Mutex<Vec<Arc<Client>>>,
    pub gate: Gate,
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
}

impl<'a> Call<'a> {
    pub fn get(action: &'static str, path: &'a str) -> Self {
        Self { action, method: Method::GET, path, body: None }
    }

    pub fn write(action: &'static str, method: Method, path: &'a str, body: Value) -> Self {
        Self { action, method, path, body: Some(body) }
    }
}

/// The answers that say something about the object, as opposed to the server.
pub(crate) enum Reply<T> {
    Ok(T),
    NotFound,
    /// A precondition failed.
    Conflict,
    /// A `PodDisruptionBudget` forbids an eviction.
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
    pub fn required(self) -> Answer<T> {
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
        let (client, gate) = (connect::client(&config)?, Gate::new(rate_limit));
        Ok(Self(Arc::new(Inner {
            config,
            client,
            watch_clients: Mutex::default(),
            gate,
            evictions: TaskTracker::new(),
            observer,
        })))
    }

    /// The namespace of the pod, or of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        &self.0.config.default_namespace
    }

    /// Makes a call when it is its turn.
    pub(crate) async fn call<T: DeserializeOwned>(&self, priority: Priority, call: Call<'_>) -> Answer<Reply<T>> {
        let _permit = self.0.gate.enter(priority).await;
        // Boxed only now, so that thousands of waiting calls take little memory.
        Box::pin(self.call_now(call, TIMEOUT)).await
    }

    /// Makes a call past the gate.
    pub(crate) async fn call_now<T: DeserializeOwned>(&self, call: Call<'_>, limit: Duration) -> Answer<Reply<T>> {
        let action = call.action;
        let answer = tokio::time::timeout(limit, self.exchange(call)).await.unwrap_or_else(|_elapsed| {
            Err(Failure::new(FailureKind::Unavailable, &format!("no answer in {} s", limit.as_secs())))
        });
        self.observe(action, answer)
    }

    pub(crate) fn observe<T>(&self, action: &'static str, answer: Answer<T>) -> Answer<T> {
        let answer = answer.map_err(|failure| Failure::new(failure.kind, &format!("{action}: {failure}")));
        (self.0.observer)(action, answer.as_ref().err());
        answer
    }

    async fn exchange<T: DeserializeOwned>(&self, call: Call<'_>) -> Answer<Reply<T>> {
        let content_type =
            if call.method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = (Request::builder().method(call.method).uri(call.path))
            .header(header::CONTENT_TYPE, content_type)
            .header(header::USER_AGENT, concat!("vacate/", env!("CARGO_PKG_VERSION")))
            .body(call.body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into()))
            .map_err(|error| Failure::unavailable(&error))?;
        let (head, body) =
            self.0.client.send(request).await.map_err(|error| Failure::unavailable(&error))?.into_parts();
        let body = body.collect_bytes().await.map_err(|error| Failure::unavailable(&error))?;
        if head.status.is_success() {
            return serde_json::from_slice(&body).map(Reply::Ok).map_err(|error| Failure::unavailable(&error));
        }
        let reply = match refusal(head.status, &body) {
            // Only an eviction can be held back. To any other call, such an answer is just a failure.
            Ok(Reply::Budget(why)) if !call.path.ends_with("/eviction") => {
                Err(Failure::new(FailureKind::Unavailable, &why))
            }
            reply => reply,
        };
        if reply.as_ref().is_err_and(|failure| failure.kind == FailureKind::Throttled) {
            let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            self.0.gate.pause(Duration::from_secs(seconds.unwrap_or_default()));
        }
        reply
    }

    /// A client with room for one more watch.
    pub(crate) fn watch_client(&self) -> Arc<Client> {
        let mut clients = self.0.watch_clients.lock();
        if let Some(client) = clients.iter().find(|client| Arc::strong_count(client) <= WATCHES_PER_CONNECTION) {
            return Arc::clone(client);
        }
        // The same configuration made a client at start. Should it fail now, a crowded connection beats none.
        let client = Arc::new(connect::client(&self.0.config).unwrap_or_else(|_| self.0.client.clone()));
        clients.push(Arc::clone(&client));
        client
    }
}

/// Whether text from an object can be another object's name, and so is safe in a path.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// Reads an answer other than success.
fn refusal<T>(code: StatusCode, body: &[u8]) -> Answer<Reply<T>> {
    // What is not a Status, such as a proxy's 404 or the 429 of an overload, says nothing about the object.
    let status = serde_json::from_slice::<Status>(body).ok().filter(Status::is_failure);
    let Some(status) = status else {
        let kind =
            if code == StatusCode::TOO_MANY_REQUESTS { FailureKind::Throttled } else { FailureKind::Unavailable };
        return Err(Failure::new(kind, &format!("{code}: {}", String::from_utf8_lossy(body).trim())));
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    if let Some(cause) = causes.find(|cause| cause.reason == "DisruptionBudget") {
        return Ok(Reply::Budget(if cause.message.is_empty() {
            status.message.clone()
        } else {
            cause.message.clone()
        }));
    }
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match code {
        // No permission is lacking, and the namespace's pods go by themselves.
        _ if causes.any(|cause| cause.reason == "NamespaceTerminating") => {
            Err(Failure::new(FailureKind::Unavailable, &status.message))
        }
        // A webhook's own kind of budget, which says nothing about the server's load.
        StatusCode::TOO_MANY_REQUESTS if status.message.starts_with("admission webhook") => {
            Ok(Reply::Budget(status.message))
        }
        StatusCode::NOT_FOUND => Ok(Reply::NotFound),
        StatusCode::CONFLICT => Ok(Reply::Conflict),
        _ if status.message.contains("more than one PodDisruptionBudget") => Ok(Reply::Budget(status.message)),
        _ => Err(Failure::new(kind_of(code.as_u16()), &status.message)),
    }
}

fn kind_of(code: u16) -> FailureKind {
    match code {
        403 => FailureKind::Denied,
        429 => FailureKind::Throttled,
        // A token that is being rotated.
        401 => FailureKind::Unavailable,
        400..500 => FailureKind::Rejected,
        _ => FailureKind::Unavailable,
    }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(code: u16, message: &str, causes: &Value) -> Answer<Reply<()>> {
        let body = json!({"kind": "Status", "status": "Failure", "code": code, "message": message, "details": {"causes": causes}});
        refusal(StatusCode::from_u16(code).unwrap(), body.to_string().as_bytes())
    }

    #[test]
    fn a_budget_is_told_from_an_overload() {
        let causes = json!([{"reason": "DisruptionBudget", "message": "budget web needs 2"}]);
        assert!(matches!(status(429, "no", &causes), Ok(Reply::Budget(why)) if why == "budget web needs 2"));
        let webhook = status(429, "admission webhook \"rollout\" denied the request", &json!([]));
        assert!(matches!(webhook, Ok(Reply::Budget(_))));
        for overload in
            [status(429, "slow down", &json!([])), refusal(StatusCode::TOO_MANY_REQUESTS, b"Too many requests")]
        {
            assert_eq!(overload.err().unwrap().kind, FailureKind::Throttled);
        }
    }

    #[test]
    fn only_the_api_server_can_say_that_something_is_gone() {
        assert!(matches!(status(404, "not found", &json!([])), Ok(Reply::NotFound)));
        assert!(refusal::<()>(StatusCode::NOT_FOUND, b"<html>no route</html>").is_err());
        assert!(refusal::<()>(StatusCode::NOT_FOUND, b"{}").is_err());
    }
}
