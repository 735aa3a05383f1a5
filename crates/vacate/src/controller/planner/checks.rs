//! Looking at the pods of the nodes that are next in line, so that no drain is begun only to get stuck.

use std::time::Duration;

use jiff::Timestamp;
use vacate_core::{
    Answer, Node,
    case::SurgeVerdict,
    policy::{Check, DisruptionBudget, obstacle},
};

use super::Planner;

/// Keeps a crowd of blocked nodes from being a steady load.
const PAUSE: Duration = Duration::from_millis(250);

impl Planner<'_> {
    pub(super) async fn keep_checking(&self) {
        let mut wanted = self.to_check.subscribe();
        while wanted.changed().await.is_ok() {
            let nodes = wanted.borrow_and_update().clone();
            let budgets = self.context.cluster.disruption_budgets().await;
            let mut checks = Vec::new();
            for (instance, node) in nodes {
                let found = match &budgets {
                    Ok(budgets) => self.obstacle_on(&node, budgets).await,
                    Err(failure) => Err(failure.clone()),
                };
                let obstacle = found.unwrap_or_else(|failure| Some(format!("its pods cannot be checked: {failure}")));
                checks.push((instance, Check { time: Timestamp::now(), obstacle }));
            }
            {
                let mut known = self.checks.lock();
                known.retain(|instance, _| self.context.index.node(instance).is_some());
                known.extend(checks);
            }
            // Requests made meanwhile were for these very nodes.
            wanted.mark_unchanged();
            self.news.notify_one();
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn obstacle_on(&self, node: &Node, budgets: &[DisruptionBudget]) -> Answer<Option<String>> {
        let now = Timestamp::now();
        for pod in self.context.cluster.cached_pods(&node.name).await? {
            if obstacle(&pod, budgets, false, now).is_none() {
                continue;
            }
            let surges = self.context.config.surge_timeout.is_some()
                && self.context.surge_verdict(&pod).await == Ok(SurgeVerdict::Wanted);
            if let Some(obstacle) = obstacle(&pod, budgets, surges, now) {
                return Ok(Some(obstacle));
            }
        }
        Ok(None)
    }
}
