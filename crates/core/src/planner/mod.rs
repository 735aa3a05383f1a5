//! Planned disruption: which nodes vacate itself retires, and when.
//!
//! The planner is one more source of notices. It decides who may go; how each goes is its
//! [`Case`](crate::case::Case)'s business, under the [`Directive`](crate::policy::Directive) that every pass renews.
//!
//! A pass is the pure function [`plan`], whose stages are `assess`, `track`, the `methods`, `moves`, `capacity`,
//! `outlook`, `direct` and `report`. The [`Planner`] decides when one runs, and keeps what the next one needs.
//!
//! No case waits for a pass. The questions that take every pod, in `consolidate`, `cheaper` and `room`, are answered
//! apart, and later passes go by the answers.
//!
//! A launch at a spot warning is a retirement too, because Standby needs limits across the cluster, and someone to
//! terminate the instance after its Node is gone.

mod arrivals;
mod assess;
mod capacity;
mod catalog;
mod cheaper;
mod consolidate;
mod cordon;
mod direct;
mod draft;
mod group_size;
mod groups;
mod handling;
mod input;
mod launches;
mod methods;
mod moves;
mod note;
mod obstacle;
mod outlook;
mod output;
mod pass;
mod pause;
mod protocol;
mod report;
mod requests;
mod room;
mod score;
mod spare;
mod state;
mod statuses;
mod track;

pub use self::{
    cheaper::{FoundMove, MoveRequest, MoveResult},
    consolidate::{Candidate, ConsolidationRequest, ConsolidationResult, Finding, consolidate},
    groups::{GroupQuery, GroupReading},
    handling::HandlingTable,
    input::{Limits, PlanInput},
    obstacle::{Check, obstacle},
    output::{Plan, PolicyFigures, Saving},
    pass::plan,
    protocol::{Pass, PlannerEffect, PlannerInput, PolicyReport},
    room::{RoomFinder, RoomResult, UpcomingCapacity},
    state::Planner,
};
