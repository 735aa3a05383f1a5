//! Instances and pods, and all that moves them but vacate: `ReplicaSets`, the scheduler and the outside scaler.

use std::collections::BTreeMap;

use vacate_core::{DisruptionReason, InstanceId, Phase};

use super::{
    groups::{GROUPS, Resources, Scaler, ZONES, fits, minus},
    world::App,
};

/// Since the run began.
pub type Seconds = i32;
pub const HOUR: Seconds = 3600;
/// From a launch to a Ready node.
const BOOT: Seconds = 90;
/// From the call that terminates an instance until it is gone, and no longer billed.
const SHUTDOWN: Seconds = 60;

pub struct Cluster<'a> {
    pub apps: &'a [App],
    pub now: Seconds,
    /// By a number that is never used again.
    pub instances: BTreeMap<usize, Instance>,
    /// By app, the oldest first.
    pub pods: Vec<Vec<Pod>>,
    scaler: Scaler,
    launches: usize,
}

pub struct Instance {
    pub id: InstanceId,
    pub group: usize,
    pub zone: usize,
    pub launched: Seconds,
    pub removal: Option<Removal>,
    pub terminated: Option<Seconds>,
}

#[derive(Clone, Copy)]
pub struct Removal {
    pub why: DisruptionReason,
    pub admitted: Seconds,
    pub phase: Phase,
    pub since: Seconds,
}

#[derive(Clone, Default)]
pub struct Pod {
    pub node: Option<usize>,
    /// When each of those that it stands in for was evicted.
    pub evictions: Vec<Seconds>,
}

impl Instance {
    pub fn is_ready(&self, now: Seconds) -> bool {
        self.launched + BOOT <= now
    }
}

impl<'a> Cluster<'a> {
    /// One that the scaler has sized for these replicas a day ago.
    pub fn new(apps: &'a [App], replicas: &[u32], scaler: Scaler) -> Self {
        let pods = vec![Vec::new(); apps.len()];
        let mut cluster = Self { apps, now: -24 * HOUR, instances: BTreeMap::new(), pods, scaler, launches: 0 };
        while cluster.now == -24 * HOUR || cluster.on(None).next().is_some() {
            cluster.advance(cluster.now + BOOT, replicas);
        }
        cluster
    }

    pub fn advance(&mut self, now: Seconds, replicas: &[u32]) {
        self.now = now;
        self.instances.retain(|_, it| it.terminated.is_none_or(|time| time + SHUTDOWN > now));
        for (pods, replicas) in self.pods.iter_mut().zip(replicas) {
            scale(pods, *replicas as usize);
        }
        if self.on(None).next().is_some() {
            self.schedule();
            self.scale_up();
        }
    }

    /// The apps of a node's pods, or of the Pending ones.
    pub fn on(&self, node: Option<usize>) -> impl Iterator<Item = usize> {
        let apps = self.pods.iter().enumerate();
        apps.flat_map(move |(app, pods)| pods.iter().filter(move |pod| pod.node == node).map(move |_| app))
    }

    pub fn launch(&mut self, group: usize, zone: usize) -> usize {
        self.launches += 1;
        let id = InstanceId::parse(&format!("i-{:017x}", self.launches)).expect("the id is well-formed");
        let instance = Instance { id, group, zone, launched: self.now, removal: None, terminated: None };
        self.instances.insert(self.launches, instance);
        self.launches
    }

    /// Returns the pods that take the place of the node's.
    pub fn evict(&mut self, node: usize) -> Vec<Pod> {
        let mut successors = Vec::new();
        for pods in &mut self.pods {
            let mut evicted: Vec<_> = pods.extract_if(.., |pod| pod.node == Some(node)).collect();
            for pod in &mut evicted {
                pod.node = None;
                pod.evictions.push(self.now);
            }
            pods.extend_from_slice(&evicted);
            successors.append(&mut evicted);
        }
        successors
    }

    /// The room on the untainted nodes that are Ready, or else on those that will be.
    fn room(&self, is_ready: bool) -> Vec<(usize, Resources)> {
        let nodes = self.instances.iter().filter(|(_, it)| it.removal.is_none() && it.is_ready(self.now) == is_ready);
        let left = |node, room| self.on(Some(node)).map(|app| self.apps[app].requests).fold(room, minus);
        nodes.map(|(node, instance)| (*node, left(*node, GROUPS[instance.group].room()))).collect()
    }

    fn suits(&self, app: usize, (node, room): (usize, Resources)) -> bool {
        fits(self.apps[app].requests, room) && self.apps[app].may_use(&GROUPS[self.instances[&node].group])
    }

    /// As `LeastAllocated` does: each pod goes where it leaves the largest share of CPU and memory free.
    fn schedule(&mut self) {
        let mut nodes = self.room(true);
        for app in self.on(None).collect::<Vec<_>>() {
            let requests = self.apps[app].requests;
            let score = |(node, room): (usize, Resources)| {
                let (left, all) = (minus(room, requests), GROUPS[self.instances[&node].group].allocatable());
                left[0] * 1000 / all[0] + left[1] * 1000 / all[1]
            };
            let best = nodes.iter_mut().filter(|it| self.suits(app, **it)).max_by_key(|it| score(**it));
            if let Some(((node, room), pod)) = best.zip(self.pods[app].iter_mut().find(|pod| pod.node.is_none())) {
                (pod.node, *room) = (Some(*node), minus(*room, requests));
            }
        }
    }

    /// Launches for the Pending pods that no starting node has room for.
    fn scale_up(&mut self) {
        let (mut coming, mut pending) = (self.room(false), self.on(None).collect::<Vec<_>>());
        pending.sort_by_key(|app| std::cmp::Reverse(self.apps[*app].requests));
        for app in pending {
            let at = coming.iter().position(|it| self.suits(app, *it)).unwrap_or_else(|| {
                let group = self.scaler.groups.iter().find(|it| self.apps[app].may_use(&GROUPS[**it]));
                let group = *group.expect("any pod may use an on-demand group");
                let members = || self.instances.values().filter(|it| it.group == group && it.terminated.is_none());
                // A group launches where it has the fewest instances.
                let zone = (0..ZONES.len()).min_by_key(|zone| members().filter(|it| it.zone == *zone).count());
                coming.push((self.launch(group, zone.unwrap_or_default()), GROUPS[group].room()));
                coming.len() - 1
            });
            coming[at].1 = minus(coming[at].1, self.apps[app].requests);
        }
    }
}

/// A `ReplicaSet` deletes Pending pods first, then those that share a node with the most others, then the newest.
fn scale(pods: &mut Vec<Pod>, replicas: usize) {
    while pods.len() > replicas {
        let rank = |pod: &Pod| (pod.node.is_none(), pods.iter().filter(|other| other.node == pod.node).count());
        let last = (0..pods.len()).max_by_key(|at| rank(&pods[*at]));
        pods.remove(last.unwrap_or_default());
    }
    pods.resize_with(replicas, Pod::default);
}
