//! Whether a drain that nobody is forced to start would get stuck.

use jiff::Timestamp;
use vacate_scheduling::{DisruptionBudget, Evictee};

use crate::Pod;

/// Whether a node's drain would get stuck.
#[derive(Clone, Debug)]
pub struct Check {
    /// When that was found out.
    pub time: Timestamp,
    /// On what.
    pub obstacle: Option<String>,
    /// The obstacle is only that nothing could be found out.
    pub failed: bool,
}

/// What would keep a pod from being evicted. One that `is_replaced_first` makes its own room in a budget.
pub fn obstacle(pod: &Pod, budgets: &[DisruptionBudget], is_replaced_first: bool, now: Timestamp) -> Option<String> {
    if pod.finished || pod.deletion.is_some() {
        return None;
    }
    let Pod { namespace, labels, protection, .. } = pod;
    let (protection, stays, pending, ready) = (protection.as_ref(), pod.stays(), pod.pending, pod.ready);
    Evictee { name: pod, namespace, labels, protection, stays, pending, ready, is_replaced_first }
        .obstacle(budgets, now)
}
