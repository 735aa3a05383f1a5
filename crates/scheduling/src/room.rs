//! Which pods of the nodes that are being drained have a place now.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{Identity, PodInfo, Progress, Role, Simulation, Snapshot};

/// The most pods that one search releases one by one. Each takes another look at all before it, and the next search
/// goes on from there.
const MAX_RELEASES: usize = 128;
const HIGHEST_USER_PRIORITY: i32 = 1_000_000_000;

/// Searches one cluster again and again.
#[derive(Default)]
pub struct RoomSearch {
    /// For the kinds of replica on leaving nodes, the most that were seen in the cluster and not terminating. With
    /// fewer, one has been evicted whose successor has yet to appear.
    replicas: Vec<(Arc<Identity>, usize)>,
}

/// A pod for which no node is sure to have room.
pub struct UnplacedPod<'a> {
    /// As `namespace/name`.
    pub name: &'a str,
    /// The leaving node that it runs on, or [`Snapshot::PENDING`].
    pub node: &'a str,
    pub(super) info: &'a PodInfo,
}

impl RoomSearch {
    /// The running pods of the `leaving` nodes that are not sure of a place, and the pods that the scheduler has
    /// refused. Room goes to the highest priority first, then to pods with volumes, which can use fewer nodes, and then
    /// to the first of the nodes. A pod is left out if its priority is negative, nothing replaces it, or nobody can tell
    /// where its replacement would go.
    pub fn unplaced<'a>(&mut self, snapshot: &'a Snapshot, leaving: &[&str]) -> Vec<UnplacedPod<'a>> {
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
            (goes_last, Reverse(pod.info.priority), pod.info.claims.is_empty(), order[pod.node], Reverse(&pod.demand))
        });

        let (pending, mut missing) = (unplaced.pending.clone(), self.count_missing(snapshot, leaving));
        let mut lacks_successor = |pod: &PodInfo| {
            let count = missing.get_mut(&address(&pod.identity)).filter(|count| **count > 0);
            count.map(|count| *count -= 1).is_some()
        };
        let mut owed = simulation
            .set_moving(unplaced, |pod| pod.gets_replaced() || (pod.is_terminating() && lacks_successor(pod)));
        owed.sort_unstable();
        let refused = pending.filter(|pod| {
            let info = simulation.pod(*pod).info;
            info.progress == Progress::Refused && info.role != Role::Fixture && owed.binary_search(pod).is_err()
        });
        let left = hold_back(&simulation, owed.clone(), running).into_iter().chain(refused);
        left.map(|pod| simulation.pod(pod))
            .map(|it| UnplacedPod { name: it.name, node: it.node, info: it.info })
            .collect()
    }

    /// By identity, how many evicted replicas have no successor yet.
    fn count_missing(&mut self, snapshot: &Snapshot, leaving: &[&str]) -> FxHashMap<usize, usize> {
        let replicas =
            leaving.iter().flat_map(|node| snapshot.pods_on(node)).filter(|(_, pod)| pod.role == Role::Replica);
        let mut counts: FxHashMap<_, _> =
            replicas.map(|(_, pod)| (address(&pod.identity), (&pod.identity, 0))).collect();
        for pod in snapshot.pods.values().flat_map(|pods| pods.values()).filter(|pod| !pod.is_terminating()) {
            counts.entry(address(&pod.identity)).and_modify(|(_, count)| *count += 1);
        }
        let before: FxHashMap<_, _> = self.replicas.iter().map(|(identity, most)| (address(identity), *most)).collect();
        let most = |at: &usize, count: usize| before.get(at).map_or(count, |most| count.max(*most));
        self.replicas = counts.iter().map(|(at, (identity, count))| (Arc::clone(identity), most(at, *count))).collect();
        counts.iter().map(|(at, (_, count))| (*at, most(at, *count) - count)).collect()
    }
}

/// Replicas share their identity.
fn address(identity: &Arc<Identity>) -> usize {
    Arc::as_ptr(identity).addr()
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
