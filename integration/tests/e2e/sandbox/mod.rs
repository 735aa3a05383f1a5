//! Tests of the sandbox itself, on whose strictness the other tests rely.

mod admission;
mod aws;
mod capacity;
mod cluster;
mod witness;
