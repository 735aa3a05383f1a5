//! Trying pods on nodes that do not exist yet.
//!
//! This is an estimate, and errs towards a fit: it packs the pods itself, and of the rules about other pods it knows only
//! that some replicas avoid each other.

use rustc_hash::FxHashMap;

use crate::{
    NodeTemplate, PodInfo, Snapshot, Table, UnplacedPod,
    filters::{
        node::{NodeFilters, Request},
        node_resources::Demand,
        topology::NodeSet,
    },
    template::{HOSTNAME, ZONE, label},
};

/// Nodes that are coming, or could be had.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UpcomingNodes {
    /// What each may be, as lists by preference. Within a list, a pod prefers the zone that it comes from.
    pub choices: Vec<Vec<NodeTemplate>>,
    /// How many there are.
    pub count: usize,
}

/// Where pods could go among some [`UpcomingNodes`].
pub struct Packing {
    /// For each pod, the index of those that take it.
    pub places: Vec<Option<usize>>,
    /// The nodes that take pods.
    pub nodes: Vec<Choice>,
}

/// One of the templates.
#[derive(Clone, Copy)]
pub struct Choice {
    /// The index of its [`UpcomingNodes`].
    pub source: usize,
    /// That of its list there.
    pub list: usize,
    /// Its place in the list.
    pub at: usize,
}

/// A node that has been given pods.
struct Filled<'a> {
    template: usize,
    used: FxHashMap<usize, u64>,
    pods: Vec<&'a PodInfo>,
}

impl Packing {
    /// Puts each pod on the first node that has room, and takes a further node from the first that would suit it.
    pub fn new(snapshot: &Snapshot, pods: &[UnplacedPod<'_>], upcoming: &[UpcomingNodes]) -> Self {
        let mut templates = Vec::new();
        for (source, nodes) in upcoming.iter().enumerate().filter(|(_, nodes)| nodes.count > 0) {
            for (list, choices) in nodes.choices.iter().enumerate() {
                templates
                    .extend(choices.iter().enumerate().map(|(at, template)| (Choice { source, list, at }, template)));
            }
        }
        let mut imagined = Snapshot { nodes: Table::default(), pods: Table::default(), ..snapshot.clone() };
        for (_, template) in &templates {
            template.add_to(&mut imagined, snapshot);
        }
        let mut filters = NodeFilters::new(&imagined);
        let unknown = filters.nodes.filter(|node| filters.nodes.all[node].1.allocatable.is_empty());

        // Those with volumes first, or others could fill their zones' nodes. Then node by node, since the pods of one are
        // known to fit on its like.
        let mut order: Vec<_> = (0..pods.len()).collect();
        order.sort_by_key(|at| (pods[*at].node == Snapshot::PENDING, pods[*at].info.claims.is_empty(), pods[*at].node));
        let mut left: Vec<_> = upcoming.iter().map(|nodes| nodes.count).collect();
        let (mut places, mut filled) = (vec![None; pods.len()], Vec::<Filled<'_>>::new());
        for at in order {
            let pod = &pods[at];
            let request = filters.add_pod(pod.info, None);
            let suitable = suitable(&filters, &unknown, pod, &request);
            let found = filled
                .iter()
                .position(|node| suitable.contains(node.template) && node.takes(pod.info, &request.demand, &filters));
            let found = found.or_else(|| {
                let origin = snapshot.nodes.get(pod.node).and_then(|node| label(node, ZONE));
                let template = suitable.ones().filter(|it| left[templates[*it].0.source] > 0).min_by_key(|it| {
                    let (Choice { source, list, .. }, template) = templates[*it];
                    (source, list, origin != Some(&template.zone))
                })?;
                left[templates[template].0.source] -= 1;
                filled.push(Filled { template, used: FxHashMap::default(), pods: Vec::new() });
                Some(filled.len() - 1)
            });
            if let Some(node) = found.map(|node| &mut filled[node]) {
                node.add(pod.info, &request.demand);
                places[at] = Some(templates[node.template].0.source);
            }
        }
        Self { places, nodes: filled.iter().map(|node| templates[node.template].0).collect() }
    }
}

impl<'a> Filled<'a> {
    fn takes(&self, pod: &PodInfo, demand: &Demand, filters: &NodeFilters<'_>) -> bool {
        let avoids_its_like =
            !pod.needs.ports.is_empty() || pod.needs.anti_affinity.iter().any(|term| term.topology_key == HOSTNAME);
        let has_room = |(resource, amount): &(usize, u64)| {
            amount.saturating_add(*self.used.get(resource).unwrap_or(&0))
                <= filters.resources.free[*resource][self.template]
        };
        demand.iter().all(has_room) && !(avoids_its_like && self.pods.iter().any(|other| other.needs == pod.needs))
    }

    fn add(&mut self, pod: &'a PodInfo, demand: &Demand) {
        self.pods.push(pod);
        for (resource, amount) in demand {
            let used = self.used.entry(*resource).or_default();
            *used = used.saturating_add(*amount);
        }
    }
}

/// The templates whose nodes would take the pod while they are empty.
fn suitable<'a>(filters: &NodeFilters<'a>, unknown: &NodeSet, pod: &UnplacedPod<'a>, request: &Request<'a>) -> NodeSet {
    let mut suitable = filters.nodes.filter(|_| true);
    filters.required(request).for_each(|(nodes, _)| suitable.intersect_with(&nodes));
    // A pending pod has nothing to lose by a guess.
    if pod.node == Snapshot::PENDING {
        let known = filters.reaching(request).chain([filters.tolerated(&pod.info.needs.placement)]);
        suitable.union_with(&known.fold(unknown.clone(), |all, nodes| &all & &nodes));
    }
    suitable
}
