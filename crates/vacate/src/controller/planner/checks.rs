//! Looking at the pods of the nodes that are next in line, so that no drain is begun only to get stuck.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use vacate_core::{
    CallResult, Node,
    case::SurgeVerdict,
    planner::{Check, obstacle},
    policy::DisruptionBudget,
};

use super::Planner;

/// The pause after each list, except those that let a roll go on. So any number of blocked nodes cost 4 a second.
const PAUSE: Duration = Duration::from_millis(250);
/// The most nodes that are judged by one list of budgets.
const ROUND: usize = 10;

impl Planner<'_> {
    pub(super) async fn keep_checking(&self) {
        let mut wanted = self.to_check.subscribe();
        while wanted.changed().await.is_ok() {
            let mut nodes = wanted.borrow_and_update().clone();
            nodes.sort_by_cached_key(|(instance, _)| self.checks.lock().get(instance).map(|check| check.time));
            let budgets = self.context.cluster.disruption_budgets().await;
            for (instance, node) in nodes.into_iter().take(ROUND) {
                let found = match &budgets {
                    Ok(budgets) => self.obstacle_on(&node, budgets).await,
                    Err(failure) => Err(failure.clone()),
                };
                let (is_free, failed) = (found == Ok(None), found.is_err());
                let obstacle = found.unwrap_or_else(|failure| Some(format!("its pods cannot be checked: {failure}")));
                let before = self.checks.lock().insert(instance, Check { time: Timestamp::now(), obstacle, failed });
                if !is_free || before.is_some_and(|before| before.obstacle.is_none()) {
                    self.news.notify_one();
                    sleep(PAUSE).await;
                }
            }
            self.checks.lock().retain(|instance, _| self.context.index.node(instance).is_some());
            // Requests made meanwhile were for these very nodes.
            wanted.mark_unchanged();
            self.news.notify_one();
            sleep(PAUSE).await;
        }
    }

    async fn obstacle_on(&self, node: &Node, budgets: &[DisruptionBudget]) -> CallResult<Option<String>> {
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
