//! The journal, printed as it grows.

use std::time::Duration;

use vacate_sandbox::{Event, Journal};

/// Prints the events that are `told`, timed from now, until `story` ends.
pub async fn print<T>(journal: &Journal, told: fn(&Event) -> bool, story: impl Future<Output = T>) -> T {
    let (start, mut seen) = (journal.now(), journal.since(0).len());
    let mut story = std::pin::pin!(story);
    loop {
        let outcome = tokio::time::timeout(Duration::from_millis(50), &mut story).await;
        let entries = journal.since(seen);
        seen += entries.len();
        for entry in entries.iter().filter(|entry| told(&entry.event)) {
            println!("{:8.3}s  {}", entry.at.saturating_sub(start).as_secs_f64(), entry.event);
        }
        if let Ok(outcome) = outcome {
            return outcome;
        }
    }
}
