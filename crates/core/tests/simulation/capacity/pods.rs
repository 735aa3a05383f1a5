//! Workloads, their controllers and the scheduler.

use std::{rc::Rc, sync::Arc};

use jiff::Timestamp;
use serde_json::json;
use vacate_core::{Owner, Pod, TimeExt, case::Eviction};
use vacate_scheduling::{
    Claim, DisruptionBudget, Identity, Needs, NodeInfo, PodInfo, Progress, Role, Snapshot, Volume,
};

use super::{
    Capacity, World,
    rules::DrainProgress,
    scenario::{GRACE, NODE_CPU, ZONES},
};
use crate::harness::{pick, secs};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

pub struct Workload {
    name: String,
    pub cpu: u64,
    /// That of its volume, if it is a `StatefulSet`.
    pub zone: Option<&'static str>,
    /// It has a `PodDisruptionBudget` with a `maxUnavailable` of one.
    budgeted: bool,
    replicas: usize,
    identity: Arc<Identity>,
    needs: Arc<Needs>,
}

pub struct Replica {
    pub workload: Rc<Workload>,
    pub created: Timestamp,
    pub node: Option<usize>,
    /// The scheduler has found no node for it.
    pub refused: bool,
    ready: bool,
    pub deletion: Option<Timestamp>,
    /// Its controller has made its successor.
    pub succeeded: bool,
    /// Where and when the pod that it replaces was evicted.
    pub evicted: Option<(usize, Timestamp)>,
    pub drain: DrainProgress,
}

impl Replica {
    pub fn suits(&self, zone: &str) -> bool {
        self.workload.zone.is_none_or(|own| own == zone)
    }

    fn info(&self) -> PodInfo {
        let Workload { zone, identity, needs, .. } = &*self.workload;
        PodInfo {
            identity: Arc::clone(identity),
            needs: Arc::clone(needs),
            claims: zone.iter().map(|_| format!("default/{}", self.workload.name)).collect(),
            role: if zone.is_some() { Role::Stateful } else { Role::Replica },
            progress: match self.node {
                _ if self.deletion.is_some() => Progress::Terminating,
                None if self.refused => Progress::Refused,
                None => Progress::New,
                Some(_) if self.ready => Progress::Ready,
                Some(_) => Progress::Unready,
            },
            deletion: self.deletion.map(Box::new),
            protection: None,
            priority: 0,
            deletion_cost: 0,
        }
    }
}

impl Capacity {
    pub fn free_cpu(&self, at: usize) -> u64 {
        NODE_CPU - self.pods.values().filter(|pod| pod.node == Some(at)).map(|pod| pod.workload.cpu).sum::<u64>()
    }

    fn allows_disruption(&self, workload: &Rc<Workload>) -> bool {
        let healthy =
            self.pods.values().filter(|it| Rc::ptr_eq(&it.workload, workload) && it.ready && it.deletion.is_none());
        !workload.budgeted || healthy.count() >= workload.replicas
    }

    pub fn list_pods(&self, at: usize) -> Vec<Pod> {
        let pod = |(uid, pod): (&String, &Replica)| Pod {
            namespace: "default".into(),
            name: uid.clone(),
            uid: uid.clone(),
            node: format!("node-{at}"),
            version: self.version,
            created: pod.created,
            deletion: pod.deletion,
            grace: GRACE,
            owner: Some(Owner { uid: pod.workload.name.clone(), ..Owner::default() }),
            ready: pod.ready,
            ..Pod::default()
        };
        self.pods.iter().filter(|(_, pod)| pod.node == Some(at)).map(pod).collect()
    }

    pub fn cluster(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (machine, node) in self.machines.iter().filter_map(|it| Some((it, it.node.as_ref()?))) {
            let info = NodeInfo {
                is_template: false,
                labels: vec![(ZONE_LABEL.into(), machine.zone.into())],
                taints: node.taints.clone(),
                allocatable: vec![("cpu".into(), NODE_CPU * 1000), ("pods".into(), 110)],
                takes_pods: machine.is_ready() && !node.unschedulable,
            };
            Arc::make_mut(&mut snapshot.nodes).insert(node.name.as_str().into(), Arc::new(info));
        }
        for (uid, pod) in &self.pods {
            let node = pod.node.map_or(Snapshot::PENDING.into(), |at| format!("node-{at}").into());
            let pods = Arc::make_mut(&mut snapshot.pods).entry(node).or_default();
            Arc::make_mut(pods).insert(format!("default/{uid}").into(), pod.info());
            if let Some(zone) = pod.workload.zone {
                let claim = Arc::new(Claim { volume: Some(zone.into()), is_shareable: false });
                Arc::make_mut(&mut snapshot.claims).insert(format!("default/{}", pod.workload.name).into(), claim);
            }
        }
        for zone in ZONES.into_iter().filter(|_| self.scenario.volumes) {
            let terms = json!([{"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}]);
            let selectors = vec![serde_json::from_value(json!({"nodeSelectorTerms": terms})).unwrap()];
            Arc::make_mut(&mut snapshot.volumes)
                .insert(zone.into(), Arc::new(Volume { selectors, ..Volume::default() }));
        }
        snapshot
    }

    pub fn budgets(&self) -> Vec<DisruptionBudget> {
        let mut workloads: Vec<_> = self.pods.values().map(|pod| &pod.workload).filter(|it| it.budgeted).collect();
        workloads.dedup_by_key(|it| &it.name);
        let budget = |workload: &Rc<Workload>| DisruptionBudget {
            namespace: "default".into(),
            name: workload.name.clone(),
            selector: serde_json::from_value(json!({"matchLabels": workload.identity.labels})).unwrap(),
            allows: self.allows_disruption(workload),
            allows_unready: true,
        };
        workloads.into_iter().map(budget).collect()
    }
}

impl World {
    /// Fills the nodes with workloads, as far as the scenario says.
    pub fn deploy(&mut self) {
        let nodes = self.model.those(|_| true);
        let spare = nodes.len() as u64 * NODE_CPU * (100 - self.model.scenario.full_percent) / 100;
        let mut number = 0;
        while nodes.iter().map(|at| self.model.free_cpu(*at)).sum::<u64>() > spare {
            let cpu = if self.model.scenario.mixed_sizes { self.rng.u64(1..=2) } else { 2 };
            let stateful = self.model.scenario.volumes && self.chance(40);
            let mut places: Vec<_> = nodes.iter().copied().filter(|at| self.model.free_cpu(*at) >= cpu).collect();
            self.rng.shuffle(&mut places);
            places.truncate(if stateful { 1 } else { self.rng.usize(1..=3) });
            let Some(first) = places.first() else { continue };
            number += 1;
            let name = format!("app{number}");
            let workload = Rc::new(Workload {
                identity: Arc::new(Identity {
                    namespace: "default".into(),
                    labels: [("app".into(), name.clone())].into(),
                }),
                needs: Arc::new(Needs {
                    requests: vec![("cpu".into(), cpu * 1000), ("pods".into(), 1)],
                    ..Needs::default()
                }),
                name,
                cpu,
                zone: stateful.then_some(self.model.machines[*first].zone),
                budgeted: places.len() > 1 && self.chance(50),
                replicas: places.len(),
            });
            for at in places {
                let pod = self.create_pod(Rc::clone(&workload));
                (pod.node, pod.ready) = (Some(at), true);
            }
        }
        for (uid, Replica { workload, node, .. }) in &self.model.pods {
            let Workload { cpu, zone, budgeted, .. } = **workload;
            self.note(format_args!("{uid} is on {node:?}: {cpu} cores, volume {zone:?}, budget {budgeted}"));
        }
    }

    fn create_pod(&mut self, workload: Rc<Workload>) -> &mut Replica {
        self.model.version += 1;
        let uid = format!("{}-{}", workload.name, self.model.version);
        let (node, refused, ready, deletion, succeeded, evicted, drain) = Default::default();
        let pod = Replica { workload, created: self.now, node, refused, ready, deletion, succeeded, evicted, drain };
        self.model.pods.entry(uid).or_insert(pod)
    }

    /// Puts pending pods, in any order, on any node that has room.
    pub fn schedule(&mut self) {
        let pending = self.model.pods.iter().filter(|(_, pod)| pod.node.is_none());
        let mut pending: Vec<_> = pending.map(|(uid, _)| uid.clone()).collect();
        self.rng.shuffle(&mut pending);
        for uid in pending {
            let pod = &self.model.pods[&uid];
            let mut places = self.model.those(|it| it.takes_pods() && pod.suits(it.zone));
            places.retain(|at| self.model.free_cpu(*at) >= pod.workload.cpu);
            if !places.is_empty() {
                let at = pick(&mut self.rng, &places);
                self.note(format_args!("{uid} is bound to {at}"));
                self.edit_pod(&uid, |pod| (pod.node, pod.refused) = (Some(at), false));
                self.sometime(1..4, move |world| world.edit_pod(&uid, |pod| pod.ready = true));
            } else if !pod.refused {
                self.note(format_args!("{uid} fits nowhere"));
                self.check_refusal(&uid);
                self.edit_pod(&uid, |pod| pod.refused = true);
            }
        }
    }

    fn edit_pod(&mut self, uid: &str, edit: impl FnOnce(&mut Replica)) {
        self.model.version += 1;
        self.model.pods.get_mut(uid).map(edit);
    }

    pub fn evict(&mut self, at: usize, uid: &str) -> Eviction {
        let Some(pod) = self.model.pods.get(uid) else { return Eviction::Gone };
        if pod.deletion.is_some() {
            return Eviction::Accepted;
        } else if pod.ready && !self.model.allows_disruption(&pod.workload) {
            self.reach("a budget refused an eviction");
            return Eviction::Budget("its budget allows no disruption".into());
        }
        let (deletion, is_stateful) = (self.now.plus(GRACE), pod.workload.zone.is_some());
        let evicted = Some((at, self.now));
        self.note_eviction(at, uid);
        self.edit_pod(uid, |pod| pod.deletion = Some(deletion));
        // A ReplicaSet acts at once, and a StatefulSet when the pod is gone.
        if !is_stateful {
            let (uid, latency) = (uid.to_owned(), self.latency().min(secs(1) / 2));
            self.after(latency, move |world| world.succeed(&uid, evicted));
        }
        let uid = uid.to_owned();
        self.sometime(1..GRACE.as_secs(), move |world| world.remove_pod(&uid, evicted));
        Eviction::Accepted
    }

    fn succeed(&mut self, uid: &str, evicted: Option<(usize, Timestamp)>) {
        let Some(pod) = self.model.pods.get_mut(uid).filter(|pod| !pod.succeeded) else { return };
        pod.succeeded = true;
        let workload = Rc::clone(&pod.workload);
        self.create_pod(workload).evicted = evicted;
        self.schedule();
    }

    fn remove_pod(&mut self, uid: &str, evicted: Option<(usize, Timestamp)>) {
        self.succeed(uid, evicted);
        self.model.pods.remove(uid);
        self.model.version += 1;
    }

    /// Deletes the pods of a Node that is gone.
    pub fn collect_pods(&mut self, at: usize) {
        self.model.list_pods(at).iter().for_each(|pod| self.remove_pod(&pod.uid, None));
    }
}
