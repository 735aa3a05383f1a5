//! One case in a sandbox of its own.

use std::{ops::Range, time::Duration};

use anyhow::{Result, bail, ensure};

use super::{
    case::{Case, Cluster, Handler},
    endpoints,
    layout::{self, NODES, SPOT_GROUP, WORKLOADS},
    loss::{Outcome, serving},
    timing::Timing,
};
use crate::{
    Controller, Profile, Sandbox, Worker,
    aws::{GROUP, Interruption, Pool},
    bench::rig::Rig,
};

/// A cluster whose workloads are whole, about to lose a node.
pub struct Trial {
    /// The node.
    pub lost: Worker,
    timing: Timing,
    controller: Option<Controller>,
    rig: Rig,
}

impl Trial {
    /// Builds the cluster and starts its handler.
    pub async fn prepare(Case { cluster, handler }: Case, timing: Timing) -> Result<Self> {
        let rig = Rig::start_as(Profile::Standalone).await?;
        let sandbox = &rig.sandbox;
        let lost = layout::build(sandbox, timing, cluster == Cluster::Room).await?;
        endpoints::watch(sandbox).await?;
        if cluster == Cluster::Exhausted {
            sandbox.aws.exhaust(Pool::spot());
        }
        let controller = if handler == Handler::None { None } else { Some(start(&rig, handler).await?) };
        let trial = Self { lost, timing, controller, rig };
        trial.sandbox().eventually("every pod has a ready endpoint", async || Ok(trial.is_whole(None))).await?;
        Ok(trial)
    }

    /// Its sandbox.
    pub fn sandbox(&self) -> &Sandbox {
        &self.rig.sandbox
    }

    /// Has EC2 interrupt the node's instance, and returns the journal's time of the warning.
    pub fn interrupt(&self) -> Result<Duration> {
        let sandbox = self.sandbox();
        ensure!(self.is_whole(None), "a pod was missing before the warning\n{}", sandbox.report());
        let now = sandbox.journal.now();
        sandbox.aws.interrupt_as(&self.lost.instance, Interruption::due_in(self.timing.warning));
        Ok(now)
    }

    /// Whether every workload has all its replicas on other nodes.
    pub fn has_recovered(&self) -> bool {
        self.is_whole(Some(&self.lost.name))
    }

    /// The figures for a part of the journal that begins at the warning. Fails if a process has ended.
    pub fn outcome(&self, window: Range<Duration>) -> Result<Outcome> {
        let sandbox = self.sandbox();
        sandbox.plane.ensure_running()?;
        if let Some(status) = self.controller.as_ref().and_then(Controller::exit_status) {
            bail!("the controller ended with {status}\n{}", sandbox.report());
        }
        Ok(Outcome::of(&sandbox.journal.since(0), &self.lost, &window))
    }

    fn is_whole(&self, without: Option<&str>) -> bool {
        let journal = self.sandbox().journal.since(0);
        WORKLOADS.into_iter().all(|workload| {
            let nodes = serving(&journal, workload).into_iter().filter(|&node| Some(node) != without);
            nodes.count() >= workload.replicas.into()
        })
    }
}

async fn start(rig: &Rig, handler: Handler) -> Result<Controller> {
    let (sandbox, policy) = (&rig.sandbox, handler.policy());
    let mut launcher = rig.controller();
    if policy.is_some() {
        sandbox.install_policies().await?;
        sandbox.grant_pod_cache().await?;
        launcher = launcher.env("ENABLE_POLICIES", "true");
    }
    let controller = rig.warm_up(&launcher).await?;
    // The warm-up's node would be room, once it was restored.
    for worker in sandbox.workers(GROUP) {
        sandbox.remove_node(&worker).await?;
        sandbox.aws.remove_instance(&worker.instance);
    }
    if let Some(spec) = policy {
        sandbox.apply_policy(SPOT_GROUP, spec).await?;
        let in_force = async || Ok(sandbox.policy_status(SPOT_GROUP).await?["nodes"] == NODES);
        sandbox.eventually("the policy is in force", in_force).await?;
        rig.until_quiet().await;
    }
    Ok(controller)
}
