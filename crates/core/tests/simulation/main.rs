//! Seeded simulations of the real cases, sweep and planner, on a virtual clock.
//!
//! The `harness` is the clock, the network and the controller's process. Each set of stories brings a model of AWS and
//! the cluster, and rules that judge the controller by what is true there, never by what it believes.
//!
//! A failure prints its seed and trace. `SIMULATION_SEEDS=17..18` runs one seed again, and a wider range looks further.

mod capacity;
mod harness;
mod interruptions;
mod policies;
