//! A bench with pods, whose questions to scale-down's simulation are answered.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;
use vacate_core::{Lifecycle, TimeExt, planner::consolidate};
use vacate_scheduling::{Needs, NodeInfo, PodInfo, Progress, Role, Snapshot};

use crate::bench::Bench;

/// A bench whose nodes have room for ten pods each.
pub struct Cluster {
    pub bench: Bench,
    pub layout: Snapshot,
}

impl Cluster {
    /// The nodes `a0`, `a1` and so on, with so many pods.
    pub fn new(pods: &[usize], spec: Value) -> Self {
        let mut cluster = Self { bench: Bench::new(pods.len(), spec), layout: Snapshot::default() };
        cluster.bench.groups[0].has_scaling_policy = Some(false);
        for (at, pods) in pods.iter().enumerate() {
            cluster.set_room(&format!("a{at}"), 10);
            cluster.set_pods(&format!("a{at}"), *pods, 0);
        }
        cluster
    }

    pub fn set_room(&mut self, node: &str, pods: u64) {
        let info = NodeInfo { allocatable: vec![("pods".into(), pods)], takes_pods: true, ..NodeInfo::default() };
        Arc::make_mut(&mut self.layout.nodes).insert(node.into(), Arc::new(info));
    }

    pub fn set_pods(&mut self, node: &str, count: usize, priority: i32) {
        let pod = PodInfo {
            identity: Arc::default(),
            needs: Arc::new(Needs { requests: vec![("pods".into(), 1)], ..Needs::default() }),
            claims: Box::default(),
            role: Role::Replica,
            progress: if node == Snapshot::PENDING { Progress::New } else { Progress::Ready },
            deletion: None,
            protection: None,
            priority,
            deletion_cost: 0,
        };
        let pods: BTreeMap<_, _> = (0..count).map(|at| (format!("default/{node}-{at}").into(), pod.clone())).collect();
        Arc::make_mut(&mut self.layout.pods).insert(node.into(), Arc::new(pods));
    }

    /// Lets time pass, answers the planner's inquiries, and returns the nodes that are being retired, with the reasons.
    pub fn wait(&mut self, minutes: u64) -> Vec<String> {
        let bench = &mut self.bench;
        bench.now = bench.now.plus(Duration::from_mins(minutes));
        for _ in 0..5 {
            let inquiry = bench.pass().inquiry.unwrap_or_default();
            bench.occupancy = consolidate(&self.layout, &[], &inquiry, &bench.occupancy, bench.now);
        }
        let entries = bench.status().in_progress.iter();
        entries.map(|entry| format!("{} {:?}", entry.node.as_ref().unwrap(), entry.reason)).collect()
    }

    /// What the next pass calls off, and why.
    pub fn called_off(&mut self) -> Vec<String> {
        self.bench.pass().called_off.into_iter().map(|(_, why)| why).collect()
    }

    pub fn terminate(&mut self, node: &str) {
        self.bench.member(node).lifecycle = Lifecycle::Out;
        let instance = self.bench.id(node);
        self.bench.groups.iter_mut().find(|it| it.members.iter().any(|it| it.instance == instance)).unwrap().desired -=
            1;
        Arc::make_mut(&mut self.layout.nodes).remove(node);
        Arc::make_mut(&mut self.layout.pods).remove(node);
    }
}
