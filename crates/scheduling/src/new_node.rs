//! Whether one new node could hold all the pods of some others, going by node filters and sums alone.
//!
//! That is quick enough to ask of every node and template. [`Simulation::replacing`] then has the last word.

use std::sync::Arc;

use crate::{Simulation, filters::topology::NodeSet};

/// The pods that must move if one node goes.
pub struct MovingPods {
    /// What they take in all, by resource.
    total: Vec<u64>,
    /// The nodes that suit each of them.
    suitable: NodeSet,
}

/// A node that may turn out as any of some templates, and the room that it is sure to have left.
#[derive(Clone)]
pub struct NewNode {
    templates: Arc<[usize]>,
    /// By resource.
    free: Vec<u64>,
}

impl MovingPods {
    /// Those of each of these nodes.
    pub fn of<'a>(simulation: &Simulation<'_>, nodes: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let filters = simulation.filters();
        let all = filters.nodes.filter(|_| true);
        let of_node = |node| {
            let mut pods = Self { total: vec![0; filters.resources.free.len()], suitable: all.clone() };
            for pod in simulation.pods_on(node).iter().filter(|pod| pod.info.gets_replaced()) {
                for (nodes, _) in filters.suiting(&pod.request) {
                    pods.suitable.intersect_with(&nodes);
                }
                for &(resource, amount) in &pod.request.demand {
                    pods.total[resource] = pods.total[resource].saturating_add(amount);
                }
            }
            pods
        };
        nodes.map(of_node).collect()
    }
}

impl NewNode {
    /// An empty one. The names are those that [`NodeTemplate::add_to`](crate::NodeTemplate::add_to) gave.
    pub fn new(simulation: &Simulation<'_>, templates: &[Arc<str>]) -> Self {
        let filters = simulation.filters();
        let templates: Arc<[_]> = templates.iter().filter_map(|name| filters.nodes.number(name)).collect();
        let least = |by_node: &Vec<u64>| templates.iter().map(|node| by_node[*node]).min().unwrap_or_default();
        Self { free: filters.resources.free.iter().map(least).collect(), templates }
    }

    /// Whether it suits these pods, and has room left for them all.
    pub fn has_room_for(&self, pods: &MovingPods) -> bool {
        self.free.iter().zip(&pods.total).all(|(free, total)| total <= free)
            && self.templates.iter().all(|node| pods.suitable.contains(*node))
    }

    /// Takes their room.
    pub fn add(&mut self, pods: &MovingPods) {
        self.free.iter_mut().zip(&pods.total).for_each(|(free, total)| *free = free.saturating_sub(*total));
    }
}
