//! One record for the processes of both modes, whose settings may differ.
//!
//! A case knows only its own mode's reasons, so it never moves another's. There is room for the progress of one drain.
//! A process takes that over only for a more pressing reason, so the two never take turns.

use super::Record;
use crate::{Mode, Reason, Stage};

/// What a process of this mode has stored.
pub fn part_of(stored: &Record, mode: Mode) -> Record {
    let progress = if stored.progress_of == mode { stored.clone() } else { Record::new(stored.instance.clone()) };
    let handling = stored.handling.filter(|_| mode == Mode::Queue);
    Record { reasons: stored.reasons_of(mode).cloned().collect(), handling, ..progress }
}

/// The record of a case, together with the other mode's part of what is stored.
pub fn joined(own: Record, mode: Mode, stored: Option<&Record>) -> Record {
    let own = Record { progress_of: mode, ..own };
    let Some(stored) = stored else { return own };
    let others = || stored.reasons.iter().filter(|reason| reason.mode != mode);
    let handling = if mode == Mode::Queue { own.handling } else { stored.handling };
    let mut joined = if stored.progress_of == mode || urgency(own.reasons.iter()) > urgency(others()) {
        Record { handling, ..own }
    } else {
        // No pod is detached until the record says so, whoever's drain it tells of.
        let detached_pods = stored.detached_pods || (own.detached_pods && own.any_at(Stage::Open));
        Record { handling, detached_pods, reasons: own.reasons, ..stored.clone() }
    };
    if others().next().is_some() {
        others().for_each(|reason| joined.add(reason.clone()));
        let place =
            |it: &Reason| stored.reasons.iter().position(|that| that.mode == it.mode && that.event.is_about(&it.event));
        joined.reasons.sort_by_cached_key(|reason| place(reason).unwrap_or(usize::MAX));
    }
    joined
}

fn urgency<'a>(reasons: impl Iterator<Item = &'a Reason>) -> Option<usize> {
    reasons.filter_map(|it| [Stage::Scheduled, Stage::Settled, Stage::Open].iter().position(|at| *at == it.stage)).max()
}
