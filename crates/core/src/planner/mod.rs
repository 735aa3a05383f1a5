//! Planned disruption: which nodes vacate itself retires, and when.
//!
//! The planner is one more source of notices. It decides who may go; how each goes is its
//! [`Case`](crate::case::Case)'s business, under the [`Directive`](crate::policy::Directive) that every pass renews.
//!
//! A pass is the pure function [`plan`], whose stages are `assess`, `track`, the `methods`, `capacity`, `direct` and
//! `report`. The [`Planner`] decides when one runs, and keeps what the next one needs.

mod arrivals;
mod assess;
mod capacity;
mod consolidate;
mod cordon;
mod direct;
mod draft;
mod groups;
mod handling;
mod input;
mod launches;
mod methods;
mod note;
mod obstacle;
mod output;
mod pass;
mod protocol;
mod report;
mod room;
mod state;
mod statuses;
mod track;

pub use self::{
    consolidate::{Candidate, ConsolidationRequest, ConsolidationResult, Finding, consolidate},
    groups::{GroupQuery, GroupReading},
    handling::HandlingTable,
    input::{Limits, PlanInput},
    obstacle::{Check, obstacle},
    output::Plan,
    pass::plan,
    protocol::{Pass, PlannerEffect, PlannerInput, PolicyReport},
    room::{RoomFinder, RoomResult, UpcomingCapacity},
    state::Planner,
};
