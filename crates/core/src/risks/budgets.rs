//! How a drain gets past each `PodDisruptionBudget`, if it does.
//!
//! A budget gives back an eviction whenever a replacement is Ready. So it holds pods for good if it allows none to
//! begin with, or if more of them get no replacement than it allows.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use vacate_scheduling::{Evictee, Progress};

use super::{
    BudgetStatus, ClusterState, RiskKind,
    Severity::{self, Critical, Note, Warning},
    displaced::{Displaced, Finding, WARNING},
};
use crate::first_few;

/// Many pods take longer than this to be scheduled, pull an image and be Ready.
const QUICK_START: Duration = Duration::from_secs(30);

pub(super) fn findings<'p, 'a>(pods: &'p [Displaced<'a>], state: &ClusterState) -> Vec<Finding<'p, 'a>> {
    let mut covered = BTreeMap::<_, Vec<_>>::new();
    for pod in pods.iter().filter(|pod| !pod.budgets.is_empty() && pod.info.progress != Progress::Starting) {
        let names: Vec<_> = pod.budgets.iter().map(|budget| budget.name.as_str()).collect();
        covered.entry((&pod.workload().namespace, names)).or_default().push(pod);
    }
    let mut findings = Vec::new();
    for ((_, names), pods) in covered {
        if let [name] = names[..] {
            let status = status(pods[0], state);
            let (ready, mut unready): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.is_ready());
            unready.retain(|pod| is_refused(pod));
            findings.extend(of_unready(name, status, unready).into_iter().chain(of_ready(name, status, ready)));
        } else {
            let names = first_few(&names, ", ");
            let detail = format!("it is under several budgets ({names}), so every eviction is refused");
            findings.push(finding(Critical, detail, "change the selectors so that one budget covers each pod", pods));
        }
    }
    findings
}

/// That of a pod's first budget.
pub(super) fn status(pod: &Displaced<'_>, state: &ClusterState) -> BudgetStatus {
    let key = pod.budgets.first().map(|budget| format!("{}/{}", budget.namespace, budget.name));
    key.and_then(|key| state.budget_statuses.get(&key).copied()).unwrap_or_default()
}

/// Whether the API server would refuse its eviction now.
pub(super) fn is_refused(pod: &Displaced<'_>) -> bool {
    // A spot drain does not wait for protected pods, and only their protection depends on the time.
    let evictee = Evictee { protection: None, ..pod.info.evictee(&pod.name) };
    evictee.obstacle(pod.budgets.iter().copied(), Timestamp::MIN).is_some()
}

fn of_unready<'p, 'a>(name: &str, status: BudgetStatus, pods: Vec<&'p Displaced<'a>>) -> Option<Finding<'p, 'a>> {
    pods.first()?;
    if status.is_stale {
        return Some(stale(name, pods));
    }
    let detail = format!("budget {name} refuses to let go of pods that are not Ready");
    Some(finding(Critical, detail, "set unhealthyPodEvictionPolicy: AlwaysAllow on the budget", pods))
}

fn of_ready<'p, 'a>(name: &str, status: BudgetStatus, mut pods: Vec<&'p Displaced<'a>>) -> Option<Finding<'p, 'a>> {
    let BudgetStatus { allowed, healthy, desired, expected, is_stale } = status;
    let (first, count) = (*pods.first()?, pods.len());
    if is_stale {
        return Some(stale(name, pods));
    }
    if is_refused(first) && expected == 0 {
        let detail = format!("budget {name} allows no eviction: Kubernetes counts no replicas of these pods");
        let fix = "give the budget a whole number as minAvailable, or run the pods from a Deployment or StatefulSet";
        return Some(finding(Critical, detail, fix, pods));
    }
    if is_refused(first) {
        // A replacement that comes first makes up for its own pod, but not for others that are missing.
        let surges = |pod: &Displaced<'_>| pod.surges && !pod.is_lost && healthy >= desired;
        let is_sure = pods.iter().any(|pod| !surges(pod));
        pods.retain(|pod| !surges(pod) || (!is_sure && pod.is_in_doubt()));
        pods.first()?;
        let fix = if pods.iter().all(|pod| pod.surges) && healthy >= desired {
            "make room for the replacements that vacate.dev/surge starts"
        } else if desired < expected {
            "find out why its other pods are not Ready, or add a replica"
        } else {
            "let the budget allow one disruption (maxUnavailable: 1), with two replicas or more"
        };
        let detail = format!("budget {name} allows no eviction: it needs {desired} Ready and has {healthy}");
        return Some(finding(if is_sure { Critical } else { Warning }, detail, fix, pods));
    }
    if count <= allowed {
        return None;
    }
    let start = format!("budget {name} lets {allowed} of {count} pods go");
    let lost = pods.iter().filter(|pod| pod.is_lost).count();
    let doubtful = pods.iter().filter(|pod| pod.is_in_doubt()).count();
    let fix = "spread the pods over more nodes, or let the budget allow more";
    // Pods that get no replacement can use up the allowance before the others have had their turn.
    let may_stall = lost + doubtful >= allowed;
    if lost > allowed {
        Some(finding(Critical, format!("{start}, then waits for replacements that do not start"), fix, pods))
    } else if may_stall {
        Some(finding(Warning, format!("{start}, then waits for replacements that may not start"), fix, pods))
    } else if pods.iter().all(|pod| pod.surges) {
        None
    } else {
        let each = WARNING / u32::try_from(count.div_ceil(allowed.max(1))).unwrap_or(u32::MAX);
        let detail = format!("{start} at a time, so each replacement has about {} s to be Ready", each.as_secs());
        Some(finding(if each < QUICK_START { Warning } else { Note }, detail, fix, pods))
    }
}

fn stale<'p, 'a>(name: &str, pods: Vec<&'p Displaced<'a>>) -> Finding<'p, 'a> {
    let detail = format!("the status of budget {name} is out of date, and evictions are refused until it is not");
    finding(Warning, detail, "if this lasts, look for the cause in the budget's conditions and Events", pods)
}

fn finding<'p, 'a>(
    severity: Severity,
    detail: String,
    fix: &'static str,
    pods: Vec<&'p Displaced<'a>>,
) -> Finding<'p, 'a> {
    Finding { kind: RiskKind::Budget, severity, certain: severity == Critical, detail, fix, pods }
}
