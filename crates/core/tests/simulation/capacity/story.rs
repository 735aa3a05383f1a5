//! What befalls the groups and their policy.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_core::{
    Cause, InstanceEvent, Notice, SpotAction, TimeExt,
    case::Input,
    policy::{Policy, PolicyStatus},
};

use super::{
    World,
    scenario::{WARNING, ZONES},
};
use crate::harness::{instance, pick, secs};

/// Until when each lasts, unless the storm ends first.
#[derive(Default)]
pub struct Troubles {
    /// By group and zone: EC2 has no capacity.
    pub exhausted: BTreeMap<(usize, String), Timestamp>,
    pub standby_denied: Timestamp,
    pub launch_denied: Timestamp,
    pub statuses_fail: Timestamp,
    /// The groups cannot be read.
    pub throttled: Timestamp,
}

impl World {
    pub fn begin_story(&mut self) {
        self.apply_policy(&self.model.scenario.spec());
        let (calm, storm) = (self.model.scenario.calm, self.luck.storm.as_secs());
        if calm && self.model.scenario.max_nodes.is_some() {
            self.exhaust(true, &ZONES, Timestamp::MAX);
        } else if !calm && self.chance(75) {
            let until = self.now.plus(secs(self.rng.u64(40..200)));
            self.exhaust(true, &ZONES, until);
        }
        if !calm && self.chance(10) {
            self.model.troubles.standby_denied = self.now.plus(secs(30));
        }
        self.sometime(5..20, Self::interrupt_some);
        for _ in 0..self.rng.u8(..3) {
            self.sometime(5..storm - 20, Self::interrupt_some);
        }
        for _ in 0..if calm { 0 } else { self.rng.u8(..8) } {
            self.sometime(0..storm - 5, Self::mishap);
        }
        self.after(self.luck.storm, |world| {
            world.model.troubles.throttled = world.now;
            world.apply_policy(&world.model.scenario.spec());
        });
    }

    fn mishap(&mut self) {
        let until = self.now.plus(secs(self.rng.u64(5..40)));
        let troubles = &mut self.model.troubles;
        match self.rng.u8(..16) {
            0 | 1 => troubles.launch_denied = until,
            2 => troubles.statuses_fail = until,
            3 => troubles.throttled = until,
            4 | 5 => self.crash(),
            6..=8 => {
                let (spot, zone) = (self.chance(30), pick(&mut self.rng, &ZONES));
                self.exhaust(spot, &[zone], until.plus(secs(30)));
            }
            9..=11 => {
                let launched = self.model.those(|it| it.origin.is_some() && it.is_counted() && it.is_running());
                self.rng.choice(launched).into_iter().for_each(|at| self.die(at));
            }
            _ => self.edit_policy(),
        }
    }

    fn exhaust(&mut self, spot: bool, zones: &[&str], until: Timestamp) {
        self.note(format_args!("there is no capacity in {zones:?} (spot: {spot}) until {until:.0}"));
        for (group, _) in self.model.scenario.groups.iter().enumerate().filter(|(_, it)| it.spot == spot) {
            self.model.troubles.exhausted.extend(zones.iter().map(|zone| ((group, (*zone).to_owned()), until)));
        }
    }

    /// EC2 reclaims one instance, or several within a few seconds.
    fn interrupt_some(&mut self) {
        let mut spot = self.model.those(|it| it.facts.lifecycle == "spot" && it.is_counted() && it.is_ready());
        self.rng.shuffle(&mut spot);
        spot.truncate(pick(&mut self.rng, &[1, 1, 2, 10]));
        if spot.len() > 2 {
            self.reach("a storm of warnings");
        }
        let spread = pick(&mut self.rng, &[1, 8]);
        for at in spot {
            self.sometime(0..spread, move |world| world.interrupt(at));
        }
    }

    fn interrupt(&mut self, at: usize) {
        let machine = &mut self.model.machines[at];
        if machine.warned.is_some() || !machine.is_running() {
            return;
        }
        machine.warned = Some(self.now);
        if self.model.scenario.groups[machine.group].capacity_rebalance {
            self.reach("a warning came under Capacity Rebalancing");
        }
        self.note(format_args!("{at} is warned"));
        let cause = Cause::SpotInterruption { action: SpotAction::Terminate };
        let event = InstanceEvent { cause, id: "spot".into(), sent: self.now, deadline: Some(self.now.plus(WARNING)) };
        self.announce(at, event.clone());
        for id in ["spot", "polled"].into_iter().take(self.rng.usize(..3)) {
            let notice = Notice::new(instance(at), InstanceEvent { id: id.into(), ..event.clone() });
            self.sometime(0..WARNING.as_secs(), move |world| {
                world.reach("a warning came twice");
                world.mail(at, Input::Notice(notice, None));
            });
        }
        self.after(WARNING, move |world| world.die(at));
    }

    /// Delivers a warning, again and again until the Node's record has it.
    fn announce(&mut self, at: usize, event: InstanceEvent) {
        if self.model.machines[at].node.as_ref().is_some_and(|node| !node.has_spot_warning()) {
            self.mail(at, Input::Notice(Notice::new(instance(at), event.clone()), None));
            self.after(secs(3), move |world| world.announce(at, event));
        }
    }

    fn apply_policy(&mut self, spec: &Value) {
        self.note(format_args!("the policy is set to {} with {}", spec["mode"], spec["capacity"]));
        self.note_policy();
        let (uid, status) = match self.model.policy.take() {
            Some(before) => (before.uid, before.status),
            None => (self.serial().to_string(), PolicyStatus::default()),
        };
        self.model.spec = spec.clone();
        self.store_policy(&uid, &status);
    }

    /// Through its text, so that a new process knows only what the format keeps.
    pub fn store_policy(&mut self, uid: &str, status: &PolicyStatus) {
        let object = json!({"metadata": {"name": "spot", "uid": uid}, "spec": self.model.spec, "status": status});
        self.model.policy = Some(Policy::read(&object));
        self.feed_policies();
    }

    fn edit_policy(&mut self) {
        let mut spec = self.model.scenario.spec();
        match self.rng.u8(..6) {
            0 if !self.model.scenario.observe => spec["mode"] = json!("Paused"),
            1 => spec["mode"] = json!("Observe"),
            2 => spec["capacity"] = Value::Null,
            3 => spec["capacity"]["fallback"] = Value::Null,
            4 => spec["budgets"] = json!([{"nodes": "many"}]),
            _ => spec = Value::Null,
        }
        if self.model.policy.as_ref().is_some_and(|it| !it.status.launches.is_empty()) {
            self.reach("a policy was edited or deleted with launches in its ledger");
        }
        if spec.is_null() {
            self.note(format_args!("the policy is deleted"));
            self.note_policy();
            self.note_deletion();
            self.model.policy = None;
            self.feed_policies();
        } else {
            self.apply_policy(&spec);
        }
        self.sometime(0..40, |world| world.apply_policy(&world.model.scenario.spec()));
    }
}
