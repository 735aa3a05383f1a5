//! The nodes: which of them suit a pod, and how much room each has.
//!
//! Nodes are numbered, so that a set of them is a few hundred bytes. Most pods ask what others have asked before, so
//! every set is worked out once.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::{
    NodeInfo, NodeSelector, Placement, PodInfo, Snapshot, Toleration,
    api::{NodeRequirement, Operator},
    memo::Memo,
};

/// A set of nodes.
pub type NodeSet = FixedBitSet;
/// What a pod takes of a node: resources by number, in order, and none of them with nothing.
pub type Demand = Vec<(usize, u64)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource<'a> {
    Named(&'a str),
    /// The volumes of one CSI driver.
    Attachments(&'a str),
}

/// What groups nodes into domains.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TopologyKey<'a> {
    Label(&'a str),
    /// Each node is a domain of its own.
    Name,
}

/// The domains of one key, which are numbered too.
#[derive(Default)]
pub struct Topology<'a> {
    /// By node.
    pub domain_of: Vec<Option<usize>>,
    /// By domain.
    pub members: Vec<Vec<usize>>,
    by_value: FxHashMap<&'a str, usize>,
}

pub struct NodeFilters<'a> {
    snapshot: &'a Snapshot,
    pub nodes: Vec<(&'a str, &'a NodeInfo)>,
    resources: Vec<Resource<'a>>,
    /// By resource, and then by node.
    pub free: Vec<Vec<u64>>,
    topologies: Memo<TopologyKey<'a>, Topology<'a>>,
    selected: Memo<&'a NodeSelector, NodeSet>,
    tolerated: Memo<&'a [Toleration], NodeSet>,
    with_room: Memo<Demand, NodeSet>,
}

impl<'a> NodeFilters<'a> {
    /// The nodes, as yet without pods.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut node_filters = Self {
            snapshot,
            nodes: snapshot.nodes.iter().map(|(name, node)| (&**name, &**node)).collect(),
            resources: Vec::new(),
            free: Vec::new(),
            topologies: Memo::default(),
            selected: Memo::default(),
            tolerated: Memo::default(),
            with_room: Memo::default(),
        };
        // Resources are tried as currencies in order, and a count of pods is the one that works most often.
        node_filters.resource(Resource::Named("pods"));
        node_filters
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.nodes.binary_search_by_key(&name, |(name, _)| name).ok()
    }

    /// Takes a pod's room on its node, if it has one, and returns what it takes.
    pub fn add_pod(&mut self, pod: &'a PodInfo, node: Option<usize>) -> Demand {
        let snapshot = self.snapshot;
        let claimed = pod.claims.iter().filter_map(|claim| snapshot.volume(claim)?.driver.as_deref());
        let disks = claimed.chain(pod.needs.inline_disks.iter().copied()).map(|it| (Resource::Attachments(it), 1));
        let requests = pod.needs.requests.iter().map(|(name, amount)| (Resource::Named(name), *amount));
        let mut demand = Demand::with_capacity(pod.needs.requests.len());
        for (resource, amount) in requests.chain(disks).filter(|(_, amount)| *amount > 0) {
            let resource = self.resource(resource);
            if let Some(node) = node {
                self.free[resource][node] = self.free[resource][node].saturating_sub(amount);
            }
            match demand.binary_search_by_key(&resource, |(resource, _)| *resource) {
                Ok(index) => demand[index].1 += amount,
                Err(index) => demand.insert(index, (resource, amount)),
            }
        }
        demand
    }

    fn resource(&mut self, resource: Resource<'a>) -> usize {
        self.resources.iter().position(|known| *known == resource).unwrap_or_else(|| {
            let offered = |(node, info): &(&str, &NodeInfo)| match resource {
                Resource::Named(name) => Some(info.allocatable.iter().find(|(it, _)| it == name)?.1),
                // The scheduler would use a node that lacks the driver, but the pod could not start there.
                Resource::Attachments(driver) => {
                    let (_, limit) = self.snapshot.attach_limits.get(*node)?.iter().find(|(it, _)| it == driver)?;
                    Some(limit.unwrap_or(u64::MAX))
                }
            };
            self.free.push(self.nodes.iter().map(|node| offered(node).unwrap_or_default()).collect());
            self.resources.push(resource);
            self.resources.len() - 1
        })
    }

    pub fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> NodeSet {
        let mut nodes = NodeSet::with_capacity(self.nodes.len());
        nodes.extend((0..self.nodes.len()).filter(|node| keep(*node)));
        nodes
    }

    pub fn topology(&self, key: TopologyKey<'a>) -> Rc<Topology<'a>> {
        self.topologies.get(&key, || {
            let mut topology = Topology::default();
            for (node, &(name, info)) in self.nodes.iter().enumerate() {
                let value = match key {
                    TopologyKey::Label(key) => {
                        info.labels.iter().find(|(it, _)| **it == *key).map(|(_, value)| &**value)
                    }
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

    /// The sets that a node must be in to suit a pod, each with what is wrong if that leaves none.
    pub fn filters(&self, pod: &'a PodInfo, demand: &Demand) -> Vec<(Rc<NodeSet>, &'static str)> {
        let placement = &pod.needs.placement;
        let volumes = pod.claims.iter().filter_map(|claim| self.snapshot.volume(claim));
        let reaching = volumes.flat_map(|volume| &volume.selectors);
        (placement
            .selectors
            .iter()
            .map(|it| (self.selected(it), "no other node matches its node selector or affinity")))
        .chain([(self.tolerated(placement), "it does not tolerate the taints of the other nodes")])
        .chain(reaching.map(|it| (self.selected(it), "no other node that suits it can reach its volumes")))
        .chain([(self.with_room(demand), "no other node that suits it has room for it")])
        .collect()
    }

    fn with_room(&self, demand: &Demand) -> Rc<NodeSet> {
        self.with_room.get(demand, || {
            self.filter(|node| demand.iter().all(|&(resource, amount)| self.free[resource][node] >= amount))
        })
    }

    pub fn tolerated(&self, placement: &'a Placement) -> Rc<NodeSet> {
        self.tolerated.get(&placement.tolerations.as_slice(), || {
            self.filter(|node| self.nodes[node].1.taints.iter().all(|taint| placement.tolerates(taint)))
        })
    }

    pub fn selected(&self, selector: &'a NodeSelector) -> Rc<NodeSet> {
        self.selected.get(&selector, || {
            let mut selected = NodeSet::with_capacity(self.nodes.len());
            for term in &selector.terms {
                let labels = term.match_expressions.iter().map(|it| self.matching(TopologyKey::Label(&it.key), it));
                let fields = term.match_fields.iter().map(|it| self.matching(TopologyKey::Name, it));
                // A term without requirements matches nothing.
                selected.union_with(&labels.chain(fields).reduce(|a, b| &a & &b).unwrap_or_default());
            }
            selected
        })
    }

    fn matching(&self, key: TopologyKey<'a>, requirement: &NodeRequirement) -> NodeSet {
        let topology = self.topology(key);
        let domains: Vec<_> = if requirement.operator == Operator::In {
            // Each local volume names a node of its own, so this must not take a look at all of them.
            requirement.values.iter().filter_map(|value| topology.by_value.get(value.as_str())).collect()
        } else {
            topology.by_value.iter().filter(|(value, _)| requirement.matches(Some(value))).map(|(_, it)| it).collect()
        };
        let mut nodes = if requirement.matches(None) {
            self.filter(|node| topology.domain_of[node].is_none())
        } else {
            NodeSet::with_capacity(self.nodes.len())
        };
        nodes.extend(domains.into_iter().flat_map(|domain| topology.members[*domain].iter().copied()));
        nodes
    }
}
