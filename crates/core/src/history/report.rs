//! The report of one drain.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Period, PodReport, PodResult};
use crate::{InstanceId, Node, Outcome, Stage};

/// The most pods that EKS allows on a node.
const MAX_PODS: usize = 250;

/// One drain: from a node's being marked until nothing more is owed for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct DrainReport {
    /// The instance.
    pub instance: InstanceId,
    /// When the node was marked.
    pub started: Timestamp,
    /// The Node's name.
    #[serde(default)]
    pub node: String,
    /// The instance's Auto Scaling group.
    pub group: Option<String>,
    /// Its availability zone.
    pub zone: Option<String>,
    /// Its type.
    pub instance_type: Option<String>,
    /// The first of the reasons, or an interruption that followed it.
    #[serde(default)]
    pub reason: String,
    /// Every reason that the node had, in the order of their coming.
    #[serde(default)]
    pub reasons: Vec<String>,
    /// The policy that was retiring the node.
    pub policy: Option<String>,
    /// Its grounds, such as `Drifted`.
    pub policy_reason: Option<String>,
    /// When AWS was to take the instance.
    pub deadline: Option<Timestamp>,
    /// When the drain ended.
    pub ended: Option<Timestamp>,
    /// When the report last changed.
    #[serde(default)]
    pub updated: Timestamp,
    /// How it ended.
    #[serde(default)]
    pub result: DrainResult,
    /// Pods were left at the deadline.
    #[serde(default)]
    pub missed_deadline: bool,
    /// A terminate hook had stopped waiting before it was answered.
    #[serde(default)]
    pub hook_timed_out: bool,
    /// No controller saw the end, which is worked out from the last that one did see.
    #[serde(default)]
    pub presumed: bool,
    /// The stages that it went through.
    #[serde(default)]
    pub stages: Vec<Period>,
    /// What held it up.
    #[serde(default)]
    pub waits: Vec<Period>,
    /// The pods that were to go, by namespace and name.
    #[serde(default)]
    pub pods: Vec<PodReport>,
    /// How many more there were.
    #[serde(default)]
    pub pods_omitted: usize,
    /// This process has seen the pods on a Node that was Ready, so one that it does not list had left by then.
    #[serde(skip)]
    pub(super) saw_pods: bool,
}

/// How a drain ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrainResult {
    /// It has not.
    #[default]
    Draining,
    /// The pods left.
    Drained,
    /// The node was cordoned, which is all that was asked.
    Cordoned,
    /// The instance went before the drain was done.
    Lost,
    /// It was called off.
    Restored,
    /// A later release's word.
    #[serde(untagged)]
    Unknown(String),
}

impl DrainReport {
    pub(super) fn new(instance: InstanceId, node: String, started: Timestamp) -> Self {
        Self {
            instance,
            started,
            node,
            group: None,
            zone: None,
            instance_type: None,
            reason: String::new(),
            reasons: Vec::new(),
            policy: None,
            policy_reason: None,
            deadline: None,
            ended: None,
            updated: started,
            result: DrainResult::Draining,
            missed_deadline: false,
            hook_timed_out: false,
            presumed: false,
            stages: Vec::new(),
            waits: Vec::new(),
            pods: Vec::new(),
            pods_omitted: 0,
            saw_pods: false,
        }
    }

    /// The name of its object, which every process works out alike from the Node's record.
    pub fn name(&self) -> String {
        format!("{}-{}", self.instance, self.started.as_millisecond())
    }

    /// How many of its pods went this way.
    pub fn count(&self, result: &PodResult) -> usize {
        self.pods.iter().filter(|pod| pod.result == *result).count()
    }

    /// Whether it cost a pod, a deadline or a hook.
    pub fn has_losses(&self) -> bool {
        self.missed_deadline || self.hook_timed_out || self.count(&PodResult::Killed) > 0
    }

    /// The pod's entry, which is added if need be.
    pub(super) fn pod(&mut self, namespace: &str, name: &str) -> &mut PodReport {
        let at = self.find_pod(namespace, name).unwrap_or_else(|at| {
            self.pods.insert(at, PodReport::new(namespace, name));
            at
        });
        &mut self.pods[at]
    }

    fn find_pod(&self, namespace: &str, name: &str) -> Result<usize, usize> {
        self.pods.binary_search_by(|pod| (pod.namespace.as_str(), pod.name.as_str()).cmp(&(namespace, name)))
    }

    /// Takes the pods that are left to have gone with the instance.
    pub(super) fn lose_pods(&mut self, now: Timestamp) {
        let lost = self.time_of_loss(now);
        self.pods.iter_mut().for_each(|pod| pod.lose(lost));
    }

    fn time_of_loss(&self, now: Timestamp) -> Timestamp {
        self.deadline.map_or(now, |deadline| deadline.min(now))
    }

    /// Ends it with `result`, unless it has lost pods.
    pub(super) fn end(&mut self, result: DrainResult, now: Timestamp) {
        self.result = if self.count(&PodResult::Killed) > 0 { DrainResult::Lost } else { result };
        self.ended = Some(now);
    }

    /// This report as it is written over `stored`, of which an earlier process may have seen what this one has not.
    #[must_use]
    pub fn succeeding(&self, stored: Option<Self>) -> Self {
        let Some(stored) = stored else { return self.clone().bounded() };
        let mut reasons = stored.reasons.clone();
        reasons.extend(self.reasons.iter().filter(|reason| !stored.reasons.contains(reason)).cloned());
        let hook_timed_out = self.hook_timed_out || stored.hook_timed_out;
        // A later notice for a drain that is over.
        if stored.ended.is_some() && !stored.presumed && self.pods.is_empty() {
            return Self { reasons, hook_timed_out, reason: self.reason.clone(), updated: self.updated, ..stored };
        }
        let mut merged = Self {
            reasons,
            hook_timed_out,
            missed_deadline: self.missed_deadline || stored.missed_deadline,
            // EC2 forgets a terminated instance, and the record a reason that has ended.
            group: self.group.clone().or(stored.group),
            zone: self.zone.clone().or(stored.zone),
            instance_type: self.instance_type.clone().or(stored.instance_type),
            policy: self.policy.clone().or(stored.policy),
            policy_reason: self.policy_reason.clone().or(stored.policy_reason),
            deadline: self.deadline.or(stored.deadline),
            ..self.clone()
        };
        for (ours, theirs) in [(&mut merged.stages, stored.stages), (&mut merged.waits, stored.waits)] {
            let mut under_way = theirs.iter().rfind(|it| it.until == stored.updated).map(|it| it.name.clone());
            for Period { name, from, until, .. } in std::mem::replace(ours, theirs) {
                // What the last process was in the middle of has lasted while none ran.
                let goes_on = under_way.take_if(|it| *it == name && until >= stored.updated).is_some();
                Period::extend(ours, &name, if goes_on { from.min(stored.updated) } else { from }, until);
            }
        }
        let lost = merged.time_of_loss(self.updated);
        for mut theirs in stored.pods {
            match merged.find_pod(&theirs.namespace, &theirs.name) {
                Ok(at) => merged.pods[at].absorb(theirs),
                Err(at) => {
                    let was_seen = theirs.result == PodResult::Killed && !stored.presumed;
                    if self.saw_pods {
                        theirs.leave();
                    } else if matches!(self.result, DrainResult::Drained | DrainResult::Lost) {
                        theirs.lose(lost);
                    }
                    merged.presumed |= theirs.result == PodResult::Killed && !was_seen;
                    merged.pods.insert(at, theirs);
                }
            }
        }
        if let Some(ended) = self.ended {
            merged.end(self.result.clone(), ended);
        }
        merged.bounded()
    }

    /// Leaves out the pods that matter least.
    fn bounded(mut self) -> Self {
        let mut excess = self.pods.len().saturating_sub(MAX_PODS);
        self.pods_omitted = excess;
        let spare: [fn(&PodReport) -> bool; 3] = [
            |pod| matches!(pod.result, PodResult::Evicted | PodResult::Deleted),
            |pod| pod.result != PodResult::Killed,
            |_| true,
        ];
        for is_spare in spare {
            excess -= self.pods.extract_if(.., |pod| is_spare(pod)).take(excess).count();
        }
        self
    }

    /// The report of a drain whose end no controller saw, going by the instance's Node; none if there is nothing to add.
    pub fn presumed_end(&self, node: Option<&Node>, now: Timestamp) -> Option<Self> {
        // A record lacks the start of the other mode's drain, which may be this one.
        let record = node.and_then(|node| node.stored.record()).filter(|it| {
            it.marked == Some(self.started) || it.at(Stage::Open).any(|reason| reason.mode != it.progress_of)
        });
        if self.ended.is_some() || record.is_some_and(|record| record.any_at(Stage::Open)) {
            return None;
        }
        let mut report = Self { presumed: true, ..self.clone() };
        let has = |outcome| record.is_some_and(|record| record.reported.contains(&outcome));
        let result = match record {
            _ if has(Outcome::Drained) => DrainResult::Drained,
            _ if has(Outcome::Cordoned) => DrainResult::Cordoned,
            None if node.is_some() => DrainResult::Restored,
            _ => DrainResult::Lost,
        };
        let mut ended = self.updated;
        if result == DrainResult::Drained {
            report.pods.iter_mut().for_each(PodReport::leave);
        } else if result == DrainResult::Lost {
            report.lose_pods(now);
            if report.count(&PodResult::Running) + report.count(&PodResult::Killed) > 0 {
                ended = self.deadline.filter(|deadline| *deadline <= now).map_or(ended, |it| it.max(ended));
                report.missed_deadline |= ended > self.updated;
            }
        }
        for period in report.stages.iter_mut().chain(&mut report.waits).filter(|it| it.until == self.updated) {
            period.until = ended;
        }
        let unharmed = result == DrainResult::Lost && report.count(&PodResult::Killed) == 0 && !report.pods.is_empty();
        report.end(if unharmed { DrainResult::Drained } else { result }, ended);
        Some(report)
    }
}

impl fmt::Display for DrainResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
