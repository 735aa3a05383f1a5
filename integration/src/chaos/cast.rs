//! The cluster and the account that a run starts with.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures::future::try_join_all;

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
const REPLICAS: i32 = 6;
const SHARED_GROUP: &str = "shared";

/// Whom a notice is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Doomed(usize),
    Unmanaged,
    Stranger,
    Newcomer,
}

pub struct Cast {
    /// Ours to drain.
    pub doomed: Vec<Worker>,
    /// Ours, and never the subject of a notice.
    pub bystander: Worker,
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
        let cast = Self {
            doomed: try_join_all(doomed.map(|group| sandbox.add_node().group(group).into_future())).await?,
            bystander: sandbox.add_node().await?,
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
        Ok(cast)
    }

    pub fn instance(&self, subject: Subject) -> &str {
        let worker = match subject {
            Subject::Doomed(at) => &self.doomed[at],
            Subject::Unmanaged => &self.unmanaged,
            Subject::Stranger => &self.stranger,
            Subject::Newcomer => &self.newcomer,
        };
        &worker.instance
    }
}
