//! Watching the budgets that have refused an eviction, each by itself, so that the cost follows the drains and not the
//! cluster.

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use kube::{
    Api, Client,
    api::{WatchEvent, WatchParams},
};
use tokio::time::timeout;
use tracing::{debug, warn};
use vacate_core::case::Priority;

use crate::{
    Cluster,
    budgets::Allowance,
    client::{BudgetWatch, TIMEOUT},
    wire::Slim,
};

const ACTION: &str = "watch poddisruptionbudgets";
/// Nothing ends a watch sooner. If its budget still holds a pod by then, the next refusal begins another.
const WATCH_SECONDS: u32 = 60;

impl Cluster {
    /// A drain does without it, so a failure is not counted and sets off no alert.
    pub(crate) fn watch_budget(&self, watch: BudgetWatch, priority: Priority) {
        let cluster = self.clone();
        tokio::spawn(async move {
            let Some(_permit) = cluster.0.budget_watches.try_acquire() else { return };
            let limit = Duration::from_secs(WATCH_SECONDS.into()) + TIMEOUT;
            match timeout(limit, cluster.follow_budget(&watch, priority)).await {
                Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                    if cluster.0.budget_watches.deny() {
                        warn!("{ACTION} is denied, so an eviction that a budget refuses is retried on a timer");
                    }
                }
                Ok(Err(error)) => debug!(action = ACTION, %error, "A call failed"),
                Ok(Ok(())) | Err(_) => {}
            }
        });
    }

    async fn follow_budget(&self, watch: &BudgetWatch, priority: Priority) -> kube::Result<()> {
        let client = self.watch_client();
        let budgets = Api::<Slim<Allowance>>::namespaced(Client::clone(&client), &watch.namespace);
        let params = WatchParams::default().fields(&format!("metadata.name={}", watch.name));
        let params = params.timeout(WATCH_SECONDS).disable_bookmarks();
        let permit = self.0.requests.enter(priority).await;
        // From version 0 it begins with the budget as the server's cache has it, so it takes no list.
        let mut events = pin!(budgets.watch(&params, "0").await?);
        drop((permit, self.observe(ACTION, Ok(()))));
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(budget) | WatchEvent::Modified(budget) => watch.report(budget.object.0),
                WatchEvent::Deleted(_) => watch.report(usize::MAX),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                WatchEvent::Bookmark(_) => {}
            }
        }
        Ok(())
    }
}
