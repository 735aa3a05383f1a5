//! One pass over all policies. Every count is worked out afresh from groups and Nodes.

use std::collections::HashMap;

use super::{
    Plan, PlanInput, UpcomingCapacity,
    assess::{PolicyView, zones},
    capacity::{self, ledger},
    cordon::lately_blocked,
    direct::{direct, handle},
    draft::Draft,
    handling::restrained_handling,
    methods::{
        METHODS, Usage,
        scale_down::{name_leavers, request_findings},
    },
    moves,
    note::StatusReason,
    outlook,
    report::{report, suspended},
    track::track,
};
use crate::{
    Handling, Stage,
    policy::{Directive, Mode, Policy},
};

/// Decides what policies call for now.
pub fn plan(input: &PlanInput<'_>) -> Plan {
    let (mut plan, mut usage) = (Plan::default(), Usage::default());
    let views = assess(input, &mut plan, &mut usage);
    plan.needs_room = views.iter().any(|view| view.spec.needs_room());
    plan.upcoming = (plan.needs_room && input.stale.is_none()).then(|| UpcomingCapacity::at(input.now));
    // All are tracked before any admits, since the limits are the cluster's.
    let mut drafts: Vec<_> = views.iter().map(|view| Draft::new(view, lately_blocked(view))).collect();
    for draft in &mut drafts {
        ledger::follow(draft, &mut plan);
        if draft.view.mode != Mode::Observe {
            usage.moving |= moves::is_under_way(draft);
            track(draft, &mut plan);
            draft.disruptions.iter().for_each(|disruption| usage.add(disruption));
            // Or a bad image would take a batch from one group after another.
            let short = draft.view.groups.iter().filter(|it| it.remembered.roll_started.is_some() && it.awaited() > 0);
            usage.rolling.extend(short.map(|group| group.name.clone()));
        }
        request_findings(draft, &mut plan);
    }
    for mut draft in drafts {
        let acts = draft.view.mode != Mode::Observe;
        // What is only observed takes no room from what is done.
        let usage = if acts { &mut usage } else { &mut usage.clone() };
        for method in METHODS {
            method.admit(&mut draft, usage, &mut plan);
        }
        moves::advance(&mut draft, usage, &mut plan);
        capacity::provide(&mut draft, &mut plan);
        outlook::note(&mut draft, &mut plan);
        handle(&draft, &mut plan);
        if acts {
            name_leavers(&draft, &mut plan);
            direct(&draft, &mut plan);
        }
        plan.statuses.insert(draft.view.policy.name.clone(), report(draft));
    }
    plan
}

/// Gives each group to the oldest policy that selects it, and suspends the policies that are invalid.
fn assess<'a>(input: &'a PlanInput<'a>, plan: &mut Plan, usage: &mut Usage) -> Vec<PolicyView<'a>> {
    let (mut views, mut owners, impaired) = (Vec::new(), HashMap::new(), zones::impaired(input, &[]));
    for policy in by_age(input.policies) {
        let (mut groups, mut conflicts) = (Vec::new(), Vec::new());
        for group in input.groups.iter().filter(|group| policy.selects(group)) {
            match *owners.entry(&group.name).or_insert(&policy.name) {
                owner if *owner == policy.name => groups.push(group),
                owner => conflicts.push(format!("group {} belongs to the older policy {owner}", group.name)),
            }
        }
        let names = groups.iter().map(|group| &group.name);
        if let Ok(spec) = &policy.spec {
            assign(plan, input, policy, names);
            views.push(PolicyView { conflicts, ..PolicyView::new(input, policy, spec, &groups, &impaired) });
        } else {
            policy.status.in_progress.iter().for_each(|disruption| usage.add(disruption));
            suspend_policy(plan, input, policy, names);
        }
    }

    views
}

/// Stands in for [`plan`] while the groups have not been read, or a pass does not end. It does little, so
/// it can run on any thread. [`PlanInput::stale`] says why.
pub(super) fn suspend(input: &PlanInput<'_>) -> Plan {
    let mut plan = Plan::default();
    for policy in by_age(input.policies) {
        // As well as its groups can be told without Auto Scaling.
        let groups = policy.groups.names.iter().chain(policy.status.groups.iter().map(|group| &group.name));
        suspend_policy(&mut plan, input, policy, groups);
    }
    // No status lists a node that is only cordoned early, and its cordon must not outlast the roll's moving.
    for record in input.nodes.iter().filter_map(|node| node.stored.record()) {
        if record.at(Stage::Scheduled).any(|reason| reason.event.cause.retirement().is_some()) {
            let suspension = || Directive::Suspend("the groups to be read".to_owned());
            plan.directives.entry(record.instance.clone()).or_insert_with(suspension);
        }
    }
    plan
}

/// A policy that cannot be followed starts nothing, and what it had begun stays listed, to go on later.
fn suspend_policy<'a>(
    plan: &mut Plan,
    input: &PlanInput<'_>,
    policy: &Policy,
    groups: impl Iterator<Item = &'a String>,
) {
    let (note, until) = match &policy.spec {
        Err(error) => ((StatusReason::Invalid, error.clone()), format!("policy {} to be valid", policy.name)),
        Ok(_) => (
            (StatusReason::GroupsUnreadable, input.stale.unwrap_or_default().to_owned()),
            format!("the groups of policy {} to be read", policy.name),
        ),
    };
    // Undoing them would be as much an act as going on.
    for disruption in &policy.status.in_progress {
        plan.directives.insert(disruption.instance.clone(), Directive::Suspend(until.clone()));
    }
    assign(plan, input, policy, groups);
    plan.statuses.insert(policy.name.clone(), suspended(policy, &note, input.now));
}

/// Gives a policy those of the groups that no older one has.
fn assign<'a>(plan: &mut Plan, input: &PlanInput<'_>, policy: &Policy, groups: impl Iterator<Item = &'a String>) {
    let handling = restrained_handling(policy, input.limits);
    for group in groups {
        if plan.groups.insert(group.clone()) && handling != Handling::default() {
            plan.group_handling.insert(group.clone(), handling);
        }
    }
}

fn by_age(policies: &[Policy]) -> Vec<&Policy> {
    let mut policies: Vec<_> = policies.iter().collect();
    policies.sort_by_key(|policy| (policy.created, &policy.name));
    policies
}
