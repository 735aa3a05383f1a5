//! The Helm chart.

pub mod chart;
mod daemon_set;
mod from_nth;
mod imds;
mod install;
mod objects;
mod permissions;
mod release;
mod values;
