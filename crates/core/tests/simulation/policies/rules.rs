//! What must hold, judged by what is true in the fleet.

use std::{collections::BTreeMap, mem, time::Duration};

use jiff::Timestamp;
use vacate_core::{
    Cause, DisruptionReason, Lifecycle, Node, Patch, Phase, Retirement, Stage, TimeExt,
    policy::{Disruption, Mode, Policy, PolicyStatus},
};

use super::{
    Policies, World,
    fleet::Instance,
    scenario::{GROUPS, Image, MIN_SIZE, POLICIES, REPAIR_AFTER},
};
use crate::harness::{Model, START, place, secs};

/// The controller cannot be blamed for not knowing what happened less than this long ago.
const NEWS: Duration = secs(10);
/// How many seconds of calm it may take to notice an instance in Standby.
const NOTICE_STANDBY: u8 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// No working node is admitted beyond its policy's budget, in all of that policy's groups.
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
    /// No edit of a policy, outage or restart has a node disrupted for a notice that is to wait.
    NeverEarly,
    /// No instance is terminated in a zone whose nodes have failed together.
    SpareImpairedZone,
    /// No removal is asked for that would take a group below its minimum size.
    KeepMinimum,
    ObserveOnly,
    /// No instance is terminated or removed during a pause, unless AWS is taking it.
    KeepPause,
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
    /// A policy was deleted, and its status with it.
    pub forgotten: bool,
    /// By policy, when it was last paused.
    pub paused: BTreeMap<usize, Timestamp>,
    /// The desired capacity was lowered.
    shrunk: bool,
    /// By group.
    most_desired: BTreeMap<usize, usize>,
    /// By policy: the working nodes that were terminated while the image was bad.
    spent: BTreeMap<usize, usize>,
    /// By group: since when any process could tell its policy without asking Auto Scaling.
    claimed: BTreeMap<usize, Timestamp>,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct History {
    /// It has been Ready, and past the readiness gate.
    pub has_worked: bool,
    pub failed: Option<Timestamp>,
    pub doomed: bool,
    pub cut_off: bool,
    pub awaits_maintenance: bool,
    /// Its group had a policy, to which a pass has applied the maintenance on its record.
    promised: bool,
    /// It has had more than a flap happen to it.
    troubled: bool,

    terminated: bool,
    left_service: Option<Timestamp>,
    returned: Option<Timestamp>,
    /// The lowest desired capacity since it first did.
    least_desired: Option<usize>,
    unreported_for: u8,
}

pub fn retirement(node: &Node) -> Option<&Retirement> {
    let mut reasons = node.stored.record()?.reasons.iter().filter(|reason| reason.stage != Stage::Ended);
    reasons.find_map(|reason| reason.event.cause.retirement())
}

fn is_repair(why: DisruptionReason) -> bool {
    matches!(why, DisruptionReason::Unhealthy | DisruptionReason::NeverJoined)
}

fn is_removal(why: DisruptionReason) -> bool {
    matches!(why, DisruptionReason::Empty | DisruptionReason::Underutilized)
}

impl Instance {
    fn is_sound(&self) -> bool {
        self.image == Image::Good && !self.history.troubled
    }
}

impl World {
    pub fn disturb(&mut self, at: usize) {
        self.model.fleet.machines[at].history.troubled = true;
        self.model.evidence.disturbed = self.now;
    }

    pub fn desired_changed(&mut self, group: usize) {
        let (desired, most) =
            (self.model.fleet.desired[group], self.model.evidence.most_desired.entry(group).or_default());
        self.model.evidence.disturbed = self.now;
        self.model.evidence.shrunk |= desired < *most;
        *most = desired.max(*most);
        for machine in self.model.fleet.machines.iter_mut().filter(|machine| machine.group == group) {
            machine.history.least_desired = machine.history.least_desired.min(Some(desired));
        }
    }

    fn most_desired(&self, policy: usize) -> usize {
        self.model.scenario.groups_of(policy).map(|group| self.model.evidence.most_desired[&group]).sum()
    }

    pub fn policy_changed(&mut self, policy: usize) {
        for group in self.model.scenario.groups_of(policy) {
            let lists = |policy: &Policy| policy.status.groups.iter().any(|it| it.name == GROUPS[group]);
            if self.model.stored.get(&policy).is_some_and(|policy| !self.model.scenario.by_tag || lists(policy)) {
                self.model.evidence.claimed.entry(group).or_insert(self.now);
            } else {
                self.model.evidence.claimed.remove(&group);
            }
        }
    }

    pub fn lifecycle_changed(&mut self, at: usize) {
        self.model.evidence.last_write = self.now;
        let Instance { group, lifecycle, history, .. } = &mut self.model.fleet.machines[at];
        if *lifecycle == Lifecycle::InService {
            history.returned = history.left_service.take().map(|_| self.now);
        } else if history.left_service.is_none() {
            history.left_service = Some(self.now);
            history.least_desired.get_or_insert(self.model.fleet.desired[*group]);
        }
    }

    pub fn check_touch(&mut self) {
        self.require(Rule::ObserveOnly, !self.model.scenario.observe, "a policy that only observes has an effect");
    }

    /// Judges a pass by those whom it admits.
    pub fn check_status(&mut self, policy: usize, status: &PolicyStatus) {
        let is_new = |entry: &&Disruption| entry.admitted == self.now && entry.phase == Phase::Admitted;
        let admitted: Vec<_> = status.in_progress.iter().filter(is_new).collect();
        let entries: Vec<_> = status.in_progress.iter().map(|it| (it.instance.as_str(), it.reason, it.phase)).collect();
        self.note(format_args!(
            "{}: {} disrupted, {entries:?}, {:?}",
            POLICIES[policy], status.disrupted, status.conditions[1].message
        ));
        for entry in admitted {
            let at = place(&entry.instance);
            match entry.reason {
                why if is_repair(why) => self.check_repair(at),
                why if (why == DisruptionReason::Drifted || is_removal(why))
                    && self.model.fleet.machines[at].is_sound() =>
                {
                    self.check_budget(policy, status);
                }
                DisruptionReason::Maintenance => {
                    self.require(Rule::NeverEarly, false, "a node is replaced two weeks early");
                }
                _ => {}
            }
        }
    }

    fn check_budget(&mut self, policy: usize, status: &PolicyStatus) {
        let is_listed = |machine: &Instance| status.in_progress.iter().any(|entry| entry.instance == machine.id);
        let rolling = self.model.fleet.those(|it| {
            // One that is called off before its drain disrupts nothing while it is undone.
            let recorded = it.node.as_deref().and_then(retirement).is_some_and(|it| it.phase >= Phase::Draining);
            it.policy == policy && it.is_present() && it.is_sound() && (is_listed(it) || recorded)
        });
        let within = rolling.len() <= self.model.scenario.budget(self.most_desired(policy));
        self.require(Rule::WithinBudget, within, "more working nodes are being retired than the budget allows");

        let working = |group| {
            let is_up = |it: &Instance| it.is_ready() && it.image == Image::Good && !it.history.doomed;
            self.model
                .fleet
                .those(|it| it.group == group && is_up(it) && it.lifecycle == Lifecycle::InService && !is_listed(it))
        };
        let desired = || self.model.scenario.groups_of(policy).map(|group| (group, self.model.fleet.desired[group]));
        let lacking: usize = desired().map(|(group, desired)| desired.saturating_sub(working(group).len())).sum();
        // Nothing shows a new policy whose a group is that has tags and no Node.
        let hidden =
            self.model.scenario.groups_of(policy).any(|group| !self.model.evidence.claimed.contains_key(&group));
        // Nodes that fail only the readiness gate look like any other to a policy that is new.
        let excused =
            self.now < self.model.evidence.disturbed.plus(NEWS) || self.model.scenario.image == Image::FailsTheGate;
        let within = lacking <= self.model.scenario.budget(desired().map(|(_, desired)| desired).sum());
        let excused = excused || (hidden && self.model.evidence.forgotten);
        self.require(Rule::WithinBudget, within || excused, "a node is admitted although too few would be working");
        if self.model.scenario.groups_of(policy).count() > 1 {
            self.reach("a budget was shared by several groups");
        }
    }

    fn check_repair(&mut self, at: usize) {
        let is_working = self.model.fleet.machines[at].is_sound() && self.model.fleet.machines[at].is_present();
        self.require(Rule::RepairWithinLimit, !is_working, "a working node is repaired");
        let policy = self.model.fleet.machines[at].policy;
        let failed = self.model.fleet.those(|it| {
            let old = it.facts.launched.is_some_and(|launched| launched.plus(secs(REPAIR_AFTER)) < self.now);
            let down = it.history.failed.is_some_and(|since| since.plus(NEWS) < self.now) && !it.is_ready();
            it.policy == policy && old && down && it.lifecycle == Lifecycle::InService && !it.history.doomed
        });
        let within = failed.len() <= self.most_desired(policy).div_ceil(5);
        self.require(Rule::RepairWithinLimit, within, "a node is repaired although too many are unhealthy");
    }

    pub fn check_patch(&mut self, at: usize, patch: &Patch) {
        let node = self.model.fleet.machines[at].node.clone().unwrap();
        let reasons = node.stored.record().into_iter().flat_map(|record| &record.reasons);
        let reasons: Vec<_> = reasons.map(|reason| (reason.event.cause.kind(), reason.stage)).collect();
        self.note(format_args!("{at} is patched: cordon {}, {reasons:?}, {:?}", node.unschedulable, retirement(&node)));
        self.check_waiting(at, &node);
        let Some(retirement) = retirement(&node) else { return };
        self.check_touch();
        // From here on, nothing but a gate stands before the drain.
        let was_cleared = self::retirement(&patch.base).is_some_and(|it| it.phase >= Phase::BeforeDrain);
        let machine = &self.model.fleet.machines[at];
        if retirement.phase < Phase::BeforeDrain || was_cleared || machine.history.doomed || !machine.is_present() {
            return;
        }
        if retirement.launch_first
            || (machine.is_sound() && !is_removal(retirement.why) && self.model.scenario.launch_first)
        {
            self.check_replacement(at);
        }
    }

    /// A notice may go by the settings only if it came while its group had no policy, or before one had seen it.
    fn check_waiting(&mut self, at: usize, node: &Node) {
        let Some(record) = node.stored.record() else { return };
        let machine = &mut self.model.fleet.machines[at];
        let claimed = self.model.evidence.claimed.get(&machine.group).copied();
        let mut is_early = false;
        for reason in &record.reasons {
            let had_policy = claimed.is_some_and(|since| since.plus(NEWS) < reason.event.sent || since == START);
            is_early |= reason.keeps_cordoned()
                && match reason.event.cause {
                    Cause::ScheduledChange(_) => had_policy || machine.history.promised,
                    Cause::Rebalance => had_policy && self.model.scenario.rebalance == "Ignore",
                    _ => false,
                };
        }
        let remembers = serde_json::json!(record)["handling"]["leadTime"] == "120m";
        machine.history.promised = remembers && !record.keeps_cordoned();
        // One that was drained for a notice is out of work already.
        machine.history.troubled |=
            record.reasons.iter().any(|it| it.keeps_cordoned() && it.event.cause.retirement().is_none());
        self.require(Rule::NeverEarly, !is_early, "a node is drained for a notice that is to wait");
    }

    fn check_zone(&mut self, at: usize) {
        let Some((zone, since)) = self.model.fleet.outage.clone() else { return };
        let counts = |it: &Instance| it.facts.zone == zone && it.node.is_some() && !it.history.doomed;
        let failed = self.model.fleet.those(|it| counts(it) && it.history.cut_off).len();
        let impaired = failed > 1 && failed * 2 > self.model.fleet.those(counts).len() && since.plus(NEWS) < self.now;
        let Instance { history, image, template, .. } = &self.model.fleet.machines[at];
        // A replacement from a template that has since been changed again may have failed because of that template.
        let is_superseded = at >= self.model.scenario.sizes.iter().sum() && *template != self.model.fleet.template;
        let is_its_own_fault = history.doomed || *image != Image::Good || !history.cut_off || is_superseded;
        self.require(
            Rule::SpareImpairedZone,
            !impaired || is_its_own_fault,
            "an instance that is cut off is terminated",
        );
    }

    fn check_replacement(&mut self, at: usize) {
        let Instance { id, group, lifecycle, history, .. } = &self.model.fleet.machines[at];
        // The patch was sent while it was still in Standby.
        if history.returned.is_some_and(|returned| returned.plus(Policies::LAG) >= self.now) {
            return;
        }
        // A policy that is deleted and made again may go on with an instance that has just been put back in service.
        if *lifecycle != Lifecycle::Standby && !(self.model.evidence.forgotten && history.least_desired.is_some()) {
            return self.require(Rule::ReplacementFirst, false, "a node is drained without a replacement launched");
        }
        // One that has only just left service still counts.
        let capacity = self.model.fleet.those(|it| {
            let served = it.history.left_service.is_none_or(|since| since.plus(NEWS) > self.now);
            it.group == *group && it.id != *id && served && (it.history.has_worked || self.model.evidence.forgotten)
        });
        let replaced = history.least_desired.is_some_and(|desired| capacity.len() >= desired);
        self.require(Rule::ReplacementFirst, replaced, "its replacement is not Ready");
        self.reach("a node was drained after its replacement");
    }

    pub fn check_force(&mut self, at: usize) {
        let machine = &self.model.fleet.machines[at];
        let repaired = self.model.scenario.repairs && !machine.is_sound();
        self.require(Rule::DrainFirst, self.model.scenario.forces_drains || repaired, "pods are stopped by force");
        self.reach("a drain was forced");
    }

    fn check_pause(&mut self, at: usize) {
        let Instance { policy, node, history, .. } = &self.model.fleet.machines[at];
        let is_paused = self.model.stored.get(policy).is_some_and(|it| it.pause(self.now).is_some());
        // Without its watch, the planner goes on for a while.
        if is_paused && self.model.evidence.paused[policy].plus(NEWS * 3 / 2) < self.now {
            let mut reasons = node.iter().filter_map(|node| node.stored.record()).flat_map(|record| &record.reasons);
            let has_notice = history.doomed || reasons.any(|it| it.event.cause == Cause::Rebalance);
            self.require(Rule::KeepPause, has_notice, "an instance is terminated during a pause");
        }
    }

    pub fn check_removal(&mut self, at: usize) {
        let Instance { group, pods, .. } = &self.model.fleet.machines[at];
        let (has_room, is_empty) = (self.model.fleet.desired[*group] > MIN_SIZE, pods.is_empty());
        let excused = self.now < self.model.evidence.disturbed.plus(NEWS);
        self.require(Rule::KeepMinimum, has_room || excused, "a group at its minimum size is to shrink");
        self.require(
            Rule::DrainFirst,
            is_empty || !self.model.fleet.machines[at].is_running(),
            "a node is removed with its pods",
        );
        self.reach("a node was removed");
    }

    pub fn check_termination(&mut self, at: usize) {
        self.check_touch();
        self.check_zone(at);
        self.check_pause(at);
        let machine = &mut self.model.fleet.machines[at];
        let again = mem::replace(&mut machine.history.terminated, true);
        let repaired = machine.node.as_deref().and_then(retirement).is_some_and(|it| is_repair(it.why));
        if machine.is_running() && !machine.pods.is_empty() {
            self.check_force(at);
        }
        self.require(Rule::TerminateOnce, !again, "an instance is terminated twice");
        if repaired {
            self.reach("a node was repaired");
        }
        if self.model.fleet.machines[at].is_sound()
            && self.model.scenario.image != Image::Good
            && self.model.fleet.template == 2
        {
            let policy = self.model.fleet.machines[at].policy;
            *self.model.evidence.spent.entry(policy).or_default() += 1;
            let within = self.model.evidence.spent[&policy] <= self.model.scenario.budget(self.most_desired(policy));
            // A smaller group needs no replacement, and a policy that is new starts a roll of its own.
            let excused = self.model.evidence.shrunk || self.model.evidence.forgotten;
            self.require(Rule::OneBatch, within || excused, "a bad image takes a second batch");
        }
    }

    fn is_stranded(&self, at: usize) -> bool {
        self.process.as_ref().and_then(|process| process.tasks.get(&at)).is_some_and(|task| task.case.is_stranded())
    }

    pub fn check_standby(&mut self) {
        for at in self.model.fleet.those(|it| it.lifecycle == Lifecycle::Standby && it.is_running()) {
            let mut entries = self.model.stored.values().flat_map(|policy| &policy.status.in_progress);
            let listed = entries.any(|entry| entry.instance == self.model.fleet.machines[at].id);
            let fine = listed || self.is_stranded(at) || !self.is_calm();
            let machine = &mut self.model.fleet.machines[at];
            machine.history.unreported_for = if fine { 0 } else { machine.history.unreported_for + 1 };
            let noticed = machine.history.unreported_for < NOTICE_STANDBY;
            self.require(Rule::ReportStandby, noticed, "an instance is left in Standby, and nothing says so");
        }
    }

    pub fn check_the_end(&mut self) {
        (0..self.model.scenario.policies).for_each(|policy| self.check_rest(policy));
    }

    fn check_rest(&mut self, policy: usize) {
        let spec = self.model.stored.get(&policy).and_then(|policy| policy.spec.as_ref().ok());
        let status = self.model.stored.get(&policy).map(|policy| &policy.status);
        let acts = spec.is_some_and(|spec| spec.mode == Mode::Act)
            && status.is_some_and(|it| it.allowed_disruptions + it.disrupted > 0);
        let idle = status.is_none_or(|status| status.in_progress.is_empty());
        self.require(Rule::ComeToRest, idle, "a retirement never ends");
        for at in self.model.fleet.those(|it| it.policy == policy && it.is_present() && it.is_running()) {
            let machine = &self.model.fleet.machines[at];
            let marked = machine
                .node
                .as_ref()
                .is_some_and(|node| node.unschedulable || (node.scale_down_disabled && !self.is_stranded(at)));
            let current = machine.template == self.model.fleet.template && machine.lifecycle == Lifecycle::InService;
            self.require(Rule::ComeToRest, !marked, "a mark is left behind");
            self.require(Rule::ComeToRest, current || !acts, "the roll stops short");
        }
        if acts {
            self.reach("a roll ended");
        }
    }
}
