//! What becomes of messages: when they are hidden, deleted and left.

use std::time::Duration;

use vacate_sandbox::{Event, Result, Sandbox, aws::Fault, messages};

use super::support::{
    VISIBILITY, expect_hook_waits, node_with_pod, node_with_protected_pod, wait_log, wait_notices, wait_received,
};

const COMPLETE: &str = "autoscaling:CompleteLifecycleAction";

#[tokio::test]
async fn irrelevant_messages_are_counted_and_deleted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let vacate = sandbox.controller().start().await?;

    sandbox.aws.send(messages::irrelevant(&node.instance));
    sandbox.aws.send(messages::state_change(&node.instance, "running"));
    sandbox.aws.send(messages::test_notification());
    sandbox.aws.send(messages::test_notification().via_sns());
    sandbox.aws.send(messages::group_notification("autoscaling:EC2_INSTANCE_TERMINATE").via_sns());

    sandbox.wait_queue_empty().await?;
    assert_eq!(vacate.metrics().await?.count("vacate_notices_total", &[("outcome", "ignored")]), 5);
    sandbox.expect_untouched(&node).await
}

#[tokio::test]
async fn a_malformed_message_is_logged_counted_and_left_to_the_redrive_policy() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.edit_queue(|queue| queue.max_receive_count = Some(2));
    let vacate = sandbox.controller().env(VISIBILITY, "1").start().await?;

    let huge = sandbox.aws.send(format!("forged\nline {}", "x".repeat(200_000)));
    let nameless = sandbox.aws.send(messages::spot("i-0abc1234").without("/detail/instance-id"));

    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.aws.dead_letters().len(), 2);
    wait_notices(&sandbox, &vacate, "malformed", 4).await?;
    let logs = vacate.logs();
    let line_about = |id: &str| logs.lines().find(|line| line.contains(id)).unwrap_or_default();
    assert!(line_about(&nameless).contains("`instance-id` is missing"), "{logs}");
    let line = line_about(&huge);
    assert!(line.contains("not JSON") && line.contains("line xxx") && line.len() < 1000, "{line:.1000}");
    Ok(())
}

#[tokio::test]
async fn a_run_of_junk_does_not_keep_a_notice_from_its_turn() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let deep = "[".repeat(10_000);
    let junk = ["junk", "{}", "[]", "null", r#"{"Message": "{"}"#, r#"{"detail-type": 7}"#, &deep];
    for body in junk.iter().cycle().take(300) {
        sandbox.aws.send(body);
    }
    sandbox.aws.scale_in(&node.instance);

    let vacate = sandbox.controller().start().await?;

    sandbox.expect_vacated(&node).await?;
    assert_eq!(sandbox.aws.queue_len(), 300);
    assert!(vacate.is_live().await? && vacate.is_ready().await?);
    Ok(())
}

#[tokio::test]
async fn a_message_stays_hidden_for_as_long_as_its_drain_lasts() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let _vacate = sandbox.controller().env(VISIBILITY, "6").start().await?;

    wait_received(&sandbox, &sandbox.aws.send(messages::spot(&node.instance)), 1).await?;

    let received_once = async || Ok(sandbox.aws.messages().iter().map(|message| message.receive_count).eq([1]));
    sandbox.consistently(Duration::from_secs(7), "the message is hidden", received_once).await?;
    sandbox.remove_budget("db").await?;
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_message_that_comes_again_is_deleted_by_its_newest_receipt() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_protected_pod(&sandbox, "db").await?;
    let vacate = sandbox.controller().env(VISIBILITY, "119").start().await?;
    let message = sandbox.aws.send(messages::spot(&node.instance));
    sandbox.wait_blocked(&node, "db").await?;

    sandbox.aws.age_messages(Duration::from_mins(2));
    wait_received(&sandbox, &message, 2).await?;
    sandbox.remove_budget("db").await?;

    // An old receipt would delete nothing, and the message would stay hidden for longer than this waits.
    sandbox.expect_vacated(&node).await?;
    assert_eq!(vacate.metrics().await?.count("vacate_notices_total", &[("kind", "spot-interruption")]), 1);
    Ok(())
}

#[tokio::test]
async fn deletes_are_batched_and_failed_entries_are_repeated() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    for _ in 0..50 {
        sandbox.aws.send(messages::test_notification());
    }
    sandbox.aws.fail_batch_entries(13);

    let _vacate = sandbox.controller().env(VISIBILITY, "119").start().await?;

    sandbox.wait_queue_empty().await?;
    assert_eq!(sandbox.journal.count(|event| matches!(event, Event::MessageReceived { .. })), 50);
    let calls = sandbox.aws.calls("sqs:DeleteMessage");
    assert!((7..25).contains(&calls), "{calls} calls for 63 entries");
    Ok(())
}

#[tokio::test]
async fn a_message_outlasts_a_hook_that_cannot_be_completed_yet() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let _vacate = sandbox.controller().start().await?;
    sandbox.aws.inject(COMPLETE, Fault::Outage);

    sandbox.aws.scale_in(&node.instance);
    sandbox.eventually("it tries again", async || Ok(sandbox.aws.calls(COMPLETE) > 1)).await?;
    expect_hook_waits(&sandbox, &node).await?;
    assert_eq!(sandbox.aws.queue_len(), 1);

    // The call that works is not known to have, so the next finds the hook gone.
    sandbox.aws.recover(COMPLETE);
    sandbox.aws.fail_next(COMPLETE, 1, Fault::LostReply);
    sandbox.expect_vacated(&node).await
}

#[tokio::test]
async fn a_hook_that_may_not_be_completed_is_let_go_with_its_instance() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = node_with_pod(&sandbox, "web").await?;
    let vacate = sandbox.controller().start().await?;
    sandbox.aws.deny(COMPLETE);
    sandbox.aws.scale_in(&node.instance);
    wait_log(&sandbox, &vacate, &format!("{COMPLETE} is denied")).await?;

    sandbox.aws.expire_hooks(&node.instance);
    sandbox.remove_node(&node).await?;
    sandbox.aws.send(messages::state_change(&node.instance, "terminated"));

    sandbox.wait_queue_empty().await
}
