//! The owner of the tasks that must last. One that panics or returns fails the liveness probe.
//!
//! If nothing has restarted the process a minute later, it ends itself. It does so at once without a probes server, or
//! if it cannot act without that task.

use std::{
    future::{pending, poll_fn},
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::FutureExt;
use tokio::time::{MissedTickBehavior, sleep};
use tokio_util::sync::CancellationToken;
use tracing::error;
use vacate_core::{CallResult, FailureKind};

#[derive(Clone, Default)]
pub struct Supervisor {
    /// Ends the process in good order.
    pub stop: CancellationToken,
    /// How long the liveness probe is given to have it restarted.
    patience: Duration,
    /// The first service that died.
    dead: Arc<OnceLock<&'static str>>,
}

impl Supervisor {
    pub fn new(is_probed: bool) -> Self {
        Self { patience: Duration::from_secs(if is_probed { 60 } else { 0 }), ..Self::default() }
    }

    /// Runs a service for as long as this future is kept, which never ends. Should it die, the others work on.
    pub async fn run(&self, name: &'static str, service: impl Future) {
        self.watch(name, service, self.patience).await;
    }

    /// The same for one without which this process must neither act nor keep the Lease, and so stops at once.
    pub async fn run_essential(&self, name: &'static str, service: impl Future) {
        self.watch(name, service, Duration::ZERO).await;
    }

    async fn watch(&self, name: &'static str, service: impl Future, patience: Duration) {
        // At the process's end, a service returns when those that it serves are gone.
        if unless_panicked(name, service).await.is_some() && self.stop.is_cancelled() {
            return pending().await;
        }
        error!(service = name, "A service has died, so the process must be restarted");
        self.dead.get_or_init(|| name);
        // In a task of its own, as a leader that loses the Lease drops this future.
        let stop = self.stop.clone();
        tokio::spawn(sleep(patience).map(move |()| stop.cancel()));
        pending::<()>().await;
    }

    /// Runs a service for as long as the process lasts.
    pub fn spawn(&self, name: &'static str, service: impl Future<Output: Send> + Send + 'static) {
        let supervisor = self.clone();
        tokio::spawn(async move { supervisor.run(name, service).await });
    }

    /// Does a job now and then at every `interval`, if there is one. A job that fails is tried again sooner.
    pub async fn every<F: Future<Output = CallResult<()>>>(
        &self,
        name: &'static str,
        interval: Option<Duration>,
        mut job: impl FnMut() -> F,
    ) {
        const RETRY: Duration = Duration::from_secs(4);
        let Some(interval) = interval else { return pending().await };
        let mut ticks = tokio::time::interval(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let repeating = async {
            loop {
                ticks.tick().await;
                // A throttled account is not helped by asking sooner.
                if job().await.is_err_and(|failure| failure.kind == FailureKind::Unavailable) {
                    ticks.reset_after(interval.min(RETRY));
                }
            }
        };
        self.run(name, repeating).await;
    }

    pub fn dead(&self) -> Option<&'static str> {
        self.dead.get().copied()
    }
}

/// Nothing of the task is used after a panic, so it cannot be seen in a broken state.
pub async fn unless_panicked<T>(name: &str, task: impl Future<Output = T>) -> Option<T> {
    let mut task = pin!(task);
    let task = poll_fn(|context| {
        // For tests, as no input is known to cause a panic. A release build has none of this.
        if cfg!(debug_assertions)
            && let Some(directory) = std::env::var_os("VACATE_PANIC_DIR")
        {
            assert!(std::fs::remove_file(std::path::Path::new(&directory).join(name)).is_err(), "asked to panic");
        }
        task.as_mut().poll(context)
    });
    AssertUnwindSafe(task).catch_unwind().await.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_dead_service_stops_the_process_even_if_it_is_no_longer_wanted() {
        let supervisor = Supervisor { patience: Duration::from_millis(10), ..Supervisor::default() };

        assert!(supervisor.run("sweep", async {}).now_or_never().is_none());

        assert_eq!(supervisor.dead(), Some("sweep"));
        assert!(tokio::time::timeout(Duration::from_secs(30), supervisor.stop.cancelled()).await.is_ok());
    }

    #[tokio::test]
    async fn a_service_that_returns_after_the_stop_has_not_died_unless_it_panics() {
        let supervisor = Supervisor::default();
        supervisor.stop.cancel();

        assert!(supervisor.run("search", async {}).now_or_never().is_none());
        assert_eq!(supervisor.dead(), None);
        assert!(supervisor.run("fence", async { panic!("a fault") }).now_or_never().is_none());
        assert_eq!(supervisor.dead(), Some("fence"));
    }
}
