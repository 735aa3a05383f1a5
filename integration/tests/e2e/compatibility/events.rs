//! Kubernetes Events.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt, api::ListParams};
use vacate_sandbox::{
    Result, Sandbox,
    aws::{ACCOUNT, Fault, REGION, Transition},
    messages,
};

/// The Events about an object that have NTH's source, by reason.
pub async fn events(sandbox: &Sandbox, name: &str) -> Result<BTreeMap<String, Event>> {
    let selector = format!("source=aws-node-termination-handler,involvedObject.name={name}");
    let events = Api::<Event>::default_namespaced(sandbox.client.clone());
    let events = events.list(&ListParams::default().fields(&selector)).await?;
    Ok(events.into_iter().map(|event| (event.reason.clone().unwrap_or_default(), event)).collect())
}

/// Waits for Events with all these reasons.
async fn wait_events(sandbox: &Sandbox, name: &str, reasons: &[&str]) -> Result<BTreeMap<String, Event>> {
    let emitted = async || {
        let events = events(sandbox, name).await?;
        Ok(reasons.iter().all(|reason| events.contains_key(*reason)))
    };
    sandbox.eventually(&format!("{name} has the Events {reasons:?}"), emitted).await?;
    events(sandbox, name).await
}

fn summary(event: &Event) -> String {
    format!("{}: {}", event.type_.as_deref().unwrap_or_default(), event.message.as_deref().unwrap_or_default())
}

fn annotations(event: &Event) -> Vec<(&str, &str)> {
    event.annotations().iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}

#[tokio::test]
async fn a_drain_has_nths_reasons_messages_and_annotations() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().name("worker").await?;
    sandbox.add_pod("web", &node).await?;
    sandbox.add_pod("static", &node).mirror().await?;
    let extra = ("KUBERNETES_EVENTS_EXTRA_ANNOTATIONS", "team=blue,region=moon,public-ipv4=192.0.2.1");
    let vacate = sandbox.controller().envs([("EMIT_KUBERNETES_EVENTS", "true"), extra]).start().await?;
    let warning = messages::spot(&node.instance);
    let time = warning.0["time"].as_str().unwrap().replace('T', " ").replace('Z', " +0000 UTC");

    sandbox.aws.send(warning);

    sandbox.expect_vacated(&node).await?;
    wait_events(&sandbox, "worker", &["SpotInterruption", "PreDrain", "CordonAndDrain", "PostDrain"]).await?;
    let eviction = &wait_events(&sandbox, "web", &["PodEviction"]).await?["PodEviction"];
    vacate.terminate().await?;
    let of_node = events(&sandbox, "worker").await?;
    assert_eq!(
        of_node.values().map(summary).collect::<Vec<_>>(),
        [
            "Normal: Node successfully cordoned and drained",
            "Normal: Post-drain task successfully executed",
            "Normal: Pre-drain task successfully executed",
            &format!("Normal: Spot Interruption notice for instance {} was sent at {time} \n", node.instance),
        ]
    );
    let address = sandbox.aws.instance(&node.instance).private_ip.to_string();
    for event in of_node.values() {
        assert_eq!(event.involved_object.kind.as_deref(), Some("Node"));
        assert_eq!(event.source.as_ref().and_then(|source| source.host.as_deref()), Some("controller-node"));
        assert_eq!(
            annotations(event),
            [
                ("account-id", ACCOUNT),
                ("availability-zone", "us-east-1a"),
                ("instance-id", &node.instance),
                ("instance-type", "m5.large"),
                ("local-hostname", "worker"),
                ("local-ipv4", &address),
                ("public-ipv4", "192.0.2.1"),
                ("region", REGION),
                ("team", "blue"),
            ],
            "{:?}",
            event.reason
        );
    }
    assert_eq!(summary(eviction), "Normal: Pod evicted due to node drain (node worker)");
    assert_eq!(annotations(eviction), [("app", "web"), ("node", "worker")]);
    assert!(events(&sandbox, "static").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn each_kind_of_notice_has_nths_reason() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    for name in ["rebalance", "state", "health", "terminate", "launch"] {
        let id = &sandbox.add_node().name(name).await?.instance;
        sandbox.aws.send(match name {
            "rebalance" => messages::rebalance(id),
            "state" => messages::state_change(id, "stopping"),
            "health" => messages::health(&[id], "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", jiff::Timestamp::now()),
            "terminate" => messages::hook(&sandbox.aws.start_lifecycle(id, Transition::Terminate)),
            _ => messages::hook(&sandbox.aws.start_lifecycle(id, Transition::Launch)),
        });
    }

    let _vacate = sandbox.controller().args(["--emit-kubernetes-events", "--cordon-only"]).start().await?;

    wait_events(&sandbox, "rebalance", &["RebalanceRecommendation", "PreDrain", "Cordon", "PostDrain"]).await?;
    wait_events(&sandbox, "health", &["ScheduledEvent", "PreDrain", "Cordon", "PostDrain"]).await?;
    wait_events(&sandbox, "terminate", &["ASGLifecycle", "PreDrain", "Cordon", "PostDrain"]).await?;
    wait_events(&sandbox, "launch", &["UnknownInterruption"]).await?;
    assert!(!wait_events(&sandbox, "state", &["StateChange", "Cordon", "PostDrain"]).await?.contains_key("PreDrain"));
    Ok(())
}

#[tokio::test]
async fn failures_are_warnings_with_nths_reasons_and_are_counted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("slow", &node).held().await?;
    let flags = ["--emit-kubernetes-events", "--node-termination-grace-period=1"];
    let vacate = sandbox.controller().args(flags).start().await?;
    sandbox.aws.deny("autoscaling:CompleteLifecycleAction");

    sandbox.aws.scale_in(&node.instance);
    wait_events(&sandbox, &node.name, &["CordonAndDrainError"]).await?;
    sandbox.release("slow").await?;
    let of_node = wait_events(&sandbox, &node.name, &["PostDrainError"]).await?;
    sandbox.aws.inject("sqs", Fault::Outage);
    let of_controller = wait_events(&sandbox, "controller-node", &["MonitorError"]).await?;

    for (event, names) in [
        (&of_node["CordonAndDrainError"], "overdue"),
        (&of_node["PostDrainError"], "CompleteLifecycleAction"),
        (&of_controller["MonitorError"], "SQS_MONITOR"),
    ] {
        assert!(summary(event).starts_with("Warning: ") && summary(event).contains(names), "{}", summary(event));
    }
    for action in ["cordon-and-drain", "post-drain"] {
        let failures = [("node_action", action), ("node_status", "error")];
        assert_eq!(vacate.metrics().await?.count("actions_total", &failures), 1, "{action}");
    }
    Ok(())
}

#[tokio::test]
async fn events_that_are_forbidden_cost_the_drain_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.revoke("events", "create").await?;
    let node = sandbox.add_node().await?;
    sandbox.add_pod("web", &node).await?;
    let vacate = sandbox.controller().args(["--emit-kubernetes-events"]).start().await?;

    sandbox.aws.scale_in(&node.instance);

    sandbox.expect_vacated(&node).await?;
    vacate.terminate().await?;
    assert_eq!(vacate.logs().matches("create events is denied").count(), 1, "{}", vacate.logs());
    Ok(())
}
