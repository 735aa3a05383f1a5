//! The filters that look at a node alone, whichever pods it runs.
//!
//! Most pods ask what others have asked before, so every set of nodes is worked out once.

use std::{cell::OnceCell, ptr, rc::Rc};

use super::{
    node_affinity,
    node_resources::{Demand, NodeResources},
    topology::{NodeSet, Nodes},
};
use crate::{NodeSelector, Placement, PodInfo, Snapshot, Toleration, Volume, memo::Memo};

/// A set that a node must be in, and what is wrong if that leaves none.
pub type Filter = (Rc<NodeSet>, &'static str);

/// What a pod asks of a node. Pods with equal needs and volumes share one, whatever their labels.
pub struct Request<'a> {
    pub demand: Demand,
    placement: &'a Placement,
    volumes: Vec<&'a Volume>,
    suiting: OnceCell<Vec<Filter>>,
}

pub struct NodeFilters<'a> {
    snapshot: &'a Snapshot,
    pub nodes: Nodes<'a>,
    pub resources: NodeResources<'a>,
    /// By the addresses of the needs and the volumes.
    requests: Memo<(usize, Vec<usize>), Request<'a>>,
    selected: Memo<&'a NodeSelector, NodeSet>,
    tolerated: Memo<&'a [Toleration], NodeSet>,
    /// By resource and amount.
    with_room: Memo<(usize, u64), NodeSet>,
}

impl<'a> NodeFilters<'a> {
    /// The nodes, as yet without pods.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (requests, selected, tolerated, with_room) = Default::default();
        Self {
            snapshot,
            nodes: Nodes::new(snapshot),
            resources: NodeResources::new(snapshot),
            requests,
            selected,
            tolerated,
            with_room,
        }
    }

    /// Takes a pod's room on its node, if it has one, and returns what it asks for.
    pub fn add_pod(&mut self, pod: &'a PodInfo, node: Option<usize>) -> Rc<Request<'a>> {
        let volumes: Vec<_> = pod.claims.iter().filter_map(|claim| self.snapshot.volume(claim)).collect();
        let addresses = volumes.iter().map(|volume| ptr::from_ref(*volume).addr()).collect();
        let request = self.requests.get(&(ptr::from_ref(&*pod.needs).addr(), addresses), || Request {
            demand: self.resources.demand(&pod.needs, &volumes),
            placement: &pod.needs.placement,
            volumes,
            suiting: OnceCell::new(),
        });
        if let Some(node) = node {
            self.resources.take(&request.demand, node);
        }
        request
    }

    /// What a node must pass to take a pod now.
    pub fn required(&self, request: &Request<'a>) -> impl Iterator<Item = Filter> {
        let with_room = request.demand.iter().map(|key @ &(resource, amount)| {
            let nodes = self.with_room.get(key, || self.nodes.filter(|it| self.resources.free[resource][it] >= amount));
            (nodes, "no other node that suits it has room for it")
        });
        self.suiting(request).chain(with_room)
    }

    /// What a node must pass to take a pod, however much room it has.
    pub fn suiting(&self, request: &Request<'a>) -> impl Iterator<Item = Filter> {
        let filters = request.suiting.get_or_init(|| {
            let selectors = request.placement.selectors.iter();
            (selectors.map(|it| (self.selected(it), "no other node matches its node selector or affinity")))
                .chain([(self.tolerated(request.placement), "it does not tolerate the taints of the other nodes")])
                .chain(self.reaching(request).map(|it| (it, "no other node that suits it can reach its volumes")))
                .collect()
        });
        filters.iter().cloned()
    }

    /// The sets that a node must be in to reach a pod's volumes.
    pub fn reaching(&self, request: &Request<'a>) -> impl Iterator<Item = Rc<NodeSet>> {
        request.volumes.iter().flat_map(|volume| &volume.selectors).map(|selector| self.selected(selector))
    }

    pub fn tolerated(&self, placement: &'a Placement) -> Rc<NodeSet> {
        self.tolerated.get(&placement.tolerations.as_slice(), || {
            self.nodes.filter(|node| self.nodes.all[node].1.taints.iter().all(|taint| placement.tolerates(taint)))
        })
    }

    pub fn selected(&self, selector: &'a NodeSelector) -> Rc<NodeSet> {
        self.selected.get(&selector, || node_affinity::select(&self.nodes, selector))
    }
}

/// The `schedulable` nodes that pass all of these, or why none does.
pub fn passing(schedulable: &NodeSet, filters: impl Iterator<Item = Filter>) -> Result<NodeSet, &'static str> {
    let mut nodes = Some(schedulable.clone()).filter(|nodes| !nodes.is_clear()).ok_or("no other node takes pods")?;
    for (filter, why) in filters {
        nodes.intersect_with(&filter);
        if nodes.is_clear() {
            return Err(why);
        }
    }
    Ok(nodes)
}
