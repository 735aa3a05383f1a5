//! Where a cheaper node could be launched now, and at what price.

use vacate_scheduling::NodeTemplate;

use super::launch_types::LaunchTypes;
use crate::{
    planner::{
        Plan,
        assess::{GroupView, MemberView},
        capacity::templates::from_tags,
        cheaper::Destination,
        draft::Draft,
        group_size::GroupSize,
    },
    policy::spec::ScaleDown,
};

/// Also notes in each group's status why it is passed over, if it is.
pub fn find(draft: &mut Draft<'_>, terms: &ScaleDown, plan: &mut Plan) -> Vec<Destination> {
    let (view, mut destinations) = (draft.view, Vec::new());
    let mut types = LaunchTypes::new(view);
    for group in &view.groups {
        match obstacle(draft, terms, group).map_or_else(|| in_group(draft, group, &mut types), Err) {
            Ok(found) => destinations.extend(found),
            Err(why) => draft.memory[group.at].passed_over = Some(why),
        }
    }
    plan.catalog.0.append(&mut types.wanted);
    destinations
}

fn obstacle(draft: &Draft<'_>, terms: &ScaleDown, group: &GroupView<'_>) -> Option<String> {
    let (view, memory) = (draft.view, &draft.memory[group.at]);
    if let Some(why) = group.launch_obstacle() {
        return Some(format!("it {why}"));
    }
    if let Some(until) = memory.passed_over_until {
        let why = if memory.failed_moves.is_some() { "a move into it has failed" } else { "it was short of capacity" };
        return Some(format!("{why}, so it is left until {until:.0}"));
    }
    // vacate could not remove a node that the policy does not cover.
    let mut joined = group.members.iter().filter(|member| member.has_joined()).peekable();
    let is_covered = match joined.peek() {
        Some(_) => joined.any(|member| member.covered),
        None => view.spec.node_selector.matches(&from_tags(group).labels),
    };
    let obstacles = [
        (!view.policy.is_sure_of(group), "it has no node here, and is neither named nor tagged as this cluster's"),
        (!is_covered, "its nodes lack the managed tag, or are not known to match nodeSelector"),
        (group.protects_new_instances, "it protects new instances from scale-in"),
        (group.members.iter().any(MemberView::is_unsuitable), "it still has the node of a move that failed"),
        (group.refreshing, "it has an instance refresh under way"),
        (group.desired >= group.max, "it is at its maximum size"),
        (group.is_scaling_in(), "it is scaling in"),
    ];
    let why = obstacles.into_iter().find_map(|(applies, why)| applies.then_some(why));
    why.or_else(|| group.other_scaler().filter(|_| !terms.ignore_other_scalers)).map(str::to_owned)
}

/// The group chooses the type, so the pods must fit on each, and the dearest sets the price.
fn in_group<'a>(
    draft: &Draft<'a>,
    group: &'a GroupView<'a>,
    types: &mut LaunchTypes<'a>,
) -> Result<Vec<Destination>, String> {
    let (view, prices, size) = (draft.view, draft.view.prices(), GroupSize::of(group));
    let (names, spot) = types.of(group)?;
    types.wanted.extend(names.iter().filter_map(|name| prices.key(name, spot)));
    // All are tried before any fails, so that all that they lack is asked for at once.
    let templates: Vec<_> = names.iter().map(|name| types.template(group, name)).collect();
    let templates = templates.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut destinations = Vec::new();
    for zone in group.zones.iter().filter(|zone| size.can_grow_in(zone) && !view.impaired_zones.contains(zone)) {
        let offered: Result<Vec<_>, _> = names.iter().map(|name| prices.get(name, spot, zone)).collect();
        let dearest = offered.map_err(|key| prices.catalog.lack(&key))?.into_iter().flatten().max();
        destinations.extend(dearest.map(|price| Destination {
            group: group.at,
            name: group.name.clone(),
            zone: zone.clone(),
            templates: templates.iter().map(|it| NodeTemplate { zone: zone.clone(), ..it.clone() }).collect(),
            price,
            spot,
        }));
    }
    let no_zone = "each of its zones is impaired, has no price, or would be left uneven";
    Some(destinations).filter(|found| !found.is_empty()).ok_or_else(|| no_zone.to_owned())
}
