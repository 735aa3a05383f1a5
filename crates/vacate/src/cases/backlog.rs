//! Notices about instances without a Node, while too many others are being looked into.
//!
//! A queue that other clusters share can bring thousands at once, and a notice takes far less memory than a case.

use std::collections::{BTreeMap, HashMap};

use vacate_core::{InstanceId, Notice};

use crate::messages::Receipt;

/// Beyond this many instances, the messages of the oldest go back to the queue.
const CAPACITY: usize = 25_000;

type Waiting = Vec<(Box<Notice>, Receipt)>;

#[derive(Default)]
pub struct Backlog {
    by_instance: HashMap<InstanceId, (u64, Waiting)>,
    by_arrival: BTreeMap<u64, InstanceId>,
    arrivals: u64,
}

impl Backlog {
    pub fn push(&mut self, notice: Notice, receipt: Receipt) {
        let (_, waiting) = self.by_instance.entry(notice.instance.clone()).or_insert_with(|| {
            self.arrivals += 1;
            self.by_arrival.insert(self.arrivals, notice.instance.clone());
            (self.arrivals, Vec::with_capacity(1))
        });
        waiting.push((Box::new(notice), receipt));
        if self.by_arrival.len() > CAPACITY
            && let Some((_, oldest)) = self.by_arrival.pop_first()
        {
            self.by_instance.remove(&oldest);
        }
    }

    pub fn has(&self, instance: &InstanceId) -> bool {
        self.by_instance.contains_key(instance)
    }

    pub fn take(&mut self, instance: &InstanceId) -> Waiting {
        let Some((arrival, waiting)) = self.by_instance.remove(instance) else { return Vec::new() };
        self.by_arrival.remove(&arrival);
        waiting
    }

    /// The newest goes first, so that a warning which arrives after a flood does not wait for all of it.
    pub fn next(&self) -> Option<InstanceId> {
        self.by_arrival.last_key_value().map(|(_, instance)| instance.clone())
    }
}
