//! The ways in which Nodes and instances fail to pair off, and webhooks that refuse writes to Nodes.

use std::sync::Arc;

use vacate_core::{CallResult, Failure, FailureKind, InstanceState, Node, Patch, Readiness, Record, TimeExt};

use super::{
    World,
    cluster::NODE,
    scenario::{Refusal, Registration},
};
use crate::harness::{START, apply, instance, secs};

pub const OLDER_NODE: &str = "older";

impl World {
    pub fn new_node(&mut self, name: &str, readiness: Readiness) -> Node {
        let took_over = self.model.scenario.registration == Registration::TookOver;
        let provider_id = if took_over { "i-0dead000".to_owned() } else { instance(0).to_string() };
        let uid = format!("uid-{}", self.serial());
        Node { name: name.into(), uid, provider_id, readiness, created: self.now, ..Node::default() }
    }

    /// The registered Node of this name.
    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.model.cluster.nodes().find(|node| node.name == name)
    }

    pub fn plan_registration(&mut self) {
        match self.model.scenario.registration {
            Registration::Twice => {
                let readiness = if self.chance(50) { Readiness::Ready } else { Readiness::Unreachable };
                let node = Node { created: START.minus(secs(600)), ..self.new_node(OLDER_NODE, readiness) };
                self.model.cluster.older = Some(Arc::new(node));
                for _ in 0..self.rng.u8(1..4) {
                    self.schedule_pod_on(OLDER_NODE);
                }
            }
            Registration::Deleted => self.sometime(8..40, Self::delete_and_register),
            _ => {}
        }
    }

    fn delete_and_register(&mut self) {
        let Some(old) = self.model.cluster.node.take_if(|_| self.model.cloud.state == InstanceState::Running) else {
            return;
        };
        self.note(format_args!("the Node is deleted, and its pods run on"));
        self.model.cluster.operators = Node::default();
        self.model.cluster.targets_drained = None;
        self.feed_index();
        self.sometime(1..25, move |world| {
            world.note(format_args!("the Node registers again"));
            let (boot_id, has_volumes) = (old.boot_id.clone(), !world.model.cluster.volumes.is_empty());
            world.model.cluster.node =
                Some(Arc::new(Node { boot_id, has_volumes, ..world.new_node(NODE, Readiness::Ready) }));
            world.model.evidence.disturbed = world.model.evidence.disturbed.max(world.now);
            world.model.timeline.resumed = world.now;
            world.edit_node(|_| {});
            world.keep_sweeping();
        });
    }

    /// What becomes of the Nodes once the instance is terminated.
    pub fn outlive_instance(&mut self) {
        if self.model.scenario.registration != Registration::TakenOver {
            return self.sometime(25..60, Self::delete_node);
        }
        self.sometime(31..90, |world| {
            world.note(format_args!("another instance takes over the Node"));
            if world.model.cluster.record().is_some_and(Record::keeps_cordoned) {
                world.reach("another instance took over a marked Node");
            }
            world.model.cluster.taken_over = Some(world.now);
            world.edit_node(|node| (node.readiness, node.boot_id) = (Readiness::Ready, "another's".into()));
            world.sometime(1..20, |world| {
                world.schedule_pod();
                // What remains is the other instance's story.
                world.sometime(60..120, Self::delete_node);
            });
        });
    }

    pub fn refuses_now(&self) -> Option<Refusal> {
        self.model.scenario.refusal.0.filter(|_| self.now < START.plus(self.model.scenario.refusal.1))
    }

    pub fn admit_patch(&mut self, patch: &Patch) -> CallResult<Option<Arc<Node>>> {
        let refused = match self.refuses_now() {
            None => false,
            Some(Refusal::Everything) => true,
            Some(Refusal::Cordon) => patch.unschedulable.is_some(),
            Some(Refusal::Record) => patch.record.as_ref() != patch.base.stored.record(),
            Some(Refusal::Taints) => patch.taints.is_some(),
        };
        if refused {
            self.model.evidence.refused = self.now;
            return Err(Failure::new(FailureKind::Rejected, "a webhook denied the request"));
        }
        let Some(node) = self.node(&patch.base.name).filter(|node| node.uid == patch.base.uid).cloned() else {
            return Ok(None);
        };
        if node.version != patch.base.version {
            self.reach("a patch met a conflict");
            // Without the record, nothing tells an operator's cordon from the one that was sent at the same time.
            let is_unrecorded = patch.record.as_ref() == patch.base.stored.record();
            self.model.cluster.operators.unschedulable &= !(is_unrecorded && patch.unschedulable == Some(true));
            return Ok(Some(node));
        }
        if patch.changes_marks() && self.lately(self.model.evidence.refused) && self.refuses_now().is_some() {
            self.reach("a mark was written while another was refused");
        }
        if node.name == NODE {
            self.patch_node(patch);
        } else {
            self.model.cluster.version += 1;
            let mut older = Node { version: self.model.cluster.version, ..Node::clone(&node) };
            apply(patch, &mut older);
            self.model.cluster.older = Some(Arc::new(older));
            self.feed_index();
        }
        Ok(self.node(&node.name).cloned())
    }
}
