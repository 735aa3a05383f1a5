//! A policy's `capacity`, with the real scheduler.

mod fallback;
mod launching;
mod returning;
pub mod support;
mod waiting;
