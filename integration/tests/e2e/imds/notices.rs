//! Spot warnings, rebalance recommendations and the target lifecycle state.

use std::{collections::BTreeMap, net::Ipv4Addr};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use vacate_sandbox::{
    Result, Sandbox,
    aws::{ACCOUNT, REGION},
    metadata::{Item, maintenance},
};

use super::{receiver::Receiver, support::*};
use crate::{
    queue::support::{node_with_pod, wait_metric},
    stages::support::wait_event,
};

#[tokio::test]
async fn a_spot_warning_drains_once_with_nths_taint_events_and_webhook() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::start().await?, Receiver::start().await?);
    let public_ip = Some(Ipv4Addr::new(192, 0, 2, 7));
    let node = sandbox.add_node().name("worker").instance(|it| (it.spot, it.public_ip) = (true, public_ip)).await?;
    sandbox.add_pod("web", &node).await?;
    // With this grace period NTH would start only 30 s before the deadline.
    let flags = ["--taint-node", "--emit-kubernetes-events", "--node-termination-grace-period=30"];
    let vacate = daemon(&sandbox, &node, &flags).envs(receiver.settings()).start().await?;
    let deadline = in_seconds(120);

    sandbox.metadata(&node).interrupt(deadline);

    wait_reasons(&sandbox, &node, &["imds spot-interruption settled"]).await?;
    wait_read(&sandbox, &node, Item::Spot).await?;
    assert_eq!(sandbox.journal.evicted(), ["web"]);
    let reason = &sandbox.record(&node).await?["reasons"][0];
    let id = hashed_id(&reason["id"], "spot-itn-");
    assert_eq!(reason["deadline"], deadline.to_string());
    assert_eq!(taints(&sandbox, &node).await?, [format!("spot-itn={id:.63}:NoSchedule")]);
    for action in ["pre-drain", "cordon-and-drain"] {
        let labels = [("node_action", action), ("node_status", "success")];
        assert_eq!(vacate.metrics().await?.count("actions_total", &labels), 1, "{action}");
    }

    let instance = sandbox.aws.instance(&node.instance);
    let identity = [
        ("account-id", ACCOUNT),
        ("region", REGION),
        ("availability-zone", &instance.zone),
        ("instance-type", "m5.large"),
        ("instance-life-cycle", "spot"),
        ("local-hostname", &instance.private_dns_name),
        ("local-ipv4", &instance.private_ip.to_string()),
        ("public-hostname", "ec2-192-0-2-7.compute-1.amazonaws.com"),
        ("public-ipv4", "192.0.2.7"),
    ];
    let description = format!("Spot ITN received. Instance will be interrupted at {deadline} \n");
    let post = receiver.wait_for(&sandbox, "drained").await?;
    let expected = json!({
        "outcome": "drained", "id": id, "kind": "SPOT_ITN", "monitor": "SPOT_ITN_MONITOR", "state": "",
        "description": description, "start": deadline.as_second(), "end": post["end"], "node": "worker",
        "instance": instance.id, "notKnown": ["", ""], "identity": identity.map(|(_, value)| value),
    });
    assert_eq!(receiver.posts(), [expected]);

    wait_event(&sandbox, &node, "SpotInterruption", &description).await?;
    wait_event(&sandbox, &node, "CordonAndDrain", "Node successfully cordoned and drained").await?;
    let annotations = identity.into_iter().chain([("instance-id", &*instance.id)]);
    let annotations: BTreeMap<_, _> = annotations.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let nths = ListParams::default().fields("involvedObject.name=worker,source=aws-node-termination-handler");
    let events = Api::<Event>::default_namespaced(sandbox.client.clone()).list(&nths).await?.items;
    assert!(!events.is_empty());
    for event in events {
        assert_eq!(*event.annotations(), annotations, "{:?}", event.reason);
    }
    Ok(())
}

#[tokio::test]
async fn a_rebalance_is_ignored_cordons_or_drains_and_a_later_spot_warning_drains() -> Result<()> {
    let sandbox = &Sandbox::start().await?;
    let noticed = in_seconds(-5);
    let case = async |pod: &str, flags: &[&str], outcome: Option<&str>| {
        let (node, receiver) = (node_with_pod(sandbox, pod).await?, Receiver::start().await?);
        sandbox.metadata(&node).recommend_rebalance(noticed);
        let daemon = daemon(sandbox, &node, flags).args(["--taint-node", "--node-termination-grace-period=30"]);
        let _vacate = daemon.envs(receiver.settings()).start().await?;

        wait_read(sandbox, &node, Item::Spot).await?;
        if let Some(outcome) = outcome {
            let post = receiver.wait_for(sandbox, outcome).await?;
            let id = hashed_id(&post["id"], "rebalance-recommendation-");
            assert_eq!(taints(sandbox, &node).await?, [format!("rebalance-recommendation={id:.63}:NoSchedule")]);
            assert_eq!(post["monitor"], "REBALANCE_RECOMMENDATION_MONITOR");
            assert_eq!(post["start"], noticed.as_second());
            assert!(sandbox.is_cordoned(&node).await?);
            assert_eq!(sandbox.pods_left(&node).await?.is_empty(), outcome == "drained");
        } else {
            expect_unmarked(sandbox, &node).await?;
        }

        sandbox.add_pod(&format!("{pod}-latecomer"), &node).await?;
        interrupt(sandbox, &node);
        sandbox.wait_drained(&node).await
    };

    tokio::try_join!(
        case("ignored", &[], None),
        case("monitored", &[MONITORING], Some("cordoned")),
        case("drained", &[DRAINING], Some("drained")),
    )
    .map(drop)
}

#[tokio::test]
async fn a_rebalance_that_comes_to_nothing_is_undone_although_the_service_goes_on_repeating_it() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let daemon = daemon(&sandbox, &node, &[MONITORING, "--taint-node", "--rebalance-restore-after=6s"]);
    let vacate = daemon.start().await?;

    sandbox.metadata(&node).recommend_rebalance(in_seconds(0));

    wait_reasons(&sandbox, &node, &["imds rebalance ended"]).await?;
    vacate.kill();
    let _vacate = daemon.start().await?;
    wait_read(&sandbox, &node, Item::Rebalance).await?;
    assert_eq!((cordons(&sandbox, &node).await?, sandbox.is_cordoned(&node).await?), (1, false));
    assert!(taints(&sandbox, &node).await?.is_empty() && sandbox.journal.evicted().is_empty());

    sandbox.metadata(&node).recommend_rebalance(in_seconds(0));
    sandbox.eventually("a new recommendation counts", async || Ok(cordons(&sandbox, &node).await? == 2)).await
}

#[tokio::test]
async fn only_the_state_terminated_drains() -> Result<()> {
    let sandbox = &Sandbox::start().await?;
    let case = async |state: &str| {
        let node = sandbox.add_node().await?;
        sandbox.metadata(&node).set(Item::Lifecycle, state);
        let vacate = daemon(sandbox, &node, &[LIFECYCLE]).start().await?;
        wait_read(sandbox, &node, Item::Lifecycle).await?;
        expect_unmarked(sandbox, &node).await?;

        sandbox.metadata(&node).set(Item::Lifecycle, "Terminated");
        wait_metric(sandbox, &vacate, "actions_total", &[("node_action", "cordon-and-drain")], 1).await
    };

    try_join_all(["InService", "Standby", "Detached", "Warmed:Terminated"].map(case)).await.map(drop)
}

#[tokio::test]
async fn a_kind_that_is_switched_off_is_not_even_asked_for() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let metadata = sandbox.metadata(&node);
    interrupt(&sandbox, &node);
    metadata.set(Item::Lifecycle, "Terminated");
    metadata.list_maintenance(&[&maintenance("instance-stop", in_hours(1))]);
    let flags = ["--enable-spot-interruption-draining=false", "--enable-scheduled-event-draining=false", MONITORING];

    let _vacate = daemon(&sandbox, &node, &flags).start().await?;

    wait_read(&sandbox, &node, Item::Rebalance).await?;
    assert_eq!([Item::Spot, Item::Maintenance, Item::Lifecycle].map(|item| metadata.count(item)), [0; 3]);
    expect_unmarked(&sandbox, &node).await
}
