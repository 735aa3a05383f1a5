//! Asking the gates of instances that are gone, and so have no case to do it.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::sleep;
use tracing::warn;
use vacate_core::{CallResult, Failure, FailureKind, InstanceId, policy::GateCall};

use super::Planner;

const INTERVAL: Duration = Duration::from_secs(2);

/// What the gates said when they were last asked.
#[derive(Clone, Default)]
pub struct GateAnswers {
    pub passed: HashSet<InstanceId>,
    pub failures: HashMap<InstanceId, String>,
}

pub async fn ask_gate(call: &GateCall) -> CallResult<()> {
    let answer = vacate_webhook::ask_gate(&call.gate.url, serde_json::json!(call).to_string()).await;
    answer.map_err(|why| Failure::new(FailureKind::Rejected, &why))
}

impl Planner<'_> {
    pub(super) async fn keep_asking_gates(&self) {
        loop {
            let calls = self.gates.lock().clone();
            let mut answers = GateAnswers::default();
            for (call, answer) in calls.iter().zip(join_all(calls.iter().map(ask_gate)).await) {
                let Err(Failure { message, .. }) = answer else {
                    answers.passed.insert(call.instance_id.clone());
                    continue;
                };
                if !self.gate_answers.lock().failures.contains_key(&call.instance_id) {
                    self.report_gate(call, "GateFailed", &format!("has not agreed: {message}"));
                }
                answers.failures.insert(call.instance_id.clone(), message);
            }
            *self.gate_answers.lock() = answers;
            self.news.notify_one();
            sleep(INTERVAL).await;
        }
    }

    pub(super) fn report_gate(&self, call: &GateCall, reason: &'static str, what: &str) {
        let message = format!("The afterTermination gate of {} {what}", call.instance_id);
        warn!(policy = call.policy, node = call.node, "{message}");
        self.warn_about(&call.policy, reason, message);
    }
}
