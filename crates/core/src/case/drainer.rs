//! When a drain runs, and what is said about how it goes.

use jiff::Timestamp;

use super::{
    drain::{Drain, DrainStatus, Purpose, Scope},
    hooks::Hooks,
    nodes::Nodes,
    protocol::{DrainInput, Effect, Effects, Lane, Priority, Report},
    question::Question,
    state::NodeState,
    urgency::{LAST_CALL, complete_by, options, priority},
    worker::Worker,
    writer::{Cordon, cordon},
};
use crate::{CallResult, Outcome, Phase, Reason, Stage, TimeExt};

#[derive(Debug, Default)]
pub(super) struct Drainer {
    worker: Worker,
    drain: Option<Drain>,
    /// Were pods looked for that are bound to a deleted Node?
    orphans: Question<()>,
    progress: DrainProgress,
}

/// Where the drain stood at the last decision, if a reason was open.
#[derive(Debug, Default)]
pub(crate) struct DrainProgress {
    pub stage: &'static str,
    pub status: DrainStatus,
}

pub(super) struct DrainStep {
    /// A reason is open, and there is nothing more to wait for before the instance goes.
    pub finished: bool,
    /// Something has changed that an earlier step went by.
    pub changed: bool,
}

impl Drainer {
    pub fn observe(&mut self, input: DrainInput, now: Timestamp) -> Option<Report> {
        self.drain.as_mut()?.observe(input, now)
    }

    pub fn worker_granted(&mut self, now: Timestamp) {
        self.worker.granted(now);
    }

    pub fn orphans_found(&mut self, answer: CallResult<Vec<String>>, nodes: &mut Nodes) {
        self.orphans.answered(answer.is_ok().then_some(()));
        answer.into_iter().flatten().for_each(|name| nodes.add_deleted(name));
    }

    pub fn progress(&self) -> &DrainProgress {
        &self.progress
    }

    pub fn is_idle(&self) -> bool {
        self.drain.is_none()
    }

    /// Whether the controller's own pod is on the node and has yet to be evicted.
    pub fn hosts_controller(&self) -> bool {
        self.drain.as_ref().is_some_and(Drain::hosts_controller)
    }

    /// Moves the drain on. `otherwise` is what the case waits for while no reason is open.
    pub fn step(
        &mut self,
        state: &mut NodeState,
        hooks: &Hooks,
        otherwise: Option<&str>,
        out: &mut Effects,
    ) -> DrainStep {
        let open = state.record().any_at(Stage::Open);
        let priority = priority(state, hooks, out);
        let leaving = state.record().keeps_cordoned() && self.hosts_controller();
        let evicting = state.record().at(Stage::Open).any(|reason| state.evicts_for(reason));
        let has_nodes = state.nodes_to_drain().next().is_some();
        // Its policy may have been paused while no controller ran.
        let awaits_planner = open
            && state.directive().is_none()
            && state.record().at(Stage::Open).all(|reason| reason.event.cause.retirement().is_some());
        let wanted = has_nodes && ((evicting && !awaits_planner) || leaving);
        let cordon = cordon(state, out);
        let has_worker = self.worker.acquire(wanted && open && priority.lane == Lane::Patient, out);
        // The other mode may be draining the node, and waiting for the same replacements.
        let pods_stay = state
            .node()
            .is_some_and(|node| !node.reasons().any(|it| it.mode != state.config().mode && it.stage == Stage::Open));

        let purpose = match () {
            () if wanted && cordon != Cordon::Awaited && has_worker => Some(Purpose::Empty),
            () if open || leaving => None,
            () if state.record().detached_pods && pods_stay => Some(Purpose::CallOff),
            () => (cordon != Cordon::Awaited && self.is_kept_empty(state)).then_some(Purpose::KeepEmpty),
        };
        let scope = purpose.map(|purpose| Scope { purpose, cordoned: cordon == Cordon::Done, lane: priority.lane });
        self.keep_drain(scope, state, priority, out);
        let (status, changed) = self.run_drain(state, hooks, priority, out);
        *state.progress_mut().awaiting_room = status.as_ref().map(|it| it.found.awaiting_room).filter(|pods| *pods > 0);
        if let Some(status) = &status {
            note_progress(state, status, out.now);
            self.worker.give_back_if_idle(status, state.config().overdue_after.unwrap_or(LAST_CALL), out);
        }

        let without_drain = if has_nodes {
            !evicting && cordon == Cordon::Done && state.handling().current().is_some()
        } else {
            !self.seeks_orphans(state, hooks, out)
        };
        let cordon_may_land = cordon == Cordon::Slow && complete_by(state, hooks).is_none_or(|last| !out.due(last));
        let drained = status.as_ref().map_or(without_drain, |status| status.is_drained() && !cordon_may_land);
        let finished = (drained && status.as_ref().is_none_or(DrainStatus::is_finished)) || is_forced_out(state);
        let obstacle = match &status {
            _ if !open => otherwise.map(str::to_owned),
            _ if finished => None,
            Some(status) => status.obstacle().or_else(|| cordon_obstacle(state, cordon)),
            None if cordon != Cordon::Done => cordon_obstacle(state, cordon),
            None if awaits_planner => Some("the policies to be read".to_owned()),
            None => wanted.then(|| "a free worker".to_owned()),
        };
        if obstacle != state.record().waiting_for {
            state.progress_mut().waiting_for.clone_from(&obstacle);
            out.emit(Report::Waiting(obstacle));
        }
        if open && state.node().is_some() && !state.config().dry_run {
            announce_outcomes(state, drained, status.as_ref(), out);
        }
        let drain_stage = match &status {
            _ if finished => "hooks",
            Some(status) if status.is_drained() => "post-drain",
            Some(status) if status.found.awaiting_room > 0 => "room",
            Some(_) => "evictions",
            None if cordon == Cordon::Done && wanted => "worker",
            None => "cordon",
        };
        self.progress = DrainProgress { stage: drain_stage, status: status.unwrap_or_default() };
        // A reason that was opened just now has had no drain yet.
        DrainStep { finished: open && finished, changed }
    }

    /// Whether a drained node's pods are still watched: until it is gone if it is doomed, and else until the evictions
    /// that nothing waited for are answered.
    fn is_kept_empty(&self, state: &NodeState) -> bool {
        let drained = state.record().reported.contains(&Outcome::Drained) && state.node().is_some();
        drained && (endangers_pods(state) || self.drain.as_ref().is_some_and(Drain::evicts_finished_pods))
    }

    /// Starts or ends the drain. One that turns urgent starts over, so that none of its requests stays in the slow lane.
    fn keep_drain(&mut self, scope: Option<Scope>, state: &NodeState, priority: Priority, out: &mut Effects) {
        let mut earlier = self.drain.take();
        let nodes: Vec<_> = state.nodes_to_drain().collect();
        if earlier.as_mut().zip(scope).is_some_and(|(drain, scope)| drain.goes_on(&nodes, scope)) {
            self.drain = earlier;
            return;
        }
        if earlier.is_some() {
            out.emit(Effect::EndDrain);
        }
        self.drain = scope.map(|scope| Drain::start(&nodes, scope, earlier, priority, out));
    }

    /// Returns what is left to do, if the purpose is to empty the node, and whether earlier steps are out of date.
    fn run_drain(
        &mut self,
        state: &mut NodeState,
        hooks: &Hooks,
        priority: Priority,
        out: &mut Effects,
    ) -> (Option<DrainStatus>, bool) {
        let Some(drain) = &mut self.drain else { return (None, false) };
        let hosted_controller = drain.hosts_controller();
        let options = options(state, hooks, hosted_controller, priority, self.worker.waited(), out);
        match drain.purpose() {
            Purpose::Empty => {
                return (Some(drain.advance(&options, out)), drain.hosts_controller() != hosted_controller);
            }
            Purpose::KeepEmpty if endangers_pods(state) && drain.has_new_pod(&options, out) => state.reopen(out.now),
            Purpose::CallOff if drain.call_off(priority, out) => *state.progress_mut().detached_pods = false,
            Purpose::KeepEmpty | Purpose::CallOff => return (None, false),
        }
        (None, true)
    }

    /// Whether it is still unknown if the instance had a Node, deleted before this process could see it.
    fn seeks_orphans(&mut self, state: &NodeState, hooks: &Hooks, out: &mut Effects) -> bool {
        // Where every instance counts as ours, other clusters' notices must not become load on this one's server.
        let worth_it =
            |reason: &Reason| state.evicts_for(reason) && (hooks.owes(reason) || !state.config().claim_nodeless);
        let since = state.opened().filter(|_| state.record().at(Stage::Open).any(worth_it));
        let info = state
            .instance()
            .info()
            .cloned()
            .filter(|_| state.nodes().all().next().is_none() && !state.instance().is_gone());
        let Some((since, info)) = since.zip(info) else { return false };
        self.orphans.since(since, out, || Effect::FindOrphans(info)).is_none()
    }
}

/// Whether a pod that landed now would be lost with the instance.
fn endangers_pods(state: &NodeState) -> bool {
    state.is_doomed() && !state.instance().is_off() && !state.config().cordon_only
}

/// Whether the policy has had the instance terminated with its drain unfinished. The hooks that this fires must
/// not wait for the same pods all over again.
fn is_forced_out(state: &NodeState) -> bool {
    state.is_forced()
        && state.record().at(Stage::Settled).any(|reason| reason.phase() == Some(Phase::Terminating))
        && !state.record().reported.contains(&Outcome::Drained)
}

fn cordon_obstacle(state: &NodeState, cordon: Cordon) -> Option<String> {
    let error = state.nodes().registered().find_map(|known| known.writes.error());
    match cordon {
        Cordon::Done => None,
        Cordon::Slow => Some("the cordon, which has not been answered".to_owned()),
        Cordon::Failed | Cordon::Awaited => error.map(|error| format!("the cordon, which fails: {error}")),
    }
}

/// Records what a new process could not tell from the pods that are left.
fn note_progress(state: &mut NodeState, status: &DrainStatus, now: Timestamp) {
    let has_volumes = state.record().volumes || state.nodes().registered().any(|known| known.node.has_volumes);
    let awaits_volumes = state.config().volume_timeout.is_some();
    let (progress, found) = (state.progress_mut(), &status.found);
    let none_left = status.is_drained() && status.is_empty();
    *progress.detached_pods = found.pod_to_detach || (*progress.detached_pods && !none_left);
    *progress.volumes |= found.volume && awaits_volumes;
    if has_volumes && status.is_drained() {
        progress.emptied.get_or_insert(now);
    } else if found.volume {
        *progress.emptied = None;
    }
    progress.finished.take_if(|_| status.has_found_work());
}

fn announce_outcomes(state: &mut NodeState, drained: bool, status: Option<&DrainStatus>, out: &mut Effects) {
    let mut outcomes = Vec::new();
    if drained {
        outcomes.push(match status {
            None => Outcome::Cordoned,
            Some(status) if status.is_empty() => Outcome::Drained,
            Some(_) => Outcome::Missed,
        });
    } else if !state.record().reported.contains(&Outcome::Drained) {
        for reason in state.record().at(Stage::Open) {
            if state.config().overdue_after.is_some_and(|limit| out.due(reason.since.plus(limit))) {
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
        if state.progress_mut().reported.insert(outcome) {
            let left = status.and_then(DrainStatus::remainder).or_else(|| state.record().waiting_for.clone());
            let bad = matches!(outcome, Outcome::Overdue | Outcome::Missed);
            out.emit(Report::Outcome(outcome, bad.then(|| left.unwrap_or_else(|| "the API server".into()))));
        }
    }
}
