//! How the queue is set up.

use std::time::Duration;

use serde_json::Value;
use vacate_aws::{Aws, QueueAttributes};
use vacate_core::{Failure, FailureKind};

use super::finding::{Finding, Topic};
use crate::{
    commands::{output::brief, retried},
    settings::QueueSettings,
};

const QUEUE: Topic = Topic("queue");
pub const BACKLOG: Topic = Topic("queue-backlog");
const DELAY: Topic = Topic("queue-delay");
const RETENTION: Topic = Topic("queue-retention");
const REDRIVE: Topic = Topic("queue-redrive");
const ENCRYPTION: Topic = Topic("queue-encryption");

/// The default timeout of a lifecycle hook, and so the time for which its message is of use.
const LEAST_RETENTION: Duration = Duration::from_hours(1);
/// Every restart or change of leader during a drain uses one up.
const LEAST_RECEIVES: u64 = 5;

pub async fn check(aws: &Aws, settings: &QueueSettings) -> Vec<Finding> {
    let QueueSettings { url, region, .. } = settings;
    // SQS insists on this ending, so it takes no permission to tell.
    if url.rsplit('.').next() == Some("fifo") {
        let detail = "it is a FIFO queue, where one node's drain holds back the notices of all others";
        return vec![QUEUE.fail(detail, "Use a standard queue.")];
    }
    let attributes = retried(|| aws.queue_attributes(url)).await;
    let failure = match &attributes {
        // NTH's policy does not allow a description, but even a receive that is bound to fail looks for the queue.
        Err(failure) if failure.kind == FailureKind::Denied => retried(|| aws.probe_receive(url)).await.err(),
        answer => answer.as_ref().err().cloned(),
    };
    if failure.as_ref().is_some_and(is_missing) {
        return vec![QUEUE.fail(format!("{url} does not exist in {region}"), "Correct queue-url or aws-region.")];
    }
    let mut findings = vec![match failure {
        Some(failure) if !failure.message.contains("InvalidParameterValue") => {
            QUEUE.unverified("sqs:ReceiveMessage", &failure)
        }
        _ => QUEUE.ok(format!("{url} is a standard queue")),
    }];
    match attributes {
        Ok(queue) => {
            findings.push(BACKLOG.ok(format!("messages waiting: {}", queue.waiting)));
            findings.extend([delay(&queue), retention(&queue), redrive(&queue)].into_iter().chain(encryption(&queue)));
        }
        Err(failure) => findings.extend(
            [BACKLOG, DELAY, RETENTION, REDRIVE, ENCRYPTION]
                .map(|topic| topic.unverified("sqs:GetQueueAttributes", &failure)),
        ),
    }
    findings
}

/// The error has one code in each of the two protocols of SQS.
fn is_missing(failure: &Failure) -> bool {
    ["NonExistentQueue", "QueueDoesNotExist"].iter().any(|code| failure.message.contains(code))
}

fn delay(queue: &QueueAttributes) -> Finding {
    if queue.delay.is_zero() {
        return DELAY.ok("none");
    }
    let detail = format!("every notice is held back for {}, and a spot warning gives only 2m", brief(queue.delay));
    DELAY.fail(detail, "Set the queue's DelaySeconds to 0.")
}

fn retention(queue: &QueueAttributes) -> Finding {
    match queue.retention {
        None => RETENTION.unknown("the queue does not say"),
        Some(kept) if kept < LEAST_RETENTION => RETENTION.warn(
            format!("a notice is lost if the controller is away for {}", brief(kept)),
            format!("Set the queue's MessageRetentionPeriod to {} or more.", LEAST_RETENTION.as_secs()),
        ),
        Some(kept) => RETENTION.ok(brief(kept)),
    }
}

fn redrive(queue: &QueueAttributes) -> Finding {
    let Some(policy) = &queue.redrive_policy else {
        let fix = "Give the queue a RedrivePolicy with a dead-letter queue.";
        return REDRIVE.warn("there is none, so a malformed message comes back until it expires", fix);
    };
    let policy: Value = serde_json::from_str(policy).unwrap_or_default();
    let count = &policy["maxReceiveCount"];
    match count.as_u64().or_else(|| count.as_str()?.parse().ok()) {
        None => REDRIVE.unknown("its policy has no maxReceiveCount"),
        Some(count) if count < LEAST_RECEIVES => REDRIVE.warn(
            format!("maxReceiveCount is {count}, which a few restarts use up"),
            format!("Raise maxReceiveCount to {LEAST_RECEIVES} or more."),
        ),
        Some(count) => REDRIVE.ok(format!("after {count} receives")),
    }
}

fn encryption(queue: &QueueAttributes) -> Option<Finding> {
    let key = queue.kms_key.as_ref()?;
    Some(if key.ends_with("alias/aws/sqs") {
        let fix = "Use SQS-managed encryption, or a key of your own that events.amazonaws.com may use.";
        ENCRYPTION.fail("EventBridge cannot send to a queue that is encrypted with alias/aws/sqs", fix)
    } else {
        ENCRYPTION.unknown(format!("EventBridge and the controller must be allowed to use the key {key}"))
    })
}

#[cfg(test)]
mod tests {
    use super::{super::finding::Verdict, *};

    #[test]
    fn a_receive_count_may_be_a_string() {
        let queue = QueueAttributes { redrive_policy: Some(r#"{"maxReceiveCount":"2"}"#.into()), ..Default::default() };
        assert_eq!(redrive(&queue).result, Verdict::Warn);
    }

    #[test]
    fn only_the_aws_managed_key_is_known_not_to_work() {
        let verdict = |key: &str| encryption(&QueueAttributes { kms_key: Some(key.into()), ..Default::default() });
        assert_eq!(verdict("alias/aws/sqs").unwrap().result, Verdict::Fail);
        assert_eq!(verdict("alias/own").unwrap().result, Verdict::Unknown);
    }
}
