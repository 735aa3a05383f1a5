//! Applies the rules to each loss of nodes, and merges what they find.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use vacate_scheduling::{Budgets, Fit, NodeInfo, NodeLoss, Progress, Snapshot};

use super::{
    Assessment, ClusterState, Risk, RiskKind, Severity, Unjudged, Workload, budgets,
    displaced::{Displaced, Finding},
    pods, replicas, room,
};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// What is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    /// Any one node.
    EachNode,
    /// This node.
    Node(&'a str),
    /// All nodes of this zone at once.
    Zone(&'a str),
}

/// The cluster has no such node or zone.
#[derive(Debug, thiserror::Error)]
#[error("there is no Node {wanted}; {}", match &zones[..] {
    [] => format!("no Node has the label {ZONE_LABEL}"),
    zones => format!("the zones, for --zone, are {}", zones.join(", ")),
})]
pub struct ScopeError {
    wanted: String,
    zones: Vec<String>,
}

/// What would break.
pub fn assess(state: &ClusterState, scope: Scope<'_>) -> Result<Assessment, ScopeError> {
    let nodes = nodes(&state.snapshot, scope)?;
    let (loss, index, ready) = (NodeLoss::new(&state.snapshot), Budgets::new(&state.budgets), count_ready(state));
    let (mut merged, mut counts_on_surge) = (Merged::default(), false);
    for lost in nodes.chunks(if scope == Scope::EachNode { 1 } else { nodes.len() }) {
        let displaced = Displaced::all(state, &loss, &index, lost);
        let held = budgets::findings(&displaced, state);
        for pods in displaced.chunk_by(|a, b| a.workload() == b.workload()) {
            let ready = ready.get(pods[0].workload()).copied().unwrap_or_default();
            let findings = room::findings(pods).into_iter().chain(replicas::finding(pods, ready, &held, state));
            findings.for_each(|finding| merged.add(&finding));
        }
        for pod in &displaced {
            for finding in pods::findings(pod, &state.snapshot) {
                merged.add(&finding);
            }
            merged.add_if_unjudged(pod);
            counts_on_surge |= pod.surges;
        }
        for finding in &held {
            merged.add(finding);
        }
    }
    let surge = counts_on_surge.then(|| "that the controller has --enable-surge, which vacate.dev/surge needs".into());
    let unchecked = state.unread.iter().map(|unread| unread.consequence()).chain(surge).collect();
    let risks = worst_first(merged.risks);
    Ok(Assessment { risks, unjudged: merged.unjudged.into_values().collect(), unchecked, node_count: nodes.len() })
}

fn nodes<'a>(snapshot: &'a Snapshot, scope: Scope<'_>) -> Result<Vec<&'a str>, ScopeError> {
    let zone = |node: &'a NodeInfo| node.labels.iter().find(|(key, _)| &**key == ZONE_LABEL).map(|(_, zone)| &**zone);
    let all = snapshot.nodes.iter().map(|(name, node)| (&**name, zone(node)));
    let chosen = all.clone().filter(|(name, zone)| match scope {
        Scope::EachNode => true,
        Scope::Node(wanted) => *name == wanted,
        Scope::Zone(wanted) => *zone == Some(wanted),
    });
    let chosen: Vec<_> = chosen.map(|(name, _)| name).collect();
    let wanted = match scope {
        Scope::Node(name) if chosen.is_empty() => format!("named {name}"),
        Scope::Zone(zone) if chosen.is_empty() => format!("in zone {zone}"),
        _ => return Ok(chosen),
    };
    let zones: BTreeSet<_> = all.filter_map(|(_, zone)| zone).collect();
    Err(ScopeError { wanted, zones: zones.into_iter().map(str::to_owned).collect() })
}

fn count_ready(state: &ClusterState) -> HashMap<&Workload, usize> {
    let mut counts = HashMap::new();
    let pods = state.snapshot.nodes.keys().flat_map(|node| state.snapshot.movable(node));
    for pod in pods.filter(|(_, pod)| pod.progress == Progress::Ready).filter_map(|(name, _)| state.pods.get(name)) {
        *counts.entry(&pod.workload).or_default() += 1;
    }
    counts
}

/// Findings that differ only in their pods and counts are one risk. The fix stands for the cause.
type Key<'a> = (&'a Workload, Severity, RiskKind, Reverse<bool>, Option<&'a str>, &'static str);

#[derive(Default)]
struct Merged<'a> {
    /// Each with the number of pods in the finding that its detail is from.
    risks: BTreeMap<Key<'a>, (Risk, usize)>,
    unjudged: BTreeMap<&'a Workload, Unjudged>,
}

impl<'a> Merged<'a> {
    fn add(&mut self, Finding { kind, severity, certain, detail, fix, pods }: &Finding<'_, 'a>) {
        for pod in pods {
            let workload = pod.workload();
            let budget = pod.budgets.first().filter(|_| *kind == RiskKind::Budget).map(|it| it.name.as_str());
            let new = || Risk {
                namespace: workload.namespace.clone(),
                workload: workload.to_string(),
                kind: *kind,
                severity: *severity,
                certain: *certain,
                detail: String::new(),
                fix,
                nodes: Vec::new(),
                pods: Vec::new(),
                budget: budget.map(str::to_owned),
            };
            let key = (workload, *severity, *kind, Reverse(*certain), budget, *fix);
            let (risk, most) = self.risks.entry(key).or_insert_with(|| (new(), 0));
            if pods.len() > *most {
                *most = pods.len();
                risk.detail.clone_from(detail);
            }
            risk.nodes.push(pod.node.to_owned());
            risk.pods.push(pod.name.to_owned());
        }
    }

    fn add_if_unjudged(&mut self, pod: &Displaced<'a>) {
        let (workload, name) = (pod.workload(), pod.name);
        let namespace = &workload.namespace;
        let detail = match (&pod.fit, &pod.info.needs.untrusted_controller) {
            (Some(Fit::Unknown(why)), _) => why.clone(),
            (_, Some(kind)) => format!("pod {namespace}/{name} is controlled by {kind}, which may not replace it"),
            _ => return,
        };
        let new =
            || Unjudged { namespace: namespace.clone(), workload: workload.to_string(), detail, pods: Vec::new() };
        self.unjudged.entry(workload).or_insert_with(new).pods.push(name.to_owned());
    }
}

/// Workloads go by their worst risk, then by how many they have that need attention, then by its number of pods.
fn worst_first(risks: BTreeMap<Key<'_>, (Risk, usize)>) -> Vec<Risk> {
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    for ((workload, ..), (mut risk, _)) in risks {
        risk.nodes.sort_unstable();
        risk.nodes.dedup();
        risk.pods.sort_unstable();
        workloads.entry(workload).or_default().push(risk);
    }
    let mut workloads: Vec<_> = workloads.into_values().collect();
    workloads.sort_by_key(|risks| {
        let serious = risks.iter().filter(|risk| risk.severity != Severity::Note).count();
        (risks[0].severity, Reverse(serious), risks[0].kind, Reverse(risks[0].pods.len()))
    });
    workloads.into_iter().flatten().collect()
}
