//! Which pods must move if some nodes go, and whether each is sure of a place.

use std::{cmp::Reverse, ops::Range, rc::Rc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    PodInfo, Progress, Role, Snapshot,
    filters::{
        contention::{Blockers, Contention},
        inter_pod_affinity::{InterPodFilters, PreFilterState, Removal, StateKey},
        matching_pods::PodIndex,
        node::{NodeFilters, Request, passing},
        topology::{NodeSet, TopologyKey},
    },
    memo::Memo,
};

/// Answers questions about removing nodes from one [`Snapshot`].
pub struct Simulation<'a> {
    snapshot: &'a Snapshot,
    filters: NodeFilters<'a>,
    inter_pod: InterPodFilters<'a>,
    pods: Vec<Pod<'a>>,
    /// By node, its part of `pods`.
    pods_by_node: Vec<Range<usize>>,
    leaving: NodeSet,
    /// The nodes that take pods.
    schedulable: NodeSet,
    /// That of the pods that move even if no further node goes.
    contention: Contention,
    /// Those of them that are owed a place, or why nobody can tell whether they will find one.
    queue: Result<Queue, String>,
    /// One of each kind of the pending pods that no node has room for.
    refused: Vec<usize>,
}

/// The pods that need a place anyway. Checking thousands of them again for each of thousands of nodes would take
/// minutes, so those that are safe whichever one node goes are set aside.
#[derive(Default)]
struct Queue {
    pods: Vec<usize>,
    /// By set of matching pods, those whose places depend on it.
    concerned: FxHashMap<usize, Vec<usize>>,
    /// By resource, the most that can be on the move if one node goes.
    ceilings: Vec<u64>,
    risks: Memo<Contention, Risks>,
}

/// Which pods are safe under one contention, whichever one node goes.
struct Risks {
    /// Those of the queue that are not, even if that node has none of the pods that concern them.
    queued: Vec<usize>,
    /// For the pods that a node's going affects: by the address of their request, and by what other pods then mean for
    /// them. A proof takes longer the more pods move, so replicas on like nodes share one.
    is_safe: Memo<(usize, StateKey), bool>,
}

pub(super) struct Pod<'a> {
    pub name: &'a str,
    pub node: &'a str,
    pub info: &'a PodInfo,
    pub class: usize,
    pub request: Rc<Request<'a>>,
}

/// The cluster once some nodes go.
pub(super) struct Change {
    pub schedulable: NodeSet,
    pub contention: Contention,
    pub removal: Removal,
}

/// The numbers of the pods that have no node, or none that stays.
pub(super) struct Unplaced {
    pub pending: Range<usize>,
    pub displaced: Vec<usize>,
}

impl<'a> Simulation<'a> {
    /// Prepares for questions about removing nodes. Pending pods and those of `leaving` nodes need room too, except
    /// for a pending pod that fits nowhere even now. Only Ready, schedulable nodes that are not leaving take pods.
    pub fn new(snapshot: &'a Snapshot, leaving: &[&str]) -> Self {
        let (mut simulation, unplaced) = Self::at_rest(snapshot, leaving, |_| true);
        let owed = simulation.set_moving(unplaced);
        let mut pods = owed.iter().map(|pod| &simulation.pods[*pod]);
        simulation.queue = match pods.find_map(|pod| snapshot.unmodelled(pod.name, pod.info)) {
            Some(why) => Err(format!("{why}, and is waiting for a node")),
            None => Ok(simulation.queue_of(simulation.distinct(owed))),
        };
        simulation
    }

    /// One in which no pod moves yet, and a pod exists only if it `counts`.
    pub(super) fn at_rest(
        snapshot: &'a Snapshot,
        leaving: &[&str],
        counts: impl Fn(&PodInfo) -> bool,
    ) -> (Self, Unplaced) {
        let (mut filters, mut index, mut pods) = (NodeFilters::new(snapshot), PodIndex::default(), Vec::new());
        let names: FxHashSet<_> = leaving.iter().collect();
        let leaving = filters.nodes.filter(|node| names.contains(&filters.nodes.all[node].0));
        let schedulable = filters.nodes.filter(|node| filters.nodes.all[node].1.takes_pods && !leaving.contains(node));
        let mut add = |node_name: &'a str, node: Option<usize>| {
            let start = pods.len();
            pods.extend(snapshot.pods_on(node_name).filter(|(_, info)| counts(info)).map(|(name, info)| Pod {
                name,
                node: node_name,
                info,
                class: index.add(info, node),
                request: filters.add_pod(info, node),
            }));
            start..pods.len()
        };
        let nodes = snapshot.nodes.keys().enumerate();
        let pods_by_node: Vec<_> =
            nodes.map(|(node, name)| add(name, (!leaving.contains(node)).then_some(node))).collect();
        let pending = add(Snapshot::PENDING, None);
        // The pods of a deleted Node are about to be deleted too, and replaced.
        let deleted =
            snapshot.pods.keys().filter(|name| &***name != Snapshot::PENDING && !snapshot.nodes.contains_key(*name));
        let mut displaced: Vec<_> = deleted.flat_map(|name| add(name, None)).collect();
        displaced.extend(leaving.ones().flat_map(|node| pods_by_node[node].clone()));
        index.match_classes(snapshot);
        let (inter_pod, contention) =
            (InterPodFilters::new(index, leaving.clone()), Contention::new(filters.resources.free.len()));
        let (queue, refused) = (Ok(Queue::default()), Vec::new());
        let simulation =
            Self { snapshot, filters, inter_pod, pods, pods_by_node, leaving, schedulable, contention, queue, refused };
        (simulation, Unplaced { pending, displaced })
    }

    pub(super) fn pod(&self, number: usize) -> &Pod<'a> {
        &self.pods[number]
    }

    pub(super) fn pods_on(&self, node: &str) -> &[Pod<'a>] {
        self.filters.nodes.number(node).map_or(&[], |node| &self.pods[self.pods_by_node[node].clone()])
    }

    pub(super) fn filters(&self) -> &NodeFilters<'a> {
        &self.filters
    }

    pub(super) fn inter_pod(&self) -> &InterPodFilters<'a> {
        &self.inter_pod
    }

    /// Puts the pods that move anyway under way, and returns those that are owed a place.
    pub(super) fn set_moving(&mut self, Unplaced { pending, displaced }: Unplaced) -> Vec<usize> {
        let (mut owed, mut others, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for number in pending.filter(|pod| !self.pods[*pod].info.is_terminating()) {
            let pod = &self.pods[number];
            let is_unmodelled = self.snapshot.unmodelled(pod.name, pod.info).is_some();
            match self.suitable(pod, &self.schedulable) {
                _ if pod.info.progress == Progress::Nominated => others.push(number),
                _ if matches!(pod.info.progress, Progress::Refused | Progress::Gated) && is_unmodelled => {}
                Err(_) => refused.push(number),
                Ok(nodes) if pod.info.role != Role::Fixture && self.is_admitted(pod, &nodes) => owed.push(number),
                // It has room, and the pods that keep it out may be among those that move.
                Ok(_) => others.push(number),
            }
        }
        for number in displaced {
            let Pod { info, class, .. } = self.pods[number];
            if info.gets_replaced() {
                owed.push(number);
            } else if !info.is_terminating() {
                self.inter_pod.add_unplaced(class);
            }
        }
        for pod in owed.iter().chain(&others).map(|pod| &self.pods[*pod]) {
            self.contention.add(&pod.request.demand);
            self.inter_pod.add_unplaced(pod.class);
        }
        self.refused = self.distinct(refused);
        owed
    }

    /// Whether these pods, which are under way, and the `released` ones are all sure of a place once those set out too.
    pub(super) fn are_sure(&self, moving: &[usize], released: &[usize]) -> bool {
        let (mut contention, mut removal) = (self.contention.clone(), Removal::default());
        for pod in released.iter().map(|pod| &self.pods[*pod]) {
            contention.add(&pod.request.demand);
            removal.add_unplaced(&self.inter_pod.index.classes[pod.class]);
        }
        let kinds = self.distinct([moving, released].concat());
        kinds.iter().all(|pod| self.check(&self.pods[*pod], &self.schedulable, &contention, &removal, None).is_ok())
    }

    fn queue_of(&self, pods: Vec<usize>) -> Queue {
        let mut concerned = FxHashMap::<_, Vec<_>>::default();
        for &pod in &pods {
            for set in self.inter_pod.index.classes[self.pods[pod].class].concerns() {
                concerned.entry(set).or_default().push(pod);
            }
        }
        let base = self.contention.totals();
        let mut ceilings = base.clone();
        for range in &self.pods_by_node {
            let mut totals = base.clone();
            for &(resource, amount) in self.pods[range.clone()].iter().flat_map(|pod| &pod.request.demand) {
                totals[resource] = totals[resource].saturating_add(amount);
                ceilings[resource] = ceilings[resource].max(totals[resource]);
            }
        }
        Queue { pods, concerned, ceilings, risks: Memo::default() }
    }

    /// Whether every pod is sure of a place if these nodes go too; if not, which pod is not, and why. They may be
    /// cordoned already. No answer depends on an earlier question.
    pub fn without(&mut self, nodes: &[&str]) -> Result<(), String> {
        let (change, mut moving) = self.remove(nodes)?;
        let queue = self.queue.as_ref()?;
        if change.removal.nodes.len() > 1 || queue.pods.is_empty() {
            moving.extend(&queue.pods);
            return self.check_all(self.distinct(moving), &change);
        }
        self.check_all(self.at_risk(moving, queue, &change), &change)
    }

    /// Whether the pods of these nodes are sure of a place if they go, and a template's node comes. The pods that move
    /// anyway compete with them, but are not asked about.
    pub fn replacing(&self, nodes: &[&str], template: Option<&str>) -> Result<(), String> {
        let (mut change, moving) = self.remove(nodes)?;
        change.removal.added = template.and_then(|name| self.filters.nodes.number(name));
        change.schedulable.extend(change.removal.added);
        let mut refused = self.refused.iter().map(|pod| &self.pods[*pod]);
        match refused.find(|pod| self.suitable(pod, &change.schedulable).is_ok()) {
            Some(pod) => Err(format!("pod {} is pending, and would take the new node first", pod.name)),
            None => self.check_all(self.distinct(moving), &change),
        }
    }

    /// Like [`Self::lose`], unless a node is unknown or has a pod that keeps it.
    fn remove(&self, nodes: &[&str]) -> Result<(Change, Vec<usize>), String> {
        for name in nodes {
            let node = self.filters.nodes.number(name).ok_or_else(|| format!("node {name} is not known"))?;
            let mut pods = self.pods_on(name).iter().filter(|_| !self.leaving.contains(node));
            pods.find_map(|pod| self.snapshot.why_unmovable(name, pod.name, pod.info)).map_or(Ok(()), Err)?;
        }
        Ok(self.lose(nodes))
    }

    /// Also returns the pods that must move.
    pub(super) fn lose(&self, nodes: &[&str]) -> (Change, Vec<usize>) {
        let (mut schedulable, mut contention) = (self.schedulable.clone(), self.contention.clone());
        let (mut removal, mut moving) = (Removal::default(), Vec::new());
        for node in nodes.iter().filter_map(|name| self.filters.nodes.number(name)) {
            if self.leaving.contains(node) || removal.nodes.contains(&node) {
                continue;
            }
            schedulable.remove(node);
            removal.nodes.push(node);
            for number in self.pods_by_node[node].clone() {
                let pod = &self.pods[number];
                removal.add(&self.inter_pod.index.classes[pod.class], node, pod.info);
                if pod.info.gets_replaced() {
                    contention.add(&pod.request.demand);
                    moving.push(number);
                }
            }
        }
        (Change { schedulable, contention, removal }, moving)
    }

    fn check_all(&self, pods: impl IntoIterator<Item = usize>, change: &Change) -> Result<(), String> {
        pods.into_iter().map(|pod| &self.pods[pod]).try_for_each(|pod| {
            let outcome = self.check(pod, &change.schedulable, &change.contention, &change.removal, None);
            outcome.map_err(|why| format!("pod {} may find no node: {why}", pod.name))
        })
    }

    /// The [distinct](Self::distinct) pods that one node's going could leave without a place, of those that it
    /// `displaced` and those of the queue.
    fn at_risk(&self, mut displaced: Vec<usize>, queue: &Queue, change: &Change) -> impl Iterator<Item = usize> {
        let Change { schedulable, contention, removal } = change;
        let worst = contention.with_totals(&queue.ceilings);
        let risks = queue.risks.get(&worst, || {
            let mut queued = queue.pods.clone();
            queued.retain(|pod| !self.can_spare_a_node(*pod, &self.schedulable, &worst, &Removal::default()));
            Risks { queued, is_safe: Memo::default() }
        });
        let concerned = removal.sets().filter_map(|set| queue.concerned.get(&set)).flatten();
        displaced.extend(concerned.chain(&risks.queued));
        self.distinct(displaced).into_iter().filter(move |&number| {
            let pod = &self.pods[number];
            let key = (Rc::as_ptr(&pod.request).addr(), self.pre_filter(pod, removal).key());
            !*risks.is_safe.get(&key, || self.can_spare_a_node(number, schedulable, &worst, removal))
        })
    }

    /// Whether a pod is sure of a place even if any one of the `schedulable` nodes is taken from it.
    fn can_spare_a_node(&self, pod: usize, schedulable: &NodeSet, contention: &Contention, removal: &Removal) -> bool {
        let any_node = Blockers { topology: self.filters.nodes.topology(TopologyKey::Name), domains: 1 };
        self.check(&self.pods[pod], schedulable, contention, removal, Some(any_node)).is_ok()
    }

    /// One of each kind, with the largest first, as those are the likeliest to find no place.
    pub(super) fn distinct(&self, mut pods: Vec<usize>) -> Vec<usize> {
        let kind =
            |pod: usize| (Reverse(&self.pods[pod].request.demand), self.pods[pod].class, &self.pods[pod].info.claims);
        pods.sort_by_key(|pod| kind(*pod));
        pods.dedup_by_key(|pod| kind(*pod));
        pods
    }

    pub(super) fn check(
        &self,
        pod: &Pod<'a>,
        schedulable: &NodeSet,
        contention: &Contention,
        removal: &Removal,
        loss: Option<Blockers<'a>>,
    ) -> Result<(), &'static str> {
        let nodes = self.suitable(pod, schedulable)?;
        let mut state = self.pre_filter(pod, removal);
        state.loss = loss;
        let free = &self.filters.resources.free;
        if state
            .is_sure_of(&nodes, |nodes, blockers| contention.leaves_room(&pod.request.demand, free, nodes, blockers))
        {
            Ok(())
        } else if nodes.ones().any(|node| state.admits(node)) {
            Err("the other pods that move could take every place that it has")
        } else {
            Err("host ports, pod affinity, anti-affinity or topology spread keep it off every node with room")
        }
    }

    /// The `schedulable` nodes that would take a pod now, were it not for other pods.
    pub(super) fn suitable(&self, pod: &Pod<'a>, schedulable: &NodeSet) -> Result<NodeSet, &'static str> {
        passing(schedulable, self.filters.required(&pod.request))
    }

    fn pre_filter(&self, pod: &Pod<'a>, removal: &Removal) -> PreFilterState<'a> {
        self.inter_pod.pre_filter(&self.filters, &self.inter_pod.index.classes[pod.class], removal)
    }

    fn is_admitted(&self, pod: &Pod<'a>, nodes: &NodeSet) -> bool {
        let state = self.pre_filter(pod, &Removal::default());
        nodes.ones().any(|node| state.admits(node))
    }
}
