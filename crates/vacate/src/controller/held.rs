//! The messages in hand: kept hidden while work goes on, and deleted in batches when it is done.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join, stream};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use vacate_aws::{BATCH, Message, Queue};
use vacate_core::{CallResult, FailureKind};

use super::Context;
use crate::telemetry::metrics::{Metrics, set};

/// How long a delete waits for others to fill its batch, if there are others.
const GATHER: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);
/// When hiding is denied, how long before it is tried again. Until then messages come back, and are recognised.
const DENIED_PAUSE: Duration = Duration::from_mins(5);
const CALLS_IN_FLIGHT: usize = 8;

pub struct Held {
    queue: Queue,
    visibility: Duration,
    dry_run: bool,
    metrics: Arc<Metrics>,
    messages: Mutex<HashMap<Arc<str>, Entry>>,
    /// Those of them that are to be deleted.
    done: Mutex<HashSet<Arc<str>>>,
    finished: Notify,
}

struct Entry {
    /// The newest. An older one may delete nothing, and say that it did.
    receipt: Arc<str>,
    /// None once the receipt has been refused, until the message comes again.
    hidden_until: Option<Instant>,
    /// The notices in it that are still being dealt with. With none, it is to be deleted.
    claims: usize,
    /// Those of them that want it hidden.
    hiders: usize,
    /// A claim was given up, so the message must come again.
    unfinished: bool,
}

/// One notice's share in a message. The message is deleted when all are done; dropping one leaves it on the queue.
pub struct Claim {
    held: Arc<Held>,
    id: Arc<str>,
    hides: bool,
    done: bool,
}

impl Held {
    pub fn new(context: &Context) -> Arc<Self> {
        Arc::new(Self {
            queue: context.queue.clone(),
            visibility: context.settings.queue.visibility,
            dry_run: context.config.dry_run,
            metrics: Arc::clone(&context.metrics),
            messages: Mutex::default(),
            done: Mutex::default(),
            finished: Notify::new(),
        })
    }

    pub fn len(&self) -> usize {
        self.messages.lock().len()
    }

    /// Takes a message in hand. If it is there already, only notes its new receipt, and returns no claim.
    pub fn receive(self: &Arc<Self>, message: &Message) -> Option<Claim> {
        let (receipt, hidden_until) = (message.receipt.as_str().into(), Some(Instant::now() + self.visibility));
        let mut messages = self.messages.lock();
        if let Some(entry) = messages.get_mut(message.id.as_str()) {
            (entry.receipt, entry.hidden_until) = (receipt, hidden_until);
            return None;
        }
        let id = Arc::from(message.id.as_str());
        messages.insert(Arc::clone(&id), Entry { receipt, hidden_until, claims: 1, hiders: 1, unfinished: false });
        set(&self.metrics.messages_held, messages.len());
        Some(Claim { held: Arc::clone(self), id, hides: true, done: false })
    }

    /// Hides and deletes for ever.
    pub async fn keep(&self) {
        join(self.keep_hiding(), self.keep_deleting()).await;
    }

    /// Lets go of all messages at once. The future deletes those that are done, and makes the others visible.
    pub fn hand_back(&self) -> impl Future<Output = ()> {
        let (done, unfinished) = (self.select(|entry| entry.claims == 0), self.select(|entry| entry.claims > 0));
        self.messages.lock().clear();
        self.metrics.messages_held.set(0);
        async move {
            let deleting = in_batches(&done, |receipts| async move { self.queue.delete(&receipts).await });
            let showing =
                in_batches(&unfinished, |receipts| async move { self.queue.hide(&receipts, Duration::ZERO).await });
            join(deleting, showing).await;
        }
    }

    async fn keep_hiding(&self) {
        loop {
            sleep(RETRY.min(self.visibility / 4)).await;
            let now = Instant::now();
            let ends_within = |time: Duration| {
                move |entry: &Entry| entry.hiders > 0 && entry.hidden_until.is_some_and(|until| until < now + time)
            };
            if !self.messages.lock().values().any(ends_within(self.visibility / 2)) {
                continue;
            }
            // Those that would be due soon come along, to fill the batches.
            let due = self.select(ends_within(self.visibility * 3 / 4));
            let answers =
                in_batches(&due, |receipts| async move { self.queue.hide(&receipts, self.visibility).await }).await;
            for ((id, receipt), answer) in due.iter().zip(&answers) {
                if let Some(entry) = self.messages.lock().get_mut(id).filter(|entry| entry.receipt == *receipt) {
                    match answer {
                        Ok(()) => entry.hidden_until = Some(now + self.visibility),
                        Err(failure) if failure.is_refusal() => entry.hidden_until = None,
                        Err(_) => {}
                    }
                }
            }
            if answers.iter().any(|answer| answer.as_ref().is_err_and(|failure| failure.kind == FailureKind::Denied)) {
                sleep(DENIED_PAUSE).await;
            }
        }
    }

    async fn keep_deleting(&self) {
        loop {
            while self.count_done() == 0 {
                self.finished.notified().await;
            }
            let deadline = Instant::now() + GATHER;
            while self.count_done() < BATCH.min(self.len())
                && timeout_at(deadline, self.finished.notified()).await.is_ok()
            {}

            let receipt = |id: &Arc<str>| Some((Arc::clone(id), Arc::clone(&self.messages.lock().get(id)?.receipt)));
            let ids = self.done.lock().clone();
            let done: Vec<_> = ids.iter().filter_map(receipt).collect();
            let answers = in_batches(&done, |receipts| async move { self.queue.delete(&receipts).await }).await;
            let mut failed = false;
            for ((id, receipt), answer) in done.iter().zip(answers) {
                // A refusal will not change. If the message still exists it comes again, and is then known to be done.
                let settled = answer.err().is_none_or(|failure| failure.is_refusal());
                failed |= !settled;
                let mut messages = self.messages.lock();
                if settled && messages.get(id).is_some_and(|entry| entry.receipt == *receipt) {
                    messages.remove(id);
                    self.done.lock().remove(id);
                    set(&self.metrics.messages_held, messages.len());
                }
            }
            if failed {
                sleep(RETRY).await;
            }
        }
    }

    fn count_done(&self) -> usize {
        self.done.lock().len()
    }

    /// The ids and receipts of some messages.
    fn select(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<(Arc<str>, Arc<str>)> {
        let messages = self.messages.lock();
        messages
            .iter()
            .filter(|(_, entry)| wanted(entry))
            .map(|(id, entry)| (id.clone(), entry.receipt.clone()))
            .collect()
    }
}

async fn in_batches<F>(messages: &[(Arc<str>, Arc<str>)], call: impl Fn(Vec<String>) -> F) -> Vec<CallResult<()>>
where
    F: Future<Output = Vec<CallResult<()>>>,
{
    let batches =
        messages.chunks(BATCH).map(|batch| call(batch.iter().map(|(_, receipt)| receipt.to_string()).collect()));
    stream::iter(batches).buffered(CALLS_IN_FLIGHT).concat().await
}

impl Claim {
    pub fn message_id(&self) -> &str {
        &self.id
    }

    /// Another claim on the same message.
    pub fn share(&self) -> Self {
        if let Some(entry) = self.held.messages.lock().get_mut(&self.id) {
            entry.claims += 1;
            entry.hiders += 1;
        }
        Self { held: Arc::clone(&self.held), id: self.id.clone(), hides: true, done: false }
    }

    /// Stops asking for the message to be hidden.
    pub fn unhide(&mut self) {
        if let Some(entry) = self.held.messages.lock().get_mut(&self.id) {
            entry.hiders -= usize::from(std::mem::take(&mut self.hides));
        }
    }

    pub fn done(mut self) {
        self.done = !self.held.dry_run;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.unhide();
        let mut messages = self.held.messages.lock();
        let Some(entry) = messages.get_mut(&self.id) else { return };
        entry.claims -= 1;
        entry.unfinished |= !self.done;
        if entry.claims == 0 && entry.unfinished {
            messages.remove(&self.id);
            set(&self.held.metrics.messages_held, messages.len());
        } else if entry.claims == 0 {
            self.held.done.lock().insert(Arc::clone(&self.id));
        }
        self.held.finished.notify_one();
    }
}
