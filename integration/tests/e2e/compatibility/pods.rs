//! NTH's switches for which pods are evicted, and how.

use std::time::{Duration, Instant};

use kube::api::DeleteParams;
use vacate_sandbox::{Event, Result, Sandbox, messages};

use crate::queue::support::wait_log;

#[tokio::test]
async fn pods_get_their_own_grace_period_unless_one_is_set() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    for (pod, setting, expected) in [("own", "-1", 45), ("set", "7", 7)] {
        let node = sandbox.add_node().await?;
        sandbox.add_pod(pod, &node).grace_seconds(45).await?;
        let vacate = sandbox.controller().env("POD_TERMINATION_GRACE_PERIOD", setting).start().await?;

        sandbox.aws.send(messages::spot(&node.instance));

        let eviction = sandbox.wait_evicted(pod).await?.event;
        assert!(
            matches!(eviction, Event::PodEvicted { grace_seconds, .. } if grace_seconds == expected),
            "{eviction:?}"
        );
        sandbox.expect_vacated(&node).await?;
        vacate.terminate().await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_api_server_cache_setting_changes_nothing_about_which_pods_are_evicted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    for events in ["false", "true"] {
        let node = sandbox.add_node().await?;
        sandbox.add_pod(&format!("web-{events}"), &node).empty_dir().await?;
        sandbox.add_pod(&format!("static-{events}"), &node).mirror().await?;
        sandbox.add_daemon_pod(&format!("agent-{events}"), &node).await?;
        let settings = [("USE_APISERVER_CACHE", "true"), ("EMIT_KUBERNETES_EVENTS", events)];
        let vacate = sandbox.controller().envs(settings).start().await?;

        sandbox.aws.scale_in(&node.instance);

        sandbox.expect_vacated(&node).await?;
        vacate.terminate().await?;
    }
    assert_eq!(sandbox.journal.evicted(), ["web-false", "web-true"]);
    Ok(())
}

#[tokio::test]
async fn refused_daemon_set_and_empty_dir_pods_block_the_hook_but_not_other_evictions() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (with_daemon, with_data) = (sandbox.add_node().await?, sandbox.add_node().await?);
    sandbox.add_daemon_pod("agent", &with_daemon).await?;
    sandbox.add_pod("cache", &with_data).empty_dir().await?;
    sandbox.add_pod("a", &with_daemon).await?;
    sandbox.add_pod("b", &with_data).await?;
    let vacate = sandbox.controller().args(["-ignore-daemon-sets=0", "-delete-local-data=F"]).start().await?;

    sandbox.aws.scale_in(&with_daemon.instance);
    sandbox.aws.scale_in(&with_data.instance);

    wait_log(&sandbox, &vacate, "pod default/agent: ignore-daemon-sets is false").await?;
    wait_log(&sandbox, &vacate, "pod default/cache: it has an emptyDir and delete-local-data is false").await?;
    let gone = || sandbox.journal.count(|event| matches!(event, Event::PodGone { .. }));
    sandbox.eventually("the other pods are gone", async || Ok(gone() == 2)).await?;
    assert_eq!(sandbox.journal.evicted(), ["a", "b"]);

    sandbox.pods().delete("cache", &DeleteParams::default()).await?;
    sandbox.expect_vacated(&with_data).await?;
    assert!(sandbox.journal.completed_hooks(&with_daemon.instance).is_empty());
    Ok(())
}

#[tokio::test]
async fn kube_api_qps_spaces_out_the_requests() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    for pod in ["a", "b", "c", "d"] {
        sandbox.add_pod(pod, &node).await?;
    }
    let _vacate = sandbox.controller().args(["--kube-api-qps=2", "--kube-api-burst=1"]).start().await?;

    let sent = Instant::now();
    sandbox.aws.send(messages::spot(&node.instance));

    // A cordon and four evictions have four gaps between them. A slow machine only adds to that.
    sandbox.wait_drained(&node).await?;
    assert!(sent.elapsed() >= Duration::from_secs(2), "{:?}", sent.elapsed());
    Ok(())
}
