//! Whether a drain that nobody is forced to start would get stuck.

use std::{collections::BTreeMap, fmt::Display};

use jiff::Timestamp;

use super::LabelSelector;
use crate::Protection;

/// A `PodDisruptionBudget`.
#[derive(Clone, Debug)]
pub struct DisruptionBudget {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its pods; without a selector, none.
    pub selector: Option<LabelSelector>,
    /// Whether it allows a disruption now. It does not while its status is about an earlier spec.
    pub allows: bool,
    /// Whether it lets a pod that is not Ready go now, whatever it `allows`.
    pub allows_unready: bool,
}

impl DisruptionBudget {
    pub(crate) fn covers(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        self.namespace == namespace && self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

/// What decides whether a pod that is neither finished nor terminating may be evicted.
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
#[expect(missing_docs, reason = "the API's own names")]
pub struct Evictee<'a> {
    pub name: &'a dyn Display,
    pub namespace: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub protection: Option<&'a Protection>,
    /// A drain leaves it where it is.
    pub stays: bool,
    /// Its phase is Pending.
    pub pending: bool,
    pub ready: bool,
    pub is_replaced_first: bool,
}

impl Evictee<'_> {
    /// What would keep it from being evicted.
    pub fn obstacle<'b>(
        &self,
        budgets: impl IntoIterator<Item = &'b DisruptionBudget>,
        now: Timestamp,
    ) -> Option<String> {
        let pod = self.name;
        if let Some(protection) = self.protection.filter(|protection| protection.until > now) {
            return Some(format!("pod {pod} is protected by {}", protection.annotation));
        }
        // From here on, the order is that of the API server's eviction handler.
        if self.stays || self.pending {
            return None;
        }
        let mut covering = budgets.into_iter().filter(|budget| budget.covers(self.namespace, self.labels));
        match (covering.next()?, covering.next()) {
            (first, Some(second)) => {
                Some(format!("pod {pod} is under two budgets, {} and {}", first.name, second.name))
            }
            (budget, None) if (budget.allows_unready && !self.ready) || budget.allows || self.is_replaced_first => None,
            (budget, None) => Some(format!("budget {} allows no disruption of pod {pod}", budget.name)),
        }
    }
}
