//! Policies' statuses: kept from pass to pass, written to the cluster, and announced when they change.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tracing::{info, warn};
use vacate_core::policy::{Condition, Policy, PolicyStatus};

use crate::{controller::Context, telemetry::metrics::Metrics};

const WRITE_INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);

pub struct Statuses {
    /// By UID, each with its newest status and whether the cluster has that.
    policies: Mutex<HashMap<String, (Policy, bool)>>,
    /// Why the last round of writes failed.
    failure: Mutex<Option<String>>,
    metrics: Arc<Metrics>,
}

impl Statuses {
    pub fn new(context: &Context) -> Self {
        Self { policies: Mutex::default(), failure: Mutex::default(), metrics: Arc::clone(&context.metrics) }
    }

    /// Gives policies the statuses of the last pass. The cluster's copies lag, and count only for a new leader and for
    /// the parts that this release does not understand.
    pub fn recall(&self, policies: &mut [Policy]) {
        let known = self.policies.lock();
        for policy in policies {
            if let Some((before, _)) = known.get(&policy.uid) {
                policy.status = PolicyStatus { unknown: policy.status.unknown.clone(), ..before.status.clone() };
            }
        }
    }

    pub fn update(&self, context: &Context, policies: Vec<Policy>, statuses: &BTreeMap<String, PolicyStatus>) {
        self.metrics.policies.show(statuses);
        let mut known = self.policies.lock();
        let updated = policies.into_iter().filter_map(|policy| {
            let status = statuses.get(&policy.name)?.clone();
            let written = status == policy.status && known.get(&policy.uid).is_none_or(|(_, written)| *written);
            status.conditions.iter().for_each(|condition| announce(context, &policy, condition));
            Some((policy.uid.clone(), (Policy { status, ..policy }, written)))
        });
        *known = updated.collect();
    }

    /// Why statuses cannot be written. A new process would then know nothing of a roll's start, pause or backoff.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().as_ref().map(|failure| format!("a status cannot be written: {failure}"))
    }

    pub async fn keep_writing(&self, context: &Context) {
        if context.config.dry_run {
            return std::future::pending().await;
        }
        loop {
            let unwritten: Vec<_> = self
                .policies
                .lock()
                .values()
                .filter(|(_, written)| !written)
                .map(|(policy, _)| policy.clone())
                .collect();
            let mut failure = None;
            for policy in unwritten {
                if let Err(error) = context.cluster.write_status(&policy, &policy.status).await {
                    failure = Some(error.message);
                } else if let Some((newest, written)) = self.policies.lock().get_mut(&policy.uid) {
                    *written = newest.status == policy.status;
                }
            }
            let pause = if failure.is_some() { RETRY } else { WRITE_INTERVAL };
            *self.failure.lock() = failure;
            tokio::time::sleep(pause).await;
        }
    }
}

impl Drop for Statuses {
    /// A standby knows nothing about policies.
    fn drop(&mut self) {
        self.metrics.policies.show(&BTreeMap::new());
    }
}

fn announce(context: &Context, policy: &Policy, condition: &Condition) {
    let Condition { r#type, reason, message, .. } = condition;
    if policy.status.condition(r#type).is_some_and(|before| before.reason == *reason) {
        return;
    }
    if let Some(trouble) = condition.trouble() {
        warn!(policy = policy.name, reason = trouble, why = message, "A policy needs attention");
        context.audience.events.about_policy(policy, trouble, message.clone());
    } else if r#type == "Progressing" {
        info!(policy = policy.name, state = reason, why = message, "A policy's state changed");
    }
}
