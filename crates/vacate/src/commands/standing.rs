//! How a policy stands, as its status tells.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use vacate_core::policy::{Cost, Disruption, Kept, LaunchStatus, Move, Policy, RequestState, RequestStatus};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub name: String,
    /// Whether the status is about the present spec.
    pub current: bool,
    /// What it is doing, or why nothing, in one word.
    pub state: String,
    pub message: String,
    /// A time or `resumed`, while it is paused. This is the annotation's word, so it needs no controller.
    pub paused_until: Option<String>,
    pub nodes: usize,
    pub unhealthy: usize,
    pub outdated: usize,
    pub allowed_disruptions: usize,
    pub in_progress: Vec<Disruption>,
    /// The requests to replace one node that are still to be met.
    pub requests: Vec<RequestStatus>,
    /// The nodes that scale-down leaves, and why.
    pub kept: Vec<Kept>,
    /// The instances that vacate has launched, and the launches that have lately failed.
    pub launches: Vec<LaunchStatus>,
    pub cost: Option<Cost>,
    /// What scale-down could do, and has not begun.
    pub moves: Vec<Move>,
    /// By group, why no cheaper node is launched in it.
    pub passed_over: BTreeMap<String, String>,
    /// What someone should look at.
    pub troubles: Vec<String>,
}

impl Standing {
    pub fn of(policy: &Policy) -> Self {
        let status = &policy.status;
        let progressing = status.condition("Progressing").filter(|_| status.observed_generation == policy.generation);
        let (state, message) = progressing
            .map_or(("Unseen", "no controller has answered for this spec"), |condition| {
                (&condition.reason, &condition.message)
            });
        let troubles = status.conditions.iter().filter(|it| it.trouble().is_some()).map(|it| it.message.clone());
        Self {
            name: policy.name.clone(),
            current: progressing.is_some(),
            state: state.to_owned(),
            message: message.to_owned(),
            paused_until: policy.pause(Timestamp::now()).map(|until| until.to_string()),
            nodes: status.nodes,
            unhealthy: status.unhealthy,
            outdated: status.outdated,
            allowed_disruptions: status.allowed_disruptions,
            in_progress: status.in_progress.clone(),
            requests: status.requests.iter().filter(|it| it.state == RequestState::Accepted).cloned().collect(),
            kept: status.kept.clone(),
            launches: status.launches.clone(),
            cost: status.cost.clone(),
            moves: status.moves.clone(),
            passed_over: status
                .groups
                .iter()
                .filter_map(|it| Some((it.name.clone(), it.passed_over.clone()?)))
                .collect(),
            troubles: troubles.collect(),
        }
    }
}
