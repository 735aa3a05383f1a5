//! The invariants of the drain's stages: who waits for what, and for how long.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use vacate_core::{Cause, Hook, Outcome, Pod, Readiness, Record, Stage, TimeExt};

use super::{
    World,
    cloud::Deadline,
    rules::{Rule, STALE, STUCK},
};
use crate::harness::{START, secs};

/// What a stage leaves over before a deadline.
const MARGIN: Duration = secs(5);
/// How long critical pods wait for ordinary ones, and how near a deadline ends all patience.
const TWO_MINUTES: Duration = secs(120);

/// The moments from which the stages' limits count.
#[derive(Default)]
pub struct Timeline {
    /// When the controller first heard of the instance. No limit can have started sooner.
    pub told: Option<Timestamp>,
    pub awaits_worker: bool,
    /// When the controller last started, or stopped waiting for a worker.
    pub resumed: Timestamp,
    pub pod_gone: Timestamp,
    pub volume_gone: Timestamp,
    /// Since when the Node's record has said that the pods are gone. A later process must go by that.
    emptied: Option<Timestamp>,
    /// The pods whose eviction has been asked for.
    asked: BTreeSet<String>,
}

impl World {
    fn deadlines(&self) -> impl Iterator<Item = Deadline> {
        let hooks = self.model.cloud.actions.iter().filter_map(|action| self.hook_deadline(action));
        self.model.cloud.deadlines.iter().copied().chain(hooks)
    }

    /// Whether the pod must stop now to have its grace period, which gets no more than half of a warning.
    fn is_due(&self, uid: &str, Deadline { announced, at, .. }: Deadline) -> bool {
        let grace = self.model.scenario.config.pod_grace.unwrap_or(self.model.cluster.workloads[uid].grace);
        self.now.plus(grace.min(at.elapsed_since(announced) / 2) + MARGIN) >= at
    }

    /// Whether a hook must be completed now, if at all.
    pub fn is_pressed(&self) -> bool {
        let needed = MARGIN + self.model.scenario.config.completion_delay;
        // A drain that a stop cut short keeps its deadline.
        let mut open = self.model.cluster.record().into_iter().flat_map(|record| record.at(Stage::Open));
        let overtaken =
            open.any(|reason| self.model.cloud.restarted.is_some_and(|restarted| reason.event.sent < restarted));
        overtaken || self.deadlines().any(|deadline| deadline.hard && self.now.plus(needed) >= deadline.at)
    }

    pub fn has_run_out(&self, limit: Duration) -> bool {
        self.model.timeline.told.is_some_and(|told| told.plus(limit) <= self.now)
    }

    /// Whether the pod was there in time for any view of the node to show it.
    fn was_known(&self, pod: &Pod) -> bool {
        self.model.timeline.told.is_some_and(|told| pod.created.plus(STALE) <= told)
    }

    fn is_refused(&self, pod: &Pod) -> bool {
        pod.local_data && self.model.scenario.config.refuse_local_data
    }

    fn is_lifeless(&self) -> bool {
        self.lately(self.model.evidence.off) || self.lately(self.model.evidence.unreachable)
    }

    pub fn record_written(&mut self, annotation: Option<&str>, cordons: bool) {
        let emptied = annotation.is_some_and(|text| text.contains("\"emptied\""));
        let holds = self.model.cluster.record().is_some_and(Record::keeps_cordoned);
        // A node that went back to work after its drain may have had new volumes, so its next drain waits anew.
        let was_done =
            |record: &Record| record.reported.iter().any(|it| matches!(it, Outcome::Drained | Outcome::Cordoned));
        let anew = cordons && self.model.cluster.record().is_some_and(was_done);
        let earlier = self.model.timeline.emptied.filter(|at| holds && !anew && *at > self.model.evidence.undrained);
        self.model.timeline.emptied = earlier.or(emptied.then_some(self.now));
    }

    pub fn check_override(&mut self, uid: &str) {
        self.reach("a budget was overridden");
        let due = self.deadlines().any(|deadline| deadline.hard && self.is_due(uid, deadline));
        self.require(Rule::RespectBudgets, self.model.scenario.config.stop_before_deadline, "a pod is deleted unasked");
        self.require(Rule::RespectBudgets, due, "a pod is deleted while its budget could still be kept");
    }

    /// EC2 takes a spot instance.
    pub fn check_reclaim(&mut self) {
        let config = &self.model.scenario.config;
        let able = self.process.is_some()
            && !self.model.cloud.is_off()
            && !config.cordon_only
            && !self.model.scenario.hosts_controller;
        let unhindered = START.plus(self.luck.storm).max(self.model.timeline.resumed);
        let known = self.model.cluster.record().into_iter().flat_map(|record| &record.reasons).any(|reason| {
            let is_spot = matches!(reason.event.cause, Cause::SpotInterruption { .. });
            is_spot && reason.keeps_cordoned() && !self.lately(reason.since.max(unhindered))
        });
        let killed = self.pods_to_wait_for().any(|pod| {
            let excused = self.is_held_by_budget(&pod.uid) && !config.stop_before_deadline;
            pod.deletion.is_none() && pod.daemon_set().is_none() && !self.is_refused(pod) && !excused
        });
        self.require(Rule::StopInTime, !(able && known && killed), "a pod dies with its instance, unwarned");
        let cordoned = self.model.cluster.is_cordoned() || self.lately(self.model.evidence.refused);
        self.require(Rule::StayCordoned, cordoned || !(able && known), "a doomed node is left open to pods");
    }

    /// Judges the first attempt to evict a pod.
    pub fn check_turn(&mut self, pod: &Pod) {
        if !self.model.timeline.asked.insert(pod.uid.clone()) {
            return;
        }
        // A drain that a stop cut short goes on until the case learns that the instance is back.
        let overtaken = self.model.cloud.restarted.is_some() || self.is_lifeless();
        let unreachable = self.node(&pod.node).is_some_and(|node| node.readiness == Readiness::Unreachable);
        let pressed = overtaken || unreachable || self.deadlines().any(|deadline| self.is_due(&pod.uid, deadline));
        let config = self.model.scenario.config.clone();
        if pod.daemon_set().is_some() {
            self.reach("a daemon was stopped");
            let doomed = overtaken || self.model.cloud.leaving || self.deadlines().any(|deadline| deadline.hard);
            self.require(Rule::Order, doomed, "a daemon is stopped on a node that may stay");
            self.require(
                Rule::Order,
                pressed || self.lately(self.model.evidence.drained),
                "a daemon goes before the rest",
            );
        } else if pod.critical {
            let is_ordinary = |other: &Pod| !other.critical && other.daemon_set().is_none() && !self.is_refused(other);
            let early = self.pods_to_wait_for().any(|other| is_ordinary(other) && self.was_known(other));
            self.reach(if early {
                "a critical pod could wait no longer"
            } else {
                "a critical pod went after the others"
            });
            self.require(Rule::Order, !early || pressed || self.has_run_out(TWO_MINUTES), "a critical pod goes early");
        }
        if let Some(limit) = pod.protection.as_ref().and(config.do_not_disrupt_timeout) {
            if self.has_run_out(limit) {
                self.reach("a protected pod was waited for up to the limit");
            } else {
                self.reach("a protected pod could wait no longer");
                self.require(Rule::Protect, pressed || !self.can_wait(), "a protected pod is evicted needlessly");
            }
        }
        if let Some(limit) = self.model.cluster.workloads[&pod.uid].startup.and(config.surge_timeout) {
            if self.is_replaced(&pod.uid) {
                self.reach("a pod went after its replacement was Ready");
            } else {
                self.reach("a pod went without a replacement");
                let limit = if self.model.cloud.leaving && !self.can_wait() { limit.min(TWO_MINUTES) } else { limit };
                // Calls that keep failing leave it unknown whether the pod asks for one.
                let unknown = self.has_run_out(secs(10)) && self.lately(START.plus(self.luck.storm));
                let excused = pressed || unknown || self.has_run_out(limit);
                self.require(Rule::Surge, excused, "a pod goes before its replacement");
            }
        }
    }

    fn can_wait(&self) -> bool {
        // A scale-in that the sweep finds, without a hook's name, gets no heartbeats.
        let scenario = &self.model.scenario;
        let kept_alive = scenario.config.heartbeats.is_some() && !scenario.heartbeats_denied && scenario.hooks_named;
        (kept_alive || !self.model.cloud.leaving)
            && self.deadlines().all(|deadline| self.now.plus(TWO_MINUTES) < deadline.at)
    }

    /// Judges the moment at which a hook is completed.
    pub fn check_holds(&mut self, hook: &Hook) {
        let config = self.model.scenario.config.clone();
        let Some(opened) = self.model.cluster.owed_since(hook) else { return };
        let waiting = self.model.cloud.actions.iter().any(|action| action.hook.name == hook.name);
        if !waiting || config.cordon_only || self.is_lifeless() {
            return;
        }
        let pressed = self.is_pressed();
        let Timeline { resumed, pod_gone, volume_gone, emptied, .. } = self.model.timeline;
        let mut free = [opened, resumed, pod_gone, self.model.evidence.undrained, START.plus(self.luck.storm)].to_vec();

        free.extend(
            self.model.cluster.pods.values().filter_map(|pod| pod.deletion).map(|deletion| deletion.plus(STUCK)),
        );
        if let Some(limit) = config.volume_timeout {
            let lingering = self.model.cluster.volumes.values().filter_map(|volume| volume.released).min();
            if let Some(released) = lingering {
                self.reach("a hook gave up on a volume");
                self.require(Rule::Hold, pressed || released.plus(limit) <= self.now, "a volume is not waited for");
            } else if volume_gone > opened {
                self.reach("a hook waited for a volume");
            }
            free.push(if lingering.is_some() { emptied.unwrap_or(self.now).plus(limit) } else { volume_gone });
        }
        if let Some(limit) = config.load_balancer_timeout {
            let drained = self.model.cluster.targets_drained.unwrap_or(Timestamp::MAX);
            if self.is_a_target() {
                self.reach("a hook gave up on the load balancer");
                self.require(Rule::Hold, pressed || self.has_run_out(limit), "the load balancer is not waited for");
            } else if drained > opened.max(pod_gone) {
                self.reach("a hook waited for the load balancer");
            }
            free.push(drained.min(opened.plus(limit)));
        }
        if config.stop_daemon_sets && !self.model.scenario.hosts_controller {
            let running = self.pods_to_wait_for().any(|pod| pod.daemon_set().is_some() && self.was_known(pod));
            self.require(Rule::Hold, !running, "a daemon is not waited for");
        }
        let prompt = free.into_iter().any(|free| self.lately(free.plus(config.completion_delay + MARGIN)));
        self.require(Rule::Hold, prompt, "a hook is held for nothing");
    }
}
