//! NTH's metrics.

use vacate_sandbox::{Result, Sandbox, aws::Fault, messages};

const SCOPE: [(&str, &str); 2] = [("otel_scope_name", "aws.node.termination.handler"), ("otel_scope_version", "")];

#[tokio::test]
async fn nths_metrics_have_their_exact_names_and_labels() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().await?;
    sandbox.add_node().without_node().await?;
    sandbox.add_node().unmanaged().await?;
    let vacate = sandbox.controller().start().await?;
    let wait_for = async |name: &str, labels: &[(&str, &str)], wanted: fn(i64) -> bool| {
        let labels = [&SCOPE, labels].concat();
        let reached = async || Ok(wanted(vacate.metrics().await?.count(name, &labels)));
        sandbox.eventually(&format!("{name} {labels:?} is as expected"), reached).await
    };
    assert_eq!(vacate.metrics().await?.value("actions_total", &SCOPE), Some(0.0));
    assert_eq!(vacate.metrics().await?.value("events_error_total", &SCOPE), Some(0.0));
    wait_for("nth_tagged_instances", &[], |count| count == 2).await?;
    wait_for("nth_tagged_nodes", &[], |count| count == 1).await?;

    sandbox.aws.scale_in(&node.instance);
    for action in ["pre-drain", "cordon-and-drain", "post-drain"] {
        wait_for("actions_total", &[("node_action", action), ("node_status", "success")], |count| count == 1).await?;
    }

    sandbox.aws.inject("sqs", Fault::Outage);
    wait_for("events_error_total", &[("event_error_where", "SQS_MONITOR")], |count| count > 0).await
}

#[tokio::test]
async fn no_series_is_kept_for_a_node_or_an_event() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let vacate = sandbox.controller().start().await?;
    let node = sandbox.add_node().name("not-its-dns-name").await?;

    sandbox.aws.send(messages::spot(&node.instance));

    sandbox.expect_vacated(&node).await?;
    let let_go = async || Ok(vacate.metrics().await?.value("vacate_messages_held", &[]) == Some(0.0));
    sandbox.eventually("the message is let go", let_go).await?;
    let page = vacate.metrics().await?.text;
    for text in ["actions_node_total", "spot-itn-event-", &node.name, &node.instance] {
        assert!(!page.contains(text), "{text} is in {page}");
    }
    Ok(())
}
