//! Single situations that are too slow for an end-to-end test, and too rare for the simulation to be sure to meet.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use jiff::Timestamp;
use vacate_core::{
    Action, Cause, Config, DisruptionReason, Failure, FailureKind, Handling, Heartbeats, Hook, InstanceEvent,
    InstanceId, InstanceInfo, InstanceState, Maintenance, Node, Notice, Outcome, OwnPod, Owner, Phase, Pod, Protection,
    Readiness, Retirement, SpotAction, Stored, TEMPLATE_HASH_LABEL, TimeExt,
    case::{
        Case, DrainInput, DrainRequest, Effect, Eviction, HookAnswer, HookRequest, HookTimeouts, Input, Report,
        SurgeAnswer, SurgeRequest, SurgeVerdict,
    },
    policy::{Directive, RetirementSpec},
};

const INSTANCE: &str = "i-0abc1234";
const SPOT: Cause = Cause::SpotInterruption { action: SpotAction::Terminate };

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn at(seconds: u64) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0).plus(secs(seconds))
}

fn hook() -> Cause {
    Cause::TerminateHook(Hook { group: "workers".into(), name: "drain".into(), to_warm_pool: false })
}

fn pod(name: &str) -> Pod {
    let owner = Some(Owner { group: "apps".into(), kind: "ReplicaSet".into(), name: name.into(), uid: name.into() });
    let labels = [(TEMPLATE_HASH_LABEL.into(), "abc".into())].into();
    Pod { name: name.into(), uid: name.into(), grace: secs(30), ready: true, owner, labels, ..Pod::default() }
}

/// A case in a world that answers at once, and where a budget holds every pod.
struct Rig {
    case: Case,
    now: Timestamp,
    node: Node,
    pods: Vec<Pod>,
    facts: Option<Arc<InstanceInfo>>,
    hook_timeouts: Option<HookTimeouts>,
    /// Auto Scaling throttles all but completions, and `ReplicaSets` cannot be read.
    overloaded: bool,
    workers_busy: bool,
    room_is_slow: bool,
    effects: Vec<Effect>,
}

impl Rig {
    fn new(config: Config, pods: Vec<Pod>) -> Self {
        let facts = Arc::new(InstanceInfo { managed: true, launched: Some(at(0)), ..InstanceInfo::default() });
        let mut rig = Self {
            case: Case::new(InstanceId::parse(INSTANCE).unwrap(), Arc::new(config)),
            now: at(0),
            node: Node { provider_id: INSTANCE.into(), readiness: Readiness::Ready, ..Node::default() },
            pods,
            facts: Some(Arc::clone(&facts)),
            hook_timeouts: None,
            overloaded: false,
            workers_busy: false,
            room_is_slow: false,
            effects: Vec::new(),
        };
        rig.case.observe(Input::Remembered(facts), rig.now);
        rig.edit_node(|_| {});
        rig
    }

    fn edit_node(&mut self, edit: impl FnOnce(&mut Node)) {
        edit(&mut self.node);
        self.node.version += 1;
        self.case.observe(Input::Node(Arc::new(self.node.clone())), self.now);
    }

    fn tell(&mut self, cause: Cause, deadline: Option<Timestamp>) {
        self.tell_event(InstanceEvent { id: cause.kind().into(), cause, sent: self.now, deadline });
    }

    fn tell_event(&mut self, event: InstanceEvent) {
        self.case.observe(Input::Notice(Notice::new(InstanceId::parse(INSTANCE).unwrap(), event), None), self.now);
    }

    /// Has a roll drain the node, as the planner would.
    fn roll(&mut self, force_after: Option<Duration>) {
        let why = DisruptionReason::Drifted;
        let retirement = Retirement { policy: "workers".into(), why, phase: Phase::Queued, launch_first: false };
        self.tell(Cause::Retirement(retirement), None);
        let spec = RetirementSpec {
            group: "workers".into(),
            why,
            launch_first: false,
            replacement_lacks: None,
            confirmed: false,
            early_cordon: false,
            force_after,
            resumed: None,
            before_drain: None,
            after_drain: None,
        };
        self.case.observe(Input::Directive(Box::new(Directive::Proceed(spec))), self.now);
    }

    fn run_until(&mut self, seconds: u64) {
        let mut inputs = VecDeque::new();
        loop {
            let decision = self.case.decide(self.now);
            for effect in decision.effects {
                inputs.extend(self.answer(&effect));
                self.effects.push(effect);
            }
            if let Some(input) = inputs.pop_front() {
                self.case.observe(input, self.now);
            } else if let Some(wake) = decision.wake.filter(|wake| *wake <= at(seconds)) {
                self.now = wake;
            } else {
                self.now = at(seconds);
                return;
            }
        }
    }

    fn answer(&mut self, effect: &Effect) -> Option<Input> {
        let load = if self.overloaded { Err(Failure::new(FailureKind::Throttled, "slow down")) } else { Ok(()) };
        Some(match effect {
            Effect::Describe => Input::Described(Ok(self.facts.clone())),
            Effect::AwaitWorker if !self.workers_busy => Input::Worker,
            Effect::Patch(patch, _) => {
                self.node.version += 1;
                self.node.unschedulable = patch.unschedulable.unwrap_or(self.node.unschedulable);
                self.node.stored = patch.record.clone().map_or(Stored::Nothing, |it| Stored::Record(Arc::new(it)));
                Input::Patched(Ok(Some(Arc::new(self.node.clone()))))
            }
            Effect::Hook(hook, request) => Input::Hook(
                hook.clone(),
                match request {
                    HookRequest::Describe => HookAnswer::Described(load.map(|()| self.hook_timeouts)),
                    HookRequest::Heartbeat(_) => HookAnswer::Heartbeat(load.map(|()| true)),
                    HookRequest::Complete(_) => HookAnswer::Completed(Ok(true)),
                },
            ),
            Effect::StartDrain(..) => Input::Drain(DrainInput::Listed(Ok((self.pods.clone(), 1)))),
            Effect::Drain(DrainRequest::Evict(pod, _), _) => {
                Input::Drain(DrainInput::Evicted(Arc::clone(pod), Eviction::Budget("a budget".into())))
            }
            Effect::Drain(DrainRequest::Room(_), _) if !self.room_is_slow => {
                let held = self.pods.iter().map(|pod| (pod.to_string(), Some("a node is starting".into())));
                Input::Drain(DrainInput::Room(Ok(held.collect())))
            }
            Effect::Drain(DrainRequest::Surge(pod, SurgeRequest::Inspect), _) => {
                let verdict = SurgeAnswer::Inspected(load.map(|()| SurgeVerdict::Wanted));
                Input::Drain(DrainInput::Surge(Arc::clone(pod), verdict))
            }
            _ => return None,
        })
    }

    fn count(&self, kind: impl Fn(&Effect) -> bool) -> usize {
        self.effects.iter().filter(|effect| kind(effect)).count()
    }

    fn tried_to_evict(&self, name: &str) -> bool {
        self.count(|effect| matches!(effect, Effect::Drain(DrainRequest::Evict(pod, _), _) if pod.name == name)) > 0
    }

    /// The grace period with which a pod was deleted, if one was.
    fn stopped(&self) -> Option<Duration> {
        self.effects.iter().find_map(|effect| match effect {
            Effect::Drain(DrainRequest::Stop(_, grace), _) => Some(*grace),
            _ => None,
        })
    }

    fn reported(&self, outcome: Outcome) -> usize {
        self.count(|effect| matches!(effect, Effect::Report(Report::Outcome(it, _)) if *it == outcome))
    }
}

#[test]
fn failing_heartbeats_void_a_budget_only_once_they_persist() {
    let heartbeats = Some(Heartbeats { interval: secs(60), until: secs(7200) });
    let config = Config { heartbeats, stop_before_deadline: true, ..Config::default() };
    let mut rig = Rig::new(config, vec![Pod { grace: secs(240), ..pod("db") }]);
    rig.hook_timeouts = Some(HookTimeouts { heartbeat: secs(300), global: secs(30_000) });
    rig.tell(hook(), None);
    rig.run_until(601);

    rig.overloaded = true;
    rig.run_until(779);
    assert_eq!(rig.stopped(), None);
    rig.run_until(781);
    assert!(rig.stopped().is_some());
}

#[test]
fn a_pod_on_an_instance_that_is_shutting_down_keeps_its_grace_period() {
    let mut rig = Rig::new(Config { stop_before_deadline: true, ..Config::default() }, vec![pod("db")]);
    rig.tell(Cause::StateChange { state: InstanceState::ShuttingDown }, Some(at(0)));
    rig.run_until(1);
    assert_eq!(rig.stopped(), Some(secs(30)));
}

#[test]
fn the_wait_for_a_replacement_is_short_if_the_deadline_or_the_wish_for_one_is_unknown() {
    for (overloaded, limit) in [(false, 120), (true, 10)] {
        let mut rig = Rig::new(Config { surge_timeout: Some(secs(300)), ..Config::default() }, vec![pod("web")]);
        rig.overloaded = overloaded;
        rig.tell(hook(), None);
        rig.run_until(limit - 1);
        assert!(!rig.tried_to_evict("web"));
        rig.run_until(limit + 1);
        assert!(rig.tried_to_evict("web"));
    }
}

#[test]
fn a_wait_for_a_replacement_needs_nobody_until_a_budget_holds_a_pod() {
    let mut rig = Rig::new(Config { surge_timeout: Some(secs(300)), ..Config::default() }, vec![pod("web")]);
    rig.tell(SPOT, Some(at(120)));
    rig.run_until(30);
    assert!(rig.case.only_awaits_replacements());
    rig.run_until(100);
    assert!(rig.tried_to_evict("web") && !rig.case.only_awaits_replacements());
}

#[test]
fn the_controller_stays_until_it_knows_whether_other_pods_must_be_held() {
    let own_pod = Some(OwnPod { name: "vacate".into(), namespace: None, node: None });
    let config = Config { surge_timeout: Some(secs(300)), own_pod, ..Config::default() };
    let mut rig = Rig::new(config, vec![pod("web"), Pod { grace: secs(45), ..pod("vacate") }]);
    // While the look at its Deployment lasts, nothing else asks whether the pod has a place.
    (rig.overloaded, rig.room_is_slow) = (true, true);
    rig.case.observe(Input::Handling(Handling { wait_for_room: Some(secs(300)), ..Handling::default() }), rig.now);
    rig.tell_event(InstanceEvent { cause: SPOT, id: "1".into(), sent: at(0).minus(secs(60)), deadline: Some(at(60)) });
    rig.run_until(1);
    assert!(!rig.tried_to_evict("vacate"));
    rig.run_until(11);
    assert!(rig.tried_to_evict("vacate"));
}

#[test]
fn a_pod_is_held_for_a_slow_lookup_of_its_hooks_timeout_and_not_at_all_for_one_that_has_told_nothing() {
    // The limit of 5 s counts from a millisecond after the notice.
    for (overloaded, limit) in [(false, 0), (true, 6)] {
        let mut rig = Rig::new(Config::default(), vec![pod("web")]);
        rig.overloaded = overloaded;
        rig.case.observe(Input::Handling(Handling { wait_for_room: Some(secs(300)), ..Handling::default() }), rig.now);
        rig.tell(hook(), None);
        let evicted = (0..10).find(|second| {
            rig.run_until(*second);
            rig.tried_to_evict("web")
        });
        assert_eq!(evicted, Some(limit));
        let says_why = |effect: &Effect| matches!(effect, Effect::Report(Report::NoRoom(_, why)) if why == "nothing tells when the instance goes");
        assert_eq!(rig.count(says_why), 1);
    }
}

#[test]
fn a_hooks_message_corrects_the_time_that_the_sweep_estimated() {
    let mut rig = Rig::new(Config::default(), vec![pod("db")]);
    rig.hook_timeouts = Some(HookTimeouts { heartbeat: secs(300), global: secs(30_000) });
    rig.run_until(60);
    rig.tell_event(InstanceEvent {
        cause: hook(),
        id: format!("{}60", InstanceEvent::SWEPT),
        sent: at(0),
        deadline: None,
    });
    rig.tell(hook(), None);
    rig.run_until(61);
    assert_eq!(rig.case.record().reasons[0].event.deadline, Some(at(360)));
}

#[test]
fn the_wait_for_a_worker_uses_up_neither_the_order_nor_the_time_for_which_a_blocked_drain_keeps_it() {
    let mut rig = Rig::new(Config::default(), vec![pod("app"), Pod { critical: true, ..pod("dns") }]);
    let freed = |rig: &Rig| rig.count(|effect| matches!(effect, Effect::FreeWorker));
    rig.workers_busy = true;
    rig.tell(Cause::Rebalance, None);
    rig.run_until(200);

    rig.case.observe(Input::Worker, rig.now);
    rig.run_until(319);
    assert_eq!((rig.tried_to_evict("app"), rig.tried_to_evict("dns"), freed(&rig)), (true, false, 0));
    rig.run_until(321);
    assert_eq!((rig.tried_to_evict("dns"), freed(&rig)), (true, 1));
}

#[test]
fn a_hook_stops_waiting_for_a_worker_when_its_heartbeats_end() {
    let heartbeats = Some(Heartbeats { interval: secs(60), until: secs(600) });
    let mut rig = Rig::new(Config { heartbeats, ..Config::default() }, vec![pod("app")]);
    rig.workers_busy = true;
    rig.tell(hook(), None);
    rig.run_until(599);
    assert!(!rig.tried_to_evict("app"));
    rig.run_until(601);
    assert!(rig.tried_to_evict("app"));
}

#[test]
fn two_processes_that_heard_different_notices_come_to_one_record() {
    let mut rigs = [(Cause::Rebalance, 0), (SPOT, 3)].map(|(cause, heard)| {
        let mut rig = Rig::new(Config::default(), vec![]);
        rig.run_until(heard);
        rig.tell(cause, None);
        rig.run_until(5);
        rig
    });
    for (second, (reader, writer)) in (6..).zip([(0, 1), (1, 0)].repeat(3)) {
        let stored = rigs[writer].node.stored.clone();
        rigs[reader].edit_node(|node| node.stored = stored);
        rigs[reader].run_until(second);
    }
    assert_eq!(rigs[0].case.record().reasons.len(), 2);
    assert_eq!(rigs[0].case.record(), rigs[1].case.record());
}

#[test]
fn a_disagreement_about_the_record_costs_one_write_a_second() {
    let mut rig = Rig::new(Config::default(), vec![pod("app")]);
    rig.tell(Cause::Rebalance, None);
    rig.run_until(5);
    let mut theirs = rig.case.record().clone();
    theirs.waiting_for = Some("a free worker".into());
    rig.effects.clear();
    for _ in 0..10 {
        rig.edit_node(|node| node.stored = Stored::Record(Arc::new(theirs.clone())));
        rig.run_until(5);
    }
    assert_eq!(rig.count(|effect| matches!(effect, Effect::Patch(..))), 1);
}

#[test]
fn an_instance_that_ec2_misses_counts_as_terminated_only_when_it_is_no_longer_new() {
    let mut rig = Rig::new(Config::default(), vec![pod("db")]);
    let completed = |rig: &Rig| rig.count(|effect| matches!(effect, Effect::Hook(_, HookRequest::Complete(_))));
    rig.facts = None;
    rig.tell(hook(), None);
    rig.run_until(290);
    assert_eq!(completed(&rig), 0);
    rig.run_until(330);
    assert_eq!(completed(&rig), 1);
}

#[test]
fn maintenance_is_presumed_over_only_if_it_has_a_real_end_and_ec2_does_not_list_it() {
    for (end, ec2_event_id, stays_marked) in [(600, None, true), (900, Some("event"), true), (900, None, false)] {
        let mut rig = Rig::new(Config::default(), vec![]);
        let ec2_event_id = ec2_event_id.map(String::from);
        let maintenance = Maintenance { end: Some(at(end)), ec2_event_id, ..Maintenance::default() };
        rig.tell(Cause::ScheduledChange(maintenance.clone()), Some(at(600)));
        rig.run_until(7200);
        assert_eq!(rig.node.unschedulable, stays_marked, "{maintenance:?}");
    }
}

#[test]
fn a_node_that_was_put_back_to_work_has_its_next_drain_reported_afresh() {
    let mut rig = Rig::new(Config::default(), vec![]);
    rig.tell(Cause::Rebalance, None);
    rig.run_until(10);
    assert_eq!(rig.reported(Outcome::Drained), 1);

    rig.edit_node(|node| node.unschedulable = false);
    rig.pods.push(pod("db"));
    rig.run_until(1000);
    rig.tell(SPOT, Some(at(1120)));
    rig.run_until(1121);
    assert_eq!(rig.case.record().marked, Some(at(1000)));
    assert_eq!(rig.reported(Outcome::Missed), 1);
}

#[test]
fn a_node_that_was_put_back_to_work_waits_for_its_volumes_afresh() {
    let mut rig = Rig::new(Config { volume_timeout: Some(secs(60)), ..Config::default() }, vec![]);
    let completed = |rig: &Rig| rig.count(|effect| matches!(effect, Effect::Hook(_, HookRequest::Complete(_))));
    rig.edit_node(|node| node.has_volumes = true);
    rig.tell(Cause::Rebalance, None);
    rig.run_until(10);

    // The volume may be that of a pod which came and went since, and of which the next drain sees nothing.
    rig.edit_node(|node| node.unschedulable = false);
    rig.run_until(1000);
    rig.tell(hook(), None);
    rig.run_until(1059);
    assert_eq!(completed(&rig), 0);
    rig.run_until(1061);
    assert_eq!(completed(&rig), 1);
}

fn with_policies(pods: Vec<Pod>) -> Rig {
    Rig::new(Config { policies: true, ..Config::default() }, pods)
}

#[test]
fn a_forced_drain_that_ran_out_while_no_process_ran_still_stops_the_pods() {
    let (mut first, mut second) = (with_policies(vec![pod("db")]), with_policies(vec![pod("db")]));
    first.roll(Some(secs(600)));
    first.run_until(10);

    second.now = at(1000);
    second.edit_node(|node| *node = first.node.clone());
    second.run_until(2000);
    second.roll(Some(secs(600)));
    let terminations = |rig: &Rig| rig.count(|effect| matches!(effect, Effect::Group(_)));
    second.run_until(2059);
    assert_eq!((second.stopped(), terminations(&second)), (Some(secs(30)), 0));
    second.run_until(2061);
    assert_eq!(terminations(&second), 1);
}

#[test]
fn a_roll_leaves_a_protected_pod_in_spite_of_a_cordon_and_until_its_time_runs_out() {
    let protection = Some(Protection { annotation: "vacate.dev/do-not-disrupt", until: Timestamp::MAX });
    for force_after in [None, Some(secs(600))] {
        let mut rig = with_policies(vec![Pod { protection: protection.clone(), ..pod("job") }]);
        rig.case.observe(Input::Handling(Handling { rebalance: Action::Cordon, ..Handling::default() }), rig.now);
        rig.roll(force_after);
        rig.tell(Cause::Rebalance, None);
        rig.run_until(470);
        assert!(rig.node.unschedulable && !rig.tried_to_evict("job"));
        rig.run_until(490);
        assert_eq!(rig.tried_to_evict("job"), force_after.is_some());
    }
}
