//! Bringing back the spot capacity that cluster-autoscaler has cancelled.
//!
//! A group that keeps its desired capacity refills itself, and the fallback nodes become spare. But cluster-autoscaler
//! lowers it when launches fail, and then never raises it for pods that are running. Such a group is given one instance
//! at a time, and no second one for the same fallback node.

use super::ledger;
use crate::{
    DisruptionReason, TimeExt,
    planner::{assess::ledger::return_time, draft::Draft, note::KeptFor, spare::NOT_COVERED},
    policy::{LaunchPurpose, LaunchRequest, Mode, launch::LaunchState},
};

pub fn admit(draft: &mut Draft<'_>) {
    let view = draft.view;
    for member in view.members() {
        let is_due = |launch: &_| return_time(launch, view.policy, view.spec).is_some_and(|time| time <= view.now);
        let Some(launch) = member.ledger_entry.filter(|launch| is_due(launch)) else { continue };
        if !member.covered && member.facts.is_some() {
            draft.keep(member, (KeptFor::Protected, NOT_COVERED.to_owned()));
        }
        let is_needed = view.input.occupancy.needed.contains(&member.instance);
        let Some(group) = view.group(&launch.request.for_group).filter(|it| is_needed && it.is_autoscaled()) else {
            continue;
        };
        if let Some(why) = group.launch_obstacle().or((group.desired >= group.max).then_some("is at its maximum size"))
        {
            let why = format!("nothing can be launched for its pods, since group {} {why}", group.name);
            draft.keep(member, (KeptFor::NoRoom, why));
            continue;
        }
        let mut returns = draft
            .launches
            .iter()
            .filter(|it| it.request.purpose == LaunchPurpose::Return && it.request.group == group.name);
        let must_wait = returns.any(|it| {
            it.state() < LaunchState::Ready
                || it.replaces.as_ref() == Some(&member.instance)
                || it.since.plus(view.fallback.return_after.0) > view.now
        });
        // The group's own new nodes may be all that is needed.
        let is_settled = !group.members.iter().any(|it| it.is_starting(view.terms.ready_timeout.0, view.now));
        let zone = group.zones.iter().find(|zone| **zone == member.zone).or(group.zones.first());
        // The new node is of no use until the fallback node may be removed.
        let is_allowed = view.planned_standstill().is_none() && view.timing.is_open(DisruptionReason::Underutilized);
        if let Some(zone) = zone.filter(|_| !must_wait && is_settled && view.mode == Mode::Act && is_allowed) {
            let (name, purpose) = (group.name.clone(), LaunchPurpose::Return);
            let request = LaunchRequest { group: name.clone(), zone: zone.clone(), purpose, for_group: name };
            ledger::add(draft, request).replaces = Some(member.instance.clone());
        }
    }
}
