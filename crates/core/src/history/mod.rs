//! What is kept of each drain once it is over.
//!
//! A [`Recorder`] follows a case and keeps its [`DrainReport`], which is stored as the `report` of a cluster-scoped
//! resource of that name. No drain depends on a report. Each write merges with what is stored, so a drain that spans a
//! restart has one report. A drain that no controller saw has none.
//!
//! Its stages are `cordon`, `worker` (waiting for one), `room` (holding pods), `evictions`, `post-drain` (volumes, load
//! balancers and `DaemonSet` pods) and `hooks`. A retirement's steps before the drain are not in it.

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
