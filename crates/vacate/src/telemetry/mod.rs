//! What the process shows of itself: logs, metrics and probes.

pub mod calls;
pub mod health;
pub mod log_limit;
pub mod logging;
pub mod metrics;
pub mod policies;
pub mod pools;
pub mod registry;
pub mod server;
