//! Sessions with the service.

use std::collections::BTreeSet;

use vacate_sandbox::{Result, Sandbox, metadata::Item};

use super::support::*;
use crate::queue::support::{node_with_pod, wait_log};

#[tokio::test]
async fn a_token_is_reused_and_is_replaced_once_it_is_rejected() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let metadata = sandbox.metadata(&node);
    let vacate = daemon(&sandbox, &node, &[LIFECYCLE, "--log-level=debug"]).start().await?;
    wait_read(&sandbox, &node, Item::Spot).await?;
    assert_eq!(metadata.count(Item::Token), 1);

    metadata.revoke_tokens();
    interrupt(&sandbox, &node);

    sandbox.wait_drained(&node).await?;
    let (puts, gets): (Vec<_>, Vec<_>) = metadata.requests().into_iter().partition(|it| it.item == Item::Token);
    let tokens: BTreeSet<_> = gets.iter().map(|get| get.token.as_deref().expect("each has a token")).collect();
    assert_eq!((puts.len(), tokens.len()), (2, 2));
    let rejected = gets.iter().filter(|get| get.item == Item::Spot && get.status == Some(401));
    assert!(rejected.count() <= 1, "the retry carried the old token");
    assert_eq!(vacate.metrics().await?.count("events_error_total", &[]), 0);
    assert!(tokens.iter().all(|token| !vacate.logs().contains(token)));
    Ok(())
}

#[tokio::test]
async fn beyond_the_hop_limit_it_goes_without_a_token_or_says_why_it_cannot() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (optional, required) = (node_with_pod(&sandbox, "web").await?, node_with_pod(&sandbox, "db").await?);
    let (v1, v2) = (sandbox.metadata(&optional), sandbox.metadata(&required));
    v1.allow_v1();
    v1.limit_hops();
    v2.limit_hops();
    interrupt(&sandbox, &required);
    let stuck = daemon(&sandbox, &required, &[]).spawn()?;
    let _vacate = daemon(&sandbox, &optional, &[]).start().await?;

    let puts = v1.count(Item::Token);
    sandbox.wait_polls(&optional, Item::Spot, 2).await?;
    interrupt(&sandbox, &optional);
    sandbox.wait_drained(&optional).await?;
    assert!(v1.count(Item::Token) <= puts + 1, "each poll waits for a token first");

    wait_log(&sandbox, &stuck, "hop limit").await?;
    assert!(stuck.is_live().await? && !stuck.is_ready().await?);
    expect_unmarked(&sandbox, &required).await?;
    v2.recover();
    sandbox.wait_drained(&required).await
}
