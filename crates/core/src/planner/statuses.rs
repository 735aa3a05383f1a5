//! Policies' statuses: kept from pass to pass, and written to the cluster.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{PlannerEffect, PolicyReport};
use crate::{
    CallResult,
    effects::{Effects, Retry},
    policy::{Policy, PolicyStatus},
};

const WRITE_INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Statuses {
    /// By UID, each with its newest status and whether the cluster has that.
    known: BTreeMap<String, (Policy, bool)>,
    write: Retry,
    /// Why they cannot be written. A new process would then know nothing of a roll's start, pause or backoff.
    pub failure: Option<String>,
}

impl Statuses {
    /// Gives policies the statuses of the last pass. The cluster's copies lag, and count only for a new leader and for
    /// the parts that this release does not understand.
    pub fn recall(&self, mut policies: Vec<Policy>) -> Vec<Policy> {
        for policy in &mut policies {
            if let Some((before, _)) = self.known.get(&policy.uid) {
                policy.status = PolicyStatus { unknown: policy.status.unknown.clone(), ..before.status.clone() };
            }
        }
        policies
    }

    /// Takes in what a pass made of these policies.
    pub fn update(
        &mut self,
        policies: Vec<Policy>,
        statuses: BTreeMap<String, PolicyStatus>,
        effects: &mut Vec<PlannerEffect>,
    ) {
        let updated = policies.into_iter().filter_map(|policy| {
            let status = statuses.get(&policy.name)?.clone();
            let written = status == policy.status && self.known.get(&policy.uid).is_none_or(|(_, written)| *written);
            for condition in &status.conditions {
                if policy.status.condition(&condition.r#type).is_none_or(|before| before.reason != condition.reason) {
                    effects.push(PlannerEffect::Report(
                        Box::new(policy.clone()),
                        PolicyReport::Changed(condition.clone()),
                    ));
                }
            }
            Some((policy.uid.clone(), (Policy { status, ..policy }, written)))
        });
        self.known = updated.collect();
        effects.push(PlannerEffect::Statuses(statuses));
    }

    pub fn policy(&self, name: &str) -> Option<&Policy> {
        self.known.values().map(|(policy, _)| policy).find(|policy| policy.name == name)
    }

    pub fn write(&mut self, out: &mut Effects<PlannerEffect>) {
        let mut unwritten = self.known.values().filter(|(_, written)| !written).map(|(policy, _)| policy).peekable();
        if unwritten.peek().is_none() {
            self.failure = None;
        } else if self.write.start(out) {
            out.emit(PlannerEffect::WriteStatuses(unwritten.cloned().collect()));
        }
    }

    pub fn written(&mut self, answers: Vec<(Policy, CallResult<()>)>, now: Timestamp) {
        self.failure = None;
        for (policy, answer) in answers {
            if let Err(failure) = answer {
                self.failure = Some(format!("a status cannot be written: {failure}"));
            } else if let Some((newest, written)) = self.known.get_mut(&policy.uid) {
                *written = newest.status == policy.status;
            }
        }
        self.write.rest(if self.failure.is_some() { RETRY } else { WRITE_INTERVAL }, now);
    }
}
