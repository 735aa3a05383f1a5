//! Answering the planner's inquiries about which nodes are needed.
//!
//! This takes a cache of every pod, so the cache exists only while a policy has `scaleDown`. The work is done on
//! another thread, so that it never delays an interruption.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};
use vacate_cluster::LayoutCache;
use vacate_core::{
    Record,
    planner::{ConsolidationRequest, ConsolidationResult, consolidate},
};

use super::Planner;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

impl Planner<'_> {
    pub(super) async fn keep_surveying(&self, interval: Duration) {
        let mut inquiries = self.inquiry.subscribe();
        while inquiries.wait_for(Option::is_some).await.is_ok() {
            let cache = LayoutCache::default();
            tokio::select! {
                () = cache.follow(&self.context.cluster) => {}
                () = self.answer_inquiries(&cache, interval) => {}
                _ = inquiries.wait_for(Option::is_none) => {}
            }
            *self.occupancy.lock() = Arc::default();
        }
    }

    async fn answer_inquiries(&self, cache: &LayoutCache, interval: Duration) {
        let mut inquiries = self.inquiry.subscribe();
        loop {
            let (started, inquiry) = (Instant::now(), inquiries.borrow_and_update().clone());
            let answer = self.answer(cache, inquiry.unwrap_or_default()).await;
            let answered = answer.is_some();
            // Without a view of the cluster, nothing is known to have stayed spare.
            *self.occupancy.lock() = Arc::new(answer.unwrap_or_default());
            self.news.notify_one();
            // In a large cluster this takes a core for a second or two, which should be a small part of the time.
            sleep(SHORTEST_PAUSE.max(started.elapsed() * 2)).await;
            if answered {
                drop(timeout(interval, inquiries.changed()).await);
            }
        }
    }

    async fn answer(&self, cache: &LayoutCache, mut inquiry: ConsolidationRequest) -> Option<ConsolidationResult> {
        let (cluster, time) = (&self.context.cluster, Timestamp::now());
        let rechecked: Vec<_> = inquiry.rechecks.iter().map(|candidate| candidate.node.clone()).collect();
        let layout =
            if rechecked.is_empty() { cache.snapshot()? } else { cache.fresh(cluster, &rechecked).await.ok()?? };
        let budgets = cluster.disruption_budgets().await.ok()?;
        // Interruptions need room too, whether or not a policy covers their nodes.
        let interrupted = self
            .context
            .index
            .recorded()
            .into_iter()
            .filter(|node| node.stored.record().is_some_and(Record::keeps_cordoned));
        inquiry.leaving.extend(interrupted.map(|node| node.name.clone()));
        inquiry.leaving.sort();
        inquiry.leaving.dedup();
        let before = Arc::clone(&self.occupancy.lock());
        self.compute(move || consolidate(&layout, &budgets, &inquiry, &before, time)).await
    }
}
