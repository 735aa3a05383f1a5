//! When the notices that can wait are acted on: rebalance recommendations and maintenance.
//!
//! What a policy says is kept in the record. So when it turns invalid, only observes, is deleted or cannot be read, a
//! node that waits goes on waiting.

use std::time::Duration;

use crate::{Action, Config, Handling, Reason};

#[derive(Clone, Copy)]
pub(super) struct KnownHandling {
    /// What the planner says, once it has spoken.
    pub given: Option<Handling>,
    /// What the record has.
    pub kept: Option<Handling>,
}

impl KnownHandling {
    /// What the record should have, if anything differs from the settings.
    pub fn to_keep(self) -> Option<Handling> {
        // Of a policy that does not act, only the lead time is kept: its selector may never have meant this node.
        let lead_time = self.given.and_then(|given| given.lead_time);
        let binding = self.given.filter(|given| given.binding).map(|given| Handling {
            binding: false,
            wait_for_room: None,
            ..given
        });
        let kept = binding.or(self.kept).unwrap_or(Handling { lead_time, ..Handling::default() });
        Some(kept).filter(|kept| *kept != Handling::default())
    }

    /// None while neither the planner nor the record tells.
    pub fn current(self) -> Option<Handling> {
        let (Some(given), Some(kept)) = (self.given, self.kept) else {
            return self.given.or(self.kept);
        };
        let milder = |kept, given| if kept == Action::Drain { given } else { kept };
        let combined = Handling {
            rebalance: milder(kept.rebalance, given.rebalance),
            maintenance: milder(kept.maintenance, given.maintenance),
            ..kept
        };
        Some(if given.binding { given } else { combined })
    }

    /// How long before its start this maintenance is drained for; none for at once.
    pub fn lead_time(self, reason: &Reason, config: &Config) -> Option<Duration> {
        let of = |handling: Handling| handling.lead_time.or(config.maintenance_lead_time);
        // A policy that no longer acts starts no drain before the settings would.
        let later = self.given.filter(|_| !reason.keeps_cordoned()).and_then(of);
        of(self.current().unwrap_or_default()).into_iter().chain(later).min()
    }
}
