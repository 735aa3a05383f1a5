//! The environment and the IAM policy that an installation of NTH already has.

use std::net::TcpListener;

use vacate_sandbox::{
    HTTP, Result, Sandbox,
    aws::{MANAGED_TAG, NTH_ACTIONS},
    messages,
};

use crate::queue::support::{expect_hook_waits, node_with_pod};

/// What chart 0.27.6 passes with its default values, besides the queue's URL and the ports.
const CHART: [(&str, &str); 31] = [
    ("NODE_NAME", "ip-10-9-9-9.ec2.internal"),
    ("POD_NAME", "aws-node-termination-handler-5d9c7b7f6-x2x4k"),
    ("NAMESPACE", "kube-system"),
    ("ENABLE_PROBES_SERVER", "true"),
    ("PROBES_SERVER_ENDPOINT", "/healthz"),
    ("LOG_LEVEL", "info"),
    ("JSON_LOGGING", "false"),
    ("LOG_FORMAT_VERSION", "1"),
    ("ENABLE_PROMETHEUS_SERVER", "false"),
    ("CHECK_ASG_TAG_BEFORE_DRAINING", "true"),
    ("MANAGED_ASG_TAG", MANAGED_TAG),
    ("CHECK_TAG_BEFORE_DRAINING", "true"),
    ("MANAGED_TAG", MANAGED_TAG),
    ("USE_PROVIDER_ID", "false"),
    ("DRY_RUN", "false"),
    ("CORDON_ONLY", "false"),
    ("TAINT_NODE", "false"),
    ("ENABLE_OUT_OF_SERVICE_TAINT", "false"),
    ("EXCLUDE_FROM_LOAD_BALANCERS", "false"),
    ("DELETE_LOCAL_DATA", "true"),
    ("IGNORE_DAEMON_SETS", "true"),
    ("POD_TERMINATION_GRACE_PERIOD", "-1"),
    ("NODE_TERMINATION_GRACE_PERIOD", "120"),
    ("EMIT_KUBERNETES_EVENTS", "false"),
    ("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "-1"),
    ("ENABLE_SQS_TERMINATION_DRAINING", "true"),
    ("DELETE_SQS_MSG_IF_NODE_NOT_FOUND", "false"),
    ("WORKERS", "10"),
    ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "20"),
    ("HEARTBEAT_INTERVAL", "-1"),
    ("HEARTBEAT_UNTIL", "-1"),
];

#[tokio::test]
async fn runs_on_the_environment_of_nths_chart_and_on_its_iam_policy() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.allow_only(NTH_ACTIONS);
    let (spot, scaled_in) = (sandbox.add_node().await?, sandbox.add_node().await?);
    let unmanaged = sandbox.add_node().unmanaged().await?;
    sandbox.add_pod("a", &spot).empty_dir().await?;
    sandbox.add_pod("b", &scaled_in).await?;
    // The sandbox adds only what keeps the run on loopback: its endpoint, credentials, ports and address.
    let vacate = sandbox.controller().envs(CHART).start().await?;
    assert!(!vacate.stderr().contains("deprecated") && !vacate.stderr().contains("IMDS"), "{}", vacate.stderr());

    sandbox.aws.send(messages::spot(&spot.instance));
    sandbox.aws.send(messages::spot(&unmanaged.instance));
    sandbox.aws.scale_in(&scaled_in.instance);

    sandbox.expect_vacated(&spot).await?;
    sandbox.expect_vacated(&scaled_in).await?;
    sandbox.wait_queue_empty().await?;
    sandbox.expect_untouched(&unmanaged).await?;
    assert!(vacate.metrics().await.is_err(), "nothing listens for Prometheus");
    assert!(vacate.terminate().await?.success());
    Ok(())
}

#[tokio::test]
async fn the_old_name_of_the_managed_tag_selects_instances_beside_the_charts_default_for_the_new_one() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (tagged, other) = (sandbox.add_node().unmanaged().tag("drain-me", "").await?, sandbox.add_node().await?);
    let vacate = sandbox.controller().envs(CHART).args(["-managed-asg-tag", "drain-me"]).start().await?;

    sandbox.aws.send(messages::spot(&tagged.instance));
    sandbox.aws.send(messages::spot(&other.instance));

    sandbox.wait_queue_empty().await?;
    assert!(sandbox.is_cordoned(&tagged).await?);
    assert!(vacate.stderr().contains("managed-asg-tag is deprecated"));
    sandbox.expect_untouched(&other).await
}

#[tokio::test]
async fn both_ports_serve_the_metrics_and_the_probe_with_nths_body() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let vacate = sandbox.controller().env("PROBES_SERVER_ENDPOINT", "/alive").start().await?;

    for port in [vacate.probes_port, vacate.metrics_port] {
        let get = |path| HTTP.get(format!("http://127.0.0.1:{port}{path}")).send();
        let probe = get("/alive").await?.error_for_status()?;
        assert_eq!(probe.headers()["content-type"], "application/json");
        assert_eq!(probe.text().await?, r#"{"health":"OK"}"#);
        assert!(get("/metrics").await?.text().await?.contains("actions_total"));
        assert_eq!(get("/healthz").await?.status(), 404);
    }
    Ok(())
}

#[tokio::test]
async fn a_port_that_is_taken_stops_the_start() -> Result<()> {
    let (sandbox, taken) = (Sandbox::start().await?, TcpListener::bind("127.0.0.1:0")?);

    let output = sandbox.controller().env("PROBES_SERVER_PORT", taken.local_addr()?.port().to_string()).run().await?;

    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.contains("cannot listen on probes-server-port"), "{}", output.stderr);
    Ok(())
}

#[tokio::test]
async fn a_failed_node_lookup_is_retried_and_never_taken_for_a_missing_node() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let flags = ["--use-provider-id", "--delete-sqs-msg-if-node-not-found"];
    let _vacate = sandbox.controller().args(flags).start().await?;
    sandbox.proxy.outage();
    let (node, nodeless) = (node_with_pod(&sandbox, "web").await?, sandbox.add_node().without_node().await?);

    sandbox.aws.scale_in(&node.instance);
    sandbox.aws.scale_in(&nodeless.instance);

    let received = async || Ok(sandbox.aws.messages().iter().all(|message| message.receive_count > 0));
    sandbox.eventually("both hooks are received", received).await?;
    expect_hook_waits(&sandbox, &node).await?;
    sandbox.proxy.recover();
    sandbox.expect_vacated(&node).await?;
    sandbox.wait_hook_completed(&nodeless).await?;
    Ok(())
}
