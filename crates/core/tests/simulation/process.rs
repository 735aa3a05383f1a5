//! The controller's process, as the binary has it: the Node index, the intake, the sweep and the task around the case.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use vacate_core::{
    Cause, Config, Hook, InstanceEvent, InstanceInfo, Node, Notice, OwnPod, Reason, Stage, TimeExt,
    case::{Case, Disposition, Input, Ticket},
};

use crate::{
    Bug,
    cloud::{GROUP, OUR_HOOKS, instance},
    cluster::NODE,
    pods::CONTROLLER_POD,
    rules::Rule,
    scenario::{Service, pick},
    trace::Brief,
    world::{LAG, Scope, World, secs},
};

const SWEEP_INTERVAL: Duration = secs(30);
/// A case may need a few decisions to come to rest, but no more.
const MAX_DECISIONS_AT_ONCE: u8 = 10;

pub struct Process {
    pub started: Timestamp,
    pub task: Option<Task>,
    scope: Scope,
    config: Arc<Config>,
    /// Newest first.
    index: Vec<Arc<Node>>,
    deleted: BTreeSet<String>,
    knows_of_takeover: bool,
    /// When the last change that is under way to the index will arrive.
    index_fed: Timestamp,
    inventory: Option<Arc<InstanceInfo>>,
    known_hooks: BTreeSet<String>,
}

pub struct Task {
    case: Case,
    /// The message behind each ticket.
    claims: BTreeMap<Ticket, u64>,
    wake: Option<Timestamp>,
    alarm: Scope,
    // Calls in flight, in the groups in which they are cancelled.
    pub calls: Scope,
    pub patch: Scope,
    pub drain: Scope,
    pub worker: Scope,
    /// By node: the pod watch, and when the last event that is under way on it will arrive.
    pub watches: BTreeMap<String, (Scope, Timestamp)>,
}

impl World {
    pub fn start_process(&mut self) {
        self.note(format_args!("the controller starts"));
        let own_pod = self.hosts_controller().then(|| OwnPod {
            name: CONTROLLER_POD.into(),
            namespace: None,
            node: Some(NODE.into()),
        });
        self.timeline.resumed = self.now;
        let named = OUR_HOOKS.iter().filter(|_| self.scenario.hooks_named);
        self.process = Some(Process {
            started: self.now,
            task: None,
            scope: Scope::default(),
            config: Arc::new(Config { own_pod, ..self.scenario.config.clone() }),
            known_hooks: named.map(ToString::to_string).collect(),
            index: Vec::new(),
            deleted: BTreeSet::new(),
            knows_of_takeover: false,
            index_fed: self.now,
            inventory: (self.cluster.node.is_some() && !self.fails(Service::Ec2)).then(|| self.describe_instance()),
        });
        let scope = self.process.as_ref().unwrap().scope.handle();
        self.after_within(scope, LAG, Self::refresh_inventory);
        self.update_index(self.cluster.nodes().cloned().collect());
    }

    pub fn crash(&mut self) {
        let Some(process) = self.process.take() else { return };
        self.note(format_args!("the controller dies"));
        process.task.into_iter().flat_map(|task| task.claims.into_values()).for_each(|id| self.release(id));
        let downtime = secs(pick(&mut self.rng, &[1, 1, 3, 10, 70]));
        self.evidence.disturbed = self.evidence.disturbed.max(self.now.plus(downtime));
        self.after(downtime, Self::start_process);
    }

    pub fn task(&mut self) -> Option<&mut Task> {
        self.process.as_mut()?.task.as_mut()
    }

    pub fn feed_index(&mut self) {
        let Some(last) = self.process.as_ref().map(|process| process.index_fed) else { return };
        let (lag, nodes) = (self.lag_behind(last), self.cluster.nodes().cloned().collect());
        let process = self.process.as_mut().unwrap();
        process.index_fed = self.now.plus(lag);
        let scope = process.scope.handle();
        self.after_within(scope, lag, |world| world.update_index(nodes));
    }

    fn update_index(&mut self, mut nodes: Vec<Arc<Node>>) {
        if self.knows_of_takeover() {
            return;
        }
        nodes.retain(|node| node.name == NODE || self.bug != Some(Bug::SeesOneNode));
        let process = self.process.as_mut().unwrap();
        let before = std::mem::replace(&mut process.index, nodes.clone());
        let scope = process.scope.handle();
        for node in before.iter().filter(|node| nodes.iter().all(|other| other.uid != node.uid)) {
            if self.bug == Some(Bug::ForgetsDeletedNodes) {
                self.tell(Input::NodeReassigned(node.name.clone()));
            } else if let Some(process) = &mut self.process {
                process.deleted.insert(node.name.clone());
                self.tell(Input::NodeDeleted { uid: node.uid.clone() });
            }
        }
        for node in nodes.into_iter().filter(|node| !before.contains(node)) {
            let before = before.iter().find(|before| before.uid == node.uid);
            if before.is_some_and(|before| before.boot_id != node.boot_id) {
                self.after_within(scope.clone(), Duration::from_millis(250), Self::refresh_inventory);
            }
            if node.stored.record().is_some()
                && before.is_none_or(|before| before.stored != node.stored)
                && self.process.is_some()
            {
                self.mail(Input::Node(node), None);
            } else {
                self.tell(Input::Node(node));
            }
        }
    }

    fn refresh_inventory(&mut self) {
        if self.fails(Service::Ec2) {
            let scope = self.process.as_ref().unwrap().scope.handle();
            return self.after_within(scope, secs(2), Self::refresh_inventory);
        }
        self.find_takeover();
    }

    /// Whoever asks EC2 about the instance also learns who has its Node.
    pub fn find_takeover(&mut self) {
        let is_news = self.cluster.taken_over.is_some() && self.bug != Some(Bug::TrustsProviderId);
        let Some(process) = self.process.as_mut().filter(|process| is_news && !process.knows_of_takeover) else {
            return;
        };
        (process.knows_of_takeover, process.index, process.inventory) = (true, Vec::new(), None);
        self.tell(Input::NodeReassigned(NODE.into()));
    }

    pub fn knows_of_takeover(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.knows_of_takeover)
    }

    /// Gives news to the case, if it is open.
    fn tell(&mut self, input: Input) {
        if self.task().is_some() {
            self.mail(input, None);
        }
    }

    pub fn receive(&mut self, message: u64, notice: Notice) {
        self.message_received(&notice);
        let hook = notice.event.cause.terminate_hook().map(|hook| hook.name.clone());
        self.process.as_mut().unwrap().known_hooks.extend(hook);
        if self.bug == Some(Bug::DeletesOnReceipt) {
            self.delete_message(message);
        }
        let ticket = Ticket(self.serial());
        self.mail(Input::Notice(notice, Some(ticket)), Some((ticket, message)));
    }

    pub fn settle(&mut self, ticket: Ticket, disposition: Disposition) {
        self.reach(disposition.name());
        match self.task().and_then(|task| task.claims.remove(&ticket)) {
            None => self.require(Rule::SettleOnce, false, "a ticket is settled twice"),
            Some(message) if disposition.deletes_message() => self.delete_message(message),
            Some(message) => self.release(message),
        }
    }

    /// Gives news to the case, which is opened if need be.
    fn mail(&mut self, input: Input, claim: Option<(Ticket, u64)>) {
        if matches!(input, Input::Notice(..)) {
            self.timeline.told.get_or_insert(self.now);
        }
        let process = self.process.as_mut().unwrap();
        let task = process.task.get_or_insert_with(|| {
            let mut case = Case::new(instance(), Arc::clone(&process.config));
            for node in process.index.iter().rev().cloned() {
                case.observe(Input::Node(node), self.now);
            }
            case.observe(Input::Orphans(Ok(process.deleted.iter().cloned().collect())), self.now);
            let (claims, wake, alarm, calls, patch, drain, worker, watches) = Default::default();
            Task { case, claims, wake, alarm, calls, patch, drain, worker, watches }
        });
        if let Some(facts) = process.inventory.clone() {
            task.case.observe(Input::Remembered(facts), self.now);
        }
        task.claims.extend(claim);
        self.observe(input);
    }

    pub fn observe(&mut self, input: Input) {
        self.note(format_args!("  <- {}", Brief(&input)));
        let now = self.now;
        self.task().unwrap().case.observe(input, now);
        // Inputs may pile up before the task gets to run.
        if self.chance(10) { self.set_alarm(Some(now.plus(Duration::from_millis(20)))) } else { self.decide() }
    }

    fn decide(&mut self) {
        let now = self.now;
        for _ in 0..MAX_DECISIONS_AT_ONCE {
            let decision = self.task().unwrap().case.decide(now);
            for (at, effect) in decision.effects.into_iter().enumerate() {
                if !self.is_calm() && self.chance(self.scenario.crash_percent) {
                    if at > 0 {
                        self.reach("a crash fell between two effects");
                    }
                    return self.crash();
                }
                self.perform(effect);
            }
            if decision.closed {
                self.note(format_args!("the case closes"));
                let task = self.process.as_mut().unwrap().task.take().unwrap();
                return self.require(Rule::SettleOnce, task.claims.is_empty(), "a case closes with a ticket in hand");
            }
            if decision.wake.is_none_or(|wake| wake > now) {
                return self.set_alarm(decision.wake);
            }
        }
        self.require(Rule::ComeToRest, false, "the case spins");
    }

    fn set_alarm(&mut self, wake: Option<Timestamp>) {
        let task = self.task().unwrap();
        if std::mem::replace(&mut task.wake, wake) == wake {
            return;
        }
        task.alarm = Scope::default();
        let alarm = task.alarm.handle();
        if let Some(wake) = wake {
            self.after_within(alarm, wake.elapsed_since(self.now), Self::decide);
        }
    }

    /// Sweeps for as long as there may be anything to find, so that a schedule can end.
    pub fn keep_sweeping(&mut self) {
        let parked = scale_ins(self.cluster.node.as_deref()).any(Reason::keeps_cordoned) && !self.cloud.leaving;
        if parked || self.cloud.is_terminating_wait() {
            self.sometime(20..SWEEP_INTERVAL.as_secs(), |world| {
                if !world.fails(Service::AutoScaling) {
                    world.sweep();
                }
                world.keep_sweeping();
            });
        }
    }

    fn sweep(&mut self) {
        let Some(process) = self.process.as_ref().filter(|process| !process.index.is_empty()) else { return };
        let (now, long_ago) = (self.now, self.now.minus(SWEEP_INTERVAL));
        let notice = |cause| {
            Notice::new(
                instance(),
                InstanceEvent { cause, id: format!("sweep-{}", now.as_second()), sent: now, deadline: None },
            )
        };
        let recorded = || scale_ins(process.index.first().map(Arc::as_ref));
        let current = || recorded().filter(|reason| reason.keeps_cordoned() || reason.since > long_ago);
        let mut notices = Vec::new();
        if self.cloud.is_terminating_wait() {
            if process.known_hooks.is_empty() && current().next().is_none() {
                notices.push(notice(Cause::ScaleIn));
            }
            for name in &process.known_hooks {
                if !current().any(|reason| reason.event.cause.terminate_hook().is_some_and(|hook| hook.name == *name)) {
                    let hook = Hook { group: GROUP.into(), name: name.clone(), to_warm_pool: false };
                    notices.push(notice(Cause::TerminateHook(hook)));
                }
            }
        } else if !self.cloud.leaving
            && self.cloud.actions.is_empty()
            && recorded().any(|reason| reason.stage == Stage::Settled && reason.since < long_ago)
        {
            notices.push(Notice { withdrawn: true, ..notice(Cause::ScaleIn) });
        }
        for notice in notices {
            if self.process.is_some() {
                if notice.event.cause.terminate_hook().is_some() {
                    self.reach("the sweep found a hook");
                }
                self.mail(Input::Notice(notice, None), None);
            }
        }
    }
}

fn scale_ins(node: Option<&Node>) -> impl Iterator<Item = &Reason> {
    let reasons = node.and_then(|node| node.stored.record()).into_iter().flat_map(|record| &record.reasons);
    reasons.filter(|reason| matches!(reason.event.cause, Cause::TerminateHook(_) | Cause::ScaleIn))
}
