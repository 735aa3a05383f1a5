//! What befalls the group and its policy.

use serde_json::{Value, json};
use vacate_core::{
    Cause, Event, Notice, Readiness, SpotAction, TimeExt,
    case::Input,
    policy::{Lifecycle, Policy, PolicyStatus},
};

use crate::{
    fleet::{Machine, set_readiness},
    rules::retirement,
    scenario::{Image, pick},
    world::{World, secs},
};

impl World {
    pub fn begin_story(&mut self) {
        self.apply_policy(&self.scenario.spec());
        // A late change leaves time for nodes to fail first.
        let change = pick(&mut self.rng, &[0, 0, 25]);
        self.after(secs(change), |world| world.set_template(2));
        for _ in 0..self.rng.u8(..6) {
            self.sometime(0..self.scenario.storm - 5, Self::mishap);
        }
        self.after(secs(self.scenario.storm), Self::mend);
    }

    fn mishap(&mut self) {
        let ready = self.fleet.those(|it| it.is_present() && it.is_ready());
        if ready.is_empty() {
            return;
        }
        let at = pick(&mut self.rng, &ready);
        match self.rng.u8(..14) {
            0 | 1 => self.interrupt(at),
            2 => self.rebalance(at),
            3 | 4 => self.fail(at),
            5 => ready.into_iter().skip(1).for_each(|at| self.fail(at)),
            6 | 7 => self.flap(at),
            8 => {
                let desired = self.rng.usize(1..=self.scenario.max_size);
                self.set_desired(desired);
            }
            9 | 10 => self.hold_pods(&ready),
            11 if self.scenario.image == Image::Good => self.set_template(1),
            _ => self.edit_policy(),
        }
    }

    /// Ends the storm with all that would need a person: the image, the policy and the nodes.
    fn mend(&mut self) {
        self.evidence.last_write = self.now;
        if self.scenario.image != Image::Good {
            self.set_template(3);
            // Those that did not come in the course of the roll are like any broken node: enough of them stop it.
            let groups = self.policy.iter().flat_map(|policy| &policy.status.groups);
            let began = groups.filter_map(|group| group.roll_started).min().unwrap_or(self.now);
            for at in self.fleet.those(|it| it.image != Image::Good && it.facts.launched < Some(began)) {
                self.shut_down(at);
            }
        }
        if self.chance(70)
            || self.scenario.image != Image::Good
            || self.policy.as_ref().is_some_and(|policy| policy.spec.is_err())
        {
            self.apply_policy(&self.scenario.spec());
        }
        for at in self.fleet.those(|it| it.history.failed.is_some()) {
            self.fleet.machines[at].history.failed = None;
            self.warm_up(at);
        }
    }

    fn set_template(&mut self, version: u64) {
        self.note(format_args!("the template is at version {version}"));
        self.fleet.template = version;
    }

    fn apply_policy(&mut self, spec: &Value) {
        let (uid, status) = match self.policy.take() {
            Some(before) => (before.uid, before.status),
            None => (self.serial().to_string(), PolicyStatus::default()),
        };
        self.note(format_args!("the policy is set to {} with budgets {}", spec["mode"], spec["budgets"]));
        let policy = Policy::read(&json!({"metadata": {"name": "workers", "uid": uid}, "spec": spec}));
        self.policy = Some(Policy { status, ..policy });
        self.feed_policy();
    }

    fn edit_policy(&mut self) {
        let mut spec = self.scenario.spec();
        match self.rng.u8(..6) {
            0 if !self.scenario.observe => spec["mode"] = json!("Paused"),
            1 => spec["mode"] = json!("Observe"),
            2 => spec["budgets"] = json!([{"nodes": 0}]),
            3 => spec["budgets"] = json!([{"nodes": "many"}]),
            _ => {
                self.note(format_args!("the policy is deleted"));
                self.policy = None;
                self.evidence.forgotten = true;
                self.feed_policy();
            }
        }
        if self.policy.is_some() {
            self.apply_policy(&spec);
        }
        if self.chance(50) {
            self.sometime(0..20, |world| world.apply_policy(&world.scenario.spec()));
        }
    }

    fn interrupt(&mut self, at: usize) {
        if self.fleet.machines[at].node.as_deref().and_then(retirement).is_some() {
            self.reach("a spot warning came during a retirement");
        }
        self.fleet.machines[at].history.doomed = true;
        // Short, so that it fits in the storm.
        let warning = secs(20);
        let cause = Cause::SpotInterruption { action: SpotAction::Terminate };
        self.announce(at, Event { cause, id: "spot".into(), sent: self.now, deadline: Some(self.now.plus(warning)) });
        self.after(warning, move |world| {
            world.disturb(at);
            world.power_off(at);
            // The group's health checks pass over instances in Standby.
            world.sometime(0..10, move |world| {
                if world.fleet.machines[at].lifecycle != Lifecycle::Standby {
                    world.shut_down(at);
                }
            });
        });
    }

    fn rebalance(&mut self, at: usize) {
        self.announce(at, Event { cause: Cause::Rebalance, id: "rebalance".into(), sent: self.now, deadline: None });
    }

    /// Delivers a notice, again and again until the Node's record has it.
    fn announce(&mut self, at: usize, event: Event) {
        let Machine { id, node: Some(node), .. } = &self.fleet.machines[at] else { return };
        let recorded = node.stored.record().is_some_and(|it| it.reasons.iter().any(|it| it.event.id == event.id));
        if !recorded && self.now < event.sent.plus(secs(20)) {
            let notice = Notice::new(id.clone(), event.clone());
            self.note(format_args!("{at} gets a {}", event.cause.kind()));
            self.disturb(at);
            self.mail(at, Input::Notice(notice, None));
            self.after(secs(3), move |world| world.announce(at, event));
        }
    }

    fn fail(&mut self, at: usize) {
        let now = self.now;
        self.note(format_args!("{at} fails"));
        self.disturb(at);
        self.fleet.machines[at].history.failed = Some(now);
        self.edit_node(at, |node| set_readiness(node, Readiness::Unreachable, now));
    }

    fn flap(&mut self, at: usize) {
        let now = self.now;
        self.note(format_args!("{at} flaps"));
        self.evidence.disturbed = now;
        self.edit_node(at, |node| set_readiness(node, Readiness::NotReady, now));
        self.sometime(1..8, move |world| world.warm_up(at));
    }

    fn hold_pods(&mut self, machines: &[usize]) {
        self.note(format_args!("a budget holds all pods"));
        for at in machines {
            self.fleet.machines[*at].held_until = self.now.plus(secs(35));
        }
    }
}
