//! The Kubernetes objects and annotations that scheduling shares with the drain.

mod budget;
mod protection;
mod selector;
mod taint;
mod time;

pub use self::{
    budget::{DisruptionBudget, Evictee},
    protection::Protection,
    selector::LabelSelector,
    taint::Taint,
    time::{TimeExt, parse_duration},
};
