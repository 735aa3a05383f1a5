//! The planner between passes: what it remembers, when it plans, and what it tells cases.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    GroupQuery, HandlingTable, Limits, Pass, Plan, PlannerEffect, PlannerInput, PolicyReport, catalog::CatalogReader,
    groups::Groups, launches::Launches, pass::suspend, pause, statuses::Statuses,
};
use crate::{
    Cache, CallResult, Cause, Failure, InstanceEvent, InstanceId, Notice, Reason, StartupTaints, TimeExt,
    effects::{Effects, Retry},
    policy::{Directive, GateCall, Policy, PolicyStatus},
};

const PASS_INTERVAL: Duration = Duration::from_millis(500);
/// With nothing under way, a pass is followed by a pause of so many times its length, up to a limit. Groups, policies
/// and spot warnings do not wait for that.
const IDLE_REST: u32 = 50;
const LONGEST_IDLE_REST: Duration = Duration::from_secs(4);
const GATE_INTERVAL: Duration = Duration::from_secs(2);
const ROOM_INTERVAL: Duration = Duration::from_secs(1);
const WATCHDOG_INTERVAL: Duration = Duration::from_secs(1);
/// With no pass for more of those intervals, retirements stop: their policies may have changed.
const MAX_SILENCE: u32 = 10;

/// Like a case, it is told what was observed and asked what to do now.
#[derive(Default)]
pub struct Planner {
    /// None while they cannot be watched.
    policies: Option<Vec<Policy>>,
    groups: Groups,
    statuses: Statuses,
    /// What every pass goes by besides those and the Nodes.
    known: Pass,
    /// The policies of the pass that is running.
    planning: Option<Vec<Policy>>,
    last_pass: Timestamp,
    next_pass: Timestamp,
    idle_rest: Duration,
    gates: (Vec<GateCall>, Retry),
    launches: Launches,
    catalog: CatalogReader,
    /// Whether any policy wants to know of it.
    room: (bool, Retry),
    watchdog: Watchdog,
    /// The instances that the last pass gave a directive, and the groups that it covered.
    directed: BTreeSet<InstanceId>,
    covered: BTreeSet<String>,
    /// What observing has led to, for the next decision to pass on.
    effects: Vec<PlannerEffect>,
}

#[derive(Default)]
struct Watchdog {
    next: Option<Timestamp>,
    /// How often it has come round since a pass last ended. Counted, so that a step of the clock suspends nothing.
    silence: u32,
    /// Cases have been told how to handle notices.
    has_spoken: bool,
    find_policies: Retry,
}

impl Planner {
    /// A planner that knows nothing yet.
    pub fn new(limits: Limits, startup_taints: StartupTaints) -> Self {
        Self { known: Pass { startup_taints, limits, ..Pass::default() }, ..Self::default() }
    }

    /// Takes note of something.
    pub fn observe(&mut self, input: PlannerInput, cache: &impl Cache, now: Timestamp) {
        let calls_for_pass = match &input {
            PlannerInput::Planned(_)
            | PlannerInput::Written(_)
            | PlannerInput::PoliciesFound(_)
            | PlannerInput::LookedUp(..) => false,
            PlannerInput::Room(result) => result.as_ref().is_ok_and(|result| !result.launches.is_empty()),
            _ => true,
        };
        if calls_for_pass {
            self.next_pass = Timestamp::MIN;
        }
        match input {
            PlannerInput::Policies(policies) => {
                self.effects.extend(policies.as_deref().map(GroupQuery::of).map(PlannerEffect::ReadGroups));
                self.policies = policies;
            }
            PlannerInput::PoliciesFound(found) => {
                self.watchdog.find_policies.succeeded();
                // A resource that is not installed, or not granted, costs only policies and delays no drain.
                if found.map_or_else(|failure| failure.is_refusal(), |found| !found) {
                    self.suspend(Vec::new(), None, cache, now);
                }
            }
            PlannerInput::Groups(reading) => self.groups.observe(reading, cache),
            PlannerInput::Checked(checks) => {
                self.known.checks.extend(checks);
                self.known.checks.retain(|instance, _| cache.node(instance).is_some());
            }
            PlannerInput::Consolidated(result) => self.known.consolidation = result,
            PlannerInput::Warned => {}
            PlannerInput::Room(result) => {
                self.room.1.rest(ROOM_INTERVAL, now);
                self.known.room = Some(Arc::new(result));
            }
            PlannerInput::Launched(token, answer) => {
                let answer = self.launches.answered(&token, answer);
                self.known.launched.insert(token, answer);
            }
            PlannerInput::LookedUp(key, answer) => self.catalog.answered(key, answer, now),
            PlannerInput::GatesAnswered(answers) => self.gates_answered(answers, now),
            PlannerInput::Written(answers) => self.statuses.written(answers, now),
            PlannerInput::Planned(plan) => {
                if let Some((policies, plan)) = self.planning.take().zip(plan) {
                    self.carry_out(policies, *plan, cache, now);
                }
            }
        }
    }

    /// The effects in order, and when to decide again if nothing is observed before.
    pub fn decide(&mut self, cache: &impl Cache, now: Timestamp) -> (Vec<PlannerEffect>, Option<Timestamp>) {
        let mut out = Effects::new(now);
        // The clock may have been set back.
        self.watchdog.next = self.watchdog.next.min(Some(now.plus(WATCHDOG_INTERVAL)));
        if self.planning.is_none() {
            self.next_pass = self.next_pass.min(now.plus(PASS_INTERVAL.max(self.idle_rest)));
        }
        while self.planning.is_none() && out.due(self.next_pass) {
            self.begin_pass(cache, now);
        }
        while out.due(*self.watchdog.next.get_or_insert(now.plus(WATCHDOG_INTERVAL))) {
            self.watchdog.next = None;
            self.watch(cache, &mut out);
        }
        self.effects.drain(..).for_each(|effect| out.emit(effect));
        if !self.known.limits.dry_run {
            self.statuses.write(&mut out);
        }
        let (gates, asking) = &mut self.gates;
        if !gates.is_empty() && asking.start(&mut out) {
            out.emit(PlannerEffect::AskGates(gates.clone()));
        }
        if self.room.0 && self.room.1.start(&mut out) {
            out.emit(PlannerEffect::FindRoom);
        }
        self.launches.call(self.policies.as_deref().unwrap_or_default(), &self.known.launched, &mut out);
        self.catalog.read(&mut out);
        out.finish()
    }

    /// Plans nothing until the caches have synced: a policy or a group that is not known would look as if it were gone.
    fn begin_pass(&mut self, cache: &impl Cache, now: Timestamp) {
        self.next_pass = now.plus(PASS_INTERVAL);
        let Some(policies) = self.policies.clone().map(|policies| self.statuses.recall(policies)) else { return };
        let failure = self.groups.failure.clone();
        if let Some(groups) = self.groups.current(&policies, cache, now) {
            let stale = failure
                .or_else(|| (!cache.is_current()).then(|| "the Node index is not current".to_owned()))
                .or_else(|| self.statuses.failure.clone());
            (self.planning, self.last_pass, self.next_pass) = (Some(policies.clone()), now, Timestamp::MAX);
            let catalog = Arc::clone(&self.catalog.catalog);
            let pass = Pass { policies, groups, nodes: cache.nodes(), stale, catalog, now, ..self.known.clone() };
            self.effects.push(PlannerEffect::Plan(Box::new(pass)));
            return;
        }
        for (instance, directive) in pause::suspensions(&policies, now).filter(|_| !self.known.limits.dry_run) {
            self.directed.insert(instance.clone());
            self.effects.push(PlannerEffect::Direct(instance, Box::new(directive)));
        }
        if failure.is_some() {
            let statuses = self.suspend(policies.clone(), failure, cache, now);
            self.statuses.update(policies, statuses, &mut self.effects);
        }
    }

    fn carry_out(&mut self, policies: Vec<Policy>, plan: Plan, cache: &impl Cache, now: Timestamp) {
        let ledger = || plan.statuses.values().flat_map(|status| &status.launches);
        self.known.launched.retain(|token, _| ledger().any(|it| it.token == *token && it.is_unanswered()));
        self.launches.want(plan.launches, self.policies.as_deref().unwrap_or_default());
        self.statuses.update(policies, plan.statuses, &mut self.effects);
        for (policy, launch) in plan.launch_outcomes {
            self.report(&policy, PolicyReport::Launched(Box::new(launch)));
        }
        plan.savings.into_iter().for_each(|(policy, saving)| self.report(&policy, PolicyReport::Saved(saving)));
        self.catalog.want(plan.catalog.0, plan.catalog.1);
        self.room.0 = plan.needs_room;
        self.known.room.take_if(|_| !self.room.0);
        self.effects.extend(plan.upcoming.map(PlannerEffect::Expect));
        plan.called_off.into_iter().for_each(|(policy, why)| self.report(&policy, PolicyReport::CalledOff(why)));
        plan.gates_given_up.into_iter().for_each(|it| self.report(&it.policy.clone(), PolicyReport::GateGivenUp(it)));
        (self.watchdog.silence, self.watchdog.has_spoken) = (0, true);
        (self.covered, self.gates.0) = (plan.groups, plan.gates);
        let is_busy = !plan.directives.is_empty() || plan.awaits_capacity;
        let rest = now.elapsed_since(self.last_pass).saturating_mul(IDLE_REST).min(LONGEST_IDLE_REST);
        self.idle_rest = if is_busy { Duration::ZERO } else { rest };
        self.effects.extend([
            PlannerEffect::Busy(is_busy),
            PlannerEffect::WatchPods(plan.needs_room || plan.inquiry.is_some()),
            PlannerEffect::Cover(self.covered.clone()),
            PlannerEffect::Handle(HandlingTable { instances: plan.handling, groups: plan.group_handling }),
            PlannerEffect::Consolidate(plan.inquiry),
            PlannerEffect::Figures(plan.figures),
        ]);
        if self.gates.0.is_empty() {
            (self.known.gates_passed, self.known.gate_failures) = Default::default();
        }
        let (mut to_check, checks) = (plan.to_check, &self.known.checks);
        to_check.sort_by_key(|(instance, _)| checks.get(instance).map(|check| check.time));
        let was_free = |instance: &InstanceId| checks.get(instance).is_some_and(|check| check.obstacle.is_none());
        let to_check: Vec<_> = to_check.into_iter().map(|(id, node)| (id.clone(), node, was_free(&id))).collect();
        self.effects.extend((!to_check.is_empty()).then_some(PlannerEffect::Check(to_check)));
        if !self.known.limits.dry_run {
            self.direct(plan.notices, plan.directives, plan.shielded, cache, now);
        }
    }

    /// Tells cases what a pass wants, and withdraws whatever no policy stands behind, whoever left it.
    fn direct(
        &mut self,
        notices: Vec<Notice>,
        mut directives: BTreeMap<InstanceId, Directive>,
        mut shielded: BTreeSet<InstanceId>,
        cache: &impl Cache,
        now: Timestamp,
    ) {
        let mut unwanted = mem::replace(&mut self.directed, directives.keys().cloned().collect());
        for record in cache.records() {
            for Reason { event, .. } in record.current() {
                if event.cause.retirement().is_some() {
                    unwanted.insert(record.instance.clone());
                } else if event.cause == Cause::Replacement && !shielded.remove(&record.instance) {
                    self.effects.push(PlannerEffect::Notify(Notice::withdrawal(&record.instance, event)));
                }
            }
        }
        let shield = InstanceEvent { cause: Cause::Replacement, id: now.to_string(), sent: now, deadline: None };
        let shields = shielded.into_iter().map(|instance| Notice::new(instance, shield.clone()));
        self.effects.extend(notices.into_iter().chain(shields).map(PlannerEffect::Notify));
        for instance in unwanted {
            directives.entry(instance).or_insert(Directive::Withdraw);
        }
        self.effects
            .extend(directives.into_iter().map(|(id, directive)| PlannerEffect::Direct(id, Box::new(directive))));
    }

    /// Tells cases what they need while no pass ends, because the policies or their groups cannot be read or a pass is
    /// stuck.
    fn watch(&mut self, cache: &impl Cache, out: &mut Effects<PlannerEffect>) {
        self.watchdog.silence = self.watchdog.silence.saturating_add(1);
        let overdue = self.watchdog.silence > MAX_SILENCE;
        match &self.policies {
            _ if self.watchdog.has_spoken => {}
            Some(policies) if overdue => {
                drop(self.suspend(self.statuses.recall(policies.clone()), None, cache, out.now));
            }
            None if self.watchdog.find_policies.start(out) => out.emit(PlannerEffect::FindPolicies),
            _ => {}
        }
        for instance in self.directed.iter().filter(|_| overdue) {
            let suspension = Directive::Suspend("the policies and their groups to be read".to_owned());
            self.effects.push(PlannerEffect::Direct(instance.clone(), Box::new(suspension)));
        }
    }

    /// Takes from a suspended plan what no proper one has said. Nothing is withdrawn, as that would be an act too.
    fn suspend(
        &mut self,
        policies: Vec<Policy>,
        stale: Option<String>,
        cache: &impl Cache,
        now: Timestamp,
    ) -> BTreeMap<String, PolicyStatus> {
        let plan = suspend(&Pass { policies, nodes: cache.nodes(), stale, now, ..self.known.clone() }.input());
        self.directed.extend(plan.directives.into_keys());
        self.covered.extend(plan.groups);
        self.effects.push(PlannerEffect::Cover(self.covered.clone()));
        if !mem::replace(&mut self.watchdog.has_spoken, true) {
            self.effects
                .push(PlannerEffect::Handle(HandlingTable { groups: plan.group_handling, ..HandlingTable::default() }));
        }
        plan.statuses
    }

    fn gates_answered(&mut self, answers: Vec<(GateCall, CallResult<()>)>, now: Timestamp) {
        self.gates.1.rest(GATE_INTERVAL, now);
        self.known.gates_passed.clear();
        let failed_before = mem::take(&mut self.known.gate_failures);
        for (call, answer) in answers {
            let Err(Failure { message, .. }) = answer else {
                self.known.gates_passed.insert(call.instance_id);
                continue;
            };
            self.known.gate_failures.insert(call.instance_id.clone(), message.clone());
            if !failed_before.contains_key(&call.instance_id) {
                self.report(&call.policy.clone(), PolicyReport::GateFailed(call, message));
            }
        }
    }

    fn report(&mut self, name: &str, report: PolicyReport) {
        let policy = self.statuses.policy(name);
        self.effects.extend(policy.map(|policy| PlannerEffect::Report(Box::new(policy.clone()), report)));
    }
}
