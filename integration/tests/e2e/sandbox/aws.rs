use std::time::Duration;

use serde_json::{Value, json};
use vacate_sandbox::{
    Event, HTTP, Result, Sandbox,
    aws::{ACCESS_KEY_ID, Fault, GROUP, Hook, Instance, NTH_ACTIONS, Transition},
    messages,
};

pub fn post(sandbox: &Sandbox) -> reqwest::RequestBuilder {
    let authorization = format!("AWS4-HMAC-SHA256 Credential={ACCESS_KEY_ID}/");
    HTTP.post(sandbox.aws.endpoint()).header("authorization", authorization)
}

async fn sqs(sandbox: &Sandbox, action: &str, mut request: Value) -> Result<Value> {
    request["QueueUrl"] = sandbox.aws.queue_url().into();
    let request = post(sandbox).header("x-amz-target", format!("AmazonSQS.{action}")).body(request.to_string());
    Ok(serde_json::from_str(&request.send().await?.text().await?)?)
}

/// Receives a message, and returns a batch entry for it.
async fn receive(sandbox: &Sandbox) -> Result<Value> {
    let reply = sqs(sandbox, "ReceiveMessage", json!({})).await?;
    let message = &reply["Messages"][0];
    Ok(json!({"Id": message["MessageId"], "ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": 43_000}))
}

async fn describe_instances(sandbox: &Sandbox, params: &str) -> Result<String> {
    let form = format!("Version=2016-11-15&Action=DescribeInstances&{params}");
    Ok(post(sandbox).body(form).send().await?.text().await?)
}

async fn complete(sandbox: &Sandbox, hook: &str, instance: &str) -> Result<String> {
    let form = format!(
        "Version=2011-01-01&Action=CompleteLifecycleAction&LifecycleActionResult=CONTINUE\
         &AutoScalingGroupName={GROUP}&LifecycleHookName={hook}&InstanceId={instance}"
    );
    Ok(post(sandbox).body(form).send().await?.text().await?)
}

#[tokio::test]
async fn only_the_latest_receipt_handle_deletes() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.send("hello");
    let old = receive(&sandbox).await?;
    assert_eq!(sqs(&sandbox, "ReceiveMessage", json!({})).await?, json!({}));
    sandbox.aws.age_messages(Duration::from_secs(30));
    let new = receive(&sandbox).await?;

    assert_eq!(sqs(&sandbox, "DeleteMessage", old).await?, json!({}));
    assert_eq!(sandbox.aws.queue_len(), 1);
    sqs(&sandbox, "DeleteMessage", new).await?;
    assert_eq!(sandbox.aws.queue_len(), 0);
    Ok(())
}

#[tokio::test]
async fn visibility_is_capped_at_twelve_hours_from_the_receive() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.send("hello");
    let entry = receive(&sandbox).await?;
    assert_eq!(sqs(&sandbox, "ChangeMessageVisibility", entry.clone()).await?, json!({}));

    sandbox.aws.age_messages(Duration::from_hours(1));

    let reply = sqs(&sandbox, "ChangeMessageVisibilityBatch", json!({"Entries": [entry]})).await?;
    assert_eq!(reply["Failed"][0]["Code"], "InvalidParameterValue");
    Ok(())
}

#[tokio::test]
async fn a_message_received_too_often_is_dead_lettered() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.edit_queue(|queue| queue.max_receive_count = Some(2));
    sandbox.aws.send("poison");

    for delivered in [true, true, false] {
        let reply = sqs(&sandbox, "ReceiveMessage", json!({"VisibilityTimeout": 0})).await?;
        assert_eq!(reply.get("Messages").is_some(), delivered);
    }
    assert_eq!(sandbox.aws.dead_letters()[0].body, "poison");
    Ok(())
}

#[tokio::test]
async fn a_waiting_poll_is_woken_by_a_message_and_failed_by_an_outage() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let poll_during = async |interruption: &dyn Fn()| {
        let calls = sandbox.aws.calls("sqs");
        let interrupt = async {
            sandbox.eventually("the poll waits", async || Ok(sandbox.aws.calls("sqs") > calls)).await?;
            interruption();
            Ok(())
        };
        tokio::try_join!(sqs(&sandbox, "ReceiveMessage", json!({"WaitTimeSeconds": 20})), interrupt)
    };

    let (reply, ()) = poll_during(&|| drop(sandbox.aws.send("hello"))).await?;
    assert_eq!(reply["Messages"][0]["Body"], "hello");
    let (reply, ()) = poll_during(&|| sandbox.aws.inject("sqs", Fault::Outage)).await?;
    assert_eq!(reply["__type"], "com.amazonaws.sqs#ServiceUnavailable");
    Ok(())
}

#[tokio::test]
async fn nths_policy_allows_batch_deletes_but_no_change_of_visibility() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.allow_only(NTH_ACTIONS);
    sandbox.aws.send("hello");
    let batch = json!({"Entries": [receive(&sandbox).await?]});

    let denied = sqs(&sandbox, "ChangeMessageVisibilityBatch", batch.clone()).await?;
    assert_eq!(denied["__type"], "com.amazon.coral.service#AccessDeniedException");
    sqs(&sandbox, "DeleteMessageBatch", batch).await?;
    assert_eq!(sandbox.aws.queue_len(), 0);
    Ok(())
}

#[tokio::test]
async fn one_unknown_id_fails_a_lookup_by_ids_but_not_by_filter() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (known, unknown) = (sandbox.aws.add_instance(Instance::default()), Instance::default().id);

    let by_ids = describe_instances(&sandbox, &format!("InstanceId.1={known}&InstanceId.2={unknown}")).await?;
    assert!(by_ids.contains("InvalidInstanceID.NotFound"), "{by_ids}");
    let filter = format!("Filter.1.Name=instance-id&Filter.1.Value.1={known}&Filter.1.Value.2={unknown}");
    let by_filter = describe_instances(&sandbox, &filter).await?;
    assert!(by_filter.contains(&known) && !by_filter.contains(&unknown), "{by_filter}");
    Ok(())
}

#[tokio::test]
async fn an_instance_waits_until_its_last_hook_is_completed_or_expires() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.edit_group(GROUP, |group| group.hooks.push(Hook::terminate("backup").foreign()));
    let id = sandbox.aws.add_instance(Instance::default());
    sandbox.aws.scale_in(&id);
    assert_eq!(sandbox.aws.queue_len(), 1);

    complete(&sandbox, "drain", &id).await?;
    assert_eq!(sandbox.aws.instance(&id).lifecycle_state, "Terminating:Wait");
    sandbox.aws.expire_hooks(&id);
    assert_eq!(sandbox.aws.instance(&id).state, "terminated");
    assert!(complete(&sandbox, "backup", &id).await?.contains("No active Lifecycle Action found"));
    Ok(())
}

#[tokio::test]
async fn a_hook_without_heartbeats_times_out() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.edit_group(GROUP, |group| group.hooks[0].heartbeat_timeout = Duration::from_millis(100));
    let id = sandbox.aws.add_instance(Instance::default());
    sandbox.aws.scale_in(&id);

    sandbox.wait_for("the hook expires", |event| matches!(event, Event::HookExpired { .. })).await?;
    assert_eq!(sandbox.aws.instance(&id).state, "terminated");
    Ok(())
}

#[tokio::test]
async fn answers_that_come_before_the_drain_are_caught() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = sandbox.add_node().cordoned().await?;
    sandbox.add_pod("web", &node).await?;
    let action = sandbox.aws.start_lifecycle(&node.instance, Transition::Terminate);
    sandbox.aws.send(messages::hook_direct(&action).via_sns());

    complete(&sandbox, "drain", &node.instance).await?;
    sqs(&sandbox, "DeleteMessage", receive(&sandbox).await?).await?;
    sandbox.pods().evict("web", &kube::api::EvictParams::default()).await?;

    assert_eq!(sandbox.journal.answered_before_drain(&node.instance).len(), 2);
    let failure = sandbox.expect_vacated(&node).await.unwrap_err().to_string();
    assert!(failure.contains("was not vacated in order"), "{failure}");
    Ok(())
}
