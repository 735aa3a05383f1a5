//! What befalls the groups and their policies.

use serde_json::{Value, json};
use vacate_core::{
    Cause, InstanceEvent, Lifecycle, Maintenance, Notice, Readiness, SpotAction, TimeExt,
    case::Input,
    policy::{PausedUntil, Policy, PolicyStatus},
};

use super::{
    World,
    fleet::Instance,
    rules::retirement,
    scenario::{Image, POLICIES},
};
use crate::harness::{START, pick, secs, set_readiness};

impl World {
    pub fn begin_story(&mut self) {
        (0..self.model.scenario.policies)
            .for_each(|policy| self.apply_policy(policy, &self.model.scenario.spec(policy)));
        // A late change leaves time for nodes to fail first.
        let change = pick(&mut self.rng, &[0, 0, 25]);
        self.after(secs(change), |world| world.set_template(2));
        for _ in 0..self.rng.u8(..9) {
            self.sometime(0..self.luck.storm.as_secs() - 5, Self::mishap);
        }
        self.after(self.luck.storm, Self::mend);
    }

    fn mishap(&mut self) {
        let ready = self.model.fleet.those(|it| it.is_present() && it.is_ready());
        if ready.is_empty() {
            return;
        }
        let at = pick(&mut self.rng, &ready);
        let Instance { group, policy, .. } = self.model.fleet.machines[at];
        match self.rng.u8(..25) {
            0 | 1 => self.interrupt(at),
            2 => self.rebalance(at),
            3 | 4 => self.fail(at),
            5 => ready.into_iter().skip(1).for_each(|at| self.fail(at)),
            6 | 7 => self.flap(at),
            8 => {
                let desired = self.rng.usize(1..=self.model.scenario.max_size(group));
                self.set_desired(group, desired);
            }
            9 | 10 => self.hold_pods(&ready),
            11 if self.model.scenario.image == Image::Good => self.set_template(1),
            12..=15 => self.schedule_maintenance(at),
            16 => self.restart_while_throttled(),
            17 => self.cut_off_zone(at),
            18 => self.lose_policy_watch(),
            19 | 20 => self.pause(policy),
            _ => self.edit_policy(policy),
        }
    }

    /// Ends the storm with all that would need a person: the image, the policy and the nodes.
    fn mend(&mut self) {
        if self.model.scenario.image != Image::Good {
            self.set_template(3);
            // Those that did not come in the course of the roll are like any broken node: enough of them stop it.
            let groups = || self.model.stored.values().flat_map(|policy| &policy.status.groups);
            let began =
                |it: &Instance| groups().find(|group| it.facts.group.as_ref() == Some(&group.name))?.roll_started;
            for at in
                self.model.fleet.those(|it| it.image != Image::Good && it.facts.launched < began(it).or(Some(self.now)))
            {
                self.shut_down(at);
            }
        }
        for policy in 0..self.model.scenario.policies {
            let is_invalid = self.model.stored.get(&policy).is_some_and(|policy| policy.spec.is_err());
            if self.chance(70) || self.model.scenario.image != Image::Good || is_invalid {
                self.apply_policy(policy, &self.model.scenario.spec(policy));
            }
        }
        (self.model.fleet.outage, self.model.throttled_until) = (None, self.now);
        for at in self.model.fleet.those(|it| it.history.failed.is_some()) {
            let history = &mut self.model.fleet.machines[at].history;
            (history.failed, history.cut_off) = (None, false);
            self.warm_up(at);
        }
    }

    fn set_template(&mut self, version: u64) {
        self.note(format_args!("the template is at version {version}"));
        self.model.fleet.template = version;
    }

    fn apply_policy(&mut self, at: usize, spec: &Value) {
        let (uid, status, paused_until) = match self.model.stored.remove(&at) {
            Some(before) => (before.uid, before.status, before.paused_until),
            None => (self.serial().to_string(), PolicyStatus::default(), None),
        };
        let name = POLICIES[at];
        self.note(format_args!("the policy {name} is set to {} with budgets {}", spec["mode"], spec["budgets"]));
        let policy = Policy::read(&json!({"metadata": {"name": name, "uid": uid}, "spec": spec}));
        self.model.stored.insert(at, Policy { status, paused_until, ..policy });
        self.policy_changed(at);
        self.model.evidence.disturbed = self.now;
        self.feed_policies();
    }

    fn edit_policy(&mut self, at: usize) {
        let mut spec = self.model.scenario.spec(at);
        match self.rng.u8(..6) {
            0 if !self.model.scenario.observe => spec["mode"] = json!("Paused"),
            1 => spec["mode"] = json!("Observe"),
            2 => spec["budgets"] = json!([{"nodes": 0}]),
            3 => spec["budgets"] = json!([{"nodes": "many"}]),
            _ => {
                self.note(format_args!("the policy {} is deleted", POLICIES[at]));
                self.model.stored.remove(&at);
                self.model.evidence.forgotten = true;
                self.policy_changed(at);
                self.model.evidence.disturbed = self.now;
                self.feed_policies();
            }
        }
        if self.model.stored.contains_key(&at) {
            self.apply_policy(at, &spec);
        }
        if self
            .model
            .fleet
            .machines
            .iter()
            .any(|it| it.policy == at && it.is_present() && it.history.awaits_maintenance)
        {
            self.reach("a policy was edited while a node waited for its maintenance");
        }
        if self.chance(50) {
            self.sometime(0..20, move |world| world.apply_policy(at, &world.model.scenario.spec(at)));
        }
    }

    /// It expires by the end of the storm.
    fn pause(&mut self, at: usize) {
        let until = self.now.plus(secs(self.rng.u64(1..60))).min(START.plus(self.luck.storm));
        let Some(policy) = self.model.stored.get_mut(&at) else { return };
        policy.paused_until = Some(PausedUntil::Time(until));
        self.note(format_args!("the policy {} is paused until {until}", POLICIES[at]));
        self.model.evidence.paused.insert(at, self.now);
        self.feed_policies();
    }

    fn lose_policy_watch(&mut self) {
        self.note(format_args!("the policies cannot be watched"));
        self.set_policy_watch(false);
        self.after(secs(15), |world| world.set_policy_watch(true));
    }

    fn restart_while_throttled(&mut self) {
        self.note(format_args!("Auto Scaling throttles"));
        self.model.throttled_until = self.now.plus(secs(25));
        self.crash();
    }

    /// Two weeks off, and called off once the storm has long passed.
    fn schedule_maintenance(&mut self, at: usize) {
        let cause = Cause::ScheduledChange(Maintenance { health_arn: Some("arn".into()), ..Maintenance::default() });
        let event = InstanceEvent {
            cause,
            id: "maintenance".into(),
            sent: self.now,
            deadline: Some(self.now.plus(secs(14 * 86_400))),
        };
        self.model.fleet.machines[at].history.awaits_maintenance = true;
        self.announce(at, event.clone());
        let notice = Notice { withdrawn: true, ..Notice::new(self.model.fleet.machines[at].id.clone(), event) };
        let calm = START.plus(self.luck.storm + secs(25)).elapsed_since(self.now);
        self.after(calm, move |world| world.mail(at, Input::Notice(notice, None)));
    }

    fn cut_off_zone(&mut self, at: usize) {
        let zone = self.model.fleet.machines[at].facts.zone.clone();
        if self.model.fleet.outage.is_none() {
            self.model.fleet.outage = Some((zone.clone(), self.now));
            for at in self.model.fleet.those(|it| it.is_present() && it.is_ready() && it.facts.zone == zone) {
                self.model.fleet.machines[at].history.cut_off = true;
                self.fail(at);
            }
        }
    }

    fn interrupt(&mut self, at: usize) {
        if self.model.fleet.machines[at].node.as_deref().and_then(retirement).is_some() {
            self.reach("a spot warning came during a retirement");
        }
        self.model.fleet.machines[at].history.doomed = true;
        // Short, so that it fits in the storm.
        let warning = secs(20);
        let cause = Cause::SpotInterruption { action: SpotAction::Terminate };
        self.announce(
            at,
            InstanceEvent { cause, id: "spot".into(), sent: self.now, deadline: Some(self.now.plus(warning)) },
        );
        self.after(warning, move |world| {
            world.disturb(at);
            world.power_off(at);
            // The group's health checks pass over instances in Standby.
            world.sometime(0..10, move |world| {
                if world.model.fleet.machines[at].lifecycle != Lifecycle::Standby {
                    world.shut_down(at);
                }
            });
        });
    }

    fn rebalance(&mut self, at: usize) {
        self.announce(
            at,
            InstanceEvent { cause: Cause::Rebalance, id: "rebalance".into(), sent: self.now, deadline: None },
        );
    }

    /// Delivers a notice, again and again until the Node's record has it.
    fn announce(&mut self, at: usize, event: InstanceEvent) {
        let Instance { id, node: Some(node), .. } = &self.model.fleet.machines[at] else { return };
        let recorded = node.stored.record().is_some_and(|it| it.reasons.iter().any(|it| it.event.id == event.id));
        if !recorded && self.now < event.sent.plus(secs(20)) {
            let notice = Notice::new(id.clone(), event.clone());
            self.note(format_args!("{at} gets a {}", event.cause.kind()));
            if !matches!(event.cause, Cause::ScheduledChange(_)) {
                self.disturb(at);
            }
            self.mail(at, Input::Notice(notice, None));
            self.after(secs(3), move |world| world.announce(at, event));
        }
    }

    fn fail(&mut self, at: usize) {
        let now = self.now;
        self.note(format_args!("{at} fails"));
        self.disturb(at);
        self.model.fleet.machines[at].history.failed = Some(now);
        self.edit_node(at, |node| set_readiness(node, Readiness::Unreachable, now));
    }

    fn flap(&mut self, at: usize) {
        let now = self.now;
        self.note(format_args!("{at} flaps"));
        self.model.evidence.disturbed = now;
        self.edit_node(at, |node| set_readiness(node, Readiness::NotReady, now));
        self.sometime(1..8, move |world| world.warm_up(at));
    }

    fn hold_pods(&mut self, machines: &[usize]) {
        self.note(format_args!("a budget holds all pods"));
        for at in machines {
            self.model.fleet.machines[*at].held_until = self.now.plus(secs(35));
        }
    }
}
