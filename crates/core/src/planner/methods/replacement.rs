//! Admitting nodes for replacement: those at risk first, then outdated ones as far as budgets allow.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Method, Usage, rolls::note_missing_replacements, standby};
use crate::{
    DisruptionReason, InstanceId, Lifecycle, Node, TimeExt,
    planner::{
        Plan,
        assess::{GroupView, MemberView, PolicyView, risk::count_rebalance},
        cordon::{cordon_blocked, cordoned_until},
        draft::Draft,
        note::{Note, StatusReason},
    },
    policy::{
        Mode, PolicySpec, RequestState,
        spec::{OnTimeout, Order},
    },
};

/// How long a look at a node's pods is good for.
const CHECK_LIFE: Duration = Duration::from_secs(5);
/// Bounds the work that a pass asks for, for each policy.
const CHECKS_IN_A_PASS: usize = 10;

#[derive(Clone, Copy)]
struct Admission {
    why: DisruptionReason,
    launch_first: bool,
}

/// Each reason's limit, and what counts against it.
struct Budgets<'a> {
    limits: &'a [(DisruptionReason, usize)],
    disrupted: usize,
    /// The replacements that never served, and are being replaced in turn.
    failed: usize,
}

impl Budgets<'_> {
    fn reason_with_room(&self, member: &MemberView<'_>, reasons: &[DisruptionReason]) -> Option<DisruptionReason> {
        let needed = if member.is_idle_newcomer() {
            // Replacing these is how a roll recovers from a bad image, and the nodes that wait for them fill the budget.
            self.failed + 1
        } else {
            // One that is of no use counts as disrupted already.
            (self.disrupted + usize::from(member.is_available())).max(1)
        };
        let has_room = |why: &DisruptionReason| self.limits.iter().any(|(of, limit)| of == why && needed <= *limit);
        reasons.iter().copied().find(has_room)
    }
}

/// Whether a node's drain would get stuck.
enum Pods<'a> {
    Movable,
    Blocked {
        obstacle: &'a str,
        /// That is what a fresh look has found.
        is_certain: bool,
    },
    Unknown,
}

type Candidate<'a> = (&'a GroupView<'a>, &'a MemberView<'a>);

pub struct Replacement;

impl Method for Replacement {
    fn is_enabled(&self, spec: &PolicySpec, member: &MemberView<'_>, reason: DisruptionReason) -> bool {
        match member.request_state().filter(|_| reason == DisruptionReason::Requested) {
            Some(RequestState::Accepted) => true,
            // Also from Standby, which it enters within a second of a request for the wrong node.
            Some(RequestState::Withdrawn) if !member.outdated.contains(&reason) => false,
            _ if reason.is_roll() => spec.replacement.is_some(),
            _ => spec.rebalance.is_some() || spec.maintenance.is_some(),
        }
    }

    fn has_grounds(&self, member: &MemberView<'_>, reason: DisruptionReason, _: Timestamp) -> bool {
        let is_requested = reason == DisruptionReason::Requested && member.is_requested();
        if reason.is_roll() { is_requested || !member.outdated.is_empty() } else { member.at_risk.is_some() }
    }

    fn force_after(&self, view: &PolicyView<'_>) -> Option<Duration> {
        (view.terms.on_drain_timeout == OnTimeout::Continue).then_some(view.terms.drain_timeout.0)
    }

    fn admit(&self, draft: &mut Draft<'_>, usage: &mut Usage, plan: &mut Plan) {
        let view = draft.view;
        note_missing_replacements(draft);
        let limits: Vec<_> =
            DisruptionReason::all().filter(|why| why.is_roll()).map(|why| (why, view.budget(why))).collect();
        draft.notes.limit = limits.iter().map(|(_, limit)| *limit).fold(draft.notes.limit, usize::max);

        let (mut candidates, mut to_check) = (candidates(draft), Vec::new());
        // Those that are being checked keep their places, so that others do not overtake them and spoil the spread.
        let mut reserved = Vec::new();
        // Whatever takes a place in the budget changes the order of the others.
        'ranking: while !candidates.is_empty() && reserved.len() < CHECKS_IN_A_PASS {
            let retiring = draft.disruptions.iter().filter_map(|disruption| view.find(disruption));
            let busy: Vec<_> = retiring.chain(reserved.iter().copied()).collect();
            rank(draft, &mut candidates, &busy);
            let disrupted = draft.disrupted() + reserved.len() + draft.lined_up;
            let budgets =
                Budgets { limits: &limits, disrupted, failed: busy.iter().filter(|it| it.is_idle_newcomer()).count() };
            let obstacles: Vec<_> = view.groups.iter().map(|group| batch_obstacle(draft, group)).collect();
            while let Some((group, member)) = candidates.pop() {
                let Admission { why, launch_first } =
                    match admission(draft, (group, member), &budgets, obstacles[group.at].as_ref(), usage) {
                        Ok(admission) => admission,
                        Err(note) => {
                            draft.wait(note);
                            continue;
                        }
                    };
                match pods(view, member, why, &mut to_check) {
                    Pods::Blocked { obstacle, is_certain } => {
                        if !cordon_blocked(draft, (group, member), obstacle, is_certain) {
                            draft.wait((StatusReason::NodeBlocked, format!("{}: {obstacle}", member.name())));
                            continue;
                        }
                    }
                    Pods::Unknown => {
                        if !cordon_blocked(draft, (group, member), "its pods are being looked at", false) {
                            draft.wait((StatusReason::Checking, "looking at the next nodes' pods".to_owned()));
                            reserved.push(member);
                        }
                    }
                    Pods::Movable => {
                        usage.add(draft.disruptions.push_mut(member.disruption(why, launch_first, view.now)));
                        draft.memory[group.at].roll_started.get_or_insert(view.now);
                        if why == DisruptionReason::Rebalance {
                            count_rebalance(member, &mut draft.memory[group.at], view.now);
                        }
                    }
                }
                continue 'ranking;
            }
        }
        plan.to_check.extend(to_check);
    }
}

fn candidates<'a>(draft: &Draft<'a>) -> Vec<Candidate<'a>> {
    let all = draft.view.groups.iter().flat_map(|group| group.members.iter().map(move |member| (group, member)));
    let wanted = all.filter(|(_, member)| {
        let present = member.lifecycle == Lifecycle::InService && !member.doomed && !member.is_recorded_as_retiring();
        let is_due = member.at_risk.is_some() || member.deferred.is_some() || !member.outdated.is_empty();
        present && (is_due || member.is_requested()) && !draft.is_retiring(member)
    });
    wanted.collect()
}

/// Puts the best last: at risk, then requested, then of no use anyway, then cordoned, then from the zone least disrupted
/// and with most to do.
fn rank(draft: &Draft<'_>, candidates: &mut [Candidate<'_>], busy_members: &[&MemberView<'_>]) {
    let (busy, left) = (by_zone(busy_members.iter().copied()), by_zone(candidates.iter().map(|(_, member)| *member)));
    candidates.sort_by_cached_key(|(_, member)| {
        // Nodes found blocked take turns at the back.
        let blocked =
            draft.view.input.checks.get(&member.instance).filter(|it| it.obstacle.is_some()).map(|it| it.time);
        let zone = (busy.get(&member.zone), Reverse(left.get(&member.zone)));
        let need = (
            member.at_risk.is_none(),
            !member.is_requested(),
            member.is_available(),
            cordoned_until(draft, member).is_none(),
        );
        Reverse((need, blocked, zone, member.born, member.instance.clone()))
    });
}

fn by_zone<'a>(members: impl Iterator<Item = &'a MemberView<'a>>) -> HashMap<&'a String, usize> {
    let mut counts = HashMap::new();
    members.for_each(|member| *counts.entry(&member.zone).or_default() += 1);
    counts
}

/// Why no working node of this group may be started on.
fn batch_obstacle(draft: &Draft<'_>, group: &GroupView<'_>) -> Option<Note> {
    let view = draft.view;
    let name = &group.name;
    let rested = draft.memory[group.at].last_replacement.zip(view.terms.pause).map(|(last, pause)| last.plus(pause.0));
    if let Some(note) = draft.notes.halts.first().cloned().or_else(|| view.outage()) {
        Some(note)
    } else if group.awaited() > 0 {
        Some(group.lacks_replacements())
    } else {
        rested
            .filter(|rested| *rested > view.now)
            .map(|rested| (StatusReason::BetweenNodes, format!("group {name} pauses until {rested:.0}")))
    }
}

/// The terms on which a node may go, or why it must wait.
fn admission(
    draft: &Draft<'_>,
    (group, member): Candidate<'_>,
    budgets: &Budgets<'_>,
    batch_obstacle: Option<&Note>,
    usage: &Usage,
) -> Result<Admission, Note> {
    let view = draft.view;
    let (name, limits) = (member.name(), view.input.limits);
    let outage = || group.outage.clone().filter(|_| member.waits_for_zone());
    if let Some(note) = view.standstill().or_else(|| group.obstacle()).or_else(outage).or(member.deferred.clone()) {
        return Err(note);
    }
    if let Some(why) = member.at_risk {
        let halt = draft.notes.halts.first().cloned();
        let obstacle = halt.or_else(|| standby::unbudgeted_obstacle(draft, group, member, usage, draft.notes.limit));
        return obstacle.map_or(Ok(Admission { why, launch_first: true }), Err);
    }

    let (reasons, runs_pods) = (reasons_now(draft, (group, member))?, member.runs_pods());
    if member.has_drain_request() && !member.is_requested() {
        return Err((StatusReason::NodeBlocked, format!("{name} is held by `vacate drain`; restore or replace it")));
    }
    if let Some(note) = batch_obstacle.filter(|_| runs_pods) {
        return Err(note.clone());
    }
    if member.may_come_up(view.terms.ready_timeout.0, view.now) && !member.is_requested() {
        return Err((StatusReason::AwaitingReplacements, format!("{name} is not Ready, and may yet be")));
    }
    let why = budgets
        .reason_with_room(member, &reasons)
        .ok_or_else(|| (StatusReason::Budget, "the budget allows no more disruption".to_owned()))?;
    let launch_first = runs_pods && view.terms.order == Order::LaunchFirst;
    if let Some(note) = standby::obstacle(draft, group, member, usage).filter(|_| launch_first) {
        return Err(note);
    }
    let rolls_full = limits.parallel_rolls.is_some_and(|most| usage.rolling.len() >= most);
    if rolls_full && !usage.rolling.contains(&group.name) {
        return Err((StatusReason::MaxParallelRolls, "max-parallel-rolls is reached".to_owned()));
    }
    if member.details().is_some_and(|details| details.protected) {
        return Err((StatusReason::NodeBlocked, format!("{name} is annotated do-not-disrupt")));
    }
    Ok(Admission { why, launch_first })
}

/// The reasons for which the pause and the windows let a node go now, or why there is none.
fn reasons_now(draft: &Draft<'_>, (group, member): Candidate<'_>) -> Result<Vec<DisruptionReason>, Note> {
    let timing = &draft.view.timing;
    // A retirement under way cannot end until its failed replacement is replaced.
    let is_awaited = member.is_idle_newcomer() && draft.in_group(group).any(|disruption| disruption.launch_first);
    let outdated = member.outdated.iter().copied().filter(|why| is_awaited || timing.is_open(*why));
    let reasons: Vec<_> =
        member.is_requested().then_some(DisruptionReason::Requested).into_iter().chain(outdated).collect();
    let closed = || timing.outside_window(&member.outdated).filter(|_| reasons.is_empty());
    timing.paused().or_else(closed).map_or(Ok(reasons), Err)
}

/// What the last look at a node's pods found. Asks for another if that is old.
fn pods<'a>(
    view: &PolicyView<'a>,
    member: &MemberView<'_>,
    why: DisruptionReason,
    to_check: &mut Vec<(InstanceId, Arc<Node>)>,
) -> Pods<'a> {
    let Some(node) = member.member.node.as_ref().filter(|_| why.is_roll()) else { return Pods::Movable };
    let check = view.input.checks.get(&member.instance);
    let fresh = check.is_some_and(|check| check.time.plus(CHECK_LIFE) > view.now);
    if !fresh && to_check.len() < CHECKS_IN_A_PASS {
        to_check.push((member.instance.clone(), Arc::clone(node)));
    }
    // An old look is good enough to report, which keeps the status from flickering, but not to act on.
    match check.map(|check| &check.obstacle) {
        Some(Some(obstacle)) => Pods::Blocked { obstacle, is_certain: fresh && check.is_some_and(|it| !it.failed) },
        Some(None) if fresh || view.mode == Mode::Observe => Pods::Movable,
        _ => Pods::Unknown,
    }
}
