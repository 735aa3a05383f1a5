//! Scheduled maintenance, and restoring nodes.
