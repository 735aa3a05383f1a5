//! When the notices that can wait are acted on: rebalance recommendations and maintenance.
//!
//! What a policy says is kept in the record. So when it turns invalid, only observes, is deleted or cannot be read, a
//! node that waits goes on waiting.

use std::time::Duration;

use super::Case;
use crate::{Action, Cause, Handling, Reason, Stage};

impl Case {
    pub(super) fn remember_handling(&mut self) {
        let mut current = self.record.reasons.iter().filter(|reason| reason.stage != Stage::Ended);
        let needed = current.any(|reason| matches!(reason.event.cause, Cause::Rebalance | Cause::ScheduledChange(_)));
        // Of a policy that does not act, only the lead time is kept: its selector may never have meant this node.
        let lead_time = self.handling.and_then(|given| given.lead_time);
        let binding = self.handling.filter(|given| given.binding).map(|given| Handling { binding: false, ..given });
        let kept = binding.or(self.record.handling).unwrap_or(Handling { lead_time, ..Handling::default() });
        self.record.handling = Some(kept).filter(|kept| needed && self.config.policies && *kept != Handling::default());
    }

    /// None while neither the planner nor the record tells.
    pub(super) fn handling(&self) -> Option<Handling> {
        let (Some(given), Some(kept)) = (self.handling, self.record.handling) else {
            return self.handling.or(self.record.handling);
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
    pub(super) fn lead_time(&self, reason: &Reason) -> Option<Duration> {
        let of = |handling: Handling| handling.lead_time.or(self.config.maintenance_lead_time);
        // A policy that no longer acts starts no drain before the settings would.
        let later = self.handling.filter(|_| !reason.keeps_cordoned()).and_then(of);
        of(self.handling().unwrap_or_default()).into_iter().chain(later).min()
    }
}
