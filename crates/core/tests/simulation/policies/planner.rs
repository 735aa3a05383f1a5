//! The planner's driver and readers.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use vacate_core::{
    Config, Failure, FailureKind, Handling, InstanceId, Readiness, StartupTaints, TimeExt,
    case::Input,
    planner::{
        Check, ConsolidationRequest, ConsolidationResult, GroupQuery, GroupReading, Limits, Pass, Plan, Planner,
        PlannerEffect, PlannerInput, PolicyReport, consolidate,
    },
    policy::{Mode, Policy, PolicyStatus},
};

use super::{Bug, World, fleet::set_readiness, scenario::POLICIES};
use crate::harness::{Process, START, Scope, Service, place, secs};

#[derive(Default)]
pub struct Services {
    planner: Planner,
    alarm: (Option<Timestamp>, Scope),
    pub sees_policies: bool,
    query: GroupQuery,
    request: Option<ConsolidationRequest>,
    consolidation: Arc<ConsolidationResult>,
    pub statuses: BTreeMap<String, PolicyStatus>,
}

impl World {
    fn services(&mut self) -> &mut Services {
        &mut self.process().services
    }

    pub fn start_process(&mut self) {
        let config = Config { policies: true, rebalance_restore_after: Some(secs(40)), ..Config::default() };
        let planner = Planner::new(Limits::default(), StartupTaints::default());
        let scope = self.start(config, Services { planner, sees_policies: true, ..Services::default() });
        for at in 0..self.model.fleet.machines.len() {
            if scope.strong_count() > 0 {
                self.see_node(at)(self);
            }
        }
        self.feed_policies();
        self.after_within(scope.clone(), secs(0), Self::keep_reading);
        self.after_within(scope, secs(0), Self::keep_consolidating);
    }

    pub fn feed_index(&mut self, at: usize) {
        self.watch(self.see_node(at));
    }

    /// The step that gives the index a Node as it is now. The inventory has an instance while that has a Node.
    fn see_node(&self, at: usize) -> impl FnOnce(&mut Self) + use<> {
        let machine = &self.model.fleet.machines[at];
        let (node, info) = (machine.node.clone(), Arc::clone(&machine.facts));
        move |world| {
            let known = &mut world.process().index.info;
            if node.is_some() {
                known.insert(at, info)
            } else {
                known.remove(&at)
            };
            world.update_index(at, node.into_iter().collect());
        }
    }

    pub fn feed_policies(&mut self) {
        let policies = self.model.stored.values().cloned().collect();
        self.watch(|world| {
            let policies = world.services().sees_policies.then_some(policies);
            world.tell_planner(PlannerInput::Policies(policies));
        });
    }

    pub fn set_policy_watch(&mut self, works: bool) {
        self.process.iter_mut().for_each(|process| process.services.sees_policies = works);
        self.feed_policies();
    }

    fn tell_planner(&mut self, input: PlannerInput) {
        let now = self.now;
        let Process { services, index, .. } = self.process();
        services.planner.observe(input, index, now);
        self.decide_plans();
    }

    fn decide_plans(&mut self) {
        let now = self.now;
        let Process { services, index, scope, .. } = self.process();
        let ((effects, wake), scope) = (services.planner.decide(index, now), scope.handle());
        if let Some(time) = wake.filter(|_| services.alarm.0 != wake) {
            services.alarm = (wake, Scope::default());
            let alarm = services.alarm.1.handle();
            self.after_within(alarm, time.elapsed_since(now), Self::decide_plans);
        }
        for effect in effects {
            if scope.strong_count() > 0 {
                self.perform_for_planner(effect);
            }
        }
    }

    fn perform_for_planner(&mut self, effect: PlannerEffect) {
        let scope = self.process().scope.handle();
        match effect {
            PlannerEffect::Plan(pass) => {
                let plan = Box::new(self.run_pass(*pass));
                self.after_within(scope, secs(1) / 100, |world| world.tell_planner(PlannerInput::Planned(Some(plan))));
            }
            PlannerEffect::Notify(notice) => self.mail(place(&notice.instance), Input::Notice(notice, None)),
            PlannerEffect::Direct(instance, directive) => self.tell(place(&instance), Input::Directive(directive)),
            PlannerEffect::Handle(table) => {
                if self.process().handling.replace(table) != self.process().handling {
                    for at in self.process().tasks.keys().copied().collect::<Vec<_>>() {
                        if self.task(at).is_some() {
                            self.decide(at);
                        }
                    }
                }
            }
            PlannerEffect::FindPolicies => self.ask_for_planner(|_| true, PlannerInput::PoliciesFound),
            PlannerEffect::ReadGroups(query) => self.services().query = query,
            PlannerEffect::Consolidate(request) => self.services().request = request,
            PlannerEffect::Check(nodes) => nodes.into_iter().for_each(|(instance, ..)| self.check_pods(instance)),
            PlannerEffect::AskGates(gates) => {
                self.ask_for_planner(
                    |_| (),
                    |answer| PlannerInput::GatesAnswered(gates.into_iter().map(|it| (it, answer.clone())).collect()),
                );
            }
            PlannerEffect::WriteStatuses(policies) => {
                let written = policies.clone();
                self.ask_for_planner(
                    |world| world.store_statuses(written),
                    |answer| PlannerInput::Written(policies.into_iter().map(|it| (it, answer.clone())).collect()),
                );
            }
            PlannerEffect::Statuses(statuses) => {
                statuses.values().flat_map(|status| &status.conditions).for_each(|it| self.reach(&it.reason));
                self.services().statuses = statuses;
            }
            PlannerEffect::Report(_, PolicyReport::CalledOff(_)) => self.reach("a removal was called off"),
            PlannerEffect::Expect(_) | PlannerEffect::FindRoom | PlannerEffect::Launch(_) => {
                unreachable!("no policy has capacity")
            }
            PlannerEffect::Cover(_)
            | PlannerEffect::WatchPods(_)
            | PlannerEffect::Busy(_)
            | PlannerEffect::Report(..) => {}
        }
    }

    fn ask_for_planner<T: 'static>(
        &mut self,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        input: impl FnOnce(Result<T, Failure>) -> PlannerInput + 'static,
    ) {
        let scope = self.process().scope.handle();
        self.call(scope, Service::Kubernetes, serve, |world, answer| world.tell_planner(input(answer)));
    }

    /// Runs the real pass on what the planted bug, if any, makes of its input.
    fn run_pass(&mut self, mut pass: Pass) -> Plan {
        match self.bug {
            Some(Bug::OverlooksDeadNodes) => {
                let nodes =
                    pass.groups.iter_mut().flat_map(|group| &mut group.members).filter_map(|it| it.node.as_mut());
                let dead = nodes.filter(|node| node.readiness == Readiness::Unreachable);
                dead.for_each(|node| set_readiness(Arc::make_mut(node), Readiness::Ready, START));
            }
            Some(Bug::ForgetsGroups) => pass.policies.iter_mut().for_each(|policy| policy.status.groups.clear()),
            Some(Bug::OverlooksZones) => pass.nodes.clear(),
            Some(Bug::OverlooksMinimum) => pass.groups.iter_mut().for_each(|group| group.min = 0),
            _ => {}
        }
        let mut plan = pass.run();
        let acts = |policy: &Policy| policy.spec.as_ref().is_ok_and(|spec| spec.mode != Mode::Observe);
        if self.bug == Some(Bug::FallsBackOnSettings) && !pass.policies.iter().all(acts) {
            let settings = Handling { binding: true, ..Handling::default() };
            plan.handling.extend(self.model.fleet.machines.iter().map(|machine| (machine.id.clone(), settings)));
        }
        for policy in pass.policies.iter().filter(|it| plan.statuses[&it.name] != it.status) {
            self.check_status(
                POLICIES.iter().position(|name| *name == policy.name).unwrap(),
                &plan.statuses[&policy.name],
            );
        }
        plan
    }

    fn store_statuses(&mut self, policies: Vec<Policy>) {
        self.model.evidence.last_write = self.now;
        for policy in policies {
            if let Some((&at, stored)) = self.model.stored.iter_mut().find(|(_, stored)| stored.uid == policy.uid) {
                stored.status = policy.status;
                self.policy_changed(at);
            }
        }
        self.feed_policies();
    }

    fn check_pods(&mut self, instance: InstanceId) {
        let (scope, at) = (self.process().scope.handle(), place(&instance));
        let is_held = move |world: &mut Self| world.now < world.model.fleet.machines[at].held_until;
        self.call(scope.clone(), Service::Kubernetes, is_held, move |world, held| {
            let (failed, obstacle) = (held.is_err(), held.unwrap_or(true).then(|| "a budget".into()));
            let check = Check { time: world.now, obstacle, failed };
            world.after_within(scope, secs(1) / 4, |world| {
                world.tell_planner(PlannerInput::Checked(vec![(instance, check)]));
            });
        });
    }

    fn keep_reading(&mut self) {
        let (model, Process { services, index, scope, .. }) = (&self.model, self.process.as_ref().unwrap());
        let groups: Vec<_> =
            (0..model.scenario.sizes.len()).map(|at| model.fleet.describe(at, &model.scenario)).collect();
        let unknown =
            groups.iter().flat_map(|group| &group.members).filter(|it| GroupReading::must_describe(it, index));
        let info = |instance: &InstanceId| Ok(Some(Arc::clone(&model.fleet.machines[place(instance)].facts)));
        let described = unknown.map(|member| (member.instance.clone(), info(&member.instance))).collect();
        let reading = GroupReading { selectors: services.query.selectors.clone(), groups, described };
        let (scope, lag) = (scope.handle(), self.lag());
        self.after_within(scope.clone(), lag, |world| {
            let is_outdated = reading.selectors != world.services().query.selectors;
            world.after_within(scope, secs(if is_outdated { 0 } else { 3 }), Self::keep_reading);
            let failed = world.fails(Service::AutoScaling) || world.now < world.model.throttled_until;
            let reading = if failed { Err(Failure::new(FailureKind::Throttled, "slow down")) } else { Ok(reading) };
            world.tell_planner(PlannerInput::Groups(reading));
        });
    }

    fn keep_consolidating(&mut self) {
        let (scope, now) = (self.process().scope.handle(), self.now);
        self.after_within(scope, secs(2), Self::keep_consolidating);
        let Some(request) = self.services().request.clone() else { return };
        let snapshot = self.model.fleet.snapshot();
        let last = &mut self.services().consolidation;
        *last = Arc::new(consolidate(&snapshot, &[], &request, last, now));
        let input = PlannerInput::Consolidated(Arc::clone(last));
        self.tell_planner(input);
    }
}
