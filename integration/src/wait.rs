//! Waiting on conditions.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

use crate::process::{Output, Process};

/// How long to wait for something that takes a moment on an idle machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// How long a server may take to start while several others do.
pub(crate) const START_PATIENCE: Duration = Duration::from_mins(2);

/// A client for plain HTTP on loopback. It keeps no connections, which would tie it to one test's runtime.
pub static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
    builder.timeout(Duration::from_secs(10)).build().expect("the settings are valid")
});

/// Polls until `condition` holds. An error counts as "not yet", and the last one is reported.
pub(crate) async fn until<F>(what: &str, limit: Duration, condition: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(2);
    let mut last_error = None;
    while Instant::now() < deadline {
        match timeout_at(deadline, condition()).await {
            Ok(Ok(true)) => return Ok(()),
            Ok(outcome) => last_error = outcome.err(),
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(100));
    }
    let cause = last_error.map(|error| format!(": {error:#}")).unwrap_or_default();
    Err(anyhow!("waited {limit:?} in vain until {what}{cause}"))
}

/// Polls until a server is `ready`, and fails at once if it exits.
pub(crate) async fn until_serving<F>(what: &str, limit: Duration, server: &Process, ready: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let settled = || async { if server.exit_status().is_some() { Ok(true) } else { ready().await } };
    until(what, limit, settled).await.map_err(|error| anyhow!("{error}\n{}", server.log.tail()))?;
    server.ensure_running()
}

/// Polls until a process ends by itself.
pub(crate) async fn until_exit(limit: Duration, process: &Process) -> Result<Output> {
    let _ = until("it exits", limit, || async { Ok(process.exit_status().is_some()) }).await;
    let Process { name, log, .. } = process;
    let status =
        process.exit_status().with_context(|| format!("{name} still runs after {limit:?}:\n{}", log.tail()))?;
    Ok(Output { status, stdout: log.stdout(), stderr: log.stderr() })
}
