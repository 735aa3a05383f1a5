//! Metrics, alerts and the dashboard.

mod alerts;
mod night;
mod prometheus;
mod scrape;
