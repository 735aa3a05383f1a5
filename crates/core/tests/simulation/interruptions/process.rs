//! What the controller runs besides its cases: the inventory, the intake and the sweep.

use std::{sync::Arc, time::Duration};

use vacate_core::{
    Cache, Cause, Config, Node, Notice, OwnPod, Reason, TimeExt,
    case::{Disposition, Input, Ticket},
    sources::{GroupMember, Sweep},
};

use super::{
    Bug, LAG, World,
    cloud::{Deadline, GROUP, OUR_HOOKS},
    cluster::NODE,
    pods::CONTROLLER_POD,
};
use crate::harness::{CommonRule, Service, instance, secs};

const SWEEP_INTERVAL: Duration = secs(30);

pub struct Services {
    sweep: Sweep,
    knows_of_takeover: bool,
}

impl World {
    pub fn start_process(&mut self) {
        let own_pod = self.hosts_controller().then(|| OwnPod {
            name: CONTROLLER_POD.into(),
            namespace: None,
            node: Some(NODE.into()),
        });
        self.model.timeline.resumed = self.now;
        let named = OUR_HOOKS.iter().filter(|_| self.model.scenario.hooks_named);

        let services = Services {
            sweep: Sweep::new(SWEEP_INTERVAL, named.map(ToString::to_string).collect()),
            knows_of_takeover: false,
        };
        let scope = self.start(Config { own_pod, ..self.model.scenario.config.clone() }, services);
        if self.model.cluster.node.is_some() && !self.fails(Service::Ec2) {
            let info = self.describe_instance();
            self.process().index.info.insert(0, info);
        }
        self.after_within(scope, LAG, Self::refresh_inventory);
        self.see_nodes(self.model.cluster.nodes().cloned().collect());
    }

    pub fn feed_index(&mut self) {
        let nodes = self.model.cluster.nodes().cloned().collect();
        self.watch(|world| world.see_nodes(nodes));
    }

    fn see_nodes(&mut self, mut nodes: Vec<Arc<Node>>) {
        if self.knows_of_takeover() {
            return;
        }
        nodes.retain(|node| node.name == NODE || self.bug != Some(Bug::SeesOneNode));
        let (scope, before) = (self.process().scope.handle(), self.process().index.nodes());
        if nodes.iter().any(|node| before.iter().any(|it| it.uid == node.uid && it.boot_id != node.boot_id)) {
            self.after_within(scope, Duration::from_millis(250), Self::refresh_inventory);
        }
        self.update_index(0, nodes);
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
        let is_news = self.model.cluster.taken_over.is_some() && self.bug != Some(Bug::TrustsProviderId);
        let Some(process) = self.process.as_mut().filter(|process| is_news && !process.services.knows_of_takeover)
        else {
            return;
        };
        (process.services.knows_of_takeover, process.index.nodes, process.index.info) = (true, [].into(), [].into());
        self.tell(0, Input::NodeReassigned(NODE.into()));
    }

    pub fn knows_of_takeover(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.services.knows_of_takeover)
    }

    pub fn receive(&mut self, message: u64, notice: Notice) {
        self.message_received(&notice);
        self.process().services.sweep.observe(&notice);
        if self.bug == Some(Bug::DeletesOnReceipt) {
            self.delete_message(message);
        }
        let ticket = Ticket(self.serial());
        self.open(0).unwrap().messages.insert(ticket, message);
        self.tell(0, Input::Notice(notice, Some(ticket)));
    }

    pub fn settle(&mut self, ticket: Ticket, disposition: Disposition) {
        self.reach(disposition.name());
        match self.task(0).and_then(|task| task.messages.remove(&ticket)) {
            None => self.require(CommonRule::SettleOnce, false, "a ticket is settled twice"),
            Some(message) if disposition.deletes_message() => self.delete_message(message),
            Some(message) => self.release(message),
        }
    }

    /// Sweeps for as long as there may be anything to find, so that a schedule can end.
    pub fn keep_sweeping(&mut self) {
        let is_scale_in = |reason: &Reason| matches!(reason.event.cause, Cause::TerminateHook(_) | Cause::ScaleIn);
        let marked = self
            .model
            .cluster
            .record()
            .is_some_and(|it| it.reasons.iter().any(|it| it.keeps_cordoned() && is_scale_in(it)));
        let parked = marked && !self.model.cloud.leaving;
        if parked || self.model.cloud.is_terminating_wait() {
            self.sometime(20..SWEEP_INTERVAL.as_secs(), |world| {
                if !world.fails(Service::AutoScaling) {
                    world.sweep();
                }
                world.keep_sweeping();
            });
        }
    }

    fn sweep(&mut self) {
        let Some((process, node)) = self.process.as_ref().and_then(|it| Some((it, it.index.node(&instance(0))?)))
        else {
            return;
        };
        let state = match () {
            () if self.model.cloud.is_terminating_wait() => "Terminating:Wait",
            () if !self.model.cloud.leaving && self.model.cloud.actions.is_empty() => "InService",
            () => "Warmed:Stopped",
        };
        let member = GroupMember { instance: instance(0), group: GROUP.into(), state: state.into() };
        for notice in process.services.sweep.notices(&member, &[], &node, self.now) {
            if notice.event.cause.terminate_hook().is_some() {
                self.reach("the sweep found a hook");
                // For all that anyone can tell, it began just after the last sweep.
                let announced = self.now.minus(SWEEP_INTERVAL);
                let at = announced.plus(self.model.scenario.hook_timeout);
                self.model.cloud.deadlines.push(Deadline { announced, at, hard: true });
            }
            self.mail(0, Input::Notice(notice, None));
        }
    }
}
