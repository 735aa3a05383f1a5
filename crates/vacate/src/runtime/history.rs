//! Writing drains' reports, and removing old ones. It makes one call at a time, behind all others.

use std::{cell::Cell, future::pending, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, info, warn};
use vacate_cluster::{Cluster, NodeIndex};
use vacate_core::{
    CallResult, Failure, FailureKind,
    history::{DrainReport, Losses, Retained, expired},
};

use crate::{cases::Cases, sinks::UnwrittenReports, telemetry::metrics::Metrics};

/// Changes that come within this time are one write. Most drains are written only two or three times.
const GATHER: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
const CLEAN_UP_INTERVAL: Duration = Duration::from_mins(10);
/// With this many new reports, the clean-up comes sooner, to bound their number.
const CLEAN_UP_AFTER: usize = 250;

pub struct HistoryWriter<'a> {
    cluster: &'a Cluster,
    unwritten: &'a UnwrittenReports,
    metrics: &'a Metrics,
    /// Reports created since the last clean-up.
    created: Cell<usize>,
    /// People have been told that no history is kept.
    is_off: Cell<bool>,
}

impl<'a> HistoryWriter<'a> {
    pub fn new(cluster: &'a Cluster, unwritten: &'a UnwrittenReports, metrics: &'a Metrics) -> Self {
        Self { cluster, unwritten, metrics, created: Cell::new(0), is_off: Cell::new(false) }
    }

    pub async fn run(writer: Option<(&Self, Duration)>, index: &NodeIndex, cases: &Cases) {
        let Some((writer, retention)) = writer else { return pending().await };
        let mut clean_up = Instant::now();
        loop {
            if clean_up <= Instant::now() || writer.created.get() >= CLEAN_UP_AFTER {
                writer.created.set(0);
                let is_over = writer.is_over(writer.clean_up(retention, index, cases).await).await;
                clean_up = Instant::now() + if is_over { CLEAN_UP_INTERVAL.min(retention) } else { RETRY };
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
        for _ in 0..self.unwritten.len() {
            let Some(report) = self.unwritten.first() else { break };
            let answer = self.write(&report).await;
            if answer.is_err() {
                self.metrics.notification("report", "failed");
                if self.is_over(answer).await {
                    (0..self.unwritten.clear()).for_each(|_| self.metrics.notification("report", "dropped"));
                }
                return false;
            }
            self.metrics.notification("report", "sent");
            self.unwritten.written(&report);
            self.is_off.set(false);
        }
        true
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
    async fn clean_up(&self, retention: Duration, index: &NodeIndex, cases: &Cases) -> CallResult<()> {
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
        for stored in &unfinished {
            let Some(report) = stored.report.as_ref().filter(|report| report.name() == stored.name()) else { continue };
            let node = index.node(&report.instance);
            // A case has said what really happened, or has lost its Node and is about to.
            if self.unwritten.has(report) || (node.is_none() && cases.is_open(&report.instance)) || !index.is_current()
            {
                continue;
            }
            if let Some(ended) = report.presumed_end(node.as_deref(), Timestamp::now()) {
                self.cluster.write_drain_report(&ended, Some(stored)).await?;
                self.metrics.pools.count_losses(&ended, Losses::between(Losses::of(report), &ended));
            }
        }
        for name in expired(all, retention, Timestamp::now()) {
            self.cluster.delete_drain_report(&name).await?;
        }
        Ok(())
    }

    /// Whether there is no use in trying again soon. Says once why no history is kept.
    async fn is_over(&self, answer: CallResult<()>) -> bool {
        let Err(failure) = answer else { return true };
        let is_missing = failure.kind == FailureKind::Omitted || self.cluster.serves_drain_reports().await == Ok(false);
        if !is_missing && !failure.is_refusal() {
            debug!(error = %failure, "Cannot update the history yet");
            return false;
        }
        match (self.is_off.replace(true), is_missing) {
            (true, _) => {}
            (false, true) => info!("No history is kept, as the CRD drainreports.vacate.dev is not installed"),
            (false, false) => warn!(error = %failure, "The history is incomplete until this call is allowed"),
        }
        true
    }
}
