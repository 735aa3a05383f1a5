//! `PodDisruptionBudgets`, for telling in advance whether a drain would get stuck.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde::Deserialize;
use vacate_core::{
    CallResult,
    case::Lane,
    policy::{DisruptionBudget, LabelSelector},
    risks::BudgetStatus,
};

use crate::{
    Cluster,
    client::Call,
    wire::{List, Object, resource},
};

/// How many evictions of Ready pods a budget allows now.
#[derive(Clone, Debug)]
pub(crate) struct Allowance(pub usize);

resource!(Allowance, PodDisruptionBudget, allowance);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
    expected_pods: i64,
}

impl Cluster {
    /// All `PodDisruptionBudgets`, from the server's cache.
    pub async fn disruption_budgets(&self) -> CallResult<Vec<DisruptionBudget>> {
        Ok(self.budgets_with_status().await?.into_iter().map(|(budget, _)| budget).collect())
    }

    pub(crate) async fn budgets_with_status(&self) -> CallResult<Vec<(DisruptionBudget, BudgetStatus)>> {
        let call = Call::get("list poddisruptionbudgets", "/apis/policy/v1/poddisruptionbudgets?resourceVersion=0");
        let list: List<_> = self.call(Lane::Patient.into(), call).await?.required()?;
        Ok(list.items.into_iter().map(budget).collect())
    }
}

fn allowance(Object { metadata, status, .. }: Object<BudgetSpec, Status>) -> Allowance {
    let is_stale = status.observed_generation < metadata.generation;
    Allowance(if is_stale { 0 } else { status.disruptions_allowed.try_into().unwrap_or_default() })
}

fn budget(Object { metadata, spec, status }: Object<BudgetSpec, Status>) -> (DisruptionBudget, BudgetStatus) {
    let is_stale = status.observed_generation < metadata.generation;
    let budget = DisruptionBudget {
        namespace: metadata.namespace,
        name: metadata.name,
        selector: spec.selector,
        allows: !is_stale && status.disruptions_allowed > 0,
        allows_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy),
    };
    let [allowed, healthy, desired, expected] =
        [status.disruptions_allowed, status.current_healthy, status.desired_healthy, status.expected_pods]
            .map(|count| count.try_into().unwrap_or_default());
    (budget, BudgetStatus { allowed, healthy, desired, expected, is_stale })
}
