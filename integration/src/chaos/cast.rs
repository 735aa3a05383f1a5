//! The cluster and the account that a run starts with.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures::future::{try_join, try_join_all};

use crate::{
    Budget, Sandbox, Worker,
    aws::{GROUP, Hook},
};

pub const DOOMED: usize = 8;
/// Someone else's terminate hook, on a group of ours.
pub const FOREIGN_HOOK: &str = "backup";
/// A pod whose budget allows no eviction until it is lifted.
pub const GUARDED: &str = "guarded";
/// Deployments, and how many of their pods must stay Ready.
pub const APPS: [(&str, i32); 2] = [("web", 5), ("api", 4)];
/// The doomed instances that have a fault of their own, by index.
const TWICE_REGISTERED: usize = 1;
const TOOK_OVER: usize = 2;
const STUCK: usize = 3;
pub const DELETED: usize = 4;
/// It is in the shared group, so it runs on after its hook.
pub const UNCORDONED: usize = 5;
const REPLICAS: i32 = 6;
const SHARED_GROUP: &str = "shared";

/// Whom a notice is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Doomed(usize),
    Unmanaged,
    Stranger,
    Terminated,
    Newcomer,
}

pub struct Cast {
    /// Ours to drain: a Node for each instance, and then the second Node of one.
    pub doomed: Vec<Worker>,
    /// Ours, and never the subject of a notice.
    pub bystander: Worker,
    /// The instance whose Node the bystander took over.
    pub terminated: Worker,
    /// In this cluster, without the managed tag.
    pub unmanaged: Worker,
    /// Another cluster's instance, under the same managed tag.
    pub stranger: Worker,
    /// Held by a launch hook. Its Node joins during the run.
    pub newcomer: Worker,
}

impl Cast {
    pub async fn assemble(sandbox: &Sandbox, rng: &mut Rng) -> Result<Self> {
        sandbox.aws.edit_group(SHARED_GROUP, |group| group.hooks.push(Hook::terminate(FOREIGN_HOOK).foreign()));
        let doomed = [GROUP, SHARED_GROUP].into_iter().cycle().take(DOOMED);
        let mut doomed = try_join_all(doomed.map(|group| sandbox.add_node().group(group).into_future())).await?;
        doomed.push(sandbox.add_second_node(&doomed[TWICE_REGISTERED]).await?);
        let terminated = sandbox.add_node().await?;
        let (successor, bystander) =
            try_join(sandbox.take_over(&doomed[TOOK_OVER]), sandbox.take_over(&terminated)).await?;
        doomed[TOOK_OVER] = successor;
        let cast = Self {
            doomed,
            bystander,
            terminated,
            unmanaged: sandbox.add_node().unmanaged().await?,
            stranger: sandbox.add_node().group("another-cluster").without_node().await?,
            newcomer: sandbox.add_node().without_node().await?,
        };

        // A pod that is slow to stop on every Node, so that an early answer cannot pass unseen.
        let mut workloads = vec![sandbox.add_pod(GUARDED, &cast.doomed[0])];
        for (at, worker) in cast.doomed.iter().chain([&cast.bystander, &cast.unmanaged]).enumerate() {
            let stopping = Duration::from_millis(rng.u64(200..2000));
            workloads.push(sandbox.add_pod(&format!("slow-{at}"), worker).stops_in(stopping));
        }
        let moment = Duration::from_millis(300);
        workloads.extend(APPS.map(|(app, _)| sandbox.add_deployment(app, REPLICAS).starts_in(moment).stops_in(moment)));
        try_join_all(workloads.into_iter().map(IntoFuture::into_future)).await?;

        let budgets = APPS.into_iter().chain([(GUARDED, 1)]);
        try_join_all(budgets.map(|(app, ready)| sandbox.add_budget(app, Budget::MinAvailable(ready)))).await?;
        // The wait for it ends during the run.
        sandbox.add_stuck_pod("stuck", &cast.doomed[STUCK], Duration::from_secs(rng.u64(48..60))).await?;
        Ok(cast)
    }

    pub fn instance(&self, subject: Subject) -> &str {
        let worker = match subject {
            Subject::Doomed(at) => &self.doomed[at],
            Subject::Unmanaged => &self.unmanaged,
            Subject::Stranger => &self.stranger,
            Subject::Terminated => &self.terminated,
            Subject::Newcomer => &self.newcomer,
        };
        &worker.instance
    }
}
