//! What a group's next node will be like.

use vacate_scheduling::{NodeTemplate, parse_quantity};

use crate::{
    Node, Taint,
    planner::assess::{GroupView, MemberView, TEMPLATE_TAGS},
};

/// A node of the group tells best. An empty group is taken to have nodes like those of the one that it `stands_in_for`,
/// but for what its tags say.
pub fn template(
    group: &GroupView<'_>,
    stands_in_for: Option<&GroupView<'_>>,
    zone: &str,
    instance_type: Option<&str>,
) -> NodeTemplate {
    let sibling = |group: &GroupView<'_>| {
        let likeness = |member: &&MemberView<'_>| {
            // A Node that is deleted before the next pass would leave nothing to go by.
            let stays = !member.lifecycle.is_leaving() && member.node.is_some_and(Node::is_ready);
            (stays, Some(&*member.instance_type) == instance_type, member.doomed, member.zone == zone)
        };
        group.members.iter().filter(|it| is_typical(it)).max_by_key(likeness).map(|member| member.name().to_owned())
    };
    let template = match sibling(group) {
        None => NodeTemplate { like: stands_in_for.and_then(sibling), resources: Vec::new(), ..from_tags(group) },
        like => NodeTemplate { like, ..NodeTemplate::default() },
    };
    NodeTemplate { zone: zone.to_owned(), ..template }
}

/// Whether its Node has all that a new one will have once it is up.
pub fn is_typical(member: &MemberView<'_>) -> bool {
    member.startup_taint.is_none() && member.node.is_some_and(|it| it.is_ready() || member.doomed)
}

/// What the tags say that cluster-autoscaler reads for the same purpose.
pub fn from_tags(group: &GroupView<'_>) -> NodeTemplate {
    let mut template = NodeTemplate::default();
    for (key, value) in &group.tags {
        match key.strip_prefix(TEMPLATE_TAGS).and_then(|rest| rest.split_once('/')) {
            Some(("label", key)) => drop(template.labels.insert(key.to_owned(), value.clone())),
            Some(("taint", key)) => template.taints.extend(value.rsplit_once(':').map(|(value, effect)| Taint {
                key: key.to_owned(),
                value: value.to_owned(),
                effect: effect.to_owned(),
                time_added: None,
            })),
            Some(("resources", key)) => {
                template.resources.extend(parse_quantity(key, value).map(|amount| (key.to_owned(), amount)));
            }
            _ => {}
        }
    }
    template
}
