//! The reports that are waiting to be written. A drain only leaves its latest here.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;
use vacate_core::history::{DrainReport, MAX_FOR_INSTANCE, MAX_REPORTS};

/// No more wait than would be kept. Beyond that the first in line gives way.
#[derive(Default)]
pub struct UnwrittenReports {
    reports: Mutex<VecDeque<DrainReport>>,
    added: Notify,
}

impl UnwrittenReports {
    /// Returns false if another had to give way.
    pub fn put(&self, report: DrainReport) -> bool {
        let (mut reports, instance) = (self.reports.lock(), report.instance.clone());
        match reports.iter_mut().rfind(|known| is_same(known, &report)) {
            Some(known) => *known = report,
            None => reports.push_back(report),
        }
        self.added.notify_one();
        let mut siblings = (0..reports.len()).filter(|&at| reports[at].instance == instance);
        let spare = siblings.nth_back(MAX_FOR_INSTANCE).or((reports.len() > MAX_REPORTS).then_some(0));
        spare.and_then(|at| reports.remove(at)).is_none()
    }

    /// The one that has waited longest. It stays until it is [`remove`](Self::remove)d.
    pub fn first(&self) -> Option<DrainReport> {
        self.reports.lock().front().cloned()
    }

    /// Sends the first to the back.
    pub fn put_off(&self) {
        let mut reports = self.reports.lock();
        let first = reports.pop_front();
        reports.extend(first);
    }

    /// If the report has changed meanwhile, it waits for another turn.
    pub fn remove(&self, report: &DrainReport) {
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

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    fn report(instance: &str, second: i64) -> DrainReport {
        serde_json::from_value(json!({"instance": instance, "started": Timestamp::constant(second, 0)})).unwrap()
    }

    #[test]
    fn one_instance_pushes_out_only_its_own() {
        let (unwritten, other) = (UnwrittenReports::default(), report("i-00000002", 0));
        unwritten.put(other.clone());
        for second in 0..3000 {
            unwritten.put(report("i-00000001", second));
        }
        assert!(unwritten.has(&other) && unwritten.has(&report("i-00000001", 2999)));
        assert_eq!(unwritten.len(), 21);
    }
}
