//! When a drain runs, how pressing it is, and what is said about how it goes.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Case, Effect, Lane, Priority, Report,
    drain::{Conditions, Deadline, Drain, Purpose, Scope, Survey},
    mark::Cordon,
    turn::Turn,
};
use crate::{Cause, Event, Heartbeats, Node, Outcome, Reason, Stage, TimeExt};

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

    /// A drain keeps its worker only for a while, or a few that are stuck would starve all others for good.
    fn give_back_if_idle(&mut self, survey: &Survey, limit: Duration, turn: &mut Turn) {
        if let Self::Held { since, .. } = *self
            && (survey.is_drained() || turn.due(since.plus(limit)))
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
        let has_nodes = self.nodes_to_drain().next().is_some();
        let wanted = has_nodes && (evicting || leaving);
        let cordon = self.cordon(turn);
        let has_worker = self.worker.claim(wanted && open && priority.lane == Lane::Patient, turn);

        let purpose = match () {
            () if wanted && cordon != Cordon::Awaited && has_worker => Some(Purpose::Empty),
            () if open || leaving => None,
            () if self.record.detached_pods && self.nodes.newest().is_some() => Some(Purpose::CallOff),
            () => (cordon != Cordon::Awaited && self.is_kept_empty()).then_some(Purpose::KeepEmpty),
        };
        self.keep_drain(purpose, cordon == Cordon::Done, priority, turn);
        let survey = purpose.and_then(|purpose| self.run_drain(purpose, priority, turn));
        if let Some(survey) = &survey {
            self.worker.give_back_if_idle(survey, self.config.overdue_after.unwrap_or(LAST_CALL), turn);
        }

        let without_drain = if has_nodes {
            !evicting && cordon == Cordon::Done && self.handling.is_some()
        } else {
            !self.seeks_orphans(turn)
        };
        let drained = survey.as_ref().map_or(without_drain, |survey| survey.is_drained() && cordon != Cordon::Slow);
        let finished = (drained && survey.as_ref().is_none_or(Survey::is_finished)) || self.is_forced_out();
        let obstacle = match &survey {
            _ if !open => self.retiring.waiting_for.clone(),
            _ if finished => None,
            Some(survey) => survey.obstacle().or_else(|| self.cordon_obstacle(cordon)),
            None if cordon != Cordon::Done => self.cordon_obstacle(cordon),
            None => wanted.then(|| "a free worker".to_owned()),
        };
        if obstacle != self.record.waiting_for {
            self.record.waiting_for.clone_from(&obstacle);
            turn.report(Report::Waiting(obstacle));
        }
        if open && self.nodes.newest().is_some() && !self.config.dry_run {
            self.announce_outcomes(drained, survey.as_ref(), turn);
        }
        // A reason that was opened just now has had no drain yet.
        open && finished
    }

    fn cordon_obstacle(&self, cordon: Cordon) -> Option<String> {
        let error = self.nodes.registered().find_map(|entry| entry.writer.error.as_ref());
        match cordon {
            Cordon::Done => None,
            Cordon::Slow => Some("the cordon, which has not been answered".to_owned()),
            Cordon::Failed | Cordon::Awaited => error.map(|error| format!("the cordon, which fails: {error}")),
        }
    }

    /// Whether a drained node's pods are still watched: until it is gone if it is doomed, and else until the evictions
    /// that nothing waited for are answered.
    fn is_kept_empty(&self) -> bool {
        let drained = self.record.reported.contains(&Outcome::Drained) && self.nodes.newest().is_some();
        drained && (self.may_get_doomed_pods() || self.drain.as_ref().is_some_and(Drain::evicts_finished_pods))
    }

    fn may_get_doomed_pods(&self) -> bool {
        self.is_doomed() && !self.resolver.is_off() && !self.config.cordon_only
    }

    /// Starts or ends the drain. One that turns urgent starts over, so that none of its requests stays in the slow lane.
    fn keep_drain(&mut self, purpose: Option<Purpose>, cordoned: bool, priority: Priority, turn: &mut Turn) {
        let mut earlier = self.drain.take();
        let nodes: Vec<_> = self.nodes_to_drain().collect();
        let scope = purpose.map(|purpose| Scope { purpose, cordoned, lane: priority.lane });
        if earlier.as_mut().zip(scope).is_some_and(|(drain, scope)| drain.goes_on(&nodes, scope)) {
            self.drain = earlier;
            return;
        }
        if earlier.is_some() {
            turn.emit(Effect::EndDrain);
        }
        self.drain = scope.map(|scope| Drain::start(&nodes, scope, earlier, priority, turn));
    }

    /// Returns what is left to do, if the purpose is to empty the node.
    fn run_drain(&mut self, purpose: Purpose, priority: Priority, turn: &mut Turn) -> Option<Survey> {
        let mut drain = self.drain.take()?;
        let conditions = self.conditions(drain.hosts_controller(), priority, turn);
        let mut survey = None;
        match purpose {
            Purpose::Empty => survey = Some(drain.advance(&conditions, turn)),
            Purpose::KeepEmpty if self.may_get_doomed_pods() && drain.has_new_pod(&conditions, turn) => {
                self.reopen(turn)
            }
            Purpose::CallOff if drain.call_off(priority, turn) => {
                self.record.detached_pods = false;
                turn.again();
            }
            Purpose::KeepEmpty | Purpose::CallOff => {}
        }
        self.drain = Some(drain);
        survey.inspect(|survey| self.note_progress(survey, turn.now))
    }

    fn conditions(&self, hosts_controller: bool, priority: Priority, turn: &mut Turn) -> Conditions<'_> {
        let open = || self.record.at(Stage::Open);
        let doomed = || open().filter(|reason| reason.event.cause.is_unavoidable());
        let retiring = open().find(|reason| reason.event.cause.retirement().is_some());
        let forced = retiring.filter(|_| self.retiring.is_forced()).and_then(Deadline::of);
        let loss = doomed().filter_map(Deadline::of).chain(forced).min();
        // Nobody needs such a node gone: its policy halts or backs out instead.
        let voluntary = retiring.is_some() && open().count() == 1 && !self.retiring.is_forced();
        // The controller's own pod goes after all else, or while a successor still has time to start.
        let leave_now = hosts_controller
            && (open().next().is_none() || loss.is_some_and(|loss| turn.due(loss.less(HANDOVER))))
            && self.is_written();
        let notes_detached = |node: &Node| node.stored.record().is_some_and(|stored| stored.detached_pods);
        Conditions {
            config: &self.config,
            nodes: &self.nodes,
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
            off: self.resolver.is_off(),
            had_volumes: self.record.volumes,
            // A pod of a node that is doomed is never given back, so no record is needed to find it.
            may_detach: self.nodes.registered().all(|entry| {
                notes_detached(&entry.node) || (entry.writer.error.is_some() && doomed().next().is_some())
            }),
            leave_now,
        }
    }

    /// Records what a new process could not tell from the pods that are left.
    fn note_progress(&mut self, survey: &Survey, now: Timestamp) {
        let record = &mut self.record;
        let has_volumes = record.volumes || self.nodes.registered().any(|entry| entry.node.has_volumes);
        let none_left = survey.is_drained() && survey.is_empty();
        record.detached_pods = survey.wants_to_detach || (record.detached_pods && !none_left);
        record.volumes |= survey.uses_volumes && self.config.volume_timeout.is_some();
        if has_volumes && survey.is_drained() {
            record.emptied.get_or_insert(now);
        } else if survey.uses_volumes {
            record.emptied = None;
        }
        record.finished.take_if(|_| survey.has_found_work());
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
            // Its hook is still to begin, and will be kept alive.
            Cause::ScaleIn => reason.event.id.starts_with(Event::SWEPT_EARLY) && self.config.heartbeats.is_some(),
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
