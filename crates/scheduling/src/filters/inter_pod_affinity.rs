//! Which nodes other pods open or close to a moving pod: those that stay for certain, and those that move at worst.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{
    contention::Blockers,
    matching_pods::{EquivalenceClass, PodIndex},
    node::{NodeFilters, NodeSet, Topology, TopologyKey},
};
use crate::{Needs, PodInfo, Spread, memo::Memo};

/// Looking at domains one by one suits zones, and would take too long for hosts.
const FEW_DOMAINS: usize = 16;

/// How many pods of a set each domain has.
type Counts = FxHashMap<usize, usize>;

/// How the removal of some nodes changes the sets of matching pods.
#[derive(Default)]
pub struct Removal {
    pub nodes: Vec<usize>,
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
    /// The same, on the nodes of the [`EligibleNodes`] at this address.
    On(usize),
}

/// The nodes over which a spread constraint counts.
struct EligibleNodes {
    nodes: NodeSet,
    /// By domain, how many of them are not leaving.
    staying: Counts,
    /// A domain has only nodes that are leaving.
    has_vanishing_domain: bool,
}

/// All that [`EligibleNodes`] depend on: the addresses of the sets that they are in, and the keys.
type EligibleKey<'a> = (Vec<usize>, Vec<&'a str>, &'a str);

pub struct InterPodFilters<'a> {
    pub index: PodIndex<'a>,
    /// By set, how many may turn up anywhere even if no further node goes.
    unplaced: Vec<usize>,
    leaving: NodeSet,
    counts: Memo<(usize, TopologyKey<'a>, Counted), Counts>,
    eligible: Memo<EligibleKey<'a>, EligibleNodes>,
}

/// The members of a set that stay, by domain.
struct DomainCounts<'a> {
    topology: Rc<Topology<'a>>,
    before: Rc<Counts>,
    removed: Counts,
}

/// A spread constraint, as it stands once the moving pods have left.
struct Skew<'a> {
    counts: DomainCounts<'a>,
    /// A domain is closed once it has this many more than the emptiest.
    reach: usize,
    /// The emptiest has at least this many.
    floor: usize,
    /// How many others may yet arrive.
    arrivals: usize,
    /// The domains, if they are few and the emptiest of them is what sets the floor.
    domains: Vec<usize>,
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

impl Removal {
    /// The sets that it changes.
    pub fn sets(&self) -> impl Iterator<Item = usize> {
        self.removed.keys().copied()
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
        Self { index, unplaced, leaving, counts: Memo::default(), eligible: Memo::default() }
    }

    /// Notes that one more pod of a class may turn up anywhere.
    pub fn add_unplaced(&mut self, class: usize) {
        self.index.classes[class].sets.iter().for_each(|set| self.unplaced[*set] += 1);
    }

    pub fn pre_filter(
        &self,
        filters: &NodeFilters<'a>,
        class: &EquivalenceClass<'a>,
        removal: &Removal,
    ) -> PreFilterState<'a> {
        let is_in = |set: usize| class.sets.contains(&set);
        let others = |set: usize| {
            let unplaced = self.unplaced[set] + removal.unplaced.get(&set).unwrap_or(&0);
            unplaced.saturating_sub(is_in(set).into())
        };
        let counts = |set, key, counted, eligible| {
            self.count_by_domain(filters.topology(key), (set, key, counted), eligible, removal)
        };
        let avoided = class.avoids.iter().map(|&(set, key)| (counts(set, key, Counted::All, None), others(set)));
        let joined = class.joins.iter().map(|&(set, key)| {
            // A pod that wants to be with its like may go anywhere if there are no others.
            (counts(set, key, Counted::NotTerminating, None), is_in(set) && self.index.pods(set).nth(1).is_none())
        });
        let skews = class.spreads.iter().map(|&(set, spread)| {
            let needs = &*class.representative.needs;
            let (eligible, key) =
                (self.eligible(filters, needs, spread), TopologyKey::Label(&spread.term.topology_key));
            let counted = Counted::On(Rc::as_ptr(&eligible).addr());
            let counts =
                self.count_by_domain(filters.topology(key), (set, key, counted), Some(&eligible.nodes), removal);
            let (floor, domains) = eligible.floor(&counts, needs, spread, &removal.nodes);
            Skew { counts, reach: spread.max_skew + usize::from(!is_in(set)), floor, arrivals: others(set), domains }
        });
        PreFilterState { avoided: avoided.collect(), joined: joined.collect(), skews: skews.collect(), loss: None }
    }

    fn count_by_domain(
        &self,
        topology: Rc<Topology<'a>>,
        key @ (set, _, counted): (usize, TopologyKey<'a>, Counted),
        eligible: Option<&NodeSet>,
        removal: &Removal,
    ) -> DomainCounts<'a> {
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

    fn eligible(&self, filters: &NodeFilters<'a>, needs: &'a Needs, spread: &'a Spread) -> Rc<EligibleNodes> {
        let selectors = needs.placement.selectors.iter().filter(|_| spread.honors_affinity);
        let tolerated = spread.honors_taints.then(|| filters.tolerated(&needs.placement));
        let sets: Vec<_> = selectors.map(|selector| filters.selected(selector)).chain(tolerated).collect();
        // A node counts only if it has the keys of all the pod's constraints.
        let keys = needs.spreads.iter().map(|spread| spread.term.topology_key.as_str());
        let addresses = sets.iter().map(|set| Rc::as_ptr(set).addr());
        self.eligible.get(&(addresses.collect(), keys.clone().collect(), &spread.term.topology_key), || {
            let topologies: Vec<_> = keys.map(|key| filters.topology(TopologyKey::Label(key))).collect();
            let nodes = filters.filter(|node| {
                sets.iter().all(|set| set.contains(node)) && topologies.iter().all(|it| it.domain_of[node].is_some())
            });
            let topology = filters.topology(TopologyKey::Label(&spread.term.topology_key));
            let domain = |node: usize| topology.domain_of[node];
            let staying = count(nodes.difference(&self.leaving).filter_map(domain));
            let has_vanishing_domain = nodes.ones().filter_map(domain).any(|domain| !staying.contains_key(&domain));
            EligibleNodes { nodes, staying, has_vanishing_domain }
        })
    }
}

impl EligibleNodes {
    /// The least that the emptiest domain has, from when the `removed` nodes are cordoned until after they are gone,
    /// and the domains for [`Skew::domains`].
    fn floor(
        &self,
        counts: &DomainCounts<'_>,
        needs: &Needs,
        spread: &Spread,
        removed: &[usize],
    ) -> (usize, Vec<usize>) {
        let removed = removed.iter().filter(|node| self.nodes.contains(**node));
        let removed = count(removed.filter_map(|node| counts.topology.domain_of[*node]));
        let vanishes = |domain: &usize| removed.get(domain) == self.staying.get(domain);
        let vanishing = removed.keys().filter(|domain| vanishes(domain)).count();
        let remaining = self.staying.len() - vanishing;
        // A drained node still makes an empty domain, unless its cordon takes it out of the count.
        let counts_cordoned = !spread.honors_taints || needs.placement.tolerates_cordon();
        if (counts_cordoned && (self.has_vanishing_domain || vanishing > 0)) || remaining < spread.min_domains {
            return (0, Vec::new());
        }
        let domains = self.staying.keys().copied().filter(|domain| !vanishes(domain));
        let has_empty_domain = counts.before.len() < remaining;
        let floor = if has_empty_domain { None } else { domains.clone().map(|domain| counts.in_domain(domain)).min() };
        (floor.unwrap_or_default(), if remaining <= FEW_DOMAINS { domains.collect() } else { Vec::new() })
    }
}

impl DomainCounts<'_> {
    fn in_domain(&self, domain: usize) -> usize {
        self.before.get(&domain).map_or(0, |before| before - self.removed.get(&domain).unwrap_or(&0))
    }

    /// None if the node is in no domain.
    fn around(&self, node: usize) -> Option<usize> {
        self.topology.domain_of[node].map(|domain| self.in_domain(domain))
    }
}

impl<'a> Skew<'a> {
    /// How many more a node's domain is sure to take.
    fn headroom(&self, node: usize) -> usize {
        self.counts.around(node).map_or(0, |count| (self.floor + self.reach).saturating_sub(count))
    }

    fn blockers(&self) -> Blockers<'a> {
        let limit = self.floor + self.reach;
        let counts = self.counts.before.keys().map(|domain| self.counts.in_domain(*domain));
        // Closing a domain takes as many pods as it has headroom, which is more than one only if `reach` is.
        let is_worth_a_look = self.reach > 1 && self.arrivals > 0;
        let fullest = if is_worth_a_look {
            counts.filter(|count| *count < limit).max().unwrap_or(0)
        } else {
            limit.saturating_sub(1)
        };
        Blockers { topology: Rc::clone(&self.counts.topology), domains: self.arrivals / (limit - fullest).max(1) }
    }

    /// Whether some domain that `has_room` stays open. Arrivals raise the floor as well, so they can close those
    /// domains only by filling them beyond the emptiest of the rest.
    fn leaves_open(&self, mut has_room: impl FnMut(usize) -> bool) -> bool {
        let mut domains: Vec<_> = self.domains.iter().map(|domain| (self.counts.in_domain(*domain), *domain)).collect();
        domains.sort_unstable();
        let (mut with_room, mut emptiest_full) = (Vec::new(), None);
        for (index, &(count, domain)) in domains.iter().enumerate() {
            if has_room(domain) {
                with_room.push(count);
            } else {
                emptiest_full.get_or_insert(count);
            }
            let Some(floor) = emptiest_full.or(domains.get(index + 1).map(|(count, _)| *count)) else { return true };
            if with_room.iter().map(|count| (floor + self.reach).saturating_sub(*count)).sum::<usize>() > self.arrivals
            {
                return true;
            }
        }
        false
    }
}

impl<'a> PreFilterState<'a> {
    /// Whether the pods that stay let the pod onto a node.
    pub fn admits(&self, node: usize) -> bool {
        self.admits_but_for(None, node)
    }

    fn admits_but_for(&self, skew: Option<usize>, node: usize) -> bool {
        self.avoided.iter().all(|(counts, _)| counts.around(node).is_none_or(|count| count == 0))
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

fn count(domains: impl Iterator<Item = usize>) -> Counts {
    let mut counts = Counts::default();
    domains.for_each(|domain| *counts.entry(domain).or_default() += 1);
    counts
}
