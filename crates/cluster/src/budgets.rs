//! `PodDisruptionBudgets`, for telling in advance whether a drain would get stuck.

use serde::Deserialize;
use vacate_core::{
    CallResult,
    case::Lane,
    policy::{DisruptionBudget, LabelSelector},
};

use crate::{
    Cluster,
    client::Call,
    wire::{List, Object},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
}

impl Cluster {
    /// All `PodDisruptionBudgets`, from the server's cache.
    pub async fn disruption_budgets(&self) -> CallResult<Vec<DisruptionBudget>> {
        let call = Call::get("list poddisruptionbudgets", "/apis/policy/v1/poddisruptionbudgets?resourceVersion=0");
        let list: List<_> = self.call(Lane::Patient.into(), call).await?.required()?;
        let budget = |Object::<BudgetSpec, BudgetStatus> { metadata, spec, status }| DisruptionBudget {
            namespace: metadata.namespace,
            name: metadata.name,
            selector: spec.selector,
            allows: status.observed_generation >= metadata.generation && status.disruptions_allowed > 0,
            allows_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
                || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy),
        };
        Ok(list.items.into_iter().map(budget).collect())
    }
}
