//! Watches that go on through failures.

use std::time::Duration;

use kube::runtime::watcher;
use vacate_core::{Failure, FailureKind};

use crate::client::kind_of;

/// A watch that recovers says nothing. While it is broken, its errors come more often than this.
pub(crate) const RECOVERED_AFTER: Duration = Duration::from_secs(5);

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
