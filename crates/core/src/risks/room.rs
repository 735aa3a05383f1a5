//! Replacements that would have no place.

use vacate_scheduling::Fit;

use super::{
    RiskKind,
    Severity::{Critical, Note, Warning},
    displaced::{Displaced, Finding},
};

const ADD_ROOM: &str = "keep spare capacity on nodes that suit it, or lower its requests";

/// For the pods of one workload.
pub(super) fn findings<'p, 'a>(pods: &'p [Displaced<'a>]) -> Vec<Finding<'p, 'a>> {
    let mut groups: Vec<(&Fit, Vec<_>)> = Vec::new();
    for (fit, pod) in pods.iter().filter_map(|pod| Some((pod.fit.as_ref()?, pod))) {
        match groups.iter_mut().find(|(known, _)| *known == fit) {
            Some((_, pods)) => pods.push(pod),
            None if matches!(fit, Fit::Unknown(_)) => {}
            None => groups.push((fit, vec![pod])),
        }
    }
    groups.into_iter().filter_map(|(fit, pods)| finding(fit, pods)).collect()
}

fn finding<'p, 'a>(fit: &Fit, pods: Vec<&'p Displaced<'a>>) -> Option<Finding<'p, 'a>> {
    let pending = match (pods.iter().filter(|pod| pod.is_lost).count(), pods.len()) {
        (_, 1) => "its replacement stays Pending".to_owned(),
        (lost, all) if lost == all => format!("all {all} replacements stay Pending"),
        (lost, all) => {
            format!("at least {lost} of {all} replacements stay{} Pending", if lost == 1 { "s" } else { "" })
        }
    };
    let (severity, detail, fix) = match fit {
        Fit::NoNode(why) if pods.iter().all(|pod| !pod.local_claims.is_empty()) => (
            Critical,
            format!("{pending}: {why}"),
            "once the node has gone, replace the claim so that it gets a new volume",
        ),
        Fit::NoNode(why) => (
            Critical,
            format!("{pending}: {why}"),
            "add a node that its selector, tolerations and volumes allow, or loosen those",
        ),
        Fit::NoRoom(_) => (Critical, format!("{pending}: the nodes that suit it are too full"), ADD_ROOM),
        Fit::KeptOff(_) => (
            Critical,
            format!("{pending}: host ports, pod affinity or topology spread close the nodes with room"),
            "add a node that they allow, or loosen them (preferred, ScheduleAnyway, nodeTaintsPolicy: Honor)",
        ),
        Fit::Preempting => (Warning, "it has no place, unless it can preempt pods of lower priority".into(), ADD_ROOM),
        Fit::Contended => (Warning, "it may stay Pending: too few places for all the pods that move".into(), ADD_ROOM),
        Fit::Unproven => (Note, "whether it has a place depends on where the other pods land".into(), ADD_ROOM),
        Fit::Unknown(_) => return None,
    };
    Some(Finding { kind: RiskKind::NoRoom, severity, certain: severity == Critical, detail, fix, pods })
}
