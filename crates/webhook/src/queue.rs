//! The queue between the caller, which must not wait, and the receiver, which may be slow or down.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tracing::{error, info, warn};

use crate::{Config, Error, Notification, Patience, body::Body, endpoint::Endpoint};

/// Room for several outcomes of every node in a 1,000-node storm.
const CAPACITY: usize = 4096;
/// A delivery keeps its place while it backs off, so a struggling receiver sees less traffic, not more.
const CONCURRENCY: usize = 8;

/// How a notification ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The receiver answered 2xx.
    Sent,
    /// The template failed, the receiver refused it, or the retries ran out.
    Failed,
    /// The queue was full.
    Dropped,
}

/// A handle on the background sender, which ends once every handle is dropped and the queue is empty.
#[derive(Clone)]
pub struct Webhook {
    queue: mpsc::Sender<(Ticket, Notification)>,
    backlog: watch::Sender<Backlog>,
    observe: Arc<dyn Fn(Delivery) + Send + Sync>,
}

/// Numbers notifications in order, so that a flush need not wait for later ones.
type Ticket = u64;

#[derive(Default)]
struct Backlog {
    next: Ticket,
    unsettled: BTreeSet<Ticket>,
}

impl Webhook {
    /// Checks the settings and spawns the sender on the current Tokio runtime. `observe` is called once for each
    /// notification.
    pub fn start(config: Config, observe: impl Fn(Delivery) + Send + Sync + 'static) -> Result<Self, Error> {
        Self::start_with(config, Patience::default(), observe)
    }

    /// [`Webhook::start`] with other time limits.
    pub fn start_with(
        config: Config,
        patience: Patience,
        observe: impl Fn(Delivery) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let endpoint = Endpoint::new(&config.url, config.proxy.as_deref(), config.headers.as_deref(), patience)?;
        let body = Arc::new(Mutex::new(Body::new(config)?));
        let (queue, mut queued) = mpsc::channel(CAPACITY);
        let webhook = Self { queue, backlog: watch::Sender::default(), observe: Arc::new(observe) };

        let (backlog, observe) = (webhook.backlog.clone(), webhook.observe.clone());
        tokio::spawn(async move {
            let settle = async |(ticket, notification)| {
                observe(deliver(&endpoint, body.clone(), notification).await);
                backlog.send_if_modified(|backlog| backlog.unsettled.remove(&ticket));
            };
            stream::poll_fn(|cx| queued.poll_recv(cx)).for_each_concurrent(CONCURRENCY, &settle).await;
        });
        Ok(webhook)
    }

    /// Queues a notification, or drops it if the queue is full. Never blocks.
    pub fn send(&self, notification: Notification) {
        let Ok(slot) = self.queue.try_reserve() else {
            let Notification { node_name, event_id, .. } = notification;
            warn!(node_name, event_id, "Webhook Error: the queue is full, so the notification is dropped");
            return (self.observe)(Delivery::Dropped);
        };
        self.backlog.send_modify(|backlog| {
            backlog.unsettled.insert(backlog.next);
            slot.send((backlog.next, notification));
            backlog.next += 1;
        });
    }

    /// Resolves if the sender dies.
    pub async fn closed(&self) {
        self.queue.closed().await;
    }

    /// Resolves when everything queued so far has been sent or has failed.
    pub async fn flush(&self) {
        let mut backlog = self.backlog.subscribe();
        let end = backlog.borrow().next;
        // It fails only without senders, and `self` holds one.
        let _ = backlog.wait_for(|backlog| backlog.unsettled.range(..end).next().is_none()).await;
    }
}

async fn deliver(endpoint: &Endpoint, body: Arc<Mutex<Body>>, notification: Notification) -> Delivery {
    let (node_name, event_id) = (notification.node_name.clone(), notification.event_id.clone());
    let result: Result<(), Box<dyn std::error::Error + Send + Sync>> = async {
        // Rendering reads a file and runs the user's loops.
        let rendered = tokio::task::spawn_blocking(move || body.lock().render(&notification)).await??;
        Ok(endpoint.post(&rendered).await?)
    }
    .await;
    match result {
        Ok(()) => {
            info!(node_name, event_id, "Webhook Success: Notification Sent!");
            Delivery::Sent
        }
        Err(error) => {
            error!(node_name, event_id, %error, "Webhook Error: the notification was not delivered");
            Delivery::Failed
        }
    }
}
