//! The parts of the Kubernetes API that scheduling reads. It shares some with the drain.

mod budget;
mod constraints;
mod protection;
mod quantity;
mod selector;
mod taint;
mod time;

pub(crate) use self::constraints::{NodeRequirement, Operator};
pub use self::{
    budget::{DisruptionBudget, Evictee},
    constraints::{Identity, Labels, NodeSelector, Placement, PodSelector, Spread, Term, Toleration},
    protection::Protection,
    quantity::parse_quantity,
    selector::LabelSelector,
    taint::Taint,
    time::{TimeExt, parse_duration},
};
