//! Metrics, alerts and the dashboard.

mod alerts;
mod prometheus;
mod scrape;
