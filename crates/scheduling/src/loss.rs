//! What becomes of the pods of nodes that go whether or not they have a place.
//!
//! The [`Simulation`] proves that a pod has one. Where it cannot, counting may prove that the pod has none. What is left
//! depends on the scheduler's choices, and is said to.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Role, Simulation, Snapshot,
    filters::{node::passing, node_resources::Demand, topology::NodeSet},
    simulation::{Change, Pod},
};

/// Answers any number of questions about losing nodes, from one index of a [`Snapshot`].
pub struct NodeLoss<'a> {
    snapshot: &'a Snapshot,
    simulation: Simulation<'a>,
    /// By node, the lowest priority of its pods.
    lowest_priorities: Vec<i32>,
}

/// Why some replicas are not sure of a place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fit {
    /// No other node would take them even if it were empty, for this reason.
    NoNode(&'static str),
    /// The nodes that suit them have room for at most so many, which is too few.
    NoRoom(usize),
    /// Host ports, affinity or spread leave a place for at most so many, which is too few.
    KeptOff(usize),
    /// One of those two holds, unless they preempt pods of a lower priority.
    Preempting,
    /// They compete with other moving pods for places, and there are too few for all.
    Contended,
    /// It depends on where the scheduler puts the other moving pods.
    Unproven,
    /// Their replacements are not simulated, for this reason.
    Unknown(String),
}

/// By the nodes that could take them and what each needs, how many pods are not sure of a place.
type Competitors = FxHashMap<(NodeSet, Demand), usize>;

impl<'a> NodeLoss<'a> {
    /// Indexes the snapshot. Pending pods need room too. Those of a negative priority count as free room, since others
    /// preempt them.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (mut simulation, unplaced) = Simulation::at_rest(snapshot, &[], |pod| pod.priority >= 0);
        simulation.set_moving(unplaced);
        let lowest = |node: &str| {
            let pods = simulation.pods_on(node).iter().filter(|pod| pod.info.role != Role::Fixture);
            pods.map(|pod| pod.info.priority).min().unwrap_or(i32::MAX)
        };
        let lowest_priorities = snapshot.nodes.keys().map(|node| lowest(node)).collect();
        Self { snapshot, simulation, lowest_priorities }
    }

    /// The pods whose replacements are not sure of a place if these nodes go at once. Replicas come together, each as
    /// `namespace/name`.
    pub fn without(&self, nodes: &[&str]) -> Vec<(Vec<&'a str>, Fit)> {
        let (change, moving) = self.simulation.lose(nodes);
        let mut moving: Vec<_> = moving.into_iter().map(|pod| self.simulation.pod(pod)).collect();
        moving.sort_by_key(|pod| (pod.class, &pod.request.demand, &pod.info.claims));
        let are_alike = |a: &&Pod<'_>, b: &&Pod<'_>| {
            (a.class, &a.request.demand, &a.info.claims) == (b.class, &b.request.demand, &b.info.claims)
        };
        let (mut found, mut competitors) = (Vec::new(), Competitors::default());
        for replicas in moving.chunk_by(are_alike) {
            let (pod, Change { schedulable, contention, removal }) = (replicas[0], &change);
            let names = || replicas.iter().map(|pod| pod.name).collect();
            if let Some(why) = self.snapshot.unmodelled(pod.name, pod.info) {
                found.push((names(), Fit::Unknown(why), None));
            } else if self.simulation.check(pod, schedulable, contention, removal, None).is_err() {
                let (fit, nodes) = self.alone(pod, replicas.len(), &change);
                let most = if let Fit::NoRoom(most) | Fit::KeptOff(most) = fit { most } else { replicas.len() };
                let key = Some((nodes, pod.request.demand.clone())).filter(|(nodes, _)| !nodes.is_clear());
                if let Some(key) = &key {
                    *competitors.entry(key.clone()).or_default() += most;
                }
                found.push((names(), fit, key));
            }
        }
        let short: FxHashSet<_> = competitors.keys().filter(|key| self.is_short(key, &competitors)).collect();
        let verdicts = found.into_iter().map(|(names, fit, key)| match fit {
            Fit::Unproven if key.is_some_and(|key| short.contains(&key)) => (names, Fit::Contended),
            fit => (names, fit),
        });
        let mut verdicts: Vec<_> = verdicts.collect();
        for (name, _) in nodes.iter().flat_map(|node| self.snapshot.movable(node)).filter(|(_, it)| it.priority < 0) {
            verdicts.push((vec![name], Fit::Unknown(format!("pod {name} has a negative priority"))));
        }
        verdicts
    }

    /// How `count` replicas would fare if no other moving pod took room, and the nodes that could take one.
    fn alone(&self, pod: &Pod<'a>, count: usize, change: &Change) -> (Fit, NodeSet) {
        let (simulation, inter_pod) = (&self.simulation, self.simulation.inter_pod());
        let suited = match passing(&change.schedulable, simulation.filters().suiting(&pod.request)) {
            Ok(nodes) => nodes,
            Err(why) => return (Fit::NoNode(why), NodeSet::new()),
        };
        let with_room = simulation.suitable(pod, &suited).unwrap_or_default();
        let class = &inter_pod.index.classes[pod.class];
        let state = inter_pod.pre_filter(simulation.filters(), class, &change.removal);
        let open = simulation.filters().nodes.filter(|node| with_room.contains(node) && !state.avoids(node));

        // Replicas that avoid each other need a domain each.
        let apart = class.avoids.iter().filter(|(set, _)| class.sets.contains(set)).filter_map(|(_, key)| {
            let topology = simulation.filters().nodes.topology(*key);
            let domains: Option<FxHashSet<_>> = open.ones().map(|node| topology.domain_of[node]).collect();
            Some(domains?.len())
        });
        let places = apart.fold(self.places(&open, &pod.request.demand), usize::min);
        let others_move =
            |set: usize| inter_pod.unplaced(set, &change.removal) > if class.sets.contains(&set) { count } else { 0 };
        // The pods that it wants to be with open a domain wherever they land, and the first of them may land anywhere.
        let all_move = |set| inter_pod.index.pods(set).filter(|(_, is_terminating)| !is_terminating).count() <= count;
        let may_open = |set: usize| others_move(set) || (class.sets.contains(&set) && all_move(set));
        let fit = if self.places(&with_room, &pod.request.demand) == places && places < count {
            Fit::NoRoom(places)
        } else if places < count {
            Fit::KeptOff(places)
        } else if open.ones().any(|node| state.admits(node)) || class.joins.iter().any(|(set, _)| may_open(*set)) {
            return (Fit::Unproven, open);
        } else if class.spreads.iter().any(|(set, _)| others_move(*set)) {
            Fit::Contended
        } else {
            Fit::KeptOff(0)
        };
        if suited.ones().any(|node| self.lowest_priorities[node] < pod.info.priority) {
            return (Fit::Preempting, NodeSet::new());
        }
        (fit, open)
    }

    /// How many pods of one size these nodes have room for.
    fn places(&self, nodes: &NodeSet, demand: &Demand) -> usize {
        let free = &self.simulation.filters().resources.free;
        let on = |node: usize| demand.iter().map(|&(resource, amount)| free[resource][node] / amount).min();
        let places = nodes.ones().map(|node| on(node).unwrap_or(u64::MAX)).fold(0, u64::saturating_add);
        places.try_into().unwrap_or(usize::MAX)
    }

    /// Whether the pods that can go only to these nodes need more than they have: of a resource, or of places this size.
    fn is_short(&self, (nodes, demand): &(NodeSet, Demand), competitors: &Competitors) -> bool {
        let confined: Vec<_> = competitors.iter().filter(|((theirs, _), _)| theirs.is_subset(nodes)).collect();
        let of = |demand: &Demand, resource| demand.iter().find(|it| it.0 == resource).map_or(0, |it| it.1);
        let no_smaller = confined.iter().filter(|((_, theirs), _)| demand.iter().all(|it| of(theirs, it.0) >= it.1));
        no_smaller.map(|(_, count)| **count).sum::<usize>() > self.places(nodes, demand)
            || demand.iter().any(|&(resource, _)| {
                let free = &self.simulation.filters().resources.free[resource];
                let needed = confined.iter().map(|((_, it), count)| u128::from(of(it, resource)) * **count as u128);
                needed.sum::<u128>() > nodes.ones().map(|node| u128::from(free[node])).sum()
            })
    }
}
