//! Metrics about policies. Their series come and go with the policies themselves.

use std::{collections::BTreeMap, sync::atomic::AtomicU64, time::Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use vacate_core::{
    planner::{PolicyFigures, Saving},
    policy::{Condition, PolicyStatus},
};

use super::registry::{plain, register, set};

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge>;
type Amounts = Family<Labels, Gauge<f64, AtomicU64>>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

const SAVING_KINDS: [&str; 2] = ["removal", "replacement"];

pub struct PolicyMetrics {
    nodes: Gauges,
    allowed_disruptions: Gauges,
    conditions: Gauges,
    paused: Gauges,
    hourly_cost: Amounts,
    open_savings: Amounts,
    savings: Family<Labels, Counter<f64, AtomicU64>>,
    unpriced: Gauges,
    eligible: Gauges,
    kept: Gauges,
    scores: Histograms,
    /// By policy, the search whose scores were last counted.
    scored: Mutex<BTreeMap<String, Timestamp>>,
    evaluations: Histograms,
}

/// Times one kind of evaluation, on any thread.
#[derive(Clone)]
pub struct Timer(Histogram);

impl Timer {
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let (started, result) = (Instant::now(), work());
        self.0.observe(started.elapsed().as_secs_f64());
        result
    }
}

fn of(policy: &str) -> Labels {
    vec![("policy", policy.to_owned())]
}

fn with(policy: &str, key: &'static str, value: &str) -> Labels {
    vec![("policy", policy.to_owned()), (key, value.to_owned())]
}

impl PolicyMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self {
            nodes: plain(
                registry,
                "policy_nodes",
                "A policy's nodes that are covered, unhealthy, outdated, disrupted, retiring or fallback",
            ),
            allowed_disruptions: plain(
                registry,
                "policy_allowed_disruptions",
                "How many more nodes a policy's budgets allow to go",
            ),
            conditions: plain(registry, "policy_condition", "1 for each of a policy's conditions that is True"),
            paused: plain(registry, "policy_paused", "1 while `vacate pause` stops a policy's planned work"),
            hourly_cost: plain(
                registry,
                "policy_hourly_cost",
                "What a policy's nodes cost for an hour, as far as that is known",
            ),
            open_savings: plain(
                registry,
                "policy_open_savings",
                "The hourly cost that a policy's possible moves would save",
            ),
            savings: plain(registry, "policy_savings", "The hourly cost that a policy's moves have saved"),
            unpriced: plain(registry, "policy_unpriced_nodes", "A policy's nodes whose price is not known"),
            eligible: plain(registry, "policy_eligible_nodes", "A policy's nodes that are due to be retired"),
            kept: plain(registry, "policy_kept_nodes", "A policy's nodes that scale-down keeps"),
            scores: register(
                registry,
                "policy_move_score",
                "The scores of the removals and replacements that each search finds; Balanced needs 0.5",
                // A bucket includes its bound, and 0.5 itself is enough.
                Family::new_with_constructor(|| Histogram::new([0.1, 0.25, 0.499, 1.0, 2.0, 5.0, 10.0])),
            ),
            scored: Mutex::default(),
            evaluations: register(
                registry,
                "policy_evaluation_duration_seconds",
                "The time that a planning pass or scale-down's search takes",
                Family::new_with_constructor(|| {
                    Histogram::new([0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0])
                }),
            ),
        }
    }

    pub fn show(&self, statuses: &BTreeMap<String, PolicyStatus>) {
        [&self.nodes, &self.allowed_disruptions, &self.conditions, &self.paused].into_iter().for_each(Family::clear);
        [&self.hourly_cost, &self.open_savings].into_iter().for_each(Family::clear);
        for (name, _) in self.scored.lock().extract_if(.., |name, _| !statuses.contains_key(name)) {
            self.scores.remove(&of(&name));
            for kind in SAVING_KINDS {
                self.savings.remove(&with(&name, "kind", kind));
            }
        }
        for (name, status) in statuses {
            let labels = |key, value: &str| with(name, key, value);
            if let Some(cost) = &status.cost {
                self.hourly_cost.get_or_create(&of(name)).set(cost.hourly.into());
                self.open_savings.get_or_create(&of(name)).set(cost.open_savings.into());
            }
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
            set(&self.allowed_disruptions.get_or_create(&of(name)), status.allowed_disruptions);
            set(
                &self.paused.get_or_create(&of(name)),
                status.condition("Paused").is_some_and(Condition::is_true).into(),
            );
            for condition in &status.conditions {
                set(&self.conditions.get_or_create(&labels("type", &condition.r#type)), condition.is_true().into());
            }
        }
    }

    pub fn show_figures(&self, figures: BTreeMap<String, PolicyFigures>) {
        [&self.unpriced, &self.eligible, &self.kept].into_iter().for_each(Family::clear);
        for (name, PolicyFigures { eligible, kept, unpriced, scores, searched }) in figures {
            set(&self.unpriced.get_or_create(&of(&name)), unpriced);
            for (reason, count) in eligible {
                set(&self.eligible.get_or_create(&with(&name, "reason", &format!("{reason:?}"))), count);
            }
            for (reason, count) in kept {
                set(&self.kept.get_or_create(&with(&name, "reason", reason)), count);
            }
            // A series that starts above zero hides its first increase.
            for kind in SAVING_KINDS {
                drop(self.savings.get_or_create(&with(&name, "kind", kind)));
            }
            let histogram = self.scores.get_or_create_owned(&of(&name));
            if self.scored.lock().insert(name, searched) != Some(searched) {
                for score in scores {
                    histogram.observe(score);
                }
            }
        }
    }

    pub fn saved(&self, policy: &str, saving: &Saving) {
        let kind = SAVING_KINDS[usize::from(saving.group.is_some())];
        self.savings.get_or_create(&with(policy, "kind", kind)).inc_by(saving.hourly.into());
    }

    pub fn timer(&self, kind: &str) -> Timer {
        Timer(self.evaluations.get_or_create_owned(&vec![("kind", kind.to_owned())]))
    }
}
