//! Many pods and several drains behind one `PodDisruptionBudget`.

use std::{
    cell::Cell,
    collections::HashSet,
    time::{Duration, Instant},
};

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;
use vacate_sandbox::{Budget, Result, Sandbox, Verdict, Worker, messages};

use super::support::{add_pods, expect_rate_at_most};
use crate::queue::support::{A_WHILE, expect_hook_waits, node_with_pod, node_with_protected_pod, wait_log};

/// Adds a Node for each prefix, with so many pods under the budget `db`, which allows no eviction.
async fn add_blocked_nodes(sandbox: &Sandbox, stock: &[(&str, usize)]) -> Result<Vec<Worker>> {
    let mut nodes = Vec::new();
    for &pods in stock {
        let node = sandbox.add_node().await?;
        add_pods(sandbox, pods, &node, |pod| pod.app("db")).await?;
        nodes.push(node);
    }
    let all: usize = stock.iter().map(|(_, count)| count).sum();
    sandbox.add_budget("db", Budget::MinAvailable(all.try_into()?)).await?;
    Ok(nodes)
}

fn evictions_tried(sandbox: &Sandbox) -> Result<usize> {
    Ok(sandbox.api_requests("create", "pods/eviction")?.len())
}

/// The evictions of a pod that had been tried before. Only a pod's first try can show which budget it is behind.
fn retries(sandbox: &Sandbox) -> Result<usize> {
    let tries = sandbox.api_requests("create", "pods/eviction")?;
    Ok(tries.len() - tries.iter().map(|request| &request.name).collect::<HashSet<_>>().len())
}

#[tokio::test]
async fn the_next_allowance_goes_to_the_earliest_deadline() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let nodes = add_blocked_nodes(&sandbox, &[("at-risk", 10), ("scaled-in", 10), ("spot", 3)]).await?;
    let spare = sandbox.add_node().await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::rebalance(&nodes[0].instance));
    sandbox.wait_blocked(&nodes[0], "budget").await?;
    sandbox.aws.scale_in(&nodes[1].instance);
    sandbox.wait_blocked(&nodes[1], "budget").await?;
    sandbox.aws.send(messages::spot(&nodes[2].instance));
    sandbox.wait_blocked(&nodes[2], "budget").await?;
    expect_hook_waits(&sandbox, &nodes[1]).await?;

    for (turn, next) in ["spot", "spot", "spot", "scaled-in", "scaled-in"].into_iter().enumerate() {
        let before = sandbox.journal.evicted();
        sandbox.add_pod(&format!("new-{turn}"), &spare).app("db").await?;
        sandbox.eventually("a pod is evicted", async || Ok(sandbox.journal.evicted().len() > turn)).await?;
        let evicted = sandbox.journal.evicted().into_iter().find(|pod| !before.contains(pod)).unwrap_or_default();
        assert!(evicted.starts_with(next), "allowance {turn} went to {evicted}");
    }
    Ok(())
}

#[tokio::test]
async fn pods_behind_one_shut_budget_wait_as_one() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let nodes = add_blocked_nodes(&sandbox, &[("a", 10), ("b", 10), ("c", 10), ("d", 10)]).await?;
    let _vacate = sandbox.controller().start().await?;
    for node in &nodes {
        sandbox.aws.send(messages::spot(&node.instance));
        sandbox.wait_blocked(node, "budget").await?;
    }

    expect_rate_at_most(2, "refused evictions", || retries(&sandbox)).await?;

    sandbox.remove_budget("db").await?;
    for node in &nodes {
        sandbox.expect_vacated(node).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_shut_budget_does_not_use_up_the_rate_limit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let blocked = add_blocked_nodes(&sandbox, &[("db", 40)]).await?.remove(0);
    let free = node_with_pod(&sandbox, "web").await?;
    let vacate = sandbox.controller().args(["--kube-api-qps=20"]).start().await?;
    sandbox.aws.send(messages::spot(&blocked.instance));
    wait_log(&sandbox, &vacate, "The disruption budget db").await?;

    sandbox.aws.send(messages::rebalance(&free.instance));

    sandbox.expect_vacated(&free).await
}

#[tokio::test]
async fn a_watched_budget_is_seldom_asked_and_each_opening_takes_one_eviction() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = add_blocked_nodes(&sandbox, &[("db", 10)]).await?.remove(0);
    let spare = sandbox.add_node().await?;
    let vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::spot(&node.instance));
    let watch = [("action", "watch poddisruptionbudgets")];
    let is_watched = async || Ok(vacate.metrics().await?.count("vacate_api_requests_total", &watch) == 1);
    sandbox.eventually("the budget is watched", is_watched).await?;

    let (start, tried) = (Instant::now(), evictions_tried(&sandbox)?);
    for turn in 0..8 {
        sandbox.add_pod(&format!("new-{turn}"), &spare).app("db").await?;
        sandbox.eventually("a pod is evicted", async || Ok(sandbox.journal.evicted().len() > turn)).await?;
    }

    // Without the watch, each eviction is followed by a refusal. With it, one is only if the watch lags.
    let refused = (evictions_tried(&sandbox)? - tried).saturating_sub(8);
    assert!(refused <= 4 + usize::try_from(start.elapsed().as_secs() / 15)?, "{refused} evictions were refused");
    Ok(())
}

#[tokio::test]
async fn without_the_right_to_watch_budgets_it_warns_once_and_asks_on_a_timer() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let nodes = [node_with_protected_pod(&sandbox, "db").await?, node_with_protected_pod(&sandbox, "mail").await?];
    sandbox.revoke("poddisruptionbudgets", "watch").await?;
    let vacate = sandbox.controller().start().await?;
    for node in &nodes {
        sandbox.aws.send(messages::spot(&node.instance));
    }
    sandbox.eventually("it keeps asking", async || Ok(evictions_tried(&sandbox)? >= 10)).await?;

    for (node, budget) in nodes.iter().zip(["db", "mail"]) {
        sandbox.remove_budget(budget).await?;
        sandbox.expect_vacated(node).await?;
    }
    assert_eq!(vacate.logs().matches("watch poddisruptionbudgets is denied").count(), 1, "{}", vacate.logs());
    assert_eq!(vacate.metrics().await?.count("vacate_api_errors_total", &[("kind", "denied")]), 0);
    Ok(())
}

#[tokio::test]
async fn retries_back_off_only_while_the_drain_can_wait() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    sandbox.revoke("poddisruptionbudgets", "watch").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.send(messages::rebalance(&node.instance));
    sandbox.wait_blocked(&node, "budget").await?;

    let last = Cell::new((0, Instant::now()));
    let paused = async || {
        let tried = evictions_tried(&sandbox)?;
        if tried != last.get().0 {
            last.set((tried, Instant::now()));
        }
        Ok(last.get().1.elapsed() > Duration::from_secs(3))
    };
    sandbox.eventually("it pauses for over 3 s", paused).await?;

    // Pauses that went on growing would allow four at most.
    sandbox.aws.send(messages::spot(&node.instance));
    sandbox.eventually("it tries five times more", async || Ok(evictions_tried(&sandbox)? >= last.get().0 + 5)).await
}

#[tokio::test]
async fn a_stale_view_neither_charges_the_budget_for_a_pods_namesake_nor_ends_the_drain() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let elsewhere = sandbox.add_node().await?;
    sandbox.revoke("pods", "watch").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&node.instance);
    sandbox.wait_blocked(&node, "disruption budget").await?;
    sandbox.revoke("pods", "list").await?;
    sandbox.wait_blocked(&node, "a view of the node's pods").await?;

    // With evictions refused for the moment, none finds the name vacant.
    sandbox.revoke("pods/eviction", "create").await?;
    sandbox.pods().delete("db", &DeleteParams::default().grace_period(0)).await?;
    sandbox.add_pod("db", &elsewhere).await?;
    sandbox.add_pod("db-2", &elsewhere).app("db").await?;
    let budgets = Api::<PodDisruptionBudget>::default_namespaced(sandbox.client.clone());
    let allows_one = async || Ok(json!(budgets.get("db").await?.status)["disruptionsAllowed"] == 1);
    sandbox.eventually("the budget allows an eviction", allows_one).await?;
    sandbox.grant("", "pods/eviction", &["create"]).await?;

    sandbox.consistently(3 * A_WHILE, "the budget is not charged", allows_one).await?;
    assert_eq!(sandbox.aws.pending_actions(&node.instance).len(), 1);
    sandbox.grant("", "pods", &["list", "watch"]).await?;
    sandbox.expect_vacated(&node).await?;
    sandbox.expect_untouched(&elsewhere).await
}

#[tokio::test]
async fn a_pod_that_its_budget_no_longer_covers_does_not_wait_behind_the_others() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (first, second) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.add_pod("primary", &first).app("db").label("role", "primary").await?;
    sandbox.add_pod("replica", &second).app("db").label("role", "replica").await?;
    sandbox.add_budget("db", Budget::MinAvailable(2)).await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&first.instance);
    sandbox.wait_blocked(&first, "budget").await?;
    sandbox.aws.send(messages::rebalance(&second.instance));
    sandbox.wait_blocked(&second, "budget").await?;

    let narrowed = Patch::Merge(json!({"spec": {"selector": {"matchLabels": {"role": "primary"}}}}));
    let budgets = Api::<PodDisruptionBudget>::default_namespaced(sandbox.client.clone());
    budgets.patch("db", &PatchParams::default(), &narrowed).await?;

    let evicted = async || Ok(sandbox.journal.evicted() == ["replica"]);
    sandbox.within(Duration::from_secs(60), "only the replica is evicted", evicted).await
}

#[tokio::test]
async fn denied_evictions_leave_some_of_the_rate_limit_to_a_drain_that_can_wait() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (denied, free) = (sandbox.add_node().await?, node_with_pod(&sandbox, "web").await?);
    add_pods(&sandbox, ("db", 40), &denied, |pod| pod.app("db")).await?;
    let webhook =
        sandbox.add_webhook("pods/eviction", Verdict::Deny(429)).when(|it| it.name.starts_with("db-")).await?;
    let _vacate = sandbox.controller().args(["--kube-api-qps=20"]).start().await?;
    sandbox.aws.send(messages::spot(&denied.instance));
    webhook.wait_count(120).await?;

    sandbox.aws.send(messages::rebalance(&free.instance));

    sandbox.wait_evicted("web").await.map(drop)
}
