//! A small cluster-autoscaler for one live group. It only scales up, and goes by CPU alone.
//!
//! Like the real one, it sees only pods that the scheduler has refused, expects only the nodes that it asked for
//! itself, and writes an absolute size from a view of the group that may be old.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use tokio::task::JoinHandle;

use super::Sandbox;
use crate::{
    Event, Journal,
    aws::{Aws, Capacity},
};

const SCAN_INTERVAL: Duration = Duration::from_millis(500);

/// A running autoscaler. It stops when dropped.
#[must_use]
pub struct Autoscaler {
    task: JoinHandle<()>,
    scale_ups: Arc<AtomicUsize>,
}

impl Autoscaler {
    /// How often it has set the desired capacity.
    pub fn scale_ups(&self) -> usize {
        self.scale_ups.load(Ordering::Relaxed)
    }
}

impl Drop for Autoscaler {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Sandbox {
    /// Starts an autoscaler that reads the group's sizes now, and then every `refresh`. The real one's is a minute.
    pub fn start_autoscaler(&self, group: &str, refresh: Duration) -> Autoscaler {
        let scale_ups = Arc::<AtomicUsize>::default();
        let mut scanner = Scanner {
            aws: self.aws.clone(),
            journal: self.journal.clone(),
            pods: Api::all(self.client.clone()),
            group: group.to_owned(),
            refresh,
            view: (self.aws.capacity(group), Instant::now()),
            served: HashSet::new(),
            expected_joins: 0,
            scale_ups: scale_ups.clone(),
        };
        let task = self.runtime().spawn(async move {
            loop {
                // A scan that failed is made again.
                let _ = scanner.scan().await;
                tokio::time::sleep(SCAN_INTERVAL).await;
            }
        });
        Autoscaler { task, scale_ups }
    }
}

struct Scanner {
    aws: Aws,
    journal: Journal,
    pods: Api<Pod>,
    group: String,
    refresh: Duration,
    view: (Capacity, Instant),
    /// The UIDs of the pods that it has provided for, which stay refused for a moment after their node has joined.
    served: HashSet<String>,
    /// How many Nodes will have joined when its own have.
    expected_joins: usize,
    scale_ups: Arc<AtomicUsize>,
}

impl Scanner {
    async fn scan(&mut self) -> Result<()> {
        if self.view.1.elapsed() >= self.refresh {
            self.view = (self.aws.capacity(&self.group), Instant::now());
        }
        let mut refused = self.pods.list(&ListParams::default().fields("spec.nodeName=")).await?.items;
        refused.retain(is_refused);
        if refused.iter().filter_map(ResourceExt::uid).all(|uid| self.served.contains(&uid)) {
            return Ok(());
        }
        let node_size = self.aws.image_of(&self.group).cpus * 1000;
        let needed = refused.iter().map(millicpus).sum::<usize>().div_ceil(node_size).max(1);
        let joins = self.journal.count(|event| matches!(event, Event::NodeJoined { .. }));
        let upcoming = self.expected_joins.saturating_sub(joins);
        let Capacity { desired, max, .. } = &mut self.view.0;
        let added = needed.saturating_sub(upcoming).min(max.saturating_sub(*desired));
        if added > 0 {
            *desired += added;
            self.scale_ups.fetch_add(1, Ordering::Relaxed);
            self.aws.set_desired(&self.group, *desired);
            self.expected_joins = joins + upcoming + added;
        }
        if upcoming + added >= needed {
            self.served.extend(refused.iter().filter_map(ResourceExt::uid));
        }
        Ok(())
    }
}

fn is_refused(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == "PodScheduled" && it.reason.as_deref() == Some("Unschedulable"))
}

/// The API server writes a quantity of CPU as a whole number, of CPUs or of thousandths.
fn millicpus(pod: &Pod) -> usize {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let requests = containers.filter_map(|it| it.resources.as_ref()?.requests.as_ref()?.get("cpu"));
    requests.filter_map(|cpu| cpu.0.strip_suffix('m').unwrap_or(&format!("{}000", cpu.0)).parse::<usize>().ok()).sum()
}
