//! The filters that look at a node alone, whichever pods it runs.
//!
//! Most pods ask what others have asked before, so every set of nodes is worked out once.

use std::rc::Rc;

use super::{
    node_affinity,
    node_resources::{Demand, NodeResources},
    topology::{NodeSet, Nodes},
};
use crate::{NodeSelector, Placement, PodInfo, Snapshot, Toleration, memo::Memo};

pub struct NodeFilters<'a> {
    snapshot: &'a Snapshot,
    pub nodes: Nodes<'a>,
    pub resources: NodeResources<'a>,
    selected: Memo<&'a NodeSelector, NodeSet>,
    tolerated: Memo<&'a [Toleration], NodeSet>,
    with_room: Memo<Demand, NodeSet>,
}

impl<'a> NodeFilters<'a> {
    /// The nodes, as yet without pods.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (selected, tolerated, with_room) = Default::default();
        Self {
            snapshot,
            nodes: Nodes::new(snapshot),
            resources: NodeResources::new(snapshot),
            selected,
            tolerated,
            with_room,
        }
    }

    /// The sets that a node must be in to suit a pod, each with what is wrong if that leaves none.
    pub fn required(&self, pod: &'a PodInfo, demand: &Demand) -> Vec<(Rc<NodeSet>, &'static str)> {
        let placement = &pod.needs.placement;
        let with_room = self.with_room.get(demand, || self.nodes.filter(|node| self.resources.fits(demand, node)));
        let selectors = placement.selectors.iter();
        (selectors.map(|it| (self.selected(it), "no other node matches its node selector or affinity")))
            .chain([(self.tolerated(placement), "it does not tolerate the taints of the other nodes")])
            .chain(self.reaching(pod).map(|it| (it, "no other node that suits it can reach its volumes")))
            .chain([(with_room, "no other node that suits it has room for it")])
            .collect()
    }

    /// The sets that a node must be in to reach a pod's volumes.
    pub fn reaching(&self, pod: &'a PodInfo) -> impl Iterator<Item = Rc<NodeSet>> {
        let volumes = pod.claims.iter().filter_map(|claim| self.snapshot.volume(claim));
        volumes.flat_map(|volume| &volume.selectors).map(|selector| self.selected(selector))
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
