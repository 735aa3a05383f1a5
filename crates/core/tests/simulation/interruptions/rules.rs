//! The invariants.
//!
//! No controller can know what happened a moment ago, so a rule about the present allows for the longest lag. A rule
//! that something must happen counts from the last thing that could have held it up.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use vacate_core::{
    Cause, Hook, InstanceState, Node, Notice, Pod, Readiness, Reason, Record, SpotAction, Stage, Taint, TimeExt,
    case::{DrainRequest, Effect, HookRequest, SurgeRequest},
};

use super::{
    LAG, World,
    cloud::{Action, FOREIGN_HOOK, LAUNCH_HOOK},
    pods::CONTROLLER_POD,
    scenario::{Refusal, Registration, Whose},
};
use crate::harness::{START, secs};

/// The age of the oldest news that a case may act on: a request, its reply and a watch, each at its slowest.
pub const STALE: Duration = LAG.saturating_mul(3);
/// Enough for a message to come again, a worker to be free and every stage to reach its limit.
const PATIENCE: Duration = secs(600);
pub const STUCK: Duration = secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A terminate hook is completed only once no Node of its instance has an evictable pod, other than by a
    /// documented limit, and a launch hook only for a Ready Node.
    DrainBeforeHook,
    /// A message is deleted only once what it asks for is done, recorded for later or moot.
    DrainBeforeDelete,
    /// A budget is overridden only if the setting allows, for an unavoidable loss, and no sooner than it must be.
    RespectBudgets,
    /// Nothing is done to a node, pod, hook or message that is someone else's.
    OnlyOurs,
    /// A hook that is owed does not expire, given time.
    AnswerHooks,
    /// Pods are evicted only from a cordoned node, or a doomed one that cannot be cordoned.
    CordonFirst,
    /// No wait keeps a pod running until its instance is lost, and with the setting on, no budget does.
    StopInTime,
    /// Ordinary pods go before critical ones, and those before daemons, while time allows.
    Order,
    /// A protected pod stays while the drain can wait.
    Protect,
    /// A Deployment that asks for it keeps a Ready pod while time allows, and no pod is left detached.
    Surge,
    /// A hook is held for volumes, load balancers and daemons up to their limits, and no longer.
    Hold,
    /// A dry run writes nothing.
    DryRun,
    /// A node that outlives its reasons gets back exactly the marks that others gave it.
    UndoExactly,
    /// A doomed node that was uncordoned is cordoned again.
    StayCordoned,
    /// A report calls a pod killed only if it went with the instance, and does so for each that was never told to stop.
    History,
    /// A case closes in the end.
    ComeToRest,
}

/// What the rules remember of the past.
#[derive(Default)]
pub struct Evidence {
    /// The last moment at which each was so.
    pub drained: Timestamp,
    pub undrained: Timestamp,
    pub unreachable: Timestamp,
    cordoned: Timestamp,
    ready: Timestamp,
    pub refused: Timestamp,
    pub unregistered: Timestamp,
    pub off: Timestamp,
    /// When the record first had a spot warning as settled.
    settled: Option<Timestamp>,
    /// The end of the last thing that could hold a hook up, apart from the storm.
    pub disturbed: Timestamp,
    /// The tokens of the actions whose message reached a process that lived on, or was deleted.
    heard: BTreeSet<String>,
    /// The tokens of the actions whose message expired.
    expired: BTreeSet<String>,
}

fn marks(node: &Node) -> (bool, &[Taint], Option<&str>) {
    (node.unschedulable, &node.taints, node.load_balancer_label.as_deref())
}

impl World {
    pub fn disturb_for(&mut self, time: Duration) {
        self.model.evidence.disturbed = self.model.evidence.disturbed.max(self.now.plus(time));
    }

    pub fn gather_evidence(&mut self) {
        let readiness = self.model.cluster.node.as_ref().map(|node| node.readiness);
        let is_spot = |reason: &Reason| matches!(reason.event.cause, Cause::SpotInterruption { .. });
        if self.model.cluster.record().is_some_and(|record| record.at(Stage::Settled).any(is_spot)) {
            self.model.evidence.settled.get_or_insert(self.now);
        }
        let (drained, evidence) = (self.is_drained(), &mut self.model.evidence);
        for (is_so, last) in [
            (drained, &mut evidence.drained),
            (self.model.cluster.is_cordoned(), &mut evidence.cordoned),
            (readiness.is_none(), &mut evidence.unregistered),
            (!drained, &mut evidence.undrained),
            (readiness == Some(Readiness::Ready), &mut evidence.ready),
            (readiness == Some(Readiness::Unreachable), &mut evidence.unreachable),
            (self.model.cloud.is_off(), &mut evidence.off),
        ] {
            if is_so {
                *last = self.now;
            }
        }
    }

    fn is_drained(&self) -> bool {
        let empty = || self.pods_to_wait_for().all(|pod| pod.daemon_set().is_some());
        self.model.cloud.is_off() || (!self.lacks_cordon() && (self.model.scenario.config.cordon_only || empty()))
    }

    /// Whether a Node is open to pods, although it could have been cordoned.
    fn lacks_cordon(&self) -> bool {
        !self.model.cluster.is_cordoned() && !self.lately(self.model.evidence.cordoned) && !self.is_uncordonable()
    }

    /// Whether the instance is doomed, and its cordon has been kept from landing for a while.
    fn is_uncordonable(&self) -> bool {
        let doomed = self.model.cloud.leaving
            || self.model.cloud.restarted.is_some()
            || self.model.cloud.deadlines.iter().any(|it| it.hard);
        let hindered = self.lately(self.model.evidence.refused) || self.lately(START.plus(self.luck.storm));
        doomed && hindered && self.has_run_out(secs(3))
    }

    /// The pods that can be stopped and waited for, on any Node of the instance, other than the controller's.
    pub fn pods_to_wait_for(&self) -> impl Iterator<Item = &Pod> {
        self.model
            .cluster
            .pods
            .values()
            .filter(|pod| !pod.mirror && !self.is_given_up(pod) && pod.name != CONTROLLER_POD)
    }

    /// The documented limits on the wait for a pod that is being deleted.
    fn is_given_up(&self, pod: &Pod) -> bool {
        let Some(deletion) = pod.deletion else { return false };
        let unattended = self.node(&pod.node).is_some_and(|node| node.readiness == Readiness::Unreachable);
        let overdue = deletion <= self.now;
        deletion.plus(STUCK) <= self.now
            || (unattended && (overdue || deletion.minus(pod.grace).plus(STUCK) <= self.now))
            || ((unattended || overdue) && self.is_pressed())
    }

    pub fn lately(&self, last: Timestamp) -> bool {
        self.now <= last.plus(STALE)
    }

    pub fn check_effect(&mut self, effect: &Effect) {
        match effect {
            Effect::Patch(..) => self.check_write(),
            Effect::Hook(hook, HookRequest::Heartbeat(_)) => self.check_hook_is_ours(hook),
            Effect::Hook(hook, HookRequest::Complete(_)) => {
                self.check_hook_is_ours(hook);
                let (last, otherwise) = match hook.name.as_str() {
                    LAUNCH_HOOK => (self.model.evidence.ready, "a launch hook is completed before the Node is Ready"),
                    _ => (self.model.evidence.drained, "a hook is completed before the drain"),
                };
                self.require(Rule::DrainBeforeHook, self.lately(last), otherwise);
                self.check_holds(hook);
            }
            Effect::Drain(DrainRequest::Evict(pod, _) | DrainRequest::ReadAndEvict(pod, _), _) => {
                self.check_write();
                let config = &self.model.scenario.config;
                let wanted =
                    !pod.mirror && !config.cordon_only && (pod.daemon_set().is_none() || config.stop_daemon_sets);
                self.require(Rule::OnlyOurs, wanted, "a pod that should stay is evicted");
                self.require(Rule::CordonFirst, !self.lacks_cordon(), "a pod is evicted uncordoned");
                self.check_eviction(pod);
                self.check_turn(pod);
            }
            Effect::Drain(DrainRequest::Stop(pod, grace), _) => {
                self.check_write();
                self.check_override(&pod.uid);
                self.require(Rule::StopInTime, !grace.is_zero(), "a pod is deleted without a grace period");
            }
            Effect::Drain(DrainRequest::Surge(pod, SurgeRequest::Detach), _) => {
                self.check_write();
                let asked =
                    self.model.cluster.workloads[&pod.uid].startup.and(self.model.scenario.config.surge_timeout);
                self.require(Rule::Surge, asked.is_some(), "a pod is detached unasked");
            }
            _ => {}
        }
    }

    fn check_eviction(&mut self, pod: &Pod) {
        // While EC2 cannot be asked, a drain that was under way goes on.
        let anothers =
            self.model.cluster.taken_over.is_some_and(|at| at <= pod.created && START.plus(self.luck.storm) < at);
        self.require(Rule::OnlyOurs, !anothers, "a pod of the instance that took over the Node is evicted");
        match self.node(&pod.node) {
            None => self.reach("a pod was evicted from a deleted Node"),
            Some(node) if !node.unschedulable && self.refuses_now().is_some() => {
                self.reach("a pod was evicted from a node that could not be cordoned");
            }
            Some(_)
                if self.model.evidence.settled.is_some_and(|settled| settled < pod.created)
                    && self.model.cloud.restarted.is_none() =>
            {
                self.reach("a pod was evicted from a node that had been drained");
            }
            Some(_) => {}
        }
    }

    fn check_write(&mut self) {
        self.require(Rule::DryRun, !self.model.scenario.config.dry_run, "a dry run writes");
        self.require(Rule::OnlyOurs, self.model.scenario.is_ours(), "someone else's instance is touched");
    }

    fn check_hook_is_ours(&mut self, hook: &Hook) {
        self.check_write();
        self.require(Rule::OnlyOurs, hook.name != FOREIGN_HOOK, "someone else's hook is touched");
    }

    pub fn check_deletion(&mut self, notice: &Notice) {
        self.require(Rule::DryRun, !self.model.scenario.config.dry_run, "a dry run deletes a message");
        self.model.evidence.heard.extend(notice.token.clone());
        if notice.withdrawn {
            return;
        }
        if !self.model.scenario.is_ours() {
            let gone = matches!(self.model.cloud.state, InstanceState::ShuttingDown | InstanceState::Terminated);
            let may_be_needed = self.model.scenario.whose == Whose::Unmarked && !gone;
            return self.require(Rule::OnlyOurs, !may_be_needed, "another cluster's message is deleted");
        }
        let (event, config) = (&notice.event, &self.model.scenario.config);
        let waiting = self.model.cloud.actions.iter().any(|action| Some(&action.token) == notice.token.as_ref());
        let moot = match &event.cause {
            Cause::LaunchHook(_) => true,
            Cause::Rebalance => config.rebalance_restore_after.is_some_and(|after| event.sent.plus(after) <= self.now),
            Cause::ScheduledChange(_) => {
                // With no Node to record it on, it is left to EC2's list of events.
                self.model.cloud.maintenance_over
                    || self.lately(self.model.evidence.unregistered)
                    || self.model.cluster.record().is_some_and(|it| it.any_at(Stage::Scheduled))
            }
            _ => false,
        };
        let drained = event.sent <= self.model.evidence.drained.plus(STALE);
        self.require(Rule::DrainBeforeDelete, drained || moot, "a message is deleted before the drain");
        // A launch hook of an instance that is gone has no Node to wait for.
        let gone = matches!(event.cause, Cause::LaunchHook(_)) && self.model.cloud.state != InstanceState::Running;
        self.require(Rule::AnswerHooks, !waiting || gone, "a message is deleted while its hook waits");
    }

    /// Judges a patch that was applied to `before`.
    pub fn check_marks(&mut self, before: &Node) {
        let (node, theirs) = (self.model.cluster.node.clone().unwrap(), self.model.cluster.operators.clone());
        let kept = (node.unschedulable || !theirs.unschedulable)
            && theirs.taints.iter().all(|taint| node.taints.contains(taint))
            && (theirs.load_balancer_label.is_none() || node.load_balancer_label == theirs.load_balancer_label);
        self.require(Rule::UndoExactly, kept, "an operator's mark is lifted");

        let holds = |node: &Node| node.stored.record().is_some_and(Record::keeps_cordoned);
        // After a refusal, marks come and go one by one.
        if self.model.scenario.refusal.0.is_none() {
            self.check_no_mark_is_left();
        }
        if holds(before) && !holds(&node) {
            self.reach("a node was restored");
            if marks(&theirs) != marks(&Node::default()) {
                self.reach("a node was restored around an operator's marks");
            }
        }
        // This taint has Kubernetes delete the pods, whatever their budgets.
        let out_of_service = |node: &Node| node.taints.iter().any(|taint| taint.key.ends_with("/out-of-service"));
        if out_of_service(&node) && !out_of_service(before) {
            self.reach("the out-of-service taint was applied");
            // EC2 is asked every 15 s or so, and its last word stands while it cannot be reached.
            let off = self.model.evidence.off.plus(secs(20) + STALE) >= self.now;
            self.require(Rule::RespectBudgets, off, "a running instance is tainted out of service");
        }
    }

    fn check_no_mark_is_left(&mut self) {
        let holds = self.model.cluster.record().is_some_and(Record::keeps_cordoned);
        let left =
            self.model.cluster.node.as_ref().is_some_and(|node| marks(node) != marks(&self.model.cluster.operators));
        self.require(Rule::UndoExactly, holds || !left, "a mark outlives its reason");
    }

    pub fn message_received(&mut self, notice: &Notice) {
        if let Some(token) = notice.token.clone().filter(|_| self.is_calm() && !self.hosts_controller())
            && self.model.evidence.heard.insert(token)
        {
            self.model.evidence.disturbed = self.model.evidence.disturbed.max(self.now);
        }
    }

    pub fn message_expired(&mut self, notice: &Notice) {
        self.model.evidence.expired.extend(notice.token.clone());
    }

    pub fn hook_completed(&mut self, action: &Action) {
        self.reach(if action.hook.name == LAUNCH_HOOK {
            "a launch hook was completed"
        } else {
            "a hook was completed"
        });
        if action.hook.name != LAUNCH_HOOK && !self.model.cloud.is_off() {
            match self.model.scenario.registration {
                Registration::Twice => self.reach("a hook was completed for two Nodes"),
                Registration::TookOver => self.reach("a hook was completed for a Node that was taken over"),
                _ => {}
            }
            if self.model.cluster.pods.values().any(|pod| pod.deletion.is_some_and(|at| at.plus(STUCK) <= self.now)) {
                self.reach("a hook gave up on a stuck pod");
            }
        }
        let queued = self.model.queue.notices().any(|notice| notice.token.as_ref() == Some(&action.token));
        if self.model.evidence.expired.contains(&action.token) && !queued {
            self.reach("a hook was completed after its message had expired");
        }
        if self.process.as_ref().is_some_and(|process| process.started > action.started) {
            self.reach("a hook was completed by a later process");
        }
    }

    pub fn check_expiry(&mut self, action: &Action) {
        if action.hook.name == FOREIGN_HOOK || !self.model.scenario.is_ours() || self.model.scenario.config.dry_run {
            return;
        }
        self.reach("a hook expired");
        let heard = self.model.evidence.heard.contains(&action.token);
        let owed = if action.hook.name == LAUNCH_HOOK {
            heard && self.lately(self.model.evidence.ready)
        } else {
            let recorded = self.model.cluster.owed_since(&action.hook).is_some();
            let swept =
                self.model.scenario.hooks_named && self.model.cluster.node.is_some() && !action.hook.to_warm_pool;
            heard || recorded || swept
        };
        let unhindered = action.started.max(self.model.evidence.disturbed).max(START.plus(self.luck.storm));
        let had_time = self.now > unhindered.plus(PATIENCE);
        self.require(Rule::AnswerHooks, !(owed && had_time), "a hook that was owed expires");
    }

    /// Only a rebalance recommendation holds a node for ever. Terminating the instance ends that too.
    pub fn epilogue(&mut self) {
        // A crash or a lost reply loses track of a mark that could not be recorded.
        if !matches!(self.model.scenario.refusal.0, Some(Refusal::Record | Refusal::Everything)) {
            self.check_no_mark_is_left();
        }
        let holding: Vec<_> =
            self.model.cluster.record().into_iter().flat_map(|record| record.reasons.clone()).collect();
        for reason in holding.iter().filter(|reason| reason.keeps_cordoned()) {
            let for_ever =
                reason.event.cause == Cause::Rebalance && self.model.scenario.config.rebalance_restore_after.is_none();
            self.require(Rule::UndoExactly, for_ever, "a node that outlived its reason is still marked");
            self.power_off(SpotAction::Terminate);
        }
    }

    pub fn check_all_is_closed(&mut self) {
        let closed = self.task(0).is_none();
        self.require(Rule::ComeToRest, closed, "the case stays open with nothing to wait for");
        let recorded = self.model.cluster.nodes().any(|node| node.stored.record().is_some());
        self.require(Rule::ComeToRest, !recorded, "the record stays for ever");
        let orphaned = self.model.cluster.pods.values().any(|pod| pod.detached.is_some() && pod.deletion.is_none());
        // The record that tells of it goes with a deleted Node, and the memory of it with a crash.
        let forgotten = self.model.scenario.registration == Registration::Deleted && self.luck.crash_percent > 0;
        self.require(Rule::Surge, !orphaned || forgotten, "a pod stays detached for ever");
    }
}
