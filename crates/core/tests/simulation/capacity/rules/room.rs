//! Whether pods have a place, worked out apart from the controller's own search.

use crate::capacity::{Capacity, pods::Replica};

/// A node's zone and free CPU.
pub type Room<'a> = (&'a str, u64);

/// How many like this pod would fit.
pub fn places(pod: &Replica, rooms: &[Room<'_>]) -> u64 {
    rooms.iter().filter(|(zone, _)| pod.suits(zone)).map(|(_, free)| free / pod.workload.cpu).sum()
}

/// Whether all fit, in whatever order and wherever the scheduler puts them. Like the controller, it takes each pod for a
/// rival of every other, even if their volumes are in different zones.
pub fn all_fit(pods: &[&Replica], rooms: &[Room<'_>]) -> bool {
    let wanted = |pod: &Replica| pods.iter().map(|other| other.workload.cpu.div_ceil(pod.workload.cpu)).sum::<u64>();
    pods.iter().all(|pod| wanted(pod) <= places(pod, rooms))
}

impl Replica {
    /// Whether it, or a successor that is due, has no node.
    pub(super) fn needs_node(&self) -> bool {
        self.node.is_none() || (self.deletion.is_some() && !self.succeeded)
    }
}

impl Capacity {
    pub(super) fn rooms(&self, nodes: impl IntoIterator<Item = usize>) -> Vec<Room<'static>> {
        nodes.into_iter().map(|at| (self.machines[at].zone, self.free_cpu(at))).collect()
    }
}
