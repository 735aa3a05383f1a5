//! What a workload's clients see while a spot node is lost, for each kind of cluster and of handler.
//!
//! The demo shows two of these cases, at a faster [`Timing`].

mod case;
mod endpoints;
mod layout;
mod loss;
mod report;
mod timing;
mod trial;

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tokio::time::sleep;

pub use self::{
    case::{Case, Cluster, Handler},
    layout::{WORKLOADS, Workload},
    loss::{Loss, Outcome},
    timing::Timing,
    trial::Trial,
};
use super::table::Table;

/// How long every case is watched from its warning. With no handler, a cluster that can recover takes four minutes.
const WINDOW: Duration = Duration::from_mins(5);
/// Each case has a control plane of its own, which takes about 0.5 GiB and is idle for most of the window.
const CASES_AT_ONCE: usize = 8;
const SETUPS_AT_ONCE: usize = 3;
/// Between warnings, so that none falls on another case's evictions or on the start of its pods.
const STAGGER: Duration = Duration::from_secs(3);

/// Enters the targets in `table`, and returns the tables of all figures.
pub(super) async fn run(table: &Table, cases: &[Case]) -> Result<String> {
    let mut outcomes = Vec::new();
    for batch in cases.chunks(CASES_AT_ONCE) {
        let setups = stream::iter(batch).map(|case| Box::pin(Trial::prepare(*case, Timing::REAL)));
        // All are set up before the first warning, as a control plane that starts takes the whole machine.
        let trials: Vec<_> = setups.buffered(SETUPS_AT_ONCE).try_collect().await?;
        let watches = (1..).zip(batch).zip(&trials).map(async |((place, case), trial)| {
            sleep(STAGGER * place).await;
            let warned = trial.interrupt()?;
            sleep(WINDOW).await;
            anyhow::Ok((*case, trial.outcome(warned..warned + WINDOW).with_context(|| case.to_string())?))
        });
        outcomes.extend(try_join_all(watches).await?);
    }
    report::judge(table, &outcomes);
    Ok(report::tables(&outcomes, WINDOW))
}
