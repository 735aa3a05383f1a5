//! Waits and expectations. Each failure comes with [`Sandbox::report`].

use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use tokio::time::{Instant, sleep};

use super::{Sandbox, Worker};
use crate::{
    Entry, Event,
    wait::{self, PATIENCE},
};

impl Sandbox {
    /// Waits up to 30 s until a condition holds. An error counts as "not yet".
    pub async fn eventually(&self, what: &str, condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
        self.within(PATIENCE, what, condition).await
    }

    /// [`Sandbox::eventually`] with another limit.
    pub async fn within(&self, limit: Duration, what: &str, condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
        wait::until(what, limit, || condition()).await.map_err(|error| self.failure(error))
    }

    /// Checks that a condition holds throughout a period. This is for showing that something does not happen.
    pub async fn consistently(
        &self,
        period: Duration,
        what: &str,
        condition: impl AsyncFn() -> Result<bool>,
    ) -> Result<()> {
        let end = Instant::now() + period;
        loop {
            let last = Instant::now() >= end;
            if !condition().await? {
                return Err(self.failure(format!("it did not stay true that {what}")));
            }
            if last {
                return Ok(());
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits for the first event that matches, which may have happened already.
    pub async fn wait_for(&self, what: &str, matches: impl Fn(&Event) -> bool) -> Result<Entry> {
        self.wait(what, || async { Ok(self.journal.find(&matches).is_some()) }).await?;
        self.journal.find(matches).context("the journal lost an entry")
    }

    /// Waits until the Node is cordoned.
    pub async fn wait_cordoned(&self, worker: &Worker) -> Result<()> {
        self.wait(&format!("{} is cordoned", worker.name), || self.is_cordoned(worker)).await
    }

    /// Waits until the Node is not cordoned.
    pub async fn wait_uncordoned(&self, worker: &Worker) -> Result<()> {
        self.wait(&format!("{} is uncordoned", worker.name), || async { Ok(!self.is_cordoned(worker).await?) }).await
    }

    /// Waits until a pod has been evicted, whether or not it is gone.
    pub async fn wait_evicted(&self, name: &str) -> Result<Entry> {
        self.wait_for(&format!("{name} is evicted"), |it| matches!(it, Event::PodEvicted { pod, .. } if pod == name))
            .await
    }

    /// Waits until the Node is cordoned and has no [pods left](Sandbox::pods_left), or has gone in that state.
    pub async fn wait_drained(&self, worker: &Worker) -> Result<()> {
        self.wait(&format!("{} is drained", worker.name), || async {
            // A live group's Node goes with its instance, which can be before the next poll.
            if self.nodes().get_opt(&worker.name).await?.is_none() {
                return Ok(self.was_drained_before_termination(worker));
            }
            Ok(self.is_cordoned(worker).await? && self.pods_left(worker).await?.is_empty())
        })
        .await
    }

    fn was_drained_before_termination(&self, worker: &Worker) -> bool {
        let cordoned = Event::NodeCordoned { node: worker.name.clone() };
        let was_empty = |event: &Event| match event {
            Event::HookCompleted { instance, pods_left: Some(pods), .. }
            | Event::TerminationRequested { instance, pods_left: Some(pods), .. } => {
                *instance == worker.instance && pods.is_empty()
            }
            _ => false,
        };
        self.journal.find(|event| *event == cordoned).is_some() && self.journal.find(was_empty).is_some()
    }

    /// Waits until the Node's record says that its drain waits for something with these words.
    pub async fn wait_blocked(&self, worker: &Worker, words: &str) -> Result<()> {
        let blocked = || async { Ok(self.waiting_for(worker).await?.is_some_and(|it| it.contains(words))) };
        self.wait(&format!("{} waits for {words}", worker.name), blocked).await
    }

    /// Waits until the Node's record says that nothing is owed for its first reason.
    pub async fn wait_settled(&self, worker: &Worker) -> Result<()> {
        let settled = || async { Ok(self.record(worker).await?["reasons"][0]["stage"] == "settled") };
        self.wait(&format!("the record of {} is settled", worker.name), settled).await
    }

    /// Checks that the instance's hook stays unanswered for a period.
    pub async fn expect_hook_held(&self, worker: &Worker, period: Duration) -> Result<()> {
        let held = async || Ok(!self.aws.pending_actions(&worker.instance).is_empty());
        self.consistently(period, &format!("the hook holds {}", worker.name), held).await
    }

    /// Waits until one of the instance's hooks has been completed.
    pub async fn wait_hook_completed(&self, worker: &Worker) -> Result<Entry> {
        let id = &worker.instance;
        let completed = |event: &Event| matches!(event, Event::HookCompleted { instance, .. } if instance == id);
        self.wait_for(&format!("a hook of {id} is completed"), completed).await
    }

    /// Waits until the queue has no messages, visible or in flight.
    pub async fn wait_queue_empty(&self) -> Result<()> {
        self.wait("the queue is empty", || async { Ok(self.aws.queue_len() == 0) }).await
    }

    /// Waits until the Node is drained, the instance's hooks are completed and its messages are deleted. Fails if a
    /// hook expired, a message was dead-lettered, or either was [answered before the
    /// drain](crate::Journal::answered_before_drain).
    pub async fn expect_vacated(&self, worker: &Worker) -> Result<()> {
        let id = &worker.instance;
        self.wait_drained(worker).await?;
        self.wait(&format!("the hooks and messages of {id} are answered"), || async {
            Ok(self.aws.pending_actions(id).iter().all(|action| action.foreign)
                && self.aws.messages().iter().all(|message| !message.instances.contains(id)))
        })
        .await?;
        let expired = self.journal.find(|event| matches!(event, Event::HookExpired { instance, .. } if instance == id));
        if let Some(entry) = expired.as_ref().or(self.journal.answered_before_drain(id).first()) {
            return Err(self.failure(format!("{} was not vacated in order: {}", worker.name, entry.event)));
        }
        if self.aws.dead_letters().iter().any(|message| message.instances.contains(id)) {
            return Err(self.failure(format!("a message about {id} was dead-lettered")));
        }
        Ok(())
    }

    /// Waits until a hook of the instance is completed and the queue is empty, and fails if an answer came while pods
    /// were left. Unlike [`Sandbox::expect_vacated`], it needs no Node and no cordon.
    pub async fn expect_hook_after_pods(&self, worker: &Worker) -> Result<()> {
        self.wait_hook_completed(worker).await?;
        if self.journal.answered_before_drain(&worker.instance).is_empty() {
            self.wait_queue_empty().await?;
        }
        let early = self.journal.answered_before_drain(&worker.instance).into_iter().next();
        early.map_or(Ok(()), |entry| Err(self.failure(format!("{} was not empty: {}", worker.name, entry.event))))
    }

    /// Checks that so far the Node was never cordoned and lost no pod, and that no hook of its instance was answered.
    /// First wait for a sign that the controller has made up its mind, such as [`Sandbox::wait_queue_empty`].
    pub async fn expect_untouched(&self, worker: &Worker) -> Result<()> {
        // This brings the journal up to date.
        self.pods_left(worker).await?;
        let touch = self.journal.find(|event| match event {
            Event::NodeCordoned { node } | Event::PodEvicted { node, .. } | Event::PodDeleted { node, .. } => {
                *node == worker.name
            }
            Event::HookCompleted { instance, .. } | Event::HookHeartbeat { instance, .. } => {
                *instance == worker.instance
            }
            _ => false,
        });
        touch.map_or(Ok(()), |entry| Err(self.failure(format!("{} was touched: {}", worker.name, entry.event))))
    }

    /// [`Sandbox::eventually`] for futures that must be `Send`, which an async closure's cannot be shown to be.
    pub(super) async fn wait<F>(&self, what: &str, condition: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<bool>>,
    {
        wait::until(what, PATIENCE, condition).await.map_err(|error| self.failure(error))
    }

    fn failure(&self, what: impl std::fmt::Display) -> Error {
        anyhow!("{what}\n{}", self.report())
    }
}
