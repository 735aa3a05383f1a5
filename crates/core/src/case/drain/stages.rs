//! The stages of a drain, in order.
//!
//! Every stage runs on every decision, and none returns early, because a pod near its deadline goes out of turn. A
//! stage tells whether it is due from the status that the earlier ones have left.

use std::{sync::Arc, time::Duration};

use super::{
    DrainOptions, DrainStatus,
    evictions::Evictions,
    filter::{SortedPods, Tier},
    post_drain::PostDrainWaits,
    view::Views,
};
use crate::{
    Pod, TimeExt,
    case::{Lane, protocol::Effects},
};

/// How long later tiers wait for ordinary pods, if no drain is ever overdue.
const ORDER_LIMIT: Duration = Duration::from_secs(120);

enum DrainStage {
    /// The answer holds back single pods in the stages that evict.
    FindRoom,
    Evict(Tier),
    /// Only now, since no tier should wait for pods that will never go.
    ReportRefused,
    EvictFinished,
    AwaitVolumesAndTargets,
    /// Volumes need their driver to detach, and connections their proxy to drain, so these come after.
    EvictDaemonSets,
    EvictSelf,
}

const STAGES: [DrainStage; 9] = [
    DrainStage::FindRoom,
    DrainStage::Evict(Tier::Ordinary),
    DrainStage::Evict(Tier::HighestPriority),
    DrainStage::Evict(Tier::Critical),
    DrainStage::ReportRefused,
    DrainStage::EvictFinished,
    DrainStage::AwaitVolumesAndTargets,
    DrainStage::EvictDaemonSets,
    DrainStage::EvictSelf,
];

/// What the stages remember between decisions. A new process needs none of it.
#[derive(Debug)]
pub(super) struct Stages {
    pub evictions: Evictions,
    pub waits: PostDrainWaits,
    /// The controller's own pod is on the node and has yet to be evicted.
    pub hosts_controller: bool,
}

impl Stages {
    pub fn new(evictions: Evictions) -> Self {
        Self { evictions, waits: PostDrainWaits::default(), hosts_controller: false }
    }

    pub fn run(
        &mut self,
        pods: &SortedPods<'_>,
        views: &Views,
        options: &DrainOptions<'_>,
        out: &mut Effects,
    ) -> DrainStatus {
        let mut status = DrainStatus::new(options.is_off());
        status.leaving.clone_from(&pods.undecided);
        status.pods = Some(pods.moving().chain(pods.refused.iter().map(|(pod, _)| *pod)).cloned().collect());
        for stage in STAGES {
            let is_drained = status.has_no_pods_to_wait_for() && views.are_fresh();
            match stage {
                DrainStage::FindRoom => {
                    // Its successor may have no place either, and then nobody would evict them.
                    if options.leave_now && pods.own.is_some_and(|own| options.is_last_call(own, out)) {
                        self.evictions.room.end("the controller itself must leave the node");
                    }
                    let running: Vec<_> = pods.moving().filter(|pod| pod.deletion.is_none()).collect();
                    self.evictions.room.advance(&running, options, out);
                }
                DrainStage::Evict(tier) => self.evict(tier, pods, views, options, &mut status, out),
                DrainStage::ReportRefused => {
                    for (pod, why) in &pods.refused {
                        status.block(Some(pod), format!("pod {pod}: {why}"), true);
                    }
                }
                DrainStage::EvictFinished => self.evictions.evict_finished(&pods.finished, options, out),
                DrainStage::AwaitVolumesAndTargets if is_drained => {
                    self.waits.advance(&self.staying(pods), options, &mut status, out);
                }
                DrainStage::AwaitVolumesAndTargets => {}
                DrainStage::EvictDaemonSets => {
                    let is_due = is_drained && !status.is_waiting();
                    if let Some(left) = self.evict_daemon_sets(is_due, pods, views, options, out) {
                        status.wait_for(left);
                    }
                }
                DrainStage::EvictSelf => self.evict_self(pods.own, options, out),
            }
        }
        status
    }

    fn evict(
        &mut self,
        tier: Tier,
        pods: &SortedPods<'_>,
        views: &Views,
        options: &DrainOptions<'_>,
        status: &mut DrainStatus,
        out: &mut Effects,
    ) {
        let Some(pods) = pods.tiers.get(&tier) else { return };
        let order_ends =
            options.began().plus(options.queued).plus(options.config().overdue_after.unwrap_or(ORDER_LIMIT));
        // Without its volumes a pod cannot stop cleanly, however long that takes.
        let has_limit = tier != Tier::HighestPriority || options.may_go_any_time();
        let is_due = status.has_no_pods_to_wait_for() || (has_limit && out.due(order_ends));
        self.evictions.advance(pods, is_due, views, options, status, out);
        for pod in pods.iter().filter(|pod| !self.evictions.is_given_up(pod)) {
            status.found.pod |= !status.has_no_pods_to_wait_for();
            status.found.volume |= !pod.claims.is_empty();
        }
    }

    /// The pods whose volumes are not waited for. A stuck pod's volumes are stuck with it.
    fn staying<'a>(&self, pods: &SortedPods<'a>) -> Vec<&'a Arc<Pod>> {
        let stays = |tier: Tier, pod: &Pod| tier >= Tier::DaemonSet || self.evictions.is_given_up(pod);
        let left = pods.tiers.iter().flat_map(|(tier, pods)| pods.iter().filter(move |pod| stays(*tier, pod)));
        pods.staying.iter().chain(left).copied().chain(pods.own).collect()
    }

    /// Returns those that are still waited for.
    fn evict_daemon_sets(
        &mut self,
        is_due: bool,
        pods: &SortedPods<'_>,
        views: &Views,
        options: &DrainOptions<'_>,
        out: &mut Effects,
    ) -> Option<String> {
        let mut status = DrainStatus::new(options.is_off());
        // The controller's pod may owe its name look-ups and credentials to them.
        for (_, daemons) in pods.tiers.range(Tier::DaemonSet..).filter(|_| pods.own.is_none()) {
            let is_due = is_due && status.has_no_pods_to_wait_for();
            self.evictions.advance(daemons, is_due, views, options, &mut status, out);
        }
        status.remainder().filter(|_| !status.has_no_pods_to_wait_for())
    }

    fn evict_self(&mut self, own: Option<&Arc<Pod>>, options: &DrainOptions<'_>, out: &mut Effects) {
        // A controller pod that is younger than the mark tolerates it, and so would its successor.
        let own = own.filter(|pod| pod.deletion.is_none() && !options.is_latecomer(pod, out.now));
        self.hosts_controller = own.is_some();
        if let Some(pod) = own.filter(|_| options.leave_now && !self.evictions.room.is_holding())
            && (self.evictions.has_begun(pod) || !self.evictions.any_await_first_answer())
        {
            self.evictions.of(pod).evict(pod, &DrainOptions { priority: Lane::Mark.into(), ..*options }, out);
        }
    }
}
