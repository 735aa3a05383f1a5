//! IMDS mode: what the metadata service's answers mean, and cases of both modes on one Node.

mod answers;
mod both_modes;
mod repeats;
mod rig;
#[path = "../support/mod.rs"]
mod support;
