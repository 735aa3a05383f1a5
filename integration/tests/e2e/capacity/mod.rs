//! A policy's `capacity`, with the real scheduler.

mod fallback;
mod launching;
mod returning;
mod support;
mod waiting;
