//! Where announcements go, and those about policies.

use std::sync::Arc;

use tracing::{info, warn};
use vacate_cluster::Cluster;
use vacate_core::{
    InstanceId, Mode,
    planner::{PolicyReport, Saving},
    policy::{Condition, GateCall, LaunchPurpose, LaunchRequest, LaunchStatus, Policy},
};
use vacate_webhook::Webhook;

use super::{UnwrittenReports, events::Events};
use crate::{
    settings::{ModeSettings, Settings},
    supervisor::Supervisor,
    telemetry::{log_limit::LogLimit, metrics::Metrics},
};

pub struct Sinks {
    pub metrics: Arc<Metrics>,
    pub events: Events,
    pub webhook: Option<Webhook>,
    /// None if no history is kept.
    pub history: Option<UnwrittenReports>,
    pub mode: Mode,
    /// Empty in IMDS mode, where the identity tells.
    pub region: String,
    pub log_fields_v2: bool,
    pub cordon_only: bool,
    /// For messages that concern no Node.
    pub nodeless_log: LogLimit,
}

impl Sinks {
    pub fn start(
        settings: &Settings,
        cluster: &Cluster,
        webhook: Option<Webhook>,
        metrics: Arc<Metrics>,
        supervisor: &Supervisor,
    ) -> Self {
        if let Some(webhook) = webhook.clone() {
            supervisor.spawn("webhook", async move { webhook.closed().await });
        }
        let host = settings.node_name.clone().unwrap_or_default();
        Self {
            events: Events::start(settings.events.clone(), cluster.clone(), host, Arc::clone(&metrics), supervisor),
            metrics,
            webhook,
            history: settings.history_retention.map(|_| UnwrittenReports::default()),
            mode: settings.case.mode,
            region: match &settings.mode {
                ModeSettings::Queue(queue) => queue.region.clone(),
                ModeSettings::Imds(_) => String::new(),
            },
            log_fields_v2: settings.log_fields_v2,
            cordon_only: settings.case.cordon_only,
            nodeless_log: LogLimit::default(),
        }
    }

    pub fn report_policy(&self, policy: &Policy, report: PolicyReport) {
        let gate = |call: GateCall, what: &str| {
            let message = format!("The afterTermination gate of {} {what}", call.instance_id);
            warn!(policy = call.policy, node = call.node, "{message}");
            message
        };
        let (reason, message) = match report {
            PolicyReport::GateFailed(call, why) => ("GateFailed", gate(call, &format!("has not agreed: {why}"))),
            PolicyReport::GateGivenUp(call) => ("WaitTimedOut", gate(call, "is no longer waited for")),
            PolicyReport::Launched(launch) => return self.report_launch(policy, &launch),
            PolicyReport::Saved(saving) => return self.report_saving(policy, &saving),
            PolicyReport::CalledOff(why) => {
                info!(policy = policy.name, why, "Called off a removal");
                ("RemovalCalledOff", why)
            }
            PolicyReport::Changed(condition) => {
                let (trouble, Condition { r#type, reason, message, .. }) = (condition.trouble(), condition);
                let Some(trouble) = trouble else {
                    if r#type == "Progressing" {
                        info!(policy = policy.name, state = reason, why = message, "A policy's state changed");
                    }
                    return;
                };
                warn!(policy = policy.name, reason = trouble, why = message, "A policy needs attention");
                (trouble, message)
            }
        };
        self.events.about_policy(policy, true, reason, message);
    }

    fn report_saving(&self, policy: &Policy, saving: &Saving) {
        self.metrics.policies.saved(&policy.name, saving);
        let (nodes, hourly) = (saving.nodes.join(", "), saving.hourly);
        let message = match &saving.group {
            Some(group) => format!("Replaced {nodes} with a node of group {group}, which saves {hourly} an hour"),
            None => format!("Removed {nodes}, which saves {hourly} an hour"),
        };
        info!(policy = policy.name, "{message}");
        self.events.about_policy(policy, false, "Consolidated", message);
    }

    /// A failure is logged as a warning only by the condition that it changes, since each zone may fail in turn.
    fn report_launch(&self, policy: &Policy, launch: &LaunchStatus) {
        let LaunchRequest { group, zone, purpose, for_group } = &launch.request;
        let purpose = match purpose {
            LaunchPurpose::Fallback => "fallback",
            LaunchPurpose::Return => "return",
            LaunchPurpose::Consolidation => "consolidation",
        };
        self.metrics.launch(purpose, launch.failure.is_none());
        let instance = launch.instance.as_ref().map(InstanceId::as_str);
        let (reason, message) = match &launch.failure {
            None => {
                ("LaunchedInstance", format!("Launched {} in group {group}, zone {zone}", instance.unwrap_or_default()))
            }
            Some(why) => ("LaunchFailed", format!("A launch in group {group}, zone {zone}, has failed: {why}")),
        };
        info!(policy = policy.name, purpose, for_group, instance, "{message}");
        self.events.about_policy(policy, launch.failure.is_some(), reason, message);
    }
}
