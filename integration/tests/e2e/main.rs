//! End-to-end tests. They are one program, so that they share a pool of control planes.

mod sandbox;
