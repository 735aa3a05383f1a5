//! When a drain runs, how pressing it is, and what is said about how it goes.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Case, Effect, Lane, Priority, Report,
    drain::{Conditions, Deadline, Drain, Purpose, Survey},
    turn::Turn,
};
use crate::{Cause, Heartbeats, Outcome, Readiness, Reason, Stage, TimeExt};

/// With less time than this left, no drain can wait.
const LAST_CALL: Duration = Duration::from_secs(120);
/// The time that a new controller pod is given to start before a deadline.
const HANDOVER: Duration = Duration::from_secs(60);

/// The case's claim on one of the workers that bound patient drains.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Worker {
    #[default]
    None,
    Awaited {
        since: Timestamp,
    },
    Held {
        since: Timestamp,
        waited: Duration,
    },
    /// Given back early, since the case only waits.
    Returned,
}

impl Worker {
    pub fn granted(&mut self, now: Timestamp) {
        if let Self::Awaited { since } = *self {
            *self = Self::Held { since: now, waited: now.elapsed_since(since) };
        }
    }

    /// Returns whether the drain may go ahead.
    fn claim(&mut self, needed: bool, turn: &mut Turn) -> bool {
        if needed != (*self != Self::None) {
            if *self != Self::Returned {
                turn.emit(if needed { Effect::AwaitWorker } else { Effect::FreeWorker });
            }
            *self = if needed { Self::Awaited { since: turn.now } } else { Self::None };
        }
        !matches!(self, Self::Awaited { .. })
    }

    /// A drain that is blocked keeps its worker only for a while, or a few such would starve all others for good.
    fn give_back_if_idle(&mut self, survey: &Survey, limit: Duration, turn: &mut Turn) {
        if let Self::Held { since, .. } = *self
            && (survey.is_drained() || (survey.obstacle().is_some() && turn.due(since.plus(limit))))
        {
            turn.emit(Effect::FreeWorker);
            *self = Self::Returned;
        }
    }
}

impl Case {
    /// Moves the drain on. Returns whether there is nothing more to wait for before the instance goes.
    pub(super) fn advance(&mut self, turn: &mut Turn) -> bool {
        let open = self.record.any_at(Stage::Open);
        let priority = self.priority(turn);
        let leaving = self.record.holds() && self.drain.as_ref().is_some_and(Drain::hosts_controller);
        let evicting = self.record.at(Stage::Open).any(|reason| self.evicts_for(reason));
        let wanted = self.node.is_some() && (evicting || leaving);
        let marked = self.is_marked() || self.config.dry_run;
        let has_worker = self.worker.claim(wanted && open && priority.lane == Lane::Patient, turn);

        let (draining, calling_off) = (wanted && marked && has_worker, self.record.detached_pods && !open && !leaving);
        let purpose = draining.then_some(Purpose::Empty).or(calling_off.then_some(Purpose::CallOff));
        self.keep_drain(purpose, priority, turn);
        if let Some(drain) = self.drain.as_mut().filter(|_| calling_off)
            && drain.call_off(priority, turn)
        {
            self.record.detached_pods = false;
            turn.again();
        }
        let survey = draining.then(|| self.run_drain(priority, turn)).flatten();
        if let Some(survey) = &survey {
            self.worker.give_back_if_idle(survey, self.config.overdue_after.unwrap_or(LAST_CALL), turn);
        }

        let without_drain = self.node.is_none() || (!evicting && marked && self.handling.is_some());
        let finished = survey.as_ref().map_or(without_drain, Survey::is_finished) || self.is_forced_out();
        let obstacle = match &survey {
            _ if !open => self.retiring.waiting_for.clone(),
            _ if finished => None,
            Some(survey) => survey.obstacle(),
            None if !marked => self.writer.error.as_ref().map(|error| format!("the cordon, which fails: {error}")),
            None => evicting.then(|| "a free worker".to_owned()),
        };
        if obstacle != self.record.waiting_for {
            self.record.waiting_for.clone_from(&obstacle);
            turn.report(Report::Waiting(obstacle));
        }
        if open && self.node.is_some() && !self.config.dry_run {
            self.announce_outcomes(survey.as_ref().map_or(without_drain, Survey::is_drained), survey.as_ref(), turn);
        }
        finished
    }

    /// Starts or ends the drain. One that turns urgent starts over, so that none of its requests stays in the slow lane.
    fn keep_drain(&mut self, purpose: Option<Purpose>, priority: Priority, turn: &mut Turn) {
        let wanted = self.node.as_ref().zip(purpose);
        if self
            .drain
            .take_if(|drain| wanted.is_none_or(|(node, purpose)| !drain.serves(node, purpose, priority.lane)))
            .is_some()
        {
            turn.emit(Effect::EndDrain);
        }
        if self.drain.is_none() {
            self.drain = wanted.map(|(node, purpose)| Drain::start(node, purpose, priority, turn));
        }
    }

    fn run_drain(&mut self, priority: Priority, turn: &mut Turn) -> Option<Survey> {
        let node = self.node.as_ref()?;
        let open = || self.record.at(Stage::Open);
        let doomed = || open().filter(|reason| reason.event.cause.is_unavoidable());
        let retiring = open().find(|reason| reason.event.cause.retirement().is_some());
        let forced = retiring.filter(|_| self.retiring.is_forced()).and_then(Deadline::of);
        let loss = doomed().filter_map(Deadline::of).chain(forced).min();
        // Nobody needs such a node gone: its policy halts or backs out instead.
        let voluntary = retiring.is_some() && open().count() == 1 && !self.retiring.is_forced();
        // The controller's own pod goes after all else, or while a successor still has time to start.
        let leave_now = self.drain.as_ref()?.hosts_controller()
            && (open().next().is_none() || loss.is_some_and(|loss| turn.due(loss.less(HANDOVER))))
            && self.is_written();
        let conditions = Conditions {
            config: &self.config,
            priority,
            marked: self.record.marked.unwrap_or(turn.now),
            began: priority.since,
            queued: if let Worker::Held { waited, .. } = self.worker { waited } else { Duration::ZERO },
            emptied: self.record.emptied,
            deadline: open().filter_map(Deadline::of).min(),
            loss,
            stop_by: if self.config.stop_before_deadline { loss } else { forced },
            protection_limit: if voluntary { Some(Duration::MAX) } else { self.config.do_not_disrupt_timeout },
            doomed: doomed().next().is_some() || retiring.is_some(),
            hook_owed: retiring.is_some() || open().any(|reason| self.owes_hook(reason)),
            unreachable: node.readiness == Readiness::Unreachable,
            off: self.resolver.is_off(),
            has_volumes: node.has_volumes || self.record.volumes,
            may_detach: node.stored.record().is_some_and(|stored| stored.detached_pods),
            leave_now,
        };
        let survey = self.drain.as_mut()?.advance(&conditions, turn);

        // What a new process could not tell from the pods that are left.
        let record = &mut self.record;
        let none_left = survey.is_drained() && survey.is_empty();
        record.detached_pods = survey.wants_to_detach || (record.detached_pods && !none_left);
        record.volumes |= survey.uses_volumes && self.config.volume_timeout.is_some();
        if conditions.has_volumes && survey.is_drained() {
            record.emptied.get_or_insert(turn.now);
        } else if survey.uses_volumes {
            record.emptied = None;
        }
        Some(survey)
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
            Cause::TerminateHook(hook) => {
                let goes_on = |schedule: Heartbeats| !turn.due(reason.event.sent.plus(schedule.until));
                self.is_kept_alive(hook) && self.config.heartbeats.is_some_and(goes_on)
            }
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
                let deadline = reason.event.deadline.filter(|_| !reason.event.cause.is_planned());
                if deadline.is_some_and(|deadline| deadline > reason.since && turn.due(deadline)) {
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
