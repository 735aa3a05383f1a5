//! How far a node has got, as its record and its pods tell.

use jiff::Timestamp;
use serde::Serialize;
use vacate_cluster::Cluster;
use vacate_core::{InstanceId, Node, Outcome, Reason, Record, Stage, Stored, excerpt};

use super::drill;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub node: String,
    pub instance: Option<InstanceId>,
    /// The leading reason.
    pub reason: Option<&'static str>,
    pub phase: &'static str,
    pub deadline: Option<Timestamp>,
    /// None unless they were counted.
    pub pods_left: Option<usize>,
    pub waiting_for: Option<String>,
    /// Why the record or the pods cannot be read.
    pub error: Option<String>,
    /// Whether someone should look at it.
    pub needs_attention: bool,
}

impl Progress {
    /// None for a node that vacate has no plans for.
    pub fn of(node: &Node) -> Option<Self> {
        let unknown = Self {
            node: node.name.clone(),
            instance: node.instance(),
            reason: None,
            phase: "unreadable",
            deadline: None,
            pods_left: None,
            waiting_for: None,
            error: None,
            needs_attention: true,
        };
        if let Stored::Unreadable(unreadable) = &node.stored {
            return Some(Self { error: Some(unreadable.1.to_string()), ..unknown });
        }
        let record = node.stored.record()?;
        let leading = record.leading_reason().filter(|reason| reason.stage != Stage::Ended)?;
        let phase = phase(node, record, leading.stage);
        Some(Self {
            instance: Some(record.instance.clone()),
            reason: Some(name(leading)),
            phase,
            deadline: record.at(leading.stage).filter_map(|reason| reason.event.deadline).min(),
            waiting_for: record.waiting_for.as_deref().map(|text| excerpt(text, 1000)),
            needs_attention: matches!(phase, "overdue" | "missed"),
            ..unknown
        })
    }

    /// Counts the pods that a drain removes, if there is to be a drain now.
    pub async fn with_pods(self, cluster: &Cluster) -> Self {
        if matches!(self.phase, "scheduled" | "unreadable") {
            return self;
        }
        match cluster.cached_pods(&self.node).await {
            Ok(pods) => Self { pods_left: Some(pods.iter().filter(|pod| !pod.stays()).count()), ..self },
            Err(failure) => Self { error: Some(failure.message), ..self },
        }
    }
}

/// What a reason is called.
pub fn name(reason: &Reason) -> &'static str {
    if drill::is_drill(reason) { "drill" } else { reason.event.cause.kind() }
}

fn phase(node: &Node, record: &Record, stage: Stage) -> &'static str {
    let reported = |outcome| record.reported.contains(&outcome);
    let done = reported(Outcome::Drained) || reported(Outcome::Cordoned);
    match stage {
        Stage::Scheduled | Stage::Ended => "scheduled",
        Stage::Settled if !node.unschedulable => "uncordoned",
        Stage::Open if done && record.waiting_for.is_none() => "finishing",
        _ if reported(Outcome::Missed) && !done => "missed",
        Stage::Open if reported(Outcome::Overdue) => "overdue",
        Stage::Open if record.waiting_for.is_some() => "waiting",
        Stage::Open => "draining",
        Stage::Settled if reported(Outcome::Cordoned) => "cordoned",
        Stage::Settled => "drained",
    }
}
