//! Planned disruption: which nodes vacate itself retires, and when.
//!
//! The planner is one more source of notices. It decides who may go; how each goes is its
//! [`Case`](crate::case::Case)'s business, under the [`Directive`](crate::policy::Directive) that every pass renews.
//! A pass is the pure function [`plan`], whose stages are `assess`, `track`, the `methods`, `direct` and `report`.

mod assess;
mod consolidate;
mod cordon;
mod direct;
mod draft;
mod handling;
mod input;
mod methods;
mod note;
mod obstacle;
mod output;
mod pass;
mod report;
mod track;

pub use self::{
    consolidate::{Candidate, ConsolidationRequest, ConsolidationResult, Finding, consolidate},
    handling::HandlingTable,
    input::{Limits, PlanInput},
    obstacle::{Check, obstacle},
    output::Plan,
    pass::{plan, suspend},
};
