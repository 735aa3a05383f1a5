//! Many pods at once, and the rate of the controller's requests.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use vacate_sandbox::{Result, Sandbox, Worker, WorkloadBuilder};

/// Adds the bare pods `prefix-0` and so on.
pub async fn add_pods<'a>(
    sandbox: &'a Sandbox,
    (prefix, count): (&str, usize),
    node: &Worker,
    edit: impl Fn(WorkloadBuilder<'a>) -> WorkloadBuilder<'a>,
) -> Result<()> {
    try_join_all((0..count).map(|at| edit(sandbox.add_pod(&format!("{prefix}-{at}"), node)).into_future())).await?;
    Ok(())
}

/// Checks that a count grows by no more than so much a second. A slow machine only lowers the rate.
pub async fn expect_rate_at_most(per_second: usize, what: &str, count: impl Fn() -> Result<usize>) -> Result<()> {
    let (start, before) = (Instant::now(), count()?);
    tokio::time::sleep(Duration::from_secs(4)).await;
    let (grown, seconds) = (count()? - before, usize::try_from(start.elapsed().as_secs())? + 1);
    anyhow::ensure!(grown <= per_second * seconds, "{grown} {what} in under {seconds} s");
    Ok(())
}
