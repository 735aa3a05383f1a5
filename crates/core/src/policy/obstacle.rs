//! Whether a drain that nobody is forced to start would get stuck.

use jiff::Timestamp;

use super::LabelSelector;
use crate::Pod;

/// A `PodDisruptionBudget`.
#[derive(Clone, Debug)]
pub struct DisruptionBudget {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its pods; without a selector, none.
    pub selector: Option<LabelSelector>,
    /// Whether it allows a disruption now.
    pub allows: bool,
    /// Whether it lets a pod that is not Ready go now.
    pub allows_unready: bool,
}

/// What would keep a pod from being evicted. One that `is_replaced_first` makes its own room in a budget.
pub fn obstacle(pod: &Pod, budgets: &[DisruptionBudget], is_replaced_first: bool, now: Timestamp) -> Option<String> {
    if pod.finished || pod.deletion.is_some() {
        return None;
    }
    if let Some(protection) = pod.protection.as_ref().filter(|protection| protection.until > now) {
        return Some(format!("pod {pod} is protected by {}", protection.annotation));
    }
    let mut covering = budgets.iter().filter(|budget| {
        let selects = budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels));
        !pod.stays() && budget.namespace == pod.namespace && selects
    });
    match (covering.next()?, covering.next()) {
        (first, Some(second)) => Some(format!("pod {pod} is under two budgets, {} and {}", first.name, second.name)),
        (budget, None) if budget.allows || is_replaced_first || (budget.allows_unready && !pod.ready) => None,
        (budget, None) => Some(format!("budget {} allows no disruption of pod {pod}", budget.name)),
    }
}
