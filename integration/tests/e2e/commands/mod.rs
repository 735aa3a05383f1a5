//! The commands for the person on call.
