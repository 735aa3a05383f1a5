//! The rules that look at one pod alone: no controller, a long grace period, and data on the node.

use vacate_scheduling::{Progress, Snapshot};

use super::{
    RiskKind::{BarePod, GracePeriod, LocalData},
    Severity::{Critical, Note, Warning},
    displaced::{Displaced, Finding, WARNING},
};
use crate::first_few;

/// As EKS, Karpenter and many bootstrap scripts label a node that gets no spot warning.
const ON_DEMAND: [(&str, &str); 3] = [
    ("eks.amazonaws.com/capacityType", "ON_DEMAND"),
    ("karpenter.sh/capacity-type", "on-demand"),
    ("node.kubernetes.io/lifecycle", "on-demand"),
];

pub(super) fn findings<'p, 'a>(pod: &'p Displaced<'a>, snapshot: &Snapshot) -> Vec<Finding<'p, 'a>> {
    let (details, mut findings) = (pod.details, Vec::new());
    let mut add = |kind, severity, detail, fix| {
        findings.push(Finding { kind, severity, certain: true, detail, fix, pods: vec![pod] });
    };
    if pod.workload().kind == "Pod" {
        let severity = if details.is_expendable { Note } else { Critical };
        let detail = "it has no controller, so nothing replaces it".to_owned();
        add(BarePod, severity, detail, "run it from a Deployment, StatefulSet or Job");
    }
    if details.grace > WARNING && pod.info.progress != Progress::Starting {
        let (grace, warning) = (details.grace.as_secs(), WARNING.as_secs());
        let detail = format!("it may take {grace} s to stop, and a spot warning gives it {warning} s");
        let severity = if is_on_demand(pod.node, snapshot) { Note } else { Warning };
        add(GracePeriod, severity, detail, "lower terminationGracePeriodSeconds, or keep it off spot nodes");
    }
    if !pod.local_claims.is_empty() {
        let detail = format!("the local volume of claim {} is lost with the node", first_few(&pod.local_claims, ", "));
        add(LocalData, Critical, detail, "use network storage such as EBS, or replicate the data to other nodes");
    }
    if !details.host_paths.is_empty() {
        let detail = format!("what it writes to hostPath {} is lost", first_few(&details.host_paths, ", "));
        add(LocalData, Warning, detail, "use a PersistentVolumeClaim, or mount the path readOnly if it only reads");
    }
    if !details.empty_dirs.is_empty() {
        let detail = format!("what it keeps in emptyDir {} is lost", first_few(&details.empty_dirs, ", "));
        add(LocalData, Note, detail, "use a PersistentVolumeClaim if the data must outlive the pod");
    }
    findings
}

fn is_on_demand(node: &str, snapshot: &Snapshot) -> bool {
    let mut labels = snapshot.nodes.get(node).into_iter().flat_map(|node| &node.labels);
    labels.any(|(key, value)| ON_DEMAND.contains(&(key, value)))
}
