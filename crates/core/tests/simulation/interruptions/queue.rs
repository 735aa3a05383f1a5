//! SQS, and the best-effort delivery that feeds it.

use std::collections::BTreeMap;

use vacate_core::Notice;

use super::World;
use crate::harness::{Service, pick};

const VISIBILITY_SECONDS: u64 = 30;

#[derive(Default)]
pub struct Queue {
    messages: BTreeMap<u64, Notice>,
}

impl Queue {
    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        self.messages.values()
    }
}

impl World {
    /// Sends a notice, which arrives never, once or several times, and not always soon.
    pub fn publish(&mut self, notice: &Notice) {
        for _ in 0..pick(&mut self.rng, &[0, 1, 1, 1, 1, 1, 2, 3]) {
            let (notice, latest) = (notice.clone(), pick(&mut self.rng, &[1, 1, 1, 1, 1, 20, 200]));
            self.sometime(0..latest, |world| world.enqueue(notice));
        }
    }

    fn enqueue(&mut self, notice: Notice) {
        let id = self.serial();
        self.model.queue.messages.insert(id, notice);
        self.after(self.model.scenario.retention, move |world| {
            if let Some(notice) = world.model.queue.messages.remove(&id) {
                world.note(format_args!("message {id} expires"));
                world.message_expired(&notice);
            }
        });
        self.offer(id);
    }

    fn offer(&mut self, id: u64) {
        let Some(notice) = self.model.queue.messages.get(&id).cloned() else { return };
        if self.process.is_none() || self.fails(Service::Sqs) {
            self.sometime(1..4, move |world| world.offer(id));
        } else {
            self.receive(id, notice);
        }
    }

    /// Nobody keeps this message hidden any more.
    pub fn release(&mut self, id: u64) {
        self.sometime(VISIBILITY_SECONDS / 2..VISIBILITY_SECONDS, move |world| {
            if world.model.queue.messages.contains_key(&id) {
                world.reach("a message came again");
                world.offer(id);
            }
        });
    }

    pub fn delete_message(&mut self, id: u64) {
        let Some(notice) = self.model.queue.messages.get(&id).cloned() else { return };
        self.check_deletion(&notice);
        if self.fails(Service::Sqs) {
            self.release(id);
        } else {
            self.model.queue.messages.remove(&id);
        }
    }
}
