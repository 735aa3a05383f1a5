//! The drain: getting every pod off one cordoned node.
//!
//! Its stages are ordinary pods, system-critical pods, the `holds` for volumes and load balancers, `DaemonSet` pods
//! if they are to be stopped, and the controller's own pod. Within a stage each pod has its own `departure`, so none
//! holds up another. No stage keeps state that a new process could not find on the Node or on the pods.

mod conditions;
mod departure;
mod filter;
mod holds;
mod surge;
mod survey;
mod view;

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

pub(super) use self::{
    conditions::{Conditions, Deadline},
    survey::Survey,
};
use self::{
    departure::{Departure, MAX_ROUNDS},
    filter::{Filter, Tier, Treatment},
    holds::Holds,
    view::View,
};
use super::{
    DrainInput, DrainRequest, Effect, Lane, Priority, Report,
    turn::{Attempt, Turn},
};
use crate::{Node, Pod, TimeExt};

/// How long system-critical pods wait for ordinary ones, if no drain is ever overdue.
const ORDER_LIMIT: Duration = Duration::from_secs(120);

/// What a drain is for. Each purpose takes a fence of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Empty,
    /// Undoing what an earlier drain did to pods that are to stay after all.
    CallOff,
}

#[derive(Debug)]
pub(super) struct Drain {
    node: Arc<Node>,
    purpose: Purpose,
    lane: Lane,
    view: View,
    list: Attempt,
    /// Why the pods cannot be seen.
    blind: Option<String>,
    surveyed: bool,
    filter: Filter,
    /// By the pod's UID.
    departures: BTreeMap<String, Departure>,
    /// By the controller's UID: the latest round in which one of its pods left.
    rounds: BTreeMap<String, u8>,
    holds: Holds,
    hosts_controller: bool,
}

impl Drain {
    pub fn start(node: &Arc<Node>, purpose: Purpose, priority: Priority, turn: &mut Turn) -> Self {
        turn.emit(Effect::Drain(DrainRequest::Fence, priority));
        turn.emit(Effect::StartDrain(node.name.clone(), priority));
        Self {
            node: Arc::clone(node),
            purpose,
            lane: priority.lane,
            view: View::default(),
            list: Attempt::default(),
            blind: None,
            surveyed: false,
            filter: Filter::default(),
            departures: BTreeMap::new(),
            rounds: BTreeMap::new(),
            holds: Holds::default(),
            hosts_controller: false,
        }
    }

    /// Whether this drain is for that Node and purpose, and pressing enough for that lane.
    pub fn serves(&self, node: &Node, purpose: Purpose, lane: Lane) -> bool {
        self.node.uid == node.uid && self.purpose == purpose && self.lane <= lane
    }

    /// Whether the controller's own pod is on the node and has yet to be evicted.
    pub fn hosts_controller(&self) -> bool {
        self.hosts_controller
    }

    pub fn observe(&mut self, input: DrainInput) -> Option<Report> {
        match input {
            DrainInput::Reset(pods) => {
                self.blind = None;
                self.view.reset(pods);
            }
            DrainInput::Applied(pod) => self.see(pod, true),
            DrainInput::Deleted(pod) => self.see(pod, false),
            DrainInput::Interrupted(failure) => self.blind = Some(failure.message),
            DrainInput::Fenced(Ok(version)) => self.view.fenced(version),
            // A list will have to do instead.
            DrainInput::Fenced(Err(_)) => {}
            DrainInput::Listed(Ok((pods, version))) => {
                self.list.succeeded();
                self.blind = None;
                self.view.listed(pods, version);
            }
            DrainInput::Listed(Err(failure)) => {
                self.list.failed();
                self.blind = Some(failure.message);
            }
            DrainInput::DaemonSetFound(pod, exists) => self.filter.found(&pod, &exists),
            DrainInput::Held(hold, pending) => self.holds.answered(hold, pending),
            DrainInput::Evicted(pod, answer) => {
                let report = answer.is_accepted().then(|| Report::Evicted(Arc::clone(&pod)));
                self.departures.entry(pod.uid.clone()).and_modify(|departure| departure.answered(answer));
                return report;
            }
            DrainInput::Stopped(pod, answer) => {
                let report = answer.is_accepted().then(|| Report::Stopped(Arc::clone(&pod)));
                self.departures.entry(pod.uid.clone()).and_modify(|departure| departure.stopped(answer));
                return report;
            }
            DrainInput::Surge(pod, answer) => return self.departures.get_mut(&pod.uid)?.surge.answered(pod, answer),
        }
        None
    }

    fn see(&mut self, pod: Pod, exists: bool) {
        if let Some((owner, departure)) = pod.owner.as_ref().zip(self.departures.get(&pod.uid))
            && (!exists || pod.deletion.is_some())
        {
            let round = self.rounds.entry(owner.uid.clone()).or_default();
            *round = departure.round.max(*round).min(MAX_ROUNDS);
        }
        self.view.changed(pod, exists);
    }

    pub fn advance(&mut self, conditions: &Conditions<'_>, turn: &mut Turn) -> Survey {
        let mut survey = Survey::new(conditions.off);
        if let Some(pods) = self.pods() {
            if !mem::replace(&mut self.surveyed, true) {
                turn.report(Report::Surveyed(pods.clone()));
            }
            if conditions.config.dry_run {
                let goes = |pod: &Arc<Pod>| self.filter.would_evict(pod, conditions);
                turn.report(Report::WouldEvict(pods.into_iter().filter(goes).collect()));
                survey.proven = true;
                return survey;
            }
            self.run_stages(&pods, conditions, &mut survey, turn);
            if survey.has_no_pods_to_wait_for() {
                self.prove(conditions.priority, turn);
            }
        }
        survey.proven = self.view.is_fresh();
        if let Some(error) = self.blind.as_ref().filter(|_| !survey.is_drained()) {
            survey.block(format!("a view of the node's pods: {error}"), false);
        }
        survey
    }

    /// Gives detached pods back to their `ReplicaSets`, since the node stays after all. Returns whether that is done.
    pub fn call_off(&mut self, priority: Priority, turn: &mut Turn) -> bool {
        let Some(mut pods) = self.pods() else { return false };
        pods.retain(|pod| pod.detached.is_some() && pod.deletion.is_none());
        for pod in &pods {
            self.departures.entry(pod.uid.clone()).or_default().surge.reattach(pod, priority, turn);
        }
        pods.is_empty() && self.prove(priority, turn)
    }

    fn pods(&mut self) -> Option<Vec<Arc<Pod>>> {
        self.departures.retain(|uid, _| self.view.contains(uid));
        Some(self.view.pods()?.cloned().collect())
    }

    /// Whether the view is fresh. If not, asks for a list that is.
    fn prove(&mut self, priority: Priority, turn: &mut Turn) -> bool {
        if !self.view.is_fresh() && self.list.start(turn) {
            turn.emit(Effect::Drain(DrainRequest::List(self.node.name.clone()), priority));
        }
        self.view.is_fresh()
    }

    fn run_stages(&mut self, pods: &[Arc<Pod>], conditions: &Conditions<'_>, survey: &mut Survey, turn: &mut Turn) {
        let (mut tiers, mut staying, mut own) = (BTreeMap::<Tier, Vec<_>>::new(), Vec::new(), None);
        let mut refused = Vec::new();
        for pod in pods {
            match self.filter.treat(pod, conditions, turn) {
                Treatment::Go(tier) => tiers.entry(tier).or_default().push(pod),
                Treatment::Stay => staying.push(pod),
                Treatment::Last => own = Some(pod),
                Treatment::Undecided => survey.leaving.push(Arc::clone(pod)),
                Treatment::Refuse(why) => refused.push(format!("pod {pod}: {why}")),
            }
        }
        let daemons = tiers.split_off(&Tier::DaemonSet);
        survey.uses_volumes = tiers.values().flatten().any(|pod| !pod.claims.is_empty());
        let order_ends =
            conditions.began.plus(conditions.queued).plus(conditions.config.overdue_after.unwrap_or(ORDER_LIMIT));
        for pods in tiers.values() {
            let its_turn = survey.has_no_pods_to_wait_for() || turn.due(order_ends);
            self.send_off(pods, its_turn, conditions, survey, turn);
        }
        // Only now, since no tier should wait for pods that will never go.
        for why in refused {
            survey.block(why, true);
        }

        // Volumes need their driver to detach, and connections their proxy to drain, so DaemonSets come after.
        if survey.has_no_pods_to_wait_for() && self.view.is_fresh() {
            staying.extend(daemons.values().flatten().copied().chain(own));
            self.holds.advance(&self.node.name, &staying, conditions, survey, turn);
        }
        // The controller's pod may owe its name look-ups and credentials to them.
        let mut stopping = Survey::new(conditions.off);
        for pods in daemons.values().filter(|_| own.is_none()) {
            let its_turn = survey.has_no_pods_to_wait_for() && self.view.is_fresh() && !survey.is_held();
            self.send_off(pods, its_turn && stopping.has_no_pods_to_wait_for(), conditions, &mut stopping, turn);
        }
        survey.afterwards.extend(stopping.remainder().filter(|_| !stopping.has_no_pods_to_wait_for()));
        self.send_off_controller(own, conditions, turn);
    }

    /// Moves on the pods of one stage. Before it is `its_turn`, only those that cannot wait any longer.
    fn send_off(
        &mut self,
        pods: &[&Arc<Pod>],
        its_turn: bool,
        conditions: &Conditions<'_>,
        survey: &mut Survey,
        turn: &mut Turn,
    ) {
        for pod in pods {
            if let Some(deletion) = pod.deletion {
                if !(conditions.off || (conditions.unreachable && turn.due(deletion))) {
                    survey.leaving.push(Arc::clone(pod));
                }
            } else if its_turn || self.departures.contains_key(&pod.uid) || conditions.is_last_call(pod, turn) {
                let departure = self.departures.entry(pod.uid.clone()).or_insert_with(|| {
                    Departure::new(pod, pod.owner.as_ref().and_then(|owner| self.rounds.get(&owner.uid)).copied(), turn)
                });
                departure.advance(pod, conditions, survey, turn);
            } else {
                survey.leaving.push(Arc::clone(pod));
            }
        }
    }

    fn send_off_controller(&mut self, own: Option<&Arc<Pod>>, conditions: &Conditions<'_>, turn: &mut Turn) {
        // A controller pod that is younger than the mark tolerates it, and so would its successor.
        let own = own.filter(|pod| pod.deletion.is_none() && pod.created <= conditions.marked);
        if own.is_some() != mem::replace(&mut self.hosts_controller, own.is_some()) {
            turn.again();
        }
        if let Some(pod) = own.filter(|_| conditions.leave_now)
            && (self.departures.contains_key(&pod.uid) || !self.departures.values().any(Departure::awaits_first_answer))
        {
            let foremost = Conditions { priority: Lane::Mark.into(), ..*conditions };
            self.departures.entry(pod.uid.clone()).or_default().evict(pod, &foremost, turn);
        }
    }
}
