//! Watches that go on through failures.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use vacate_core::{Failure, FailureKind};

use crate::{Cluster, client::kind_of};

/// A watch that recovers says nothing. While it is broken, its errors come more often than this.
pub(crate) const RECOVERED_AFTER: Duration = Duration::from_secs(5);

/// kube's watcher, which reports how it fares and pauses after a failure.
pub(crate) struct Watch<'a, K> {
    cluster: &'a Cluster,
    action: &'static str,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    /// Counts it among the streams of its connection.
    _client: Arc<Client>,
}

impl<'a, K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Watch<'a, K> {
    pub fn new(cluster: &'a Cluster, action: &'static str, kind: &K::DynamicType, config: watcher::Config) -> Self {
        let client = cluster.watch_client();
        let events = watcher(Api::all_with(Client::clone(&client), kind), config).chain(stream::pending()).boxed();
        Self { cluster, action, events, _client: client }
    }

    /// The next event, or none after an error, past which the watch can go on. `failed` is called before the pause.
    pub async fn next(&mut self, failed: impl FnOnce()) -> Option<Event<K>> {
        match self.events.next().await? {
            Ok(Event::InitDone) => self.cluster.observe(self.action, Ok(Event::InitDone)).ok(),
            Ok(event) => Some(event),
            Err(error) => {
                let failure = watch_failure(&error)?;
                // kube hides a watch's `Retry-After`, and the list that starts one is the dearest request there is.
                let pause = Duration::from_millis(if failure.kind == FailureKind::Unavailable { 500 } else { 3000 });
                drop(self.cluster.observe::<()>(self.action, Err(failure)));
                failed();
                tokio::time::sleep(pause).await;
                None
            }
        }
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
