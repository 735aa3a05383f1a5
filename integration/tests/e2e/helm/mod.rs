//! The Helm chart.

pub mod chart;
mod install;
mod objects;
mod permissions;
mod release;
mod values;
