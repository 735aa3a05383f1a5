//! Looking at the pods of the nodes that are next in line, so that no drain is begun only to get stuck.

use std::{mem, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{sync::watch, time::sleep};
use vacate_core::{
    CallResult, InstanceId, Node,
    case::SurgeVerdict,
    planner::{Check, PlannerInput, obstacle},
    policy::DisruptionBudget,
};

use crate::lookups::Lookups;

/// The pause after each list, except those that let a roll go on. So any number of blocked nodes cost 4 a second.
const PAUSE: Duration = Duration::from_millis(250);
/// The most nodes that are judged by one list of budgets.
const ROUND: usize = 10;

pub async fn read(
    lookups: &Lookups,
    may_surge: bool,
    mut wanted: watch::Receiver<Vec<(InstanceId, Arc<Node>, bool)>>,
    tell: impl Fn(PlannerInput),
) {
    while wanted.changed().await.is_ok() {
        let (nodes, mut checks) = (wanted.borrow_and_update().clone(), Vec::new());
        let budgets = lookups.cluster.disruption_budgets().await;
        for (instance, node, was_free) in nodes.into_iter().take(ROUND) {
            let found = match &budgets {
                Ok(budgets) => obstacle_on(lookups, may_surge, &node, budgets).await,
                Err(failure) => Err(failure.clone()),
            };
            let (is_free, failed) = (found == Ok(None), found.is_err());
            let obstacle = found.unwrap_or_else(|failure| Some(format!("its pods cannot be checked: {failure}")));
            checks.push((instance, Check { time: Timestamp::now(), obstacle, failed }));
            if !is_free || was_free {
                tell(PlannerInput::Checked(mem::take(&mut checks)));
                sleep(PAUSE).await;
            }
        }
        // Requests made meanwhile were for these very nodes.
        wanted.mark_unchanged();
        tell(PlannerInput::Checked(checks));
        sleep(PAUSE).await;
    }
}

async fn obstacle_on(
    lookups: &Lookups,
    may_surge: bool,
    node: &Node,
    budgets: &[DisruptionBudget],
) -> CallResult<Option<String>> {
    let now = Timestamp::now();
    for pod in lookups.cluster.cached_pods(&node.name).await? {
        if obstacle(&pod, budgets, false, now).is_none() {
            continue;
        }
        let surges = may_surge && lookups.pods.surge_verdict(&pod).await == Ok(SurgeVerdict::Wanted);
        if let Some(obstacle) = obstacle(&pod, budgets, surges, now) {
            return Ok(Some(obstacle));
        }
    }
    Ok(None)
}
