//! What would break if some nodes were taken now, with the two minutes of a spot warning.
//!
//! [`assess`] takes one [`ClusterState`]. For each set of nodes it works out which pods would have to go and whether
//! their replacements have a place, and each rule reads that. Like findings of one workload merge into a [`Risk`].
//!
//! The rules count on no new node, and on the default drain with surge. The lost Nodes still count for topology spread,
//! and pods of a negative priority as free room. A replacement that has a place is taken to become Ready: quotas,
//! admission webhooks and real start-up times are not seen.

mod assess;
mod budgets;
mod displaced;
mod pods;
mod replicas;
mod report;
mod room;
mod state;

pub use self::{
    assess::{Scope, ScopeError, assess},
    report::{Assessment, Risk, RiskKind, Severity, Unjudged},
    state::{BudgetStatus, ClusterState, PodDetails, Unread, Workload},
};
