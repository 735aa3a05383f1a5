//! The controller's process, as the binary has it: the Node index and a task around each case.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Weak,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use vacate_core::{
    Cache, CallResult, Config, InstanceId, InstanceInfo, LOAD_BALANCER_LABEL_VALUE, Node, Patch, Record, Stored,
    TimeExt,
    case::{Case, Input, Ticket},
    history::Recorder,
    planner::HandlingTable,
};

use super::{Model, Scope, Service, World, trace::Brief, world::CommonRule};

/// A case may need a decision for each step of a retirement to come to rest, but no more.
const MAX_DECISIONS_AT_ONCE: u8 = 20;

pub fn instance(at: usize) -> InstanceId {
    InstanceId::parse(&format!("i-{at:08}")).unwrap()
}

pub fn place(instance: &InstanceId) -> usize {
    instance.as_str()[2..].parse().unwrap()
}

pub fn apply(patch: &Patch, node: &mut Node) {
    node.unschedulable = patch.unschedulable.unwrap_or(node.unschedulable);
    node.scale_down_disabled = patch.scale_down_disabled.unwrap_or(node.scale_down_disabled);
    node.taints = patch.taints.as_ref().unwrap_or(&node.taints).clone();
    if let Some(present) = patch.load_balancer_label {
        node.load_balancer_label = present.then(|| LOAD_BALANCER_LABEL_VALUE.into());
    }
    // Through its text, so that a new process knows only what the format keeps.
    let annotation = patch.record.as_ref().map(|record| serde_json::to_string(record).unwrap());
    node.stored = Stored::read(annotation, &node.provider_id);
}

pub struct Process<M: Model> {
    pub started: Timestamp,
    pub scope: Scope,
    pub index: Index,
    pub tasks: BTreeMap<usize, Task>,
    pub services: M::Services,
    pub handling: Option<HandlingTable>,
    config: Arc<Config>,
    /// When the last event that is under way on a watch will arrive.
    fed: Timestamp,
}

#[derive(Default)]
pub struct Index {
    /// Newest first.
    pub nodes: BTreeMap<usize, Vec<Arc<Node>>>,
    pub info: BTreeMap<usize, Arc<InstanceInfo>>,
    deleted: BTreeMap<usize, BTreeSet<String>>,
}

impl Cache for Index {
    fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.values().flatten().cloned().collect()
    }

    fn node(&self, instance: &InstanceId) -> Option<Arc<Node>> {
        self.nodes.get(&place(instance))?.first().cloned()
    }

    fn info(&self, instance: &InstanceId) -> Option<Arc<InstanceInfo>> {
        self.info.get(&place(instance)).cloned()
    }

    fn records(&self) -> Vec<Arc<Record>> {
        self.nodes.values().flatten().filter_map(|node| node.stored.record().cloned().map(Arc::new)).collect()
    }

    fn is_current(&self) -> bool {
        true
    }
}

pub struct Task {
    pub case: Case,
    recorder: Recorder,
    /// The message behind each ticket.
    pub messages: BTreeMap<Ticket, u64>,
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

impl<M: Model> World<M> {
    pub fn start(&mut self, config: Config, services: M::Services) -> Weak<()> {
        self.note(format_args!("the controller starts"));
        let (scope, index, tasks, handling) = Default::default();
        let (started, fed, config) = (self.now, self.now, Arc::new(config));
        self.process.insert(Process { started, scope, index, tasks, services, handling, config, fed }).scope.handle()
    }

    pub fn crash(&mut self) {
        if let Some(process) = self.process.take() {
            self.note(format_args!("the controller dies"));
            M::crashed(self, process);
        }
    }

    /// Returns whether the controller has died.
    pub fn may_crash(&mut self) -> bool {
        let crashes = !self.is_calm() && self.chance(self.luck.crash_percent);
        if crashes {
            self.crash();
        }
        crashes
    }

    pub fn process(&mut self) -> &mut Process<M> {
        self.process.as_mut().unwrap()
    }

    pub fn task(&mut self, at: usize) -> Option<&mut Task> {
        self.process.as_mut()?.tasks.get_mut(&at)
    }

    /// Delivers a watch's event, which cannot overtake the last one.
    pub fn watch(&mut self, deliver: impl FnOnce(&mut Self) + 'static) {
        let Some(last) = self.process.as_ref().map(|process| process.fed) else { return };
        let lag = self.lag().max(last.elapsed_since(self.now));
        self.process().fed = self.now.plus(lag);
        let scope = self.process().scope.handle();
        self.after_within(scope, lag, deliver);
    }

    /// Takes in what the watch shows of an instance's Nodes.
    pub fn update_index(&mut self, at: usize, nodes: Vec<Arc<Node>>) {
        let before = self.process().index.nodes.insert(at, nodes.clone()).unwrap_or_default();
        for node in before.iter().filter(|node| nodes.iter().all(|other| other.uid != node.uid)) {
            let Some(process) = &mut self.process else { return };
            process.index.deleted.entry(at).or_default().insert(node.name.clone());
            self.tell(at, Input::NodeDeleted { uid: node.uid.clone() });
        }
        for node in nodes.into_iter().filter(|node| !before.contains(node)) {
            if node.has_new_record(before.iter().find(|before| before.uid == node.uid).map(Arc::as_ref)) {
                self.open(at);
            }
            self.tell(at, Input::Node(node));
        }
    }

    /// Opens a case, unless it is open or the controller is down.
    pub fn open(&mut self, at: usize) -> Option<&mut Task> {
        let Process { tasks, index, config, .. } = self.process.as_mut()?;
        if !tasks.contains_key(&at) {
            let nodes = index.nodes.get(&at).into_iter().flatten().rev().cloned().map(Input::Node);
            let deleted = Input::Orphans(Ok(index.deleted.get(&at).into_iter().flatten().cloned().collect()));
            let (mut case, known) =
                (Case::new(instance(at), Arc::clone(config)), nodes.chain([deleted]).collect::<Vec<_>>());
            for mut input in known {
                M::intercept(self, &mut input);
                case.observe(input, self.now);
            }
            let (recorder, messages, wake, alarm, calls, patch, drain, worker, watches) = Default::default();
            self.process()
                .tasks
                .insert(at, Task { case, recorder, messages, wake, alarm, calls, patch, drain, worker, watches });
        }
        self.task(at)
    }

    /// Gives news to a case, which is opened if need be.
    pub fn mail(&mut self, at: usize, input: Input) {
        self.open(at);
        self.tell(at, input);
    }

    /// Gives news to a case, if it is open.
    pub fn tell(&mut self, at: usize, input: Input) {
        let Some(Process { tasks, index, .. }) = &mut self.process else { return };
        let Some(task) = tasks.get_mut(&at) else { return };
        if let Some(info) = index.info.get(&at) {
            task.case.observe(Input::Remembered(Arc::clone(info)), self.now);
        }
        self.observe(at, input);
    }

    /// Gives a case the answer to a call of its own.
    pub fn observe(&mut self, at: usize, mut input: Input) {
        M::intercept(self, &mut input);
        if !matches!(input, Input::Directive(_)) {
            self.note(format_args!("{at} <- {}", Brief(&input)));
        }
        let now = self.now;
        self.task(at).unwrap().case.observe(input, now);
        // Inputs may pile up before the task gets to run.
        if self.chance(10) { self.set_alarm(at, Some(now.plus(Duration::from_millis(20)))) } else { self.decide(at) }
    }

    /// Makes a call for a case.
    pub fn ask<T: 'static>(
        &mut self,
        at: usize,
        scope: Weak<()>,
        service: Service,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        input: impl FnOnce(CallResult<T>) -> Input + 'static,
    ) {
        self.call(scope, service, serve, move |world, answer| world.observe(at, input(answer)));
    }

    pub fn decide(&mut self, at: usize) {
        let now = self.now;
        for _ in 0..MAX_DECISIONS_AT_ONCE {
            let Process { tasks, handling, .. } = self.process();
            let Task { case, recorder, .. } = tasks.get_mut(&at).unwrap();
            if let Some(handling) = handling.as_ref().and_then(|table| table.get(&instance(at), case.info())) {
                case.observe(Input::Handling(handling), now);
            }
            let (decision, mut reports) = (case.decide(now), Vec::new());
            recorder.follow(case, &decision, now, |report, _| reports.push(report.clone()));
            for report in &reports {
                M::store_report(self, report);
            }
            for (done, effect) in decision.effects.into_iter().enumerate() {
                if self.may_crash() {
                    if done > 0 {
                        self.reach("a crash fell between two effects");
                    }
                    return;
                }
                self.note(format_args!("{at} -> {}", Brief(&effect)));
                M::perform(self, at, effect);
            }
            if decision.closed {
                self.note(format_args!("the case of {at} closes"));
                let task = self.process().tasks.remove(&at).unwrap();
                return self.require(
                    CommonRule::SettleOnce,
                    task.messages.is_empty(),
                    "a case closes with a ticket in hand",
                );
            }
            if decision.wake.is_none_or(|wake| wake > now) {
                return self.set_alarm(at, decision.wake);
            }
        }
        self.require(CommonRule::ComeToRest, false, "a case spins");
    }

    fn set_alarm(&mut self, at: usize, wake: Option<Timestamp>) {
        let task = self.task(at).unwrap();
        if std::mem::replace(&mut task.wake, wake) == wake {
            return;
        }
        task.alarm = Scope::default();
        let alarm = task.alarm.handle();
        if let Some(wake) = wake {
            self.after_within(alarm, wake.elapsed_since(self.now), move |world| world.decide(at));
        }
    }
}
