//! SQS over AWS JSON 1.0.

use std::{collections::HashSet, ops::RangeInclusive, time::Duration};

use axum::http::StatusCode;
use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    ACCOUNT, Aws, REGION,
    error::{Error, Result},
    queue::{MAX_VISIBILITY, NAME, QueuedMessage, Receipt},
};

pub(super) const ACTIONS: &[&str] = &[
    "ChangeMessageVisibility",
    "ChangeMessageVisibilityBatch",
    "DeleteMessage",
    "DeleteMessageBatch",
    "GetQueueAttributes",
    "GetQueueUrl",
    "ReceiveMessage",
    "SendMessage",
];

const MAX_BODY: usize = 1 << 20;

/// The parameters of any action, or of one entry of a batch.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Request {
    queue_url: String,
    queue_name: String,
    message_body: String,
    delay_seconds: Option<i64>,
    max_number_of_messages: Option<i64>,
    wait_time_seconds: Option<i64>,
    visibility_timeout: Option<i64>,
    attribute_names: Vec<String>,
    message_system_attribute_names: Vec<String>,
    receipt_handle: String,
    entries: Vec<Request>,
    id: String,
}

impl Request {
    fn visibility(&self) -> Result<Option<Duration>> {
        seconds("VisibilityTimeout", self.visibility_timeout, MAX_VISIBILITY.as_secs())
    }

    /// Those of `attributes` that were asked for, as strings.
    fn select<'a>(&self, attributes: impl IntoIterator<Item = (&'a str, String)>) -> Map<String, Value> {
        let names = || self.attribute_names.iter().chain(&self.message_system_attribute_names);
        let wanted = attributes.into_iter().filter(|(key, _)| names().any(|name| name == key || name == "All"));
        wanted.map(|(key, value)| (key.to_owned(), value.into())).collect()
    }
}

pub(super) async fn perform(aws: &Aws, action: &str, body: &[u8]) -> Result<String> {
    let request: Request =
        serde_json::from_slice(body).map_err(|error| Error::new("SerializationException", error.to_string()))?;
    let exists = match action {
        "GetQueueUrl" => request.queue_name == NAME,
        _ => request.queue_url.ends_with(&format!("/{ACCOUNT}/{NAME}")),
    };
    if !exists {
        return Err(Error::new("AWS.SimpleQueueService.NonExistentQueue", "The specified queue does not exist."));
    }
    let reply = match action {
        "GetQueueUrl" => json!({"QueueUrl": aws.queue_url()}),
        "GetQueueAttributes" => queue_attributes(aws, &request),
        "SendMessage" => send(aws, &request)?,
        "ReceiveMessage" => receive(aws, &request).await?,
        "DeleteMessageBatch" | "ChangeMessageVisibilityBatch" => batch(aws, action, &request.entries).await?,
        _ => settle(aws, action, &request).await.map(|()| json!({}))?,
    };
    Ok(reply.to_string())
}

fn send(aws: &Aws, request: &Request) -> Result<Value> {
    let body = &request.message_body;
    if body.is_empty() || body.len() > MAX_BODY {
        return Err(Error::new("InvalidParameterValue", format!("MessageBody must have 1 to {MAX_BODY} bytes.")));
    }
    let delay = seconds("DelaySeconds", request.delay_seconds, 900)?;
    let id = aws.change_queue(|queue| queue.send(body.clone(), delay));
    Ok(json!({"MessageId": id, "MD5OfMessageBody": checksum(body)}))
}

/// A poll whose caller hangs up is dropped while it waits, and so takes no message.
async fn receive(aws: &Aws, request: &Request) -> Result<Value> {
    let limit = within("MaxNumberOfMessages", request.max_number_of_messages, 1..=10)?.unwrap_or(1);
    let deadline = Instant::now() + seconds("WaitTimeSeconds", request.wait_time_seconds, 20)?.unwrap_or_default();
    let visibility = request.visibility()?;
    let mut changes = aws.0.queue_changed.subscribe();
    loop {
        let (received, next_visible_in) = {
            let mut queue = aws.0.queue.lock();
            (queue.receive(limit, visibility), queue.next_visible_in())
        };
        if !received.is_empty() {
            let messages: Value = received.iter().map(|(receipt, it)| message(request, *receipt, it)).collect();
            return Ok(json!({"Messages": messages}));
        }
        if Instant::now() >= deadline {
            return Ok(json!({}));
        }
        let wake = next_visible_in.map_or(deadline, |wait| deadline.min(Instant::now() + wait));
        let _ = timeout_at(wake, changes.changed()).await;
    }
}

fn message(request: &Request, receipt: Receipt, message: &QueuedMessage) -> Value {
    let mut reply = json!({
        "MessageId": message.id,
        "ReceiptHandle": receipt.handle(),
        "Body": message.body,
        "MD5OfBody": checksum(&message.body),
    });
    let attributes = request.select([
        ("SentTimestamp", message.sent_at.as_millisecond().to_string()),
        ("ApproximateReceiveCount", message.receive_count.to_string()),
    ]);
    if !attributes.is_empty() {
        reply["Attributes"] = attributes.into();
    }
    reply
}

/// Deletes one message or changes its visibility.
async fn settle(aws: &Aws, action: &str, request: &Request) -> Result<()> {
    let receipt = Receipt::parse(&request.receipt_handle)?;
    if action.starts_with("ChangeMessageVisibility") {
        let missing = || Error::new("MissingParameter", "The request must contain the parameter VisibilityTimeout.");
        let timeout = request.visibility()?.ok_or_else(missing)?;
        return aws.change_queue(|queue| queue.change_visibility(receipt, timeout));
    }
    let instances = aws.0.queue.lock().held_by(receipt).map(|message| message.instances.clone()).unwrap_or_default();
    let pods_left = if instances.is_empty() { None } else { aws.pods_left(&instances).await };
    aws.0.queue.lock().delete(receipt, pods_left);
    Ok(())
}

async fn batch(aws: &Aws, action: &str, entries: &[Request]) -> Result<Value> {
    check_batch(entries)?;
    let outcomes = join_all(entries.iter().map(|entry| async {
        {
            let mut queue = aws.0.queue.lock();
            if queue.failing_entries > 0 {
                queue.failing_entries -= 1;
                return Err(Error::new("InternalError", "Try again.").with_status(StatusCode::INTERNAL_SERVER_ERROR));
            }
        }
        settle(aws, action, entry).await
    }));
    let (mut successful, mut failed) = (Vec::new(), Vec::new());
    for (Request { id, .. }, outcome) in entries.iter().zip(outcomes.await) {
        match outcome {
            Ok(()) => successful.push(json!({"Id": id})),
            Err(error) => failed.push(json!({
                "Id": id,
                "Code": error.code,
                "Message": error.message,
                "SenderFault": error.is_senders_fault(),
            })),
        }
    }
    Ok(json!({"Successful": successful, "Failed": failed}))
}

fn check_batch(entries: &[Request]) -> Result<()> {
    let ids: HashSet<_> = entries.iter().map(|entry| entry.id.as_str()).collect();
    let is_valid = |id: &&str| {
        (1..=80).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    };
    let (code, message) = match entries.len() {
        0 => ("AWS.SimpleQueueService.EmptyBatchRequest", "The batch has no entries."),
        11.. => ("AWS.SimpleQueueService.TooManyEntriesInBatchRequest", "A batch has at most 10 entries."),
        len if ids.len() < len => ("AWS.SimpleQueueService.BatchEntryIdsNotDistinct", "Two entries have the same id."),
        _ if !ids.iter().all(is_valid) => ("AWS.SimpleQueueService.InvalidBatchEntryId", "An entry's id is invalid."),
        _ => return Ok(()),
    };
    Err(Error::new(code, message))
}

fn queue_attributes(aws: &Aws, request: &Request) -> Value {
    let queue = aws.0.queue.lock();
    let settings = &queue.settings;
    let arn = format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{NAME}");
    let visible = queue.messages.values().filter(|message| message.is_visible()).count();
    let redrive = settings.max_receive_count.map(|max| {
        ("RedrivePolicy", json!({"deadLetterTargetArn": format!("{arn}-dead"), "maxReceiveCount": max}).to_string())
    });
    let attributes = [
        ("QueueArn", arn),
        ("ApproximateNumberOfMessages", visible.to_string()),
        ("ApproximateNumberOfMessagesNotVisible", (queue.messages.len() - visible).to_string()),
        ("VisibilityTimeout", settings.visibility_timeout.as_secs().to_string()),
        ("MessageRetentionPeriod", settings.retention.as_secs().to_string()),
        ("DelaySeconds", settings.delay.as_secs().to_string()),
        ("MaximumMessageSize", MAX_BODY.to_string()),
        ("ReceiveMessageWaitTimeSeconds", "0".to_owned()),
        ("SqsManagedSseEnabled", "true".to_owned()),
    ];
    json!({"Attributes": request.select(attributes.into_iter().chain(redrive))})
}

/// Some SDKs reject a message whose checksum is missing.
fn checksum(body: &str) -> String {
    format!("{:x}", md5::compute(body))
}

fn seconds(name: &str, value: Option<i64>, max: u64) -> Result<Option<Duration>> {
    Ok(within(name, value, 0..=max)?.map(Duration::from_secs))
}

fn within<T>(name: &str, value: Option<i64>, range: RangeInclusive<T>) -> Result<Option<T>>
where
    T: TryFrom<i64> + PartialOrd + std::fmt::Debug,
{
    let check = |value| {
        let number = T::try_from(value).ok().filter(|number| range.contains(number));
        number.ok_or_else(|| Error::new("InvalidParameterValue", format!("{name} must be in {range:?}, not {value}.")))
    };
    value.map(check).transpose()
}
