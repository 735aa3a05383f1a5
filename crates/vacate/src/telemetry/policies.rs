//! Metrics about policies. Their series come and go with the policies themselves.

use std::collections::BTreeMap;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use vacate_core::policy::PolicyStatus;

use super::registry::{plain, set};

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

pub struct PolicyMetrics {
    nodes: Gauges,
    allowed_disruptions: Gauges,
    conditions: Gauges,
}

impl PolicyMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self {
            nodes: plain(
                registry,
                "policy_nodes",
                "A policy's nodes: covered, unhealthy, outdated, disrupted, retiring, fallback",
            ),
            allowed_disruptions: plain(
                registry,
                "policy_allowed_disruptions",
                "How many more nodes its budgets allow to go",
            ),
            conditions: plain(registry, "policy_condition", "1 for each of its conditions that is True"),
        }
    }

    pub fn show(&self, statuses: &BTreeMap<String, PolicyStatus>) {
        [&self.nodes, &self.allowed_disruptions, &self.conditions].into_iter().for_each(Family::clear);
        for (name, status) in statuses {
            let labels = |key, value: &str| vec![("policy", name.clone()), (key, value.to_owned())];
            let PolicyStatus { nodes, unhealthy, outdated, disrupted, in_progress, .. } = status;
            let counts = [
                ("covered", *nodes),
                ("unhealthy", *unhealthy),
                ("outdated", *outdated),
                ("disrupted", *disrupted),
                ("retiring", in_progress.len()),
                ("fallback", status.launches.iter().filter(|launch| launch.is_fallback_node()).count()),
            ];
            for (state, count) in counts {
                set(&self.nodes.get_or_create(&labels("state", state)), count);
            }
            set(&self.allowed_disruptions.get_or_create(&vec![("policy", name.clone())]), status.allowed_disruptions);
            for condition in &status.conditions {
                set(&self.conditions.get_or_create(&labels("type", &condition.r#type)), condition.is_true().into());
            }
        }
    }
}
