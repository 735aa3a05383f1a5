//! The replacements of evicted pods, in the moment before their controllers have created them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use crate::{PodInfo, Progress, Role, Snapshot, TimeExt};

/// A replica that has not come in this time is not wanted any more.
const PATIENCE: Duration = Duration::from_secs(10);

/// Follows the kinds of pod that leaving nodes have, from one snapshot of a cluster to the next.
#[derive(Default)]
pub struct Successors {
    /// By the address of the identity that replicas share.
    kinds: FxHashMap<usize, Kind>,
    seen: Timestamp,
}

struct Kind {
    pod: PodInfo,
    /// How many the cluster has, and how many it had.
    count: usize,
    wanted: usize,
    /// The most that leaving nodes have had. Any further loss is a rollout's or a scale-in's.
    leaving: usize,
    /// When the count last fell.
    fell: Timestamp,
}

impl Successors {
    /// The snapshot, with a pending pod for each successor that is still to appear, so that its room is not given away.
    pub fn add_to(&mut self, mut snapshot: Snapshot, leaving: &[&str], now: Timestamp) -> Snapshot {
        self.kinds.retain(|_, _| self.seen.plus(PATIENCE) > now);
        self.seen = now;
        let mut on_leaving = FxHashMap::<_, usize>::default();
        for (_, pod) in leaving.iter().flat_map(|node| snapshot.pods_on(node)).filter(|(_, pod)| pod.gets_replaced()) {
            let count = on_leaving.entry(address(pod)).or_default();
            *count += 1;
            let new = || Kind { pod: pod.clone(), count: 0, wanted: 0, leaving: 0, fell: now };
            let kind = self.kinds.entry(address(pod)).or_insert_with(new);
            kind.leaving = kind.leaving.max(*count);
        }
        let mut counts: FxHashMap<_, _> = self.kinds.keys().map(|address| (*address, 0)).collect();
        // A terminating pod of a StatefulSet still counts, since the simulation keeps room for its successor already.
        for pod in snapshot
            .pods
            .values()
            .flat_map(|pods| pods.values())
            .filter(|pod| !pod.is_terminating() || pod.role == Role::Stateful)
        {
            counts.entry(address(pod)).and_modify(|count| *count += 1);
        }
        self.kinds.retain(|address, kind| {
            kind.recount(counts[address], now);
            kind.wanted > kind.count || on_leaving.contains_key(address)
        });
        let missing = self.kinds.values().flat_map(|kind| std::iter::repeat_n(&kind.pod, kind.wanted - kind.count));
        for (number, pod) in missing.enumerate() {
            let pending = Arc::make_mut(&mut snapshot.pods).entry(Snapshot::PENDING.into()).or_default();
            let successor = PodInfo { progress: Progress::New, deletion: None, ..pod.clone() };
            Arc::make_mut(pending).insert(format!("successor {number}").into(), successor);
        }
        snapshot
    }
}

impl Kind {
    fn recount(&mut self, count: usize, now: Timestamp) {
        if count < self.count {
            self.fell = now;
        }
        self.wanted =
            if self.fell.plus(PATIENCE) > now { self.wanted.clamp(count, count + self.leaving) } else { count };
        self.count = count;
    }
}

fn address(pod: &PodInfo) -> usize {
    Arc::as_ptr(&pod.identity).addr()
}
