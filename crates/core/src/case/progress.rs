//! When a drain runs, how pressing it is, and what is said about how it goes.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Case, Effect, Lane, Priority, Report,
    drain::{Conditions, Drain, Survey},
    turn::Turn,
};
use crate::{Cause, Outcome, Readiness, Reason, Stage, TimeExt};

/// With less time than this left, no drain can wait.
const LAST_CALL: Duration = Duration::from_secs(120);
/// The time that a new controller pod is given to start before a deadline.
const HANDOVER: Duration = Duration::from_secs(60);

/// The case's claim on one of the workers that bound patient drains.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Worker {
    #[default]
    None,
    Awaited,
    Held,
}

impl Worker {
    pub fn granted(&mut self) {
        if *self == Self::Awaited {
            *self = Self::Held;
        }
    }

    /// Returns whether the drain may go ahead.
    fn claim(&mut self, needed: bool, turn: &mut Turn) -> bool {
        if needed != (*self != Self::None) {
            turn.emit(if needed { Effect::AwaitWorker } else { Effect::FreeWorker });
            *self = if needed { Self::Awaited } else { Self::None };
        }
        *self != Self::Awaited
    }
}

impl Case {
    /// Moves the drain on. Returns whether there is nothing more to do for the node's pods.
    pub(super) fn advance(&mut self, turn: &mut Turn) -> bool {
        let open = self.record.any_at(Stage::Open);
        let priority = self.priority(turn);
        let leaving = self.record.holds() && self.drain.as_ref().is_some_and(Drain::hosts_controller);
        let wanted = self.node.is_some() && !self.config.cordon_only && (open || leaving);
        let marked = self.is_marked() || self.config.dry_run;
        let has_worker = self.worker.claim(wanted && open && priority.lane == Lane::Patient, turn);

        let survey = self.run_drain(wanted && marked && has_worker, priority, turn);
        let drained = match &survey {
            Some(survey) => survey.is_finished(),
            None => self.node.is_none() || (self.config.cordon_only && marked),
        };
        let obstacle = match &survey {
            _ if drained || !open => None,
            Some(survey) => survey.obstacle(),
            None if !marked => self.writer.error.as_ref().map(|error| format!("the cordon, which fails: {error}")),
            None => Some("a free worker".to_owned()),
        };
        if obstacle != self.record.waiting_for {
            self.record.waiting_for.clone_from(&obstacle);
            turn.report(Report::Waiting(obstacle));
        }
        if open && self.node.is_some() && !self.config.dry_run {
            self.announce_outcomes(drained, survey.as_ref(), turn);
        }
        drained
    }

    fn run_drain(&mut self, wanted: bool, priority: Priority, turn: &mut Turn) -> Option<Survey> {
        let node = self.node.clone().filter(|_| wanted);
        // A drain that turns urgent starts over, so that none of its requests stays in the slow lane.
        let obsolete = |drain: &mut Drain| node.as_ref().is_none_or(|node| !drain.serves(node, priority.lane));
        if self.drain.take_if(obsolete).is_some() {
            turn.emit(Effect::EndDrain);
        }
        let node = node?;
        let conditions = Conditions {
            priority,
            marked: self.record.marked.unwrap_or(turn.now),
            unreachable: node.readiness == Readiness::Unreachable,
            off: self.resolver.is_off(),
            leave_now: self.drain.as_ref().is_some_and(Drain::hosts_controller) && self.must_leave(turn),
        };
        let drain = self.drain.get_or_insert_with(|| Drain::start(&node, priority, turn));
        Some(drain.advance(&self.config, &conditions, turn))
    }

    /// Whether the controller's own pod should go now: after all else, or while a successor still has time to start.
    fn must_leave(&self, turn: &mut Turn) -> bool {
        let mut doomed = self.record.at(Stage::Open).filter(|reason| reason.event.cause.is_unavoidable());
        let out_of_time = doomed.any(|reason| {
            let handover = |deadline: Timestamp| HANDOVER.min(deadline.elapsed_since(reason.event.sent) / 2);
            reason.event.deadline.is_some_and(|deadline| turn.due(deadline.minus(handover(deadline))))
        });
        (out_of_time || !self.record.any_at(Stage::Open)) && self.is_written()
    }

    pub(super) fn priority(&self, turn: &mut Turn) -> Priority {
        let open = || self.record.at(Stage::Open);
        Priority {
            lane: if open().all(|reason| self.can_wait(reason, turn)) { Lane::Patient } else { Lane::Urgent },
            deadline: open().filter_map(|reason| reason.event.deadline).min().unwrap_or(Timestamp::MAX),
            since: open().map(|reason| reason.since).min().unwrap_or(turn.now),
        }
    }

    fn can_wait(&self, reason: &Reason, turn: &mut Turn) -> bool {
        let patient = match &reason.event.cause {
            Cause::TerminateHook(hook) => self.is_kept_alive(hook),
            cause => !cause.is_unavoidable(),
        };
        let needed = self.config.overdue_after.unwrap_or_default().max(LAST_CALL);
        patient && reason.event.deadline.is_none_or(|deadline| !turn.due(deadline.minus(needed)))
    }

    fn announce_outcomes(&mut self, drained: bool, survey: Option<&Survey>, turn: &mut Turn) {
        let mut outcomes = Vec::new();
        if drained {
            outcomes.push(match survey {
                None => Outcome::Cordoned,
                Some(survey) if survey.is_empty() => Outcome::Drained,
                Some(_) => Outcome::Missed,
            });
        } else if !self.record.reported.contains(&Outcome::Drained) {
            for reason in self.record.at(Stage::Open) {
                if self.config.overdue_after.is_some_and(|limit| turn.due(reason.since.plus(limit))) {
                    outcomes.push(Outcome::Overdue);
                }
                // A deadline that had passed before the notice came was not ours to meet.
                if reason.event.deadline.is_some_and(|deadline| deadline > reason.since && turn.due(deadline)) {
                    outcomes.push(Outcome::Missed);
                }
            }
        }
        for outcome in outcomes {
            if self.record.reported.insert(outcome) {
                let left = survey.and_then(Survey::remainder).or_else(|| self.record.waiting_for.clone());
                let bad = matches!(outcome, Outcome::Overdue | Outcome::Missed);
                turn.report(Report::Outcome(outcome, bad.then(|| left.unwrap_or_else(|| "the API server".into()))));
            }
        }
    }
}
