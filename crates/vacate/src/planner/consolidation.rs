//! Answering the planner's requests to find out which nodes are needed.
//!
//! The work is done on another thread, so that it never delays an interruption.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use vacate_core::planner::{ConsolidationRequest, ConsolidationResult, PlannerInput, consolidate};

use crate::{
    lookups::Lookups,
    telemetry::{health::Health, policies::Timer},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

pub async fn read(
    lookups: &Lookups,
    health: &Health,
    timer: Timer,
    interval: Duration,
    mut wanted: watch::Receiver<Option<ConsolidationRequest>>,
    tell: impl Fn(PlannerInput),
) {
    while wanted.wait_for(Option::is_some).await.is_ok() {
        let mut requests = wanted.clone();
        let answering = async {
            let mut last = Arc::<ConsolidationResult>::default();
            loop {
                let (started, request) = (Instant::now(), requests.borrow_and_update().clone());
                let answer =
                    answer(lookups, health, timer.clone(), request.unwrap_or_default(), Arc::clone(&last)).await;
                let answered = answer.is_some();
                last = Arc::new(answer.unwrap_or_else(|| last.lapsed()));
                tell(PlannerInput::Consolidated(Arc::clone(&last)));
                // In a large cluster this takes a core for a second or two, which should be a small part of the time.
                sleep(SHORTEST_PAUSE.max(started.elapsed() * 2)).await;
                if answered {
                    drop(timeout(interval, requests.changed()).await);
                }
            }
        };
        tokio::select! {
            () = answering => {}
            _ = wanted.wait_for(Option::is_none) => {}
        }
        tell(PlannerInput::Consolidated(Arc::default()));
    }
}

async fn answer(
    lookups: &Lookups,
    health: &Health,
    timer: Timer,
    mut request: ConsolidationRequest,
    last: Arc<ConsolidationResult>,
) -> Option<ConsolidationResult> {
    let (cluster, cache, time) = (&lookups.cluster, &lookups.snapshot, Timestamp::now());
    let rechecked: Vec<_> = request.rechecks.iter().map(|candidate| candidate.node.clone()).collect();
    let snapshot =
        if rechecked.is_empty() { cache.snapshot()? } else { cache.fresh(cluster, &rechecked).await.ok()?? };
    let budgets = cluster.disruption_budgets().await.ok()?;
    request.add_leaving(&lookups.inventory.index.recorded());
    health.compute(move || timer.time(|| consolidate(&snapshot, &budgets, &request, &last, time))).await
}
