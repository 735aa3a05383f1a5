//! Workloads that would be left without a Ready pod.

use super::{
    ClusterState, RiskKind,
    Severity::{Critical, Note, Warning},
    budgets::{is_refused, status},
    displaced::{Displaced, Finding, can_share_volumes},
};

/// For the pods of one workload, which has `ready_in_all` in the cluster. `held` are the findings about budgets.
pub(super) fn finding<'p, 'a>(
    pods: &'p [Displaced<'a>],
    ready_in_all: usize,
    held: &[Finding<'_, 'a>],
    state: &ClusterState,
) -> Option<Finding<'p, 'a>> {
    let pods: Vec<_> = pods.iter().filter(|pod| pod.is_ready()).collect();
    let first = *pods.first()?;
    // A Job serves nobody, and a bare pod has a finding of its own.
    if pods.len() < ready_in_all || matches!(first.workload().kind.as_str(), "Job" | "Pod") {
        return None;
    }
    let place = if pods.iter().all(|pod| pod.node == first.node) { "on one node" } else { "in this zone" };
    let (start, fix) = match pods.len() {
        1 if first.surges => ("it has one Ready pod".to_owned(), "make room for the replacement, or add a replica"),
        1 if first.workload().kind == "Deployment" && first.details.lasting_claims.is_empty() => (
            "it has one Ready pod".to_owned(),
            "add a replica on another node, or annotate the Deployment vacate.dev/surge=true",
        ),
        1 if first.workload().kind == "Deployment" && !can_share_volumes(state, first.details) => (
            "it has one Ready pod".to_owned(),
            "if it can run twice, use a StatefulSet, which gives each replica a volume of its own",
        ),
        1 => ("it has one Ready pod".to_owned(), "add a replica on another node"),
        count => (
            format!("its {count} Ready pods are all {place}"),
            "spread them with topologySpreadConstraints over hosts and zones",
        ),
    };
    // Its other pods stay Ready while the first are replaced, unless the budget lets all of them go or none.
    let is_paced =
        pods.iter().all(|pod| !pod.budgets.is_empty() && !is_refused(pod)) && status(first, state).allowed < pods.len();
    let is_replaced_first = is_paced || pods.iter().all(|pod| pod.surges);
    // Another workload under the same budget can take its turns, or use them up.
    let shares_budget = |finding: &&Finding<'_, 'a>| {
        let has = |is_own| finding.pods.iter().any(|pod| (pod.workload() == first.workload()) == is_own);
        has(true) && has(false)
    };
    let shared = held.iter().find(shares_budget).filter(|_| !is_refused(first));
    let may_fail = pods.iter().all(|pod| pod.is_lost || pod.is_in_doubt());
    let (severity, certain, end) = if pods.iter().all(|pod| pod.is_lost) {
        (Critical, true, "so it goes down and stays down")
    } else if !is_replaced_first {
        (Warning, shared.is_none() || pods.len() == 1, "so it is down until a replacement is Ready")
    } else if may_fail || shared.is_some_and(|finding| finding.severity != Note) {
        (Warning, false, "so it goes down if no replacement starts in time")
    } else if first.surges {
        return None;
    } else {
        (Note, false, "and only its budget keeps one Ready in a drain")
    };
    Some(Finding { kind: RiskKind::Replicas, severity, certain, detail: format!("{start}, {end}"), fix, pods })
}
