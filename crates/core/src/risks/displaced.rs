//! The pods that one loss of nodes displaces, and what a rule says of some of them.

use std::{collections::HashMap, time::Duration};

use vacate_scheduling::{Budgets, DisruptionBudget, Fit, NodeLoss, PodInfo, Progress, Role};

use super::{ClusterState, PodDetails, RiskKind, Severity, Unread, Workload};

/// The time from a spot warning to the loss.
pub(super) const WARNING: Duration = Duration::from_secs(120);

/// A pod that a drain would evict.
pub(super) struct Displaced<'a> {
    /// Without the namespace.
    pub name: &'a str,
    pub node: &'a str,
    pub info: &'a PodInfo,
    pub details: &'a PodDetails,
    pub budgets: Vec<&'a DisruptionBudget>,
    /// The names of its claims whose volumes go with the node.
    pub local_claims: Vec<&'a str>,
    /// None if its replacement is sure of a place, or it gets none.
    pub fit: Option<Fit>,
    /// It will have no running replacement. Where only some replicas fit, the last ones stand for those that do not.
    pub is_lost: bool,
    /// A drain starts its replacement before evicting it.
    pub surges: bool,
}

impl<'a> Displaced<'a> {
    /// Those of these nodes, by workload.
    pub fn all(state: &'a ClusterState, loss: &NodeLoss<'a>, budgets: &Budgets<'a>, nodes: &[&'a str]) -> Vec<Self> {
        let mut fits = HashMap::new();
        for (pods, fit) in loss.without(nodes) {
            let placed = match fit {
                Fit::NoNode(_) => 0,
                Fit::NoRoom(most) | Fit::KeptOff(most) => most,
                _ => pods.len(),
            };
            fits.extend(pods.into_iter().enumerate().map(|(at, pod)| (pod, (fit.clone(), at >= placed))));
        }
        let pods = nodes.iter().flat_map(|node| state.snapshot.movable(node).map(move |pod| (*node, pod)));
        let displaced = pods.filter_map(|(node, (key, info))| {
            let details = state.pods.get(key)?;
            let verdict = unreadable(state, key, info).map(|why| (Fit::Unknown(why), false)).or(fits.remove(key));
            let (fit, is_lost) = verdict.filter(|_| info.role != Role::Bare).unzip();
            let local =
                details.lasting_claims.iter().filter(|it| state.snapshot.volume(it).is_some_and(|it| it.is_local));
            Some(Self {
                name: key.split_once('/')?.1,
                node,
                info,
                details,
                budgets: budgets.covering(&info.identity),
                local_claims: local.filter_map(|claim| Some(claim.split_once('/')?.1)).collect(),
                fit,
                // A pod that a drain has detached has no controller, but it has a replacement already.
                is_lost: is_lost.unwrap_or(details.workload.kind == "Pod"),
                surges: info.progress == Progress::Ready && surges(state, details),
            })
        });
        let mut displaced: Vec<_> = displaced.collect();
        displaced.sort_by_key(Self::workload);
        displaced
    }

    pub fn workload(&self) -> &'a Workload {
        &self.details.workload
    }

    pub fn is_ready(&self) -> bool {
        self.info.progress == Progress::Ready
    }

    /// Whether there are grounds to think that its replacement stays Pending, though no proof.
    pub fn is_in_doubt(&self) -> bool {
        !self.is_lost && matches!(self.fit, Some(Fit::Contended | Fit::NoRoom(_) | Fit::KeptOff(_)))
    }
}

/// Why the simulation's verdict on a pod rests on what could not be read.
fn unreadable(state: &ClusterState, name: &str, pod: &PodInfo) -> Option<String> {
    let lacks = |resource| state.unread.contains(&resource);
    let mut terms = pod.needs.affinity.iter().chain(&pod.needs.anti_affinity);
    if !pod.claims.is_empty() && (lacks(Unread::Claims) || lacks(Unread::Volumes)) {
        Some(format!("pod {name} has volumes that could not be read"))
    } else if lacks(Unread::Namespaces) && terms.any(|term| term.pods.namespace_selector.is_some()) {
        Some(format!("pod {name} selects namespaces, which could not be read"))
    } else {
        None
    }
}

fn surges(state: &ClusterState, pod: &PodDetails) -> bool {
    let Workload { namespace, kind, name } = &pod.workload;
    kind == "Deployment" && state.surging.contains(&format!("{namespace}/{name}")) && can_share_volumes(state, pod)
}

/// Whether a second pod could use its claims on another node.
pub(super) fn can_share_volumes(state: &ClusterState, pod: &PodDetails) -> bool {
    pod.lasting_claims.iter().all(|claim| state.snapshot.claims.get(claim.as_str()).is_some_and(|it| it.is_shareable))
}

/// What a rule says of some pods, which may be of several workloads.
pub(super) struct Finding<'p, 'a> {
    pub kind: RiskKind,
    pub severity: Severity,
    pub certain: bool,
    pub detail: String,
    pub fix: &'static str,
    pub pods: Vec<&'p Displaced<'a>>,
}
