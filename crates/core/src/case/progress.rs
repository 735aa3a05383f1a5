//! When a drain runs, and what is said about how it goes.

use jiff::Timestamp;

use super::{
    Case, Effect, Lane, Priority, Report,
    drain::{Drain, DrainStatus, Purpose, Scope},
    effects::Effects,
    mark::Cordon,
    urgency::LAST_CALL,
};
use crate::{Outcome, Stage, TimeExt};

impl Case {
    /// Moves the drain on. Returns whether there is nothing more to wait for before the instance goes.
    pub(super) fn advance(&mut self, out: &mut Effects) -> bool {
        let open = self.record.any_at(Stage::Open);
        let priority = self.priority(out);
        let leaving = self.record.keeps_cordoned() && self.drain.as_ref().is_some_and(Drain::hosts_controller);
        let evicting = self.record.at(Stage::Open).any(|reason| self.evicts_for(reason));
        let has_nodes = self.nodes_to_drain().next().is_some();
        let wanted = has_nodes && (evicting || leaving);
        let cordon = self.cordon(out);
        let has_worker = self.worker.claim(wanted && open && priority.lane == Lane::Patient, out);

        let purpose = match () {
            () if wanted && cordon != Cordon::Awaited && has_worker => Some(Purpose::Empty),
            () if open || leaving => None,
            () if self.record.detached_pods && self.nodes.newest().is_some() => Some(Purpose::CallOff),
            () => (cordon != Cordon::Awaited && self.is_kept_empty()).then_some(Purpose::KeepEmpty),
        };
        self.keep_drain(purpose, cordon == Cordon::Done, priority, out);
        let status = purpose.and_then(|purpose| self.run_drain(purpose, priority, out));
        if let Some(status) = &status {
            self.worker.give_back_if_idle(status, self.config.overdue_after.unwrap_or(LAST_CALL), out);
        }

        let without_drain = if has_nodes {
            !evicting && cordon == Cordon::Done && self.handling().is_some()
        } else {
            !self.seeks_orphans(out)
        };
        let cordon_may_land = cordon == Cordon::Slow && self.complete_by().is_none_or(|last| !out.due(last));
        let drained = status.as_ref().map_or(without_drain, |status| status.is_drained() && !cordon_may_land);
        let finished = (drained && status.as_ref().is_none_or(DrainStatus::is_finished)) || self.is_forced_out();
        let obstacle = match &status {
            _ if !open => self.retiring.waiting_for.clone(),
            _ if finished => None,
            Some(status) => status.obstacle().or_else(|| self.cordon_obstacle(cordon)),
            None if cordon != Cordon::Done => self.cordon_obstacle(cordon),
            None => wanted.then(|| "a free worker".to_owned()),
        };
        if obstacle != self.record.waiting_for {
            self.record.waiting_for.clone_from(&obstacle);
            out.report(Report::Waiting(obstacle));
        }
        if open && self.nodes.newest().is_some() && !self.config.dry_run {
            self.announce_outcomes(drained, status.as_ref(), out);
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
        drained && (self.endangers_pods() || self.drain.as_ref().is_some_and(Drain::evicts_finished_pods))
    }

    /// Whether a pod that landed now would be lost with the instance.
    fn endangers_pods(&self) -> bool {
        self.is_doomed() && !self.resolver.is_off() && !self.config.cordon_only
    }

    /// Starts or ends the drain. One that turns urgent starts over, so that none of its requests stays in the slow lane.
    fn keep_drain(&mut self, purpose: Option<Purpose>, cordoned: bool, priority: Priority, out: &mut Effects) {
        let mut earlier = self.drain.take();
        let nodes: Vec<_> = self.nodes_to_drain().collect();
        let scope = purpose.map(|purpose| Scope { purpose, cordoned, lane: priority.lane });
        if earlier.as_mut().zip(scope).is_some_and(|(drain, scope)| drain.goes_on(&nodes, scope)) {
            self.drain = earlier;
            return;
        }
        if earlier.is_some() {
            out.emit(Effect::EndDrain);
        }
        self.drain = scope.map(|scope| Drain::start(&nodes, scope, earlier, priority, out));
    }

    /// Returns what is left to do, if the purpose is to empty the node.
    fn run_drain(&mut self, purpose: Purpose, priority: Priority, out: &mut Effects) -> Option<DrainStatus> {
        let mut drain = self.drain.take()?;
        let options = self.options(drain.hosts_controller(), priority, out);
        let mut status = None;
        match purpose {
            Purpose::Empty => status = Some(drain.advance(&options, out)),
            Purpose::KeepEmpty if self.endangers_pods() && drain.has_new_pod(&options, out) => {
                self.reopen(out);
            }
            Purpose::CallOff if drain.call_off(priority, out) => {
                self.record.detached_pods = false;
                out.again();
            }
            Purpose::KeepEmpty | Purpose::CallOff => {}
        }
        self.drain = Some(drain);
        status.inspect(|status| self.note_progress(status, out.now))
    }

    /// Records what a new process could not tell from the pods that are left.
    fn note_progress(&mut self, status: &DrainStatus, now: Timestamp) {
        let record = &mut self.record;
        let has_volumes = record.volumes || self.nodes.registered().any(|entry| entry.node.has_volumes);
        let none_left = status.is_drained() && status.is_empty();
        record.detached_pods = status.wants_to_detach || (record.detached_pods && !none_left);
        record.volumes |= status.uses_volumes && self.config.volume_timeout.is_some();
        if has_volumes && status.is_drained() {
            record.emptied.get_or_insert(now);
        } else if status.uses_volumes {
            record.emptied = None;
        }
        record.finished.take_if(|_| status.has_found_work());
    }

    fn announce_outcomes(&mut self, drained: bool, status: Option<&DrainStatus>, out: &mut Effects) {
        let mut outcomes = Vec::new();
        if drained {
            outcomes.push(match status {
                None => Outcome::Cordoned,
                Some(status) if status.is_empty() => Outcome::Drained,
                Some(_) => Outcome::Missed,
            });
        } else if !self.record.reported.contains(&Outcome::Drained) {
            for reason in self.record.at(Stage::Open) {
                if self.config.overdue_after.is_some_and(|limit| out.due(reason.since.plus(limit))) {
                    outcomes.push(Outcome::Overdue);
                }
                // A deadline that had passed before the notice came was not ours to meet.
                let deadline = reason.event.deadline.filter(|_| !reason.event.cause.is_planned());
                if deadline.is_some_and(|deadline| deadline > reason.since && out.due(deadline)) {
                    outcomes.push(Outcome::Missed);
                }
            }
        }
        for outcome in outcomes {
            if self.record.reported.insert(outcome) {
                let left = status.and_then(DrainStatus::remainder).or_else(|| self.record.waiting_for.clone());
                let bad = matches!(outcome, Outcome::Overdue | Outcome::Missed);
                out.report(Report::Outcome(outcome, bad.then(|| left.unwrap_or_else(|| "the API server".into()))));
            }
        }
    }
}
