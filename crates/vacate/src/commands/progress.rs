//! How far a node has got, as its record and its pods tell.

use jiff::Timestamp;
use serde::Serialize;
use vacate_cluster::Cluster;
use vacate_core::{Cause, InstanceId, Node, Outcome, Phase, Reason, Record, Retirement, Stage, Stored, excerpt};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub node: String,
    pub instance: Option<InstanceId>,
    /// The leading reason.
    pub reason: Option<&'static str>,
    /// Set if a policy is retiring the node, whichever reason leads.
    pub retirement: Option<Retirement>,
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
            retirement: None,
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
        let retiring = record.reasons.iter().find(|reason| is_retiring(reason));
        let leading = match record.leading_reason()? {
            leading if leading.keeps_cordoned() => leading,
            // One that merely stands ready for another's pods is not being vacated.
            _ => retiring.or_else(|| record.at(Stage::Scheduled).find(|it| it.event.cause != Cause::Replacement))?,
        };
        let phase =
            leading.event.cause.retirement().and_then(step).unwrap_or_else(|| phase(node, record, leading.stage));
        Some(Self {
            instance: Some(record.instance.clone()),
            reason: Some(name(leading)),
            retirement: retiring.and_then(|reason| reason.event.cause.retirement()).cloned(),
            phase,
            deadline: record.at(leading.stage).filter_map(|reason| reason.event.deadline).min(),
            waiting_for: record.waiting_for.as_deref().map(|text| excerpt(text, 1000)),
            needs_attention: matches!(phase, "overdue" | "missed"),
            ..unknown
        })
    }

    /// Counts the pods that a drain removes, if there is to be a drain now.
    pub async fn with_pods(self, cluster: &Cluster) -> Self {
        if matches!(self.phase, "scheduled" | "queued" | "unreadable") {
            return self;
        }
        match cluster.cached_pods(&self.node).await {
            Ok(pods) => Self { pods_left: Some(pods.iter().filter(|pod| !pod.stays()).count()), ..self },
            Err(failure) => Self { error: Some(failure.message), ..self },
        }
    }

    /// One line about a node that is being drained.
    pub fn describe(&self) -> String {
        let pods = self.pods_left.map(|count| format!("; pods left: {count}")).unwrap_or_default();
        let obstacle = self.waiting_for.as_ref().map(|what| format!("; waiting for {what}")).unwrap_or_default();
        format!("Marked{pods}{obstacle}")
    }
}

/// What a reason is called.
pub fn name(reason: &Reason) -> &'static str {
    reason.event.cause.name()
}

/// Whether it is a retirement that has not ended.
pub fn is_retiring(reason: &Reason) -> bool {
    reason.stage != Stage::Ended && reason.event.cause.retirement().is_some()
}

/// The step that a retirement is at, unless that is the drain, which is like any other.
fn step(retirement: &Retirement) -> Option<&'static str> {
    Some(match retirement.phase {
        Phase::Queued => "queued",
        Phase::Admitted => "admitted",
        Phase::Settling => "settling",
        Phase::Launching => "launching",
        Phase::BeforeDrain => "before-drain",
        Phase::Draining => return None,
        Phase::AfterDrain => "after-drain",
        Phase::Terminating | Phase::AfterTermination => "terminating",
    })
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
