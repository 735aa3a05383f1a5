//! Telling how a task that polls for notices fares, as NTH does of its monitors.

use std::collections::BTreeMap;

use tracing::{info, warn};

use crate::{settings::Settings, sinks::Sinks};

pub struct Monitor<'a> {
    pub name: &'static str,
    pub settings: &'a Settings,
    pub sinks: &'a Sinks,
}

impl Monitor<'_> {
    pub fn report_start(&self) {
        let (v1, v2) = self.field();
        info!(event_type = v1, monitor_type = v2, "Started monitoring for events");
    }

    pub fn count_error(&self) {
        self.sinks.metrics.nth_poll_errors(self.name).inc();
    }

    pub fn report_problem(&self, error: &str) {
        let (v1, v2) = self.field();
        warn!(event_type = v1, monitor_type = v2, error, "There was a problem monitoring for events");
        if let Some(node) = &self.settings.node_name {
            let message = format!("There was a problem monitoring for events in monitor '{}'", self.name);
            self.sinks.events.about_node(node, true, "MonitorError", message, BTreeMap::new);
        }
    }

    /// Its name, under the field that NTH's first or second log format gives it.
    fn field(&self) -> (Option<&'static str>, Option<&'static str>) {
        if self.settings.log_fields_v2 { (None, Some(self.name)) } else { (Some(self.name), None) }
    }
}
