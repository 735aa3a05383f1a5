//! `PodTopologySpread`: which domains a spread constraint leaves open.

use std::rc::Rc;

use super::{
    contention::Blockers,
    node::NodeFilters,
    topology::{Counts, CountsKey, DomainCounts, NodeSet, TopologyKey, count},
};
use crate::{Needs, Spread, memo::Memo};

/// Looking at domains one by one suits zones, and would take too long for hosts.
const FEW_DOMAINS: usize = 16;

/// The nodes over which a spread constraint counts.
pub struct EligibleNodes {
    pub nodes: NodeSet,
    /// By domain, how many of them are not leaving.
    staying: Counts,
    /// A domain has only nodes that are leaving.
    has_vanishing_domain: bool,
}

/// All that [`EligibleNodes`] depend on: the addresses of the sets that they are in, and the keys.
type EligibleKey<'a> = (Vec<usize>, Vec<&'a str>, &'a str);

pub struct PodTopologySpread<'a> {
    leaving: NodeSet,
    eligible: Memo<EligibleKey<'a>, EligibleNodes>,
}

/// A spread constraint, as it stands once the moving pods have left.
pub struct Skew<'a> {
    pub counts: DomainCounts<'a>,
    /// A domain is closed once it has this many more than the emptiest.
    pub reach: usize,
    /// The emptiest has at least this many.
    pub floor: usize,
    /// How many others may yet arrive.
    pub arrivals: usize,
    /// The domains, if they are few and the emptiest of them is what sets the floor.
    pub domains: Vec<usize>,
}

/// All that a [`Skew`] says, with how many domains its arrivals can close.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SkewKey(CountsKey, [usize; 4], Vec<usize>);

impl<'a> PodTopologySpread<'a> {
    pub fn new(leaving: NodeSet) -> Self {
        Self { leaving, eligible: Memo::default() }
    }

    pub fn eligible(&self, filters: &NodeFilters<'a>, needs: &'a Needs, spread: &'a Spread) -> Rc<EligibleNodes> {
        let selectors = needs.placement.selectors.iter().filter(|_| spread.honors_affinity);
        let tolerated = spread.honors_taints.then(|| filters.tolerated(&needs.placement));
        let sets: Vec<_> = selectors.map(|selector| filters.selected(selector)).chain(tolerated).collect();
        // A node counts only if it has the keys of all the pod's constraints.
        let keys = needs.spreads.iter().map(|spread| spread.term.topology_key.as_str());
        let addresses = sets.iter().map(|set| Rc::as_ptr(set).addr());
        self.eligible.get(&(addresses.collect(), keys.clone().collect(), &spread.term.topology_key), || {
            let topologies: Vec<_> = keys.map(|key| filters.nodes.topology(TopologyKey::Label(key))).collect();
            let nodes = filters.nodes.filter(|node| {
                sets.iter().all(|set| set.contains(node)) && topologies.iter().all(|it| it.domain_of[node].is_some())
            });
            let topology = filters.nodes.topology(TopologyKey::Label(&spread.term.topology_key));
            let domain = |node: usize| topology.domain_of[node].filter(|_| !filters.nodes.all[node].1.is_template);
            let staying = count(nodes.difference(&self.leaving).filter_map(domain));
            let has_vanishing_domain = nodes.ones().filter_map(domain).any(|domain| !staying.contains_key(&domain));
            EligibleNodes { nodes, staying, has_vanishing_domain }
        })
    }
}

impl EligibleNodes {
    /// The least that the emptiest domain has, from when the `removed` nodes are cordoned until after they are gone,
    /// and the domains for [`Skew::domains`]. The `added` node is there all that time.
    pub fn floor(
        &self,
        counts: &DomainCounts<'_>,
        needs: &Needs,
        spread: &Spread,
        removed: &[usize],
        added: Option<usize>,
    ) -> (usize, Vec<usize>) {
        let removed = removed.iter().filter(|node| self.nodes.contains(**node));
        let removed = count(removed.filter_map(|node| counts.topology.domain_of[*node]));
        let added = added.filter(|node| self.nodes.contains(*node)).and_then(|node| counts.topology.domain_of[node]);
        let new_domain = added.filter(|domain| !self.staying.contains_key(domain));
        let vanishes = |domain: &usize| added != Some(*domain) && removed.get(domain) == self.staying.get(domain);
        let vanishing = removed.keys().filter(|domain| vanishes(domain)).count();
        let remaining = self.staying.len() + usize::from(new_domain.is_some()) - vanishing;
        // A drained node still makes an empty domain, unless its cordon takes it out of the count.
        let counts_cordoned = !spread.honors_taints || needs.placement.tolerates_cordon();
        if (counts_cordoned && (self.has_vanishing_domain || vanishing > 0)) || remaining < spread.min_domains {
            return (0, Vec::new());
        }
        let domains = self.staying.keys().copied().filter(|domain| !vanishes(domain)).chain(new_domain);
        let has_empty_domain = counts.before.len() < remaining;
        let floor = if has_empty_domain { None } else { domains.clone().map(|domain| counts.in_domain(domain)).min() };
        (floor.unwrap_or_default(), if remaining <= FEW_DOMAINS { domains.collect() } else { Vec::new() })
    }
}

impl<'a> Skew<'a> {
    pub fn key(&self) -> SkewKey {
        let Self { ref counts, reach, floor, arrivals, ref domains } = *self;
        SkewKey(counts.key(), [reach, floor, arrivals, self.blockers().domains], domains.clone())
    }

    /// How many more a node's domain is sure to take.
    pub fn headroom(&self, node: usize) -> usize {
        self.counts.around(node).map_or(0, |count| (self.floor + self.reach).saturating_sub(count))
    }

    pub fn blockers(&self) -> Blockers<'a> {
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
    pub fn leaves_open(&self, mut has_room: impl FnMut(usize) -> bool) -> bool {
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
