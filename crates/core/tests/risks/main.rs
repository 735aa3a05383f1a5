//! The rules of `vacate risks`, on clusters that are made up.

mod budgets;
mod cluster;
mod room;
mod workloads;
