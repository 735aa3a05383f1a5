//! The capacity that is coming in a policy's groups.

use std::collections::HashSet;

use vacate_scheduling::{NodeTemplate, UpcomingNodes};

use super::{
    fallback, ledger,
    shortfall::{is_overdue, shortfall},
    templates::template,
};
use crate::{
    InstanceId,
    planner::{
        assess::{GroupView, MemberView},
        draft::Draft,
        methods::interruption::would_launch_for,
        room::{Origin, Source},
    },
    policy::{LaunchStatus, Mode},
};

pub fn sources(draft: &Draft<'_>) -> Vec<Source> {
    let (view, mut sources) = (draft.view, Vec::new());
    let stood_in_for = |launch: &LaunchStatus| view.group(&launch.request.for_group);
    for group in &view.groups {
        for member in group.members.iter().filter(|member| member.is_starting(view.terms.ready_timeout.0, view.now)) {
            let entry = draft.launches.iter().find(|launch| launch.instance.as_ref() == Some(&member.instance));
            let template = template(group, entry.and_then(stood_in_for), &member.zone, Some(&member.instance_type));
            sources.push(starting(group, template));
        }
        for launch in draft.launches.iter().filter(|it| it.request.group == group.name && ledger::is_unlisted(view, it))
        {
            sources.push(starting(group, template(group, stood_in_for(launch), &launch.request.zone, None)));
        }
        if fallback::is_due(draft, group) {
            sources.extend(from_fallback(draft, group));
        } else if view.spec.capacity.is_some() && !is_overdue(draft, group) && group.obstacle().is_none() {
            let templates = group.zones.iter().map(|zone| template(group, None, zone, None)).collect();
            let nodes = UpcomingNodes { choices: vec![templates], count: shortfall(draft, group) };
            let (origin, if_warned) = (Origin::Group(group.name.clone()), if_warned(draft, group));
            sources.push(Source { origin, nodes, if_warned, most: usize::MAX });
        }
    }
    sources
}

fn starting(group: &GroupView<'_>, template: NodeTemplate) -> Source {
    let nodes = UpcomingNodes { choices: vec![vec![template]], count: 1 };
    Source { origin: Origin::Starting(group.name.clone()), nodes, if_warned: HashSet::new(), most: 1 }
}

fn from_fallback(draft: &Draft<'_>, short: &GroupView<'_>) -> Option<Source> {
    let (view, most) = (draft.view, fallback::headroom(draft));
    // A pending pod does not say where it came from, but the emptiest zone is likely to be where a node was lost.
    let size = |zone: &String| short.members.iter().filter(|it| it.zone == *zone && it.is_available()).count();
    let choices = fallback::choices(draft).into_iter().map(|(group, mut zones)| {
        zones.sort_by_cached_key(|zone| (!short.zones.contains(zone), size(zone)));
        (group.name.clone(), zones.into_iter().map(|zone| template(group, Some(short), zone, None)).collect())
    });
    let (groups, choices): (Vec<_>, _) = choices.unzip();
    let (policy, for_group) = (view.policy.name.clone(), short.name.clone());
    (!groups.is_empty()).then(|| Source {
        origin: Origin::Fallback { observes: view.mode == Mode::Observe, policy, for_group, groups },
        nodes: UpcomingNodes { choices, count: fallback::uncovered(draft, short).min(most) },
        if_warned: if_warned(draft, short),
        most,
    })
}

/// The instances whose warning a later pass will count as one more that the group lacks.
fn if_warned(draft: &Draft<'_>, group: &GroupView<'_>) -> HashSet<InstanceId> {
    // An earlier retirement has to be withdrawn first.
    let is_to_come =
        |member: &MemberView<'_>| !member.warned || (member.is_recorded_as_retiring() && !draft.is_retiring(member));
    let members = group.members.iter().filter(|it| is_to_come(it) && would_launch_for(draft.view, group, it));
    members.map(|member| member.instance.clone()).collect()
}
