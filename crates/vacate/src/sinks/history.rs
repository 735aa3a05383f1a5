//! The reports that are waiting to be written. A drain only leaves its latest here.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;
use vacate_core::history::DrainReport;

/// As many as are kept. Beyond it the oldest gives way.
const CAPACITY: usize = 2500;

#[derive(Default)]
pub struct UnwrittenReports {
    reports: Mutex<VecDeque<DrainReport>>,
    added: Notify,
}

impl UnwrittenReports {
    /// Returns false if another had to give way.
    pub fn put(&self, report: DrainReport) -> bool {
        let mut reports = self.reports.lock();
        match reports.iter_mut().rfind(|known| is_same(known, &report)) {
            Some(known) => *known = report,
            None => reports.push_back(report),
        }
        self.added.notify_one();
        let is_full = reports.len() > CAPACITY;
        reports.pop_front_if(|_| is_full).is_none()
    }

    /// The one that has waited longest. It stays until it is [`written`](Self::written).
    pub fn first(&self) -> Option<DrainReport> {
        self.reports.lock().front().cloned()
    }

    /// If the report has changed meanwhile, it waits for another turn.
    pub fn written(&self, report: &DrainReport) {
        let mut reports = self.reports.lock();
        let latest = reports.pop_front_if(|first| is_same(first, report));
        reports.extend(latest.filter(|latest| latest != report));
        // The memory of a storm.
        if reports.is_empty() {
            reports.shrink_to_fit();
        }
    }

    pub fn has(&self, report: &DrainReport) -> bool {
        self.reports.lock().iter().any(|known| is_same(known, report))
    }

    pub fn len(&self) -> usize {
        self.reports.lock().len()
    }

    /// Returns how many there were.
    pub fn clear(&self) -> usize {
        std::mem::take(&mut *self.reports.lock()).len()
    }

    pub async fn wait(&self) {
        while self.len() == 0 {
            self.added.notified().await;
        }
    }
}

fn is_same(a: &DrainReport, b: &DrainReport) -> bool {
    a.started == b.started && a.instance == b.instance
}
