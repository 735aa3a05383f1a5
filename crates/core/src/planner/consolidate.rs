//! Finding the nodes that the cluster can do without.
//!
//! This is the costly part of scale-down, so it runs apart from [`plan`](super::plan): a pass puts a [`ConsolidationRequest`], and
//! later passes go by the [`ConsolidationResult`] that answers it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use vacate_scheduling::{Budgets, DisruptionBudget, NodePods, Simulation, Snapshot, Table};

use super::{
    Check,
    cheaper::{MoveRequest, MoveResult},
};
use crate::{DisruptionReason, InstanceId, Node, Record};

/// What a planning pass wants to know.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsolidationRequest {
    /// Could each of these go, if it alone did?
    pub candidates: Vec<Candidate>,
    /// By policy, or by policy and purpose: how many of these could go together, from the first on?
    pub lineups: BTreeMap<String, Vec<Candidate>>,
    /// These are tainted. Can they still all go?
    pub rechecks: Vec<Candidate>,
    /// The other nodes whose pods need room.
    pub leaving: Vec<String>,
    /// Scale-down is removing some of them, so the pods that other nodes gain now may be theirs.
    pub moves_pods: bool,
    /// By policy: which of the candidates could a cheaper node replace?
    pub moves: BTreeMap<String, MoveRequest>,
}

impl ConsolidationRequest {
    /// Adds the nodes that are being drained. Their pods need room too, whether or not a policy covers them.
    pub fn add_leaving(&mut self, nodes: &[Arc<Node>]) {
        let drained = nodes.iter().filter(|node| node.stored.record().is_some_and(Record::keeps_cordoned));
        self.leaving.extend(drained.map(|node| node.name.clone()));
        self.leaving.sort();
        self.leaving.dedup();
    }
}

/// A node that a policy may remove.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// Its instance.
    pub instance: InstanceId,
    /// Its name.
    pub node: String,
    /// It may go although it has pods, if they fit elsewhere.
    pub may_move_pods: bool,
}

/// The answer to a [`ConsolidationRequest`].
#[derive(Clone, Debug, Default)]
pub struct ConsolidationResult {
    /// When the cluster was as this says.
    pub time: Timestamp,
    /// For each candidate.
    pub findings: HashMap<InstanceId, Finding>,
    /// The candidates that only a lack of room elsewhere keeps.
    pub needed: HashSet<InstanceId>,
    /// For each lineup, the part that can go.
    pub together: BTreeMap<String, Vec<InstanceId>>,
    /// For each recheck.
    pub rechecks: HashMap<InstanceId, Check>,
    /// By policy.
    pub moves: BTreeMap<String, MoveResult>,
    /// The pods that would restart, for each node that is in `together` or `moves`.
    pub pods: HashMap<InstanceId, Vec<String>>,
    /// How much the pods of each of the cluster's nodes would suffer.
    pub disruption_costs: HashMap<Arc<str>, f64>,
    /// By node, when it last got a pod while scale-down was moving pods.
    pub took_pods: HashMap<Arc<str>, Timestamp>,
    /// The cluster's pods, while scale-down is moving some. The next answer finds the new ones by them.
    pub while_moving: Option<Table<NodePods>>,
}

impl ConsolidationResult {
    /// What is left of it when the cluster cannot be seen: nothing is known to have stayed spare.
    #[must_use]
    pub fn lapsed(&self) -> Self {
        Self { took_pods: self.took_pods.clone(), while_moving: self.while_moving.clone(), ..Self::default() }
    }
}

/// Whether the cluster can do without a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// It can.
    Spare {
        /// Because it is empty, or underutilized.
        why: DisruptionReason,
        /// How much its pods would suffer.
        cost: f64,
        /// Since when every look has found it so.
        since: Timestamp,
    },
    /// It has pods, and its policy moves none.
    InUse,
    /// Something keeps it.
    Kept(String),
}

/// Answers a request about the cluster as it was at `time`. `before` is the previous answer.
pub fn consolidate(
    snapshot: &Snapshot,
    budgets: &[DisruptionBudget],
    request: &ConsolidationRequest,
    before: &ConsolidationResult,
    time: Timestamp,
) -> ConsolidationResult {
    let budgets = Budgets::new(budgets);
    let load = snapshot.loads(&budgets, time);
    let assess = |candidate: &Candidate| match load(&candidate.node) {
        None => Finding::Kept("its pods are not known yet".to_owned()),
        Some(load) if load.movable > 0 && !candidate.may_move_pods => Finding::InUse,
        Some(load) => {
            let why = if load.movable == 0 { DisruptionReason::Empty } else { DisruptionReason::Underutilized };
            let since = match before.findings.get(&candidate.instance) {
                Some(Finding::Spare { since, .. }) => *since,
                _ => time,
            };
            load.obstacle.map_or(Finding::Spare { why, cost: load.cost, since }, Finding::Kept)
        }
    };
    let mut leaving: Vec<_> = request.leaving.iter().map(String::as_str).collect();
    let disruption_costs =
        snapshot.nodes.keys().map(|node| (Arc::clone(node), snapshot.disruption_cost(node))).collect();
    let (took_pods, while_moving) =
        (took_pods(snapshot, before, time), request.moves_pods.then(|| snapshot.pods.clone()));
    let mut result =
        ConsolidationResult { time, disruption_costs, took_pods, while_moving, ..ConsolidationResult::default() };

    if !request.rechecks.is_empty() {
        let misfit = Simulation::new(snapshot, &leaving).without(&names(&request.rechecks)).err();
        for candidate in &request.rechecks {
            let obstacle = match assess(candidate) {
                Finding::Spare { .. } => misfit.clone(),
                Finding::InUse => Some("a pod has landed on it".to_owned()),
                Finding::Kept(why) => Some(why),
            };
            result.rechecks.insert(candidate.instance.clone(), Check { time, obstacle, failed: false });
        }
        leaving.extend(names(&request.rechecks));
    }

    let mut imagined = snapshot.clone();
    let templates: Vec<_> = request.moves.values().map(|moves| moves.add_templates(&mut imagined, snapshot)).collect();
    let mut simulation = Simulation::new(&imagined, &leaving);
    for candidate in &request.candidates {
        // Even an empty node may be the room that pending pods, or those of leaving nodes, are about to need.
        let finding = match assess(candidate) {
            spare @ Finding::Spare { .. } => {
                let misfit = simulation.without(&[&candidate.node]).err();
                result.needed.extend(misfit.is_some().then(|| candidate.instance.clone()));
                misfit.map_or(spare, Finding::Kept)
            }
            other => other,
        };
        result.findings.insert(candidate.instance.clone(), finding);
    }
    for (policy, lineup) in &request.lineups {
        let is_spare =
            |candidate: &&Candidate| matches!(result.findings.get(&candidate.instance), Some(Finding::Spare { .. }));
        let lineup: Vec<_> = lineup.iter().filter(is_spare).cloned().collect();
        let going = &lineup[..longest_that_fits(&mut simulation, &lineup)];
        result.together.insert(policy.clone(), going.iter().map(|candidate| candidate.instance.clone()).collect());
    }
    // While pods lack room as it is, no move would pass its second look.
    let has_room = !request.moves.is_empty() && simulation.without(&[]).is_ok();
    for ((policy, moves), templates) in request.moves.iter().zip(&templates).filter(|_| has_room) {
        let is_spare = |instance: &InstanceId| match result.findings.get(instance)? {
            Finding::Spare { why: DisruptionReason::Underutilized, .. } => Some(true),
            _ => result.needed.contains(instance).then_some(false),
        };
        let found = moves.answer((snapshot, &simulation, templates), is_spare, before.moves.get(policy), time);
        result.moves.insert(policy.clone(), found);
    }
    result.pods = restarted_pods(snapshot, request, &result);
    result
}

fn took_pods(snapshot: &Snapshot, before: &ConsolidationResult, time: Timestamp) -> HashMap<Arc<str>, Timestamp> {
    let times = snapshot.nodes.keys().filter_map(|node| {
        let has_new_pod = before.while_moving.as_ref().is_some_and(|earlier| {
            snapshot.movable(node).any(|(pod, _)| earlier.get(node).is_none_or(|pods| !pods.contains_key(pod)))
        });
        Some((Arc::clone(node), if has_new_pod { time } else { *before.took_pods.get(node)? }))
    });
    times.collect()
}

fn restarted_pods(
    snapshot: &Snapshot,
    request: &ConsolidationRequest,
    result: &ConsolidationResult,
) -> HashMap<InstanceId, Vec<String>> {
    let moved = result.moves.values().flat_map(|found| &found.moves).flat_map(|it| &it.instances);
    let going: HashSet<_> = result.together.values().flatten().chain(moved).collect();
    let pods = |node| snapshot.movable(node).map(|(name, _)| name.to_owned()).collect();
    let candidates = request.candidates.iter().filter(|candidate| going.contains(&candidate.instance));
    candidates.map(|candidate| (candidate.instance.clone(), pods(&candidate.node))).collect()
}

/// How many nodes, from the first on, can go together. The first can go alone.
fn longest_that_fits(simulation: &mut Simulation<'_>, lineup: &[Candidate]) -> usize {
    let (mut fits, mut too_many) = (lineup.len().min(1), lineup.len() + 1);
    // All of them first, since each try is dear and in a roomy cluster that one is enough.
    let mut tried = lineup.len();
    while too_many - fits > 1 {
        if simulation.without(&names(&lineup[..tried])).is_ok() {
            fits = tried;
        } else {
            too_many = tried;
        }
        tried = fits.midpoint(too_many);
    }
    fits
}

fn names(candidates: &[Candidate]) -> Vec<&str> {
    candidates.iter().map(|candidate| candidate.node.as_str()).collect()
}
