//! Whether the pods of some nodes would find room on the others.
//!
//! The scheduler takes pods in any order and puts each on any node that passes its filters, so it is not enough that
//! one packing exists. The [`Simulation`] therefore places nothing. For each pod that must move, it finds the nodes
//! that would take it now, and shows that all the other moving pods together cannot spoil every one of them. For pods
//! of one size that is exact; otherwise it errs towards keeping a node.
//!
//! ```text
//! Layout ─┬─ Terrain: which nodes suit a pod, and their room ─┬─ Pressure: how much room the others can spoil
//!         └─ Crowds: which pods a rule is about ──────────────┴─ Neighbours: which nodes those pods open or close
//! ```

mod api;
mod budgets;
mod crowds;
mod layout;
mod memo;
mod neighbours;
mod pressure;
mod rules;
mod simulation;
mod tenant;
mod terrain;

pub use self::{
    api::{DisruptionBudget, Evictee, LabelSelector, Protection, Taint, TimeExt, parse_duration},
    budgets::Budgets,
    layout::{AttachLimits, Claim, Load, NodeInfo, NodePods, Snapshot, Table, Volume},
    rules::{NodeSelector, Placement, PodSelector, Spread, Term, Toleration},
    simulation::Simulation,
    tenant::{Amounts, Identity, Labels, Needs, PodInfo, Progress, Role},
};
