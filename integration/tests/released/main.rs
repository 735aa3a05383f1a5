//! Programs written against the released libraries still compile, and the deprecated forwarders give what their
//! successors give.

#![expect(deprecated, reason = "the old names are what is tested")]

mod names;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::json;
use tokio::{net::TcpListener, time::timeout};
use vacate_cluster::{Cluster, Election, LayoutReader};
use vacate_core::{Reason, Record, fit::Simulation, policy::Condition};

#[test]
fn holds_says_whether_reasons_keep_a_cordon_and_conditions_are_true() -> Result<()> {
    for (stage, expected) in [("scheduled", false), ("open", true), ("settled", true), ("ended", false)] {
        let time = "2030-01-15T10:00:00Z";
        let reason = json!({"kind": "rebalance", "id": "a", "sent": time, "stage": stage, "since": time});
        let record = json!({"version": 1, "instance": "i-0abc0000000000001", "reasons": [reason]});
        let (reason, record): (Reason, Record) = serde_json::from_value(json!([reason, record]))?;
        assert_eq!([reason.holds(), reason.keeps_cordoned(), record.holds(), record.keeps_cordoned()], [expected; 4]);

        let status = if expected { "True" } else { "False" };
        let condition =
            json!({"type": "Valid", "status": status, "reason": "", "message": "", "lastTransitionTime": time});
        let condition: Condition = serde_json::from_value(condition)?;
        assert_eq!([condition.holds(), condition.is_true()], [expected; 2]);
    }
    Ok(())
}

#[test]
fn a_layout_is_a_snapshot_and_gives_the_same_simulation() -> Result<()> {
    let mut reader = LayoutReader::default();
    for name in ["a", "b"] {
        let status = json!({"allocatable": {"pods": "1"}, "conditions": [{"type": "Ready", "status": "True"}]});
        reader.read(&json!({"kind": "Node", "metadata": {"name": name}, "status": status}).to_string())?;
    }
    let metadata = json!({"name": "web", "ownerReferences": [{"kind": "ReplicaSet", "controller": true}]});
    reader.read(&json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "a"}}).to_string())?;

    let layout = reader.layout();
    assert_eq!(format!("{layout:?}"), format!("{:?}", reader.snapshot()));
    for (leaving, fits) in [(&[][..], true), (&["b"], false)] {
        let verdict = layout.simulation(leaving).without(&["a"]);
        assert_eq!(verdict, Simulation::new(&layout, leaving).without(&["a"]));
        assert_eq!(verdict.is_ok(), fits);
    }
    Ok(())
}

#[tokio::test]
async fn hold_ends_as_renew_does_once_it_sees_another_leader() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let config = kube::Config::new(format!("http://{}", listener.local_addr()?).parse()?);
    let lease = async || json!({"metadata": {"resourceVersion": "1"}, "spec": {"holderIdentity": "other"}}).to_string();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(lease)).into_future());
    let (calls, mut made) = tokio::sync::mpsc::unbounded_channel();
    let cluster =
        Cluster::new(config, None, Arc::new(move |action, failure| _ = calls.send((action, failure.is_some()))))?;
    let [mut old, mut new] =
        ["old", "new"].map(|it| Election::new(cluster.clone(), "default".into(), "vacate".into(), it.into()));

    timeout(Duration::from_secs(30), async { tokio::join!(old.hold(), new.renew()) }).await?;

    assert_eq!(std::iter::from_fn(|| made.try_recv().ok()).collect::<Vec<_>>(), [("get leases", false); 2]);
    Ok(())
}
