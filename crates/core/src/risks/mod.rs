//! What would break if some nodes were taken now, with the two minutes of a spot warning.
//!
//! [`assess`] takes one [`ClusterState`]. For each set of nodes it works out which pods would have to go and whether
//! their replacements have a place, and each rule reads that. Like findings of one workload merge into a [`Risk`].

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
