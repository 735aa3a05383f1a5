//! What a run comes to. Times and restarts are taken from the cluster, and not from the planner's own account.

use std::collections::BTreeMap;

use vacate_core::{InstanceId, planner::Plan};

use super::{
    cluster::{Cluster, HOUR, Pod, Seconds},
    view::POLICY,
    world::Period,
};

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub cost: f64,
    pub restarts: u32,
    /// Those of a replica that had one in the hour before.
    pub repeated_restarts: u32,
    pub most_restarts_in_hour: u32,
    /// Nodes that went with no new one in their place.
    pub removals: u32,
    /// Moves that launched a node, and removed all that it was for.
    pub replacements: u32,
    /// Nodes that were chosen for a move while they had a pod that another node's drain had sent there within the hour.
    pub replaced_with_evicted_pods: u32,
    pub failed_moves: u32,
    pub pending_minutes: f64,
    /// The least age of any node when a launch was made to replace it.
    pub youngest_replaced: Option<Seconds>,
    /// The least time from a move's last eviction until its new node was itself replaced, or drained of pods.
    pub shortest_stay: Option<Seconds>,
    /// When an instance was last launched or terminated, by anyone, or a pod evicted.
    pub last_change: Seconds,
    /// By old node, the new one of its move.
    moving: BTreeMap<usize, usize>,
    /// By new node, when its move last drained a node.
    filled: BTreeMap<usize, Seconds>,
}

impl Tally {
    /// Bills a step at the true prices.
    pub fn elapse(&mut self, step: Seconds, cluster: &Cluster<'_>, period: &Period) {
        for instance in cluster.instances.values() {
            self.cost += period.prices[instance.group][instance.zone] * f64::from(step) / f64::from(HOUR);
            self.last_change = self.last_change.max(instance.terminated.unwrap_or(instance.launched));
        }
        self.pending_minutes += cluster.on(None).map(|_| f64::from(step) / 60.0).sum::<f64>();
    }

    pub fn move_began(&mut self, new: usize, old: &[InstanceId], cluster: &Cluster<'_>) {
        for (node, instance) in cluster.instances.iter().filter(|(_, it)| old.contains(&it.id)) {
            lower(&mut self.youngest_replaced, cluster.now - instance.launched);
            self.end_stay(*node, cluster.now);
            self.moving.insert(*node, new);
            let pods = cluster.pods.iter().flatten().filter(|pod| pod.node == Some(*node));
            let is_recent = pods.flat_map(|pod| &pod.evictions).any(|time| time + HOUR > cluster.now);
            self.replaced_with_evicted_pods += u32::from(is_recent);
        }
    }

    pub fn planned(&mut self, plan: &Plan) {
        let mut launches = plan.statuses[POLICY].launches.iter();
        // One move is made at a time, so any that has ended with nodes left to drain is this one.
        if !self.moving.is_empty() && launches.all(|it| it.failure.is_some() || it.progress.ended.is_some()) {
            self.failed_moves += 1;
            self.moving.clear();
        }
    }

    pub fn drained(&mut self, node: usize, successors: &[Pod], cluster: &Cluster<'_>) {
        let now = cluster.now;
        if let Some(new) = self.moving.remove(&node) {
            self.filled.insert(new, now);
            self.replacements += u32::from(self.moving.is_empty());
        } else {
            self.removals += 1;
        }
        for pod in successors {
            let in_hour: u32 = pod.evictions.iter().map(|time| u32::from(time + HOUR > now)).sum();
            self.most_restarts_in_hour = self.most_restarts_in_hour.max(in_hour);
            self.repeated_restarts += u32::from(in_hour > 1);
            self.restarts += 1;
            self.end_stay(node, now);
        }
    }

    fn end_stay(&mut self, node: usize, now: Seconds) {
        if let Some(filled) = self.filled.get(&node) {
            lower(&mut self.shortest_stay, now - filled);
        }
    }
}

fn lower(least: &mut Option<Seconds>, time: Seconds) {
    *least = Some(least.map_or(time, |least| least.min(time)));
}
