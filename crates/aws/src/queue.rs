//! The SQS queue.

use std::time::Duration;

use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
    MessageSystemAttributeName,
};
use jiff::Timestamp;
use vacate_core::{CallResult, Failure};

use crate::{Aws, error::kind_of, session::TIMEOUT};

/// The most messages that one call can handle.
pub const BATCH: usize = 10;

/// One queue.
#[derive(Clone)]
pub struct Queue {
    aws: Aws,
    url: String,
}

/// One delivery of a message.
#[derive(Debug)]
pub struct Message {
    /// The same in every delivery.
    pub id: String,
    /// New with each delivery. Only the newest deletes the message.
    pub receipt: String,
    /// The body.
    pub body: String,
    /// When it entered the queue.
    pub sent: Option<Timestamp>,
}

impl Aws {
    /// The queue at this URL.
    pub fn queue(&self, url: String) -> Queue {
        Queue { aws: self.clone(), url }
    }
}

impl Queue {
    /// Waits up to `wait` for messages, and hides them for `hide`.
    pub async fn receive(&self, wait: Duration, hide: Duration) -> CallResult<Vec<Message>> {
        let output = self.aws.call("sqs:ReceiveMessage", wait + TIMEOUT, |clients| {
            (clients.sqs.receive_message().queue_url(&self.url))
                .max_number_of_messages(10)
                .wait_time_seconds(seconds(wait))
                .visibility_timeout(seconds(hide))
                .message_system_attribute_names(MessageSystemAttributeName::SentTimestamp)
                .send()
        });
        let messages = output.await?.messages.into_iter().flatten().filter_map(|message| {
            let sent = message.attributes().and_then(|all| all.get(&MessageSystemAttributeName::SentTimestamp));
            let sent = sent.and_then(|millis| Timestamp::from_millisecond(millis.parse().ok()?).ok());
            let body = message.body.unwrap_or_default();
            Some(Message { id: message.message_id?, receipt: message.receipt_handle?, body, sent })
        });
        Ok(messages.collect())
    }

    /// Deletes up to [`BATCH`] messages, with an answer for each.
    pub async fn delete(&self, receipts: &[String]) -> Vec<CallResult<()>> {
        let entries = receipts.iter().enumerate().filter_map(|(at, receipt)| {
            DeleteMessageBatchRequestEntry::builder().id(at.to_string()).receipt_handle(receipt).build().ok()
        });
        let output = self.aws.call("sqs:DeleteMessage", TIMEOUT, |clients| {
            clients.sqs.delete_message_batch().queue_url(&self.url).set_entries(Some(entries.collect())).send()
        });
        each(receipts.len(), &output.await.map(|output| output.failed))
    }

    /// Hides up to [`BATCH`] messages for `hide` from now, with an answer for each. Zero hands them back.
    pub async fn hide(&self, receipts: &[String], hide: Duration) -> Vec<CallResult<()>> {
        let entries = receipts.iter().enumerate().filter_map(|(at, receipt)| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(at.to_string());
            entry.receipt_handle(receipt).visibility_timeout(seconds(hide)).build().ok()
        });
        let output = self.aws.call("sqs:ChangeMessageVisibility", TIMEOUT, |clients| {
            let request = clients.sqs.change_message_visibility_batch().queue_url(&self.url);
            request.set_entries(Some(entries.collect())).send()
        });
        each(receipts.len(), &output.await.map(|output| output.failed))
    }
}

/// A batch call can succeed while some of its entries fail.
fn each(count: usize, failed: &CallResult<Vec<BatchResultErrorEntry>>) -> Vec<CallResult<()>> {
    let answer =
        |at: usize| match failed.as_ref().map_err(Failure::clone)?.iter().find(|entry| entry.id.parse() == Ok(at)) {
            None => Ok(()),
            Some(entry) => Err(Failure::new(kind_of(&entry.code), &entry.code)),
        };
    (0..count).map(answer).collect()
}

fn seconds(duration: Duration) -> i32 {
    duration.as_secs().try_into().unwrap_or(i32::MAX)
}
