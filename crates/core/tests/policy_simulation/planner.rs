//! The task around [`plan`], as the binary has it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    sync::Arc,
};

use vacate_core::{
    Cause, Group, Handling, InstanceEvent, InstanceId, Notice, Readiness, Stage, StartupTaints,
    case::Input,
    planner::{Check, HandlingTable, Limits, Plan, plan, suspend},
    policy::{Directive, Mode, Policy},
};

use crate::{
    Bug,
    fleet::{Machine, set_readiness},
    scenario::POLICIES,
    world::{START, World, secs},
};

#[derive(Default)]
pub struct Planner {
    /// As last watched, with the statuses of the last pass.
    pub policies: BTreeMap<usize, Policy>,
    /// As last read.
    groups: Option<Vec<Group>>,
    stale: bool,
    checks: HashMap<InstanceId, Check>,
    gates_passed: HashSet<InstanceId>,
    directed: BTreeSet<InstanceId>,
    handling: Option<HandlingTable>,
    writing: BTreeSet<usize>,
}

impl Planner {
    pub fn new(policies: BTreeMap<usize, Policy>) -> Self {
        Self { policies, ..Self::default() }
    }

    pub fn handling(&self, machine: &Machine) -> Option<Handling> {
        self.handling.as_ref()?.get(&machine.id, Some(&machine.facts))
    }
}

impl World {
    fn planner(&mut self) -> &mut Planner {
        &mut self.process().planner
    }

    pub fn start_planner(&mut self) {
        self.keep_reading();
        self.keep_planning();
    }

    pub fn feed_policy(&mut self, at: usize) {
        self.evidence.disturbed = self.now;
        let mut policy = self.policies.get(&at).cloned();
        self.watch(move |world| {
            let known = &mut world.planner().policies;
            if let Some((policy, known)) =
                policy.as_mut().zip(known.remove(&at)).filter(|(new, old)| new.uid == old.uid)
            {
                policy.status = known.status;
            }
            known.extend(policy.map(|policy| (at, policy)));
        });
    }

    fn keep_reading(&mut self) {
        let groups = (0..self.scenario.sizes.len()).map(|group| self.fleet.describe(group, &self.scenario)).collect();
        let (scope, lag) = (self.process().scope.handle(), self.lag());
        self.after_within(scope.clone(), lag, |world| {
            let failed = world.unlucky() || world.now < world.throttled_until;
            let planner = world.planner();
            planner.stale = failed;
            planner.groups = if failed { planner.groups.take() } else { Some(groups) };
            world.after_within(scope, secs(3), Self::keep_reading);
        });
    }

    fn keep_planning(&mut self) {
        let scope = self.process().scope.handle();
        self.after_within(scope, secs(1), Self::keep_planning);
        let Some(mut plan) = self.pass() else { return };
        for (at, name) in POLICIES.into_iter().enumerate() {
            let Some(status) = plan.statuses.remove(name) else { continue };
            self.check_status(at, &status);
            self.planner().policies.get_mut(&at).unwrap().status = status;
            self.write_status(at);
        }
        if self.planner().groups.is_some() {
            self.ask_around(&plan);
            self.direct(plan);
        } else if self.planner().handling.is_none() {
            self.set_handling(&HandlingTable { groups: plan.group_handling, ..HandlingTable::default() });
        }
    }

    fn pass(&mut self) -> Option<Plan> {
        let process = self.process.as_mut().unwrap();
        let planner = &mut process.planner;
        let decide = if planner.groups.is_some() { plan } else { planner.stale.then_some(suspend)? };
        for member in planner.groups.iter_mut().flatten().flat_map(|group| &mut group.members) {
            member.node = process.index.get(&self.fleet.find(&member.instance)).cloned();
            let overlooked = self.bug == Some(Bug::OverlooksDeadNodes);
            if let Some(node) = member.node.as_mut().filter(|it| overlooked && it.readiness == Readiness::Unreachable) {
                set_readiness(Arc::make_mut(node), Readiness::Ready, START);
            }
        }
        let mut policies: Vec<_> = planner.policies.values().cloned().collect();
        let mut nodes: Vec<_> = process.index.values().cloned().collect();
        match self.bug {
            Some(Bug::ForgetsGroups) => policies.iter_mut().for_each(|policy| policy.status.groups.clear()),
            Some(Bug::OverlooksZones) => nodes.clear(),
            _ => {}
        }
        let mut plan = decide(&vacate_core::planner::PlanInput {
            policies: &policies,
            groups: planner.groups.as_deref().unwrap_or_default(),
            nodes: &nodes,
            startup_taints: &StartupTaints::default(),
            stale: planner.stale.then_some("the groups cannot be read"),
            checks: &planner.checks,
            occupancy: &vacate_core::planner::ConsolidationResult::default(),
            gates_passed: &planner.gates_passed,
            gate_failures: &HashMap::new(),
            limits: Limits::default(),
            now: self.now,
        });
        let acts = |policy: &Policy| policy.spec.as_ref().is_ok_and(|spec| spec.mode != Mode::Observe);
        if self.bug == Some(Bug::FallsBackOnSettings) && !policies.iter().all(acts) {
            let settings = Handling { binding: true, ..Handling::default() };
            plan.handling.extend(self.fleet.machines.iter().map(|machine| (machine.id.clone(), settings)));
        }
        Some(plan)
    }

    fn write_status(&mut self, at: usize) {
        let process = self.process.as_mut().unwrap();
        let Some((ours, stored)) = process.planner.policies.get(&at).zip(self.policies.get(&at)) else { return };
        if ours.status == stored.status || !process.planner.writing.insert(at) {
            return;
        }
        let (uid, status, scope) = (ours.uid.clone(), ours.status.clone(), process.scope.handle());
        let write = move |world: &mut Self| {
            world.evidence.last_write = world.now;
            if let Some(stored) = world.policies.get_mut(&at).filter(|stored| stored.uid == uid) {
                stored.status = status;
            }
            world.policy_changed(at);
        };
        self.call(scope, write, move |world, _| _ = world.planner().writing.remove(&at));
    }

    fn set_handling(&mut self, table: &HandlingTable) {
        if self.planner().handling.replace(table.clone()).as_ref() != Some(table) {
            for at in self.process().tasks.keys().copied().collect::<Vec<_>>() {
                let Machine { id, facts, .. } = &self.fleet.machines[at];
                self.tell(at, Input::Handling(table.get(id, Some(facts)).unwrap()));
            }
        }
    }

    /// Looks at pods, and asks the gates after termination.
    fn ask_around(&mut self, plan: &Plan) {
        let scope = self.process().scope.handle();
        for (instance, _) in plan.to_check.clone() {
            let at = self.fleet.find(&instance);
            let is_held = move |world: &mut Self| world.now < world.fleet.machines[at].held_until;
            self.call(scope.clone(), is_held, move |world, held| {
                let (failed, obstacle) = (held.is_err(), held.unwrap_or(true).then(|| "a budget".into()));
                let check = Check { time: world.now, obstacle, failed };
                world.planner().checks.insert(instance, check);
            });
        }
        for call in plan.gates.clone() {
            self.call(
                scope.clone(),
                |_| call.instance_id,
                |world, passed| world.planner().gates_passed.extend(passed.ok()),
            );
        }
    }

    fn direct(&mut self, Plan { mut notices, mut directives, mut shielded, handling, group_handling, .. }: Plan) {
        let (sent, process) = (self.now, self.process.as_mut().unwrap());
        let mut unwanted = mem::replace(&mut process.planner.directed, directives.keys().cloned().collect());
        for record in process.index.values().filter_map(|node| node.stored.record()) {
            for reason in record.reasons.iter().filter(|reason| reason.stage != Stage::Ended) {
                let notice = || Notice::new(record.instance.clone(), reason.event.clone());
                match reason.event.cause {
                    Cause::Retirement(_) => drop(unwanted.insert(record.instance.clone())),
                    Cause::Replacement if !shielded.remove(&record.instance) => {
                        notices.push(Notice { withdrawn: true, ..notice() });
                    }
                    _ => {}
                }
            }
        }
        let shield = || InstanceEvent { cause: Cause::Replacement, id: sent.to_string(), sent, deadline: None };
        notices.extend(shielded.into_iter().map(|instance| Notice::new(instance, shield())));
        for instance in unwanted {
            directives.entry(instance).or_insert(Directive::Withdraw);
        }

        self.set_handling(&HandlingTable { instances: handling, groups: group_handling });
        for notice in notices {
            self.mail(self.fleet.find(&notice.instance), Input::Notice(notice, None));
        }
        for (instance, mut directive) in directives {
            if let (Some(Bug::SkipsTheWait), Directive::Proceed(mandate)) = (self.bug, &mut directive) {
                mandate.replacement_lacks = None;
            }
            self.tell(self.fleet.find(&instance), Input::Directive(Box::new(directive)));
        }
    }
}
