//! The task around [`plan`], as the binary has it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    sync::Arc,
};

use vacate_core::{
    Cause, Event, InstanceId, Notice, Readiness, Stage,
    case::Input,
    policy::{self, Check, Directive, Group, Handling, Limits, Plan, Policy, plan},
};

use crate::{
    Bug,
    fleet::set_readiness,
    world::{START, World, secs},
};

#[derive(Default)]
pub struct Planner {
    /// As last watched, with the status of the last pass.
    pub policy: Option<Policy>,
    /// As last read.
    group: Option<Group>,
    stale: bool,
    checks: HashMap<InstanceId, Check>,
    gates_passed: HashSet<InstanceId>,
    directed: BTreeSet<InstanceId>,
    handling: Option<HashMap<InstanceId, Handling>>,
    is_writing: bool,
}

impl Planner {
    pub fn new(policy: Option<Policy>) -> Self {
        Self { policy, ..Self::default() }
    }

    pub fn handling(&self, instance: &InstanceId) -> Option<Handling> {
        Some(self.handling.as_ref()?.get(instance).copied().unwrap_or_default())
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

    pub fn feed_policy(&mut self) {
        self.evidence.disturbed = self.now;
        let mut policy = self.policy.clone();
        self.watch(move |world| {
            let known = &mut world.planner().policy;
            if let Some((policy, known)) = policy.as_mut().zip(known.take()).filter(|(new, old)| new.uid == old.uid) {
                policy.status = known.status;
            }
            *known = policy;
        });
    }

    fn keep_reading(&mut self) {
        let (group, scope, lag) = (self.fleet.describe(), self.process().scope.handle(), self.lag());
        self.after_within(scope.clone(), lag, |world| {
            let failed = world.unlucky();
            let planner = world.planner();
            planner.stale = failed;
            planner.group = if failed { planner.group.take() } else { Some(group) };
            world.after_within(scope, secs(3), Self::keep_reading);
        });
    }

    fn keep_planning(&mut self) {
        let scope = self.process().scope.handle();
        self.after_within(scope, secs(1), Self::keep_planning);
        let Some(mut plan) = self.pass() else { return };
        if let Some((_, status)) = plan.statuses.pop_first() {
            self.check_status(&status);
            self.planner().policy.as_mut().unwrap().status = status;
            self.write_status();
        }
        self.ask_around(&plan);
        self.direct(plan);
    }

    fn pass(&mut self) -> Option<Plan> {
        let process = self.process.as_mut().unwrap();
        let planner = &mut process.planner;
        for member in &mut planner.group.as_mut()?.members {
            member.node = process.index.get(&self.fleet.find(&member.instance)).cloned();
            let overlooked = self.bug == Some(Bug::OverlooksDeadNodes);
            if let Some(node) = member.node.as_mut().filter(|it| overlooked && it.readiness == Readiness::Unreachable) {
                set_readiness(Arc::make_mut(node), Readiness::Ready, START);
            }
        }
        Some(plan(&policy::World {
            policies: planner.policy.as_slice(),
            groups: planner.group.as_slice(),
            stale: planner.stale.then_some("the groups cannot be read"),
            checks: &planner.checks,
            occupancy: &policy::Occupancy::default(),
            gates_passed: &planner.gates_passed,
            limits: Limits::default(),
            now: self.now,
        }))
    }

    fn write_status(&mut self) {
        let process = self.process.as_mut().unwrap();
        let Some((ours, stored)) = process.planner.policy.as_ref().zip(self.policy.as_ref()) else { return };
        if ours.status == stored.status || mem::replace(&mut process.planner.is_writing, true) {
            return;
        }
        let (uid, status, scope) = (ours.uid.clone(), ours.status.clone(), process.scope.handle());
        let write = move |world: &mut Self| {
            world.evidence.last_write = world.now;
            if let Some(stored) = world.policy.as_mut().filter(|stored| stored.uid == uid) {
                stored.status = status;
            }
        };
        self.call(scope, write, |world, _| world.planner().is_writing = false);
    }

    /// Looks at pods, and asks the gates after termination.
    fn ask_around(&mut self, plan: &Plan) {
        let scope = self.process().scope.handle();
        for (instance, _) in plan.to_check.clone() {
            let at = self.fleet.find(&instance);
            let is_held = move |world: &mut Self| world.now < world.fleet.machines[at].held_until;
            self.call(scope.clone(), is_held, move |world, held| {
                let check = Check { time: world.now, obstacle: held.unwrap_or(true).then(|| "a budget".into()) };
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

    fn direct(&mut self, Plan { mut notices, mut directives, mut shielded, handling, .. }: Plan) {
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
        let shield = || Event { cause: Cause::Replacement, id: sent.to_string(), sent, deadline: None };
        notices.extend(shielded.into_iter().map(|instance| Notice::new(instance, shield())));
        for instance in unwanted {
            directives.entry(instance).or_insert(Directive::Withdraw);
        }

        if process.planner.handling.replace(handling.clone()).as_ref() != Some(&handling) {
            for at in process.tasks.keys().copied().collect::<Vec<_>>() {
                self.tell(at, Input::Handling(handling.get(&self.fleet.machines[at].id).copied().unwrap_or_default()));
            }
        }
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
