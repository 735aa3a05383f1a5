//! The messages in flight: kept hidden while work goes on, and deleted in batches when it is done.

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

use crate::telemetry::{metrics::Metrics, registry::set};

/// How long a delete waits for others to fill its batch, if there are others.
const GATHER: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);
/// When hiding is denied, how long before it is tried again. Until then messages come back, and are recognised.
const DENIED_PAUSE: Duration = Duration::from_mins(5);
const CALLS_IN_FLIGHT: usize = 8;

pub struct InFlightMessages {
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
    /// The newest receipt handle. An older one may delete nothing, and say that it did.
    handle: Arc<str>,
    /// None once the handle has been refused, until the message comes again.
    hidden_until: Option<Instant>,
    /// The notices in it that are still being dealt with. With none, it is to be deleted.
    receipts: usize,
    /// Those of them that want it hidden.
    hiders: usize,
    /// A receipt was dropped, so the message must come again.
    unfinished: bool,
}

/// One notice's share in a message. The message is deleted when all are done; dropping one leaves it on the queue.
pub struct Receipt {
    in_flight: Arc<InFlightMessages>,
    id: Arc<str>,
    hides: bool,
    done: bool,
}

impl InFlightMessages {
    pub fn new(queue: Queue, visibility: Duration, dry_run: bool, metrics: Arc<Metrics>) -> Arc<Self> {
        let (messages, done, finished) = Default::default();
        Arc::new(Self { queue, visibility, dry_run, metrics, messages, done, finished })
    }

    pub fn len(&self) -> usize {
        self.messages.lock().len()
    }

    /// Takes in a message. If it is in flight already, only notes its new handle, and returns no receipt.
    pub fn receive(self: &Arc<Self>, message: &Message) -> Option<Receipt> {
        let (handle, hidden_until) = (message.receipt.as_str().into(), Some(Instant::now() + self.visibility));
        let mut messages = self.messages.lock();
        if let Some(entry) = messages.get_mut(message.id.as_str()) {
            (entry.handle, entry.hidden_until) = (handle, hidden_until);
            return None;
        }
        let id = Arc::from(message.id.as_str());
        messages.insert(Arc::clone(&id), Entry { handle, hidden_until, receipts: 1, hiders: 1, unfinished: false });
        set(&self.metrics.messages_held, messages.len());
        Some(Receipt { in_flight: Arc::clone(self), id, hides: true, done: false })
    }

    /// Hides and deletes for ever.
    pub async fn keep(&self) {
        join(self.keep_hiding(), self.keep_deleting()).await;
    }

    /// Lets go of all messages at once. The future deletes those that are done, and makes the others visible.
    pub fn hand_back(&self) -> impl Future<Output = ()> {
        let (done, unfinished) = (self.select(|entry| entry.receipts == 0), self.select(|entry| entry.receipts > 0));
        self.messages.lock().clear();
        self.metrics.messages_held.set(0);
        async move {
            let deleting = in_batches(&done, |handles| async move { self.queue.delete(&handles).await });
            let showing =
                in_batches(&unfinished, |handles| async move { self.queue.hide(&handles, Duration::ZERO).await });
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
                in_batches(&due, |handles| async move { self.queue.hide(&handles, self.visibility).await }).await;
            for ((id, handle), answer) in due.iter().zip(&answers) {
                if let Some(entry) = self.messages.lock().get_mut(id).filter(|entry| entry.handle == *handle) {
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

            let handle = |id: &Arc<str>| Some((Arc::clone(id), Arc::clone(&self.messages.lock().get(id)?.handle)));
            let ids = self.done.lock().clone();
            let done: Vec<_> = ids.iter().filter_map(handle).collect();
            let answers = in_batches(&done, |handles| async move { self.queue.delete(&handles).await }).await;
            let mut failed = false;
            for ((id, handle), answer) in done.iter().zip(answers) {
                // A refusal will not change. If the message still exists it comes again, and is then known to be done.
                let settled = answer.err().is_none_or(|failure| failure.is_refusal());
                failed |= !settled;
                let mut messages = self.messages.lock();
                if settled && messages.get(id).is_some_and(|entry| entry.handle == *handle) {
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

    /// The ids and receipt handles of some messages.
    fn select(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<(Arc<str>, Arc<str>)> {
        let messages = self.messages.lock();
        messages
            .iter()
            .filter(|(_, entry)| wanted(entry))
            .map(|(id, entry)| (id.clone(), entry.handle.clone()))
            .collect()
    }
}

async fn in_batches<F>(messages: &[(Arc<str>, Arc<str>)], call: impl Fn(Vec<String>) -> F) -> Vec<CallResult<()>>
where
    F: Future<Output = Vec<CallResult<()>>>,
{
    let batches =
        messages.chunks(BATCH).map(|batch| call(batch.iter().map(|(_, handle)| handle.to_string()).collect()));
    stream::iter(batches).buffered(CALLS_IN_FLIGHT).concat().await
}

impl Receipt {
    pub fn message_id(&self) -> &str {
        &self.id
    }

    /// Another receipt for the same message.
    pub fn share(&self) -> Self {
        if let Some(entry) = self.in_flight.messages.lock().get_mut(&self.id) {
            entry.receipts += 1;
            entry.hiders += 1;
        }
        Self { in_flight: Arc::clone(&self.in_flight), id: self.id.clone(), hides: true, done: false }
    }

    /// Stops asking for the message to be hidden.
    pub fn unhide(&mut self) {
        if let Some(entry) = self.in_flight.messages.lock().get_mut(&self.id) {
            entry.hiders -= usize::from(std::mem::take(&mut self.hides));
        }
    }

    /// Drops it as done. If it is the last, the message is deleted with the next batch.
    pub fn done(mut self) {
        self.done = !self.in_flight.dry_run;
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.unhide();
        let mut messages = self.in_flight.messages.lock();
        let Some(entry) = messages.get_mut(&self.id) else { return };
        entry.receipts -= 1;
        entry.unfinished |= !self.done;
        if entry.receipts == 0 && entry.unfinished {
            messages.remove(&self.id);
            set(&self.in_flight.metrics.messages_held, messages.len());
        } else if entry.receipts == 0 {
            self.in_flight.done.lock().insert(Arc::clone(&self.id));
        }
        self.in_flight.finished.notify_one();
    }
}
