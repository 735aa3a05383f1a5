//! How soon work goes on after a crash, a change of leader, an outage or a hang.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::{
    rig::Rig,
    table::{Figure, Table},
};
use crate::{Controller, ControllerBuilder, Event, Worker, aws::Fault, messages};

/// Long enough for time limits to run out and for back-offs to grow.
const FAULT: Duration = Duration::from_secs(10);
/// Ample for a standby to list a handful of Nodes, which no probe common to all controllers would tell.
const STANDBY_START: Duration = Duration::from_secs(2);

pub async fn run(rig: &Rig, table: &Table) -> Result<()> {
    let report = |measure: &str, time, target| {
        table.at_most(measure, Figure::Seconds(time), Figure::Seconds(Duration::from_secs(target)));
    };
    report("Drain resumes after SIGKILL and a restart", restart(rig).await?, 3);

    let candidate = rig.controller().env("LEADER_ELECTION", "true");
    let leader = rig.warm_up(&candidate).await?;
    let (leader, time) = take_over(rig, &candidate, leader, async |old| old.terminate().await.map(drop)).await?;
    report("Standby takes over after SIGTERM", time, 2);
    let crash = async |old: &Controller| {
        old.kill();
        Ok(())
    };
    let (leader, time) = take_over(rig, &candidate, leader, crash).await?;
    report("Standby takes over after SIGKILL", time, 20);
    drop(leader);

    let sandbox = &rig.sandbox;
    let (aws, proxy) = (&sandbox.aws, &sandbox.proxy);
    let kubeconfig = sandbox.plane.api_server.kubeconfig(proxy.port, &sandbox.controller_token);
    let launcher = rig.controller_via(proxy.port).env("KUBECONFIG", sandbox.write_file("kubeconfig", kubeconfig)?);
    let controller = rig.warm_up(&launcher).await?;
    let faults: [(_, &dyn Fn()); 4] = [
        ("an outage of SQS", &|| aws.inject("sqs", Fault::Outage)),
        ("a hang of SQS", &|| aws.inject("sqs", Fault::Hang)),
        ("an outage of the API server", &|| proxy.outage()),
        ("a hang of the API server", &|| proxy.hang()),
    ];
    for (fault, inject) in faults {
        report(&format!("Work resumes after {fault}"), ride_out(rig, &controller, inject).await?, 5);
    }
    Ok(())
}

/// From the start of a new process to its first eviction in the drain that the old one left.
async fn restart(rig: &Rig) -> Result<Duration> {
    let old = rig.warm_up(&rig.controller()).await?;
    let drain = Stalled::begin(rig, &old).await?;
    old.kill();
    drain.add_work().await?;
    let start = rig.sandbox.journal.now();
    drain.resumed(&rig.controller().spawn()?, start).await
}

/// From the signal to the standby's first eviction in the drain that the leader left. Also returns the new leader.
async fn take_over(
    rig: &Rig,
    candidate: &ControllerBuilder<'_>,
    leader: Controller,
    stop: impl AsyncFn(&Controller) -> Result<()>,
) -> Result<(Controller, Duration)> {
    let drain = Stalled::begin(rig, &leader).await?;
    let standby = candidate.spawn()?;
    sleep(STANDBY_START).await;
    let start = rig.sandbox.journal.now();
    stop(&leader).await?;
    drain.add_work().await?;
    let time = drain.resumed(&standby, start).await?;
    Ok((standby, time))
}

/// From the end of a fault to the first eviction for a warning that was sent during it.
async fn ride_out(rig: &Rig, controller: &Controller, inject: &dyn Fn()) -> Result<Duration> {
    let sandbox = &rig.sandbox;
    let worker = &rig.add_stocked_nodes(1).await?[0];
    rig.until_quiet().await;
    let evicted = || sandbox.journal.count(|event| matches!(event, Event::PodEvicted { .. }));
    let before = evicted();
    inject();
    sandbox.aws.send(messages::spot(&worker.instance));
    sleep(FAULT).await;
    ensure!(evicted() == before, "the fault did not reach the controller");

    let recovered = sandbox.journal.now();
    rig.restore_aws();
    sandbox.proxy.recover();
    let time = rig.first_eviction(controller, worker, recovered).await?;
    sandbox.wait_queue_empty().await?;
    Ok(time)
}

/// A drain that waits for a pod which does not stop.
struct Stalled<'a> {
    rig: &'a Rig,
    worker: Worker,
    pod: String,
}

impl<'a> Stalled<'a> {
    async fn begin(rig: &'a Rig, controller: &Controller) -> Result<Self> {
        let (sandbox, pod) = (&rig.sandbox, rig.pod_name());
        let worker = sandbox.add_node().await?;
        sandbox.add_pod(&pod, &worker).held().await?;
        let sent = sandbox.journal.now();
        sandbox.aws.send(messages::spot(&worker.instance));
        rig.first_eviction(controller, &worker, sent).await?;
        Ok(Self { rig, worker, pod })
    }

    /// Adds a pod, whose eviction shows that someone has taken up the drain.
    async fn add_work(&self) -> Result<()> {
        self.rig.sandbox.add_pod(&self.rig.pod_name(), &self.worker).no_wait().await
    }

    async fn resumed(self, successor: &Controller, since: Duration) -> Result<Duration> {
        let sandbox = &self.rig.sandbox;
        let time = self.rig.first_eviction(successor, &self.worker, since).await?;
        sandbox.release(&self.pod).await?;
        // The message may stay hidden for long, and would come back in the middle of the next measurement.
        sandbox.aws.expire_messages();
        sandbox.wait_drained(&self.worker).await?;
        Ok(time)
    }
}
