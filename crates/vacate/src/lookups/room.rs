//! Asking which pods have no place. The work is done on another thread, once for all who ask meanwhile.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use vacate_cluster::{NodeIndex, SnapshotCache};
use vacate_core::{
    CallResult, Failure, FailureKind, Node,
    planner::{RoomFinder, RoomResult, UpcomingCapacity},
};

use super::batch::{Batcher, Pace};
use crate::{supervisor::Supervisor, telemetry::health::Health};

pub struct Room {
    upcoming: Arc<Mutex<Arc<UpcomingCapacity>>>,
    batcher: Batcher<Vec<Arc<Node>>, Arc<RoomResult>>,
}

impl Room {
    pub fn start(cache: SnapshotCache, index: NodeIndex, health: Arc<Health>, supervisor: &Supervisor) -> Self {
        let (upcoming, finder) = <(Arc<Mutex<Arc<UpcomingCapacity>>>, Arc<Mutex<RoomFinder>>)>::default();
        let latest = Arc::clone(&upcoming);
        // With no rest, as a new warning must not wait for longer than the answer that is being worked on.
        let batcher =
            Batcher::start(supervisor, "room", Pace { size: usize::MAX, rest: 0 }, move |asking: Vec<Vec<_>>| {
                let (snapshot, upcoming, recorded) = (cache.snapshot(), Arc::clone(&latest.lock()), index.recorded());
                let (finder, health, askers) = (Arc::clone(&finder), Arc::clone(&health), asking.len());
                let find = move || {
                    finder.lock().find(snapshot.as_ref(), &upcoming, (&recorded, &asking.concat()), Timestamp::now())
                };
                async move {
                    let panicked = || Failure::new(FailureKind::Unavailable, "the search for room has failed");
                    let result = Arc::new(health.compute(find).await.ok_or_else(panicked)??);
                    Ok(vec![result; askers])
                }
            });
        Self { upcoming, batcher }
    }

    pub fn expect(&self, upcoming: UpcomingCapacity) {
        *self.upcoming.lock() = Arc::new(upcoming);
    }

    /// A drain names its Nodes, whose records the index may not show yet.
    pub async fn find(&self, nodes: Vec<Arc<Node>>) -> CallResult<Arc<RoomResult>> {
        self.batcher.ask(nodes).await
    }
}
