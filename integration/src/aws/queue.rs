//! A standard SQS queue.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

use super::{
    ACCOUNT, Aws,
    error::{Error, Result},
};
use crate::{Event, Journal, messages, uuid};

pub(super) const NAME: &str = "vacate";

/// How long a message can be kept hidden, counted from its receipt.
pub(super) const MAX_VISIBILITY: Duration = Duration::from_hours(12);

/// The queue's attributes.
#[derive(Clone, Debug)]
pub struct QueueSettings {
    /// For a receive that names none. 30 s at first.
    pub visibility_timeout: Duration,
    /// 4 days at first.
    pub retention: Duration,
    /// How long a new message stays hidden. Zero at first.
    pub delay: Duration,
    /// After this many receives a message moves to the dead-letter queue. At first there is no redrive.
    pub max_receive_count: Option<u32>,
}

/// A message in the queue.
#[derive(Clone, Debug)]
pub struct QueuedMessage {
    /// Its `MessageId`.
    pub id: String,
    /// Its body.
    pub body: String,
    /// The instance ids in its body.
    pub instances: Vec<String>,
    /// How often it has been received.
    pub receive_count: u32,
    pub(super) sent_at: Timestamp,
    received_at: Timestamp,
    visible_at: Timestamp,
}

impl QueuedMessage {
    /// Whether a receive could get it now.
    pub fn is_visible(&self) -> bool {
        self.visible_at <= Timestamp::now()
    }
}

/// What a receipt handle stands for: one receive of one message.
#[derive(Clone, Copy)]
pub(super) struct Receipt {
    sequence: u64,
    receive_count: u32,
}

impl Receipt {
    pub fn handle(self) -> String {
        BASE64_STANDARD.encode(format!("{}/{}", self.sequence, self.receive_count))
    }

    pub fn parse(handle: &str) -> Result<Self> {
        let parse = || {
            let text = String::from_utf8(BASE64_STANDARD.decode(handle).ok()?).ok()?;
            let (sequence, receive_count) = text.split_once('/')?;
            Some(Self { sequence: sequence.parse().ok()?, receive_count: receive_count.parse().ok()? })
        };
        parse().ok_or_else(|| Error::new("ReceiptHandleIsInvalid", format!("\"{handle}\" is not a receipt handle.")))
    }
}

pub(super) struct Queue {
    pub settings: QueueSettings,
    /// How many of the next batch entries fail.
    pub failing_entries: usize,
    /// By the order of sending.
    pub messages: BTreeMap<u64, QueuedMessage>,
    /// The same messages by when they show, so that a receive need not pass those in flight.
    schedule: BTreeSet<(Timestamp, u64)>,
    sent: u64,
    dead_letters: Vec<QueuedMessage>,
    journal: Journal,
}

impl Queue {
    pub fn new(journal: Journal) -> Self {
        let settings = QueueSettings {
            visibility_timeout: Duration::from_secs(30),
            retention: Duration::from_hours(4 * 24),
            delay: Duration::ZERO,
            max_receive_count: None,
        };
        let (messages, schedule, dead_letters) = Default::default();
        Self { settings, failing_entries: 0, messages, schedule, sent: 0, dead_letters, journal }
    }

    pub fn send(&mut self, body: String, delay: Option<Duration>) -> String {
        let (id, now) = (uuid(), Timestamp::now());
        let instances = messages::instances_in(&body);
        let kind = messages::kind_of(&body);
        self.journal.record(Event::MessageSent { id: id.clone(), kind, instances: instances.clone() });
        let visible_at = now + delay.unwrap_or(self.settings.delay);
        self.sent += 1;
        let message = QueuedMessage {
            id: id.clone(),
            body,
            instances,
            receive_count: 0,
            sent_at: now,
            received_at: now,
            visible_at,
        };
        self.put(self.sent, message);
        id
    }

    pub fn receive(&mut self, limit: usize, visibility: Option<Duration>) -> Vec<(Receipt, QueuedMessage)> {
        let now = Timestamp::now();
        let mut taken = Vec::new();
        while taken.len() < limit
            && let Some(&(visible_at, sequence)) = self.schedule.first()
            && visible_at <= now
            && let Some(mut message) = self.take(sequence)
        {
            if self.settings.max_receive_count.is_some_and(|max| message.receive_count >= max) {
                self.journal.record(Event::MessageDeadLettered { id: message.id.clone() });
                self.dead_letters.push(message);
                continue;
            }
            message.receive_count += 1;
            message.received_at = now;
            message.visible_at = now + visibility.unwrap_or(self.settings.visibility_timeout);
            self.journal.record(Event::MessageReceived { id: message.id.clone(), count: message.receive_count });
            taken.push((Receipt { sequence, receive_count: message.receive_count }, message));
        }
        for (receipt, message) in &taken {
            self.put(receipt.sequence, message.clone());
        }
        taken
    }

    /// How long it is until a message shows.
    pub fn next_visible_in(&self) -> Option<Duration> {
        let &(visible_at, _) = self.schedule.first()?;
        Some(Timestamp::now().duration_until(visible_at).try_into().unwrap_or_default())
    }

    /// The message, if it is still here and this is its latest receipt.
    pub fn held_by(&self, receipt: Receipt) -> Option<&QueuedMessage> {
        self.messages.get(&receipt.sequence).filter(|message| message.receive_count == receipt.receive_count)
    }

    /// With an old receipt this succeeds and deletes nothing, as SQS may.
    pub fn delete(&mut self, receipt: Receipt, pods_left: Option<Vec<String>>) {
        if self.held_by(receipt).is_some()
            && let Some(QueuedMessage { id, instances, .. }) = self.take(receipt.sequence)
        {
            self.journal.record(Event::MessageDeleted { id, instances, pods_left });
        }
    }

    pub fn change_visibility(&mut self, receipt: Receipt, timeout: Duration) -> Result<()> {
        let invalid = |reason| Error::new("InvalidParameterValue", reason);
        let Some(message) = self.held_by(receipt) else {
            return Err(invalid("Message does not exist or is not available for visibility timeout change."));
        };
        if message.is_visible() {
            return Err(Error::new("AWS.SimpleQueueService.MessageNotInflight", "The message is not in flight."));
        }
        let visible_at = Timestamp::now() + timeout;
        if visible_at > message.received_at + MAX_VISIBILITY {
            return Err(invalid("Total VisibilityTimeout for the message is beyond the limit [43200 seconds]."));
        }
        self.edit(receipt.sequence, |message| message.visible_at = visible_at);
        Ok(())
    }

    pub fn enforce_retention(&mut self) {
        self.expire_until(Timestamp::now() - self.settings.retention);
    }

    fn expire_until(&mut self, cutoff: Timestamp) {
        while let Some((&sequence, oldest)) = self.messages.first_key_value()
            && oldest.sent_at <= cutoff
        {
            self.journal.record(Event::MessageExpired { id: oldest.id.clone() });
            self.take(sequence);
        }
    }

    fn edit(&mut self, sequence: u64, edit: impl FnOnce(&mut QueuedMessage)) {
        if let Some(mut message) = self.take(sequence) {
            edit(&mut message);
            self.put(sequence, message);
        }
    }

    fn take(&mut self, sequence: u64) -> Option<QueuedMessage> {
        let message = self.messages.remove(&sequence)?;
        self.schedule.remove(&(message.visible_at, sequence));
        Some(message)
    }

    fn put(&mut self, sequence: u64, message: QueuedMessage) {
        self.schedule.insert((message.visible_at, sequence));
        self.messages.insert(sequence, message);
    }
}

impl Aws {
    /// The URL of the only queue.
    pub fn queue_url(&self) -> String {
        format!("{}/{ACCOUNT}/{NAME}", self.endpoint())
    }

    /// Puts one of [`messages`], or any other text, in the queue, and returns its id. This is not counted as a call.
    pub fn send(&self, body: impl Display) -> String {
        self.change_queue(|queue| queue.send(body.to_string(), None))
    }

    /// The messages in the queue, whether visible or in flight, oldest first.
    pub fn messages(&self) -> Vec<QueuedMessage> {
        self.0.queue.lock().messages.values().cloned().collect()
    }

    /// How many [`Aws::messages`] there are.
    pub fn queue_len(&self) -> usize {
        self.0.queue.lock().messages.len()
    }

    /// The messages that the redrive policy has moved away.
    pub fn dead_letters(&self) -> Vec<QueuedMessage> {
        self.0.queue.lock().dead_letters.clone()
    }

    /// Changes the queue's attributes.
    pub fn edit_queue(&self, edit: impl FnOnce(&mut QueueSettings)) {
        edit(&mut self.0.queue.lock().settings);
    }

    /// Drops every message, as if its retention had run out.
    pub fn expire_messages(&self) {
        self.0.queue.lock().expire_until(Timestamp::MAX);
    }

    /// Lets time pass for the messages in the queue: their visibility, their retention and the 12 hour cap.
    pub fn age_messages(&self, by: Duration) {
        self.change_queue(|queue| {
            for sequence in queue.messages.keys().copied().collect::<Vec<_>>() {
                queue.edit(sequence, |message| {
                    for time in [&mut message.sent_at, &mut message.received_at, &mut message.visible_at] {
                        *time -= by;
                    }
                });
            }
            queue.enforce_retention();
        });
    }

    /// Makes the next `entries` entries of batch calls fail, inside replies that are HTTP 200.
    pub fn fail_batch_entries(&self, entries: usize) {
        self.0.queue.lock().failing_entries = entries;
    }

    /// For a change that may show a message sooner than long polls expect.
    pub(super) fn change_queue<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let outcome = change(&mut self.0.queue.lock());
        self.0.queue_changed.send_replace(());
        outcome
    }
}
