//! What is kept of each drain once it is over. `docs/history.md` has the format.
//!
//! A [`Recorder`] follows a case and keeps its [`DrainReport`]. No drain depends on a report.

mod period;
mod pod;
mod recorder;
mod report;
mod retention;

pub use self::{
    period::Period,
    pod::{PodReport, PodResult},
    recorder::{Losses, Recorder},
    report::{DrainReport, DrainResult},
    retention::{MAX_FOR_INSTANCE, MAX_REPORTS, Retained, expired},
};
