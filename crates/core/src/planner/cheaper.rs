//! Finding the nodes that one cheaper node could replace.
//!
//! Moves whose new node holds all the pods come first: sums find them among any number of nodes, and they count on no
//! room that may be gone by the time that it is Ready. The simulations that are left go to single nodes, the dearest for
//! their disruption first, some of whose pods fit elsewhere.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use vacate_scheduling::{MovingPods, NewNode, NodeTemplate, Simulation, Snapshot};

use super::{
    group_size::{GroupSize, Share},
    score::{LEAST_SCORE, Totals, is_cheaper},
};
use crate::{InstanceId, Price};

/// The most moves that are listed for a policy.
pub const MAX_MOVES: usize = 100;
/// A node is tried together with so many of those that follow it.
const PARTNERS: usize = 24;
/// The most simulations for a policy in one search.
const MAX_TRIALS: usize = 2000;

/// One policy's question.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MoveRequest {
    pub(super) nodes: Vec<Replaceable>,
    pub(super) destinations: Vec<Destination>,
    /// For each of the policy's groups.
    pub(super) sizes: Vec<GroupSize>,
    /// For each, how many instances its maximum size has room for.
    pub(super) headroom: Vec<usize>,
    /// All of its nodes that have a price.
    pub(super) priced: Vec<(String, Price)>,
    /// How many nodes the budget lets go together.
    pub(super) most_nodes: usize,
    pub(super) is_balanced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Replaceable {
    pub instance: InstanceId,
    pub node: String,
    /// Its group's place.
    pub group: usize,
    pub zone: String,
    pub share: Share,
    pub price: Price,
    pub spot: bool,
}

/// A group and zone to launch in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Destination {
    pub group: usize,
    pub name: String,
    pub zone: String,
    /// One for each instance type that it may launch.
    pub templates: Vec<NodeTemplate>,
    /// That of the dearest.
    pub price: Price,
    pub spot: bool,
}

/// Nodes that one cheaper node could replace.
#[derive(Clone, Debug, PartialEq)]
pub struct FoundMove {
    /// Their instances.
    pub instances: Vec<InstanceId>,
    /// The new node's group.
    pub group: String,
    /// Its zone.
    pub zone: String,
    /// For an hour.
    pub saving: Price,
    /// By the `Balanced` rule.
    pub score: f64,
    /// Since when every search has found a move for each of them.
    pub since: Timestamp,
}

/// The answer to a [`MoveRequest`].
#[derive(Clone, Debug, Default)]
pub struct MoveResult {
    /// No two have a node in common. The best is first.
    pub moves: Vec<FoundMove>,
    /// The best score of each node that only its score keeps from a move.
    pub low_scores: HashMap<InstanceId, f64>,
}

/// By destination, the names of its templates' nodes.
pub(super) type TemplateNodes = Vec<Vec<Arc<str>>>;

/// A node that nothing keeps but the need for room, if that.
struct Candidate<'a> {
    node: &'a Replaceable,
    pods: MovingPods,
    disruption: f64,
    /// It could go without a new node.
    is_spare: bool,
}

/// A move that is being considered.
struct Proposal {
    destination: usize,
    nodes: Vec<usize>,
    saving: Price,
    score: f64,
}

struct Search<'a, 's> {
    request: &'a MoveRequest,
    simulation: &'a Simulation<'s>,
    templates: &'a TemplateNodes,
    empty: Vec<NewNode>,
    /// The dearest for their disruption first.
    candidates: Vec<Candidate<'a>>,
    totals: Totals,
    /// What the moves found so far have left.
    is_taken: Vec<bool>,
    sizes: Vec<GroupSize>,
    headroom: Vec<usize>,
    trials: usize,
}

impl MoveRequest {
    pub(super) fn add_templates(&self, to: &mut Snapshot, real: &Snapshot) -> TemplateNodes {
        let add = |destination: &Destination| destination.templates.iter().map(|it| it.add_to(to, real)).collect();
        self.destinations.iter().map(add).collect()
    }

    /// `is_spare` says whether a node could go without a new one, and is none if it cannot go at all.
    pub(super) fn answer(
        &self,
        (snapshot, simulation, templates): (&Snapshot, &Simulation<'_>, &TemplateNodes),
        is_spare: impl Fn(&InstanceId) -> Option<bool>,
        before: Option<&MoveResult>,
        time: Timestamp,
    ) -> MoveResult {
        let mut nodes: Vec<_> = self.nodes.iter().filter_map(|node| Some((node, is_spare(&node.instance)?))).collect();
        // With so much room, removals come first.
        let is_roomy = nodes.iter().filter(|(_, is_spare)| *is_spare).count() > PARTNERS;
        nodes.retain(|(_, is_spare)| !(is_roomy && *is_spare));
        let pods = MovingPods::of(simulation, nodes.iter().map(|(node, _)| node.node.as_str()));
        let candidates = nodes.into_iter().zip(pods).map(|((node, is_spare), pods)| Candidate {
            node,
            pods,
            disruption: snapshot.disruption_cost(&node.node),
            is_spare,
        });
        let mut candidates: Vec<_> = candidates.collect();
        let worth = |candidate: &Candidate<'_>| candidate.node.price.millionths() / candidate.disruption;
        candidates.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
        let search = Search {
            request: self,
            simulation,
            templates,
            empty: templates.iter().map(|names| NewNode::new(simulation, names)).collect(),
            totals: Totals::of(self.priced.iter().map(|(node, price)| (*price, snapshot.disruption_cost(node)))),
            is_taken: vec![false; candidates.len()],
            candidates,
            sizes: self.sizes.clone(),
            headroom: self.headroom.clone(),
            trials: MAX_TRIALS,
        };
        let earlier = before.iter().flat_map(|before| &before.moves);
        let since: HashMap<_, _> = earlier.flat_map(|it| it.instances.iter().map(|id| (id, it.since))).collect();
        search.run(|instance| since.get(instance).copied().unwrap_or(time))
    }
}

impl Search<'_, '_> {
    fn run(mut self, since: impl Fn(&InstanceId) -> Timestamp) -> MoveResult {
        let mut result = MoveResult::default();
        for find in [Self::best_whole, Self::best_with_room_elsewhere] {
            for first in 0..self.candidates.len() {
                if result.moves.len() == MAX_MOVES || self.is_taken[first] {
                    continue;
                }
                match find(&mut self, first) {
                    Some(best) if self.approves(&best) => result.moves.push(self.take(best, &since)),
                    Some(best) => {
                        result.low_scores.insert(self.candidates[first].node.instance.clone(), best.score);
                    }
                    None => {}
                }
            }
        }
        for instance in result.moves.iter().flat_map(|it| &it.instances) {
            result.low_scores.remove(instance);
        }
        result.moves.sort_by(|a, b| b.score.total_cmp(&a.score));
        result
    }

    fn take(&mut self, proposal: Proposal, since: impl Fn(&InstanceId) -> Timestamp) -> FoundMove {
        let (destination, mut instances) = (&self.request.destinations[proposal.destination], Vec::new());
        self.headroom[destination.group] -= 1;
        for at in proposal.nodes {
            let node = self.candidates[at].node;
            self.is_taken[at] = true;
            self.sizes[node.group].remove(node.share);
            instances.push(node.instance.clone());
        }
        FoundMove {
            since: instances.iter().map(since).max().unwrap_or_default(),
            instances,
            group: destination.name.clone(),
            zone: destination.zone.clone(),
            saving: proposal.saving,
            score: proposal.score,
        }
    }

    /// A move whose new node holds all the pods. The node's own zone comes first, or all would end up in whichever is
    /// cheapest.
    fn best_whole(&mut self, first: usize) -> Option<Proposal> {
        match self.best_for(first, true) {
            Some(best) if self.approves(&best) => Some(best),
            rejected => self.best_for(first, false).or(rejected),
        }
    }

    /// A move of one node, some of whose pods go to the others. Only the simulation can tell that.
    fn best_with_room_elsewhere(&mut self, first: usize) -> Option<Proposal> {
        let (destinations, zone) = (&self.request.destinations, &self.candidates[first].node.zone);
        let mut open: Vec<_> =
            (0..destinations.len()).filter(|at| self.trials > 0 && self.may_move(first, *at)).collect();
        open.sort_by_key(|at| (destinations[*at].zone != *zone, destinations[*at].price));
        open.into_iter().find_map(|at| {
            self.propose(at, &[first], false).filter(|it| self.approves(it) && self.is_placed(at, &[first]))
        })
    }

    fn approves(&self, proposal: &Proposal) -> bool {
        !self.request.is_balanced || proposal.score >= LEAST_SCORE
    }

    /// The move with the highest score that begins with this node. Sums alone say which are worth a simulation.
    fn best_for(&mut self, first: usize, in_own_zone: bool) -> Option<Proposal> {
        let (destinations, zone) = (&self.request.destinations, &self.candidates[first].node.zone);
        let chosen = (0..destinations.len()).filter(|at| (destinations[*at].zone == *zone) == in_own_zone);
        let mut estimates: Vec<_> = chosen.filter_map(|at| self.fill(at, first, false)).collect();
        estimates.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut best = None::<Proposal>;
        for estimate in estimates {
            let to_beat = best.as_ref().map_or(0.0, |best| best.score);
            if estimate.score <= to_beat {
                break;
            }
            // One that fails by its score anyway only has to say so.
            if !self.approves(&estimate) {
                return best.or(Some(estimate));
            }
            best = self.fill(estimate.destination, first, true).filter(|it| it.score > to_beat).or(best);
        }
        best
    }

    /// Adds nodes to a destination's new node while they fit, and returns the first few that score highest.
    fn fill(&mut self, destination: usize, first: usize, simulate: bool) -> Option<Proposal> {
        let (mut new, mut nodes, mut best) = (None::<NewNode>, Vec::new(), None::<Proposal>);
        for at in first..self.candidates.len().min(first + 1 + PARTNERS) {
            let fits = self.may_move(at, destination)
                && new.as_ref().unwrap_or(&self.empty[destination]).has_room_for(&self.candidates[at].pods)
                && (!simulate || self.is_placed(destination, &[&nodes[..], &[at]].concat()));
            if fits {
                let Candidate { node, pods, .. } = &self.candidates[at];
                new.get_or_insert_with(|| self.empty[destination].clone()).add(pods);
                self.sizes[node.group].remove(node.share);
                nodes.push(at);
                let to_beat = best.as_ref().map_or(0.0, |best| best.score);
                best = self.propose(destination, &nodes, simulate).filter(|it| it.score >= to_beat).or(best);
            }
            if nodes.is_empty() || nodes.len() == self.request.most_nodes {
                break;
            }
        }
        for node in nodes.into_iter().map(|at| self.candidates[at].node) {
            self.sizes[node.group].restore(node.share);
        }
        best
    }

    fn may_move(&self, at: usize, destination: usize) -> bool {
        let (node, destination) = (self.candidates[at].node, &self.request.destinations[destination]);
        // The cheapest spot pools are the likeliest to be reclaimed, and their prices keep changing places.
        !(self.is_taken[at] || node.group == destination.group || (node.spot && destination.spot))
            && self.headroom[destination.group] > 0
            && self.sizes[node.group].objection(node.share).is_none()
    }

    fn is_placed(&mut self, destination: usize, nodes: &[usize]) -> bool {
        self.templates[destination].iter().all(|template| self.simulate(nodes, Some(template)) == Some(true))
    }

    fn simulate(&mut self, nodes: &[usize], template: Option<&str>) -> Option<bool> {
        self.trials = self.trials.checked_sub(1)?;
        let names: Vec<_> = nodes.iter().map(|at| self.candidates[*at].node.node.as_str()).collect();
        Some(self.simulation.replacing(&names, template).is_ok())
    }

    fn propose(&mut self, destination: usize, nodes: &[usize], simulate: bool) -> Option<Proposal> {
        let (price, old) = (self.request.destinations[destination].price, nodes.iter().map(|at| &self.candidates[*at]));
        let before: Price = old.clone().map(|it| it.node.price).sum();
        let saving = Some(before.minus(price)).filter(|_| is_cheaper(price, before))?;
        let score = self.totals.score(saving, old.clone().map(|it| it.disruption).sum());
        // A spare node is simply removed, unless that leaves one of these, which would then be replaced in its turn.
        let beats_removal = !old.clone().any(|it| it.is_spare)
            || (nodes.len() > 1
                && old.clone().all(|it| is_cheaper(price, it.node.price))
                && (!simulate || self.simulate(nodes, None) == Some(false)));
        beats_removal.then(|| Proposal { destination, nodes: nodes.to_vec(), saving, score })
    }
}
