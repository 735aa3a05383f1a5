//! How many of a Deployment's pods were serving, by the watch behind the journal.

use std::collections::HashSet;

use crate::{Entry, Event, Journal};

impl Journal {
    /// How many of a Deployment's pods are Ready and not stopping. That includes any that it has let go of.
    pub fn ready_now(&self, deployment: &str) -> usize {
        self.ready_counts(deployment).pop().unwrap_or_default()
    }

    /// The lowest that [`Journal::ready_now`] has been since it first reached `replicas`.
    pub fn fewest_ready(&self, deployment: &str, replicas: usize) -> usize {
        self.ready_counts(deployment).into_iter().skip_while(|&ready| ready < replicas).min().unwrap_or_default()
    }

    /// The count after each entry.
    fn ready_counts(&self, deployment: &str) -> Vec<usize> {
        let (prefix, mut ready) = (format!("{deployment}-"), HashSet::new());
        let count = |entry: Entry| {
            match entry.event {
                Event::PodReady { pod, .. } if pod.starts_with(&prefix) => ready.insert(pod),
                Event::PodEvicted { pod, .. } | Event::PodDeleted { pod, .. } => ready.remove(&pod),
                _ => false,
            };
            ready.len()
        };
        self.since(0).into_iter().map(count).collect()
    }
}
