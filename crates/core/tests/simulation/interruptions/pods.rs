//! The pods on the Node, with their budgets, volumes and replacements.

use std::time::Duration;

use jiff::Timestamp;
use vacate_core::{Detached, Owner, Pod, Protection, TEMPLATE_HASH_LABEL, TimeExt, VolumeClaim, case::Eviction};

use super::{World, cluster::NODE};
use crate::harness::{pick, secs};

pub const CONTROLLER_POD: &str = "vacate";

/// What is behind a pod, and cannot be read from it.
#[derive(Default)]
pub struct Workload {
    /// Its own grace period, which is still of interest when it is gone.
    pub grace: Duration,
    /// Until when a budget forbids its eviction.
    budget: Timestamp,
    /// How long a replacement takes to be Ready, if its Deployment asks for one first.
    pub startup: Option<Duration>,
    replaced: Option<Timestamp>,
    /// It never stops.
    stuck: bool,
    /// Its first eviction is granted, and does nothing.
    swallowed: bool,
}

#[derive(Default)]
pub struct Volume {
    /// When its pod went.
    pub released: Option<Timestamp>,
}

fn owner(kind: &str, pod: &str) -> Owner {
    Owner { group: "apps".into(), kind: kind.into(), name: pod.into(), uid: format!("owner-of-{pod}") }
}

fn adopt(pod: &mut Pod) {
    (pod.owner, pod.detached) = (Some(owner("ReplicaSet", &pod.name)), None);
    pod.labels.insert(TEMPLATE_HASH_LABEL.into(), "hash".into());
}

impl World {
    fn new_pod(&self, name: String, node: &str, grace: Duration) -> Pod {
        Pod {
            namespace: "apps".into(),
            node: node.into(),
            uid: name.clone(),
            name,
            grace,
            created: self.now,
            ready: true,
            pending: self.model.cloud.is_off(),
            ..Pod::default()
        }
    }

    pub fn schedule_controller(&mut self) {
        let pod = self.new_pod(CONTROLLER_POD.into(), NODE, secs(1));
        self.model.cluster.workloads.insert(pod.uid.clone(), Workload::default());
        self.write_pod(pod, true);
    }

    pub fn schedule_pod(&mut self) {
        self.schedule_pod_on(NODE);
    }

    pub fn schedule_pod_on(&mut self, node: &str) {
        let (name, grace) = (format!("pod-{}", self.serial()), secs(pick(&mut self.rng, &[1, 10, 30, 600])));
        let mut pod = Pod { critical: self.chance(25), ..self.new_pod(name, node, grace) };
        let mut workload = Workload { grace, ..Workload::default() };
        // Every obstacle ends, so that every drain can.
        let obstacle = secs(pick(&mut self.rng, &[22, 25, 30, 40, 220]));
        self.disturb_for(obstacle);
        match self.rng.u8(..12) {
            0 => pod.mirror = true,
            1 | 2 => pod.owner = Some(owner("DaemonSet", &pod.name)),
            3 => {
                pod.local_data = true;
                let uid = pod.uid.clone();
                self.after(obstacle, move |world| world.remove_pod(&uid));
            }
            _ => {
                adopt(&mut pod);
                (workload.stuck, workload.swallowed) = (grace < secs(600) && self.chance(8), self.chance(5));
                workload.budget = if self.chance(30) { self.now.plus(obstacle) } else { Timestamp::MIN };
                workload.startup = self.chance(35).then(|| secs(pick(&mut self.rng, &[2, 15, 5000])));
                pod.protection = self.chance(25).then_some(Protection { annotation: "stay", until: Timestamp::MAX });
            }
        }
        if node == NODE && !workload.stuck && self.chance(25) {
            pod.claims.push(VolumeClaim { name: pod.uid.clone(), ephemeral: true });
            self.model.cluster.volumes.insert(pod.uid.clone(), Volume::default());
            self.edit_node(|node| node.has_volumes = true);
        }
        self.note(format_args!("{pod} lands, with a budget until {}: {pod:?}", workload.budget));
        self.model.cluster.workloads.insert(pod.uid.clone(), workload);
        self.write_pod(pod, true);
    }

    fn write_pod(&mut self, mut pod: Pod, exists: bool) {
        self.model.cluster.version += 1;
        pod.version = self.model.cluster.version;
        if exists {
            self.model.cluster.pods.insert(pod.uid.clone(), pod.clone());
        }
        self.model.cluster.history.push((self.now, pod.clone(), exists));
        self.feed_watch(pod, exists);
    }

    pub fn remove_pod(&mut self, uid: &str) {
        let Some(pod) = self.model.cluster.pods.remove(uid) else { return };
        self.note(format_args!("{pod} is gone"));
        self.model.timeline.pod_gone = self.now;
        if pod.name == CONTROLLER_POD {
            self.crash();
        }
        if let Some(volume) = self.model.cluster.volumes.get_mut(uid) {
            // Daemons stop after the wait for volumes, so theirs are left out of it.
            volume.released = Some(self.now).filter(|_| pod.daemon_set().is_none());
            let (uid, detaching) = (uid.to_owned(), secs(pick(&mut self.rng, &[3, 15, 5000])));
            self.after(if pod.daemon_set().is_some() { secs(0) } else { detaching }, move |world| {
                world.detach_volume(&uid);
            });
        }
        self.write_pod(pod, false);
    }

    fn detach_volume(&mut self, name: &str) {
        self.note(format_args!("the volume of {name} is detached"));
        self.model.cluster.volumes.remove(name);
        self.model.timeline.volume_gone = self.now;
        let has_volumes = !self.model.cluster.volumes.is_empty();
        self.edit_node(|node| node.has_volumes = has_volumes);
    }

    pub fn hosts_controller(&self) -> bool {
        self.model.cluster.pods.contains_key(CONTROLLER_POD)
    }

    pub fn is_held_by_budget(&self, uid: &str) -> bool {
        let running = self.model.cluster.pods.get(uid).is_some_and(|pod| pod.deletion.is_none());
        running && self.now < self.model.cluster.workloads[uid].budget && !self.is_replaced(uid)
    }

    pub fn evict(&mut self, uid: &str, grace: Option<Duration>) -> Eviction {
        if self.is_held_by_budget(uid) {
            self.reach("a budget refused an eviction");
            return Eviction::Budget("its budget allows no disruption".into());
        }
        if std::mem::take(&mut self.model.cluster.workloads.get_mut(uid).unwrap().swallowed) {
            self.reach("an eviction was granted and did nothing");
            return Eviction::Accepted;
        }
        self.delete_pod(uid, grace)
    }

    pub fn delete_pod(&mut self, uid: &str, grace: Option<Duration>) -> Eviction {
        let Some(mut pod) = self.model.cluster.pods.get(uid).cloned() else { return Eviction::Gone };
        if pod.deletion.is_none() {
            if pod.name == CONTROLLER_POD {
                self.reach("the controller evicted itself");
            }
            let (uid, grace) = (pod.uid.clone(), grace.unwrap_or(pod.grace));
            (pod.deletion, pod.grace) = (Some(self.now.plus(grace)), grace);
            self.write_pod(pod, true);
            let stopping = grace.min(secs(30)) * self.rng.u32(..=10) / 10;
            self.after(stopping, move |world| {
                if !world.model.cloud.is_off() && !world.model.cluster.workloads[&uid].stuck {
                    world.remove_pod(&uid);
                }
            });
        }
        Eviction::Accepted
    }

    pub fn detach(&mut self, uid: &str) {
        let Some(mut pod) = self.model.cluster.pods.get(uid).cloned() else { return };
        self.note(format_args!("{pod} is detached"));
        pod.detached =
            Some(Detached { replica_set: pod.name.clone(), hash: "hash".into(), since: self.now, deployment: None });
        pod.owner = None;
        pod.labels.clear();
        let workload = self.model.cluster.workloads.get_mut(uid).unwrap();
        workload.replaced = workload.replaced.or(workload.startup.map(|startup| self.now.plus(startup)));
        self.write_pod(pod, true);
    }

    pub fn reattach(&mut self, uid: &str) {
        let Some(mut pod) = self.model.cluster.pods.get(uid).cloned() else { return };
        self.reach("a detached pod was given back");
        adopt(&mut pod);
        self.model.cluster.workloads.get_mut(uid).unwrap().replaced = None;
        self.write_pod(pod, true);
    }

    pub fn is_replaced(&self, uid: &str) -> bool {
        self.model.cluster.workloads[uid].replaced.is_some_and(|ready| ready <= self.now)
    }
}
