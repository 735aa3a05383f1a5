//! The nodes and their topology domains. Both are numbered, so that a set of nodes is a few hundred bytes.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::{NodeInfo, Snapshot, memo::Memo};

/// A set of nodes.
pub type NodeSet = FixedBitSet;
/// How many pods of a set each domain has.
pub type Counts = FxHashMap<usize, usize>;

/// What groups nodes into domains.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TopologyKey<'a> {
    Label(&'a str),
    /// Each node is a domain of its own.
    Name,
}

/// The domains of one key.
#[derive(Default)]
pub struct Topology<'a> {
    /// By node.
    pub domain_of: Vec<Option<usize>>,
    /// By domain.
    pub members: Vec<Vec<usize>>,
    pub by_value: FxHashMap<&'a str, usize>,
}

pub struct Nodes<'a> {
    /// In the order of their names.
    pub all: Vec<(&'a str, &'a NodeInfo)>,
    topologies: Memo<TopologyKey<'a>, Topology<'a>>,
}

impl<'a> Nodes<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            all: snapshot.nodes.iter().map(|(name, node)| (&**name, &**node)).collect(),
            topologies: Memo::default(),
        }
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.all.binary_search_by_key(&name, |(name, _)| name).ok()
    }

    pub fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> NodeSet {
        let mut nodes = NodeSet::with_capacity(self.all.len());
        nodes.extend((0..self.all.len()).filter(|node| keep(*node)));
        nodes
    }

    pub fn topology(&self, key: TopologyKey<'a>) -> Rc<Topology<'a>> {
        self.topologies.get(&key, || {
            let mut topology = Topology::default();
            for (node, &(name, info)) in self.all.iter().enumerate() {
                let value = match key {
                    TopologyKey::Label(key) => info.labels.iter().find(|it| *it.0 == *key).map(|it| &*it.1),
                    TopologyKey::Name => Some(name),
                };
                let domain = value.map(|value| *topology.by_value.entry(value).or_insert(topology.members.len()));
                if let Some(domain) = domain {
                    topology.members.resize(topology.by_value.len(), Vec::new());
                    topology.members[domain].push(node);
                }
                topology.domain_of.push(domain);
            }
            topology
        })
    }
}

/// The matching pods that stay, by domain.
pub struct DomainCounts<'a> {
    pub topology: Rc<Topology<'a>>,
    pub before: Rc<Counts>,
    pub removed: Counts,
}

/// The address of [`DomainCounts::before`], and what is removed from the domains that have other nodes.
pub type CountsKey = (usize, Vec<(usize, usize)>);

impl DomainCounts<'_> {
    /// Counts with equal keys are equal around every node that neither has removed.
    pub fn key(&self) -> CountsKey {
        let shared = self.removed.iter().filter(|(domain, _)| self.topology.members[**domain].len() > 1);
        (Rc::as_ptr(&self.before).addr(), shared.map(|(domain, count)| (*domain, *count)).collect())
    }

    pub fn in_domain(&self, domain: usize) -> usize {
        self.before.get(&domain).map_or(0, |before| before - self.removed.get(&domain).unwrap_or(&0))
    }

    /// None if the node is in no domain.
    pub fn around(&self, node: usize) -> Option<usize> {
        self.topology.domain_of[node].map(|domain| self.in_domain(domain))
    }
}

pub fn count(domains: impl Iterator<Item = usize>) -> Counts {
    let mut counts = Counts::default();
    domains.for_each(|domain| *counts.entry(domain).or_default() += 1);
    counts
}
