//! What must hold, judged by what is true in the fleet.

use std::{mem, time::Duration};

use jiff::Timestamp;
use vacate_core::{
    Node, Patch, Retirement, Stage, TimeExt, Why,
    policy::{Entry, Lifecycle, Mode, Phase, PolicyStatus},
};

use crate::{
    fleet::Machine,
    scenario::{Image, REPAIR_AFTER},
    world::{World, secs},
};

/// The controller cannot be blamed for not knowing what happened less than this long ago.
const NEWS: Duration = secs(10);
/// How many seconds of calm it may take to notice an instance in Standby.
const NOTICE_STANDBY: u8 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// No working node is admitted beyond the budget.
    WithinBudget,
    TerminateOnce,
    /// With `LaunchFirst`, a working node is not drained until the group has its capacity without it.
    ReplacementFirst,
    /// No pod is deleted or terminated with its instance, unless the policy says so.
    DrainFirst,
    /// A bad image costs at most one budget's worth of working nodes.
    OneBatch,
    /// Only broken nodes are repaired, and none while too many are.
    RepairWithinLimit,
    ObserveOnly,
    /// An instance in Standby is in the policy's status, or reported as stranded.
    ReportStandby,
    /// With a good image the roll ends, leaves no marks, and writes no more.
    ComeToRest,
}

#[derive(Default)]
pub struct Evidence {
    pub last_write: Timestamp,
    /// When something last happened that the controller did not do.
    pub disturbed: Timestamp,
    /// The policy was deleted, and its status with it.
    pub forgotten: bool,
    /// The desired capacity was lowered.
    shrunk: bool,
    most_desired: usize,
    /// The working nodes that were terminated while the image was bad.
    spent: usize,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct History {
    /// It has been Ready, and past the readiness gate.
    pub has_worked: bool,
    pub failed: Option<Timestamp>,
    pub doomed: bool,
    /// It has had more than a flap happen to it.
    troubled: bool,

    terminated: bool,
    left_service: Option<Timestamp>,
    /// The lowest desired capacity since it first did.
    least_desired: Option<usize>,
    unreported_for: u8,
}

pub fn retirement(node: &Node) -> Option<&Retirement> {
    let mut reasons = node.stored.record()?.reasons.iter().filter(|reason| reason.stage != Stage::Ended);
    reasons.find_map(|reason| reason.event.cause.retirement())
}

fn is_repair(why: Why) -> bool {
    matches!(why, Why::Unhealthy | Why::NeverJoined)
}

impl Machine {
    fn is_sound(&self) -> bool {
        self.image == Image::Good && !self.history.troubled
    }
}

impl World {
    pub fn require(&mut self, rule: Rule, holds: bool, what: &str) {
        if !holds && self.broken.is_none() {
            self.note(format_args!("BROKEN {rule:?}: {what}"));
            self.broken = Some((rule, what.to_owned()));
        }
    }

    pub fn disturb(&mut self, at: usize) {
        self.fleet.machines[at].history.troubled = true;
        self.evidence.disturbed = self.now;
    }

    pub fn desired_changed(&mut self) {
        self.evidence.disturbed = self.now;
        self.evidence.shrunk |= self.fleet.desired < self.evidence.most_desired;
        self.evidence.most_desired = self.evidence.most_desired.max(self.fleet.desired);
        for machine in &mut self.fleet.machines {
            machine.history.least_desired = machine.history.least_desired.min(Some(self.fleet.desired));
        }
    }

    pub fn lifecycle_changed(&mut self, at: usize) {
        self.evidence.last_write = self.now;
        let Machine { lifecycle, history, .. } = &mut self.fleet.machines[at];
        if *lifecycle == Lifecycle::InService {
            history.left_service = None;
        } else if history.left_service.is_none() {
            history.left_service = Some(self.now);
            history.least_desired.get_or_insert(self.fleet.desired);
        }
    }

    pub fn check_touch(&mut self) {
        self.require(Rule::ObserveOnly, !self.scenario.observe, "a policy that only observes has an effect");
    }

    /// Judges a pass by those whom it admits.
    pub fn check_status(&mut self, status: &PolicyStatus) {
        let before = &self.process.as_ref().unwrap().planner.policy.as_ref().unwrap().status;
        if before == status {
            return;
        }
        let is_new = |entry: &&Entry| entry.admitted == self.now && entry.phase == Phase::Admitted;
        let admitted: Vec<_> = status.in_progress.iter().filter(is_new).collect();
        let entries: Vec<_> = status.in_progress.iter().map(|it| (it.instance.as_str(), it.reason, it.phase)).collect();
        self.note(format_args!(
            "status: {} disrupted, {entries:?}, {:?}",
            status.disrupted, status.conditions[1].message
        ));
        status.conditions.iter().for_each(|condition| self.reach(&condition.reason));
        for entry in admitted {
            let at = self.fleet.find(&entry.instance);
            match entry.reason {
                why if is_repair(why) => self.check_repair(at),
                Why::Drifted if self.fleet.machines[at].is_sound() => self.check_budget(status),
                _ => {}
            }
        }
    }

    fn check_budget(&mut self, status: &PolicyStatus) {
        let is_listed = |machine: &Machine| status.in_progress.iter().any(|entry| entry.instance == machine.id);
        let rolling = self.fleet.those(|it| {
            // One that is called off before its drain disrupts nothing while it is undone.
            let recorded = it.node.as_deref().and_then(retirement).is_some_and(|it| it.phase >= Phase::Draining);
            it.is_present() && it.is_sound() && (is_listed(it) || recorded)
        });
        let within = rolling.len() <= self.scenario.budget(self.evidence.most_desired);
        self.require(Rule::WithinBudget, within, "more working nodes are being retired than the budget allows");

        let working = self.fleet.those(|it| {
            let up = it.is_ready() && it.image == Image::Good && !it.history.doomed;
            up && it.lifecycle == Lifecycle::InService && !is_listed(it)
        });
        // Nodes that fail only the readiness gate look like any other to a policy that is new.
        let excused = self.now < self.evidence.disturbed.plus(NEWS) || self.scenario.image == Image::FailsTheGate;
        let within = self.fleet.desired.saturating_sub(working.len()) <= self.scenario.budget(self.fleet.desired);
        self.require(Rule::WithinBudget, within || excused, "a node is admitted although too few would be working");
    }

    fn check_repair(&mut self, at: usize) {
        self.require(Rule::RepairWithinLimit, !self.fleet.machines[at].is_sound(), "a working node is repaired");
        let failed = self.fleet.those(|it| {
            let old = it.facts.launched.is_some_and(|launched| launched.plus(secs(REPAIR_AFTER)) < self.now);
            let down = it.history.failed.is_some_and(|since| since.plus(NEWS) < self.now) && !it.is_ready();
            old && down && it.lifecycle == Lifecycle::InService && !it.history.doomed
        });
        let within = failed.len() <= self.evidence.most_desired.div_ceil(5);
        self.require(Rule::RepairWithinLimit, within, "a node is repaired although too many are unhealthy");
    }

    pub fn check_patch(&mut self, at: usize, patch: &Patch) {
        let node = self.fleet.machines[at].node.clone().unwrap();
        let reasons = node.stored.record().into_iter().flat_map(|record| &record.reasons);
        let reasons: Vec<_> = reasons.map(|reason| (reason.event.cause.kind(), reason.stage)).collect();
        self.note(format_args!("{at} is patched: cordon {}, {reasons:?}, {:?}", node.unschedulable, retirement(&node)));
        let Some(retirement) = retirement(&node) else { return };
        self.check_touch();
        // From here on, nothing but a gate stands before the drain.
        let was_cleared = self::retirement(&patch.base).is_some_and(|it| it.phase >= Phase::BeforeDrain);
        let machine = &self.fleet.machines[at];
        if retirement.phase < Phase::BeforeDrain || was_cleared || machine.history.doomed || !machine.is_present() {
            return;
        }
        if retirement.launch_first || (machine.is_sound() && self.scenario.launch_first) {
            self.check_replacement(at);
        }
    }

    fn check_replacement(&mut self, at: usize) {
        let Machine { id, lifecycle, history, .. } = &self.fleet.machines[at];
        if *lifecycle != Lifecycle::Standby {
            return self.require(Rule::ReplacementFirst, false, "a node is drained without a replacement launched");
        }
        // One that has only just left service still counts.
        let capacity = self.fleet.those(|it| {
            let served = it.history.left_service.is_none_or(|since| since.plus(NEWS) > self.now);
            it.id != *id && served && (it.history.has_worked || self.evidence.forgotten)
        });
        let replaced = history.least_desired.is_some_and(|desired| capacity.len() >= desired);
        self.require(Rule::ReplacementFirst, replaced, "its replacement is not Ready");
        self.reach("a node was drained after its replacement");
    }

    pub fn check_force(&mut self, at: usize) {
        let machine = &self.fleet.machines[at];
        let repaired = self.scenario.repairs && !machine.is_sound();
        self.require(Rule::DrainFirst, self.scenario.forces_drains || repaired, "pods are stopped by force");
        self.reach("a drain was forced");
    }

    pub fn check_termination(&mut self, at: usize) {
        self.check_touch();
        let machine = &mut self.fleet.machines[at];
        let again = mem::replace(&mut machine.history.terminated, true);
        let repaired = machine.node.as_deref().and_then(retirement).is_some_and(|it| is_repair(it.why));
        if machine.is_running() && !machine.pods.is_empty() {
            self.check_force(at);
        }
        self.require(Rule::TerminateOnce, !again, "an instance is terminated twice");
        if repaired {
            self.reach("a node was repaired");
        }
        if self.fleet.machines[at].is_sound() && self.scenario.image != Image::Good && self.fleet.template == 2 {
            self.evidence.spent += 1;
            let within = self.evidence.spent <= self.scenario.budget(self.evidence.most_desired);
            // A smaller group needs no replacement, and a policy that is new starts a roll of its own.
            let excused = self.evidence.shrunk || self.evidence.forgotten;
            self.require(Rule::OneBatch, within || excused, "a bad image takes a second batch");
        }
    }

    fn is_stranded(&self, at: usize) -> bool {
        self.process.as_ref().and_then(|process| process.tasks.get(&at)).is_some_and(|task| task.case.is_stranded())
    }

    pub fn check_standby(&mut self) {
        for at in self.fleet.those(|it| it.lifecycle == Lifecycle::Standby && it.is_running()) {
            let mut entries = self.policy.iter().flat_map(|policy| &policy.status.in_progress);
            let listed = entries.any(|entry| entry.instance == self.fleet.machines[at].id);
            let fine = listed || self.is_stranded(at) || !self.is_calm();
            let machine = &mut self.fleet.machines[at];
            machine.history.unreported_for = if fine { 0 } else { machine.history.unreported_for + 1 };
            let noticed = machine.history.unreported_for < NOTICE_STANDBY;
            self.require(Rule::ReportStandby, noticed, "an instance is left in Standby, and nothing says so");
        }
    }

    pub fn check_the_end(&mut self) {
        let spec = self.policy.as_ref().and_then(|policy| policy.spec.as_ref().ok());
        let status = self.policy.as_ref().map(|policy| &policy.status);
        let acts = spec.is_some_and(|spec| spec.mode == Mode::Act)
            && status.is_some_and(|it| it.allowed_disruptions + it.disrupted > 0);
        let idle = status.is_none_or(|status| status.in_progress.is_empty());
        self.require(Rule::ComeToRest, idle, "a retirement never ends");
        for at in self.fleet.those(|it| it.is_present() && it.is_running()) {
            let machine = &self.fleet.machines[at];
            let marked = machine
                .node
                .as_ref()
                .is_some_and(|node| node.unschedulable || (node.scale_down_disabled && !self.is_stranded(at)));
            let current = machine.template == self.fleet.template && machine.lifecycle == Lifecycle::InService;
            self.require(Rule::ComeToRest, !marked, "a mark is left behind");
            self.require(Rule::ComeToRest, current || !acts, "the roll stops short");
        }
        if acts {
            self.reach("a roll ended");
        }
    }
}
