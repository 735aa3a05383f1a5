//! Writing drains' reports, and removing old ones. It makes one call at a time, behind all others.

use std::{cell::Cell, future::pending, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, info, warn};
use vacate_cluster::Cluster;
use vacate_core::{
    CallResult, Failure, FailureKind, Mode, TimeExt,
    history::{DrainReport, Losses, Retained, expired},
};

use super::process::Process;
use crate::{cases::Cases, sinks::UnwrittenReports, telemetry::metrics::Metrics};

/// Changes that come within this time are one write. Most drains are written only two or three times.
const GATHER: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
/// A webhook that is down refuses too, and so does an API server that is starting.
const REFUSAL_PATIENCE: Duration = Duration::from_mins(10);
const CLEAN_UP_INTERVAL: Duration = Duration::from_mins(10);
/// In IMDS mode all nodes share the clean-up, each at random and this often on average.
const SHARED_CLEAN_UP_INTERVAL: Duration = Duration::from_hours(24);
/// With this many new reports, the clean-up comes sooner, to bound their number.
const CLEAN_UP_AFTER: usize = 250;

/// What a failed call comes to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Setback {
    Passing,
    Refused,
    NoCrd,
}

pub struct HistoryWriter<'a> {
    cluster: &'a Cluster,
    unwritten: &'a UnwrittenReports,
    metrics: &'a Metrics,
    retention: Duration,
    mode: Mode,
    /// Reports created since the last clean-up.
    created: Cell<usize>,
    /// People have been told that no history is kept.
    is_off: Cell<bool>,
}

impl<'a> HistoryWriter<'a> {
    /// None if no history is kept.
    pub fn of(Process { settings, cluster, sinks, .. }: &'a Process) -> Option<Self> {
        let (unwritten, retention) = sinks.history.as_ref().zip(settings.history_retention)?;
        let (metrics, mode) = (&*sinks.metrics, settings.case.mode);
        Some(Self { cluster, unwritten, metrics, retention, mode, created: Cell::new(0), is_off: Cell::new(false) })
    }

    pub async fn run(writer: Option<&Self>, cases: &Cases) {
        let Some(writer) = writer else { return pending().await };
        let pause = || match writer.mode {
            Mode::Queue => CLEAN_UP_INTERVAL.min(writer.retention),
            Mode::Imds => SHARED_CLEAN_UP_INTERVAL.min(writer.retention).mul_f64(fastrand::f64() * 2.0),
        };
        let mut clean_up = Instant::now() + if writer.mode == Mode::Queue { Duration::ZERO } else { pause() };
        loop {
            if clean_up <= Instant::now() || writer.created.get() >= CLEAN_UP_AFTER {
                writer.created.set(0);
                let is_over = match writer.clean_up(cases).await {
                    Ok(()) => true,
                    Err(failure) => writer.judge(&failure).await != Setback::Passing,
                };
                clean_up = Instant::now() + if is_over { pause() } else { RETRY };
            }
            if timeout_at(clean_up, writer.unwritten.wait()).await.is_ok() {
                sleep(GATHER).await;
                if !writer.flush().await {
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Writes the reports that wait now. Returns false after a failure.
    pub async fn flush(&self) -> bool {
        let mut has_failed = false;
        for _ in 0..self.unwritten.len() {
            let Some(report) = self.unwritten.first() else { break };
            let Err(failure) = self.write(&report).await else {
                self.metrics.notification("report", "sent");
                self.unwritten.remove(&report);
                continue;
            };
            has_failed = true;
            self.metrics.notification("report", "failed");
            match self.judge(&failure).await {
                Setback::NoCrd => {
                    (0..self.unwritten.clear()).for_each(|_| self.metrics.notification("report", "dropped"));
                }
                Setback::Refused if Timestamp::now().elapsed_since(report.updated) > REFUSAL_PATIENCE => {
                    self.metrics.notification("report", "dropped");
                    self.unwritten.remove(&report);
                }
                Setback::Refused | Setback::Passing => self.unwritten.put_off(),
            }
            if !is_about_one(&failure) {
                break;
            }
        }
        self.is_off.set(self.is_off.get() && has_failed);
        !has_failed
    }

    async fn write(&self, report: &DrainReport) -> CallResult<()> {
        let read = self.cluster.drain_report(&report.name()).await?;
        let stored = read.as_ref().and_then(|read| read.report.as_ref());
        let merged = report.succeeding(stored.cloned());
        self.cluster.write_drain_report(&merged, read.as_ref()).await?;
        self.created.set(self.created.get() + usize::from(read.is_none()));
        // Pods that only an earlier process saw, and that the case could therefore not count.
        let counted = stored.into_iter().chain([report]).map(|it| Losses::of(it).pods_killed).max().unwrap_or_default();
        self.metrics
            .pools
            .count_losses(&merged, Losses::between(Losses { pods_killed: counted, hook_timed_out: true }, &merged));
        Ok(())
    }

    /// Deletes what has expired, and ends the reports of drains that ended while no controller ran.
    async fn clean_up(&self, cases: &Cases) -> CallResult<()> {
        if !self.cluster.serves_drain_reports().await? {
            return Err(Failure::new(FailureKind::Omitted, "no CRD"));
        }
        let (mut all, mut unfinished) = (Vec::new(), Vec::new());
        self.cluster
            .visit_drain_reports(|stored| {
                all.push(Retained { name: stored.name().to_owned(), updated: stored.updated() });
                unfinished.extend(Some(stored).filter(|it| it.report.as_ref().is_some_and(|it| it.ended.is_none())));
            })
            .await?;
        let mut outcome = Ok(());
        let mut put_aside = |failure: Failure| {
            outcome = Err(failure.clone());
            if is_about_one(&failure) { Ok(()) } else { Err(failure) }
        };
        let index = &cases.index;
        // It takes a view of every Node.
        for stored in unfinished.iter().filter(|_| self.mode == Mode::Queue) {
            let Some(report) = stored.report.as_ref().filter(|report| report.name() == stored.name()) else { continue };
            let node = index.node(&report.instance);
            // A case has said what really happened, or has lost its Node and is about to.
            if self.unwritten.has(report) || (node.is_none() && cases.is_open(&report.instance)) || !index.is_current()
            {
                continue;
            }
            if let Some(ended) = report.presumed_end(node.as_deref(), Timestamp::now()) {
                match self.cluster.write_drain_report(&ended, Some(stored)).await {
                    Ok(()) => self.metrics.pools.count_losses(&ended, Losses::between(Losses::of(report), &ended)),
                    Err(failure) => put_aside(failure)?,
                }
            }
        }
        for name in expired(all, self.retention, Timestamp::now()) {
            self.cluster.delete_drain_report(&name).await.or_else(&mut put_aside)?;
        }
        outcome
    }

    /// Says once why no history is kept.
    async fn judge(&self, failure: &Failure) -> Setback {
        let is_missing = failure.kind == FailureKind::Omitted
            || (!is_about_one(failure) && self.cluster.serves_drain_reports().await == Ok(false));
        if !is_missing && !failure.is_refusal() {
            debug!(error = %failure, "Cannot update the history yet");
            return Setback::Passing;
        }
        match (self.is_off.replace(true), is_missing) {
            (true, _) => {}
            (false, true) => info!("No history is kept, as the CRD drainreports.vacate.dev is not installed"),
            (false, false) => warn!(error = %failure, "The history is incomplete until this call is allowed"),
        }
        if is_missing { Setback::NoCrd } else { Setback::Refused }
    }
}

/// Admission judges each object by itself, so the others may pass.
fn is_about_one(failure: &Failure) -> bool {
    failure.kind == FailureKind::Rejected
}
