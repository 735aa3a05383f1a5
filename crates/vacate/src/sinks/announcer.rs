//! Announcing what one case reports.

use std::sync::Arc;

use jiff::Timestamp;
use tracing::{Span, debug, info, warn};
use vacate_core::{
    Cause, DisruptionReason, InstanceEvent, InstanceId, Mode, Node, Outcome, Pod, Stage, TimeExt,
    case::{Case, Decision, Report, Step},
    first_few,
    history::Recorder,
};

use super::{Sinks, nth, nth_imds};
use crate::telemetry::metrics::DrainState;

/// Announces for one instance.
pub struct Announcer {
    sinks: Arc<Sinks>,
    instance: InstanceId,
    /// The last that was seen of the Node, which may be gone or unmarked by the time of its outcome.
    node: Option<Arc<Node>>,
    /// The names of its pods when the drain began.
    pods: Vec<String>,
    /// Events that wait for the Node's labels, which come with the mark.
    unannounced: Vec<InstanceEvent>,
    evicting: bool,
    stranded: bool,
    drain: Option<DrainState>,
    recorder: Recorder,
}

impl Announcer {
    pub fn new(sinks: Arc<Sinks>, instance: InstanceId) -> Self {
        Self {
            sinks,
            instance,
            node: None,
            pods: Vec::new(),
            unannounced: Vec::new(),
            evicting: false,
            stranded: false,
            drain: None,
            recorder: Recorder::default(),
        }
    }

    /// Catches up with the case's state. Call it before passing on a decision's reports.
    pub fn follow(&mut self, case: &Case, decision: &Decision) {
        self.record(case, decision);
        if let Some(node) = case.node().filter(|node| node.details.is_some() || self.node.is_none()) {
            if self.node.as_ref().is_none_or(|known| known.uid != node.uid) {
                Span::current().record("node", &node.name);
            }
            self.node = Some(Arc::clone(node));
        }
        let record = case.record();
        let drain = (record.any_at(Stage::Open) && case.node().is_some()).then(|| DrainState {
            // The wait for room, and what a hook waits for after the pods, are routine and have limits.
            blocked: record.waiting_for.is_some()
                && !record.reported.contains(&Outcome::Drained)
                && !case.only_awaits_room(),
            awaiting_room: record.awaiting_room.unwrap_or_default().into(),
            // The limit that a policy sets on its own drain puts nothing at risk.
            deadline: record
                .at(Stage::Open)
                .filter(|reason| reason.event.cause.retirement().is_none())
                .filter_map(|reason| reason.event.deadline)
                .min(),
            interrupted: record
                .at(Stage::Open)
                .find(|it| it.event.cause.is_interruption() && !case.only_awaits_replacements())
                .map(|it| it.since),
        });
        if case.is_stranded() != std::mem::replace(&mut self.stranded, case.is_stranded()) {
            self.sinks.metrics.stranded.inc_by(if self.stranded { 1 } else { -1 });
        }
        if drain != std::mem::replace(&mut self.drain, drain) {
            self.sinks.metrics.drain(&self.instance, drain);
        }
        if self.node.as_ref().is_some_and(|node| node.details.is_some()) {
            self.emit_accepted(case);
        }
    }

    fn record(&mut self, case: &Case, decision: &Decision) {
        let Sinks { metrics, history, .. } = &*self.sinks;
        self.recorder.follow(case, decision, Timestamp::now(), |report, losses| {
            metrics.pools.count_losses(report, losses);
            if losses.pods_killed > 0 {
                warn!(pods = losses.pods_killed, "Pods were killed with their instance");
            }
            if history.as_ref().is_some_and(|history| !history.put(report.clone())) {
                metrics.notification("report", "dropped");
            }
        });
    }

    /// Whether to log what becomes of a message.
    pub fn may_log(&self) -> bool {
        self.node.is_some() || self.sinks.nodeless_log.allows()
    }

    pub fn report(&mut self, report: Report, case: &Case) {
        match report {
            Report::Accepted(event) => self.accepted(event, case),
            Report::InStandby => self.in_standby(case),
            Report::NotInStandby(why) => {
                self.sinks.metrics.launch("replacement", false);
                info!(why, "The replacement is launched only after the drain");
                self.event(
                    case,
                    true,
                    "LaunchFailed",
                    format!("The replacement is launched only after the drain: {why}"),
                );
            }
            Report::NoRoom(pods, why) => {
                self.sinks.metrics.pods_without_room.inc_by(pods.len().try_into().unwrap_or_default());
                let pods = first_few(&pods, ", ");
                info!(pods, why, "Not holding pods that have no place");
                self.event(case, true, "NoRoom", format!("No other node has room for {pods}; {why}"));
            }
            Report::Marked => self.marked(case),
            Report::Surveyed(pods) if self.pods.is_empty() => {
                self.pods = pods.iter().map(|pod| pod.name.clone()).collect();
            }
            Report::Surveyed(_) | Report::Waiting(None) => {}
            Report::Evicted(pod) => self.evicted(&pod, case),
            Report::Stopped(pod) => {
                self.sinks.metrics.pods_stopped.inc();
                warn!(%pod, "Deleted a pod despite its budget, as the instance is about to be lost");
                self.event(
                    case,
                    true,
                    "PodStopped",
                    format!("Deleted pod {pod} despite its budget, before the deadline"),
                );
            }
            Report::Detached(pod) => info!(%pod, "Starting a pod's replacement first"),
            Report::SurgeSkipped(pod, why) => {
                warn!(%pod, why, "Evicting a pod without its replacement");
                self.event(case, true, "SurgeSkipped", format!("Evicting pod {pod} without its replacement: {why}"));
            }
            Report::StoppedWaiting(what) => {
                warn!(waiting_for = what, "Out of time, and no longer waiting");
                self.event(case, true, "WaitTimedOut", format!("No longer waiting for {what}"));
            }
            Report::WouldEvict(pods) => {
                let pods: Vec<_> = pods.iter().map(ToString::to_string).collect();
                info!(pods = pods.join(","), "Dry run: would cordon the node and evict its pods");
            }
            Report::Abandoned(pod) => warn!(%pod, "Leaving a pod whose controller keeps putting it back on this node"),
            // A retirement's waits are routine, and its policy reports those that last too long.
            Report::Waiting(Some(what)) if !case.record().any_at(Stage::Open) => info!(waiting_for = what, "Waiting"),
            Report::Waiting(Some(what)) => {
                info!(waiting_for = what, "The drain is held up");
                self.event(case, true, "DrainBlocked", format!("Waiting for {what}"));
            }
            Report::Outcome(outcome, left) => self.outcome(outcome, left.as_deref(), case),
            Report::HookAnswered { hook, in_time: true } => {
                info!(lifecycleHookName = hook.name, instanceID = %self.instance, "Completed ASG Lifecycle Hook");
                self.emit_accepted(case);
            }
            Report::HookAnswered { hook, in_time: false } => info!(hook = hook.name, "The hook was no longer waiting"),
            Report::Settled => self.step(case, "post-drain", "PostDrain", "Post-drain task successfully executed"),
            Report::Failed(step, error) => self.failed(step, &error, case),
        }
    }

    fn in_standby(&self, case: &Case) {
        let mut retirements = case.record().reasons.iter().filter_map(|reason| reason.event.cause.retirement());
        let message = if retirements.any(|it| it.why == DisruptionReason::Interrupted) {
            self.sinks.metrics.launch("replacement", true);
            "The instance is in Standby, so that its replacement is launched before it is lost"
        } else {
            "The instance is in Standby until its replacement is Ready"
        };
        info!("Put the instance in Standby, so that its replacement is launched");
        self.event(case, false, "LaunchingReplacement", message.into());
    }

    fn accepted(&mut self, event: InstanceEvent, case: &Case) {
        let age = Timestamp::now().elapsed_since(event.sent);
        self.sinks.metrics.notice_age.observe(age.as_secs_f64());
        if event.cause.is_interruption() && self.node.is_some() {
            self.sinks.metrics.pools.count_interruption(case.info());
        }
        let deadline = event.deadline.map(tracing::field::display);
        if self.may_log() {
            info!(kind = event.cause.kind(), deadline, event = %nth::log_object(&self.notification(&event, case)), "Adding new event to the event store");
        }
        self.unannounced.push(event);
    }

    fn emit_accepted(&mut self, case: &Case) {
        for event in std::mem::take(&mut self.unannounced) {
            self.event(case, false, nth::event_reason(&event.cause), self.description(&event));
        }
    }

    fn marked(&mut self, case: &Case) {
        let (Some(node), Some(reason)) = (&self.node, case.record().leading_reason()) else { return };
        self.sinks.metrics.pools.count_drain(case.info());
        let monitor = || self.notification(&reason.event, case).monitor.unwrap_or(nth::SQS_MONITOR.to_owned());
        info!(
            "event-id" = reason.nth_id(),
            kind = nth::kind(&reason.event.cause),
            "node-name" = node.name,
            "instance-id" = %self.instance,
            "provider-id" = node.provider_id,
            monitor = self.sinks.log_fields_v2.then(monitor),
            "Requesting instance drain"
        );
        if !matches!(reason.event.cause, Cause::StateChange { .. }) {
            self.step(case, "pre-drain", "PreDrain", "Pre-drain task successfully executed");
        }
    }

    fn evicted(&mut self, pod: &Pod, case: &Case) {
        let metrics = &self.sinks.metrics;
        metrics.evictions.inc();
        if !std::mem::replace(&mut self.evicting, true) {
            metrics.time_to_first_eviction.observe(seconds_since_mark(case));
        }
        debug!(%pod, "Evicted a pod");
        if let Some(node) = &self.node {
            self.sinks.events.about_pod(pod, &node.name);
        }
    }

    fn outcome(&mut self, outcome: Outcome, left: Option<&str>, case: &Case) {
        let Some(reason) = case.record().leading_reason() else { return };
        let metrics = &self.sinks.metrics;
        let (node_name, description) =
            (self.node.as_ref().map(|node| node.name.as_str()), self.description(&reason.event));
        metrics.outcome(outcome);
        let error = left.map(|left| match outcome {
            Outcome::Missed => format!("time ran out while waiting for {left}"),
            _ => format!("the drain is overdue, and goes on waiting for {left}"),
        });
        match (outcome, &error) {
            (_, Some(error)) => {
                warn!(outcome = outcome.name(), error, "The node is not drained");
                metrics.nth_action("cordon-and-drain", false);
                self.event(
                    case,
                    true,
                    "CordonAndDrainError",
                    format!("There was a problem while trying to cordon and drain the node: {error}"),
                );
            }
            (Outcome::Restored, _) => {
                info!("Node restored");
                self.event(case, false, "Uncordon", "Node successfully uncordoned".into());
            }
            (Outcome::Terminated, _) => {
                info!(reason = description, "Terminated the instance");
                self.event(case, false, "InstanceTerminated", description);
            }
            (Outcome::Cordoned, _) => {
                info!(node_name, reason = description, "Node successfully cordoned");
                self.step(case, "cordon", "Cordon", "Node successfully cordoned");
            }
            _ => {
                metrics.drain_duration.observe(seconds_since_mark(case));
                info!(node_name, reason = description, "Node successfully cordoned and drained");
                self.step(case, "cordon-and-drain", "CordonAndDrain", "Node successfully cordoned and drained");
            }
        }
        if let Some(webhook) = &self.sinks.webhook {
            let mut notification = self.notification(&reason.event, case);
            // A template written for NTH shows only the description, which must not announce the event anew.
            let id = &self.instance;
            match outcome {
                Outcome::Restored => {
                    notification.description =
                        format!("Instance {id} is back in service, and its node was restored \n");
                }
                Outcome::Terminated => {
                    notification.description = format!("Instance {id} was terminated, as its policy asks \n");
                }
                _ => {}
            }
            webhook.send(vacate_webhook::Notification { outcome: outcome.name().into(), error, ..notification });
        }
        if outcome == Outcome::Restored {
            (self.evicting, self.pods) = (false, Vec::new());
        }
    }

    fn failed(&self, step: Step, error: &str, case: &Case) {
        let (action, reason, what) = match step {
            Step::Mark if self.sinks.cordon_only => (None, "CordonError", "cordon the node"),
            Step::Mark => (Some("pre-drain"), "PreDrainError", "mark the node"),
            Step::Retire => (None, "RetirementError", "retire the instance"),
            Step::Release => (None, "StrandedInStandby", "bring the instance back from Standby"),
            Step::Heartbeat => (None, "HeartbeatError", "keep the hook alive"),
            Step::CompleteHook => (Some("post-drain"), "PostDrainError", "complete the hook"),
        };
        // A heartbeat's failure costs no drain, and is logged with the other failed calls.
        if step != Step::Heartbeat {
            warn!(error, "Cannot {what} yet");
        }
        action.inspect(|action| self.sinks.metrics.nth_action(action, false));
        self.event(case, true, reason, format!("There was a problem while trying to {what}: {error}"));
    }

    /// One of NTH's steps has succeeded.
    fn step(&self, case: &Case, action: &'static str, reason: &'static str, message: &str) {
        if self.node.is_some() && case.record().marked.is_some() {
            self.sinks.metrics.nth_action(action, true);
            self.event(case, false, reason, message.into());
        }
    }

    fn event(&self, case: &Case, warning: bool, reason: &'static str, message: String) {
        if let Some(node) = &self.node {
            let annotations = || nth::annotations(&self.instance, node, case.info());
            self.sinks.events.about_node(&node.name, warning, reason, message, annotations);
        }
    }

    fn notification(&self, event: &InstanceEvent, case: &Case) -> vacate_webhook::Notification {
        let notification = nth::notification(event, &self.instance, self.node.as_deref(), case.info());
        let notification =
            vacate_webhook::Notification { pods: self.pods.clone(), region: self.sinks.region.clone(), ..notification };
        match self.node.as_ref().filter(|_| self.sinks.mode == Mode::Imds) {
            Some(node) => nth_imds::adapt(notification, event, node, case.info()),
            None => notification,
        }
    }

    fn description(&self, event: &InstanceEvent) -> String {
        match self.sinks.mode {
            Mode::Queue => nth::description(event, &self.instance),
            Mode::Imds => nth_imds::description(event),
        }
    }
}

fn seconds_since_mark(case: &Case) -> f64 {
    case.record().marked.map(|marked| Timestamp::now().elapsed_since(marked)).unwrap_or_default().as_secs_f64()
}

impl Drop for Announcer {
    fn drop(&mut self) {
        self.sinks.metrics.drain(&self.instance, None);
        self.sinks.metrics.stranded.dec_by(self.stranded.into());
    }
}
