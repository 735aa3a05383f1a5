//! Which pods must move if some nodes go, and whether each is sure of a place.

use std::{cmp::Reverse, ops::Range};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    PodInfo, Progress, Role, Snapshot,
    crowds::Crowds,
    memo::Memo,
    neighbours::{Neighbours, Upheaval},
    pressure::{Pressure, Rivals},
    terrain::{Demand, Key, Nodes, Terrain},
};

/// Answers questions about removing nodes from one [`Snapshot`].
pub struct Simulation<'a> {
    layout: &'a Snapshot,
    terrain: Terrain<'a>,
    neighbours: Neighbours<'a>,
    pods: Vec<Pod<'a>>,
    /// By node, its part of `pods`.
    residents: Vec<Range<usize>>,
    leaving: Nodes,
    /// The nodes that take pods.
    hosts: Nodes,
    /// That of the pods that move even if no further node goes.
    pressure: Pressure,
    /// Those of them that are owed a place, or why nobody can tell whether they will find one.
    queue: Result<Queue, String>,
}

/// The pods that need a place anyway. Checking thousands of them again for each of thousands of nodes would take
/// minutes, so those that are safe whichever one node goes are set aside.
#[derive(Default)]
struct Queue {
    pods: Vec<usize>,
    /// By crowd, those whose places depend on it.
    concerned: FxHashMap<usize, Vec<usize>>,
    /// By resource, the most that can be on the move if one node goes.
    ceilings: Vec<u64>,
    risks: Memo<Pressure, Risks>,
}

/// Which pods are safe under one pressure, whichever one node goes.
struct Risks {
    /// Those of the queue that are not.
    queued: Vec<usize>,
    /// By family and demand, for other pods that have no volumes and no rules about their neighbours.
    safe_kinds: Memo<(usize, Demand), bool>,
}

struct Pod<'a> {
    name: &'a str,
    tenant: &'a PodInfo,
    family: usize,
    demand: Demand,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(layout: &'a Snapshot, leaving: &[&str]) -> Self {
        let (mut terrain, mut crowds, mut pods) = (Terrain::new(layout), Crowds::default(), Vec::new());
        let names: FxHashSet<_> = leaving.iter().collect();
        let leaving = terrain.filter(|node| names.contains(&terrain.nodes[node].0));
        let hosts = terrain.filter(|node| terrain.nodes[node].1.takes_pods && !leaving.contains(node));
        let mut add = |name: &str, node: Option<usize>| {
            let start = pods.len();
            pods.extend(layout.tenants(name).map(|(name, tenant)| Pod {
                name,
                tenant,
                family: crowds.add(tenant, node),
                demand: terrain.settle(tenant, node),
            }));
            start..pods.len()
        };
        let nodes = layout.nodes.keys().enumerate();
        let residents = nodes.map(|(node, name)| add(name, (!leaving.contains(node)).then_some(node))).collect();
        let pending = add(Snapshot::PENDING, None);
        // The pods of a deleted Node are about to be deleted too, and replaced.
        let deleted =
            layout.pods.keys().filter(|name| &***name != Snapshot::PENDING && !layout.nodes.contains_key(*name));
        let orphans: Vec<_> = deleted.flat_map(|name| add(name, None)).collect();
        crowds.gather(layout);
        let (neighbours, pressure) = (Neighbours::new(crowds, leaving.clone()), Pressure::new(terrain.free.len()));
        let queue = Ok(Queue::default());
        let mut simulation = Self { layout, terrain, neighbours, pods, residents, leaving, hosts, pressure, queue };
        simulation.queue = simulation.set_moving(pending, orphans).map(|owed| simulation.queue_of(owed));
        simulation
    }

    /// Puts the pods that move anyway under way, and returns those that are owed a place.
    fn set_moving(&mut self, pending: Range<usize>, mut displaced: Vec<usize>) -> Result<Vec<usize>, String> {
        let (mut owed, mut others) = (Vec::new(), Vec::new());
        for number in pending.filter(|pod| !self.pods[*pod].tenant.is_terminating()) {
            let pod = &self.pods[number];
            let is_unmodelled = self.layout.unmodelled(pod.name, pod.tenant).is_some();
            match self.suitable(pod, &self.hosts) {
                _ if pod.tenant.progress == Progress::Nominated => others.push(number),
                _ if pod.tenant.progress == Progress::Refused && is_unmodelled => {}
                Err(_) => {}
                Ok(nodes) if pod.tenant.role != Role::Fixture && self.is_admitted(pod, &nodes) => owed.push(number),
                // It has room, and the pods that keep it out may be among those that move.
                Ok(_) => others.push(number),
            }
        }
        displaced.extend(self.leaving.ones().flat_map(|node| self.residents[node].clone()));
        for number in displaced {
            let Pod { tenant, family, .. } = self.pods[number];
            if tenant.comes_back() {
                owed.push(number);
            } else if !tenant.is_terminating() {
                self.neighbours.set_roaming(family);
            }
        }
        for pod in owed.iter().chain(&others).map(|pod| &self.pods[*pod]) {
            self.pressure.add(&pod.demand);
            self.neighbours.set_roaming(pod.family);
        }
        let unmodelled =
            owed.iter().find_map(|pod| self.layout.unmodelled(self.pods[*pod].name, self.pods[*pod].tenant));
        unmodelled.map_or_else(|| Ok(self.distinct(owed)), |why| Err(format!("{why}, and is waiting for a node")))
    }

    fn queue_of(&self, pods: Vec<usize>) -> Queue {
        let mut concerned = FxHashMap::<_, Vec<_>>::default();
        for &pod in &pods {
            for crowd in self.neighbours.crowds.families[self.pods[pod].family].concerns() {
                concerned.entry(crowd).or_default().push(pod);
            }
        }
        let base = self.pressure.totals();
        let mut ceilings = base.clone();
        for residents in &self.residents {
            let mut totals = base.clone();
            for &(resource, amount) in self.pods[residents.clone()].iter().flat_map(|pod| &pod.demand) {
                totals[resource] = totals[resource].saturating_add(amount);
                ceilings[resource] = ceilings[resource].max(totals[resource]);
            }
        }
        Queue { pods, concerned, ceilings, risks: Memo::default() }
    }

    /// Whether every pod is sure of a place if these nodes go too; if not, which pod is not, and why. They may be
    /// cordoned already. No answer depends on an earlier question.
    pub fn without(&mut self, nodes: &[&str]) -> Result<(), String> {
        let (mut hosts, mut pressure) = (self.hosts.clone(), self.pressure.clone());
        let (mut upheaval, mut moving) = (Upheaval::default(), Vec::new());
        for name in nodes {
            let node = self.terrain.number(name).ok_or_else(|| format!("node {name} is not known"))?;
            if self.leaving.contains(node) || upheaval.nodes.contains(&node) {
                continue;
            }
            hosts.remove(node);
            upheaval.nodes.push(node);
            for number in self.residents[node].clone() {
                let pod = &self.pods[number];
                self.layout.anchor(name, pod.name, pod.tenant).map_or(Ok(()), Err)?;
                upheaval.add(&self.neighbours.crowds.families[pod.family], node, pod.tenant);
                if pod.tenant.comes_back() {
                    pressure.add(&pod.demand);
                    moving.push(number);
                }
            }
        }
        let affected = self.affected(moving, self.queue.as_ref()?, &pressure, &upheaval);
        self.distinct(affected).iter().map(|pod| &self.pods[*pod]).try_for_each(|pod| {
            let outcome = self.check(pod, &hosts, &pressure, &upheaval, None);
            outcome.map_err(|why| format!("pod {} may find no node: {why}", pod.name))
        })
    }

    /// The pods that an upheaval could leave without a place, of the `displaced` and those of the queue.
    fn affected(
        &self,
        mut displaced: Vec<usize>,
        queue: &Queue,
        pressure: &Pressure,
        upheaval: &Upheaval,
    ) -> Vec<usize> {
        if upheaval.nodes.len() > 1 || queue.pods.is_empty() {
            displaced.extend(&queue.pods);
            return displaced;
        }
        let worst = pressure.with_totals(&queue.ceilings);
        let is_safe = |pod: &Pod<'a>| {
            let any_node = Rivals { topology: self.terrain.topology(Key::Name), closures: 1 };
            self.check(pod, &self.hosts, &worst, &Upheaval::default(), Some(any_node)).is_ok()
        };
        let risks = queue.risks.get(&worst, || Risks {
            queued: queue.pods.iter().copied().filter(|pod| !is_safe(&self.pods[*pod])).collect(),
            safe_kinds: Memo::default(),
        });
        displaced.retain(|pod| {
            let pod = &self.pods[*pod];
            let family = &self.neighbours.crowds.families[pod.family];
            let is_plain = pod.tenant.claims.is_empty() && family.concerns().next().is_none();
            !(is_plain && *risks.safe_kinds.get(&(pod.family, pod.demand.clone()), || is_safe(pod)))
        });
        let concerned = upheaval.crowds().filter_map(|crowd| queue.concerned.get(&crowd)).flatten();
        displaced.extend(concerned.chain(&risks.queued));
        displaced
    }

    /// One of each kind, with the largest first, as those are the likeliest to find no place.
    fn distinct(&self, mut pods: Vec<usize>) -> Vec<usize> {
        let kind = |pod: usize| (Reverse(&self.pods[pod].demand), self.pods[pod].family, &self.pods[pod].tenant.claims);
        pods.sort_by_key(|pod| kind(*pod));
        pods.dedup_by_key(|pod| kind(*pod));
        pods
    }

    fn check(
        &self,
        pod: &Pod<'a>,
        hosts: &Nodes,
        pressure: &Pressure,
        upheaval: &Upheaval,
        loss: Option<Rivals<'a>>,
    ) -> Result<(), &'static str> {
        let nodes = self.suitable(pod, hosts)?;
        let mut outlook =
            self.neighbours.outlook(&self.terrain, &self.neighbours.crowds.families[pod.family], upheaval);
        outlook.loss = loss;
        if outlook.is_sure_of(&nodes, |nodes, rivals| pressure.spares(&pod.demand, &self.terrain.free, nodes, rivals)) {
            Ok(())
        } else if nodes.ones().any(|node| outlook.admits(node)) {
            Err("the other pods that move could take every place that it has")
        } else {
            Err("host ports, pod affinity, anti-affinity or topology spread keep it off every node with room")
        }
    }

    /// The `hosts` that would take a pod now, were it not for its neighbours.
    fn suitable(&self, pod: &Pod<'a>, hosts: &Nodes) -> Result<Nodes, &'static str> {
        let mut nodes = Some(hosts.clone()).filter(|nodes| !nodes.is_clear()).ok_or("no other node takes pods")?;
        for (filter, why) in self.terrain.filters(pod.tenant, &pod.demand) {
            nodes.intersect_with(&filter);
            if nodes.is_clear() {
                return Err(why);
            }
        }
        Ok(nodes)
    }

    fn is_admitted(&self, pod: &Pod<'a>, nodes: &Nodes) -> bool {
        let family = &self.neighbours.crowds.families[pod.family];
        let outlook = self.neighbours.outlook(&self.terrain, family, &Upheaval::default());
        nodes.ones().any(|node| outlook.admits(node))
    }
}
