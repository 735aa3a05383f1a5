//! Tests of the sandbox itself, on whose strictness the other tests rely.

mod aws;
mod cluster;
