//! Six spot nodes in three zones, the first of which has a pod of every workload.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kube::api::DeleteParams;

use super::{endpoints, timing::Timing};
use crate::{Budget, Sandbox, Worker, WorkloadBuilder, aws::Image};

pub(super) const SPOT_GROUP: &str = "spot";
pub(super) const FALLBACK_GROUP: &str = "on-demand";
/// Two in each zone, so that the pod with a volume has another node to go to.
pub(super) const NODES: usize = 6;
/// Each pod requests one, so the lost node is full and its pods fill a new one.
const CPUS: usize = 6;

/// An application whose availability is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    /// That of its controller and of its Service.
    pub name: &'static str,
    /// What it is.
    pub title: &'static str,
    /// How many pods it wants.
    pub replicas: u8,
}

pub(super) const BUDGET: Workload = Workload { name: "web", title: "Three replicas under a budget", replicas: 3 };
const PAIR: Workload = Workload { name: "api", title: "Two replicas on one node", replicas: 2 };
const SINGLE: Workload = Workload { name: "admin", title: "One replica", replicas: 1 };
pub(super) const SURGE: Workload = Workload { name: "login", title: "One replica with surge", replicas: 1 };
const STATEFUL: Workload = Workload { name: "db", title: "StatefulSet with a zonal volume", replicas: 1 };

/// All of them. The replicas under a budget are in three zones, and every other pod is on the lost node.
pub const WORKLOADS: [Workload; 5] = [BUDGET, PAIR, SINGLE, SURGE, STATEFUL];

/// Builds the cluster, and returns the node to lose.
pub(super) async fn build(sandbox: &Sandbox, timing: Timing, has_room: bool) -> Result<Worker> {
    let workers = add_groups(sandbox, timing).await?;
    let (lost, others) = (&workers[0], &workers[1..]);

    // Other pods take all the room but where the next ones belong, so that those need no rules of placement.
    let (mut fillers, mut reservations) = (Vec::new(), Vec::new());
    for (index, worker) in others.iter().enumerate() {
        let reserved = usize::from(index + 1 < BUDGET.replicas.into());
        sandbox.add_pod(fillers.push_mut(format!("filler-{index}")), worker).cpus(CPUS - reserved).await?;
        if reserved > 0 {
            sandbox.add_pod(reservations.push_mut(format!("reservation-{index}")), worker).cpus(reserved).await?;
        }
    }
    let deployment =
        |workload: Workload| paced(sandbox.add_deployment(workload.name, workload.replicas.into()), timing);
    let on_lost_node = [
        deployment(PAIR),
        deployment(SINGLE),
        deployment(SURGE).annotation("vacate.dev/surge", "true"),
        paced(sandbox.add_stateful_set(STATEFUL.name, &sandbox.aws.instance(&lost.instance).zone), timing),
    ];
    try_join_all(on_lost_node.map(IntoFuture::into_future)).await?;
    remove(sandbox, &reservations).await?;
    deployment(BUDGET).await?;
    sandbox.add_budget(BUDGET.name, Budget::MaxUnavailable(1)).await?;
    if has_room {
        remove(sandbox, &fillers).await?;
    }
    let pods = sandbox.pods_left(lost).await?;
    ensure!(pods.len() == CPUS, "the node to lose has the pods {pods:?}");

    for workload in WORKLOADS {
        endpoints::add_service(sandbox, workload.name).await?;
    }
    Ok(lost.clone())
}

async fn add_groups(sandbox: &Sandbox, timing: Timing) -> Result<Vec<Worker>> {
    let csi_after = Some(Duration::from_secs(1));
    let image = Image { cpus: CPUS, boots_in: timing.boot, csi_after, node_lingers: true, ..Image::default() };
    sandbox.add_group_of(FALLBACK_GROUP, 0, image.clone(), |_| {}).await?;
    let workers = sandbox.add_group_of(SPOT_GROUP, NODES, image, |group| group.spot = true).await?;
    for name in [SPOT_GROUP, FALLBACK_GROUP] {
        sandbox.aws.edit_group(name, |group| {
            (group.notices_after, group.launches_after) = (timing.notice, timing.launch);
            group.retries_after = timing.notice;
        });
    }
    Ok(workers)
}

fn paced(workload: WorkloadBuilder<'_>, timing: Timing) -> WorkloadBuilder<'_> {
    workload.cpus(1).starts_in(timing.pod).stops_in(timing.pod).grace_seconds(timing.grace.as_secs().cast_signed())
}

async fn remove(sandbox: &Sandbox, pods: &[String]) -> Result<()> {
    for pod in pods {
        sandbox.pods().delete(pod, &DeleteParams::default().grace_period(0)).await?;
    }
    Ok(())
}
