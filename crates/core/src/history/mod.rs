//! What is kept of each drain once it is over. `docs/history.md` has the format.
//!
//! A [`Recorder`] follows a case and keeps its [`DrainReport`]. No drain depends on a report.

mod recorder;
mod report;
mod retention;

pub use self::{
    recorder::{Losses, Recorder},
    report::{DrainReport, DrainResult, Period, PodReport, PodResult},
    retention::{Retained, expired},
};
