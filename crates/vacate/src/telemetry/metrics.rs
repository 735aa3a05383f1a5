//! Prometheus metrics. Every label value here is a constant of the program, so the number of series is bounded.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use strum::VariantArray;
use vacate_core::{FailureKind, InstanceId, Outcome, TimeExt, case::Disposition};

use super::{
    policies::PolicyMetrics,
    pools::PoolMetrics,
    registry::{plain, register, set},
};

/// A blocked drain with less time than this is at risk.
const AT_RISK: Duration = Duration::from_mins(10);
/// Budgets let most pods go within this time of a spot warning, and it leaves people over a minute.
const SPOT_PATIENCE: Duration = Duration::from_secs(20);
/// The kinds of notice that the queue brings.
const NOTICE_KINDS: [&str; 7] = [
    "spot-interruption",
    "rebalance",
    "state-change",
    "capacity-reservation-interruption",
    "scheduled-change",
    "terminate-hook",
    "launch-hook",
];
const NTH_SCOPE: [Label; 2] = [("otel_scope_name", "aws.node.termination.handler"), ("otel_scope_version", "")];

type Label = (&'static str, &'static str);
type Counters = Family<Vec<Label>, Counter>;

/// A drain in progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DrainState {
    pub blocked: bool,
    pub deadline: Option<Timestamp>,
    /// Since when it has been for an interruption, unless its waits will end in time by themselves.
    pub interrupted: Option<Timestamp>,
    /// The pods that it holds until they have a place.
    pub awaiting_room: usize,
}

pub struct Metrics {
    registry: Registry,
    notices: Counters,
    pub notice_age: Histogram,
    pub time_to_first_eviction: Histogram,
    pub drain_duration: Histogram,
    outcomes: Counters,
    missed_deadlines: Counter,
    pub evictions: Counter,
    pub pods_stopped: Counter,
    pub pods_without_room: Counter,
    pods_awaiting_room: Gauge,
    launches: Counters,
    drains: Mutex<HashMap<InstanceId, DrainState>>,
    drains_in_progress: Gauge,
    drains_blocked: Gauge,
    drains_at_risk: Gauge,
    spot_drains_blocked: Gauge,
    pub pools: PoolMetrics,
    backlog: Family<Vec<Label>, Gauge>,
    api_requests: Counters,
    api_errors: Counters,
    pub last_poll: Gauge,
    pub messages_held: Gauge,
    pub instances_known: Gauge,
    pub unreadable_records: Counter,
    pub leader: Gauge,
    pub policies: PolicyMetrics,
    pub stranded: Gauge,
    notifications: Counters,
    nth_actions: Counters,
    nth_poll_errors: Counters,
    pub nth_tagged_instances: Gauge,
    pub nth_tagged_nodes: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        let nth =
            registry.sub_registry_with_labels(NTH_SCOPE.into_iter().map(|(name, value)| (name.into(), value.into())));
        let nth_actions = plain(nth, "actions", "Steps taken on nodes, as NTH counts them");
        let nth_poll_errors = plain(nth, "events_error", "Failed polls and unusable batches, as NTH counts them");
        let nth_tagged_instances = plain(nth, "nth_tagged_instances", "Instances with the managed tag");
        let nth_tagged_nodes = plain(nth, "nth_tagged_nodes", "Nodes whose instance has the managed tag");

        let own = registry.sub_registry_with_prefix("vacate");
        let build: Family<Vec<Label>, Gauge> = plain(own, "build_info", "The running version");
        build.get_or_create(&vec![("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let short =
            || Histogram::new([0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 600.0]);
        let long = Histogram::new([1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 45.0, 60.0, 90.0, 120.0, 300.0, 900.0, 3600.0]);
        let metrics = Self {
            notices: plain(own, "notices", "Notices from the queue, by kind and by how they ended"),
            notice_age: register(own, "notice_age_seconds", "Time from an event to its acceptance", short()),
            time_to_first_eviction: register(
                own,
                "time_to_first_eviction_seconds",
                "Time from a drain's start to its first eviction",
                short(),
            ),
            drain_duration: register(
                own,
                "drain_duration_seconds",
                "Time from a drain's start until the node is empty",
                long,
            ),
            outcomes: plain(own, "node_outcomes", "Nodes by the outcome of their drain"),
            missed_deadlines: plain(own, "missed_deadlines", "Nodes that still had pods at their deadline"),
            evictions: plain(own, "evictions", "Pods evicted"),
            pods_stopped: plain(own, "pods_stopped", "Pods deleted despite their budget, before a deadline"),
            pods_without_room: plain(own, "pods_without_room", "Pods evicted with nowhere to go, despite waitForRoom"),
            pods_awaiting_room: plain(own, "pods_awaiting_room", "Pods whose eviction waits for a new node"),
            launches: plain(own, "launches", "Instances asked for, by purpose and by how that ended"),
            drains: Mutex::default(),
            drains_in_progress: plain(own, "drains_in_progress", "Nodes being drained"),
            drains_blocked: plain(own, "drains_blocked", "Drains that something holds up"),
            drains_at_risk: plain(own, "drains_at_risk", "Blocked drains with under ten minutes to their deadline"),
            spot_drains_blocked: plain(own, "spot_drains_blocked", "Drains that are blocked 20 s into an interruption"),
            pools: PoolMetrics::register(own),
            backlog: plain(own, "queue_backlog", "Messages that wait on the queue, roughly"),
            api_requests: plain(own, "api_requests", "Calls to AWS and Kubernetes, by the permission that they take"),
            api_errors: plain(own, "api_errors", "Calls to AWS and Kubernetes that failed, by kind of failure"),
            last_poll: plain(own, "last_successful_poll_timestamp_seconds", "When a poll for notices last succeeded"),
            messages_held: plain(own, "messages_held", "Messages received and still being worked on"),
            instances_known: plain(own, "instances_known", "Nodes whose instance can be drained without asking EC2"),
            unreadable_records: plain(own, "unreadable_records", "Node records found damaged or too new"),
            leader: plain(own, "leader", "1 if this process acts, 0 on a standby"),
            policies: PolicyMetrics::register(own),
            stranded: plain(own, "instances_stranded", "Instances that vacate put in Standby and cannot bring back"),
            notifications: plain(
                own,
                "notifications",
                "Webhook posts, Kubernetes Events and reports, by how they ended",
            ),
            nth_actions,
            nth_poll_errors,
            nth_tagged_instances,
            nth_tagged_nodes,
            registry,
        };
        metrics.start_at_zero();
        metrics
    }

    /// A series that starts at one hides its first event from `increase`.
    fn start_at_zero(&self) {
        let dispositions: Vec<_> = Disposition::VARIANTS.iter().map(|it| it.name()).collect();
        zero(&self.notices, ("kind", &NOTICE_KINDS), ("outcome", &dispositions));
        zero(&self.notices, ("kind", &["other"]), ("outcome", &["ignored", "malformed"]));
        let purposes = ["replacement", "fallback", "return", "consolidation"];
        zero(&self.launches, ("purpose", &purposes), ("outcome", &["launched", "failed"]));
        let channels = ["webhook", "event", "report"];
        zero(&self.notifications, ("channel", &channels), ("outcome", &["sent", "failed", "dropped"]));
        let actions = ["pre-drain", "cordon", "cordon-and-drain", "post-drain"];
        zero(&self.nth_actions, ("node_action", &actions), ("node_status", &["success", "error"]));
        for outcome in Outcome::VARIANTS {
            drop(self.outcomes.get_or_create(&vec![("outcome", outcome.name())]));
        }
        // NTH has these two without labels.
        drop(self.nth_actions.get_or_create(&Vec::new()));
        drop(self.nth_poll_errors.get_or_create(&Vec::new()));
    }

    /// The series is absent while the backlog is not known.
    pub fn backlog(&self, messages: Option<u64>) {
        match messages {
            Some(count) => _ = self.backlog.get_or_create(&Vec::new()).set(count.try_into().unwrap_or(i64::MAX)),
            None => self.backlog.clear(),
        }
    }

    pub fn notice(&self, kind: &'static str, outcome: &'static str) {
        self.notices.get_or_create(&vec![("kind", kind), ("outcome", outcome)]).inc();
    }

    pub fn outcome(&self, outcome: Outcome) {
        self.outcomes.get_or_create(&vec![("outcome", outcome.name())]).inc();
        self.missed_deadlines.inc_by((outcome == Outcome::Missed).into());
    }

    pub fn launch(&self, purpose: &'static str, succeeded: bool) {
        let outcome = if succeeded { "launched" } else { "failed" };
        self.launches.get_or_create(&vec![("purpose", purpose), ("outcome", outcome)]).inc();
    }

    pub fn call(&self, action: &'static str, failure: Option<FailureKind>) {
        if self.api_requests.get_or_create(&vec![("action", action)]).inc() == 0 {
            let kinds: Vec<_> = FailureKind::VARIANTS.iter().map(|kind| kind.name()).collect();
            zero(&self.api_errors, ("action", &[action]), ("kind", &kinds));
        }
        if let Some(kind) = failure {
            self.api_errors.get_or_create(&vec![("action", action), ("kind", kind.name())]).inc();
        }
    }

    pub fn notification(&self, channel: &'static str, outcome: &'static str) {
        self.notifications.get_or_create(&vec![("channel", channel), ("outcome", outcome)]).inc();
    }

    pub fn nth_action(&self, action: &'static str, succeeded: bool) {
        let status = if succeeded { "success" } else { "error" };
        self.nth_actions.get_or_create(&vec![("node_action", action), ("node_status", status)]).inc();
    }

    pub fn nth_poll_errors(&self, monitor: &'static str) -> Counter {
        self.nth_poll_errors.get_or_create_owned(&vec![("event_error_where", monitor)])
    }

    pub fn drain(&self, instance: &InstanceId, state: Option<DrainState>) {
        let mut drains = self.drains.lock();
        match state {
            Some(state) => drains.insert(instance.clone(), state),
            None => drains.remove(instance),
        };
    }

    pub fn encode(&self) -> String {
        let (soon, lately) = (Timestamp::now().plus(AT_RISK), Timestamp::now().minus(SPOT_PATIENCE));
        let count = |gauge: &Gauge, counts: &dyn Fn(&DrainState) -> bool| {
            set(gauge, self.drains.lock().values().filter(|drain| counts(drain)).count());
        };
        count(&self.drains_in_progress, &|_| true);
        count(&self.drains_blocked, &|drain| drain.blocked);
        count(&self.drains_at_risk, &|drain| drain.blocked && drain.deadline.is_some_and(|deadline| deadline < soon));
        count(&self.spot_drains_blocked, &|drain| drain.blocked && drain.interrupted.is_some_and(|at| at <= lately));
        set(&self.pods_awaiting_room, self.drains.lock().values().map(|drain| drain.awaiting_room).sum());
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = text::encode(&mut text, &self.registry);
        text
    }
}

type Values<'a> = (&'static str, &'a [&'static str]);

/// Starts a series for each pair of values of two labels.
fn zero(counters: &Counters, (first, firsts): Values<'_>, (second, seconds): Values<'_>) {
    for (a, b) in firsts.iter().flat_map(|a| seconds.iter().map(move |b| (*a, *b))) {
        drop(counters.get_or_create(&vec![(first, a), (second, b)]));
    }
}
