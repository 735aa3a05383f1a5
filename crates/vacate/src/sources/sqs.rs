//! Taking messages off the queue.
//!
//! A poll that brings messages is followed at once by another, and a full one by two. Besides, a new poll starts every
//! few seconds, whatever the others do: a long poll on a dead connection looks just like one on an empty queue.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::{debug, warn};
use vacate_aws::{BATCH, Message, Queue};
use vacate_core::{Decoded, decode, excerpt, sources::Sweep};

use super::monitor::Monitor;
use crate::{
    cases::Cases,
    messages::InFlightMessages,
    settings::Settings,
    sinks::{SQS_MONITOR, Sinks},
    telemetry::health::Health,
};

/// SQS may hand a message to a poll whose process has ended, so none should outlive it by much.
const LONG_POLL: Duration = Duration::from_secs(8);
const NEW_POLL_EVERY: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);
/// Polls that are always waiting, so that one is there while the other brings its messages in.
const MIN_POLLS: usize = 2;
/// More than can hang at one time.
const MAX_POLLS: usize = 12;
/// With this many in flight, further messages wait on the queue.
const MAX_IN_FLIGHT: usize = 50_000;

pub struct Intake<'a> {
    pub settings: &'a Settings,
    pub queue: &'a Queue,
    pub visibility: Duration,
    pub in_flight: &'a Arc<InFlightMessages>,
    pub cases: &'a Cases,
    pub sweep: &'a Mutex<Sweep>,
    pub sinks: &'a Sinks,
    pub health: &'a Health,
}

impl Intake<'_> {
    pub async fn run(&self) {
        self.monitor().report_start();
        let mut polls = FuturesUnordered::new();
        let mut polled: Option<Instant> = None;
        let mut failing = false;
        let mut wanted = 1;
        let mut next_poll = Instant::now();
        loop {
            self.health.intake_turned(polled);
            if wanted > 0 {
                next_poll = Instant::now() + NEW_POLL_EVERY;
            }
            for _ in 0..wanted.min(MAX_POLLS - polls.len()) {
                // Until the queue is known to work, a short poll tells sooner.
                let wait = if polled.is_some() { LONG_POLL } else { Duration::ZERO };
                let (started, poll) = (Instant::now(), self.queue.receive(wait, self.visibility));
                polls.extend((self.in_flight.len() < MAX_IN_FLIGHT).then_some(async move { (started, poll.await) }));
            }
            wanted = tokio::select! {
                () = tokio::time::sleep_until(next_poll.into()) => 1,
                Some((started, answer)) = polls.next() => match answer {
                    Ok(messages) => {
                        (polled, failing) = (Some(Instant::now()), false);
                        self.sinks.metrics.last_poll.set(Timestamp::now().as_second());
                        self.take(&messages);
                        let more = usize::from(!messages.is_empty()) + usize::from(messages.len() == BATCH);
                        more.max(MIN_POLLS.saturating_sub(polls.len()))
                    }
                    Err(failure) => {
                        self.monitor().count_error();
                        // A poll that hung from before the last success says nothing about now.
                        if polled.is_none_or(|polled| polled < started) || started.elapsed() < LONG_POLL {
                            polled = None;
                            if !std::mem::replace(&mut failing, true) {
                                self.monitor().report_problem(&failure.message);
                            }
                        }
                        next_poll = next_poll.min(Instant::now() + RETRY);
                        0
                    }
                },
            };
        }
    }

    fn monitor(&self) -> Monitor<'_> {
        Monitor { name: SQS_MONITOR, settings: self.settings, sinks: self.sinks }
    }

    fn take(&self, messages: &[Message]) {
        let mut malformed = 0;
        for message in messages {
            let Some(receipt) = self.in_flight.receive(message) else { continue };
            match decode(&message.body, message.sent.unwrap_or_else(Timestamp::now)) {
                Ok(Decoded::Notices(notices)) => {
                    for notice in notices {
                        self.sweep.lock().observe(&notice);
                        self.cases.notify(notice, Some(receipt.share()));
                    }
                    receipt.done();
                }
                Ok(Decoded::Irrelevant(why)) => {
                    debug!(message_id = message.id, why, "Ignoring a message");
                    self.sinks.metrics.notice("other", "ignored");
                    receipt.done();
                }
                // It may be something that a later release understands, so it is left to the queue's redrive policy.
                Err(error) => {
                    if self.sinks.nodeless_log.allows() {
                        warn!(message_id = message.id, %error, body = excerpt(&message.body, 200), "Leaving a malformed message on the queue");
                    }
                    self.sinks.metrics.notice("other", "malformed");
                    malformed += 1;
                }
            }
        }
        if malformed > 0 && malformed == messages.len() {
            self.monitor().count_error();
        }
    }
}
