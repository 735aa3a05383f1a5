//! `InterPodAffinity` and `NodePorts`, joined with `PodTopologySpread`: which nodes other pods open or close to a
//! moving pod. Those that stay count for certain, and those that move at their worst.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{
    contention::Blockers,
    matching_pods::{EquivalenceClass, PodIndex},
    node::NodeFilters,
    pod_topology_spread::{PodTopologySpread, Skew, SkewKey},
    topology::{Counts, CountsKey, DomainCounts, NodeSet, Nodes, TopologyKey, count},
};
use crate::{PodInfo, memo::Memo};

/// How the removal of some nodes changes the sets of matching pods.
#[derive(Default)]
pub struct Removal {
    pub nodes: Vec<usize>,
    /// The template whose node comes in their place.
    pub added: Option<usize>,
    /// By set, the node of each member that goes with them, and whether it is terminating.
    removed: FxHashMap<usize, Vec<(usize, bool)>>,
    /// By set, how many of those may turn up anywhere.
    unplaced: FxHashMap<usize, usize>,
}

/// Which pods a rule counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counted {
    All,
    NotTerminating,
    /// The same, on a spread constraint's eligible nodes, which are at this address.
    On(usize),
}

pub struct InterPodFilters<'a> {
    pub index: PodIndex<'a>,
    /// By set, how many may turn up anywhere even if no further node goes.
    unplaced: Vec<usize>,
    counts: Memo<(usize, TopologyKey<'a>, Counted), Counts>,
    spread: PodTopologySpread<'a>,
}

/// What the other pods mean for one that moves.
pub struct PreFilterState<'a> {
    avoided: Vec<(DomainCounts<'a>, usize)>,
    /// Each with whether a domain will do without one of the set.
    joined: Vec<(DomainCounts<'a>, bool)>,
    skews: Vec<Skew<'a>>,
    /// Stands for nodes that go, if it is not known which.
    pub loss: Option<Blockers<'a>>,
}

/// All that a [`PreFilterState`] says, but for the domains that consist of one removed node.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct StateKey {
    avoided: Vec<(CountsKey, usize)>,
    joined: Vec<(CountsKey, bool)>,
    skews: Vec<SkewKey>,
}

impl Removal {
    /// The sets that it changes.
    pub fn sets(&self) -> impl Iterator<Item = usize> {
        self.removed.keys().copied()
    }

    /// Adds a pod that sets out from a node which is leaving anyway.
    pub fn add_unplaced(&mut self, class: &EquivalenceClass<'_>) {
        class.sets.iter().for_each(|set| *self.unplaced.entry(*set).or_default() += 1);
    }

    /// Adds a pod of one of its nodes. One that does not move counts as unplaced too, since it outlasts the drain.
    pub fn add(&mut self, class: &EquivalenceClass<'_>, node: usize, pod: &PodInfo) {
        for &set in &class.sets {
            self.removed.entry(set).or_default().push((node, pod.is_terminating()));
            *self.unplaced.entry(set).or_default() += usize::from(pod.gets_replaced() || !pod.is_terminating());
        }
    }
}

impl<'a> InterPodFilters<'a> {
    pub fn new(index: PodIndex<'a>, leaving: NodeSet) -> Self {
        let unplaced = vec![0; index.members.len()];
        Self { index, unplaced, counts: Memo::default(), spread: PodTopologySpread::new(leaving) }
    }

    /// Notes that one more pod of a class may turn up anywhere.
    pub fn add_unplaced(&mut self, class: usize) {
        self.index.classes[class].sets.iter().for_each(|set| self.unplaced[*set] += 1);
    }

    /// How many pods of a set may turn up anywhere.
    pub fn unplaced(&self, set: usize, removal: &Removal) -> usize {
        self.unplaced[set] + removal.unplaced.get(&set).unwrap_or(&0)
    }

    pub fn pre_filter(
        &self,
        filters: &NodeFilters<'a>,
        class: &EquivalenceClass<'a>,
        removal: &Removal,
    ) -> PreFilterState<'a> {
        let is_in = |set: usize| class.sets.contains(&set);
        let others = |set: usize| self.unplaced(set, removal).saturating_sub(is_in(set).into());
        let counts =
            |set, key, counted, eligible| self.count_by_domain(&filters.nodes, (set, key, counted), eligible, removal);
        let avoided = class.avoids.iter().map(|&(set, key)| (counts(set, key, Counted::All, None), others(set)));
        let joined = class.joins.iter().map(|&(set, key)| {
            // A pod that wants to be with its like may go anywhere if there are no others.
            (counts(set, key, Counted::NotTerminating, None), is_in(set) && self.index.pods(set).nth(1).is_none())
        });
        let skews = class.spreads.iter().map(|&(set, spread)| {
            let needs = &*class.representative.needs;
            let eligible = self.spread.eligible(filters, needs, spread);
            let key = TopologyKey::Label(&spread.term.topology_key);
            let counted = Counted::On(Rc::as_ptr(&eligible).addr());
            let counts = self.count_by_domain(&filters.nodes, (set, key, counted), Some(&eligible.nodes), removal);
            let (floor, domains) = eligible.floor(&counts, needs, spread, &removal.nodes, removal.added);
            Skew { counts, reach: spread.max_skew + usize::from(!is_in(set)), floor, arrivals: others(set), domains }
        });
        PreFilterState { avoided: avoided.collect(), joined: joined.collect(), skews: skews.collect(), loss: None }
    }

    fn count_by_domain(
        &self,
        nodes: &Nodes<'a>,
        key @ (set, topology_key, counted): (usize, TopologyKey<'a>, Counted),
        eligible: Option<&NodeSet>,
        removal: &Removal,
    ) -> DomainCounts<'a> {
        let topology = nodes.topology(topology_key);
        let domain = |(node, is_terminating): (usize, bool)| {
            let is_counted =
                (counted == Counted::All || !is_terminating) && eligible.is_none_or(|nodes| nodes.contains(node));
            topology.domain_of[node].filter(|_| is_counted)
        };
        let before = self.counts.get(&key, || {
            count(self.index.pods(set).filter_map(|(node, is_terminating)| domain((node?, is_terminating))))
        });
        let removed = count(removal.removed.get(&set).into_iter().flatten().copied().filter_map(domain));
        DomainCounts { topology, before, removed }
    }
}

impl<'a> PreFilterState<'a> {
    /// States with equal keys give the same answers about the nodes that neither has removed.
    pub fn key(&self) -> StateKey {
        let Self { avoided, joined, skews, loss: _ } = self;
        StateKey {
            avoided: avoided.iter().map(|(counts, others)| (counts.key(), *others)).collect(),
            joined: joined.iter().map(|(counts, is_first)| (counts.key(), *is_first)).collect(),
            skews: skews.iter().map(Skew::key).collect(),
        }
    }

    /// Whether the pods that stay let the pod onto a node.
    pub fn admits(&self, node: usize) -> bool {
        self.admits_but_for(None, node)
    }

    /// Whether they close a node to it wherever the moving pods land, which can open one under the other rules.
    pub fn avoids(&self, node: usize) -> bool {
        self.avoided.iter().any(|(counts, _)| counts.around(node).is_some_and(|count| count > 0))
    }

    fn admits_but_for(&self, skew: Option<usize>, node: usize) -> bool {
        !self.avoids(node)
            && self
                .joined
                .iter()
                .all(|(counts, is_first)| counts.around(node).is_some_and(|count| count > 0 || *is_first))
            && self.skews.iter().enumerate().all(|(index, it)| Some(index) == skew || it.headroom(node) > 0)
    }

    fn blockers_but_for(&self, skew: Option<usize>) -> Vec<Blockers<'a>> {
        let avoided =
            self.avoided.iter().map(|(it, others)| Blockers { topology: Rc::clone(&it.topology), domains: *others });
        let skews =
            self.skews.iter().enumerate().filter(|(index, _)| Some(*index) != skew).map(|(_, it)| it.blockers());
        avoided.chain(skews).chain(self.loss.clone()).filter(|blockers| blockers.domains > 0).collect()
    }

    /// Whether the pod is sure of one of `nodes`, given a test of whether the others leave room on one of a list.
    pub fn is_sure_of(
        &self,
        nodes: &NodeSet,
        leaves_room: impl Fn(&mut dyn Iterator<Item = usize>, &[Blockers<'a>]) -> bool,
    ) -> bool {
        let by_domain = |(index, skew): (usize, &Skew<'a>)| {
            let blockers = self.blockers_but_for(Some(index));
            skew.leaves_open(|domain| {
                let members = skew.counts.topology.members[domain].iter().copied();
                leaves_room(
                    &mut members.filter(|it| nodes.contains(*it) && self.admits_but_for(Some(index), *it)),
                    &blockers,
                )
            })
        };
        self.skews.iter().enumerate().filter(|(_, skew)| skew.arrivals > 0).any(by_domain)
            || leaves_room(&mut nodes.ones().filter(|node| self.admits(*node)), &self.blockers_but_for(None))
    }
}
