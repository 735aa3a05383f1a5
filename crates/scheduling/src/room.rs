//! Which pods of the nodes that are being drained have a place now.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{PodInfo, Progress, Role, Simulation, Snapshot};

/// The most pods that one search releases one by one. Each takes another look at all before it, and the next search
/// goes on from there.
const MAX_RELEASES: usize = 128;
const HIGHEST_USER_PRIORITY: i32 = 1_000_000_000;

/// A pod for which no node is sure to have room.
pub struct UnplacedPod<'a> {
    /// As `namespace/name`.
    pub name: &'a str,
    /// The leaving node that it runs on, or [`Snapshot::PENDING`].
    pub node: &'a str,
    pub(super) info: &'a PodInfo,
}

impl<'a> UnplacedPod<'a> {
    /// The running pods of the `leaving` nodes that are not sure of a place, and the pods that the scheduler has
    /// refused. Room goes to the highest priority first, then to pods with volumes, which can use fewer nodes, and then
    /// to the first of the nodes. A pod is left out if its priority is negative, nothing replaces it, or nobody can tell
    /// where its replacement would go.
    pub fn find(snapshot: &'a Snapshot, leaving: &[&str]) -> Vec<Self> {
        // Placeholders keep room free for others, which preempt them.
        let (mut simulation, mut unplaced) = Simulation::at_rest(snapshot, leaving, |pod| pod.priority >= 0);
        let order: FxHashMap<_, _> = leaving.iter().copied().zip(0_usize..).collect();
        let can_wait = |pod: &mut usize| {
            let pod = simulation.pod(*pod);
            let is_replaced = pod.info.gets_replaced() && !pod.info.is_terminating();
            is_replaced && order.contains_key(pod.node) && snapshot.unmodelled(pod.name, pod.info).is_none()
        };
        let mut running: Vec<_> = unplaced.displaced.extract_if(.., can_wait).collect();
        running.sort_by_key(|pod| {
            let pod = simulation.pod(*pod);
            // A drain evicts these only after the others.
            let goes_last = pod.info.priority >= HIGHEST_USER_PRIORITY;
            (
                goes_last,
                Reverse(pod.info.priority),
                pod.info.claims.is_empty(),
                order[pod.node],
                Reverse(&pod.request.demand),
            )
        });

        let pending = unplaced.pending.clone();
        let mut owed = simulation.set_moving(unplaced);
        owed.sort_unstable();
        let refused = pending.filter(|pod| {
            let info = simulation.pod(*pod).info;
            info.progress == Progress::Refused && info.role != Role::Fixture && owed.binary_search(pod).is_err()
        });
        let left = hold_back(&simulation, owed.clone(), running).into_iter().chain(refused);
        left.map(|pod| simulation.pod(pod)).map(|it| Self { name: it.name, node: it.node, info: it.info }).collect()
    }
}

/// Releases the `running` pods in order, while all that move stay sure of a place. Returns the others.
fn hold_back(simulation: &Simulation<'_>, owed: Vec<usize>, mut running: Vec<usize>) -> Vec<usize> {
    // One that is not sure of a place even now is no reason to keep others from theirs.
    let mut moving = simulation.distinct(owed);
    moving.retain(|pod| simulation.are_sure(&[*pod], &[]));
    if simulation.are_sure(&moving, &running) {
        return Vec::new();
    }
    let mut released = Vec::new();
    running.retain(|pod| {
        let goes = released.len() < MAX_RELEASES
            && simulation.are_sure(&[], &[*pod])
            && simulation.are_sure(&moving, &[&released[..], &[*pod]].concat());
        released.extend(goes.then_some(*pod));
        !goes
    });
    running
}
