//! `vacate risks`, against the real API server and against real drains.

mod agreement;
mod command;
mod random;
mod support;
