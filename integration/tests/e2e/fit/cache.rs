//! The cache gives a snapshot only while it is current.

use std::slice;

use jiff::Timestamp;
use vacate_sandbox::{Result, Sandbox};
use vacate_scheduling::{Budgets, Load, Snapshot};

use super::{Followed, follow};

fn load(snapshot: Option<Snapshot>, node: &str) -> Option<Load> {
    snapshot?.load(node, &Budgets::default(), Timestamp::now())
}

#[tokio::test]
async fn the_cache_follows_pods_and_says_nothing_while_it_cannot() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_deployment("web", 2).await?;
    sandbox.add_daemon_pod("agent", &node).await?;
    let Followed { cache, cluster, task } = follow(&sandbox).await?;
    let movable = || load(cache.snapshot(), &node.name).map(|load| load.movable);
    sandbox.eventually("the pods are listed", async || Ok(movable() == Some(2))).await?;
    let before = cache.snapshot();

    sandbox.add_deployment("api", 1).await?;
    let fresh = cache.fresh(&cluster, slice::from_ref(&node.name)).await?;
    assert_eq!(load(fresh, &node.name), Some(Load { movable: 3, cost: 4.0, obstacle: None }));
    sandbox.eventually("the new pod is seen", async || Ok(movable() == Some(3))).await?;
    assert_eq!(load(before, &node.name).map(|load| load.movable), Some(2), "a snapshot stays as it was");

    sandbox.proxy.outage();
    sandbox.eventually("the outage is noticed", async || Ok(cache.snapshot().is_none())).await?;
    assert!(cache.fresh(&cluster, slice::from_ref(&node.name)).await.is_err());
    sandbox.add_deployment("pinned", 1).spec(|spec| spec.node_name = Some(node.name.clone())).await?;
    sandbox.proxy.recover();
    sandbox.eventually("the cache has caught up", async || Ok(movable() == Some(4))).await?;
    let obstacle = load(cache.snapshot(), &node.name).and_then(|load| load.obstacle).unwrap_or_default();
    assert!(obstacle.ends_with("is given its node by its controller"), "{obstacle}");

    drop(task);
    sandbox.eventually("the cache is empty", async || Ok(cache.snapshot().is_none())).await
}
