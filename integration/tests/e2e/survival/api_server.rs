//! The API server fails, hangs, restarts or is overloaded.

use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use kube::{
    Api,
    api::{DeleteParams, PostParams},
};
use serde_json::{from_value, json};
use vacate_sandbox::{Proxy, Result, Sandbox};

use crate::queue::support::{
    expect_hook_waits, node_with_pod, node_with_protected_pod, wait_instances_known, wait_metric,
};

/// Breaks the path to the API server during one drain and before another.
async fn expect_fault_is_ridden_out(fault: fn(&Proxy)) -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let draining = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&draining.instance);
    sandbox.wait_blocked(&draining, "db").await?;

    fault(&sandbox.proxy);
    sandbox.eventually("it notices", async || Ok(!vacate.is_ready().await?)).await?;
    sandbox.remove_budget("db").await?;
    // Its group is this cluster's and the index lacks its Node, which must not pass for having none.
    let unseen = node_with_pod(&sandbox, "web").await?;
    sandbox.aws.scale_in(&unseen.instance);
    expect_hook_waits(&sandbox, &unseen).await?;
    assert!(vacate.is_live().await?);
    sandbox.proxy.recover();

    sandbox.expect_vacated(&draining).await?;
    sandbox.expect_vacated(&unseen).await
}

#[tokio::test]
async fn an_outage_is_ridden_out() -> Result<()> {
    expect_fault_is_ridden_out(Proxy::outage).await
}

#[tokio::test]
async fn hung_connections_are_replaced() -> Result<()> {
    expect_fault_is_ridden_out(Proxy::hang).await
}

#[tokio::test]
async fn expired_watches_catch_up_with_what_they_missed() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let draining = sandbox.add_node().await?;
    sandbox.add_pod("first", &draining).held().await?;
    let removed = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().start().await?;
    sandbox.aws.scale_in(&draining.instance);
    sandbox.aws.scale_in(&removed.instance);
    sandbox.wait_evicted("first").await?;
    sandbox.wait_blocked(&removed, "db").await?;

    sandbox.proxy.outage();
    sandbox.release("first").await?;
    sandbox.add_pod("late", &draining).await?;
    sandbox.remove_node(&removed).await?;
    sandbox.pods().delete("db", &DeleteParams::default().grace_period(0)).await?;
    sandbox.add_node().await?;
    sandbox.add_node().await?;
    sandbox.restart_api_server().await?;
    sandbox.proxy.recover();

    wait_instances_known(&sandbox, &vacate, 3).await?;
    sandbox.wait_hook_completed(&removed).await?;
    sandbox.expect_vacated(&draining).await
}

/// Has the API server serve one request of service accounts at a time, and answer any other with 429.
async fn overload(sandbox: &Sandbox) -> Result<Api<FlowSchema>> {
    let limited =
        json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"metadata": {"name": "overload"}, "spec": {"type": "Limited", "limited": limited}});
    let rule = json!({
        "subjects": [{"kind": "Group", "group": {"name": "system:serviceaccounts"}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": "overload"}, "matchingPrecedence": 2, "rules": [rule]});
    let levels = Api::<PriorityLevelConfiguration>::all(sandbox.client.clone());
    levels.create(&PostParams::default(), &from_value(level)?).await?;
    let schemas = Api::<FlowSchema>::all(sandbox.client.clone());
    schemas
        .create(&PostParams::default(), &from_value(json!({"metadata": {"name": "overload"}, "spec": spec}))?)
        .await?;
    let in_force = async || Ok(json!(schemas.get("overload").await?.status)["conditions"][0]["status"] == "False");
    sandbox.eventually("the flow schema is in force", in_force).await?;
    Ok(schemas)
}

#[tokio::test]
async fn an_overload_is_ridden_out_and_not_taken_for_a_budget() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    let names: Vec<_> = (0..20).map(|number| format!("web-{number:02}")).collect();
    futures::future::try_join_all(names.iter().map(|name| sandbox.add_pod(name, &node).into_future())).await?;
    let vacate = sandbox.controller().start().await?;
    let schemas = overload(&sandbox).await?;

    sandbox.aws.scale_in(&node.instance);
    let throttled = [("action", "create pods/eviction"), ("kind", "throttled")];
    wait_metric(&sandbox, &vacate, "vacate_api_errors_total", &throttled, 1).await?;
    schemas.delete("overload", &DeleteParams::default()).await?;
    sandbox.journal.note("the overload is over");

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.journal.evicted(), names);
    assert!(!vacate.logs().contains("budget"));
    Ok(())
}
