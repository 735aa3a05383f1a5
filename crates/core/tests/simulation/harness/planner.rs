//! The planner's driver and readers.

use std::{collections::BTreeMap, rc::Weak, sync::Arc};

use jiff::Timestamp;
use vacate_core::{
    Cache, CallResult, Config, Failure, FailureKind, InstanceId, Node, StartupTaints, TimeExt,
    case::Input,
    planner::{
        ConsolidationRequest, ConsolidationResult, GroupQuery, GroupReading, Limits, Planner, PlannerEffect,
        PlannerInput, PolicyReport, RoomFinder, RoomResult, UpcomingCapacity, consolidate,
    },
    policy::PolicyStatus,
};

use super::{Observed, Planned, Process, Scope, Service, World, place, secs};

#[derive(Default)]
pub struct Services {
    planner: Planner,
    alarm: (Option<Timestamp>, Scope),
    pub sees_policies: bool,
    query: GroupQuery,
    request: Option<ConsolidationRequest>,
    consolidation: Arc<ConsolidationResult>,
    finder: RoomFinder,
    upcoming: UpcomingCapacity,
    /// When the cache of all pods is filled, while it is kept.
    pods_known: Option<Timestamp>,
    pub statuses: BTreeMap<String, PolicyStatus>,
}

impl<M: Planned> World<M> {
    fn services(&mut self) -> &mut Services {
        &mut self.process().services
    }

    pub fn start_planner(&mut self, limits: Limits) {
        let config = Config { policies: true, rebalance_restore_after: Some(secs(40)), ..Config::default() };
        let planner = Planner::new(limits, StartupTaints::default());
        let scope = self.start(config, Services { planner, sees_policies: true, ..Services::default() });
        for at in 0..self.model.instances() {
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
    fn see_node(&self, at: usize) -> impl FnOnce(&mut Self) + use<M> {
        let Observed { node, facts: info, .. } = self.model.observe(at);
        move |world| {
            let known = &mut world.process().index.info;
            if node.is_some() {
                known.insert(at, info)
            } else {
                known.remove(&at)
            };
            let was_warned = world.process().index.nodes.get(&at).into_iter().flatten().any(|it| it.has_spot_warning());
            let is_warned = node.as_ref().is_some_and(|it| it.has_spot_warning());
            world.update_index(at, node.into_iter().collect());
            if is_warned && !was_warned && world.process.is_some() {
                world.tell_planner(PlannerInput::Warned);
            }
        }
    }

    pub fn feed_policies(&mut self) {
        let policies = self.model.policies();
        self.watch(|world| {
            let policies = world.services().sees_policies.then_some(policies);
            world.tell_planner(PlannerInput::Policies(policies));
        });
    }

    pub fn set_policy_watch(&mut self, works: bool) {
        self.process.iter_mut().for_each(|process| process.services.sees_policies = works);
        self.feed_policies();
    }

    pub fn tell_planner(&mut self, input: PlannerInput) {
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
                M::perform_for_planner(self, effect);
            }
        }
    }

    pub fn perform_for_planner(&mut self, effect: PlannerEffect) {
        let scope = self.process().scope.handle();
        match effect {
            PlannerEffect::Plan(pass) => {
                let plan = Box::new(M::run_pass(self, *pass));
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
            PlannerEffect::WatchPods(is_needed) => {
                let (now, known) = (self.now, &mut self.services().pods_known);
                *known = is_needed.then(|| known.unwrap_or(now.plus(secs(1))));
            }
            PlannerEffect::Expect(upcoming) => self.services().upcoming = upcoming,
            PlannerEffect::FindRoom => {
                self.find_room(scope, &[], |world, result| world.tell_planner(PlannerInput::Room(result)));
            }
            PlannerEffect::AskGates(gates) => {
                self.ask_for_planner(
                    |_| (),
                    |answer| PlannerInput::GatesAnswered(gates.into_iter().map(|it| (it, answer.clone())).collect()),
                );
            }
            PlannerEffect::WriteStatuses(policies) => {
                let written = policies.clone();
                self.ask_for_planner(
                    |world| M::store_statuses(world, written),
                    |answer| {
                        PlannerInput::Written(policies.into_iter().map(|it| (it, answer.clone().flatten())).collect())
                    },
                );
            }
            PlannerEffect::Statuses(statuses) => {
                statuses.values().flat_map(|status| &status.conditions).for_each(|it| self.reach(&it.reason));
                self.services().statuses = statuses;
            }
            PlannerEffect::Report(_, PolicyReport::CalledOff(_)) => self.reach("a removal was called off"),
            PlannerEffect::Check(_) => unreachable!("no policy replaces nodes"),
            PlannerEffect::Launch(_) => unreachable!("no policy has a fallback"),
            // The stories that go by prices answer for themselves.
            PlannerEffect::LookUp { .. }
            | PlannerEffect::Figures(_)
            | PlannerEffect::Cover(_)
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

    /// Answers from the cluster as it is now, by the time that it may have changed.
    pub fn find_room(
        &mut self,
        scope: Weak<()>,
        asking: &[Arc<Node>],
        then: impl FnOnce(&mut Self, CallResult<RoomResult>) + 'static,
    ) {
        let Process { services, index, .. } = self.process.as_mut().unwrap();
        let snapshot = services.pods_known.filter(|known| *known <= self.now).map(|_| self.model.snapshot().0);
        let result = services.finder.find(snapshot.as_ref(), &services.upcoming, (&index.nodes(), asking), self.now);
        let latency = self.latency();
        self.after_within(scope, latency, |world| then(world, result));
    }

    fn keep_reading(&mut self) {
        let (model, Process { services, index, scope, .. }) = (&self.model, self.process.as_ref().unwrap());
        let groups = model.groups();
        let unknown =
            groups.iter().flat_map(|group| &group.members).filter(|it| GroupReading::must_describe(it, index));
        let info = |instance: &InstanceId| Ok(Some(model.observe(place(instance)).facts));
        let described = unknown.map(|member| (member.instance.clone(), info(&member.instance))).collect();
        let reading = GroupReading { selectors: services.query.selectors.clone(), groups, described };
        let (scope, lag) = (scope.handle(), self.lag());
        self.after_within(scope.clone(), lag, |world| {
            let is_outdated = reading.selectors != world.services().query.selectors;
            world.after_within(scope, secs(if is_outdated { 0 } else { 3 }), Self::keep_reading);
            let failed = world.fails(Service::AutoScaling) || world.model.is_throttled(world.now);
            let reading = if failed { Err(Failure::new(FailureKind::Throttled, "slow down")) } else { Ok(reading) };
            world.tell_planner(PlannerInput::Groups(reading));
        });
    }

    fn keep_consolidating(&mut self) {
        let (scope, now) = (self.process().scope.handle(), self.now);
        self.after_within(scope, secs(2), Self::keep_consolidating);
        let Some(mut request) = self.services().request.clone() else { return };
        request.add_leaving(&self.process().index.nodes());
        let (snapshot, budgets) = self.model.snapshot();
        let last = &mut self.services().consolidation;
        *last = Arc::new(consolidate(&snapshot, &budgets, &request, last, now));
        let input = PlannerInput::Consolidated(Arc::clone(last));
        self.tell_planner(input);
    }
}
